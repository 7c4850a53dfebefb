"""Rows of totals, which are known by their label, their sums or their averages."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from gdlib.console import quoted
from gdlib.errors import GdlibError
from gdlib.tables.cells import as_text, is_text
from gdlib.tables.levels import level_key
from gdlib.tables.readers.source import Source

LABEL_COLUMNS = 3  # a label is in one of the first
_LABEL = re.compile(
    r"(?i)(grand |sub-? ?)?(total|sum|summe|gesamt|average|avg|mean|mittelwert|durchschnitt)s?:?"
)
_WORD = re.compile(r"(?i)total|\bsum\b|summe|gesamt")
_MOST_COLUMNS = 10
# Totals end a table, and the first of any subtotals comes early.
_FIRST_ROWS, _LAST_ROWS = 10_000, 5
_ROUNDING = 1e-3  # a sum of rounded figures is off by about this share
# Without a label, small sums are chance: 3 is 1 + 2.
_FEWEST_ROWS, _ROWS_FOR_ONE_COLUMN, _SMALLEST_SUM, _OVER_THE_LARGEST = 3, 8, 20, 1.5
# The largest accepted probability that a data row matches the averages: with and without a label.
_MAX_CHANCE, _MAX_CHANCE_WITHOUT_LABEL = 1e-5, 1e-2
_FLOAT32_TOLERANCE = 1e-6


def refuse_labelled_end(
    source: Source, batch: pa.RecordBatch, first_row: int, levels: Iterable[str] = ()
) -> None:
    """`batch` is the table's last. A label that is one of `levels` is data."""
    for name in source.names[:LABEL_COLUMNS]:
        if is_text(batch[name]) and (text := (batch[name][-1].as_py() or "").strip()):
            is_label = _LABEL.fullmatch(text) and level_key(text) not in levels
            if is_label and text not in as_text(batch[name]).to_pylist()[:-1]:
                _refuse(source, first_row + len(batch) - 1, f"{quoted(text)} marks a row of totals")
            return


def _refuse(source: Source, row: int, why: str) -> NoReturn:
    raise GdlibError(
        f"{source.label}, {source.place(row)}: {why}. Delete that row, or if it is data, set "
        f"`summary_rows` to keep.{source.suggest_skip(row, is_summary=True)}"
    )


class Sums:
    """Refuses a row that holds the sums of those above it, or as the first, of those below."""

    def __init__(self, source: Source, numbers: Sequence[str]) -> None:
        self._source, self._names = source, list(numbers)[-_MOST_COLUMNS:]
        self._labels = [name for name in source.names[:LABEL_COLUMNS] if name not in numbers]
        self._sums, self._largest = np.zeros((2, len(self._names)))  # the largest after the first
        self._rows = 0
        self._missing_counts = np.zeros(len(self._names))

    def add(self, batch: pa.RecordBatch, values: Mapping[str, Any], is_last: bool) -> None:
        """`batch` holds the columns that could have a label."""
        if not self._names:
            return
        block, count = np.array([values[name] for name in self._names]), len(batch)
        is_missing = np.isnan(block)
        np.copyto(block, 0, where=is_missing)
        self._missing_counts += is_missing.sum(1)
        if not self._rows:
            self._first = block[:, 0].copy(), self._label_evidence(batch, 0)
        head, tail = min(max(_FIRST_ROWS - self._rows, 0), count), max(count - _LAST_ROWS, 0)
        for start, stop in [(0, count)] if tail <= head else [(0, head), (tail, count)]:
            part = block[:, start:stop]
            above = (self._sums + block[:, :start].sum(1))[:, None] + part.cumsum(1) - part
            for at in np.flatnonzero(_mostly(_equal(part, above), part)).tolist():
                row = start + at
                largest = np.abs(block[:, :row]).max(1, initial=0)
                if self._rows:
                    largest = np.max([largest, self._largest, np.abs(self._first[0])], 0)
                evidence = self._label_evidence(batch, row) + (is_last and row == count - 1)
                if _is_total(part[:, at], above[:, at], largest, self._rows + row, evidence):
                    why = "this is a row of totals, as its numbers are the sums of those above"
                    _refuse(self._source, self._rows + row, why)
        rest = block if self._rows else block[:, 1:]
        self._largest = np.max([self._largest, rest.max(1, initial=0), -rest.min(1, initial=0)], 0)
        self._sums += block.sum(1)
        self._rows += count
        first, evidence = self._first
        others = self._sums - first
        if is_last and _is_total(first, others, self._largest, self._rows - 1, evidence + 1):
            _refuse(self._source, 0, "this is a row of totals, as its numbers sum those below")
        if is_last:
            self._check_averages(batch, np.where(is_missing, np.nan, block))

    def _check_averages(self, batch: pa.RecordBatch, block: np.ndarray) -> None:
        """Reject a last row that holds the means of the others. `block` is (columns, rows)."""
        last, counts = block[:, -1], self._rows - self._missing_counts - 1
        indices = np.flatnonzero(~np.isnan(last) & (counts >= _FEWEST_ROWS))
        means = (self._sums[indices] - last[indices]) / counts[indices]
        chances = list(map(_estimate_match_probability, block[indices], means))
        matched = [chance for chance in chances if chance is not None]
        has_no_label = self._label_evidence(batch, len(batch) - 1) > 0
        if len(matched) < max(0.75 * len(chances), 1 if has_no_label else 2):
            return
        chance = math.prod(matched) * math.comb(len(chances), len(matched))
        if chance < (_MAX_CHANCE_WITHOUT_LABEL if has_no_label else _MAX_CHANCE):
            why = "this is a row of totals, as its numbers are the averages of those above"
            _refuse(self._source, self._rows - 1, why)

    def _label_evidence(self, batch: pa.RecordBatch, row: int) -> int:
        """3 for a word such as Total; 1 for a blank where the rows around have a label."""
        found = 0
        for column in (batch[name] for name in self._labels):
            if is_text(column) or pa.types.is_integer(column.type):
                start = max(row - _LAST_ROWS, 0)
                around = as_text(column[start : row + _LAST_ROWS]).to_pylist()
                text = around.pop(row - start)
                if _WORD.search(text) and text not in around[: row - start]:
                    return 3
                found |= not text.strip() and all(map(str.strip, around))
        return found


def _estimate_match_probability(values: np.ndarray, mean: float) -> float | None:
    """Return how likely a data row is to equal `mean` at the precision of the last of `values`.

    Return None if the last value is not the rounded `mean`.
    """
    last, others = values[-1], values[:-1][~np.isnan(values[:-1])]
    step = 10.0 ** int(Decimal(f"{last:.7g}").normalize().as_tuple().exponent)
    tolerance = min(step, 1) / 2 + _FLOAT32_TOLERANCE * abs(last)
    if abs(last - mean) > tolerance:
        return None
    # The centre point of a designed experiment or a grid is its mean, and so is an imputed value.
    if len(others) < 2 or abs(last - (others.min() + others.max()) / 2) <= tolerance:
        return 1.0
    frequency = float(np.mean(np.abs(others - last) <= tolerance))
    peak_density = 1 / (math.sqrt(2 * math.pi) * max(others.std(), tolerance))
    return min(max(frequency, max(step, 2 * tolerance) * peak_density), 1.0)


def _equal(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return (np.abs(values - sums) <= _ROUNDING * np.abs(values)) & (values != 0)


def _mostly(equal: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A row of totals may also hold averages or rates."""
    return np.asarray(equal.any(0) & (2 * equal.sum(0) >= (values != 0).sum(0)))


def _is_total(
    values: np.ndarray, sums: np.ndarray, largest: np.ndarray, rows: int, evidence: int
) -> bool:
    """It takes two signs: its place, its label, or a column whose sum is unlikely to be chance."""
    equal, sizes = _equal(values, sums), np.abs(values)
    if not _mostly(equal, values) or rows < 2:
        return False
    if evidence >= 3:
        return True
    telling = equal & (sizes > _OVER_THE_LARGEST * largest) & (sizes >= _SMALLEST_SUM)
    telling &= ~_equal(sizes, 2 * largest)  # in a series that doubles, each is the sum of the rest
    # Columns in proportion to each other say the same thing.
    columns = len(np.unique((largest[telling] / sizes[telling]).round(9)))
    if columns == 1 and rows < _ROWS_FOR_ONE_COLUMN:
        return rows >= _FEWEST_ROWS and evidence == 2
    return rows >= _FEWEST_ROWS and columns > 0 and columns + evidence >= 2
