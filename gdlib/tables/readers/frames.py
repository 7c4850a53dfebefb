"""Tables whose columns have types already: data frames, and Arrow tables in memory."""

__lazy_modules__ = ["pandas", "pyarrow"]

import datetime
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from gdlib.errors import GdlibError
from gdlib.tables.cells import strings
from gdlib.tables.readers.source import Source

_BATCH_CELLS, _FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS = 3_000_000, 500, 500_000


def compute_batch_size(names: Sequence[str]) -> int:
    return min(max(_BATCH_CELLS // max(len(names), 1), _FEWEST_BATCH_ROWS), _MOST_BATCH_ROWS)


class InMemory(Source):
    is_typed = True

    def __init__(self, label: str, header: Sequence[str], columns: list[Any]) -> None:
        super().__init__(label, header)
        self._table = pa.table(columns, names=self.names)

    def _batches(self, names: Sequence[str], numbers: Collection[str]) -> Iterator[pa.RecordBatch]:
        yield from self._table.select(names).to_batches(compute_batch_size(names))


def from_frame(frame: Any, label: str = "The table") -> Source:
    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        names = dict.fromkeys(name for row in frame for name in row)
        frame = {name: [row.get(name) for row in frame] for name in names}
    if hasattr(frame, "items"):
        pairs = [(str(name), convert_column(values)) for name, values in frame.items()]
        if len({len(values) for _, values in pairs}) > 1:
            raise GdlibError(f"{label} has columns that differ in length.")
        return InMemory(label, [name for name, _ in pairs], [values for _, values in pairs])
    if not hasattr(frame, "__arrow_c_stream__"):
        raise GdlibError(
            "A table is a path, a data frame, a dict of columns or a list of dicts, "
            f"not a {type(frame).__name__}."
        )
    table = pa.table(frame)
    return InMemory(label, table.column_names, table.columns)


def convert_column(values: Any) -> pa.Array:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        values = [values]
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types: read them as a CSV would hold them
        return strings(map(cell_text, values))
    # Arrow converts Python datetimes to the first one's zone, which loses the others' local time.
    is_objects = getattr(values, "dtype", object) == object  # noqa: E721
    if is_objects and pa.types.is_timestamp(column.type):
        zones = {str(cell.tzinfo) for cell in values if getattr(cell, "tzinfo", None)}
        if len(zones) > 1:
            return strings(map(cell_text, values))
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if getattr(kind, "extension_name", "").startswith("pandas."):  # intervals and periods
        return pa.array(pd.Categorical(values).rename_categories(str)).cast(pa.string())
    return column


def cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return "" if cell is None else str(cell)
