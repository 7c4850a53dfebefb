"""Steps for many columns, which need no matrix: L-BFGS within an orthant (Andrew and Gao).

While no weight changes its sign, the penalty is smooth. So each step keeps the signs, stops a
weight that reaches 0, and lets one leave 0 only downhill.
"""

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.solvers.curvature import diagonal_inverse
from gdlib.core.solvers.objective import Objective, Point, dot
from gdlib.core.solvers.quasi_newton import Memory
from gdlib.core.solvers.steps import Step, Stepper, net_of

_MEMORY = 5  # steps; the zeros keep changing, so older ones say little
_STEPS_A_DIAGONAL = 40


class WithinOrthant(Stepper):
    margin = 3.0

    def __init__(self) -> None:
        self._memory, self._steps = Memory(_MEMORY), 0
        self._diagonal: tuple[Tensor, Tensor] | None = None
        self._free: Tensor

    def propose(self, objective: Objective, point: Point, enough: Tensor) -> Step:
        w, net, rows = point.coefficients, net_of(objective), objective.rows
        if self._diagonal is None:
            self._diagonal = sums.hessian_diagonal(rows, objective.loss, w)
        l1, l2, signs = net.parts(objective.strengths)
        slope = net.steepest(w, point.loss_gradient, objective.strengths)
        has_kink = (l1 > 0) | (signs != 0)
        orthant = torch.where(w == 0, -slope, w).sign_() * has_kink
        free = self._free = ((orthant != 0) | ~has_kink).to(w)
        inverse = diagonal_inverse(*self._diagonal, l2 + 1e-300, rows.design.intercept, free)
        change = self._memory.direction(slope, inverse, rescale=True).mul_(free)
        change *= (w != 0) | (change * orthant >= 0)
        gain = -dot(slope, change)
        if self._memory.pairs and (gain < 0).any():  # the remembered steps have misled it
            self._memory = Memory(_MEMORY)
            return self.propose(objective, point, enough)
        return Step(change, gain.abs(), orthant)

    def learn(self, objective: Objective, before: Point, after: Point) -> None:
        step = (after.coefficients - before.coefficients).mul_(self._free)
        l2 = (1 - net_of(objective).ratio) * objective.strengths
        change = (after.loss_gradient - before.loss_gradient).addcmul_(l2, step)
        self._memory.add(step, change.mul_(self._free))
        self._steps += 1
        if self._steps % _STEPS_A_DIAGONAL == 0 and not objective.loss.is_quadratic:
            self._diagonal = None
