"""Every setting, declared once. The commands' options and params.yaml's comments come from here."""

__lazy_modules__ = ["ruamel.yaml", "ruamel.yaml.error"]

import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gdlib import families
from gdlib.console import listed, quoted, suggestion
from gdlib.core.settings import Method, SgdSettings
from gdlib.errors import GdlibError
from gdlib.memory import usable_bytes

PARAMS_FILE = Path("params.yaml")
_NULLS = ("", "~", "null", "Null", "NULL")
_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Penalty = Annotated[float, Field(ge=0, le=1e100)]
Penalties = Annotated[list[Penalty], Field(min_length=1, max_length=1000)]
Separator = Annotated[
    str,
    BeforeValidator(lambda v: _SEPARATORS.get(v, v) if isinstance(v, str) else v),
    Field(pattern=r"^[\t -!#-~]$"),
]
Text = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, int | float | Path) else value),
]
Texts = Annotated[
    list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v)
]


def about(default: Any, text: str, placeholder: str | None = None, **more: Any) -> Any:
    """A setting. --help shows `placeholder` for its value, or else the choices of its type."""
    return Field(default, description=text, title=placeholder, **more)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.by_key()
        for key in given:
            if key not in known:
                raise ValueError(
                    f"unknown key {quoted(key)}.{_elsewhere(cls, key) or suggestion(key, known)}"
                )
        return {
            key: value
            for key, value in given.items()
            if not (value is None or (isinstance(value, str) and value in _NULLS))
        }

    @classmethod
    def by_key(cls) -> dict[str, FieldInfo]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}


class GenerateParams(Section):
    kind: Literal["classification", "line", "customers"]
    rows: Annotated[int, Field(ge=2, le=10**9)] = 1000
    seed: Seed = 0
    features: Annotated[int, Field(ge=1, le=100_000)] = 2
    informative: Count = 2
    classes: Annotated[int, Field(ge=2)] = 2
    correlation: Annotated[float, Field(gt=-1, lt=1)] = 0.0
    slope: float = -0.9
    noise: Annotated[float, Field(ge=0)] = 0.4
    test_rows: Annotated[int, Field(ge=0, le=10**9)] = 0

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        own = {
            "line": {"slope", "noise", "test_rows"},
            "classification": {"features", "informative", "classes", "correlation"},
        }
        foreign = {key for kind, keys in own.items() if kind != self.kind for key in keys}
        if unused := sorted(foreign & self.model_fields_set):
            raise ValueError(f"kind {self.kind} does not use {listed(unused)}.")
        return self


class DownloadParams(Section):
    url: Annotated[str, Field(pattern=r"^https?://")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]


class FileParams(Section):
    """How a file is spelt. Each is found from the file unless it is set."""

    separator: Separator | None = about(None, "such as ';', tab or space; else as found", "CHAR")
    decimal: Literal[".", ","] | None = about(None, "the mark, where 1,234 is ambiguous")
    day_first: bool | None = about(None, "whether 01/02/2024 is in February, if ambiguous")
    year_first: bool | None = about(None, "whether 24-01-10 is in 2024, if ambiguous")
    first_year: Annotated[int, Field(ge=1000, le=9000)] | None = about(
        None, "the earliest year that two digits can mean", "YEAR"
    )
    units: Literal["check", "percent", "as_written"] | None = about(
        None, "percent reads 5 among percentages as 5%; as_written allows any signs"
    )
    encoding: str | None = about(None, "the text's encoding; else as found", "NAME")
    sheet: Text | None = about(None, "a workbook's sheet, or the file in a zip archive", "NAME")
    header: bool | None = about(None, "whether the first row holds names; if not: 1, 2, ...")
    names: Texts | None = about(None, "the columns' names, for a file with no header", "A,B,C")
    skip_rows: Annotated[int, Field(ge=0, le=10**6)] | None = about(
        None, "rows to skip below the header", "N"
    )
    skip_footer: Annotated[int, Field(ge=0, le=10**6)] | None = about(
        None, "lines to skip at the end", "N"
    )
    quotes: bool | None = about(None, "false if quotes are plain characters that enclose nothing")
    summary_rows: Literal["refuse", "keep"] | None = about(
        None, "keep reads as data what seems a row of totals or units"
    )


class PredictParams(FileParams):
    allow_unusual: bool = False


class EvaluateParams(PredictParams):
    missing: Texts = about([], "target values that mark a missing target, such as -999", "MARK")
    missing_codes: Literal["auto", "none"] = about(
        "auto", "auto stops at a target such as -999; none scores it"
    )


class ColumnParams(Section):
    type: Literal["auto", "number", "category", "date", "time", "drop"] = "auto"
    na: Literal["auto", "missing", "level"] = "auto"
    missing_codes: Literal["auto", "none"] | list[float] = "auto"
    special_codes: list[float] | None = None  # None detects them, unless `missing_codes` is set
    extrapolate: Literal["auto", "linear", "constant"] = "auto"
    match_case: bool = False
    reference: Text | None = None
    reason: Text = "dropped in the settings"  # shown for a column of type drop


Column = Annotated[
    ColumnParams, BeforeValidator(lambda v: {"type": v} if isinstance(v, str) else v)
]


class DatasetParams(FileParams):
    path: Text
    target: Text
    task: Literal["auto", "classification", "regression"] = about(
        "auto", "classification or regression; auto follows the family and the target", "KIND"
    )
    positive: Text | None = about(None, "the class that `probability` is of", "LABEL")
    relabel: dict[Text, Text] = about({}, "target labels to read as others, old to new", "OLD=NEW")
    weight: Text | None = about(None, "a column of how many times each row counts", "COLUMN")
    weight_type: Literal["auto", "frequency", "sampling"] = about(
        "auto", "frequency: a row stands for that many observations; sampling: it is one"
    )
    exposure: Text | None = about(
        None, "a column that multiplies the expected value, such as years insured", "COLUMN"
    )
    class_weight: Literal["balanced"] | None = about(None, "balanced weighs every class the same")
    drop: Texts = about([], "columns to leave out", "COLUMNS")
    columns: dict[Text, Column] = about(
        {}, "number, category, date, time, drop or auto; naming a type forces a column in"
    )
    missing: Texts = about([], "further marks for missing values, such as -200", "MARK")
    missing_codes: Literal["auto", "none"] = about(
        "auto", "auto gives codes such as -999 a term each; or none"
    )
    standardize: bool = about(True, "scale numbers by the training rows' mean and deviation")
    min_count: Count = about(3, "levels with fewer training rows are pooled", "N")
    split: Literal["auto", "random", "stratified", "group", "time"] = about(
        "auto", "random, stratified, group or time; auto follows the other settings", "KIND"
    )
    group: Text = about(
        "auto",
        "rows with one value here stay on one side; auto detects subjects; or none",
        "COLUMN",
    )
    time: Text | None = about(None, "test on the latest rows by this column", "COLUMN")
    id: Text | None = about(
        None, "a column that keeps each row on its side of the split as the table changes", "COLUMN"
    )
    test_size: Annotated[float, Field(ge=0)] = about(
        0.2, "a share, or a number of rows; 0 trains on every row", "SIZE"
    )
    test_path: Text | None = about(None, "a file to test on instead", "FILE")
    folds: Annotated[int, Field(ge=2, le=100)] = about(5, "for cross-validation", "N")
    seed: Seed = about(0, "for the split and the folds", "N")

    @property
    def group_column(self) -> str | None:
        return None if self.group in ("auto", "none") else self.group

    @model_validator(mode="after")
    def _split_is_coherent(self) -> Self:
        if self.test_size >= 1 and not (self.test_size > 1 and self.test_size.is_integer()):
            raise ValueError(
                "test_size must be a share below 1, or a whole number of rows above 1."
            )
        if self.group_column and self.time:
            raise ValueError("split by group or by time, not by both.")
        if self.split == "group" and not self.group_column:
            raise ValueError("split: group needs `group`, the column that names the groups.")
        for kind, column in (("group", self.group_column), ("time", self.time)):
            if column and self.split not in ("auto", kind):
                raise ValueError(f"`{kind}` is set, so split must be {kind} or auto.")
        return self


class ModelParams(Section):
    dataset: Text
    family: Literal[("auto", *families.NAMES)] = about(  # type: ignore[valid-type]
        "auto", f"{', '.join(families.NAMES)}; auto follows the target"
    )
    power: Annotated[float, Field(ge=1, le=2)] | None = about(
        None, "for tweedie: from 1, as poisson, to 2, as gamma; 1.5 unless set", "VALUE"
    )
    effects: Literal["linear", "curves", "pairs", "auto"] = about(
        "linear", "linear, curves, pairs, or auto: the simplest that is not measurably worse"
    )
    pairs: list[tuple[Text, Text]] = about([], "pairs of columns to include", "A,B")
    drop: Texts = about([], "columns that this model leaves out", "COLUMNS")
    lambda_: Penalty | Penalties | Literal["auto"] = about(
        "auto", "the penalty: a number, a list to cross-validate, or auto", "VALUE", alias="lambda"
    )
    l1_ratio: Annotated[float, Field(ge=0, le=1)] = about(
        0.0, "L1's share of the penalty, which sets weights to exactly 0; 1 is the lasso", "SHARE"
    )
    max_columns: Count | None = about(None, "use at most so many columns", "N")
    unpenalised: Texts = about([], "columns that are always kept, and never shrunk", "COLUMNS")
    monotone: dict[Text, Literal["increasing", "decreasing"]] = about(
        {}, "columns whose effect is only increasing, or only decreasing", "COLUMN=DIRECTION"
    )
    select: Literal["best", "one_se"] = about(
        "best", "one_se takes the strongest lambda within a standard error of the best"
    )
    cv: Literal["folds", "loo"] = about("folds", "loo is exact leave-one-out, for ridge")
    intercept: bool = about(True, "whether to fit an intercept")
    threshold: Annotated[float, Field(gt=0, lt=1)] | Literal["f1", "balanced_accuracy"] = about(
        0.5, "for two classes: a probability, or f1 or balanced_accuracy to tune it", "VALUE"
    )
    refit: bool = about(False, "score on the test rows, then save a fit of all rows")
    solver: Literal["auto", "sgd"] = about("auto", "auto finds the exact optimum; or sgd")
    device: Literal["auto", "cpu", "cuda"] = about(
        "auto", "cpu or cuda; auto takes any GPU for a large fit"
    )
    workers: Annotated[int, Field(ge=1, le=256)] = about(
        1, "in a project, processes that share the rows", "N"
    )
    epochs: Count | Literal["auto"] = about("auto", "for sgd; auto ends near the optimum", "N")
    learning_rate: Annotated[float, Field(gt=0)] | Literal["auto"] = about(
        SgdSettings.learning_rate, "for sgd", "VALUE"
    )
    batch_size: Count = about(SgdSettings.batch_size, "for sgd", "N")
    gradient: Literal["manual", "autograd", "module"] = about(SgdSettings.gradient, "for sgd")
    optimizer: Literal["sgd", "adam"] = about(SgdSettings.optimizer, "for sgd")
    shuffle: bool = about(SgdSettings.shuffle, "for sgd")
    start: Literal["zeros", "normal"] = about(SgdSettings.start, "for sgd: the first weights")
    average: bool = about(SgdSettings.average, "for sgd: over the last quarter of the steps")
    seed: Seed = about(SgdSettings.seed, "for sgd", "N")

    @model_validator(mode="after")
    def _settings_go_together(self) -> Self:
        if self.power is not None and self.family != "tweedie":
            raise ValueError("`power` is for family tweedie.")
        if self.l1_ratio and self.solver == "sgd":
            raise ValueError("`l1_ratio` needs solver auto: SGD's noise leaves no weight at 0.")
        for key in ("l1_ratio", "max_columns", "unpenalised", "monotone"):
            if self.cv == "loo" and getattr(self, key):
                raise ValueError(f"cv: loo cannot be combined with `{key}`. Use cv: folds.")
        return self

    def method(self, scale: Callable[[float], float]) -> Method:
        """`scale` is the family's."""
        names = {field.name for field in fields(SgdSettings)}
        sgd = SgdSettings(**self.model_dump(include=names), scale=scale)
        return Method(sgd if self.solver == "sgd" else None)


class MemoryParams(Section):
    memory: Annotated[ByteSize, Field(ge=100_000_000)] | Literal["auto"] = about(
        "auto", "such as 2GB; larger tables stream from disk. auto is half of all", "SIZE"
    )

    @property
    def bytes(self) -> int:
        """`auto` is half of what this machine, or its container, has."""
        return usable_bytes() // 2 if self.memory == "auto" else int(self.memory)


_NEVER_SHOWN = ((DownloadParams, ("url",)), (DownloadParams, ()))
Kind = TypeVar("Kind", bound=Section)


def checked[Kind: Section](kind: type[Kind], given: Any, where: str = "") -> Kind:
    """`given` as that kind of section, or an error that names each bad key."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            # The rest of a location names the member of a union that was tried.
            keys = problem["loc"][: 3 if problem["loc"][:1] == ("columns",) else 1]
            place = ".".join(filter(None, [where, *map(str, keys)]))
            text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if problem["type"] == "missing":
                text = "is required"
            # A URL may hold a password, or a token in its query.
            elif problem["type"] != "value_error" and (kind, keys) not in _NEVER_SHOWN:
                place += f" is {quoted(problem['input'])}, but"
            problems.setdefault(place, []).append(text.split(", unable to")[0].rstrip("."))
        lines = (
            f"{place}{': ' if place else ''}{'; or '.join(texts)}"
            for place, texts in problems.items()
        )
        raise GdlibError(
            "\n".join(line + "." * (line[-1] != "?") for line in lines).replace("but: ", "but ")
        ) from None


def _elsewhere(kind: type[Section], key: str) -> str:
    for other, place in ((DatasetParams, "a data set"), (ModelParams, "a model")):
        if kind is not other and kind in (DatasetParams, ModelParams) and key in other.by_key():
            return f" It is a key of {place}."
    return ""


class Params:
    """params.yaml. A stage checks only the part that it reads, which is the part DVC watches."""

    def __init__(self, path: Path = PARAMS_FILE) -> None:
        try:  # scalars stay text until a schema types them, so that `no` and `007` survive
            self._content = YAML(typ="base").load(path.read_bytes())
        except YAMLError as error:
            raise GdlibError(f"{path} is not valid YAML: {error}") from None
        if not isinstance(self._content, dict):
            raise GdlibError(f"{path} must map names such as `datasets` and `models` to settings.")
        known = ["generate", "download", "datasets", "models", "memory"]
        for key in self._content:  # other keys may serve the user's own stages
            if key not in known and (hint := suggestion(key, set(known) - set(self._content))):
                raise GdlibError(f"{path} has an unknown key {quoted(key)}.{hint}")

    def names(self, section: str) -> list[str]:
        entries = self._content.get(section)
        return list(entries) if isinstance(entries, dict) else []

    def entry(self, kind: type[Kind], section: str, name: str) -> Kind:
        if name not in self.names(section):
            hint = suggestion(name, self.names(section))
            raise GdlibError(f"params.yaml has no {quoted(name)} under `{section}`.{hint}")
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]*", name):
            raise GdlibError(f"{section}.{name}: a name may hold only letters, digits, _ and -.")
        return checked(kind, self._content[section][name], f"{section}.{name}")

    def dataset(self, name: str) -> DatasetParams:
        return self.entry(DatasetParams, "datasets", name)

    def model(self, name: str) -> ModelParams:
        return self.entry(ModelParams, "models", name)

    @property
    def memory(self) -> int:
        return checked(MemoryParams, {"memory": self._content.get("memory")}).bytes
