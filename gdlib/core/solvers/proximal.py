"""The exact solver for a penalty with kinks: L1, bounds, or weights that it leaves free.

Every gradient comes from all rows. Which kind of step is taken follows the shape of X.
"""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.solvers import screening, working_set
from gdlib.core.solvers.objective import Objective, Point
from gdlib.core.solvers.orthant import WithinOrthant
from gdlib.core.solvers.prox_newton import ProxNewton
from gdlib.core.solvers.quasi_newton import Descent
from gdlib.core.solvers.rank import MAX_MATRIX_CELLS
from gdlib.core.solvers.separation import refuse_if_separated
from gdlib.core.solvers.steps import Step, Stepper, net_of
from gdlib.core.solvers.stopping import Goal, error_after_step
from gdlib.errors import NOT_FINITE, FitError

_MOST_NEWTON_SIDE, _ALWAYS_NEWTON_SIDE = 2000, 300
_LEAST_FALL, _LEVEL, _MOST_HALVINGS = 1e-4, 1e-13, 60  # as in `line_search.py`
_INNER_SHARE = 0.1  # of the goal's error, that a step's own problem may leave
_PATIENCE = 8  # steps, after which a rough Hessian is to blame
_ROUNDING, _IDLE_STEPS = 1e-6, 30  # steps this short that no longer shrink are only rounding
# A step may be short only because an outlier, or a separated row, dominates the Hessian. Then it
# still changes that row's curvature by more than this, as a logarithm.
_LARGEST_FADE = 0.2
_SMALLEST_ERROR = 1e-10


class ProximalWalker:
    """Goes from one alpha's optimum to the next, keeping the gradient and what steps learnt."""

    def __init__(self, seed: int, on_folds: "ProximalWalker | None" = None) -> None:
        """`on_folds` has walked the same rows' folds, and may have worked out what this needs."""
        self._seed, self._earlier = seed, on_folds and on_folds._last and on_folds._last[0]
        self._last: tuple[Stepper, Point] | None = None
        self._may_screen = True

    def walk(self, objective: Objective, goal: Goal, start: Tensor | None = None) -> Descent:
        stepper, point = self._last or self._start(objective, goal, start)
        self._last, history = None, []
        errors: list[float] = []
        wanted, idle, passes = max(goal.error, _SMALLEST_ERROR), 0, 0
        for iteration in range(goal.iterations):
            value = _value(objective, point)
            history.append(float(value.mean()))
            if not math.isfinite(history[-1] + float(point.loss_gradient.sum())):
                raise FitError(NOT_FINITE)
            scale = value + objective.negligible
            enough = (0 if goal.in_weights else (_INNER_SHARE * wanted) ** 2) * scale
            if (step := stepper.propose(objective, point, enough)) is None:
                stepper, point = WithinOrthant(), objective.at(point.coefficients)
                step = stepper.propose(objective, point, enough)
            size = float((step.gain / scale).max()) ** 0.5
            idle = idle + 1 if errors and size >= 0.9 * min(errors) else 0
            errors.append(size)
            is_near = stepper.margin * error_after_step(errors, math.inf) <= wanted
            is_near |= size < _ROUNDING and idle >= (3 if step.is_exact else _IDLE_STEPS)
            if step.solves and not goal.in_weights:
                break
            is_fading = is_near and _is_fading(objective, point, step, goal)
            must_confirm = is_fading or (is_near and goal.in_weights and not step.is_exact)
            if is_near and not (is_fading or (must_confirm and stepper.renew())):
                break
            after, tries = _line_search(objective, stepper, point, value, step)
            stepper.learn(objective, point, after)
            if must_confirm or iteration % _PATIENCE == _PATIENCE - 1:
                stepper.renew()
            point, passes = after, passes + tries
        else:
            raise FitError(
                f"The fit did not converge in {len(history)} iterations: the relative gradient is "
                f"{errors[-1]:.1e}. A stronger penalty makes the problem easier."
            )
        self._last = stepper, point
        answer = _centred(objective, _moved(point, step, step.change))
        return Descent(answer, point, passes, history, errors[-1], True)

    def _start(
        self, objective: Objective, goal: Goal, start: Tensor | None
    ) -> tuple[Stepper, Point]:
        rows, loss, q = objective.rows, objective.loss, objective.rows.design.width
        side, count = q * (loss.outputs if loss.is_coupled else 1), rows.size[0]
        start = objective.featureless() if start is None else start
        fits = side <= _MOST_NEWTON_SIDE and rows.problems * side**2 <= MAX_MATRIX_CELLS
        is_wide = q > max(count / 2, _ALWAYS_NEWTON_SIDE) and loss.outputs == rows.ranks.count == 1
        if is_wide and count <= working_set.MOST_ROWS and count * q <= working_set.MOST_CELLS:
            own = working_set.WorkingSet(objective, self._earlier)
            return own, own.at(objective, start)
        if self._may_screen and q > _MOST_NEWTON_SIDE and screening.suits(objective):
            return screening.Screening(partial(self._narrow_solver, goal)), objective.at(start)
        if not fits or (not self._may_screen and side > _ALWAYS_NEWTON_SIDE):
            return WithinOrthant(), objective.at(start)
        return ProxNewton(objective, self._seed, self._earlier), objective.at(start)

    def _narrow_solver(self, goal: Goal) -> screening.Solver:
        walker = ProximalWalker(self._seed)
        walker._may_screen = False
        return lambda objective, start: walker.walk(objective, goal, start).coefficients


def zeroing_alpha(objective: Objective) -> float:
    """The least alpha at which L1 holds all penalised weights at 0."""
    unit = replace(objective, alpha=torch.ones_like(objective.alpha))
    coefficients, factors = unit.featureless(), unit.penalty.factors
    if factors is not None and not factors.all():
        overwhelming = replace(objective, alpha=1e150 * unit.alpha)
        coefficients = ProximalWalker(0).walk(overwhelming, Goal(1e-8)).coefficients
    return net_of(unit).zeroing(unit.at(coefficients).loss_gradient, unit.strengths)


def _value(objective: Objective, point: Point) -> Tensor:
    return point.loss + objective.penalty.value(point.coefficients, objective.strengths).sum((1, 2))


def _moved(point: Point, step: Step, change: Tensor) -> Tensor:
    moved = point.coefficients + change
    return moved if step.orthant is None else moved.masked_fill_(moved * step.orthant < 0, 0)


def _line_search(
    objective: Objective, stepper: Stepper, point: Point, value: Tensor, step: Step
) -> tuple[Point, int]:
    """Shorten each problem's step until its objective falls. Also the passes that it took."""
    lengths, tries = torch.ones_like(value), 0
    while True:
        after = stepper.at(objective, _moved(point, step, lengths[:, None, None] * step.change))
        rise, tries = _value(objective, after) - value, tries + 1
        fell = rise <= _LEVEL * (value + objective.negligible) - _LEAST_FALL * lengths * step.gain
        if fell.all() or tries == _MOST_HALVINGS:
            return after, tries
        lengths = torch.where(fell, lengths, lengths / (2 if tries < 3 else 8))


def _is_fading(objective: Objective, point: Point, step: Step, goal: Goal) -> bool:
    """Whether the step is short only by a Hessian that will not hold. Raises if it never will."""
    rate, rows = objective.loss.fade_rate, objective.rows
    if not rate:
        return False
    is_free = objective.strengths == 0
    # A fold may be separated by weights with no penalty. Its scores have settled all the same.
    change = step.change if goal.in_weights else step.change * ~is_free
    if rate * float((change.abs() @ rows.reach).max()) <= _LARGEST_FADE:
        return False
    if rate * sums.rows_that_move(rows, change, math.inf)[0] <= _LARGEST_FADE:
        return False
    if goal.in_weights:
        signs = net_of(objective).parts(objective.strengths)[2]
        growing = change * (is_free & (signs * change >= 0))
        refuse_if_separated(objective, point.coefficients * is_free, growing)
    return True


def _centred(objective: Objective, coefficients: Tensor) -> Tensor:
    """Where no penalty decides the classes' common shift, it is taken as 0."""
    if not objective.loss.is_coupled or objective.absent_classes is not None:
        return coefficients
    is_free = (objective.strengths == 0) & (net_of(objective).parts(objective.strengths)[2] == 0)
    return coefficients - coefficients.mean(1, keepdim=True) * is_free
