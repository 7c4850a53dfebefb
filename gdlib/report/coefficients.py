"""The coefficient table as a CSV file."""

from pathlib import Path

import pyarrow as pa

from gdlib.files import replacing
from gdlib.model.model import Model
from gdlib.tables.cells import as_text
from gdlib.tables.spreadsheet import csv_field, csv_lines


def write_coefficients(model: Model, path: Path) -> None:
    table = model.summary().reset_index()
    columns = [as_text(pa.array(column.tolist(), from_pandas=True)) for _, column in table.items()]
    with replacing(path) as stream:
        stream.write((",".join(table.columns) + "\n").encode())
        stream.write(csv_lines([csv_field(column) for column in columns]))
