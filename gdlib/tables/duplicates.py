"""Test rows that repeat a training row, in the target and in every column of the data set."""

import numpy as np

from gdlib.tables.levels import Coded
from gdlib.tables.splitting import chunks
from gdlib.tables.store import Batch, SplitTable
from gdlib.tables.ties import hash_columns

_FIRST_COLUMNS = 4  # in a wide table, these few often show that no row repeats


def duplicated_in_training(table: SplitTable, names: list[str]) -> np.ndarray:
    """A flag for each test row."""
    if len(names) > 2 * _FIRST_COLUMNS:
        repeated = _repeated(table, names[:_FIRST_COLUMNS])
        if not repeated.any():
            return repeated
    return _repeated(table, names)


def _repeated(table: SplitTable, names: list[str]) -> np.ndarray:
    count = table.info.test_rows
    tested, row = table.empty(count, np.uint64), 0
    for batch in table.batches("test"):
        tested[row : (row := row + len(batch))] = _hashes(batch, names)
    ordered, found = table.empty(count, np.uint64), table.empty(count, bool)
    ordered[:], found[:] = tested, False
    ordered.sort()
    for batch in table.batches("train"):
        hashes = np.sort(_hashes(batch, names))
        places = ordered.searchsorted(hashes).clip(max=count - 1)
        found[places[ordered[places] == hashes]] = True
    repeated = table.empty(count, bool)
    for span in chunks(count):
        order = np.argsort(tested[span])  # searching in order is far quicker
        repeated[span][order] = found[ordered.searchsorted(tested[span][order])]
    return repeated


def _hashes(batch: Batch, names: list[str]) -> np.ndarray:
    columns = (batch.y, *(batch.columns[name] for name in names))
    return hash_columns((c.codes if isinstance(c, Coded) else c for c in columns), len(batch))
