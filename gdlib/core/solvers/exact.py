"""The exact solver for a quadratic penalty.

On a large table a random sample is solved first. Its answer is the start and its Hessian steers,
while every gradient comes from all rows in float64, so a handful of passes finish the job.
"""

import contextlib
from dataclasses import replace

from torch import Tensor

from gdlib.core.data.rows import Rows
from gdlib.core.data.sample import draw_sample
from gdlib.core.solvers.curvature import Curvature
from gdlib.core.solvers.objective import Objective, Point
from gdlib.core.solvers.quasi_newton import Descent, descend
from gdlib.core.solvers.stopping import Goal
from gdlib.errors import FitError, NoOptimumError

_ROUGH = Goal(0.02, in_weights=False, iterations=12, is_rough=True)
_WEAK = 1e-4  # alpha for each row of a sample


class Walker:
    """Goes from one alpha's optimum to the next, keeping the gradient and the Hessian."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._last: tuple[Curvature, Point] | None = None

    def walk(self, objective: Objective, goal: Goal, start: Tensor | None = None) -> Descent:
        last, self._last = self._last, None
        # A fit with no penalty starts afresh: a warm start may not be of minimum norm.
        if last is None or not objective.penalised:
            sample = draw_sample(objective.rows, objective.loss, self._seed)
            curvature = Curvature(objective, sample)
            point = _start(objective, sample, curvature) if start is None else objective.at(start)
        else:
            curvature, point = last
        descent = descend(objective, curvature, point, goal)
        if not descent.converged:
            raise FitError(
                f"The fit did not converge in {len(descent.history)} iterations: the relative "
                f"gradient is {descent.gradient:.1e}. A stronger penalty makes the problem easier."
            )
        self._last = curvature, descent.point
        return descent


def _start(objective: Objective, sample: Rows | None, curvature: Curvature) -> Point:
    if sample is None:
        return objective.at(objective.featureless())
    on_sample = replace(objective, rows=sample)
    if (
        objective.loss.is_quadratic
    ):  # the sample's Hessian is wanted anyway, and solves it in a step
        start = on_sample.at(on_sample.featureless())
        curvature.start(objective, start.coefficients)
        if curvature.rung.rows is not sample:
            return objective.at(start.coefficients)
        return objective.at(start.coefficients - curvature.apply_inverse(start.loss_gradient))
    # The sample's weights overstate its evidence. A weak penalty rises to match, or rare columns
    # would start far out.
    if objective.alpha.max() <= _WEAK * sample.size[0]:
        on_sample = replace(
            on_sample, alpha=objective.alpha * objective.rows.size[0] / sample.size[0]
        )
    smaller = draw_sample(sample, objective.loss)
    rough = Curvature(on_sample, smaller)
    with contextlib.suppress(NoOptimumError):
        descent = descend(on_sample, rough, _start(on_sample, smaller, rough), _ROUGH)
        if descent.converged:
            return objective.at(descent.coefficients)
    return objective.at(objective.featureless())
