"""Steps for few columns: to the minimum of the loss's quadratic model plus the penalty.

The model's Hessian may be a sample's, or an earlier point's. BFGS corrects it along the recent
steps, and on a path of penalties the next step goes much the same way.
"""

from collections import deque

import numpy as np
import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.rows import Rows
from gdlib.core.data.sample import draw_sample
from gdlib.core.solvers import quadratic
from gdlib.core.solvers.ladder import hessian_cost
from gdlib.core.solvers.objective import Objective, Point
from gdlib.core.solvers.steps import Step, Stepper, net_of
from gdlib.errors import NOT_FINITE, FitError

_SECANTS = 4
# In gradient passes: a cheaper Hessian is taken at every step, and a dearer one once the passes
# since have cost this many times as much.
_CHEAP, _REUSE = 2.0, 8.0


class ProxNewton(Stepper):
    def __init__(self, objective: Objective, seed: int, on_folds: object = None) -> None:
        rows, loss = objective.rows, objective.loss
        self._side = rows.design.width * (loss.outputs if loss.is_coupled else 1)
        sample = None if loss.is_quadratic else draw_sample(rows, loss, seed)
        self._rows, self._source = rows, sample or rows
        self._hessians: np.ndarray | None = None  # (B, side, side)
        self._secants: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)
        self._passes = 0  # since the Hessian was taken
        self._is_quadratic = loss.is_quadratic
        self._proposed: tuple[Point | None, np.ndarray] = None, np.empty(0)
        if loss.is_quadratic and rows.folds is not None:  # one read of X serves all folds
            self._hessians = sums.moments(rows)[0].cpu().numpy()
        elif loss.is_quadratic and isinstance(on_folds, ProxNewton):
            self._hessians = on_folds._hessian_of_all_rows()

    def _hessian_of_all_rows(self) -> np.ndarray | None:
        """From the folds', if they train on every row equally often."""
        if self._rows.folds is None or self._hessians is None:
            return None
        least, most = map(float, self._rows.folds.train.sum(1).aminmax())
        return self._hessians.sum(0, keepdims=True) / most if least == most else None

    def renew(self) -> bool:
        if not self._is_quadratic:
            self._source, self._hessians = self._rows, None
            self._secants.clear()
        return True

    def propose(self, objective: Objective, point: Point, enough: Tensor) -> Step:
        if self._hessians is None:
            self._hessians, self._passes = _hessians(objective, self._source, point), 0
            for secant in self._secants:
                _correct(self._hessians, *secant)
        is_exact = self._is_quadratic or not (self._secants or self._source is not self._rows)
        w, gradient = (self._flat(each) for each in (point.coefficients, point.loss_gradient))
        parts = torch.stack(net_of(objective).parts(objective.strengths), 1)[:, :, 0].cpu().numpy()
        penalties = np.tile(parts, self._side // parts.shape[2])
        intercept = self._rows.design.intercept and not objective.loss.is_coupled
        # From one point, the last penalty's step is the best start for the next one's.
        change = self._proposed[1] if self._proposed[0] is point else np.zeros_like(w)
        self._proposed, gains, allowed = (point, change), np.zeros(len(w)), enough.tolist()
        for b, output in np.ndindex(w.shape[:2]):
            hessian, start = self._hessians[b], w[b, output] + change[b, output]
            slope = gradient[b, output] + hessian @ change[b, output]
            best = quadratic.minimum(hessian, slope, start, penalties[b], intercept, allowed[b])
            own = change[b, output] = best - w[b, output]
            gains[b] += abs(own @ (hessian @ own + penalties[b, 1] * own))
        like = point.coefficients
        step = like.new_tensor(change).view_as(like)
        return Step(step, like.new_tensor(gains), None, is_exact, solves=self._is_quadratic)

    def learn(self, objective: Objective, before: Point, after: Point) -> None:
        if self._is_quadratic or self._hessians is None:
            return
        self._passes += 1
        cost = hessian_cost(self._source, self._rows, objective.loss, self._side, torch.float64)
        if cost < _CHEAP and self._source is self._rows:
            self._hessians = None
            return
        step = self._flat(after.coefficients - before.coefficients)[:, 0]
        self._secants.append((step, self._flat(after.loss_gradient - before.loss_gradient)[:, 0]))
        if self._passes >= _REUSE * cost:
            self._hessians = None
        else:
            _correct(self._hessians, *self._secants[-1])

    def _flat(self, coefficients: Tensor) -> np.ndarray:
        """(B, problems that share a Hessian, side)."""
        return coefficients.reshape(len(coefficients), -1, self._side).cpu().numpy()


def _hessians(objective: Objective, rows: Rows, point: Point) -> np.ndarray:
    loss, (problems, k, q) = objective.loss, point.coefficients.shape
    take = sums.coupled_hessian if loss.is_coupled else sums.hessian
    hessians = take(rows, loss, point.coefficients)
    if not hessians.sum().isfinite():
        raise FitError(NOT_FINITE)
    if loss.is_coupled:
        # That sum gives curvature to a shift of all classes, which costs the loss nothing. Only
        # columns with no penalty may keep it; the penalty decides the others' shift.
        blocks = hessians.view(problems, k, q, k, q)
        shift = blocks.mean((1, 3))
        kept = (shift.diagonal(dim1=1, dim2=2) * (objective.strengths[:, 0] == 0)).diag_embed()
        blocks += (kept - shift)[:, None, :, None]
        diagonal = hessians.diagonal(dim1=1, dim2=2)
        diagonal += 1e-13 * shift.diagonal(dim1=1, dim2=2).repeat(1, k)  # the rounding of that
        if (absent := objective.absent_classes) is not None:  # their intercepts stay as they are
            diagonal[:, ::q] += absent * rows.total_weight[:, None]
    return np.ascontiguousarray(hessians.cpu().numpy())


def _correct(hessians: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> None:
    """BFGS: make each Hessian turn its step into the change of gradient that was seen."""
    for hessian, step, change in zip(hessians, steps, changes, strict=True):
        expected = hessian @ step
        before, seen = step @ expected, step @ change
        if 0 < 1e-3 * before < seen < 1e3 * before:  # anything else is rounding
            both = torch.from_numpy(np.array([change, expected]))
            torch.from_numpy(hessian).addmm_(both.T, both / both.new_tensor([[seen], [-before]]))
