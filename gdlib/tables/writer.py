"""The last read of a table, which writes its rows to the store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from gdlib.console import progress
from gdlib.leftovers import partial_file
from gdlib.params import DatasetParams
from gdlib.tables import store, totals
from gdlib.tables.cells import arrow
from gdlib.tables.readers.source import marking_the_last
from gdlib.tables.reading import each_column
from gdlib.tables.roles import RowRoles
from gdlib.tables.splitting import TEST, UNUSED

_MOST_BATCH_ROWS = 1 << 16  # later stages hold a score for each class for a whole batch
_OPTIONAL_COLUMNS: dict[str, tuple[str, type]] = {
    "weight": (store.WEIGHT, np.float64),
    "group": (store.UNIT, np.int64),
    "copies": (store.COPIES, np.float64),
}


class Writer:
    def __init__(
        self, files: dict[store.Part, pa.RecordBatchFileWriter], schema: pa.Schema
    ) -> None:
        self._files, self._schema = files, schema
        self.rows = dict.fromkeys(files, 0)

    def write(self, rows: RowRoles, params: DatasetParams) -> dict[str, tuple[float, float]]:
        """Returns the range of each column of quantities, if a test file will need it."""
        plan, source = rows.plan, rows.plan.scan.source
        numbers = [name for name, feature in plan.features.items() if feature.type == "number"]
        target = [] if plan.target.has_labels else [plan.target.name]
        sums = totals.Sums(source, [] if params.summary_rows == "keep" else numbers + target)
        ranges: dict[str, tuple[float, float]] = {}

        def read(name: str, column: pa.Array) -> np.ndarray:
            if name in plan.books:
                return plan.books[name].codes(column)
            return plan.readings[name].read(plan.types[name], column, params.missing)

        is_training_file = not self.rows["train"]
        start, names = 0, list(plan.features)
        batches = plan.scan.batches(names, plan.readings, is_final=True)
        for batch, is_last in marking_the_last(progress(batches, "Splitting", "batches")):
            span = slice(start, start := start + len(batch))
            columns = each_column(source, batch.select(names), span.start, read)
            stored, indices = span, np.arange(len(batch))
            columns[plan.target.name] = np.full(len(batch), np.nan)
            if rows.file_rows is not None:
                stored = slice(*rows.file_rows.searchsorted([span.start, span.stop]))
                indices = rows.file_rows[stored] - span.start
            columns[plan.target.name][indices] = rows.y[stored]
            sums.add(batch, columns, is_last)
            for name in columns.keys() & plan.types.keys() if params.test_path else ():
                ends = np.r_[columns[name], ranges.get(name, [])]
                if not np.isnan(ends).all():
                    ranges[name] = np.nanmin(ends), np.nanmax(ends)
            parts = rows.parts[stored]
            arrays = [
                columns[name] if rows.file_rows is None else columns[name][indices]
                for name in names
            ]
            arrays += [rows.y[stored], parts]
            arrays += [
                rows.values[role][stored].astype(dtype, copy=False)
                for role, (_, dtype) in _OPTIONAL_COLUMNS.items()
                if role in rows.values
            ]
            self._append("train", arrays, np.flatnonzero(parts >= 0))
            self._append("test", arrays, np.flatnonzero(parts == TEST))
            if is_training_file:
                self._append("unused", arrays, np.flatnonzero(parts == UNUSED))
        return ranges

    def _append(self, part: store.Part, columns: list[np.ndarray], rows: np.ndarray) -> None:
        self.rows[part] += len(rows)
        for start in range(0, len(rows), _MOST_BATCH_ROWS):
            some = arrow(rows[start : start + _MOST_BATCH_ROWS])
            batch = pa.record_batch(list(map(arrow, columns)), schema=self._schema)
            self._files[part].write_batch(batch.take(some))


@contextmanager
def writing(folder: Path, rows: RowRoles) -> Iterator[Writer]:
    """The files take their place only if the block ends without an error.

    They are not synced to the disk, which would take longer than writing them.
    """
    plan = rows.plan
    fields = [(name, pa.int32() if name in plan.books else pa.float64()) for name in plan.features]
    fields += [(store.TARGET, pa.float64()), (store.FOLD, pa.int8())]
    fields += [
        (name, pa.from_numpy_dtype(dtype))
        for role, (name, dtype) in _OPTIONAL_COLUMNS.items()
        if role in rows.values
    ]
    schema, paths = pa.schema(fields), {part: folder / f"{part}.arrow" for part in store.PARTS}
    with ExitStack() as partials:
        partial = {part: partials.enter_context(partial_file(path)) for part, path in paths.items()}
        with ExitStack() as stack:
            streams = {part: stack.enter_context(partial[part].open("wb")) for part in paths}
            files = {p: stack.enter_context(pa.ipc.new_file(streams[p], schema)) for p in paths}
            yield Writer(files, schema)
        for part, path in paths.items():
            partial[part].replace(path)
