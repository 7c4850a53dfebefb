"""Standard errors of an unpenalised fit: the square roots of the inverse Hessian's diagonal."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.rows import Rows
from gdlib.core.losses.base import Loss
from gdlib.core.solvers.rank import MAX_MATRIX_CELLS, inverse_root, sound_root
from gdlib.core.solvers.solution import Solution


@dataclass(frozen=True)
class Errors:
    weights: Tensor  # (k, p)
    intercept: Tensor  # (k,)
    degrees_of_freedom: float | None


def standard_errors(
    rows: Rows, loss: Loss, solution: Solution, origin: Tensor, dispersed: bool, count: float
) -> Errors | None:
    """The intercept's is that of the score at the point `origin` (p,).

    If `dispersed`, the size of the noise is estimated too, as from `count` rows. None where the
    data do not determine every coefficient.
    """
    design, k = rows.design, loss.outputs
    spare = count - design.width
    if spare <= 0 or rows.size[0] < design.width or (k * design.width) ** 2 > MAX_MATRIX_CELLS:
        return None
    coefficients, origin = solution.weights, origin.clone()
    if design.intercept:
        numbers = len(design.centres)
        shifted = solution.intercept + coefficients[:, :numbers] @ design.centres
        coefficients = torch.cat([shifted[:, None], coefficients], 1)
        origin[:numbers] -= design.centres
    noise = 1.0
    if dispersed:
        rows, pearson = _as_expected(rows, loss, coefficients[None])
        noise = pearson / spare
    take = sums.coupled_hessian if loss.is_coupled else sums.hessian
    root = sound_root(take(rows, loss, coefficients[None])[0])
    if root is None:
        root = sums.hessian_root(rows, loss, coefficients[None], loss.is_coupled)[0]
    # The covariance is T Tᵀ, so each variance is the squared length of a row of T.
    factor = inverse_root(root[None], 0 * root[:1], design).reshape(k, design.width, -1)
    if (factor == 0).all((0, 1)).any():
        return None
    if loss.is_coupled:  # the weights sum to zero over the classes, and so do their errors
        factor = factor - factor.mean(0)
    at_origin = torch.cat([origin.new_ones(1), origin]) if design.intercept else 0 * origin
    wanted = torch.cat([(at_origin @ factor)[:, None], factor[:, int(design.intercept) :]], 1)
    errors = (noise * wanted.square().sum(2)).sqrt()
    return Errors(errors[:, 1:], errors[:, 0], spare if loss.is_quadratic else None)


def _as_expected(rows: Rows, loss: Loss, coefficients: Tensor) -> tuple[Rows, float]:
    """The rows with y as predicted, whose Hessian is the expected one; and Pearson's statistic."""
    expected, total = torch.empty_like(rows.y), rows.y.new_zeros(())
    for span, block in rows.design.blocks():
        z, weights = sums.scores(block, coefficients)[:, 0], rows.weights_of(span)
        expected[span] = loss.mean(z)
        squares = loss.derivative(z, rows.y[span]).square() / loss.curvature(z, expected[span])
        total += (squares if weights is None else weights * squares).sum()
    return replace(rows, y=expected), float(rows.ranks.total(total))
