"""Numba loops that stand in for torch calls which are slow on the CPU."""

import numpy as np
from numba import prange

from gdlib.core.fast.compiler import inner_loop, parallel_kernel, thread_part
from gdlib.core.fast.vectors import fma, load, splat, store, uint64

GRAM_ROWS = 64


@thread_part
def _centre_part(
    t: int, threads: int, out: np.ndarray, dense: np.ndarray, rows: np.ndarray, shift: np.ndarray
) -> None:
    first, width = uint64(out.shape[1] - len(shift)), uint64(len(shift))
    for r in range(len(out) * t // threads, len(out) * (t + 1) // threads):
        row = uint64(rows[r])
        for j in range(width):
            out[uint64(r), first + j] = dense[row, j] - shift[j]


@parallel_kernel
def centre(
    out: np.ndarray, dense: np.ndarray, rows: np.ndarray, shift: np.ndarray, threads: int
) -> None:
    """Gather `rows`, subtract `shift` and cast, into the last columns of `out`."""
    if threads == 1:
        _centre_part(np.int64(0), threads, out, dense, rows, shift)
        return
    for t in prange(threads):
        _centre_part(np.int64(t), threads, out, dense, rows, shift)


@thread_part
def _add_sparse_gram_part(
    t: int,
    threads: int,
    out: np.ndarray,
    dense: np.ndarray,
    sparse: tuple[np.ndarray, ...],
    weights: np.ndarray,
) -> None:
    starts, columns, values = sparse
    left, problems = uint64(dense.shape[1]), len(out)
    for job in range(t, problems * threads, threads):
        gram, part = out[job % problems], job // problems
        for row in range(len(dense)):
            first, weight = uint64(starts[row]), weights[row, job % problems]
            if weight == 0:
                continue
            for e in range(first, uint64(starts[row + 1])):
                if np.uint32(columns[e]) % np.uint32(threads) != part:
                    continue
                line = left + uint64(columns[e])
                scale = weight * (values[e] if len(values) else 1.0)
                for j in range(left):
                    gram[line, j] += scale * dense[row, j]
                for f in range(first, e + uint64(1)):
                    other = values[f] if len(values) else 1.0
                    gram[line, left + uint64(columns[f])] += scale * other


@parallel_kernel
def add_sparse_gram(
    out: np.ndarray,
    dense: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    threads: int,
) -> None:
    """`Sparse.add_gram`, up to the diagonal. Each row of `out` belongs to one thread."""
    if threads == 1:
        _add_sparse_gram_part(np.int64(0), threads, out, dense, (starts, columns, values), weights)
        return
    for t in prange(threads):
        _add_sparse_gram_part(np.int64(t), threads, out, dense, (starts, columns, values), weights)


@inner_loop
def _add_lower_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, rows: int) -> None:
    """out += leftᵀ right up to the diagonal, in tiles of 4 x 8 that stay in registers."""
    for j in range(0, len(out), 8):
        for i in range(j, len(out), 4):
            a0, a1, b0, b1 = (
                load(out, i, j),
                load(out, i, j + 4),
                load(out, i + 1, j),
                load(out, i + 1, j + 4),
            )
            c0, c1, d0, d1 = (
                load(out, i + 2, j),
                load(out, i + 2, j + 4),
                load(out, i + 3, j),
                load(out, i + 3, j + 4),
            )
            for r in range(rows):
                low, high, row = load(right, r, j), load(right, r, j + 4), uint64(r)
                x = splat(left[row, uint64(i)])
                a0, a1 = fma(x, low, a0), fma(x, high, a1)
                x = splat(left[row, uint64(i + 1)])
                b0, b1 = fma(x, low, b0), fma(x, high, b1)
                x = splat(left[row, uint64(i + 2)])
                c0, c1 = fma(x, low, c0), fma(x, high, c1)
                x = splat(left[row, uint64(i + 3)])
                d0, d1 = fma(x, low, d0), fma(x, high, d1)
            for n, (low, high) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
                store(out, i + n, j, low)
                store(out, i + n, j + 4, high)


@thread_part
def _add_grams(out: np.ndarray, dense: np.ndarray, weights: np.ndarray, work: np.ndarray) -> None:
    left, right = work[0], work[1]
    for start in range(0, len(dense), GRAM_ROWS):
        rows = min(GRAM_ROWS, len(dense) - start)
        for r in range(uint64(rows)):
            for j in range(uint64(dense.shape[1])):
                right[r, j] = dense[uint64(start) + r, j]
        for problem in range(len(out)):
            for r in range(uint64(rows if weights.shape[1] else 0)):
                weight = weights[uint64(start) + r, problem]
                for j in range(uint64(right.shape[1])):
                    left[r, j] = weight * right[r, j]
            _add_lower_product(out[problem], left if weights.shape[1] else right, right, rows)


@parallel_kernel
def add_dense_gram(
    out: np.ndarray, dense: np.ndarray, weights: np.ndarray, work: np.ndarray
) -> None:
    """Each thread's share of Xᵀ D X. torch has no product that skips the upper triangle."""
    if len(out) == 1:
        _add_grams(out[0], dense, weights, work[0])
        return
    for t in prange(len(out)):
        start, stop = (
            len(dense) * np.int64(t) // len(out),
            len(dense) * (np.int64(t) + 1) // len(out),
        )
        _add_grams(out[t], dense[start:stop], weights[start:stop], work[t])
