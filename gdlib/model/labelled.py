"""A model's scores of a table that has the target, for judging it on rows that it never saw."""

import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from gdlib.console import listed, log, quoted
from gdlib.errors import GdlibError
from gdlib.model.measures import Scored
from gdlib.model.new_rows import NewBatch, NewRows
from gdlib.model.scoring import Scoring
from gdlib.model.unit_codes import UnitReader
from gdlib.params import EvaluateParams
from gdlib.tables.cells import CellError
from gdlib.tables.levels import (
    Coded,
    as_number,
    level_key,
    matched,
    missing_keys,
    spelling,
    without_full_stop,
)
from gdlib.tables.missing_codes import check_target_codes, detect_codes, mask_codes
from gdlib.tables.numbers import as_numbers
from gdlib.tables.reading import QuantityCells, Reading
from gdlib.tables.store import scratch_array
from gdlib.tables.survey import Extremes
from gdlib.tables.weights import split_proportions

_UNKNOWN = -1.0
_MOST_BYTES = 1 << 25  # of an array in memory


def scored_file(model: Scoring, table: Any, params: EvaluateParams, weighted: Scoring) -> Scored:
    """Without the rows that training would drop. Only the scores are kept, in temporary files.

    The rows take the weight column of the model `weighted`.
    """
    model, weight = model.pruned, weighted.weight
    rows = NewRows(model.encoding, table, params.model_copy(update={"allow_unusual": True}))
    cells = model.target_cells or QuantityCells(
        name=model.target, reading=Reading(units="as_written")
    )
    rows.also_read(
        model.target,
        "the target to score against",
        None if model.labels and not model.is_binomial else cells,
    )
    unit_reader, extremes = UnitReader(model, rows), Extremes()
    if weight and rows.source.find(weight.name) is None:
        log.warning(
            "%s has no weight column %r, so each row counts once.", rows.source.label, weight.name
        )
        weight = None
    if weight and weight.name in (category.name for category in model.encoding.categories):
        raise GdlibError(f"{quoted(weight.name)} is one model's weight, and another's category.")
    if weight:
        log.info("Weighting the rows by %s.", quoted(weight.name))
        rows.also_read(weight.name, "the weight", weight)

    dropped: Counter[str] = Counter()
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(5)]
        for batch in rows.batches(model.batch_rows):
            with rows.source.naming_the_cell(model.target, batch.first_row):
                y = _targets(model, batch, params.missing)
            with rows.source.naming_the_cell(weight.name if weight else "", batch.first_row):
                weights = _weights(batch, weight, y)
            offsets = model.encoding.offsets(batch.columns)
            is_used = ~np.isnan(y) & (weights > 0)
            dropped.update({"no target, or a weight of 0": int((~is_used).sum())})
            if offsets is not None:
                dropped.update({"an exposure of 0": int((is_used & np.isinf(offsets)).sum())})
                is_used &= np.isfinite(offsets)
            (indices,) = is_used.nonzero()
            y, weights = y[indices], weights[indices]
            if model.is_binomial:  # a row of failures and a row of successes
                source_rows, y, weights = split_proportions(y, weights)
                indices = indices[source_rows]
            elif model.labels is None:
                extremes.add(y)
            scores, units = model.scores(batch.columns, batch.rows), unit_reader.hash_rows(batch)
            arrays = [
                y,
                weights,
                *(v if v is None else v[indices] for v in (scores, offsets, units)),
            ]
            for file, values in zip(files, arrays, strict=True):
                if values is not None:
                    file.write(values.tobytes())
        if params.missing_codes == "auto":
            codes = detect_codes(extremes.counts)
            low, high = cells.low or 0, cells.high or 0  # what training took as a value is one
            codes = [code for code in codes if not low <= code <= high]
            check_target_codes(codes, model.target, rows.source.label)
        for reason, count in (+dropped).items():
            log.warning("Left out %s rows with %s.", f"{count:,}", reason)
        if not files[1].tell():
            raise GdlibError(f"{rows.source.label} has no row with a target to score against.")
        return Scored(
            _mapped(files[2]).reshape(-1, model.weights.shape[1]),
            _mapped(files[0]),
            _mapped(files[1]),
            partial(scratch_array, folder=Path(tempfile.gettempdir()), most_bytes=_MOST_BYTES),
            _mapped(files[3]) if model.encoding.exposure else None,
            _mapped(files[4]).view(np.uint64) if files[4].tell() else None,
            weight is not None and weighted.weight_type == "frequency",
        )


def _mapped(file: IO[bytes]) -> np.ndarray:
    file.flush()
    return np.asarray(np.memmap(cast(Any, file), float, "r"))


def _weights(batch: NewBatch, weight: QuantityCells | None, y: np.ndarray) -> np.ndarray:
    if weight is None:
        return np.ones(batch.rows)
    weights = cast(np.ndarray, batch.columns[weight.name])
    if (bad := ~(weights >= 0) & ~np.isnan(y)).any():
        raise CellError(int(bad.argmax()), weights[bad][0], "is not a weight of 0 or more")
    return weights


def _targets(model: Scoring, batch: NewBatch, marks: list[str]) -> np.ndarray:
    """Values, or positions in the labels; NaN where missing."""
    column = batch.columns[model.target]
    if not isinstance(column, Coded):
        column = mask_codes(column, as_numbers(marks))
        is_out, allowed = model.kind.out_of_range(column)
        if model.is_binomial:
            is_out, allowed = (column < 0) | (column > 1), "from 0 to 1"
        if is_out.any():
            reason = f"is out of range: family {model.family} needs values {allowed}"
            raise CellError(int(is_out.argmax()), f"{column[is_out][0]:g}", reason)
        return column
    y = _positions(model, column.levels, marks)[column.codes]
    if (unknown := y == _UNKNOWN).any():
        row, labels = int(unknown.argmax()), listed(model.labels or [])
        reason = f"is not a label of this model of {quoted(model.target)}, which has {labels}"
        raise CellError(row, column.levels[column.codes[row]], reason)
    return y


def _positions(model: Scoring, texts: tuple[str, ...], marks: list[str]) -> np.ndarray:
    """A label is matched as loosely as in training."""
    labels = model.labels or []
    exact: dict[object, int] = {label: n for n, label in enumerate(labels)}
    exact |= {as_number(label): n for n, label in enumerate(labels) if as_number(label) is not None}
    alike = matched([without_full_stop(level_key(label), False) for label in labels])
    changes = {level_key(old): new for old, new in model.relabel.items()}
    codes = model.target_cells.reading.missing_codes if model.target_cells else []
    blanks = missing_keys([*model.encoding.spelling.missing, *marks, *map(str, codes)], True)

    def position(text: str) -> float:
        text = changes.get(level_key(text), text)
        key = level_key(text)
        found = (
            exact.get(spelling(text)),
            exact.get(as_number(text)),
            alike(without_full_stop(key, False)),
        )
        return next((n for n in found if n is not None), np.nan if key in blanks else _UNKNOWN)

    return np.array(list(map(position, texts)), float)
