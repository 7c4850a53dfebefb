"""The units of independence of new rows, defined as they were in training."""

import numpy as np

from gdlib.console import listed, log
from gdlib.model.new_rows import NewBatch, NewRows
from gdlib.model.scoring import Scoring
from gdlib.tables.cells import strings
from gdlib.tables.groups import GroupEncoder
from gdlib.tables.levels import Coded
from gdlib.tables.ties import hash_keys


class UnitReader:
    def __init__(self, model: Scoring, rows: NewRows) -> None:
        """Create it before `rows` is read, as it may add columns to that."""
        self._names: list[str] = []
        if (units := model.units) is None:
            return
        if absent := [name for name in units.columns if rows.source.find(name) is None]:
            log.warning(
                "%s lacks %s, which identifies subjects, so intervals may be too narrow.",
                rows.source.label,
                listed(absent),
            )
        self._names = units.columns if units.columns and not absent else model.encoding.inputs
        if absent and not units.has_copies:
            self._names = []
        for name in set(self._names) - set(model.encoding.inputs):
            rows.also_read(name, "the subject", None)
        self._encoders = {
            name: GroupEncoder(model.encoding.spelling.missing) for name in self._names
        }

    def hash_rows(self, batch: NewBatch) -> np.ndarray | None:
        """A uint64 for each row, equal within a unit. None if the rows are independent."""
        if not self._names:
            return None
        columns = []
        for name in self._names:
            column = batch.columns[name]
            if isinstance(column, Coded):
                column = self._encoders[name].encode(strings(column.levels))[column.codes]
            columns.append(column)
        return hash_keys(np.array(columns), batch.first_row)
