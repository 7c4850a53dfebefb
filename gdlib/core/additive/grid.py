"""The sample's rows on one axis or two, with the sums over them that a smoother needs."""

from functools import cached_property

import numpy as np

from gdlib.core.additive.axes import Axis
from gdlib.core.data.grids import layout_of, padded
from gdlib.core.fast import grid_kernels

_NONE = np.empty((0, 0))


class Grid:
    """B is the matrix (rows, nodes) that interpolates. Arrays of rows are (rows, padded L)."""

    def __init__(self, *axes: Axis) -> None:
        self.axes, sizes = axes, [axis.size for axis in axes]
        self.nodes = int(np.prod(sizes))
        self._positions = np.array([axis.positions for axis in axes])
        self._layout = layout_of([range(len(axes))], sizes)

    def gram_times(
        self, matrix: np.ndarray, weights: np.ndarray, problems: np.ndarray
    ) -> np.ndarray:
        """Bᵀ diag(weights) B `matrix`, (problems, nodes, m)."""
        out, matrix = np.zeros((len(problems), *matrix.shape)), np.ascontiguousarray(matrix)
        grid_kernels.add_gram_times(out, self._positions, self._layout, weights, problems, matrix)
        return out

    def one_gram(self, weights: np.ndarray) -> np.ndarray:
        only = np.zeros(1, np.int64)
        return self.gram_times(np.eye(self.nodes), padded(weights[:, None]), only)[0]

    @cached_property
    def plain_gram(self) -> np.ndarray:
        return self.one_gram(np.ones(self._positions.shape[1]) * self.axes[0].frequencies)

    def sums(
        self, amounts: np.ndarray, weights: np.ndarray = _NONE, scores: np.ndarray = _NONE
    ) -> np.ndarray:
        """Bᵀ (amounts - weights * scores), (padded L, nodes)."""
        out = np.zeros((self.nodes, amounts.shape[1]))
        grid_kernels.add_sums(out, self._positions, self._layout, amounts, weights, scores)
        return out.T

    def add_values(self, scores: np.ndarray, values: np.ndarray, problems: np.ndarray) -> None:
        """scores += B values, for `values` (problems, nodes)."""
        by_node = np.zeros((self.nodes, scores.shape[1]))
        by_node[:, problems] = values.T
        grid_kernels.add_values(scores, self._positions, self._layout, by_node)
