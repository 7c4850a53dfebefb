"""Whether one model is really better than another on the same rows.

Each metric is, to first order, a mean over the rows of each row's influence. The spread of the
two models' differences in that, over independent units, gives a paired interval.
"""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from gdlib.model.measures import Scored, brier_scores, compute_losses, measures, rankings
from gdlib.model.scoring import Scoring
from gdlib.tables.store import chosen_rows

_AUC_SCORES = 200_000  # a row's influence on AUC is bounded, so a sample shows its spread
_MIN_UNITS = 100  # of that sample
_HIGHER_IS_BETTER = ("accuracy", "auc")
_ROUNDING = 1e-9  # relative


class Judged(NamedTuple):
    model: Scoring
    rows: Scored
    metrics: dict[str, np.ndarray]

    @classmethod
    def of(cls, model: Scoring, rows: Scored) -> "Judged":
        return cls(model, rows, measures(model, rows, in_full=True))


class Difference(NamedTuple):
    """A model's metric less its rival's, with a 95% interval."""

    metric: str
    difference: float
    low: float
    high: float
    verdict: str  # better, worse, or no real difference


def are_comparable(first: Scoring, second: Scoring) -> bool:
    return sorted(first.labels or []) == sorted(second.labels or [])


def differences(ours: Judged, rival: Judged) -> list[Difference]:
    """The first is of the loss that both were trained on, or else of RMSE."""
    names = ["log_loss", "accuracy", "auc", "brier"] if ours.model.labels else ["rmse", "mae"]
    kinds = {(each.model.family, each.model.power) for each in (ours, rival)}
    if "deviance" in ours.metrics and len(kinds) == 1:
        names.insert(0, "deviance")
    found, rows = [], ours.rows
    count = rows.weights.sum() if rows.has_frequencies else len(rows.y)
    units = None
    if rows.units is not None:
        units = np.unique(rows.units, return_inverse=True)[1]
        count = units.max() + 1
    for name in names:
        difference = float(ours.metrics[name] - rival.metrics[name])
        if count < 2 or not np.isfinite(difference):
            continue
        variance = _compute_variance(name, ours, rival, units) * count / (count - 1)
        reach = stdtrit(count - 1, 0.975) * variance**0.5
        verdict = "no real difference"
        if abs(difference) > reach + _ROUNDING * abs(rival.metrics[name]):
            verdict = "better" if (difference > 0) == (name in _HIGHER_IS_BETTER) else "worse"
        found.append(Difference(name, difference, difference - reach, difference + reach, verdict))
    return found


def _compute_variance(name: str, ours: Judged, rival: Judged, units: np.ndarray | None) -> float:
    """Of the weighted mean difference in influence. `units` has a code from 0 for each row."""
    rows = ours.rows
    pieces: list[slice | np.ndarray] = [span for span, _ in rows.parts()]
    fraction = 1.0
    if name == "auc":
        size = _AUC_SCORES // rows.scores.shape[1]
        if units is None:
            sampled = chosen_rows(len(rows.y), size)
        else:
            unit_count = units.max() + 1
            chosen_units = chosen_rows(unit_count, max(size * unit_count // len(units), _MIN_UNITS))
            (sampled,) = np.isin(units, chosen_units).nonzero()
        pieces, fraction = [sampled], len(sampled) / len(rows.y)
    totals, products = np.zeros(2), np.zeros((2, 2))  # of weights and weighted differences
    by_unit = np.zeros((2, 0 if units is None else units.max() + 1))
    for piece in pieces:
        weights = rows.weights[piece]
        gaps = _influences(name, ours, piece) - _influences(name, rival, piece)
        values = np.array([weights, weights * gaps])
        totals += values.sum(1)
        if units is None:
            products += values @ (values / weights if rows.has_frequencies else values).T
        else:
            by_unit += [np.bincount(units[piece], each, by_unit.shape[1]) for each in values]
    centring = np.array([-totals[1] / totals[0], 1])
    squares = centring @ (products + by_unit @ by_unit.T) @ centring
    return float(max(squares, 0) / totals[0] ** 2 * fraction)


def _influences(name: str, judged: Judged, piece: slice | np.ndarray) -> np.ndarray:
    values = _INFLUENCES[name](judged.model, judged.rows.where(piece))
    slope_of_root = 1 / (2 * judged.metrics[name] + 1e-300)
    return values * slope_of_root if name == "rmse" else values


def _losses(model: Scoring, rows: Scored) -> np.ndarray:
    return model.kind.score_scale * compute_losses(model, rows)


def _errors(model: Scoring, rows: Scored) -> np.ndarray:
    return np.abs(model.kind.predictions(rows.scores)[:, 0] - rows.y)


def _placements(model: Scoring, rows: Scored) -> np.ndarray:
    """DeLong's: the share of the other class that a row is rightly ranked against, less AUC."""
    influences = []
    for label, ranking in rankings(rows):
        is_it = rows.y == label
        if is_it.any() and not is_it.all():
            _, ranks = np.unique(ranking, return_inverse=True)
            own, others = (np.bincount(ranks, rows.weights * side) for side in (is_it, ~is_it))
            own_below, others_below = ((w.cumsum() - w / 2) / w.sum() for w in (own, others))
            right = np.where(is_it, others_below[ranks], 1 - own_below[ranks])
            shares = np.where(is_it, own.sum(), others.sum()) / rows.weights.sum()
            influences.append((right - own @ others_below / own.sum()) / shares)
    return np.mean(influences or [0 * rows.y], 0)


_INFLUENCES: dict[str, Callable[[Scoring, Scored], np.ndarray]] = {
    "log_loss": _losses,
    "deviance": _losses,
    "accuracy": lambda model, rows: 1.0 * (model.decisions(rows.scores) == rows.y),
    "auc": _placements,
    "brier": brier_scores,
    "rmse": lambda model, rows: _errors(model, rows) ** 2,
    "mae": _errors,
}
