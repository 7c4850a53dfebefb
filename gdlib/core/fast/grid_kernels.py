"""Numba loops over values on grids. `data/grids.py` says what a grid is, and has them in torch.

`positions` is (axes, rows). A row of `layout` is one grid: its two axes, the second one's number
of nodes, and where the grid's nodes start. A curve's second axis is -1. The last dimension of
every other array holds problems side by side, padded to whole vectors.
"""

from typing import Any

import numpy as np

from gdlib.core.fast.compiler import inner_loop, kernel
from gdlib.core.fast.layout import LANES
from gdlib.core.fast.vectors import fma, load, splat, store, uint64


@inner_loop
def _cell(positions: np.ndarray, row: int, first: int, second: int, width: int) -> tuple[Any, ...]:
    """The row's lowest node, the steps to its neighbours, and its fractions of those steps.

    A row that lies on a node takes a step of 0, as the last node has no neighbour.
    """
    a = positions[uint64(first), uint64(row)]
    b = positions[uint64(second), uint64(row)] if second >= 0 else 0.0
    i, j = np.int64(a), np.int64(b)
    return i * width + j, width * (a > i), 1 * (b > j), a - i, b - j


@kernel
def add_values(
    out: np.ndarray, positions: np.ndarray, layout: np.ndarray, values: np.ndarray
) -> None:
    """out (rows, m) += each grid's `values` (nodes, m), interpolated."""
    for first, second, width, start in layout:
        for row in range(len(out)):
            node, down, right, s, t = _cell(positions, row, first, second, width)
            node += start
            for c in range(0, out.shape[1], LANES):
                total = fma(load(values, node, c), splat((1 - s) * (1 - t)), load(out, row, c))
                total = fma(load(values, node + down, c), splat(s * (1 - t)), total)
                if second >= 0:
                    total = fma(load(values, node + right, c), splat((1 - s) * t), total)
                    total = fma(load(values, node + down + right, c), splat(s * t), total)
                store(out, row, c, total)


@inner_loop
def _add(out: np.ndarray, node: int, c: int, amounts: object, share: float) -> None:
    store(out, node, c, fma(amounts, splat(share), load(out, node, c)))


@kernel
def add_sums(
    out: np.ndarray,
    positions: np.ndarray,
    layout: np.ndarray,
    amounts: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    """The transpose of `add_values`, of `amounts` less any `weights` times `scores`."""
    for first, second, width, start in layout:
        for row in range(len(amounts)):
            node, down, right, s, t = _cell(positions, row, first, second, width)
            node += start
            for c in range(0, out.shape[1], LANES):
                own = load(amounts, row, c)
                if len(weights):
                    fitted = fma(load(weights, row, c), load(scores, row, c), splat(0.0))
                    own = fma(fitted, splat(-1.0), own)
                _add(out, node, c, own, (1 - s) * (1 - t))
                _add(out, node + down, c, own, s * (1 - t))
                if second >= 0:
                    _add(out, node + right, c, own, (1 - s) * t)
                    _add(out, node + down + right, c, own, s * t)


@kernel
def add_gram_times(
    out: np.ndarray,
    positions: np.ndarray,
    layout: np.ndarray,
    weights: np.ndarray,
    used: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """out (len(used), nodes, m) += Bᵀ diag(weights) B `matrix`, for one grid's `used` problems."""
    first, second, width, _ = layout[0]
    nodes, across = out.shape[1], 3 if second >= 0 else 1
    # Two corners' shares multiply to one of (1 - s)², s (1 - s) and s², times the like in t.
    moments = np.zeros((9 * nodes, weights.shape[1]))
    for row in range(len(weights)):
        node, _, _, s, t = _cell(positions, row, first, second, width)
        of_s, of_t = ((1 - s) ** 2, s * (1 - s), s * s), ((1 - t) ** 2, t * (1 - t), t * t)
        for c in range(0, weights.shape[1], LANES):
            own = load(weights, row, c)
            for j in range(across):
                for i in range(3):
                    _add(moments, 9 * node + 3 * j + i, c, own, of_s[i] * of_t[j])
    for problem, node, corner, other in np.ndindex(len(used), nodes, 4, 4):
        i, j, k, m = corner % 2, corner // 2, other % 2, other // 2
        moment = moments[9 * node + 3 * (j + m) + i + k, used[problem]]
        if moment:  # never of a corner that is off the grid
            source, target = matrix[node + k * width + m], out[problem, node + i * width + j]
            for c in range(uint64(len(source))):
                target[c] += moment * source[c]


@kernel
def add_histograms(
    out: np.ndarray, nodes: np.ndarray, pairs: np.ndarray, side: int, amounts: np.ndarray
) -> None:
    """out (pairs * side * side, m) += `amounts` (rows, m), by the `nodes` (axes, rows) of each."""
    for pair in range(len(pairs)):
        first, second = nodes[pairs[pair, 0]], nodes[pairs[pair, 1]]
        for row in range(len(amounts)):
            cell = (pair * side + first[row]) * side + second[row]
            for c in range(0, out.shape[1], LANES):
                _add(out, cell, c, load(amounts, row, c), 1.0)


@kernel
def expand(out: np.ndarray, positions: np.ndarray, grid: np.ndarray, basis: np.ndarray) -> None:
    """out (rows, r) = one grid's `basis` (nodes, r), interpolated. Nothing is padded."""
    first, second, width, _ = grid
    for row in range(len(out)):
        node, down, right, s, t = _cell(positions, row, first, second, width)
        a, b, c, d = (
            basis[node],
            basis[node + down],
            basis[node + right],
            basis[node + down + right],
        )
        for j in range(uint64(out.shape[1])):
            near, far = (1 - s) * a[j] + s * b[j], (1 - s) * c[j] + s * d[j]
            out[uint64(row), j] = (1 - t) * near + t * far
