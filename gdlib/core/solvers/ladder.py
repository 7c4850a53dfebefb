"""Approximations of the Hessian, from a diagonal up to a QR of all rows, and what each costs."""

import math
from dataclasses import dataclass, replace

import torch

from gdlib.core.data.block import COMPILED_GRAM_WIDTH
from gdlib.core.data.rows import LARGE, Rows
from gdlib.core.losses.base import Loss
from gdlib.core.solvers import arrow
from gdlib.core.solvers.objective import Objective
from gdlib.core.solvers.rank import MAX_MATRIX_CELLS
from gdlib.errors import FitError

FRESH_RATE = 0.05  # the share of the error that a step leaves, after a new and good Hessian
# Costs are in gradient passes.
_CHEAP_PASSES = 8  # a dearer Hessian is worth trying to do without
_REUSE = 3  # how much dearer one may be that serves every step, or a whole sweep
_EVERY_STEP = 2  # a cheaper one saves more than it costs even if it is used only once
_DIAGONAL_COST = 4.0
_THIN_ROWS_PER_COLUMN = 8  # the fewest that give a useful Hessian
_GRID_ENTRIES = 16  # a row's part in one grid costs a pass as much as this many entries
_MANY_CLASSES, _RATE_BY_CLASS = 16, 0.2
_QR_COST = 6  # over that of a Gram matrix and its Cholesky factor


@dataclass(frozen=True)
class Rung:
    rows: Rows
    shape: str  # "diagonal", "shared" by the k scores, "by class", "arrow", or "coupled"
    cost: float  # in gradient passes
    dtype: torch.dtype = torch.float64
    exact: bool = False
    rate: float = FRESH_RATE
    pooled: bool = False  # whether the folds' mean Hessian serves them all
    by_qr: bool = False  # factorised from the rows, which does not square the condition number
    # Whether it is a sum of rows' whole Hessians, and so sees the flat directions too.
    has_every_direction: bool = False

    @property
    def is_cheap(self) -> bool:
        """Whether to take it afresh at every step, which makes the steps Newton's."""
        return self.exact and self.cost < _EVERY_STEP


def ladder_for(objective: Objective, sample: Rows | None) -> list[Rung]:
    rows, loss = objective.rows, objective.loss
    q, ladder = rows.design.width, []
    shapes = {"shared": q, "coupled": q * loss.outputs} if loss.is_coupled else {"shared": q}
    # Without a penalty the Hessian also has to reveal the rank, which float32 cannot.
    rough = objective.penalised and rows.size[1] >= LARGE
    # The Gram kernel is float64. Ranks need the same ladder, and their GPUs may differ.
    is_plain_cuda = rows.y.is_cuda and (rows.ranks.count > 1 or not rows.design.supports_triton)
    is_slow = rows.design.sparse is None and (q > COMPILED_GRAM_WIDTH or is_plain_cuda)
    dtype = torch.float32 if rough and is_slow else torch.float64
    for shape, side in shapes.items():
        if rows.problems * side**2 <= MAX_MATRIX_CELLS:
            for part in [rows] if sample is None else [sample, rows]:
                ladder.append(Rung(part, shape, hessian_cost(part, rows, loss, side, dtype), dtype))
    if loss.is_coupled and sample is not None and len(ladder) == 4:
        del ladder[1]  # more rows do not mend a missing coupling
    if ladder:
        top = replace(ladder[-1], exact=not loss.is_coupled or ladder[-1].shape == "coupled")
        precise = replace(top, dtype=torch.float64, cost=2 * top.cost)
        filling = q * rows.size[0] / max(rows.size[1], 1)  # QR makes sparse rows dense
        by_qr = replace(precise, cost=_QR_COST * filling**2 * top.cost, by_qr=True)
        ladder[-1:] = [top, by_qr] if dtype == torch.float64 else [top, precise, by_qr]
        while len(ladder) > 1 and not ladder[0].exact and ladder[1].cost < _EVERY_STEP:
            del ladder[0]
    elif not objective.penalised:
        raise FitError(
            f"A fit with no penalty has to factorise a {q} x {q} matrix, which is past the limit "
            f"of {math.isqrt(MAX_MATRIX_CELLS // rows.problems)} columns. Set lambda above 0."
        )
    if objective.penalised and arrow.suits(rows, loss):
        ladder = [_arrow_rung(rows, loss), *(rung for rung in ladder if rung.exact)]
    elif objective.penalised and loss.classes >= _MANY_CLASSES:
        ladder = _for_many_classes(ladder, rows, loss)
    elif objective.penalised:
        ladder = _with_shortcuts(ladder, rows, loss, dtype)
    whole = ("coupled",) if loss.is_coupled else ("shared", "arrow")
    return [replace(rung, has_every_direction=rung.shape in whole) for rung in ladder]


def _arrow_rung(rows: Rows, loss: Loss) -> Rung:
    head, blocks = rows.design.width - len(rows.exclusive_columns), loss.outputs
    cost = _DIAGONAL_COST + 2 * hessian_cost(rows, rows, loss, head, torch.float64, blocks)
    if loss.is_coupled:
        return Rung(rows, "arrow", cost, rate=_RATE_BY_CLASS)
    return Rung(rows, "arrow", cost, exact=True)


def _for_many_classes(ladder: list[Rung], rows: Rows, loss: Loss) -> list[Rung]:
    """Each of many classes has its curvature in its own rows, and is all but free of the others."""
    q, ladder = rows.design.width, [rung for rung in ladder if rung.shape == "coupled"]
    cost = hessian_cost(rows, rows, loss, q, torch.float64, loss.outputs)
    if rows.problems * loss.outputs * q**2 <= MAX_MATRIX_CELLS:
        ladder.insert(0, Rung(rows, "by class", cost, rate=_RATE_BY_CLASS))
    is_cheap = ladder and ladder[0].cost <= _CHEAP_PASSES * _REUSE
    return ladder if is_cheap else [Rung(rows, "diagonal", _DIAGONAL_COST), *ladder]


def _with_shortcuts(ladder: list[Rung], rows: Rows, loss: Loss, dtype: torch.dtype) -> list[Rung]:
    """Rougher rungs to try first, where even the lowest is dear or too large."""
    q, diagonal = rows.design.width, Rung(rows, "diagonal", _DIAGONAL_COST)
    if not ladder:
        return [diagonal]
    cheap = _CHEAP_PASSES * (_REUSE if loss.is_quadratic or rows.problems > 1 else 1)
    step, base = rows.size[0] // (_THIN_ROWS_PER_COLUMN * q), ladder[0]
    pooled = rows.problems > 1

    def shared(part: Rows, rate: float = FRESH_RATE) -> Rung:
        cost = hessian_cost(part.pooled() if pooled else part, rows, loss, q, dtype)
        return Rung(part, "shared", cost, dtype, rate=rate, pooled=pooled)

    if step > 2 and base.cost > _CHEAP_PASSES:
        ladder = [shared(base.rows), *ladder] if pooled else ladder
        if base.rows is rows and rows.design.sparse is None and (not pooled or base.cost > cheap):
            # A sample's error in the Hessian goes as sqrt(columns / rows).
            thin = shared(rows.every(step), _THIN_ROWS_PER_COLUMN**-0.5)
            return [Rung(thin.rows, "diagonal", _DIAGONAL_COST / step), thin, *ladder]
    return [diagonal, *ladder] if ladder[0].cost > cheap else ladder


def hessian_cost(
    part: Rows, rows: Rows, loss: Loss, side: int, dtype: torch.dtype, blocks: int = 1
) -> float:
    """A Hessian's time over a gradient pass's, from nanoseconds measured on one machine."""
    (count, entries), problems = rows.size, rows.problems
    per_row, columns = entries / max(count, 1), problems * loss.outputs
    sparse = rows.design.sparse is not None
    per_entry = 0.5 + 0.15 * columns if sparse else 0.3 + 0.07 * columns
    read, per_product = per_row, 0.25 if sparse else 0.01 if dtype == torch.float32 else 0.018
    if (grids := rows.design.grids) is not None:  # a pass does not spell their columns out
        read, per_product = per_row - grids.width + _GRID_ENTRIES * len(grids.layout), 0.018
    one_pass = 400_000 + count * (read * per_entry + 6 * columns) + 40 * side * columns
    copies = max(side // max(rows.design.width, 1), 1)
    grams = blocks * part.problems * copies * (copies + 1) / 2
    products = part.size[0] * (per_row + grams * (per_row**2 * per_product + per_row / 3 + 15))
    return (200_000 + products + blocks * part.problems * (side**3 / 150 + 8 * side**2)) / one_pass
