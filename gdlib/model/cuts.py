"""Chooses the cuts of a profile's distributions. No cut is, or is close to, a row's value."""

from itertools import pairwise

import numpy as np

from gdlib.tables.rounding import round_bounds, round_value

_FLOAT32_ERROR = 1e-6  # relative
_MIN_GAP_FRACTION = 0.005  # of the interdecile range; closer quantiles are merged
_TIE_MARGIN = 0.01  # the fraction of rows, next to a tied value, that gets a quantile too
_MAX_DECIMALS = 4


def choose_cuts(
    values: np.ndarray, observations: np.ndarray, quantiles: np.ndarray, min_count: int
) -> list[float]:
    """Round numbers between the `quantiles` of `values`, and one beyond each end.

    `values` is sorted and has no NaN. Each interval holds at least `min_count` `observations`.
    Cuts keep away from tied values, so that rounding errors move no rows across them.
    """
    totals = np.r_[0, observations.cumsum()]
    if totals[-1] < min_count:
        return []
    anchors = _list_anchors(values, totals, quantiles)
    resolution = _infer_resolution(values)

    def is_row_value(number: float) -> bool:
        return bool(values.searchsorted(number) < values.searchsorted(number, "right"))

    def move_off_grid(cut: float, direction: int) -> float:
        """Halfway between two values of the column's grid, which no row can have."""
        if not resolution:
            return cut
        steps = direction * np.floor(direction * cut / resolution + _FLOAT32_ERROR)
        return round(float((steps + direction / 2) * resolution), _MAX_DECIMALS + 1)

    inner_cuts, counted = [], 0.0
    for low, high in pairwise(anchors):
        cut = move_off_grid(round_value((low + high) / 2, (high - low) / 4, 0, is_row_value), -1)
        below = totals[values.searchsorted(cut)]
        if min(below - counted, totals[-1] - below) >= min_count:
            inner_cuts.append(cut)
            counted = below
    gaps = np.diff(anchors) if len(anchors) > 1 else [abs(anchors[0]) / 10 or 1.0]
    low, high = round_bounds(float(values[0] - gaps[0] / 2), float(values[-1] + gaps[-1] / 2))
    return [move_off_grid(low, -1), *inner_cuts, move_off_grid(high, 1)]


def _list_anchors(values: np.ndarray, totals: np.ndarray, quantiles: np.ndarray) -> list[float]:
    """The distinct extremes and quantiles, between which the cuts go."""

    def get_quantiles(fractions: np.ndarray) -> np.ndarray:
        indices = totals[1:].searchsorted(fractions * totals[-1])
        return values[indices.clip(max=len(values) - 1)]

    anchors, repeats = np.unique(get_quantiles(np.r_[0, quantiles, 1]), return_counts=True)
    tied = anchors[repeats > 1]
    starts, stops = (totals[values.searchsorted(tied, side)] for side in ("left", "right"))
    neighbours = np.r_[starts / totals[-1] - _TIE_MARGIN, stops / totals[-1] + _TIE_MARGIN]
    min_gap = _MIN_GAP_FRACTION * np.ptp(get_quantiles(np.array([0.1, 0.9])))
    merged: list[float] = []
    for anchor in np.union1d(anchors, get_quantiles(neighbours)).tolist():
        if not merged or anchor - merged[-1] > max(min_gap, _FLOAT32_ERROR * abs(anchor)):
            merged.append(anchor)
    return merged


def _infer_resolution(values: np.ndarray) -> float:
    """The largest of 1, 0.1, ... of which all `values` are multiples; 0 if there is none."""
    for decimals in range(_MAX_DECIMALS + 1):
        if (np.abs(values - values.round(decimals)) <= _FLOAT32_ERROR * np.abs(values)).all():
            return 10.0**-decimals
    return 0.0
