"""Statistics of the training rows' numbers, in one pass."""

from typing import Self, cast

import numpy as np

from gdlib.console import progress
from gdlib.tables.missing_codes import could_be_code, mask_codes, match_code
from gdlib.tables.store import Batch, SplitTable

_CACHED_CELLS = 1 << 17  # several passes over this many numbers cost little more than one


class Moments:
    """Weighted means and variances of several columns, merged batch by batch (Chan's method)."""

    def __init__(self, codes: dict[str, list[float]]) -> None:
        """`codes` maps each column to its special codes, which count as missing values."""
        self._codes, self._names = codes, (names := list(codes))
        self.indices = {name: index for index, name in enumerate(names)}
        self.total_weight = 0.0
        self.end_counts = np.zeros((2, len(names)))  # observations at `low` and at `high`
        self.code_tallies = {name: np.zeros((len(codes[name]), 2)) for name in names}
        self.weight, self.mean, self.squares = np.zeros((3, len(names)))
        self.low, self.high = np.full((2, len(names)), np.nan)
        self.blanks = np.zeros((2, len(names)))  # their weight, and the rows that they stand for

    @classmethod
    def from_table(cls, table: SplitTable, codes: dict[str, list[float]]) -> Self:
        moments = cls(codes)
        for batch in progress(table.batches("train"), "Standardizing", "batches"):
            moments.add(batch, batch.objective_weights)
        return moments

    def could_end_in_code(self, name: str) -> bool:
        index = self.indices[name]
        return could_be_code(float(self.low[index])) or could_be_code(float(self.high[index]))

    def add(self, batch: Batch, weights: np.ndarray) -> None:
        self.total_weight += weights.sum()
        for name, codes in self._codes.items():
            for tally, code in zip(self.code_tallies[name], codes, strict=True):
                tally += batch.tallies @ match_code(cast(np.ndarray, batch.columns[name]), code)
        size = max(_CACHED_CELLS // len(batch), 1)
        for start in range(0, len(self._names), size):
            self._add_columns(batch, weights, slice(start, start + size))

    def _add_columns(self, batch: Batch, weights: np.ndarray, at: slice) -> None:
        columns = ((cast(np.ndarray, batch.columns[name]), name) for name in self._names[at])
        values = np.array([mask_codes(column, self._codes[name]) for column, name in columns])
        ends = zip(
            (self.low[at], self.high[at]), (np.fmin, np.fmax), self.end_counts[:, at], strict=True
        )
        for end, select, counts in ends:
            new_end = select(end, select.reduce(values, 1))
            indices, rows = (values == new_end[:, None]).nonzero()
            counts *= end == new_end
            counts += np.bincount(indices, batch.tallies[1, rows], len(end))
            end[:] = new_end
        origin = np.nan_to_num(self.low[at])  # sums of small differences keep their digits
        values -= origin[:, None]
        blank = np.isnan(values)
        present = np.full(len(values), weights.sum())
        if has_blanks := blank.any():
            self.blanks[:, at] += batch.tallies @ blank.T
            values[blank], present = 0, ~blank @ weights
        mean = np.einsum("jn,n->j", values, weights) / np.maximum(present, 1e-300)
        values -= mean[:, None]
        if has_blanks:
            values[blank] = 0
        step, total = origin - self.mean[at] + mean, self.weight[at] + present
        share = present / np.maximum(total, 1e-300)
        squares = np.einsum("jn,n->j", np.square(values, out=values), weights)
        self.squares[at] += squares + step**2 * self.weight[at] * share
        self.mean[at] += step * share
        self.weight[at] = total
