"""Steps for many rows and many sparse columns, of which L1 uses few.

The problem is solved on the columns that are in use or nearly so, which serve for several
penalties. One pass over all of X then shows whether any other column wants in.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from gdlib.core.data.rows import Rows
from gdlib.core.solvers.objective import Objective, Point, dot
from gdlib.core.solvers.steps import Step, Stepper, net_of

_MOST_ENTRIES = 1 << 27  # the chosen ones are copied
# Columns are chosen again once one outside is pulled with the first share of L1's strength; those
# with the second are then taken.
_NEARLY, _SOON = 0.95, 0.8
_MOST_SHARE = 0.8  # of the columns; with more, choosing saves too little
Solver = Callable[[Objective, Tensor], Tensor]  # from a start to the optimum


def suits(objective: Objective) -> bool:
    design = objective.rows.design
    is_plain = design.sparse is not None and design.grids is None and design.sparse_shift is None
    return is_plain and net_of(objective).ratio > 0 and objective.rows.size[1] <= _MOST_ENTRIES


class Screening(Stepper):
    def __init__(self, new_solver: Callable[[], Solver]) -> None:
        self._new_solver = new_solver
        self._chosen: tuple[Tensor, Rows, Solver] | None = None
        self._solution: tuple[Objective, Tensor] | None = None

    def propose(self, objective: Objective, point: Point, enough: Tensor) -> Step | None:
        w, net, design = point.coefficients, net_of(objective), objective.rows.design
        l1, _, signs = net.parts(objective.strengths)
        pulls = point.loss_gradient.abs() * (signs * point.loss_gradient <= 0)
        shares = torch.where((w != 0) | (l1 == 0), 2, pulls / l1).amax((0, 1))
        is_solved = self._solution is not None and self._solution[0] is objective
        if self._chosen is None or (shares[~self._chosen[0]] > (1 if is_solved else _NEARLY)).any():
            wanted = shares > _SOON
            wanted[: design.dense_width + 1] = True  # so that some sparse column is left
            if wanted.sum() > _MOST_SHARE * len(wanted):
                return None
            assert design.sparse is not None
            sparse = design.sparse.of_columns(wanted[design.dense_width :])
            rows = replace(objective.rows, design=replace(design, sparse=sparse))
            self._chosen, is_solved = (wanted, rows, self._new_solver()), False
        if not is_solved or self._solution is None:
            self._solution = objective, self._optimum(objective, w, *self._chosen)
        change = self._solution[1] - w
        slope = net.steepest(w, point.loss_gradient, objective.strengths)
        return Step(change, dot(slope, change).abs(), None, True)

    def _optimum(
        self, objective: Objective, w: Tensor, chosen: Tensor, rows: Rows, solve: Solver
    ) -> Tensor:
        net, kept = net_of(objective), chosen[int(rows.design.intercept) :].cpu().numpy()
        factors, signs = (None if own is None else own[kept] for own in (net.factors, net.signs))
        narrow = replace(objective, rows=rows, penalty=replace(net, factors=factors, signs=signs))
        best = torch.zeros_like(w)
        best[..., chosen] = solve(narrow, w[..., chosen])
        return best
