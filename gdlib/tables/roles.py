"""Each row's target, weight and side of the split."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from gdlib.console import listed, quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.params import DatasetParams
from gdlib.tables import splitting
from gdlib.tables.groups import GroupEncoder
from gdlib.tables.levels import as_number, level_key, matched
from gdlib.tables.plan import Plan
from gdlib.tables.splitting import TEST, UNUSED, Allocator, chunks
from gdlib.tables.store import LowestTarget, Units
from gdlib.tables.targets import ordered_labels

_FAULTS = {
    "weight": "a weight must be a number, 0 or more",
    "exposure": "an exposure must be a number, 0 or more, and above 0 unless the target is 0",
    "time": "a split by time needs every row's time",
    "group": "a split by group needs every row's group",
    "id": "a split by id needs every row's id",
}
_ROWS_WORTH_PLACING = 20_000


@dataclass
class RowRoles:
    """The arrays have a value for each row of one file, and may be mapped from disk."""

    plan: Plan
    values: dict[str, np.ndarray]  # by role
    parts: np.ndarray  # a fold, TEST or UNUSED
    dropped: Counter[str]  # reason: rows
    file_rows: np.ndarray | None = None  # sorted; set once rows have been repeated or merged

    def get_file_rows[Index: (np.ndarray, slice, int)](self, indices: Index) -> Index:
        return indices if self.file_rows is None else self.file_rows[indices]  # type: ignore[return-value]

    def take(self, indices: np.ndarray) -> None:
        self.values = {role: values[indices] for role, values in self.values.items()}
        self.parts, self.file_rows = self.parts[indices], self.get_file_rows(indices)

    @property
    def y(self) -> np.ndarray:
        return self.values["target"]


def read_roles(plan: Plan, params: DatasetParams, empty: Allocator) -> RowRoles:
    """With every usable row marked TEST, until `assign` says otherwise."""
    scan, source = plan.scan, plan.scan.source
    values = {role: empty(scan.rows, np.int32 if role == "group" else float) for role in plan.roles}
    rows = RowRoles(plan, values, empty(scan.rows, np.int8), Counter())
    groups = GroupEncoder(params.missing)
    start = 0
    for batch in scan.batches(list(dict.fromkeys(plan.roles.values())), plan.readings):
        span = slice(start, start := start + len(batch))
        for role, name in plan.roles.items():
            with source.naming_the_cell(name, span.start):
                if role == "target":
                    found = plan.target.read(batch[name])
                elif role == "group":
                    found = np.nan_to_num(groups.encode(batch[name]), nan=-1)
                elif role == "id":  # a group's rows share its draw
                    found = splitting.draws(batch[plan.roles.get("group", name)], params.seed)
                else:
                    reading = plan.readings[name].convert_to_utc()  # `time` orders by instant
                    found = reading.read(plan.types[name], batch[name], params.missing)
            values[role][span] = found
        used = ~np.isnan(rows.y[span])
        rows.dropped["no target"] += int((~used).sum())
        for role in [role for role in _FAULTS if role in values]:
            own = values[role][span]
            bad = np.isnan(own) if role == "time" else ~(own >= 0)
            if role == "exposure" and not plan.target.has_labels:
                bad |= (own == 0) & (rows.y[span] != 0)
            if (bad := bad & used).any():
                place = source.place(span.start + int(bad.argmax()))
                column = quoted(plan.roles[role])
                raise GdlibError(f"{source.label}, {place}, column {column}: {_FAULTS[role]}.")
            if role in ("weight", "exposure"):
                rows.dropped[f"{role} 0"] += int((used & (own == 0)).sum())
                used &= own != 0
        rows.parts[span] = np.where(used, TEST, UNUSED)
    rows.dropped = +rows.dropped
    if rows.dropped.total() == scan.rows:
        raise GdlibError(f"Every row of {source.label} has {' or '.join(rows.dropped)}.")
    return rows


def lowest_target(rows: RowRoles) -> LowestTarget | None:
    """If it is not above 0: some families refuse that, and must say where it is."""
    target, found = rows.plan.target, None
    numbers = [as_number(label) for label in target.labels()] if target.has_labels else []
    if None in numbers:
        return None
    for span in chunks(len(rows.y)):
        values = np.array(numbers)[_classes(rows, span)] if numbers else rows.y[span]
        values = np.where(rows.parts[span] == UNUSED, np.inf, values)
        if values[row := int(values.argmin())] < (found[0] if found else np.inf):
            found = float(values[row]), span.start + row
    if found is None or found[0] > 0:
        return None
    source = rows.plan.scan.source
    # Finding a line means reading up to it.
    is_near = found[1] < _ROWS_WORTH_PLACING
    place = source.place(found[1]) if is_near else f"row {found[1] + 1:,} of the data"
    return LowestTarget(value=found[0], place=f"{source.label}, {place}")


def assign(rows: RowRoles, params: DatasetParams, units: Units | None, empty: Allocator) -> str:
    """Share out the training file's rows. Returns the kind of split."""
    count, target, kind = len(rows.y), rows.plan.target, params.split
    if kind == "auto":
        kind = "stratified" if target.has_labels and "id" not in rows.values else "random"
        kind = "time" if params.time else kind
    if kind == "stratified" and not target.has_labels:
        raise GdlibError("split: stratified needs classes, but the task is regression.")
    if sum(np.count_nonzero(rows.parts[span] != UNUSED) for span in chunks(count)) < 2:
        raise GdlibError(f"{rows.plan.scan.source.label} has only one usable row.")
    size, folds = 0 if params.test_path else params.test_size, params.folds
    groups = rows.values.get("group")
    if kind == "time":
        times = empty(count, float)
        for span in chunks(count):
            indices = np.arange(span.start, span.stop)
            own = rows.values["time"][span] if params.time else rows.get_file_rows(indices)
            times[span] = np.where(rows.parts[span] == UNUSED, np.nan, own)
        if groups is not None:  # duplicates take the time of their first row
            times = _broadcast_first(times, groups, rows.parts != UNUSED)
        rows.parts = splitting.by_time(times, size, folds, empty)
        return kind
    split_name = "group" if units and units.kind == "subjects" else kind
    if "id" in rows.values and kind != "stratified":
        if groups is not None:  # a unit takes the draw of its first row
            rows.values["id"] = _broadcast_first(rows.values["id"], groups, rows.parts != UNUSED)
        for span in chunks(count):
            rows.values["id"][span][rows.parts[span] == UNUSED] = np.nan
        rows.parts = splitting.by_draw(rows.values["id"], size, folds, empty)
        return split_name
    strata = empty(count, np.int16)
    # By label, not by order of appearance, which one changed row could upset.
    ranks = np.argsort(np.argsort([label.casefold() for label in target.labels()]))
    for span in chunks(count):
        is_stratified = target.has_labels and kind != "random"
        own = ranks[_classes(rows, span)] if is_stratified else np.zeros(1, np.int16)
        strata[span] = np.where(rows.parts[span] == UNUSED, UNUSED, own)
    if groups is not None:
        rows.parts = splitting.by_group(groups, strata, size, folds, params.seed, empty)
    else:
        rows.parts = splitting.at_random(strata, size, folds, params.seed, empty)
    return split_name


def _broadcast_first(values: np.ndarray, groups: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    by_group = np.full(groups.max() + 1, np.nan)
    codes, first_rows = np.unique(groups[is_used], return_index=True)
    by_group[codes] = values[is_used][first_rows]
    return np.where(is_used, by_group[groups], np.nan)


def assign_time_folds(rows: RowRoles, params: DatasetParams, class_count: int) -> int | None:
    """Merges the first periods until they hold every class. Returns the number of folds.

    With fewer than two, the training rows get random folds instead, and the result is None.
    """
    counts, _ = training_counts(rows, params.folds, class_count)
    merged_count = int((counts.cumsum(0) > 0).all(1).argmax())
    fold_count = int(np.count_nonzero(counts.any(1))) - 1 - merged_count
    if fold_count >= 2:
        for span in chunks(len(rows.y)):
            parts = rows.parts[span]
            parts[parts >= 0] = (parts[parts >= 0] - merged_count).clip(0)
        return fold_count
    is_train = rows.parts >= 0
    classes = _classes(rows, slice(None)) if class_count else np.zeros(len(rows.y), np.int64)
    groups = rows.values.get("group", np.arange(len(rows.y)))
    folds = splitting.by_group(
        groups, np.where(is_train, classes, UNUSED), 0, params.folds, params.seed
    )
    rows.parts[is_train] = folds[is_train]
    return None


def fewest_of_a_class(rows: RowRoles) -> int:
    """Before `assign`. A quantity's rows are one class."""
    counts = np.zeros(len(rows.plan.target.labels()) if rows.plan.target.has_labels else 1, int)
    for span in chunks(len(rows.y)):
        classes = _classes(rows, span) if len(counts) > 1 else np.zeros(span.stop - span.start, int)
        counts += np.bincount(classes[rows.parts[span] != UNUSED], minlength=len(counts))
    return int(counts.min())


def _classes(rows: RowRoles, span: slice) -> np.ndarray:
    return np.nan_to_num(rows.y[span]).astype(np.int64)


def training_counts(rows: RowRoles, folds: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The training rows by stored fold and class, and each class's total weight."""
    classes, weights = max(classes, 1), rows.values.get("weight")
    counts, totals = np.zeros((folds + 1) * classes, np.int64), np.zeros(classes)
    for span in chunks(len(rows.y)):
        is_train = rows.parts[span] >= 0
        fold = rows.parts[span][is_train].astype(np.int64)
        y = _classes(rows, span)[is_train] if classes > 1 else np.zeros_like(fold)
        counts += np.bincount(fold * classes + y, minlength=len(counts))
        totals += np.bincount(y, None if weights is None else weights[span][is_train], classes)
    return counts.reshape(-1, classes), totals


def training_labels(rows: RowRoles, params: DatasetParams) -> list[str] | None:
    if not rows.plan.target.has_labels:
        if params.positive or params.class_weight:
            key = "positive" if params.positive else "class_weight"
            raise GdlibError(f"`{key}` needs classes, but the task is regression. Set `task`.")
        return None
    labels = rows.plan.target.labels()
    _, totals = training_counts(rows, params.folds, len(labels))
    weights = {label: float(total) for label, total in zip(labels, totals, strict=True) if total}
    return ordered_labels(weights, params)


def recode(rows: RowRoles, labels: list[str]) -> None:
    """Turn the targets into positions in the training rows' labels."""
    own, match_case = rows.plan.target.labels(), rows.plan.target_params.match_case
    find = matched([level_key(label, match_case) for label in labels])
    found = [find(level_key(label, match_case)) for label in own]
    positions = np.array([-1 if position is None else position for position in found])
    for span in chunks(len(rows.y)):
        before = _classes(rows, span)
        rows.y[span] = positions[before]
        if (unseen := (rows.y[span] < 0) & (rows.parts[span] == TEST)).any():
            label, source = own[before[unseen.argmax()]], rows.plan.scan.source
            row = int(rows.get_file_rows(span.start + int(unseen.argmax())))
            raise GdlibError(
                f"{source.label}, {source.place(row)}: the test "
                f"label {quoted(label)} is in no training row; those have {listed(labels)}."
                f"{suggestion(label, labels)} If two spellings mean one class, map one to the "
                "other with `relabel`."
            )
