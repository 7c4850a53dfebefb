"""Columns of X that are functions on grids: curves, and surfaces over pairs of columns.

A row is stored as its position on each axis, where 2.25 is a quarter of the way from node 2 to
node 3. It touches two nodes of a curve, or four of a pair. A grid's `basis` (nodes, r) gives r
columns of X at the nodes, and rows interpolate it. So X = B T, with B sparse and T small.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data.block import Block
from gdlib.core.data.sparse import Sparse
from gdlib.core.fast.layout import LANES

_NONE = np.empty((0, 0))


def layout_of(grids: Iterable[Sequence[int]], sizes: Sequence[int]) -> np.ndarray:
    """A row for each grid: its axes (-1 for none), the second's size, and its first node."""
    rows, start = [], 0
    for first, *rest in grids:
        width = sizes[rest[0]] if rest else 1
        rows.append([first, rest[0] if rest else -1, width, start])
        start += sizes[first] * width
    return np.array(rows, np.int64).reshape(-1, 4)


def padded(columns: np.ndarray) -> np.ndarray:
    """With columns of zeros, up to whole vectors."""
    out = np.zeros((len(columns), -(-columns.shape[1] // LANES) * LANES))
    out[:, : columns.shape[1]] = columns
    return out


@dataclass(frozen=True, eq=False)
class Grids:
    layout: np.ndarray
    bases: list[Tensor]

    @cached_property
    def _widths(self) -> list[int]:
        return [basis.shape[1] for basis in self.bases]

    @cached_property
    def width(self) -> int:
        return sum(self._widths)

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(basis) for basis in self.bases]

    @property
    def reach(self) -> Tensor:
        return torch.cat([basis.abs().amax(0) for basis in self.bases])

    def _interpolation(self, positions: Tensor, layout: np.ndarray, nodes: int) -> Sparse:
        """B, with four entries for each grid; those of a curve's second axis are 0."""
        first, second, width, start = torch.from_numpy(layout).to(positions.device).T[..., None]
        a, b = positions[:, first], positions[:, second] * (second >= 0)
        i, j = a.floor(), b.floor()
        down, right = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1]], device=positions.device)
        columns = start + (i + down * (a > i)) * width + j + right * (b > j)
        shares = (1 - down - (a - i)).abs() * (1 - right - (b - j)).abs()
        starts = torch.arange(len(positions) + 1, device=positions.device) * 4 * len(layout)
        return Sparse(starts, columns.int().flatten(), shares.flatten(), nodes, 4 * len(layout))

    def fill(self, out: Tensor, positions: Tensor, compiled: bool) -> None:
        """Spell these rows of X out."""
        by_axis = positions.T.contiguous()
        for grid, basis, own in zip(
            self.layout, self.bases, out.split(self._widths, 1), strict=True
        ):
            if compiled:
                fast.grid_kernels.expand(own.numpy(), by_axis.numpy(), grid, basis.numpy())
            else:
                alone = grid[None] * [1, 1, 1, 0]
                own.copy_(self._interpolation(positions, alone, len(basis)).times(basis))

    def times(self, positions: Tensor, matrix: Tensor, compiled: bool) -> Tensor:
        """B (T matrix)."""
        values = torch.cat(list(map(torch.mm, self.bases, matrix.split(self._widths))))
        if not compiled:
            return self._interpolation(positions, self.layout, len(values)).times(values)
        at_nodes = padded(values.numpy())
        out = np.zeros((len(positions), at_nodes.shape[1]))
        fast.grid_kernels.add_values(out, positions.T.contiguous().numpy(), self.layout, at_nodes)
        return torch.from_numpy(out[:, : matrix.shape[1]])

    def transposed_times(self, positions: Tensor, matrix: Tensor, compiled: bool) -> Tensor:
        """Tᵀ (Bᵀ matrix)."""
        if compiled:
            amounts, by_axis = padded(matrix.numpy()), positions.T.contiguous().numpy()
            out = np.zeros((sum(self._sizes), amounts.shape[1]))
            fast.grid_kernels.add_sums(out, by_axis, self.layout, amounts, _NONE, _NONE)
            sums = torch.from_numpy(out[:, : matrix.shape[1]])
        else:
            sums = matrix.new_zeros(sum(self._sizes), matrix.shape[1])
            self._interpolation(positions, self.layout, len(sums)).add_transposed_times(
                sums, matrix
            )
        pairs = zip(self.bases, sums.split(self._sizes), strict=True)
        return torch.cat([basis.T @ own for basis, own in pairs])


@dataclass(frozen=True, kw_only=True)
class GridBlock(Block):
    """Rows that are not spelt out, and offer only X W and Xᵀ R. `dense` is the intercept's ones."""

    grids: Grids
    positions: Tensor

    def __matmul__(self, coefficients: Tensor) -> Tensor:
        right = 1 + self.grids.width
        z = coefficients[:1] + self.grids.times(
            self.positions, coefficients[1:right], self.compiled
        )
        return z if self.sparse is None else z + self.sparse.times(coefficients[right:])

    def add_transposed_times(self, out: Tensor, matrix: Tensor, power: int = 1) -> None:
        right = 1 + self.grids.width
        out[0] += matrix.sum(0)
        out[1:right] += self.grids.transposed_times(self.positions, matrix, self.compiled)
        if self.sparse is not None:
            self.sparse.add_transposed_times(out[right:], matrix)
