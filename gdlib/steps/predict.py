"""Score a table batch by batch, and write the predictions as CSV or Parquet."""

__lazy_modules__ = ["pyarrow", "pyarrow.parquet"]

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from gdlib.console import listed, log
from gdlib.errors import GdlibError
from gdlib.files import replacing
from gdlib.model.contributions import contributions, effect_names, largest, rows_at_a_time
from gdlib.model.model import Model, load
from gdlib.model.new_rows import NewRows
from gdlib.params import PredictParams, checked
from gdlib.steps.columns import named
from gdlib.tables.cells import arrow, as_text, is_text, strings
from gdlib.tables.spreadsheet import csv_field, csv_lines, find_formulas


def predict_file(
    model_file: Path,
    table: Path,
    output: Path | None,
    keep: list[str],
    reasons: int,
    settings: dict[str, Any],
) -> None:
    model = load(model_file).pruned
    kept = named(keep, table, model.encoding.columns, settings)
    rows = NewRows(model.encoding, table, checked(PredictParams, settings), kept)
    names = _list_output_names(model, rows, reasons)
    is_parquet = output is not None and output.suffix.lower() in (".parquet", ".pq")
    labels = strings(model.labels or [])
    if is_parquet and model.labels:
        labels = pa.array(model.classes.tolist())
    batches = _iter_predictions(model, rows, labels, reasons)
    if output is None:
        _write_csv(names, batches, sys.stdout.buffer, len(rows.kept))
        sys.stdout.flush()
        return
    with replacing(output) as stream:
        if is_parquet:
            empty_types = _list_empty_types(model, rows, labels, reasons)
            count = _write_parquet(names, batches, stream, empty_types)
        else:
            count = _write_csv(names, batches, stream, len(rows.kept))
    log.info("Wrote %s predictions to %s.", f"{count:,}", output)


def _list_output_names(model: Model, rows: NewRows, reasons: int) -> list[str]:
    outputs = model.outputs + [f"reason_{n}" for n in range(1, reasons + 1)]
    if clashes := [name for name in rows.kept if name in outputs]:
        raise GdlibError(f"Cannot keep {listed(clashes)}: the output has a column of that name.")
    return rows.kept + outputs


def _list_empty_types(
    model: Model, rows: NewRows, labels: pa.Array, reasons: int
) -> list[pa.DataType]:
    """Return the output's column types for a table with no rows."""
    outputs = [pa.float64()] * len(model.outputs)
    if model.labels:
        outputs[0] = labels.type
    return [pa.string()] * len(rows.kept) + outputs + [pa.string()] * reasons


def _iter_predictions(
    model: Model, rows: NewRows, labels: pa.Array, reasons: int
) -> Iterator[list[pa.Array]]:
    """Yield each batch's output columns: the kept ones, the predictions and the reasons."""
    names = strings(["", *effect_names(model)])
    for batch in rows.batches(rows_at_a_time(model) if reasons else model.batch_rows):
        shapes = list(model.shape_values(batch.columns)) if reasons else None
        scores = model.scores(batch.columns, batch.rows, shapes)
        columns = list(batch.kept.columns)
        numbers = model.kind.predictions(scores)
        if len(labels):
            columns.append(labels.take(arrow(model.decisions(scores))))
            numbers = numbers[:, int(len(labels) == 2) :]
        columns += map(arrow, numbers.T)
        if reasons:
            values = contributions(model, batch.columns, batch.rows, shapes)
            values = values[:-1] if model.encoding.exposure else values  # it explains no rate
            columns += [names.take(arrow(own)) for own in _reasons(values, scores, reasons)]
        yield columns


def _write_csv(
    names: list[str], batches: Iterator[list[pa.Array]], stream: BinaryIO, kept_count: int
) -> int:
    """Write the rows and return their count. Warn of cells that were escaped for spreadsheets."""
    header = csv_lines([csv_field(strings([name])) for name in names])
    escaped_counts = Counter({name: _count_formulas(strings([name])) for name in names})
    row_count = 0
    for columns in batches:
        fields = []
        for index, (name, column) in enumerate(zip(names, columns, strict=True)):
            if index >= kept_count and not is_text(column):
                fields.append(column.cast(pa.string()))
            else:
                texts = as_text(column)
                escaped_counts[name] += _count_formulas(texts)
                fields.append(csv_field(texts))
        stream.write(header)  # only now, so that a file refused at once prints nothing
        stream.write(csv_lines(fields))
        header, row_count = b"", row_count + len(columns[0])
    stream.write(header)
    if escaped_counts.total():
        log.warning(
            "%s cells in %s could run as spreadsheet formulas, and were written with a leading "
            "apostrophe. For the exact text, use -o FILE.parquet.",
            f"{escaped_counts.total():,}",
            listed(list(+escaped_counts)),
        )
    return row_count


def _count_formulas(texts: pa.Array) -> int:
    return int(pc.sum(find_formulas(texts)).as_py() or 0)


def _write_parquet(
    names: list[str],
    batches: Iterator[list[pa.Array]],
    stream: BinaryIO,
    empty_types: list[pa.DataType],
) -> int:
    """Write the rows and return their count."""
    first = next(batches, None) or [pa.array([], data_type) for data_type in empty_types]
    row_count = 0
    with pyarrow.parquet.ParquetWriter(stream, pa.record_batch(first, names).schema) as writer:
        for columns in chain([first], batches):
            writer.write_batch(pa.record_batch(columns, names))
            row_count += len(columns[0])
    return row_count


def _reasons(values: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """(count, rows): places among the contributions, from 1; 0 where too few moved the score."""
    if scores.shape[1] > 1:  # those of the predicted class
        values = np.take_along_axis(values, scores.argmax(1)[None, :, None], 2)
    found, sizes = np.full((count, len(scores)), -1), values[..., 0]
    found[: len(sizes)] = largest(sizes, count)
    return found + 1
