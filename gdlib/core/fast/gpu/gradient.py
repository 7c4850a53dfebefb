"""The summed loss and its gradient for one problem with one score per row, in one read of X.

The pass is bound by memory bandwidth, so it uses plain float64 multiply-adds. A tile is held as a
tuple of up to four column chunks: few threads then share a row, and the loss, which each of them
evaluates, is not evaluated once per column.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gdlib.core.fast.gpu.formulas import translate_formula
from gdlib.core.fast.gpu.tiles import count_programs, get_tile_rows, launch_kernel, load_tile
from gdlib.core.losses.base import Loss

MAX_WIDTH = 2048
_MAX_CHUNKS, _MIN_CHUNK = 4, 8
_CHUNK_ENTRIES = 512  # rows x columns of a chunk: one vector load for each of 128 threads
_PROGRAMS_PER_MULTIPROCESSOR = 12


def compute_gradient(
    matrix: dict[str, Any], y: Tensor, weights: Tensor | None, loss: Loss, coef: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the summed loss (1,) and its gradient (1, 1, q), for `coef` (1, 1, q)."""
    tiling = describe_tiling(matrix["WIDTH"], _CHUNK_ENTRIES)
    tile_count = triton.cdiv(len(y), tiling["ROWS"])
    program_count = count_programs(y.device, tile_count, _PROGRAMS_PER_MULTIPROCESSOR)
    partials = coef.new_empty(program_count, 1 + coef.numel())
    launch_kernel(
        _gradient_kernel,
        (program_count,),
        **matrix,
        **tiling,
        y=y,
        weights=weights,
        coef=coef.contiguous(),
        partials=partials,
        row_count=len(y),
        VALUE=translate_formula(loss.value),
        DERIVATIVE=translate_formula(loss.derivative),
    )
    total = partials.sum(0)
    return total[:1], total[1:].view(coef.shape)


def describe_tiling(width: int, chunk_entries: int) -> dict[str, int]:
    """Return the kernel constants that divide `width` columns into chunks."""
    chunk = max(triton.next_power_of_2(width) // _MAX_CHUNKS, _MIN_CHUNK)
    return {"CHUNK": chunk, "CHUNKS": triton.cdiv(width, chunk), "ROWS": chunk_entries // chunk}


@triton.jit
def load_chunks(
    vector: tl.tensor, WIDTH: tl.constexpr, CHUNK: tl.constexpr, CHUNKS: tl.constexpr
) -> tl.tuple:
    """Return `vector` (WIDTH,) as a tuple of chunks (1, CHUNK), padded with zeros."""
    chunks: tl.tuple = ()
    for index in tl.static_range(CHUNKS):
        columns = index * CHUNK + tl.arange(0, CHUNK)[None, :]
        chunks += (tl.load(vector + columns, columns < WIDTH, 0.0),)
    return chunks


@triton.jit
def store_chunks(
    vector: tl.tensor, chunks: tl.tuple, WIDTH: tl.constexpr, CHUNKS: tl.constexpr
) -> None:
    """Store the column sums of each chunk (rows, CHUNK) in `vector` (WIDTH,)."""
    for index in tl.static_range(CHUNKS):
        columns = index * chunks[0].shape[1] + tl.arange(0, chunks[0].shape[1])
        tl.store(vector + columns, tl.sum(chunks[index], 0), columns < WIDTH)


@triton.jit
def make_zero_chunks(ROWS: tl.constexpr, CHUNK: tl.constexpr, CHUNKS: tl.constexpr) -> tl.tuple:
    chunks: tl.tuple = ()
    for _ in tl.static_range(CHUNKS):
        chunks += (tl.zeros([ROWS, CHUNK], tl.float64),)
    return chunks


@triton.jit
def accumulate_gradient(
    gradient: tl.tuple,  # chunks (rows, CHUNK)
    dense: tl.tensor,
    column_stride: tl.tensor,
    shifts: tl.tuple,  # chunks (1, CHUNK)
    y: tl.tensor,
    weights: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    coef: tl.tuple,  # chunks (1, CHUNK)
    intercept: tl.tensor,
    VALUE: tl.constexpr,
    DERIVATIVE: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNKS: tl.constexpr,
) -> tl.tuple:
    """Return `gradient` plus each row's term, and each row's weighted loss and derivative."""
    CHUNK: tl.constexpr = gradient[0].shape[1]
    target = tl.load(y + rows, row_mask, 1.0)
    weight = row_mask.to(tl.float64) if weights is None else tl.load(weights + rows, row_mask, 0.0)
    offsets = rows[:, None] * ROW_STRIDE
    chunks: tl.tuple = ()
    products = tl.zeros(gradient[0].shape, tl.float64)
    for index in tl.static_range(CHUNKS):
        columns = index * CHUNK + tl.arange(0, CHUNK)[None, :]
        x = load_tile(dense, offsets, row_mask[:, None], columns, column_stride, WIDTH)
        chunks += (x - shifts[index],)
        products += chunks[index] * coef[index]
    # A row of weight 0 may have a score that overflows the loss, and 0 * inf is NaN.
    score = tl.where(weight != 0, tl.sum(products, 1) + intercept, 0.0)
    derivative = weight * DERIVATIVE(score, target)
    updated: tl.tuple = ()
    for index in tl.static_range(CHUNKS):
        updated += (gradient[index] + chunks[index] * derivative[:, None],)
    return updated, weight * VALUE(score, target), derivative


@triton.jit(do_not_specialize=["coef", "row_count"])
def _gradient_kernel(
    dense: tl.tensor,
    shift: tl.tensor,
    column_stride: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,  # or None
    coef: tl.tensor,  # (q,)
    partials: tl.tensor,  # (programs, 1 + q): the loss, then the gradient
    row_count: tl.tensor,
    VALUE: tl.constexpr,
    DERIVATIVE: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    shifts = load_chunks(shift, WIDTH, CHUNK, CHUNKS)
    coef_chunks = load_chunks(coef + INTERCEPT, WIDTH, CHUNK, CHUNKS)
    intercept = tl.load(coef) if INTERCEPT else 0.0
    gradient = make_zero_chunks(ROWS, CHUNK, CHUNKS)
    values, derivatives = tl.zeros([ROWS], tl.float64), tl.zeros([ROWS], tl.float64)
    tile_count = tl.cdiv(row_count, ROWS)
    for tile in tl.range(tl.program_id(0), tile_count, tl.num_programs(0), num_stages=3):
        rows, row_mask = get_tile_rows(tile, row_count, ROWS)
        gradient, value, derivative = accumulate_gradient(
            gradient,
            dense,
            column_stride,
            shifts,
            y,
            weights,
            rows,
            row_mask,
            coef_chunks,
            intercept,
            VALUE,
            DERIVATIVE,
            ROW_STRIDE,
            WIDTH,
            CHUNKS,
        )
        values += value
        derivatives += derivative
    out = partials + tl.program_id(0) * (1 + INTERCEPT + WIDTH)
    tl.store(out, tl.sum(values))
    if INTERCEPT:
        tl.store(out + 1, tl.sum(derivatives))
    store_chunks(out + 1 + INTERCEPT, gradient, WIDTH, CHUNKS)
