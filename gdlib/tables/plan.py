"""From a file and its settings to a plan: each column's part, its type and its reading."""

from dataclasses import dataclass, field
from typing import cast

from gdlib.console import listed, quoted
from gdlib.errors import GdlibError
from gdlib.params import ColumnParams, DatasetParams
from gdlib.tables import guesses
from gdlib.tables.levels import LevelBook
from gdlib.tables.missing_codes import check_target_codes, detect_codes
from gdlib.tables.readers.source import Source
from gdlib.tables.reading import ColumnType, Quantity, Reading
from gdlib.tables.scan import Scan
from gdlib.tables.spelling import FileSpelling, Trained
from gdlib.tables.store import Feature
from gdlib.tables.subjects import is_identifier_name
from gdlib.tables.survey import Survey
from gdlib.tables.targets import Target, quantity_of_target

_NEEDS = {
    "target": "Ridge regression needs a target of numbers",
    "weight": "Weights must be numbers",
    "exposure": "Exposures must be numbers",
    "time": "A split by time needs dates or numbers",
}
_TEXTS_TO_JUDGE = 5000
SUBJECT_ID_REASON = "identifies repeated subjects"


@dataclass
class Plan:
    """For one file. Keys are that file's own names for its columns."""

    scan: Scan
    roles: dict[str, str]  # target, weight, exposure, group, time or id: its column
    features: dict[str, Feature]
    books: dict[str, LevelBook]  # of the categories
    types: dict[str, Quantity]  # of the other features, and of the roles
    readings: dict[str, Reading]
    target: Target
    target_params: ColumnParams
    left_out: dict[str, str] = field(default_factory=dict)  # column: reason
    identifiers: list[str] = field(default_factory=list)  # left out, but may name subjects

    def exclude_identifier(self, name: str) -> None:
        """A column whose `type` is set stays a feature."""
        if name in self.features and not self.features[name].forced and len(self.features) > 1:
            del self.features[name]
            self.books.pop(name, None)
            self.left_out[name] = SUBJECT_ID_REASON


def training_plan(source: Source, params: DatasetParams, room: int) -> Plan:
    roles = _roles(source, params, ("target", "weight", "exposure", "group", "time", "id"))
    chosen = {source.require(name, "in `columns`"): own for name, own in params.columns.items()}
    left_out = _excluded(source, params, roles, chosen)
    if "exposure" in roles:  # predicting needs it too, so it is read and stored as the features are
        chosen[roles["exposure"]] = ColumnParams(type="number", missing_codes="none")
        left_out.pop(roles["exposure"], None)
    candidates = [name for name in source.names if name not in {*left_out, roles["target"]}]
    identifiers = [name for name in left_out if is_identifier_name(name) or name == roles.get("id")]
    identifiers = [name for name in identifiers if name != roles.get("weight")]
    as_text = {
        *roles.values(),
        *identifiers,
        *(name for name, own in chosen.items() if own.type == "category"),
    }
    scan = Scan(
        source,
        list(dict.fromkeys([*candidates, *roles.values(), *identifiers])),
        as_text,
        params,
        room,
    )

    features, books, default = {}, {}, ColumnParams()
    for name in candidates:
        survey, own = scan.surveys[name], chosen.get(name, default)
        if own.type == "auto":
            with source.naming_the_cell(name):
                guesses.refuse_units(survey)
            if reason := guesses.why_useless(survey, is_alone=len(candidates) == 1):
                left_out[name] = reason
                identifiers += [name] if reason == "nearly unique text" else []
                continue
        if guesses.case_matters(survey):
            own = own.model_copy(update={"match_case": True})
        features[name] = _feature(survey, own)
        if features[name].type == "category":
            texts = survey.texts[:_TEXTS_TO_JUDGE].to_pylist()
            books[name] = LevelBook.of(texts, params.missing, own)

    own = chosen.get(roles["target"], default)
    types = _types(scan, roles, features, params.task, own)
    readings = FileSpelling(source, scan.surveys, types, params).readings()
    identifiers = [name for name in identifiers if not _is_unique(scan.surveys[name])]
    for name, reading in readings.items():
        if types[name] == "number" and (name in features or name == roles["target"]):
            stated = chosen.get(name, default).missing_codes
            reading.missing_codes = [] if isinstance(stated, str) else stated
            is_automatic = stated == "auto" and params.missing_codes == "auto"
            if name in features and features[name].special_codes is None and not is_automatic:
                features[name].special_codes = []
    target = _target(scan, roles["target"], types, readings, params.task, params, own)
    return Plan(scan, roles, features, books, types, readings, target, own, left_out, identifiers)


def _is_unique(survey: Survey) -> bool:
    return survey.counts_from is not None or len(survey.texts) == survey.filled


def unique_id(plan: Plan) -> str | None:
    """A column that names every row, by preference one that is called an id."""
    names = [
        name
        for name, reason in plan.left_out.items()
        if reason == "unique id" or (reason == "row number" and guesses.is_named_as_code(name))
    ]
    full = [
        n for n in names if n in plan.scan.surveys and plan.scan.surveys[n].filled == plan.scan.rows
    ]
    return max(full, key=guesses.is_named_as_id, default=None)


def plan_for_test_file(
    source: Source,
    training: Plan,
    ranges: dict[str, tuple[float, float]],
    params: DatasetParams,
    room: int,
    unit_columns: list[str],
) -> Plan:
    """Its columns are read as the training file's were, whose values had these `ranges`."""
    if source.find(params.target) is None:
        raise GdlibError(
            f"The test file {source.label} has no column {quoted(params.target)} to score against. "
            "For rows with no target, use `gdlib predict`."
        )
    names = {name: source.require(name, "which training used") for name in training.features}
    roles = _roles(source, params, ("target", "weight", "exposure"))
    features = {names[name]: feature for name, feature in training.features.items()}
    books = {names[name]: book for name, book in training.books.items()}
    keys = [name for name in map(source.find, unit_columns) if name and name not in features]
    read = list(dict.fromkeys([*features, *roles.values(), *keys]))
    scan = Scan(source, read, {*roles.values(), *books, *keys}, params, room)

    task = "classification" if training.target.has_labels else "regression"
    own = training.target_params
    if training.target.has_labels:
        is_level = "NA" in training.target.labels()
        own = own.model_copy(update={"na": "level" if is_level else "missing"})
    types = _types(scan, roles, features, task, own)
    names |= {training.roles[role]: name for role, name in roles.items()}
    trained = {
        names[name]: Trained(reading, *ranges.get(name, (0, 0)))
        for name, reading in training.readings.items()
        if name in names
    }
    readings = FileSpelling(source, scan.surveys, types, params).readings(trained)
    target = _target(scan, roles["target"], types, readings, task, params, own)
    target.is_proportion = training.target.is_proportion
    return Plan(scan, roles, features, books, types, readings, target, own)


def _roles(source: Source, params: DatasetParams, wanted: tuple[str, ...]) -> dict[str, str]:
    named = {role: getattr(params, "group_column" if role == "group" else role) for role in wanted}
    roles = {role: source.require(name, f"the {role}") for role, name in named.items() if name}
    for role, name in roles.items():
        if role != "target" and name == roles["target"]:
            raise GdlibError(f"{quoted(name)} cannot be both the target and the {role}.")
    return roles


def _excluded(
    source: Source, params: DatasetParams, roles: dict[str, str], chosen: dict[str, ColumnParams]
) -> dict[str, str]:
    reasons = {source.require(name, "in `drop`"): ColumnParams().reason for name in params.drop}
    reasons |= {name: own.reason for name, own in chosen.items() if own.type == "drop"}
    if roles["target"] in reasons:
        raise GdlibError(f"The target {quoted(roles['target'])} cannot be dropped.")
    wanted = {roles["target"], *(name for name, own in chosen.items() if own.type != "auto")}
    index = {name: "the data frame's index" for name in source.index if name not in wanted}
    of_roles = {
        roles[role]: f"the {role} column" for role in ("weight", "group", "id") if role in roles
    }
    return index | reasons | of_roles


def _feature(survey: Survey, own: ColumnParams) -> Feature:
    kind = cast(ColumnType, own.type)
    holds_codes = own.type == "auto" and guesses.holds_codes(survey)
    if own.type == "auto" or (own.type == "number" and survey.stated_type == "time"):
        kind = "category" if holds_codes else guesses.content(survey)
    if own.reference is not None and kind != "category":
        raise GdlibError(
            f"`reference` is for categories, but {quoted(survey.name)} is read as a {kind}. "
            "Set its `type` to category."
        )
    if own.special_codes and kind != "number":
        raise GdlibError(f"`special_codes` is for numbers, but {quoted(survey.name)} is a {kind}.")
    if own.extrapolate != "auto" and kind == "category":
        raise GdlibError(
            f"`extrapolate` is for quantities, but {quoted(survey.name)} is a category."
        )
    return Feature(
        name=survey.name,
        type=kind,
        forced=own.type != "auto",
        holds_codes=holds_codes,
        match_case=own.match_case,
        reference=own.reference,
        special_codes=own.special_codes,
        extrapolate=own.extrapolate,
    )


def _types(
    scan: Scan, roles: dict[str, str], features: dict[str, Feature], task: str, own: ColumnParams
) -> dict[str, Quantity]:
    types: dict[str, Quantity] = {}
    for role in [role for role in _NEEDS if role in roles]:
        survey = scan.surveys[roles[role]]
        kind = quantity_of_target(survey, task if role == "target" else "regression", own)
        if kind == "number" and survey.words and not (survey.numbers or survey.dates):
            words = listed(list(survey.words), 3)
            raise GdlibError(f"{_NEEDS[role]}, but {quoted(survey.name)} holds {words}.")
        if kind is not None:
            types[survey.name] = kind
    return types | {name: each.type for name, each in features.items() if each.type != "category"}


def _target(
    scan: Scan,
    name: str,
    types: dict[str, Quantity],
    readings: dict[str, Reading],
    task: str,
    params: DatasetParams,
    own: ColumnParams,
) -> Target:
    target = Target(scan.surveys[name], types.get(name), readings.get(name), task, params, own)
    if types.get(name) == "number" and own.missing_codes == "auto" == params.missing_codes:
        codes = detect_codes(scan.surveys[name].extremes(readings[name].decimal))
        check_target_codes(codes, name, scan.source.label)
    if target.has_labels:
        with scan.source.naming_the_cell(name):
            guesses.refuse_units(scan.surveys[name])
    return target
