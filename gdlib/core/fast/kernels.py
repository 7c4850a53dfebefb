"""The gradient pass and the SGD epoch, as Numba loops. Tests hold them equal to the torch code.

Each copies a chunk of rows into the cache and takes scores, loss and gradient from that copy, so X
is read from memory once. Loop indices are unsigned, which spares Numba its test for negative ones
and lets the loops vectorise.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import prange
from numba.extending import register_jitable

from gdlib.core.fast.compiler import inner_loop, kernel, named_for, parallel_kernel, thread_part
from gdlib.core.fast.layout import LANES, Formula, Table
from gdlib.core.fast.vectors import fma, load, prefetch, splat, store, totals, uint64

CHUNK = 16  # rows


class Parts(NamedTuple):
    """Coefficients or their gradient, for m = B * k scores a row."""

    dense: Any  # (m, padded width); the intercept comes last, which keeps the numbers aligned
    sparse: Any  # (width, m)


class _Work(NamedTuple):
    """One chunk: its row numbers, its centred numbers, and each row's z, y and weights."""

    rows: Any
    chunk: Any
    z: Any
    y: Any
    weights: Any
    spare: Any


class _Ahead(NamedTuple):
    """What to prefetch: from this address, this many bytes in each turn of a loop."""

    address: Any
    step: int


@inner_loop
def _load(chunk: np.ndarray, table: Table, rows: np.ndarray, count: int, address: int) -> None:
    dense, shift = table.dense, table.shift
    width = dense.shape[1]
    whole = width if dense.strides[1] == dense.itemsize and width >= LANES else 0
    for r in range(count if whole else 0):
        row = rows[uint64(r)]
        if r + 4 < count and rows[uint64(r + 4)] != row + 4:  # shuffled rows
            later = np.int64(dense.ctypes.data) + rows[uint64(r + 4)] * dense.strides[0]
            for offset in range(0, min(dense.strides[0], 1024), 64):
                prefetch(later + offset)
        for start in range(0, whole, LANES):
            prefetch(address := address + dense.itemsize * LANES // 2)
            j = min(start, whole - LANES)  # the last vector overlaps the one before
            store(chunk, r, j, fma(load(shift, 0, j), splat(-1.0), load(dense, row, j)))
    for column in range(uint64(whole), uint64(width)):  # X is narrow or column-major
        for line in range(uint64(count)):
            chunk[line, column] = dense[uint64(rows[line]), column] - shift[0, column]


@inner_loop
def _dense_scores(
    z: np.ndarray, chunk: np.ndarray, w: np.ndarray, count: int, ahead: _Ahead
) -> None:
    """Eight rows at a time: each coefficient loaded serves eight sums, which run side by side."""
    address, step = ahead
    for r in range(0, count, 8):
        for c in range(len(w)):
            z0 = z1 = z2 = z3 = z4 = z5 = z6 = z7 = splat(0.0)
            for j in range(0, w.shape[1], LANES):
                prefetch(address := address + step)
                v = load(w, c, j)
                z0, z1 = fma(load(chunk, r, j), v, z0), fma(load(chunk, r + 1, j), v, z1)
                z2, z3 = fma(load(chunk, r + 2, j), v, z2), fma(load(chunk, r + 3, j), v, z3)
                z4, z5 = fma(load(chunk, r + 4, j), v, z4), fma(load(chunk, r + 5, j), v, z5)
                z6, z7 = fma(load(chunk, r + 6, j), v, z6), fma(load(chunk, r + 7, j), v, z7)
            store(z, c, r, totals(z0, z1, z2, z3))
            store(z, c, r + 4, totals(z4, z5, z6, z7))


@inner_loop
def _dense_gradient(
    g: np.ndarray, chunk: np.ndarray, z: np.ndarray, count: int, ahead: _Ahead
) -> None:
    address, step = ahead
    address += step * (CHUNK // 8) * (g.size // LANES)
    for r in range(0, count, 8):
        for c in range(len(g)):
            s = z[c, r : r + 8]
            z0, z1, z2, z3 = splat(s[0]), splat(s[1]), splat(s[2]), splat(s[3])
            z4, z5, z6, z7 = splat(s[4]), splat(s[5]), splat(s[6]), splat(s[7])
            for j in range(0, g.shape[1], LANES):
                prefetch(address := address + step)
                v = fma(load(chunk, r, j), z0, fma(load(chunk, r + 1, j), z1, load(g, c, j)))
                v = fma(load(chunk, r + 2, j), z2, fma(load(chunk, r + 3, j), z3, v))
                v = fma(load(chunk, r + 4, j), z4, fma(load(chunk, r + 5, j), z5, v))
                v = fma(load(chunk, r + 6, j), z6, fma(load(chunk, r + 7, j), z7, v))
                store(g, c, j, v)


@inner_loop
def _sparse_scores(
    z: np.ndarray, table: Table, w: np.ndarray, rows: np.ndarray, count: int, spare: np.ndarray
) -> None:
    """`w` has one column, or is padded to whole vectors."""
    starts, columns, values = table.starts, table.columns, table.values
    for r in range(uint64(count)):
        entries = range(uint64(starts[rows[r]]), uint64(starts[rows[r] + 1]))
        if len(z) == 1:
            score = 0.0
            for e in entries:
                score += w.flat[np.uint32(columns[e])] * (values[e] if len(values) else 1.0)
            z[0, r] += score
            continue
        for c in range(0, len(z), LANES):
            scores = splat(0.0)
            for e in entries:
                scores = fma(
                    load(w, columns[e], c), splat(values[e] if len(values) else 1.0), scores
                )
            store(spare, 0, 0, scores)
            for lane in range(uint64(min(LANES, len(z) - c))):
                z[uint64(c) + lane, r] += spare[0, lane]


@inner_loop
def _sparse_gradient(
    g: np.ndarray, table: Table, z: np.ndarray, rows: np.ndarray, count: int, spare: np.ndarray
) -> None:
    starts, columns, values = table.starts, table.columns, table.values
    for r in range(uint64(count)):
        entries = range(uint64(starts[rows[r]]), uint64(starts[rows[r] + 1]))
        if len(z) == 1:
            slope = z[0, r]
            for e in entries:
                g.flat[np.uint32(columns[e])] += slope * (values[e] if len(values) else 1.0)
            continue
        for c in range(0, len(z), LANES):
            for lane in range(LANES):
                spare[0, lane] = z[uint64(c + lane), r] if c + lane < len(z) else 0.0
            slopes = load(spare, 0, 0)
            for e in entries:
                value = splat(values[e] if len(values) else 1.0)
                store(g, columns[e], c, fma(slopes, value, load(g, columns[e], c)))


@register_jitable
def _workspace(table: Table, model: Parts) -> _Work:
    chunk = np.zeros((CHUNK, model.dense.shape[1]))
    for r in range(CHUNK if table.intercept else 0):
        chunk[r, table.dense.shape[1]] = 1.0
    z, y = np.zeros((len(model.dense), CHUNK)), np.ones((table.y.shape[1], CHUNK))
    weights = np.zeros((table.train.shape[1], CHUNK))
    return _Work(np.zeros(CHUNK, np.int64), chunk, z, y, weights, np.zeros((2, CHUNK)))


@inner_loop
def _forward(work: _Work, table: Table, model: Parts, count: int, ahead: _Ahead) -> None:
    """Fill in scores, targets and weights. Rows past `count` are padding, with weight 0."""
    rows = work.rows
    _load(work.chunk, table, rows, count, ahead.address - CHUNK * table.dense.strides[0] // 2)
    _dense_scores(work.z, work.chunk, model.dense, count, ahead)
    if len(model.sparse):
        _sparse_scores(work.z, table, model.sparse, rows, count, work.spare)
    for target in range(uint64(table.y.shape[1])):
        for r in range(uint64(count)):
            work.y[target, r] = table.y[uint64(rows[r]), target]
    for b in range(uint64(table.train.shape[1])):
        for r in range(CHUNK):
            work.weights[b, r] = r < count
        for r in range(uint64(count if len(table.cell) else 0)):
            work.weights[b, r] = table.train[uint64(table.cell[uint64(rows[r])]), b]
        for r in range(uint64(count if len(table.weights) else 0)):
            work.weights[b, r] *= table.weights[uint64(rows[r])]


@inner_loop
def _step(
    w: np.ndarray, gradient: np.ndarray, total: np.ndarray, rate: float, shrink: float, kept: float
) -> None:
    """The update of `by_hand.py`, for one flat run of coefficients."""
    for j in range(uint64(len(w))):
        w[j] = (w[j] - rate * gradient[j]) * shrink
        total[j] += kept * w[j]
        gradient[j] = 0.0


@inner_loop
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(source)):
        target[j] = source[j]


@inner_loop
def _squared_norm(w: np.ndarray) -> float:
    total = 0.0
    for j in range(uint64(len(w))):
        total += w[j] * w[j]
    return total


@cache
def kernels_for(loss: Formula, version: int) -> tuple[Formula, Formula]:
    """The full pass and the SGD epoch, for one loss's `row_loop`."""

    @inner_loop
    @named_for(version)
    def add_rows(
        work: _Work, table: Table, model: Parts, order: Any, span: Any, values: Any, sums: Parts
    ) -> None:
        """Add to `values` and the gradient `sums` the rows at this span of `order`, or of X."""
        (first, stop), dense, k = span, table.dense, len(model.dense) // len(values)
        # The next chunk is fetched meanwhile, so that memory is never idle: half of it in `_load`,
        # and the rest in the two dense loops.
        in_sequence = not len(order) and dense.strides[0] == dense.shape[1] * dense.itemsize
        step = in_sequence * (2 * LANES * dense.strides[0] // max(model.dense.size, 1) + 1)
        for start in range(first, stop, CHUNK):
            count = min(CHUNK, stop - start)
            for r in range(count):
                work.rows[r] = order[start + r] if len(order) else start + r
            offset = (start + 3 * CHUNK // 2) * dense.strides[0] * (step > 0)
            ahead = _Ahead(np.int64(dense.ctypes.data) + offset, step)
            _forward(work, table, model, count, ahead)
            for b in range(len(values)):
                values[b] += loss(work.z[b * k : (b + 1) * k], work.y, work.weights[b], work.spare)
            _dense_gradient(sums.dense, work.chunk, work.z, count, ahead)
            if len(sums.sparse):
                _sparse_gradient(sums.sparse, table, work.z, work.rows, count, work.spare)

    @thread_part
    @named_for(version)
    def add_run(t: int, table: Table, model: Parts, values: np.ndarray, gradients: Parts) -> None:
        span = len(table.y) * t // len(values), len(table.y) * (t + 1) // len(values)
        # Apart from the other threads' sums, with which they would share cache lines.
        own_values, own = values[t].copy(), Parts(gradients.dense[t].copy(), gradients.sparse[t])
        add_rows(_workspace(table, model), table, model, table.starts[:0], span, own_values, own)
        _copy(own_values, values[t])
        _copy(own.dense.reshape(-1), gradients.dense[t].reshape(-1))

    @named_for(version)
    def full_pass(table: Table, model: Parts, values: np.ndarray, gradients: Parts) -> int:
        """Each thread adds its run of rows into its own `values` and `gradients`."""
        if len(values) == 1:
            add_run(np.int64(0), table, model, values, gradients)
            return version
        dense, shift, intercept, starts, columns, entries, y, weights, cell, train = table
        (dense_model, sparse_model), (dense_sums, sparse_sums) = model, gradients
        for t in prange(len(values)):  # which takes no tuples
            own = Table(dense, shift, intercept, starts, columns, entries, y, weights, cell, train)
            add_run(
                np.int64(t),
                own,
                Parts(dense_model, sparse_model),
                values,
                Parts(dense_sums, sparse_sums),
            )
        return version

    @named_for(version)
    def sgd_epoch(
        table: Table, model: Parts, total: Parts, order: np.ndarray, settings: Any
    ) -> tuple[float, int]:
        """Update `model`, adding it into `total` from batch `first_kept` on. Returns the loss."""
        batch_size, rate, alpha_per_row, first_kept = settings
        work, value, numbers = _workspace(table, model), np.zeros(1), table.dense.shape[1]
        gradient = Parts(np.zeros(model.dense.shape), np.zeros(model.sparse.shape))
        levels, their_sums = model.sparse.reshape(-1), total.sparse.reshape(-1)
        for first in range(0, len(order), batch_size):
            stop = min(first + batch_size, len(order))
            add_rows(work, table, model, order, (first, stop), value, gradient)
            alpha = alpha_per_row * (stop - first)
            shrink, kept = 1 / (1 + rate * alpha), 1.0 * (first // batch_size >= first_kept)
            for c in range(len(model.dense)):
                w, g, sums = model.dense[c], gradient.dense[c], total.dense[c]
                value[0] += alpha / 2 * _squared_norm(w[:numbers])
                _step(w[:numbers], g[:numbers], sums[:numbers], rate, shrink, kept)
                _step(w[numbers:], g[numbers:], sums[numbers:], rate, 1.0, kept)  # the intercept
            value[0] += alpha / 2 * _squared_norm(levels)
            _step(levels, gradient.sparse.reshape(-1), their_sums, rate, shrink, kept)
        return value[0], version

    return parallel_kernel(full_pass), kernel(sgd_epoch)
