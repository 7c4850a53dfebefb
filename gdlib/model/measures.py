"""Test measures. Weights may be (resamples, rows), which scores a whole bootstrap at once.

scikit-learn has them all, and the tests compare with it; but it takes one set of weights at a
time, and longer to import than these take to run.
"""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.special import ndtri, stdtrit

from gdlib.core.losses.elementwise import log_softmax
from gdlib.core.losses.log_link import LARGEST_SCORE
from gdlib.model.scoring import Scoring
from gdlib.tables.splitting import Allocator, chunks

CURVE_POINTS = 200
_LEAST_EXPOSURE = 1e-100
_PIECE_POINTS = 20_000  # kept of each chunk's points, before the whole curve is thinned
_MIN_SAMPLED_UNITS = 100
_HITS_WIDTH = 8  # ranking a chunk takes about this many arrays


@dataclass(frozen=True)
class Scored:
    """The arrays may be mapped from disk, so they are worked on a chunk at a time."""

    scores: np.ndarray  # (rows, k)
    y: np.ndarray  # values, or positions in the labels
    weights: np.ndarray
    empty: Allocator = np.empty
    offsets: np.ndarray | None = None  # the log of each row's exposure, which `scores` include
    units: np.ndarray | None = None  # equal within a unit; None if the rows are independent
    has_frequencies: bool = False  # whether the weights count observations

    def where(self, rows: np.ndarray | slice) -> "Scored":
        offsets = None if self.offsets is None else self.offsets[rows]
        units = None if self.units is None else self.units[rows]
        arrays = self.scores[rows], self.y[rows], self.weights[..., rows]
        return Scored(*arrays, np.empty, offsets, units, self.has_frequencies)

    def guessing(self, scores: np.ndarray) -> "Scored":
        """With these scores (k,) for every row, but for its exposure."""
        if self.offsets is None:
            return replace(self, scores=np.broadcast_to(scores, self.scores.shape))
        return replace(self, scores=scores + self.offsets[:, None])

    def parts(self) -> Iterator[tuple[slice, "Scored"]]:
        spans = chunks(len(self.y), self.scores.shape[1] + 1)
        return ((span, self.where(span)) for span in spans)


def review(model: Scoring, rows: Scored) -> dict[str, float]:
    found = measures(model, rows, in_full=True)
    return {"rows": len(rows.y)} | {name: float(value) for name, value in found.items()}


def measures(model: Scoring, rows: Scored, in_full: bool = False) -> dict[str, np.ndarray]:
    """The family's metrics; `in_full`, also what a classifier's reviewer asks. NaN if undefined."""
    total, family = rows.weights.sum(-1), model.kind

    def means(values_of: Callable[[Scored], list[np.ndarray]]) -> np.ndarray:
        sums = ([part.weights @ each for each in values_of(part)] for _, part in rows.parts())
        return np.sum(list(sums), 0) / total

    def errors(part: Scored) -> list[np.ndarray]:
        error, centred = family.predictions(part.scores)[:, 0] - part.y, part.y - origin
        return [error**2, abs(error), centred**2, centred]

    def losses(part: Scored) -> list[np.ndarray]:
        return [compute_losses(model, part)]

    def rates(part: Scored) -> list[np.ndarray]:
        exposures = np.ones(len(part.y)) if part.offsets is None else np.exp(part.offsets)
        y, factors = family.per_exposure(part.y, exposures.clip(_LEAST_EXPOSURE))
        return [factors * y, factors]

    def pearson(part: Scored) -> list[np.ndarray]:
        z = part.scores[:, 0].clip(-LARGEST_SCORE / 2, LARGEST_SCORE / 2)
        squares = model.loss.derivative(z, part.y) ** 2 / model.loss.curvature(z, np.exp(z))
        return [squares * _compute_exposure_factors(model, part)]

    def decisions(part: Scored) -> list[np.ndarray]:
        decided = model.decisions(part.scores)
        return [decided == part.y, (decided == 1) & (part.y == 1), decided == 1, part.y == 1]

    more: dict[str, np.ndarray] = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        (loss,) = means(losses)
        if model.labels is None:
            # Measured from a row that counts, a constant target has a variance of exactly 0.
            origin = rows.y[np.atleast_2d(rows.weights)[0].argmax()]
            squared, absolute, square, mean = means(errors)
            variance = np.where(square > 0, square - mean**2, np.nan)
            found = {"rmse": squared**0.5, "mae": absolute, "r2": 1 - squared / variance}
            if family.takes_exposure:  # as for R², the rival is these rows' own mean
                mean = model.loss.link(np.divide(*(own.mean() for own in means(rates))))
                (guessing,) = means(lambda part: losses(part.guessing(mean[None])))
                found["deviance_explained"] = 1 - loss / np.where(square > 0, guessing, np.nan)
                (found["dispersion"],) = means(pearson)
        else:
            ranked = [_auc_and_ks(rows, *each) for each in rankings(rows)]
            auc, ks = np.where(known := np.isfinite(ranked), ranked, 0).sum(0) / known.sum(0)
            accuracy, caught, flagged, positive = means(decisions)
            found = {"log_loss": loss, "accuracy": accuracy, "auc": auc}
            if in_full:
                (more["brier"],) = means(lambda part: [brier_scores(model, part)])
            if in_full and model.positive is not None:
                more |= {"ks": ks, "precision": caught / flagged, "recall": caught / positive}
    return {name: (found | {"deviance": 2 * loss})[name] for name in family.metrics} | more


def compute_losses(model: Scoring, rows: Scored) -> np.ndarray:
    """Each row's. With an exposure, it is the loss of the rate times that exposure."""
    losses = model.loss.held_out(rows.scores, rows.y[:, None])
    return losses * _compute_exposure_factors(model, rows)


def _compute_exposure_factors(model: Scoring, rows: Scored) -> np.ndarray | float:
    """t d(y / t, m) = t^(p - 1) d(y, t m), for a Tweedie deviance d of power p."""
    if rows.offsets is None:
        return 1.0
    return np.exp(rows.offsets) ** (cast(Any, model.loss).power - 1)


def brier_scores(model: Scoring, rows: Scored) -> np.ndarray:
    """Each row's. As in scikit-learn, two classes count once, and more are summed."""
    errors = model.kind.predictions(rows.scores)
    errors[np.arange(len(errors)), rows.y.astype(np.int64)] -= 1
    return np.einsum("nk,nk->n", errors, errors) / (2 if errors.shape[1] == 2 else 1)


def rankings(rows: Scored) -> list[tuple[int, np.ndarray]]:
    """The positive class, or each class against the rest. Not probabilities: they round to ties."""
    if rows.scores.shape[1] == 1:
        return [(1, rows.scores[:, 0])]
    logs = rows.empty(rows.scores.shape[::-1], float)
    for span, part in rows.parts():
        logs[:, span] = log_softmax(part.scores).T
    return list(enumerate(logs))


def _hits(rows: Scored, label: int, ranking: np.ndarray) -> Iterator[np.ndarray]:
    """The weight of false and of true positives, as the threshold falls past each distinct rank.

    In pieces of (2, ..., points), each of which starts where the last one ended.
    """
    count = len(ranking)
    # Complex numbers sort by their real part, and in place, which argsort cannot.
    ordered = rows.empty(count, complex)
    for span in chunks(count, _HITS_WIDTH):
        ordered.real[span], ordered.imag[span] = -ranking[span], np.arange(span.start, span.stop)
    ordered.sort()
    so_far = last = np.zeros((2, *rows.weights.shape[:-1], 1))
    for span in chunks(count, _HITS_WIDTH):
        order = ordered.imag[span].astype(np.int64)
        ranks = ordered.real[span.start : span.stop + 1]
        is_end = np.r_[ranks[1:] != ranks[:-1], True][: len(order)]
        weights, is_positive = rows.weights[..., order], rows.y[order] == label
        sums = so_far + np.array([weights * ~is_positive, weights * is_positive]).cumsum(-1)
        piece = np.concatenate([last, sums[..., is_end]], -1)
        so_far, last = sums[..., -1:], piece[..., -1:]
        yield piece


def _auc_and_ks(rows: Scored, label: int, ranking: np.ndarray) -> np.ndarray:
    sides = (
        [part.weights @ (part.y != label), part.weights @ (part.y == label)]
        for _, part in rows.parts()
    )
    totals = np.sum(list(sides), 0)[..., None]
    auc = ks = 0.0
    for piece in _hits(rows, label, ranking):
        false, true = piece / totals
        auc, ks = auc + np.trapezoid(true, false), np.maximum(ks, abs(true - false).max(-1))
    return np.array([auc, ks])


def lifts(rows: Scored) -> np.ndarray:
    """For two classes: each tenth's share of positives over that of all rows, likeliest first.

    Rows that tie are shared among the tenths that they span.
    """
    false, true = _hit_curve(rows, 1, rows.scores[:, 0])
    seen = false + true
    return 10 * np.diff(np.interp(np.linspace(0, seen[-1], 11), seen, true)) / true[-1]


def _hit_curve(rows: Scored, label: int, ranking: np.ndarray) -> np.ndarray:
    pieces = []
    for piece in _hits(rows, label, ranking):
        step = max(piece.shape[1] // _PIECE_POINTS, 1)
        pieces.append(piece[:, np.arange(piece.shape[1] - 1, 0, -step)[::-1]])
    return np.hstack([np.zeros((2, 1)), *pieces])


def ranking_curves(rows: Scored, label: int, ranking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ROC and precision-recall, each as (2, points) and thinned to a size that draws well."""
    false, true = _hit_curve(rows, label, ranking)
    recall = true / true[-1]
    return _thinned(false / false[-1], recall), _thinned(recall[1:], true[1:] / (true + false)[1:])


def _thinned(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    along = np.r_[0, np.hypot(np.diff(x), np.diff(y)).cumsum()]
    kept = np.unique(along.searchsorted(np.linspace(0, along[-1], CURVE_POINTS)))
    return np.array([x[kept], y[kept]])


def confusion(model: Scoring, rows: Scored) -> np.ndarray:
    """Total weight by actual class (rows) and predicted class (columns)."""
    classes = len(model.labels or [])
    counts = np.zeros(classes**2)
    for _, part in rows.parts():
        cells = part.y.astype(np.int64) * classes + model.decisions(part.scores)
        counts += np.bincount(cells, part.weights, classes**2)
    return counts.reshape(classes, classes)


def _sample_units(
    rows: Scored, max_rows: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Row indices, their units' codes from 0, and the fraction of all units that those are."""
    row_count = len(rows.y)
    if rows.units is None:
        size = min(row_count, max_rows)
        return random.choice(row_count, size, replace=False), np.arange(size), size / row_count
    codes = np.unique(rows.units)
    size = min(max(max_rows * len(codes) // row_count, _MIN_SAMPLED_UNITS), len(codes))
    (indices,) = np.isin(rows.units, random.choice(codes, size, replace=False)).nonzero()
    indices = random.permutation(indices)[: 2 * max_rows]
    return indices, np.unique(rows.units[indices], return_inverse=True)[1], size / len(codes)


def bootstrap_intervals(
    model: Scoring, rows: Scored, resamples: int = 500
) -> dict[str, np.ndarray]:
    """95% percentile intervals. Many units are resampled from a few, and the spread scaled down."""
    random = np.random.default_rng(0)
    max_rows = max(5000 // rows.scores.shape[1], 1000)
    indices, units, fraction = _sample_units(rows, max_rows, random)
    full, some = measures(model, rows, True), rows.where(indices)
    centre, unit_count = measures(model, some, True), units.max() + 1
    if rows.has_frequencies and rows.units is None:  # each count is resampled
        total = max(round(some.weights.sum()), 1)
        weights = random.multinomial(total, some.weights / some.weights.sum(), resamples) * 1.0
    else:
        repeats = random.multinomial(unit_count, np.full(unit_count, 1 / unit_count), resamples)
        weights = repeats[:, units] * some.weights
    scale, intervals = fraction**0.5, {}
    if rows.units is not None and unit_count > 1:  # few units give too narrow a bootstrap
        scale *= (
            stdtrit(unit_count - 1, 0.975) / ndtri(0.975) * (unit_count / (unit_count - 1)) ** 0.5
        )
    resampled = replace(some, weights=weights)
    for key, values in measures(model, resampled, True).items():
        if np.isfinite(values).mean() > 0.5:
            ends = np.percentile(values[np.isfinite(values)], [2.5, 97.5])
            intervals[key] = full[key] + (ends - centre[key]) * scale
    return intervals
