"""What each column and pair adds to a row's score, measured from the average training row."""

__lazy_modules__ = ["pandas"]

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gdlib.model.new_rows import NewRows
from gdlib.model.scoring import Scoring, Shapes
from gdlib.params import PredictParams
from gdlib.tables.store import Columns

_MOST_CELLS = 1 << 21  # contributions at a time


def average_score(model: Scoring) -> np.ndarray:
    """(k,). Numbers' terms, curves and pairs are 0 on average already."""
    parts = (part.centre @ model.weights[span] for part, span in model.encoding.spans)
    exposure = model.encoding.exposure.mean if model.encoding.exposure else 1.0
    return sum(parts, np.atleast_1d(model.centred_intercept) + np.log(exposure))


def effect_names(model: Scoring) -> list[str]:
    """The columns, the pairs, and last, any exposure."""
    columns, inputs = model.encoding.columns, model.encoding.inputs
    return [*columns, *(pair.name for pair in model.pairs), *inputs[len(columns) :]]


def contributions(
    model: Scoring, columns: Columns, rows: int, shapes: Shapes | None = None
) -> np.ndarray:
    """(effects, rows, k), in the order of `effect_names`. A date's cycles count as the date's."""
    places = {name: place for place, name in enumerate(model.encoding.columns)}
    out = np.zeros((len(effect_names(model)), rows, model.weights.shape[1]))
    for name, scores in _of_terms(model, columns):
        out[places[name]] += scores
    owners = [places[curve.column] for curve in model.curves]
    owners += range(len(places), len(places) + len(model.pairs))
    for place, values in zip(owners, shapes or model.shape_values(columns), strict=True):
        out[place] += values
    if (offsets := model.encoding.offsets(columns)) is not None and model.encoding.exposure:
        out[-1, :, 0] = offsets - np.log(model.encoding.exposure.mean)
    return out


def rows_at_a_time(model: Scoring) -> int:
    return max(_MOST_CELLS // (len(effect_names(model)) * model.weights.shape[1]), 1)


def contribution_table(model: Scoring, table: Any, params: PredictParams) -> Any:
    names, outputs = effect_names(model), model.weights.shape[1]
    batches = NewRows(model.encoding, table, params).batches(rows_at_a_time(model))
    parts = [contributions(model, batch.columns, batch.rows) for batch in batches]
    values = np.concatenate([np.empty((len(names), 0, outputs)), *parts], 1)
    index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(values.shape[1])
    if outputs > 1:
        index = pd.MultiIndex.from_product(
            [index.to_flat_index(), model.labels], names=["row", "class"]
        )
    names = [f"{name} (column)" if name == "intercept" else name for name in names]
    frame = pd.DataFrame(values.reshape(len(names), -1).T, index, names)
    frame.insert(0, "intercept", np.tile(average_score(model), values.shape[1]))
    return frame


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """For `values` (effects, rows), which it overwrites: the `count` largest in size, in order.

    Their places; or -1 for one that is 0.
    """
    # Sizes sort as their bits do. With its place in the last bits, `max` finds an effect at once.
    places = (1 << len(values).bit_length()) - 1
    keys = np.abs(values, out=values).view(np.int64)
    keys |= places
    keys -= np.arange(len(values))[:, None]
    found, rows = [], np.arange(values.shape[1])
    for _ in range(min(count, len(values))):
        place = places - ((top := keys.max(0)) & places)
        keys[place, rows] = -1
        found.append(np.where(top > places, place, -1))
    return np.array(found)


def _of_terms(model: Scoring, columns: Columns) -> Iterator[tuple[str, np.ndarray]]:
    marks = model.encoding.spelling.missing
    for part, span in model.encoding.spans:
        scores = part.scores(columns, marks, model.weights[span])
        scores -= part.centre @ model.weights[span]
        yield part.name, scores
