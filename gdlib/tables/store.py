"""A split table on disk: typed Arrow files that are mapped, not loaded, and a JSON description."""

import os
import tempfile
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Literal, cast

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gdlib.console import quoted
from gdlib.errors import GdlibError
from gdlib.families.base import Family
from gdlib.tables.cells import arrow
from gdlib.tables.levels import Coded, as_number
from gdlib.tables.reading import ColumnType, QuantityCells, Reading, Stored
from gdlib.tables.splitting import fold_tables

Part = Literal["train", "test", "unused"]  # unused rows have no target, weight or exposure
PARTS: tuple[Part, ...] = ("train", "test", "unused")
Columns = dict[str, np.ndarray | Coded]  # quantities are float64, NaN where missing
_SCRATCH_BYTES = 1 << 25
_COUNT_TOLERANCE = 1e-9  # so that a sum of fractions does not fall short of a whole number
INFO_FILE = "table.json"
# Column names are trimmed, so these cannot clash with any.
TARGET, WEIGHT, FOLD, UNIT, COPIES = " target", " weight", " fold", " unit", " copies"
WeightType = Literal["frequency", "sampling"]


class Feature(BaseModel):
    name: str
    type: ColumnType
    forced: bool = False  # the user named its type, so it stays in whatever it holds
    reading: Reading | None = None  # of a quantity
    holds_codes: bool = False  # a category of numbers, by its name
    match_case: bool = False
    reference: str | None = None  # as the user spelt it
    special_codes: list[float] | None = []  # of a number; None if training is to detect them
    extrapolate: Literal["auto", "linear", "constant"] = "auto"
    levels: tuple[str, ...] = ()
    spellings: dict[str, str] = {}  # from a raw text to its level, where the two differ
    merged: tuple[str, str] | None = None  # a level, and another spelling that was taken for it


class Spelling(Stored):
    """What holds for the whole table. Each number has a `Reading` of its own."""

    missing: list[str] = []
    labels: list[str] | None = None  # as a data frame gave them, if as text that looks otherwise
    headers: dict[str, str] = {}  # from a feature's name to its raw header, where the two differ
    lenient: bool = False  # from format 1: rows unlike the training rows are never an error


class Units(Stored):
    """The units of independence of a table whose rows are not independent."""

    kind: Literal["duplicates", "subjects"]
    columns: list[str] = []  # rows that agree in these are a subject; duplicates agree in all
    is_detected: bool = False  # if not, `group` names the column
    has_copies: bool = False  # whether there are duplicates, which count once towards `min_count`
    count: int = 0
    row_count: int = 0


class LowestTarget(BaseModel):
    value: float
    place: str


class TableInfo(BaseModel):
    target: str
    lowest_target: LowestTarget | None  # None if all are above 0
    target_cells: QuantityCells | None  # None for labels that are not numbers
    relabel: dict[str, str]
    exposure: str | None  # which of the features it is
    labels: list[str] | None  # None for regression. Of two, the second is the positive one
    features: list[Feature]
    left_out: dict[str, str]  # column: reason
    spelling: Spelling
    split: str  # of the folds, and of the test rows unless those have their own file
    has_test_file: bool
    train_rows: int
    test_rows: int
    dropped_rows: dict[str, int]  # reason: count
    notices: list[str]
    train_weight: float
    test_weight: float
    weight: QuantityCells | None
    weight_type: WeightType | None
    units: Units | None
    is_binomial: bool  # whether proportions were expanded to rows of successes and failures
    is_positive_by_count: bool  # whether only its rarity made a label the positive one
    time: str | None  # the column that orders a split by time
    id: str | None  # the column that decided the split
    class_factors: list[float] | None  # what `class_weight` multiplies each label's rows by
    reference_label: str | None  # of three or more, the one that the others are compared with
    folds: int
    has_time_folds: bool  # whether each fold trains on the periods before its own
    fold_problem: str | None  # why these rows cannot be cross-validated
    standardize: bool
    min_count: int
    max_rare_rows: int  # a bound on the stored rows of a level with fewer than `min_count`

    @property
    def observation_counts(self) -> tuple[int, int]:
        """Training and test rows as the user counts them: with frequency weights, their totals."""
        if self.weight_type == "frequency":
            return round(self.train_weight), round(self.test_weight)
        return self.train_rows, self.test_rows

    @property
    def test_origin(self) -> str:
        if self.has_test_file:
            return "separate test file"
        return f"split by {quoted(self.id)}" if self.id else f"{self.split} split"

    @property
    def fold_tables(self) -> tuple[np.ndarray, np.ndarray]:
        return fold_tables(self.has_time_folds, self.folds)

    def fold_error(self) -> GdlibError:
        return GdlibError(
            f"Cannot cross-validate: {self.fold_problem}. Set lambda to a number, or use "
            "fewer `folds` or more rows."
            + (" `group: none` treats each row as independent." if self.units else "")
        )

    @property
    def label_values(self) -> np.ndarray | None:
        """The labels as numbers, if they all are."""
        values = [as_number(label) for label in self.labels or []]
        return np.array(values) if values and None not in values else None


@dataclass(frozen=True)
class Batch:
    columns: Columns
    y: np.ndarray  # values, or positions in `labels`
    weights: np.ndarray | None  # the `weight` column
    fit_weights: np.ndarray | None  # times any class weight; only training's objective sees these
    fold: np.ndarray
    frequencies: np.ndarray | None = None  # the weights, if they are of that type
    units: np.ndarray | None = None  # a code for each unit; None where rows are independent
    copies: np.ndarray | None = None  # how many stored rows are one observation

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice) -> "Batch":
        columns = {name: column[rows] for name, column in self.columns.items()}
        _, *rest = (getattr(self, field.name) for field in fields(self))
        return Batch(columns, *(None if each is None else each[rows] for each in rest))  # type: ignore[arg-type]

    @property
    def counts(self) -> np.ndarray:
        """How many real rows each stands for."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def objective_weights(self) -> np.ndarray:
        return self.counts if self.fit_weights is None else self.fit_weights

    @cached_property
    def tallies(self) -> np.ndarray:
        """`counts` and `observation_counts`; (2, rows)."""
        return np.array([self.counts, self.observation_counts])

    @property
    def observation_counts(self) -> np.ndarray:
        """What each row counts towards `min_count`: 1, its frequency, or 1 / its copies."""
        if self.copies is not None:
            return (1 + _COUNT_TOLERANCE) / self.copies
        return np.ones(len(self)) if self.frequencies is None else self.frequencies


class SplitTable:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info = TableInfo.model_validate_json((folder / INFO_FILE).read_bytes())

    def batches(self, part: Part, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        rows = self._mapped[part]
        for batch in rows.slice(start, None if stop is None else stop - start).to_batches():
            if len(batch):
                yield self._typed(batch)

    def taken(self, part: Part, rows: np.ndarray) -> Iterator[Batch]:
        """These rows, whose numbers must rise."""
        return map(self._typed, self._pieces(part, rows))

    def sample(self, part: Part, most: int) -> Batch:
        """A random choice of rows, the same every time."""
        return self.gathered(part, chosen_rows(len(self._mapped[part]), most))

    def gathered(self, part: Part, rows: np.ndarray) -> Batch:
        """`taken`, as one batch."""
        return self._typed(pa.concat_batches(list(self._pieces(part, rows))))

    def targets(self, batch: Batch, as_classes: bool) -> np.ndarray:
        """Positions in the labels; or values, which labels that are numbers also have."""
        if self.info.labels is None:
            return batch.y
        positions, values = batch.y.astype(np.int64), self.info.label_values
        return positions if as_classes or values is None else values[positions]

    def exposures(self, batch: Batch) -> np.ndarray | None:
        name = self.info.exposure
        return None if name is None else cast(np.ndarray, batch.columns[name])

    def outcomes(self, batch: Batch, family: Family) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights as training's objective sees them, with any exposure folded in."""
        y, weights = self.targets(batch, family.has_classes), batch.objective_weights
        if (exposures := self.exposures(batch)) is None:
            return y, weights
        rates, factors = family.per_exposure(y, exposures)
        return rates, weights * factors

    def totals(self, family: Family) -> tuple[float, float]:
        """The training rows' mean target and total weight, of those `outcomes`."""
        if family.has_classes:
            return 0.0, self.info.train_weight
        parts = (self.outcomes(batch, family) for batch in self.batches("train"))
        amount, weight = np.sum([((weights * y).sum(), weights.sum()) for y, weights in parts], 0)
        return amount / weight, weight

    def whole(self) -> "SplitTable":
        """With the test rows among the training rows, and so with no folds."""
        train, test = self._mapped["train"], self._mapped["test"]
        folds = [arrow(np.zeros(len(test), np.int8))]
        test = test.set_column(test.schema.get_field_index(FOLD), test.field(FOLD), folds)
        return self._replace_rows(pa.concat_tables([train, test]), test[:0])

    def resplit(self, train_rows: np.ndarray, test_rows: np.ndarray) -> "SplitTable":
        """Two sorted sets of the training rows, as a table with no folds."""
        parts = (list(self._pieces("train", rows)) for rows in (train_rows, test_rows))
        return self._replace_rows(*map(pa.Table.from_batches, parts))

    def _replace_rows(self, train: pa.Table, test: pa.Table) -> "SplitTable":
        table, info = copy(self), self.info
        table._mapped = self._mapped | {"train": train, "test": test}
        by_class = np.zeros(len(info.class_factors or [1]))
        for batch in table.batches("train"):
            classes = batch.y.astype(np.int64) if info.class_factors else np.zeros(len(batch), int)
            by_class += np.bincount(classes, batch.counts, len(by_class))
        changes = {
            "train_rows": len(train),
            "test_rows": len(test),
            "train_weight": float(by_class.sum()),
            "class_factors": info.class_factors and (by_class.mean() / by_class).tolist(),
            "fold_problem": "a refit has no folds",
        }
        table.info = info.model_copy(update=changes)
        return table

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
        """For an array with a value for each row, which must not grow memory with the table."""
        return scratch_array(shape, dtype, folder=self.folder.parent, most_bytes=_SCRATCH_BYTES)

    def _pieces(self, part: Part, rows: np.ndarray) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in self._mapped[part].to_batches():  # Table.take would first copy every row
            first, last = np.searchsorted(rows, [start, start + len(batch)])
            if last > first:
                yield batch.take(arrow(rows[first:last] - start))
            start += len(batch)

    @cached_property
    def _mapped(self) -> dict[Part, pa.Table]:
        maps = {part: pa.memory_map(str(self.folder / f"{part}.arrow")) for part in PARTS}
        return {part: pa.ipc.open_file(mapped).read_all() for part, mapped in maps.items()}

    def _typed(self, batch: pa.RecordBatch) -> Batch:
        arrays = dict(zip(batch.schema.names, map(np.from_dlpack, batch.columns), strict=True))
        columns: Columns = {}
        for feature in self.info.features:
            values = arrays[feature.name]
            is_category = feature.type == "category"
            columns[feature.name] = Coded(values, feature.levels) if is_category else values
        y, weights = arrays[TARGET], arrays.get(WEIGHT)
        fit_weights = weights
        if self.info.class_factors is not None:
            by_class = np.array(self.info.class_factors)[np.nan_to_num(y).astype(np.int64)]
            fit_weights = by_class if weights is None else by_class * weights
        frequencies = weights if self.info.weight_type == "frequency" else None
        dependence = frequencies, arrays.get(UNIT), arrays.get(COPIES)
        return Batch(columns, y, weights, fit_weights, arrays[FOLD], *dependence)


def chosen_rows(count: int, most: int) -> np.ndarray:
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False, shuffle=False))


def scratch_array(
    shape: int | tuple[int, ...], dtype: type, *, folder: Path, most_bytes: int
) -> np.ndarray:
    """Past `most_bytes`, in a nameless file that the system pages, and removes however we end."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size <= most_bytes:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error here, not a crash later
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
