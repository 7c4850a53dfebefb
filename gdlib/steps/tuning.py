"""Choosing lambda and the decision threshold by cross-validation on the training rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gdlib.console import log
from gdlib.core.data import sums
from gdlib.core.data.rows import Rows
from gdlib.core.fit import Fitter
from gdlib.core.losses.elementwise import sigmoid
from gdlib.core.penalties.base import Penalty
from gdlib.core.solvers import selection
from gdlib.core.solvers.selection import Curve
from gdlib.errors import GdlibError
from gdlib.steps.job import Job
from gdlib.steps.training_rows import rank_span
from gdlib.tables.store import TableInfo

_THRESHOLDS = 1000
_MIN_LOO_UNIT_FRACTION = 0.98  # distinct rows; fewer duplicates than this barely bias the score
# `auto` goes from alpha = 10 x the curvature of all rows, to a hundredth of one row's.
_STRONGEST, _WEAKEST = 10, 0.01


class Tuner:
    def __init__(self, job: Job, rows: Rows, penalty: Penalty) -> None:
        family, loss, params, info = job.family, job.loss, job.params, job.table.info
        self._leaves_one_out = params.cv == "loo"
        if self._leaves_one_out and not loss.is_quadratic:
            raise GdlibError(f"cv: loo is for ridge. Use cv: folds for a {family.name} model.")
        if self._leaves_one_out and info.split in ("group", "time"):
            raise GdlibError(f"cv: loo would ignore the split by {info.split}. Use cv: folds.")
        units = info.units
        if (
            self._leaves_one_out
            and units
            and units.count < _MIN_LOO_UNIT_FRACTION * units.row_count
        ):
            raise GdlibError(
                "cv: loo would train on the duplicates of each row that it leaves out. Use "
                "cv: folds, or `group: none` if the rows are independent."
            )
        if info.fold_problem and not self._leaves_one_out:
            raise info.fold_error()
        self._job, self._family, self._params, self._info = job, family, params, info
        self._fold_weights = rows.total_weight.cpu().numpy()
        rows = rows.without_folds() if self._leaves_one_out else rows
        self.fitter = Fitter(rows, loss, params.method(family.scale), penalty)
        self._folds: dict[float, Tensor] = {}

    def choose(self, spread: float) -> tuple[float, Curve]:
        """`spread` is a typical term's variance, from which `auto` scales its grid."""
        params = self._params
        family, (mean, weight) = self._family, self._job.totals
        if params.lambda_ == "auto" and params.l1_ratio:
            top = self.fitter.zeroing_alpha() * family.scale(weight)
            curve = selection.search_down(self.score, top or 1.0, family.negligible_gain)
        elif params.lambda_ == "auto":
            whole = spread * family.typical_curvature(mean) * (weight * family.scale(weight))
            low, high = _WEAKEST * whole / self._info.train_rows, _STRONGEST * whole
            curve = selection.search(self.score, low, high, family.negligible_gain)
        else:
            assert isinstance(params.lambda_, list)
            curve = self.score(sorted(set(params.lambda_), reverse=True))
        winner = float(curve.penalties[curve.winner(params.select)])
        if params.lambda_ != "auto" and (edge := curve.edge()):
            log.warning(
                "The best score is at the edge of the list, lambda %g. Add %s values, or use auto.",
                curve.penalties[curve.winner()],
                "larger" if edge > 0 else "smaller",
            )
        for penalty in curve.penalties[np.isnan(curve.scores)]:
            log.warning("Lambda %g has no finite optimum in some fold, and cannot win.", penalty)
        return winner, curve

    def _alphas(self, penalties: Sequence[float], weight: Any) -> np.ndarray:
        return np.array([self._family.alpha(penalty, weight) for penalty in penalties])

    def score(self, penalties: Sequence[float]) -> Curve:
        if self._leaves_one_out:
            count = self._info.train_rows
            alphas = self._alphas(penalties, self._info.train_weight * (1 - 1 / count))
            mean, square = (part[:, 0] for part in self.fitter.leave_one_out(alphas))
            return Curve(np.array(penalties), mean, (np.abs(square - mean**2) / (count - 1)) ** 0.5)
        scores = self._job.score_scale * self.fitter.fold_scores(self.fold_coefficients(penalties))
        return Curve.of_folds(penalties, scores)

    def scores_on(self, penalty: float, only: np.ndarray) -> np.ndarray:
        """Each fold's score on these of the training rows."""
        rows = self.fitter.rows
        start, stop = rank_span(self._info.train_rows, rows.ranks)
        if len(only) < self._info.train_rows:
            rows = rows.take(torch.from_numpy(only[(start <= only) & (only < stop)] - start))
        scores = self.fitter.fold_scores(self.fold_coefficients([penalty]), rows=rows)
        return self._job.score_scale * scores[0]

    def fold_coefficients(self, penalties: Sequence[float]) -> Tensor:
        """(L, B, k, q), in the fitter's own coordinates."""
        if new := [penalty for penalty in penalties if penalty not in self._folds]:
            path = self.fitter.path(self._alphas(new, self._fold_weights))
            self._folds.update(zip(new, path, strict=True))
        return torch.stack([self._folds[penalty] for penalty in penalties])

    def mean_path(self, penalties: Sequence[float]) -> Tensor:
        """(L, k, q): the folds' mean coefficients, or with no folds, those of all rows."""
        if self._leaves_one_out:
            return self.fitter.path(self._alphas(penalties, self._info.train_weight))[:, 0]
        return self.fold_coefficients(penalties).mean(1)

    def threshold(self, penalty: float, goal: str) -> float:
        """The probability that, as a threshold, does best on out-of-fold predictions."""
        rows = self.fitter.rows
        counts = np.zeros((2, _THRESHOLDS))
        for _, *parts in sums.held_out_scores(rows, self.fold_coefficients([penalty])):
            counts += score_counts(*(part.cpu().numpy() for part in parts))
        return best_threshold(rows.ranks.total(torch.from_numpy(counts)).numpy(), self._info, goal)


def score_counts(scores: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each of two classes' weight, by its probability in thousandths."""
    bins = (sigmoid(scores.ravel()) * _THRESHOLDS).astype(np.int64).clip(0, _THRESHOLDS - 1)
    cells = y.ravel().astype(np.int64) * _THRESHOLDS + bins
    return np.bincount(cells, weights, 2 * _THRESHOLDS).reshape(2, -1)


def best_threshold(counts: np.ndarray, info: TableInfo, goal: str) -> float:
    by_class = counts / np.array(info.class_factors or [1, 1])[:, None]  # real rows
    negatives, positives = by_class.sum(1)
    false, true = (by_class.sum(1, keepdims=True) - by_class.cumsum(1))[:, :-1]
    if not negatives or not positives:
        raise GdlibError("Cannot tune the threshold: the held-out rows hold only one class.")
    merit = 2 * true / (true + false + positives)
    if goal != "f1":
        merit = true / positives - false / negatives
    best = np.flatnonzero(merit >= merit.max() - 1e-12)
    return float(best[len(best) // 2] + 1) / _THRESHOLDS
