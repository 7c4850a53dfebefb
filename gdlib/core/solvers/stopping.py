"""When a fit may be called converged.

Short steps only suggest it: a Hessian that overstates the curvature makes short steps anywhere.
So the claim rests on the gradient of all rows, and on a lower bound of the curvature around the
point. Neither depends on how the point was reached.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import torch
from torch import Tensor

from gdlib.core.data.rows import Rows
from gdlib.core.solvers.curvature import Curvature
from gdlib.core.solvers.ladder import FRESH_RATE
from gdlib.core.solvers.objective import Objective, Point, dot

MAX_ITERATIONS = 5000
_SLOWEST_RATE = 0.95
_RECENT = 6  # iterations
# Evidence is about the point before the last step, and errs on the large side. It may exceed the
# goal by these factors, and is never asked to be below _SMALLEST_EVIDENCE, which rounding allows.
_NEWTON_SLACK, _BOUND_SLACK = 30, 300
_SMALLEST_EVIDENCE, _LARGEST_BOUND = 1e-7, 1e-4
# The curvature has to hold this many Newton steps ahead. A row that it rests on and that is on
# its way to certainty gains about 1 in its score at each.
_STEPS_AHEAD = 10


@dataclass(frozen=True)
class Goal:
    """When to stop: the estimated relative error after the last step."""

    error: float
    in_weights: bool = True  # whether each weight must be that close too, or only the scores
    iterations: int = MAX_ITERATIONS
    is_rough: bool = False  # for a mere start, which needs no evidence


class StepSize(NamedTuple):
    """Relative, and the largest over the problems."""

    in_scores: float  # sqrt(gᵀ H⁻¹ g / objective), which no scaling of the columns changes
    in_weights: float = 0.0  # 0 where the goal does not ask for it


class Evidence(Enum):
    CONVERGED = auto()
    TOO_FAR = auto()
    CURVATURE_FADES = auto()  # the Hessian says nothing about where the steps lead


def compute_step_size(
    objective: Objective, point: Point, value: Tensor, slope: Tensor, step: Tensor, in_weights: bool
) -> Tensor:
    """Return the fields of `StepSize` on the device, without `in_weights` if it does not apply."""
    first = int(objective.rows.design.intercept)
    in_scores = (slope.abs() / (value + objective.negligible)).max().sqrt()
    if not in_weights or step.shape[2] == first:
        return in_scores[None]
    moved = step[..., first:].abs().amax((1, 2))
    largest = point.coefficients[..., first:].abs().amax((1, 2))
    return torch.stack([in_scores, (moved / (largest + moved + 1e-300)).max()])


def error_after_step(errors: list[float], previous: float) -> float:
    """From how much of the error an iteration has lately left, erring on the slow side."""
    recent, rate = errors[-_RECENT:] if len(errors) > 1 else [previous, *errors], 0.5
    if 0 < recent[0] < math.inf and recent[-2]:
        average = (recent[-1] / recent[0]) ** (1 / (len(recent) - 1))
        rate = min(max(average, recent[-1] / recent[-2], FRESH_RATE), _SLOWEST_RATE)
    return errors[-1] * rate / (1 - rate)


def evidence(
    objective: Objective,
    curvature: Curvature,
    point: Point,
    value: Tensor,
    gradient: Tensor,
    goal: Goal,
) -> Evidence:
    """`value` and `gradient` are the objective's at `point`."""
    ascent = curvature.apply_inverse(gradient)  # without L-BFGS's memory of the path
    if _held_out_change(objective.rows, point.coefficients, ascent) > goal.error / 4:
        return Evidence.TOO_FAR
    is_whole = curvature.rung.has_every_direction
    if not is_whole:
        allowed = min(_BOUND_SLACK * goal.error, max(goal.error, _LARGEST_BOUND))
        bound = _bound_from_penalty(objective, point, value, curvature.centred(gradient))
        if bound <= max(allowed, _SMALLEST_EVIDENCE):
            return Evidence.CONVERGED
        if objective.loss.is_coupled and curvature.rung.shape != "shared":
            return Evidence.TOO_FAR  # asking why would take a k x k matrix for each row
    if not curvature.holds_at(point.coefficients.sub(ascent, alpha=_STEPS_AHEAD)):
        return Evidence.CURVATURE_FADES
    slope = dot(gradient, ascent)
    size = compute_step_size(objective, point, value, slope, ascent, goal.in_weights).tolist()
    is_near = is_whole and max(size) <= max(_NEWTON_SLACK * goal.error, _SMALLEST_EVIDENCE)
    return Evidence.CONVERGED if is_near else Evidence.TOO_FAR


def _held_out_change(rows: Rows, coefficients: Tensor, step: Tensor) -> float:
    """About how far one wild test row would move its fold's score, which training cannot see."""
    if rows.problems == 1:
        return 0.0
    change, size = (
        (torch.stack([step, coefficients]) * rows.reach).norm(dim=3).amax((1, 2)).tolist()
    )
    change /= max(1 / rows.largest_test_share, size)  # relative, where the score itself is large
    return change if change > _SMALLEST_EVIDENCE else 0.0


def _bound_from_penalty(
    objective: Objective, point: Point, value: Tensor, gradient: Tensor
) -> float:
    """No direction of the weights has less curvature than alpha, so |w - w*| <= |g| / alpha.

    Where strengths differ, that holds of the weights times their roots.
    """
    first = int(objective.rows.design.intercept)
    roots = objective.strengths[..., first:].sqrt()
    weights, gradient = point.coefficients[..., first:] * roots, gradient / roots
    distance = dot(gradient, gradient).sqrt()
    in_weights = distance / (dot(weights, weights).sqrt() + 1e-300)
    return float(torch.maximum(in_weights, distance / (value + objective.negligible).sqrt()).max())
