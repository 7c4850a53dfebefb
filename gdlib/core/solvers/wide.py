"""More columns than rows: the optimal weights lie in the span of the rows, so solve there.

With X = Z Vᵀ and V orthonormal, w = V u gives the same scores and the same norm as u does on Z,
which is only n x n. That holds for every loss, penalty and fold.
"""

__lazy_modules__ = ["scipy.linalg"]

from collections.abc import Callable, Iterator
from dataclasses import replace

import scipy.linalg
import torch
from torch import Tensor

from gdlib.core.data.block import add_lower_product
from gdlib.core.data.design import Design
from gdlib.core.data.rows import Rows
from gdlib.core.devices import svd
from gdlib.core.solvers.rank import MAX_MATRIX_CELLS, RANK_TOLERANCE

# Turns coefficients (..., q) into weights (..., p) and intercepts (...) for the caller's columns.
Restore = Callable[[Tensor], tuple[Tensor, Tensor]]


def narrowed(rows: Rows) -> tuple[Rows, Restore]:
    """The same problem on the fewest columns, and the way back."""
    design = rows.design
    count, columns = design.dense.shape
    if (
        design.sparse is not None
        or rows.ranks.count > 1
        or not 1 < count < columns
        or count**2 > MAX_MATRIX_CELLS
    ):
        return rows, design.unshifted
    gram, shift = design.shift.new_zeros(count, count), design.shift.clone()
    for span, panel in _panels(design):
        if design.intercept:  # the exact mean, so that centring removes exactly one dimension
            residue = panel.mean(0)
            panel -= residue
            shift[span] += residue
        add_lower_product(gram, panel.T, panel.T)  # `eigh` reads only that half
    if not gram.sum().isfinite():
        return rows, design.unshifted  # the solver will name the cause
    squares, left = torch.linalg.eigh(gram)
    first = int(design.intercept)
    if squares[first] > 1e-7 * squares[-1]:
        singular, left = squares[first:].sqrt(), left[:, first:]
        narrow, design = left * singular, replace(design, shift=shift)

        def widened(weights: Tensor) -> Tensor:
            by_row = weights @ (left / singular).T
            return torch.cat([by_row @ panel for _, panel in _panels(design)], -1)
    else:  # X Xᵀ has lost the small directions
        narrow, right = _from_qr(rows)

        def widened(weights: Tensor) -> Tensor:
            return weights @ right

    def restore(coefficients: Tensor) -> tuple[Tensor, Tensor]:
        wide = torch.cat([coefficients[..., :first], widened(coefficients[..., first:])], -1)
        return design.unshifted(wide)

    no_shift = narrow.new_zeros(narrow.shape[1])
    return replace(rows, design=replace(design, dense=narrow.contiguous(), shift=no_shift)), restore


def _panels(design: Design) -> Iterator[tuple[slice, Tensor]]:
    """The centred columns, a few at a time."""
    width = max((1 << 18) // len(design), 256)
    for start in range(0, len(design.shift), width):
        span = slice(start, start + width)
        yield span, design.dense[:, span].to(design.shift) - design.shift[span]


def _from_qr(rows: Rows) -> tuple[Tensor, Tensor]:
    """Z and Vᵀ. With large columns and rows first, an outlier costs the others no digits."""
    centred = rows.design.dense.to(rows.design.shift) - rows.design.shift
    counted = centred if rows.weights is None else centred[rows.weights > 0]
    norms = counted.norm(dim=0)
    singular = svd(counted / norms.clamp(min=1e-300))[1]  # no column's scale hides another
    rank = max(int((singular > RANK_TOLERANCE * singular[0]).sum()), 1)
    order = norms.argsort(descending=True)
    orthonormal, triangle, pivots = scipy.linalg.qr(
        counted.T[order].cpu().numpy(), mode="economic", pivoting=True
    )
    right = centred.new_tensor(orthonormal[:, :rank])[order.argsort()].T
    narrow = centred.new_tensor(triangle[:rank, pivots.argsort()].T)
    if len(counted) == len(centred):
        return narrow, right
    assert rows.weights is not None
    return (centred @ right.T).index_put_((rows.weights > 0,), narrow), right
