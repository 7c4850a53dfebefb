"""A whole SGD epoch as one Triton program, which keeps the coefficients in registers.

It takes the steps of `solvers/by_hand.py` for one score per row and a quadratic penalty. A step
launches no kernel, so it costs far less than one replayed from a CUDA graph.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gdlib.core.fast.gpu.formulas import translate_formula
from gdlib.core.fast.gpu.gradient import (
    accumulate_gradient,
    describe_tiling,
    load_chunks,
    make_zero_chunks,
    store_chunks,
)
from gdlib.core.fast.gpu.tiles import launch_kernel
from gdlib.core.losses.base import Loss

MAX_WIDTH = 512
MAX_BATCH_SIZE = 1024  # a larger batch is better spread over all multiprocessors
_WARPS = 8
_CHUNK_ENTRIES = 128 * _WARPS  # one vector load for each thread


def run_epoch(
    matrix: dict[str, Any],
    y: Tensor,
    weights: Tensor | None,
    loss: Loss,
    strengths: Tensor,
    coef: Tensor,
    total: Tensor,
    batch_size: int,
    rate: float,
    order: Tensor,
    first_averaged: int,
) -> float:
    """Step through the rows in `order`, and return the objective summed over the batches.

    `coef` (1, q) is updated in place, and is added to `total` from batch `first_averaged` on.
    `strengths` (q,) is each coefficient's penalty strength for all rows together.
    """
    objective = coef.new_empty(1)
    launch_kernel(
        _epoch_kernel,
        (1,),
        **matrix,
        **describe_tiling(matrix["WIDTH"], _CHUNK_ENTRIES),
        y=y,
        weights=weights,
        order=order,
        row_strengths=strengths / len(y),
        rate_pointer=coef.new_full((1,), rate),  # a float argument would be rounded to float32
        coef=coef,
        total=total,
        objective=objective,
        row_count=len(order),
        batch_size=batch_size,
        first_averaged=first_averaged,
        VALUE=translate_formula(loss.value),
        DERIVATIVE=translate_formula(loss.derivative),
        num_warps=_WARPS,
    )
    return float(objective)


@triton.jit(do_not_specialize=["order", "row_count", "batch_size", "first_averaged"])
def _epoch_kernel(
    dense: tl.tensor,
    shift: tl.tensor,
    column_stride: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,  # or None
    order: tl.tensor,  # (row_count,)
    row_strengths: tl.tensor,  # (q,): one row's part of each penalty strength
    rate_pointer: tl.tensor,
    coef: tl.tensor,  # (q,)
    total: tl.tensor,  # (q,)
    objective: tl.tensor,
    row_count: tl.tensor,
    batch_size: tl.tensor,
    first_averaged: tl.tensor,
    VALUE: tl.constexpr,
    DERIVATIVE: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rate = tl.load(rate_pointer)
    shifts = load_chunks(shift, WIDTH, CHUNK, CHUNKS)
    w = load_chunks(coef + INTERCEPT, WIDTH, CHUNK, CHUNKS)
    intercept, intercept_total = tl.zeros([], tl.float64), tl.zeros([], tl.float64)
    if INTERCEPT:
        intercept, intercept_total = tl.load(coef), tl.load(total)
    gradient = make_zero_chunks(ROWS, CHUNK, CHUNKS)
    values, derivatives = tl.zeros([ROWS], tl.float64), tl.zeros([ROWS], tl.float64)
    penalties = tl.zeros([1, CHUNK], tl.float64)
    # One loop over the tiles of all batches, so that loads run ahead across batches.
    batch_tiles = tl.cdiv(batch_size, ROWS)
    for tile in tl.range(tl.cdiv(row_count, batch_size) * batch_tiles, num_stages=3):
        batch = tile // batch_tiles
        start = tl.cast(batch, tl.int64) * batch_size
        size = tl.minimum(batch_size, row_count - start)
        positions = tile % batch_tiles * ROWS + tl.arange(0, ROWS)
        rows = tl.load(order + start + positions, positions < size, 0)
        gradient, value, derivative = accumulate_gradient(
            gradient,
            dense,
            column_stride,
            shifts,
            y,
            weights,
            rows,
            positions < size,
            w,
            intercept,
            VALUE,
            DERIVATIVE,
            ROW_STRIDE,
            WIDTH,
            CHUNKS,
        )
        values += value
        derivatives += derivative
        if tile % batch_tiles == batch_tiles - 1:
            is_averaged = batch >= first_averaged
            strengths = load_chunks(row_strengths + INTERCEPT, WIDTH, CHUNK, CHUNKS)
            updated: tl.tuple = ()
            for index in tl.static_range(CHUNKS):
                alpha = size * strengths[index]
                penalties += alpha * w[index] * w[index]
                step = rate * tl.sum(gradient[index], 0, keep_dims=True)
                updated += ((w[index] - step) / (1 + rate * alpha),)
            w = updated
            if is_averaged:  # the total stays in memory, as there are no registers to spare
                for index in tl.static_range(CHUNKS):
                    columns = index * CHUNK + tl.arange(0, CHUNK)[None, :]
                    pointers, mask = total + INTERCEPT + columns, columns < WIDTH
                    tl.store(pointers, tl.load(pointers, mask, 0.0) + w[index], mask)
            if INTERCEPT:
                intercept -= rate * tl.sum(derivatives)
                intercept_total += tl.where(is_averaged, intercept, 0.0)
            gradient = make_zero_chunks(ROWS, CHUNK, CHUNKS)
            derivatives = tl.zeros([ROWS], tl.float64)
    store_chunks(coef + INTERCEPT, w, WIDTH, CHUNKS)
    if INTERCEPT:
        tl.store(coef, intercept)
        tl.store(total, intercept_total)
    tl.store(objective, tl.sum(values) + tl.sum(penalties) / 2)
