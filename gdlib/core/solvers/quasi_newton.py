"""L-BFGS on exact float64 gradients, started from a rough Hessian, for B problems at once.

With a fresh, exact Hessian at every step this is Newton's method; on a quadratic loss it is then
one solve and its iterative refinement.

On a GPU the next step is computed from each trial point before the line search has accepted it, and
both are fetched together. An iteration with one trial and no new Hessian waits for the GPU once.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gdlib.core.devices import fetch_values
from gdlib.core.solvers.curvature import Curvature, Inverse
from gdlib.core.solvers.line_search import ValuesAndSlopes, search_line
from gdlib.core.solvers.objective import Objective, Point, dot
from gdlib.core.solvers.separation import no_optimum, refuse_if_separated
from gdlib.core.solvers.stopping import (
    Evidence,
    Goal,
    StepSize,
    compute_step_size,
    error_after_step,
    evidence,
)
from gdlib.errors import NOT_FINITE, FitError

_MEMORY = 12  # steps; more rarely saves a pass
# Progress is a fall of the objective by this share, or of the error to this share of its best.
_FALL, _GAIN = 1e-9, 0.9
_DIAGONAL_MARGIN = 10  # a diagonal hides slow directions for longer
_OUTLIER_MARGIN = 1000  # a nearly certain row has to settle too, and shows little in any measure
# Iterations without progress, after which the Hessian or else rounding is to blame.
_PATIENCE_OF_NEWTON, _PATIENCE, _PATIENCE_OF_DIAGONAL = 3, 10, 50
# Where the best Hessian can get no further, a step in the scores that is only rounding.
_ROUNDING_OF_NEWTON, _ROUNDING_OF_DIAGONAL = 1e-5, 1e-13
_MOST_DEAD_ENDS = 10
_LEAST_FALL = 1e-13  # of the objective between two dead ends; any less is rounding
_MOST_FADES = 800  # each moves an outlier's score by 1, and past 745 it has no curvature left
# With no penalty, a fit that has run this long and gains this little may have no optimum.
_SUSPECT_ITERATIONS, _SUSPECT_GAIN = 8, 1e-3


@dataclass(frozen=True)
class Descent:
    coefficients: Tensor  # the answer: one step past `point`
    point: Point
    passes: int
    history: list[float]
    gradient: float
    converged: bool


class _Secant(NamedTuple):
    step: Tensor
    change: Tensor  # in the gradient
    inverse_curvature: Tensor


class _Proposal(NamedTuple):
    """A step, with what the host needs to know of it and of the point that it starts from."""

    step: Tensor
    start: ValuesAndSlopes
    mean_value: float
    size: StepSize


class Memory:
    """Recent steps and the change in gradient over each: the L-BFGS correction."""

    def __init__(self, steps: int = _MEMORY) -> None:
        self.pairs: deque[_Secant] = deque(maxlen=steps)

    def add(self, step: Tensor, change: Tensor) -> None:
        curvature = dot(step, change)
        inverse = torch.where(curvature > 1e-300, 1 / curvature, 0)[:, None, None]
        self.pairs.append(_Secant(step, change, inverse))

    def copy(self) -> "Memory":
        memory = Memory()
        memory.pairs = self.pairs.copy()
        return memory

    def direction(self, gradient: Tensor, inverse: Inverse, rescale: bool) -> Tensor:
        rest, shares = -gradient, []
        for step, change, inverse_curvature in reversed(self.pairs):
            shares.append(inverse_curvature * dot(step, rest)[:, None, None])
            rest.addcmul_(shares[-1], change, value=-1)
        direction = inverse(rest)
        if rescale and self.pairs:
            _, change, inverse_curvature = self.pairs[-1]
            overshoot = inverse_curvature * dot(change, inverse(change))[:, None, None]
            direction /= torch.where(overshoot > 0, overshoot, 1)
        for step, change, inverse_curvature in self.pairs:
            correction = shares.pop() - inverse_curvature * dot(change, direction)[:, None, None]
            direction.addcmul_(correction, step)
        return direction


class _Walk:
    """The state of one descent."""

    def __init__(
        self, objective: Objective, curvature: Curvature, point: Point, goal: Goal
    ) -> None:
        self.objective, self.curvature, self.point, self.goal = objective, curvature, point, goal
        self.value, self.gradient = objective.value_and_gradient(point)
        if not (self.value.sum() + self.gradient.sum()).isfinite():
            raise FitError(NOT_FINITE)
        curvature.start(objective, point.coefficients)
        self.memory, self.passes = Memory(), 0
        self.history: list[float] = []
        self.errors: list[float] = []  # since the Hessian was last taken
        self.previous = self.best = math.inf  # errors
        self.lowest = self.at_dead_end = math.inf  # objectives
        self.idle = self.dead_ends = self.fades = 0
        self._prefetched: _Proposal | None = None  # from `point`, by the current Hessian

    def propose(self) -> _Proposal:
        return self._prefetched or self._fetch_proposal()[0]

    def _fetch_proposal(self, *others: Tensor) -> tuple[_Proposal, list[list[float]]]:
        """Compute the next step, and fetch the vectors `others` in the same transfer."""
        rescale = not self.curvature.rung.has_every_direction
        step = self.memory.direction(self.gradient, self.curvature.apply_inverse, rescale)
        value, slope = self.value, dot(self.gradient, step)
        size = compute_step_size(
            self.objective, self.point, value, slope, step, self.goal.in_weights
        )
        values, slopes, (mean_value,), sizes, *fetched = fetch_values(
            value, slope, value.mean(0, keepdim=True), size, *others
        )
        return _Proposal(step, (values, slopes), mean_value, StepSize(*sizes)), fetched

    def seems_done(self, proposal: _Proposal) -> bool:
        """Notes the progress. Whether the steps have become as short as the goal asks."""
        error, value = max(proposal.size), proposal.mean_value
        # Below its lowest yet: in a perfect fit it is all rounding, and falls every other step.
        fell, self.lowest = value < (1 - _FALL) * self.lowest, min(value, self.lowest)
        self.idle = 0 if fell or error < _GAIN * self.best else self.idle + 1
        self.best = error if not self.idle else self.best
        self.history.append(value)
        self.errors.append(error)
        left, self.previous = error_after_step(self.errors, self.previous), error
        margin = _DIAGONAL_MARGIN if self.curvature.rung.shape == "diagonal" else 1
        if self.fades and self.goal.in_weights:
            margin *= _OUTLIER_MARGIN
        return margin * left <= self.goal.error

    def is_stuck(self) -> bool:
        if self.idle < _PATIENCE_OF_NEWTON:
            return False
        rung = self.curvature.rung
        if rung.exact and self.curvature.is_fresh(self.point.coefficients):
            return True
        return self.idle >= (_PATIENCE_OF_DIAGONAL if rung.shape == "diagonal" else _PATIENCE)

    def is_at_rounding(self, size: StepSize) -> bool:
        """Whether float64 holds no better answer: the best Hessian there is has twice failed."""
        if not (self.curvature.is_top and self.curvature.is_fresh(self.point.coefficients)):
            return False
        has_fallen = self.lowest < (1 - _LEAST_FALL) * self.at_dead_end
        self.dead_ends, self.at_dead_end = 1 if has_fallen else self.dead_ends + 1, self.lowest
        floor = _ROUNDING_OF_NEWTON if self.curvature.rung.exact else _ROUNDING_OF_DIAGONAL
        return self.dead_ends > 1 and size.in_scores < floor

    def may_be_separated(self, size: StepSize) -> bool:
        objective = self.objective
        if objective.penalised or objective.loss.is_quadratic:
            return False
        gains_little = size.in_scores < _SUSPECT_GAIN or self.history[-1] < 1e-6 * self.history[0]
        return gains_little and len(self.history) >= _SUSPECT_ITERATIONS

    def advance(self, proposal: _Proposal) -> int:
        """Move along the proposed step, and return the number of passes that this took."""
        objective, rung, step = self.objective, self.curvature.rung, proposal.step
        start, start_gradient, start_memory = self.point.coefficients, self.gradient, self.memory
        is_solve = objective.loss.is_quadratic and rung.exact and rung.dtype == torch.float64

        def move_to(coefficients: Tensor) -> None:
            self.point, self._prefetched = objective.at(coefficients), None
            self.value, self.gradient = objective.value_and_gradient(self.point)
            self.passes += 1
            if not (is_solve or rung.is_cheap):
                self.memory = start_memory.copy()
                self.memory.add(coefficients - start, self.gradient - start_gradient)

        def evaluate_trial(lengths: list[float] | None) -> ValuesAndSlopes:
            change = step if lengths is None else step.new_tensor(lengths)[:, None, None] * step
            move_to(start + change)
            return self._fetch_trial(dot(self.gradient, step))

        if is_solve:
            move_to(start + step)
            return 1
        return search_line(evaluate_trial, proposal.start)

    def _fetch_trial(self, slope: Tensor) -> ValuesAndSlopes:
        """Return the objective and its `slope`. On a GPU, also prefetch the next proposal."""
        curvature, coefficients = self.curvature, self.point.coefficients
        if not slope.is_cuda or curvature.rung.is_cheap:  # a new Hessian would void the proposal
            values, slopes = fetch_values(self.value, slope)
            return values, slopes
        drift = curvature.compute_drift(coefficients)[None]
        self._prefetched, (slopes, (fetched_drift,)) = self._fetch_proposal(slope, drift)
        curvature.cache_drift(coefficients, fetched_drift)
        return self._prefetched.start[0], slopes

    def renew_hessian(self, climb: bool) -> None:
        # Where the best Hessian only creeps, the recent steps know more than the next one will.
        if not (climb and self.curvature.is_top and self.dead_ends == 1):
            self.memory = Memory()
        self.curvature.renew(self.objective, self.point.coefficients, climb)
        self.errors, self.best, self.idle, self._prefetched = [], math.inf, 0, None

    def renew_hessian_if_it_pays(self, struggling: bool) -> None:
        curvature, rung = self.curvature, self.curvature.rung
        renewed = curvature.renew_if_it_pays(
            self.objective, self.point.coefficients, self.errors, self.goal.error, struggling
        )
        if renewed:
            self._prefetched = None
        if curvature.rung is not rung:  # errors by one Hessian do not compare with another's
            self.best, self.idle = math.inf, 0
        if renewed and curvature.rung.shape != "diagonal":
            self.memory, self.errors = Memory(), []


@torch.inference_mode()  # each call is a little cheaper, and calls are what small fits cost
def descend(objective: Objective, curvature: Curvature, point: Point, goal: Goal) -> Descent:
    """Walk from `point` to the optimum. The caller decides what failing to converge means."""
    walk, converged, last_found = _Walk(objective, curvature, point, goal), False, None
    for _ in range(goal.iterations):
        proposal = walk.propose()
        step, size = proposal.step, proposal.size
        seems_done, is_stuck, found = walk.seems_done(proposal), walk.is_stuck(), None
        if seems_done or is_stuck:
            found = Evidence.CONVERGED
            if not goal.is_rough:
                found = evidence(objective, curvature, walk.point, walk.value, walk.gradient, goal)
            if found is Evidence.CONVERGED:
                # A new Hessian must agree after an outlier, or if steps are stuck but not short.
                is_plain = seems_done and not (walk.fades and goal.in_weights)
                converged = is_plain or goal.is_rough or last_found is Evidence.CONVERGED
            else:
                converged = found is Evidence.TOO_FAR and is_stuck and walk.is_at_rounding(size)
            last_found = found
            walk.fades += found is Evidence.CURVATURE_FADES
        if converged or walk.dead_ends > _MOST_DEAD_ENDS or walk.fades > _MOST_FADES:
            break
        if walk.may_be_separated(size):
            refuse_if_separated(objective, walk.point.coefficients, step)
        tries = walk.advance(proposal)
        if found in (Evidence.CURVATURE_FADES, Evidence.CONVERGED):
            walk.renew_hessian(climb=False)
        elif is_stuck:
            walk.renew_hessian(climb=curvature.is_fresh(walk.point.coefficients))
        else:
            walk.renew_hessian_if_it_pays(struggling=tries > 2)
    if not (objective.penalised or objective.loss.is_quadratic):
        lost = curvature.lost_direction()
        if lost is not None:
            raise no_optimum(objective, lost)
    answer = objective.without_common_shift(walk.point.coefficients + step)
    return Descent(answer, walk.point, walk.passes, walk.history, size.in_scores, converged)
