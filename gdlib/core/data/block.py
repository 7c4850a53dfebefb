"""A few rows of X, ready for arithmetic. Solvers need nothing of X beyond these products."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data.sparse import Sparse

COMPILED_GRAM_WIDTH = 256
_GRAM_PANEL = 192  # wider Gram matrices go panel by panel, skipping most of the upper triangle
_BATCHED_GRAM_CELLS = 1 << 19


@dataclass(frozen=True)
class Block:
    """Columns in order: the intercept's ones and the centred numbers (`dense`), then `sparse`."""

    dense: Tensor
    sparse: Sparse | None
    compiled: bool = False  # whether the table is worth loading Numba for

    def __matmul__(self, coefficients: Tensor) -> Tensor:
        """X @ W, for W (q, m)."""
        if self.sparse is None:
            return self.dense @ coefficients
        left = self.dense.shape[1]
        return self.dense @ coefficients[:left] + self.sparse.times(coefficients[left:])

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def add_transposed_times(self, out: Tensor, matrix: Tensor, power: int = 1) -> None:
        """out (q, m) += Xᵀ @ R, for R (n, m). With power 2, the diagonals of Xᵀ D X."""
        left = self.dense.shape[1]
        out[:left].addmm_((self.dense if power == 1 else self.dense**power).T, matrix)
        if self.sparse is not None:
            self.sparse.add_transposed_times(out[left:], matrix, power)

    def add_gram(self, out: Tensor, weights: Tensor | None) -> None:
        """out[j] += Xᵀ diag(weights[:, j]) X, in the lower triangle; `mirror` completes it."""
        dense, left = self.dense, self.dense.shape[1]
        if self.compiled and left <= COMPILED_GRAM_WIDTH and dense.dtype == torch.float64:
            fast.cpu.add_dense_gram(out, dense, weights)
        elif weights is None:
            add_lower_product(out[0], dense, dense)
        elif dense.numel() * len(out) <= _BATCHED_GRAM_CELLS and left <= _GRAM_PANEL:
            out[:, :left, :left] += (dense.T * weights.T[:, None, :].to(dense)) @ dense
        else:
            for gram, column in zip(out, weights.T.to(dense), strict=True):
                add_lower_product(gram, dense * column[:, None], dense)
        if self.sparse is None:
            return
        weights = out.new_ones(len(dense), 1) if weights is None else weights
        if self.compiled:
            fast.cpu.add_sparse_gram(out, dense, self.sparse.parts, weights)
        else:
            self.sparse.add_gram(out[:, left:], dense, weights)

    def magnitudes(self) -> "Block":
        """|X|."""
        sparse = self.sparse
        if sparse is not None and sparse.values is not None:
            sparse = replace(sparse, values=sparse.values.abs())
        return Block(self.dense.abs(), sparse)

    def densified(self) -> Tensor:
        if self.sparse is None:
            return self.dense
        return torch.cat([self.dense, self.sparse.densified(self.dense)], 1)


@dataclass(frozen=True)
class _Transposed:
    block: Block

    def __matmul__(self, matrix: Tensor) -> Tensor:
        dense, sparse = self.block.dense, self.block.sparse
        out = matrix.new_zeros(
            dense.shape[1] + (0 if sparse is None else sparse.width), matrix.shape[1]
        )
        self.block.add_transposed_times(out, matrix)
        return out


def add_lower_product(out: Tensor, left: Tensor, right: Tensor) -> None:
    width = right.shape[1]
    for start in range(0, width, _GRAM_PANEL):
        stop = min(start + _GRAM_PANEL, width)
        out[start:stop, :stop] += left[:, start:stop].T @ right[:, :stop]


def mirror(lower: Tensor) -> Tensor:
    """The symmetric matrices with these lower triangles."""
    on_or_below = torch.ones(lower.shape[-2:], dtype=torch.bool, device=lower.device).tril_()
    return torch.where(on_or_below, lower, lower.mT)
