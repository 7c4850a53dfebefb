"""Deciding the rank of X from X itself, where its Gram matrix is too near singular to tell."""

import numpy as np
import torch
from torch import Tensor

from gdlib.core.data import sums
from gdlib.core.data.design import Design
from gdlib.core.data.rows import Rows
from gdlib.core.devices import svd

# Relative to the largest singular value of X with unit columns. Rounding leaves exact
# dependencies near 1e-16; NIST's Filip, which is of full rank, reaches 2e-10.
RANK_TOLERANCE = 1e-13
MAX_MATRIX_CELLS = 5000**2  # over all B problems; a few copies of this stay under 1 GB
# A column is dependent if earlier ones leave less than this share of its length. The decimals of
# a column that totals others leave about 1e-14.
_LEFT_BY_DEPENDENCE = 1e-10
_SOUND_PIVOT = 1e-7  # a Gram matrix with a smaller one has lost over half of its digits


def sound_root(gram: Tensor) -> Tensor | None:
    """R with Rᵀ R = `gram`, or None where that is too near singular to have kept its digits."""
    root, failed = torch.linalg.cholesky_ex(gram, upper=True)
    is_sound = not failed and (root.diagonal().square() > _SOUND_PIVOT * gram.diagonal()).all()
    return root if is_sound else None


def dependent_columns(rows: Rows) -> np.ndarray:
    """Which columns (p,) are combinations of the intercept and the columns before them."""
    dependent, first = np.zeros(rows.design.width, bool), int(rows.design.intercept)
    if len(dependent) ** 2 > MAX_MATRIX_CELLS or sound_root(sums.moments(rows)[0][0]) is not None:
        return dependent[first:]
    # The columns of R have the lengths and angles of X's. Gram-Schmidt takes them in order.
    columns = sums.triangular_factor(rows)[0].T.cpu().numpy()
    basis, rank = np.empty_like(columns), 0
    for position, column in enumerate(columns):
        rest = column
        for _ in range(2):  # the second round removes the rounding of the first
            rest = rest - (basis[:rank] @ rest) @ basis[:rank]
        length = np.linalg.norm(rest)
        dependent[position] = length <= _LEFT_BY_DEPENDENCE * np.linalg.norm(column)
        if not dependent[position]:
            basis[rank], rank = rest / length, rank + 1
    return dependent[first:]


def orthonormal_basis(rows: Rows) -> Tensor:
    """T (B, q, q) such that the columns of X @ T are orthonormal, or zero beyond the rank.

    Of all coefficients that give the same scores, the columns of T span those with the smallest
    weights. A fit within that span is therefore the minimum-norm fit.
    """
    return torch.stack([_basis(r, rows.design) for r in sums.triangular_factor(rows)])


def inverse_root(roots: Tensor, penalties: Tensor, design: Design) -> Tensor:
    """T with T Tᵀ = (Rᵀ R + diag(penalties))⁻¹, or if there is none, as `orthonormal_basis`."""
    if penalties.any():
        stacked = torch.cat([roots, penalties.sqrt().diag_embed()], 1)
        roots = torch.linalg.qr(stacked, mode="r").R
    # With no penalty, small pivots can hide a dependence, and the SVD has to decide.
    pivots, least = (
        roots.diagonal(dim1=1, dim2=2).abs(),
        _LEFT_BY_DEPENDENCE if penalties.any() else _SOUND_PIVOT**0.5,
    )
    if (pivots > least * roots.norm(dim=1)).all():
        return torch.linalg.solve_triangular(
            roots, torch.ones_like(pivots).diag_embed(), upper=True
        )
    return torch.stack([_basis(root, design) for root in roots])


def _basis(factor: Tensor, design: Design) -> Tensor:
    norms = factor.norm(dim=0)
    norms = torch.where(norms > 0, norms, 1)
    _, singular, directions = svd(factor / norms)
    kept = singular > RANK_TOLERANCE * singular[0]
    basis = directions.T / norms[:, None] * torch.where(kept, 1 / singular, 0)
    if kept.all():
        return basis
    # Unscaling would blow up the rounding in a tiny column that is in no dependency.
    null = directions[~kept].T
    null = null * (null.norm(dim=1, keepdim=True) > 1e-10) / norms[:, None]
    is_weight = torch.arange(len(null), device=null.device) % design.width >= design.intercept
    null = null[:, null[is_weight].any(0)]
    orthonormal, triangle = torch.linalg.qr(null[is_weight])
    excess = torch.linalg.solve_triangular(triangle, orthonormal.T @ basis[is_weight], upper=True)
    return basis - null @ excess
