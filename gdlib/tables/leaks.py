"""Finding a column that all but gives the target away."""

import numpy as np

from gdlib.tables.levels import Coded
from gdlib.tables.store import SplitTable

EXPLAINED = 0.95
_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 20, 5000, 2_000_000


def giveaways(table: SplitTable, names: list[str]) -> list[str]:
    """Columns whose levels, or percentiles, explain nearly all of the target on their own."""
    sample = table.sample("train", max(min(_MOST_ROWS, _MOST_CELLS // len(names)), 100))
    rows, is_classes = len(sample), table.info.labels is not None
    y = sample.y.astype(np.int64) if is_classes else _ranks(sample.y)
    if rows < _FEWEST_ROWS or y.min() == y.max():
        return []
    total = _variance_within(np.zeros(rows, np.int64), y, is_classes)
    found = []
    for name in names:
        column = sample.columns[name]
        if isinstance(column, Coded):
            groups = np.unique(column.codes, return_inverse=True)[1]
        else:
            bins = min(100, rows // 4)
            groups = np.where(np.isnan(column), bins, _ranks(column) * bins // rows)
        if _variance_within(groups, y, is_classes) < (1 - EXPLAINED) * total:
            found.append(name)
    return found


def _ranks(values: np.ndarray) -> np.ndarray:
    """The middle rank of each value's ties."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right") - 1) // 2


def _variance_within(groups: np.ndarray, y: np.ndarray, is_classes: bool) -> float:
    sizes = np.bincount(groups)
    spare_rows = len(y) - np.count_nonzero(sizes)
    if spare_rows < len(y) / 2:  # groups this small explain anything
        return np.inf
    if is_classes:
        pairs, counts = np.unique(groups * (y.max() + 1) + y, return_counts=True)
        return float(len(y) - (counts**2 / sizes[pairs // (y.max() + 1)]).sum()) / spare_rows
    means = np.bincount(groups, y) / np.maximum(sizes, 1)
    return float(np.square(y - means[groups]).sum()) / spare_rows
