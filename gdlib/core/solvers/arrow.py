"""The Hessian of a table with one category of many levels, in far less than its square.

No row has two of that category's levels, so their part of the Hessian is diagonal. Eliminating it
leaves a small matrix on the other columns, the head: its Schur complement.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.block import Block, mirror
from gdlib.core.data.rows import Rows
from gdlib.core.losses.base import Loss
from gdlib.core.solvers.rank import MAX_MATRIX_CELLS

_FEWEST_LEVELS = 500
_JITTER = (1e-14, 1e-10, 1e-6, 1.0)  # of the head's diagonal, in turn, until it has a factor


def suits(rows: Rows, loss: Loss) -> bool:
    if rows.design.sparse is None or rows.design.sparse.width < _FEWEST_LEVELS:
        return False
    levels, width = len(rows.exclusive_columns), rows.design.width
    cells = rows.problems * (loss.outputs if loss.is_coupled else 1) * width * (width - levels)
    return levels >= max(_FEWEST_LEVELS, 0.7 * width) and cells <= 2 * MAX_MATRIX_CELLS


def take(rows: Rows, loss: Loss, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each problem and class: head by head, levels by head, and the levels' diagonal."""
    is_level, count = _is_level(rows), rows.problems * (loss.outputs if loss.is_coupled else 1)
    levels, first = len(rows.exclusive_columns), rows.design.dense_width
    head = coefficients.new_zeros(count, *[rows.design.width - levels] * 2)
    cross, diagonal = head.new_zeros(count, levels, head.shape[1]), head.new_zeros(levels, count)
    for block, weights in sums.curvatures(rows, loss, coefficients, torch.float64, by_class=True):
        assert block.sparse is not None
        weights = head.new_ones(len(block.dense), 1) if weights is None else weights
        own, others = (block.sparse.of_columns(side[first:]) for side in (is_level, ~is_level))
        rest = Block(block.dense, others if others.width else None, block.compiled)
        rest.add_gram(head, weights)
        own.add_transposed_times(diagonal, weights, power=2)
        for out, column in zip(cross, weights.T, strict=True):
            own.add_cross(out, column, rest.dense, rest.sparse)
    head, cross, diagonal = map(rows.ranks.total, (head, cross, diagonal))
    return mirror(head), cross, diagonal.T


def inverse(rows: Rows, parts: tuple[Tensor, ...], strengths: Tensor) -> Callable[[Tensor], Tensor]:
    head, cross, diagonal = parts
    in_head, in_levels = (~_is_level(rows)).nonzero()[:, 0], _is_level(rows).nonzero()[:, 0]
    strengths = strengths[:, 0].repeat_interleave(len(head) // len(strengths), 0)
    scales = 1 / (diagonal + strengths[:, in_levels])[:, None]
    complement = head - torch.stack([x.T * s @ x for x, s in zip(cross, scales, strict=True)])
    sizes = head.diagonal(dim1=1, dim2=2)
    for jitter in _JITTER:
        extra = (strengths[:, in_head] + jitter * sizes).diag_embed()
        factor, failed = torch.linalg.cholesky_ex(complement + extra)
        if not failed.any():
            break

    def apply(gradient: Tensor) -> Tensor:
        flat = gradient.reshape(len(head), -1, gradient.shape[-1])
        step, of_levels = torch.empty_like(flat), flat[..., in_levels] * scales
        of_head = torch.cholesky_solve((flat[..., in_head] - of_levels @ cross).mT, factor).mT
        step[..., in_head], step[..., in_levels] = of_head, of_levels - of_head @ cross.mT * scales
        return step.view_as(gradient)

    return apply


def _is_level(rows: Rows) -> Tensor:
    places, own = torch.arange(rows.design.width, device=rows.y.device), rows.exclusive_columns
    return (own.start <= places) & (places < own.stop)
