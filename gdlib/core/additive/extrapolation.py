"""What a curve adds to the rows beyond its end knots.

Beyond each end, a curve f continues as f(end) + rate x slope x (x - end). The slope is a least
squares slope of f, and so is linear in its coefficients. The rate is 1 for a trend or a nearly
straight curve, and otherwise 0, unless the training rows beyond that end show another to be better.

Shapes: k scores per row, L problems, and 2 for the lower and the upper end.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

Mode = Literal["auto", "trend", "linear"]
_RATES = np.array([0, 0.25, 0.5, 0.75, 1])
_MIN_STRAIGHT_R2 = 0.9  # of a line, as a fit to the curve's values over the rows
_MIN_GAIN = 2.0  # in log likelihood, for a rate other than the default
_OUTER_FRACTION = 0.5  # of the rows, over which the slope at an end is measured
_INNER_WEIGHT = 1e-6  # of the other rows, which decide where the outer ones have a single value


class Overhang(NamedTuple):
    """The rows beyond the end knots, and x - end for each."""

    rows: np.ndarray
    distances: np.ndarray
    mode: Mode


def get_reach(mode: Mode) -> float:
    """How far a curve continues, in training ranges. `auto` bounds the harm of a mistyped value."""
    return 3 if mode == "auto" else 10_000


def _compute_slope_weights(knots: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The linear functional (..., knots) of a weighted least squares slope."""
    knots = knots - knots[0]
    centred = knots - (weights @ knots / (weights.sum(-1) + 1e-300))[..., None]
    return weights * centred / (np.vecdot(weights, centred**2)[..., None] + 1e-300)


class Extrapolator:
    """Keeps one curve's continuation in the scores of a backfitting."""

    def __init__(
        self,
        knots: np.ndarray,
        overhang: Overhang,
        node_weights: np.ndarray,
        row_weights: np.ndarray,
        max_offset: float,
    ) -> None:
        """Each problem's training weights: at the knots (L, knots), and of all rows (rows, L)."""
        self._overhang, self._knots = overhang, knots
        self._sides = (overhang.distances > 0).astype(np.int64)
        self._fractions = fractions = node_weights / (node_weights.sum(1, keepdims=True) + 1e-300)
        below = fractions.cumsum(1) - fractions
        outer = (_OUTER_FRACTION - np.array([below, 1 - below - fractions])).clip(0, fractions)
        if overhang.mode == "trend":  # a season could dominate the latest part
            outer = np.array([fractions, fractions])
        self._slope_weights = _compute_slope_weights(knots, outer + _INNER_WEIGHT * fractions)
        # A problem continues only as far beyond its own training rows as its model would.
        self._row_fractions = row_weights[overhang.rows] / row_weights.sum(0)
        trained = np.where(self._row_fractions > 0, overhang.distances[:, None], 0)
        lowest, highest = trained.min(0, initial=0), trained.max(0, initial=0)
        reach = get_reach(overhang.mode) * (np.ptp(knots) + highest - lowest)
        self._distances = overhang.distances[:, None].clip(lowest - reach, highest + reach)
        self._max_offset = max_offset
        self._rates = np.zeros((2, len(fractions)))
        self.offsets: np.ndarray | float = 0.0  # (k, overhanging rows, L), now in the scores

    def _compute_full_offsets(self, values: np.ndarray) -> np.ndarray:
        slopes = np.einsum("slm,klm->ksl", self._slope_weights, values)
        return (slopes[:, self._sides] * self._distances).clip(-self._max_offset, self._max_offset)

    def _is_straight(self, values: np.ndarray) -> np.ndarray:
        fractions, knots = self._fractions, self._knots - self._knots[0]
        centred = values - np.vecdot(fractions, values)[..., None]
        slopes = np.vecdot(_compute_slope_weights(knots, fractions), centred)
        spread = np.vecdot(fractions, (knots - (fractions @ knots)[:, None]) ** 2)
        return (slopes**2 * spread).sum(0) >= _MIN_STRAIGHT_R2 * np.vecdot(
            fractions, centred**2
        ).sum(0)

    def select_rates(
        self,
        values: np.ndarray,
        compute_losses: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        """From the curve's `values` (k, L, knots).

        `compute_losses(rows, changes)` maps changes of scores (rates, k, rows, L) to the negative
        log likelihood of each training row, (rates, rows, L).
        """
        mode, rows = self._overhang.mode, self._overhang.rows
        self._rates[:] = 1 if mode in ("trend", "linear") else self._is_straight(values)
        if mode == "linear" or not len(rows):
            return
        changes = _RATES[:, None, None, None] * self._compute_full_offsets(values) - self.offsets
        losses = compute_losses(rows, changes)
        for side, rates in enumerate(self._rates):
            totals = losses[:, self._sides == side].sum(1)
            rates[:] = _RATES[(totals + _MIN_GAIN * (_RATES[:, None] != rates)).argmin(0)]

    def update_scores(self, values: np.ndarray, scores: np.ndarray) -> None:
        """`scores` is (k, rows, padded L)."""
        offsets = self._rates[self._sides] * self._compute_full_offsets(values)
        scores[:, self._overhang.rows, : values.shape[1]] += offsets - self.offsets
        self.offsets = offsets

    def extend_basis(
        self, basis: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the last problem, from a centred `basis` (knots + 1, r) and its covariance.

        Returns both again, now over the continued rows too, and the slopes (2, r) at the ends.
        """
        slopes = (self._rates[:, -1:] * self._slope_weights[:, -1]) @ basis[:-1]
        powers = self._distances[:, -1] ** np.array([[1], [2]]) * self._row_fractions[:, -1]
        first_moments, second_moments = (np.bincount(self._sides, each, 2) for each in powers)
        mean = first_moments @ slopes
        cross = basis[[0, -2]].T * first_moments @ slopes
        change = cross + cross.T + slopes.T * second_moments @ slopes - np.outer(mean, mean)
        centred = basis - mean
        centred[-1] *= basis[-1].any()  # a blank that no row has stays the average
        return centred, covariance + change, slopes
