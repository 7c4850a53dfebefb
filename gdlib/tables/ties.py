"""Statistics of tied values in a sample of rows, from which the unit of independence is inferred.

Notation: a partition assigns each row a cell code. Its tie probability is the chance that two
different rows share a cell. The lift of a set of columns is the tie probability of their joint
partition divided by the product of their own, so independent columns have a lift of 1.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_columns(columns: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """A uint64 for each row, equal for rows whose values are equal. NaN equals NaN."""
    hashes = np.zeros(row_count, np.uint64)
    for values in columns:
        hashes ^= np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)  # -0 is 0
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER
    return hashes


def hash_keys(values: np.ndarray, first_row: int) -> np.ndarray:
    """Hashes `values` (columns, rows). A row that lacks all of them is tied to no other row."""
    hashes = hash_columns(values, values.shape[1])
    (missing,) = np.isnan(values).all(0).nonzero()
    hashes[missing] = first_row + missing
    return hashes


def factorize(values: np.ndarray) -> np.ndarray:
    """Codes from 0, in the order of the values."""
    return np.unique(values, return_inverse=True)[1]


def join_partitions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return factorize(first * (second.max() + 1) + second)


def compute_tie_probability(cells: np.ndarray) -> float:
    sizes = np.bincount(cells)
    return float(sizes @ (sizes - 1)) / max(len(cells) * (len(cells) - 1), 1)


def list_tied_pairs(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row indices of each row and the next row of its cell."""
    order = np.argsort(cells, kind="stable")
    is_tied = cells[order[:-1]] == cells[order[1:]]
    return order[:-1][is_tied], order[1:][is_tied]


def compute_kappa(agreement: np.ndarray | float, chance: np.ndarray | float) -> np.ndarray:
    """Cohen's kappa: 0 for agreement by chance, and 1 for agreement in every pair."""
    return np.asarray(agreement - chance) / np.maximum(1 - chance, 1e-12)


@dataclass(frozen=True)
class RowSample:
    """Rows in random order, with each column as codes that preserve the order of its values."""

    names: list[str]
    types: Mapping[str, str]  # number, date, time or category
    values: np.ndarray  # (columns, rows)
    target: np.ndarray  # (rows,)
    has_labels: bool
    fraction: float  # of the table's rows

    def __len__(self) -> int:
        return len(self.target)

    def select(self, names: Sequence[str]) -> Self:
        indices = {name: index for index, name in enumerate(self.names)}
        return replace(self, names=list(names), values=self.values[[indices[n] for n in names]])

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[:, rows], target=self.target[rows])

    @cached_property
    def codes(self) -> np.ndarray:
        return np.array([factorize(column) for column in self.values]).reshape(-1, len(self))

    @cached_property
    def target_codes(self) -> np.ndarray:
        return factorize(self.target)

    @cached_property
    def tie_probabilities(self) -> np.ndarray:
        return np.array([compute_tie_probability(column) for column in self.codes])

    @cached_property
    def row_cells(self) -> np.ndarray:
        """The partition by all columns."""
        return factorize(hash_columns(self.values, len(self)))

    def compute_lift(self, cells: np.ndarray, columns: Sequence[int] | slice) -> float:
        chance = self.tie_probabilities[columns].prod()
        return compute_tie_probability(cells) / max(chance, 1e-300)

    def estimate_cell_size(self, cells: np.ndarray) -> float:
        """The number of rows of the whole table in the cell of a random row."""
        return 1 + compute_tie_probability(cells) * (len(self) - 1) / self.fraction

    def compute_agreement(self, cells: np.ndarray, max_pairs: int = 2000) -> np.ndarray:
        """For each column, the fraction of the pairs tied in `cells` that it also ties."""
        first, second = list_tied_pairs(cells)
        step = max(len(first) // max_pairs, 1)
        is_equal = self.codes[:, first[::step]] == self.codes[:, second[::step]]
        return is_equal.sum(1) / max(is_equal.shape[1], 1)

    def compute_target_kappa(self, cells: np.ndarray) -> float:
        first, second = list_tied_pairs(cells)
        agreement = (self.target[first] == self.target[second]).sum() / max(len(first), 1)
        return float(compute_kappa(agreement, compute_tie_probability(self.target_codes)))
