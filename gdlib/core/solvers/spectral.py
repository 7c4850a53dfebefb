"""Ridge at every penalty from one eigendecomposition.

With the centred XᵀX = V diag(s) Vᵀ, the weights are V diag(1 / (s + alpha)) Vᵀ Xᵀy.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.rows import Rows
from gdlib.core.devices import svd
from gdlib.core.losses.squared import Squared
from gdlib.core.solvers.rank import RANK_TOLERANCE
from gdlib.errors import NOT_FINITE, FitError

_LARGEST_CONDITION = 1e8  # of XᵀX + alpha I; past it, the small eigenvalues are mostly rounding
_NO_SLACK = 1e-9  # a leverage this near 1 is 1: an unpenalised fit passes through the row


@dataclass(frozen=True)
class Spectrum:
    values: Tensor  # s, (B, p)
    vectors: Tensor  # V, (B, p, p)
    rotated: Tensor  # Vᵀ Xᵀy, (B, k, p)
    means: tuple[Tensor, Tensor] | None  # of X (B, 1, p) and y (B, k, 1), given an intercept

    def path(self, alphas: Tensor) -> Tensor:
        """Coefficients (L, B, k, q) for `alphas` (L, B)."""
        shrunk = self.rotated / (self.values + alphas[..., None])[:, :, None]
        weights = torch.einsum("lbkj,bij->lbki", shrunk, self.vectors)
        if self.means is None:
            return weights
        mean_x, mean_y = self.means
        return torch.cat([mean_y - (weights * mean_x).sum(-1, keepdim=True), weights], -1)

    def accurate(self, alphas: Tensor) -> Tensor:
        """For which of the L penalties `path` can be trusted."""
        largest, smallest = self.values.amax(1) + alphas, self.values.amin(1) + alphas
        return (largest < _LARGEST_CONDITION * smallest).all(1)


def spectrum(rows: Rows) -> Spectrum:
    gram, cross = sums.moments(rows)
    if not (gram.sum() + cross.sum()).isfinite():
        raise FitError(NOT_FINITE)
    means = None
    if rows.design.intercept:
        total, sum_x, sum_y = gram[:, :1, :1], gram[:, :1, 1:], cross[..., :1]
        means = sum_x / total, sum_y / total
        gram, cross = gram[:, 1:, 1:] - sum_x.mT * means[0], cross[..., 1:] - sum_y * means[0]
    values, vectors = _eigen(gram)
    return Spectrum(values, vectors, cross @ vectors, means)


def _eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The columns of a narrowed table are uncorrelated already, and need no decomposing."""
    diagonal = gram.diagonal(dim1=1, dim2=2)
    sizes = diagonal.sqrt()
    if ((gram - diagonal.diag_embed()).abs() <= 1e-13 * sizes[:, None] * sizes[..., None]).all():
        return diagonal, torch.ones_like(diagonal).diag_embed()
    values, vectors = torch.linalg.eigh(gram)
    return values, vectors


def leave_one_out(rows: Rows, found: Spectrum, alphas: Tensor) -> tuple[Tensor, Tensor]:
    """Each penalty's mean squared leave-one-out error (L, k), and the mean of its square."""
    totals = alphas.new_zeros(2, len(alphas), rows.y.shape[1])
    for errors, weights in leave_one_out_errors(rows, found, alphas):
        for total in totals:
            total += (weights.T @ errors.square_().flatten(1)).view_as(total)
    mean, mean_square = rows.ranks.total(totals) / rows.total_weight
    return mean, mean_square


def leave_one_out_errors(
    rows: Rows, found: Spectrum, alphas: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Block by block, y less the fit of all other rows (n, L, k), and the rows' weights (n, 1).

    Leaving row i out turns its residual r into r / (1 - h), where h is its leverage.
    """
    (values, vectors, rotated), means = _whitened(rows, found), found.means
    # The share of each direction that the penalty takes away. For a row that an unpenalised fit
    # passes through, r and 1 - h are both proportional to alpha, so even 0 has a limit.
    alphas = alphas.clamp(min=1e-30 * float(values.min()) if len(values) else 0.0)
    lost = alphas / (values[:, None] + alphas)  # (r, L)
    lost_fit = (lost[:, :, None] * rotated.T[:, None, :]).flatten(1)
    for span, block in rows.design.blocks(row_cells=max(len(values), lost_fit.shape[1])):
        u, y = block @ vectors, rows.y[span]
        weights = torch.ones_like(y[:, :1]) if rows.weights is None else rows.weights[span, None]
        residual, free = y - u @ rotated.T, torch.ones_like(weights)
        if means is not None:
            residual, free = residual - means[1][0].T, free - weights / rows.total_weight
        errors = (u @ lost_fit).unflatten(1, (len(alphas), -1))
        squares = u.square_() if rows.weights is None else u.square_().mul_(weights)
        free = free - squares.sum(1, keepdim=True)
        has_slack = free > _NO_SLACK
        errors += (residual * has_slack)[:, None]
        errors /= torch.addmm(free * has_slack, squares, lost)[..., None]
        yield errors, weights


def _whitened(rows: Rows, found: Spectrum) -> tuple[Tensor, Tensor, Tensor]:
    """s (r,), and T (q, r) that makes U = X @ T centred and orthonormal, and Uᵀy (k, r)."""
    values, vectors = found.values[0], found.vectors[0]
    is_sound = not len(values) or found.accurate(values.new_zeros(1, 1))
    if not is_sound:
        first = int(rows.design.intercept)
        factor = sums.triangular_factor(rows)[0, first:, first:]
        _, singular, directions = svd(factor)
        # Each direction is judged against the size of the columns that it is made of.
        kept = singular > RANK_TOLERANCE * (directions.abs() @ factor.norm(dim=0))
        kept &= singular > 1e-15 * singular[0]
        values, vectors = singular[kept].square(), directions[kept].T
    vectors = vectors / values.sqrt()
    if found.means is not None:
        vectors = torch.cat([-found.means[0][0] @ vectors, vectors])
    if is_sound:
        return values, vectors, found.rotated[0] / values.sqrt()
    rotated = values.new_zeros(rows.y.shape[1], len(values))
    for _ in range(2):  # from the residuals of the fit so far, as U is orthonormal only roughly
        fit = rotated @ vectors.T
        if found.means is not None:
            fit[:, :1] += found.means[1][0]
        rotated -= sums.loss_and_gradient(rows, Squared(len(fit)), fit[None])[1][0] @ vectors
    return values, vectors, rotated
