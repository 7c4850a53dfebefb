"""Assigns rows to the cells of a profile. Training rows and new rows go through the same code."""

from collections.abc import Collection, Sequence
from typing import cast

import numpy as np

from gdlib.model.contributions import average_score, contributions
from gdlib.model.scoring import Scoring
from gdlib.tables.missing_codes import match_code
from gdlib.tables.store import Columns


def assign_cells(values: np.ndarray, cuts: Sequence[float], codes: Sequence[float]) -> np.ndarray:
    """A cell for each value: `len(cuts) + 1` intervals, then missing, then each special code."""
    cells = np.searchsorted(cuts, values, "right")
    cells[np.isnan(values)] = len(cuts) + 1
    for index, code in enumerate(codes):
        cells[match_code(values, code)] = len(cuts) + 2 + index
    return cells


def accumulate_cells(totals: np.ndarray, cut_count: int) -> np.ndarray:
    """From totals by cell (..., cells): those below each cut, missing, and at each code."""
    below = totals[..., :cut_count].cumsum(-1)
    return np.concatenate([below, totals[..., cut_count + 1 :]], -1)


def thin_counts(counts: np.ndarray, fraction: float, random: np.random.Generator) -> np.ndarray:
    """A Bernoulli sample of `fraction` of the observations, of which each row has `counts`."""
    if fraction >= 1:
        return counts
    trials = np.ceil(counts).astype(np.int64)
    return random.binomial(trials, fraction * counts / trials.clip(1)).astype(float)


def compute_effects_and_scores(
    model: Scoring, columns: Columns, row_count: int, time_columns: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """What each input adds, with the pairs that it is in, (inputs, rows, k); and the scores
    (rows, k) without the terms of `time_columns`, which are expected to advance."""
    if exposure := model.encoding.exposure:  # an exposure of 0 or less, or a blank, has no log
        exposures = cast(np.ndarray, columns[exposure.name])
        columns = columns | {exposure.name: np.where(exposures > 0, exposures, exposure.mean)}
    values, names = contributions(model, columns, row_count), model.encoding.columns
    pairs = [{axis.column for axis in pair.axes} for pair in model.pairs]
    scores = np.tile(average_score(model), (row_count, 1))
    for term_columns, value in zip([{name} for name in names] + pairs, values, strict=False):
        if term_columns.isdisjoint(time_columns):
            scores += value
    for term_columns, value in zip(pairs, values[len(names) :], strict=False):
        values[list(map(names.index, term_columns))] += value
    if exposure:
        values[len(names)] = values[-1]
    return values[: len(model.encoding.inputs)], scores
