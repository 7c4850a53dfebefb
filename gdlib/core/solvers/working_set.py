"""Steps for more columns than rows, where L1 leaves most weights at 0.

Each problem is solved on a few columns: those in use, and those that the gradient pulls hardest.
One pass over all of X, for all problems, then shows whether any other column wants in.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gdlib.core.data.block import add_lower_product, mirror
from gdlib.core.data.rows import Rows
from gdlib.core.devices import large_empty
from gdlib.core.losses.base import Loss
from gdlib.core.solvers import quadratic
from gdlib.core.solvers.objective import Objective, Point
from gdlib.core.solvers.steps import Step, Stepper, net_of

MOST_ROWS, MOST_CELLS = 2500, 1 << 26  # X is copied, column by column
_MOST_COLUMNS = 2500  # in a working set
_FEWEST_NEW, _NEW_SHARE = 30, 0.4  # columns, and their share of those in use
_NEARLY = 0.97  # a column pulled with this share of L1's strength may well be the next to enter
_MOST_ITERATIONS, _MOST_HALVINGS = 30, 40
_SLOW = 0.01  # a step that leaves more of the gain than this calls for a new Hessian


class WorkingSet(Stepper):
    def __init__(self, objective: Objective, on_folds: object = None) -> None:
        rows = objective.rows
        self._columns: Tensor = (
            on_folds._columns if isinstance(on_folds, WorkingSet) else _transposed(rows)
        )
        weights = rows.weights_of(slice(None))
        self._weights = (rows.counts if weights is None else weights).T.contiguous()
        self._problems = [_Problem(objective.loss, rows, own) for own in self._weights]

    @cached_property
    def _rough_columns(self) -> tuple[Tensor, Tensor]:
        return _in_float32(self._columns)

    def at(self, objective: Objective, coefficients: Tensor) -> Point:
        w, loss, y = coefficients[:, 0], objective.loss, objective.rows.y[:, 0]
        used = w.any(0).nonzero()[:, 0]
        z = w[:, used] @ self._columns[used] * (self._weights > 0)
        slopes = self._weights * loss.derivative(z, y)
        if len(slopes) == 1:
            gradient = slopes @ self._columns.T
        else:  # it only chooses columns, and float32 is thrice as fast
            (columns, sizes), (rows, scales) = self._rough_columns, _in_float32(slopes)
            gradient = (columns @ rows.T).T * sizes.T * scales
        return Point(coefficients, (self._weights * loss.value(z, y)).sum(1), gradient[:, None])

    def propose(self, objective: Objective, point: Point, enough: Tensor) -> Step | None:
        w, gradients = (
            each[:, 0].cpu().numpy() for each in (point.coefficients, point.loss_gradient)
        )
        parts = [each[:, 0].cpu().numpy() for each in net_of(objective).parts(objective.strengths)]
        change, gains = np.zeros_like(w), np.zeros(len(w))
        for b, (problem, allowed) in enumerate(zip(self._problems, enough.tolist(), strict=True)):
            l1, _, signs = penalty = [part[b] for part in parts]
            pulls = np.abs(gradients[b]) * (signs * gradients[b] <= 0)
            if allowed and problem.is_solved(objective, w[b], pulls > l1):
                continue
            used = _chosen(w[b], pulls, l1, signs)
            if len(used) > _MOST_COLUMNS:
                return None
            own = np.array([part[used] for part in penalty])
            best, gains[b] = problem.solve(objective, self._columns, used, w[b, used], own, allowed)
            change[b, used] = best - w[b, used]
        like = point.coefficients
        return Step(like.new_tensor(change)[:, None], like.new_tensor(gains), None, True)


class _Problem:
    """One fold, with what it knows of the columns that it was last solved on."""

    def __init__(self, loss: Loss, rows: Rows, weights: Tensor) -> None:
        self._loss, self._intercept = loss, rows.design.intercept
        self._y, self._weights = rows.y[:, 0], weights
        self._used, self._hessian = np.empty(0, np.int64), np.empty((0, 0))
        self._curvature = weights  # of each row, in that Hessian
        self._solution: tuple[Objective | None, np.ndarray] = None, np.empty(0)

    def is_solved(self, objective: Objective, w: np.ndarray, wants_in: np.ndarray) -> bool:
        solved_for, best = self._solution
        if solved_for is not objective or not np.allclose(w[self._used], best, 1e-12, 0):
            return False
        return bool(np.count_nonzero(wants_in) == np.count_nonzero(wants_in[self._used]))

    def solve(
        self,
        objective: Objective,
        columns: Tensor,
        used: np.ndarray,
        w: np.ndarray,
        penalty: np.ndarray,
        enough: float,
    ) -> tuple[np.ndarray, float]:
        """Proximal Newton on these columns alone. Also the first step's gain."""
        loss, y, weights, trains = self._loss, self._y, self._weights, self._weights > 0
        X = columns.index_select(0, torch.from_numpy(used).to(y.device))

        def at(w: np.ndarray) -> tuple[Tensor, float]:
            z, sizes = X.new_tensor(w) @ X * trains, abs(w)
            return z, float(weights @ loss.value(z, y)) + sizes @ (
                penalty[0] + penalty[1] * sizes / 2
            )

        (z, value), gains, self._solution = at(w), [np.inf], (None, w)
        is_stale = not loss.is_quadratic
        for _ in range(_MOST_ITERATIONS):
            if is_stale:
                self._curvature, self._used = weights * loss.curvature(z, y), used[:0]
            hessian = self._hessian_on(X, used)
            gradient = (X @ (weights * loss.derivative(z, y))).cpu().numpy()
            step = quadratic.minimum(hessian, gradient, w, penalty, self._intercept, enough) - w
            gains.append(abs(step @ (hessian @ step + penalty[1] * step)))
            if loss.is_quadratic or gains[-1] * _SLOW <= max(enough, 1e-24 * value):
                self._solution = objective, w + step
                return w + step, gains[1]
            for _ in range(_MOST_HALVINGS):
                z, after = at(w + step)
                if after <= (1 + 1e-13) * value:
                    break
                step /= 2
            w, value, is_stale = w + step, after, gains[-1] > _SLOW * gains[-2]
        return w, gains[1]

    def _hessian_on(self, X: Tensor, used: np.ndarray) -> np.ndarray:
        """Only the rows of new columns are worked out."""
        if used is self._used:
            return self._hessian
        is_known = np.isin(used, self._used, assume_unique=True)
        if is_known.any():
            places, new = self._used.searchsorted(used).clip(max=len(self._used) - 1), ~is_known
            hessian = self._hessian.take(places, 0).take(places, 1)
            fresh = (X[torch.from_numpy(new).to(X.device)] * self._curvature @ X.T).cpu().numpy()
            hessian[new], hessian[:, new] = fresh, fresh.T
        else:
            lower = X.new_zeros(len(X), len(X))
            add_lower_product(lower, (X * self._curvature).T, X.T)
            hessian = mirror(lower).cpu().numpy()
        self._used, self._hessian = used, hessian
        return hessian


def _transposed(rows: Rows) -> Tensor:
    columns = large_empty((rows.design.width, len(rows.y)), torch.float64, rows.y.device)
    for span, block in rows.design.blocks():
        columns[:, span] = block.densified().T
    return columns


def _in_float32(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Each row over its norm, so that none overflows; and those norms."""
    norms = torch.linalg.vector_norm(matrix, dim=1, keepdim=True) + 1e-300
    out = large_empty(matrix.shape, torch.float32, matrix.device)
    for own, part, size in zip(*(each.split(256) for each in (out, matrix, norms)), strict=True):
        own.copy_(part / size)
    return out, norms


def _chosen(w: np.ndarray, pulls: np.ndarray, l1: np.ndarray, signs: np.ndarray) -> np.ndarray:
    is_used = (w != 0) | ((l1 == 0) & (signs == 0))
    new = np.flatnonzero((pulls > _NEARLY * l1) & ~is_used)
    most = max(_FEWEST_NEW, int(_NEW_SHARE * np.count_nonzero(is_used)))
    is_used[new[np.argsort(l1[new] - pulls[new], kind="stable")[:most]]] = True
    is_used[0] = True  # so that it is never empty
    return np.flatnonzero(is_used)
