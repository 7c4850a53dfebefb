"""X W, Xᵀ R and Xᵀ D X on float64 tensor cores, without a float64 copy of X.

X is [ones, dense - shift], restricted to `row_indices` unless that is None.
"""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gdlib.core.fast.gpu.tiles import (
    MIN_DOT_COLUMNS,
    MIN_DOT_SIZE,
    count_programs,
    get_row_offsets,
    get_tile_rows,
    launch_kernel,
    load_tile,
    multiply_tile,
)

_MAX_OUTPUT_TILE = 32
_MAX_COLUMN_TILE = 64
_SCORE_ROWS, _SCORE_CHUNK = 64, 32
_REDUCTION_ROWS = 32
_PROGRAMS_PER_MULTIPROCESSOR = 4
_MAX_PARTIAL_ENTRIES = 1 << 25


def multiply(matrix: dict[str, Any], row_indices: Tensor | None, coef: Tensor) -> Tensor:
    """Return X @ coef (n, m), for `coef` (q, m). `matrix` is from `describe_matrix`."""
    row_count, output_count = _count_rows(matrix, row_indices), coef.shape[1]
    scores, output_tile = coef.new_empty(row_count, output_count), _get_output_tile(output_count)
    tile_count = triton.cdiv(row_count, _SCORE_ROWS) * triton.cdiv(output_count, output_tile)
    launch_kernel(
        _multiply_kernel,
        (tile_count,),
        **matrix,
        row_indices=row_indices,
        coef=coef.T.contiguous(),
        out=scores,
        row_count=row_count,
        output_count=output_count,
        ROWS=_SCORE_ROWS,
        OUTPUTS=output_tile,
        CHUNK=min(_SCORE_CHUNK, _get_column_tile(matrix["WIDTH"])),
    )
    return scores


def multiply_transposed(
    matrix: dict[str, Any], row_indices: Tensor | None, right: Tensor
) -> Tensor:
    """Return Xᵀ @ right (q, m), for `right` (n, m)."""
    width, output_count = matrix["WIDTH"] + matrix["INTERCEPT"], right.shape[1]
    column_tile, output_tile = _get_column_tile(width), _get_output_tile(output_count)
    partials = _allocate_partials(right, len(right), width, output_count)
    tile_count = triton.cdiv(width, column_tile) * triton.cdiv(output_count, output_tile)
    launch_kernel(
        _multiply_transposed_kernel,
        (tile_count, len(partials)),
        **matrix,
        row_indices=row_indices,
        right=right.contiguous(),
        partials=partials,
        row_count=len(right),
        output_count=output_count,
        ROWS=_REDUCTION_ROWS,
        COLUMNS=column_tile,
        OUTPUTS=output_tile,
    )
    return partials.sum(0)


def compute_gram(
    matrix: dict[str, Any], row_indices: Tensor | None, weights: Tensor | None
) -> Tensor:
    """Return Xᵀ diag(weights[:, j]) X for each j, (m, q, q); XᵀX if `weights` is None."""
    width, gram_count = matrix["WIDTH"] + matrix["INTERCEPT"], 1
    if weights is not None:
        weights, gram_count = weights.T.contiguous(), weights.shape[1]
    row_count, column_tile = _count_rows(matrix, row_indices), _get_column_tile(width)
    partials = _allocate_partials(matrix["shift"], row_count, gram_count, width, width)
    launch_kernel(
        _gram_kernel,
        (gram_count * triton.cdiv(width, column_tile) ** 2, len(partials)),
        **matrix,
        row_indices=row_indices,
        weights=weights,
        partials=partials,
        row_count=row_count,
        ROWS=_REDUCTION_ROWS,
        COLUMNS=column_tile,
    )
    return partials.sum(0)


def _count_rows(matrix: dict[str, Any], row_indices: Tensor | None) -> int:
    return len(matrix["dense"] if row_indices is None else row_indices)


def _get_output_tile(output_count: int) -> int:
    return MIN_DOT_COLUMNS if output_count <= MIN_DOT_COLUMNS else _MAX_OUTPUT_TILE


def _get_column_tile(width: int) -> int:
    return min(max(triton.next_power_of_2(width), MIN_DOT_SIZE), _MAX_COLUMN_TILE)


def _allocate_partials(like: Tensor, row_count: int, *shape: int) -> Tensor:
    """Return an uninitialised result of `shape` for each of the programs that share the rows."""
    max_count = _MAX_PARTIAL_ENTRIES // math.prod(shape)
    tile_count = min(triton.cdiv(row_count, 4 * _REDUCTION_ROWS), max_count)
    return like.new_empty(
        count_programs(like.device, tile_count, _PROGRAMS_PER_MULTIPROCESSOR), *shape
    )


@triton.jit(do_not_specialize=["row_indices", "coef", "row_count", "output_count"])
def _multiply_kernel(
    dense: tl.tensor,
    shift: tl.tensor,
    column_stride: tl.tensor,
    row_indices: tl.tensor,
    coef: tl.tensor,  # (output_count, q)
    out: tl.tensor,  # (row_count, output_count)
    row_count: tl.tensor,
    output_count: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    # Consecutive programs share a row tile, so that all but the first find it in the L2 cache.
    output_tiles = tl.cdiv(output_count, OUTPUTS)
    outputs = tl.program_id(0) % output_tiles * OUTPUTS + tl.arange(0, OUTPUTS)
    output_mask = outputs < output_count
    rows, row_mask = get_tile_rows(tl.program_id(0) // output_tiles, row_count, ROWS)
    row_offsets = get_row_offsets(row_indices, rows, row_mask, ROW_STRIDE)
    coef += outputs * (INTERCEPT + WIDTH)
    scores = multiply_tile(
        dense,
        shift,
        row_offsets,
        row_mask,
        column_stride,
        coef,
        output_mask,
        WIDTH,
        INTERCEPT,
        CHUNK,
    )
    mask = row_mask[:, None] & output_mask[None, :]
    tl.store(out + rows[:, None] * output_count + outputs[None, :], scores, mask)


@triton.jit
def _get_tile_columns(
    tile: tl.tensor,
    shift: tl.tensor,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """Return a tile's column numbers in `dense`, their shifts, their indices in X, and a mask.

    The intercept is column WIDTH here, which keeps the loads aligned. That column loads as 0 and
    has a shift of -1, so it is all ones.
    """
    columns = tile * COLUMNS + tl.arange(0, COLUMNS)
    shifts = tl.load(shift + columns, columns < WIDTH, -1.0)
    indices = tl.where(columns < WIDTH, columns + INTERCEPT, 0)
    return columns, shifts, indices, columns < WIDTH + INTERCEPT


@triton.jit(do_not_specialize=["row_indices", "right", "row_count", "output_count"])
def _multiply_transposed_kernel(
    dense: tl.tensor,
    shift: tl.tensor,
    column_stride: tl.tensor,
    row_indices: tl.tensor,
    right: tl.tensor,  # (row_count, output_count)
    partials: tl.tensor,  # (programs, q, output_count)
    row_count: tl.tensor,
    output_count: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    output_tiles = tl.cdiv(output_count, OUTPUTS)
    outputs = tl.program_id(0) % output_tiles * OUTPUTS + tl.arange(0, OUTPUTS)
    output_mask = outputs[None, :] < output_count
    columns, shifts, indices, column_mask = _get_tile_columns(
        tl.program_id(0) // output_tiles, shift, WIDTH, INTERCEPT, COLUMNS
    )
    total = tl.zeros([COLUMNS, OUTPUTS], tl.float64)
    for tile in tl.range(tl.program_id(1), tl.cdiv(row_count, ROWS), tl.num_programs(1)):
        rows, row_mask = get_tile_rows(tile, row_count, ROWS)
        offsets = get_row_offsets(row_indices, rows, row_mask, ROW_STRIDE)
        x = load_tile(
            dense, offsets[None, :], row_mask[None, :], columns[:, None], column_stride, WIDTH
        )
        factor_offsets = rows[:, None] * output_count + outputs[None, :]
        factor = tl.load(right + factor_offsets, row_mask[:, None] & output_mask, 0.0)
        total = tl.dot(x - shifts[:, None], factor, total, out_dtype=tl.float64)
    out = partials + (tl.program_id(1) * (INTERCEPT + WIDTH) + indices[:, None]) * output_count
    tl.store(out + outputs[None, :], total, column_mask[:, None] & output_mask)


@triton.jit(do_not_specialize=["row_indices", "weights", "row_count"])
def _gram_kernel(
    dense: tl.tensor,
    shift: tl.tensor,
    column_stride: tl.tensor,
    row_indices: tl.tensor,
    weights: tl.tensor,  # (matrices, row_count), or None
    partials: tl.tensor,  # (programs, matrices, q, q)
    row_count: tl.tensor,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    SIDE: tl.constexpr = INTERCEPT + WIDTH
    TILES: tl.constexpr = (SIDE + COLUMNS - 1) // COLUMNS
    gram, gram_count = tl.program_id(0) // (TILES * TILES), tl.num_programs(0) // (TILES * TILES)
    left_tile, right_tile = tl.program_id(0) // TILES % TILES, tl.program_id(0) % TILES
    if right_tile <= left_tile:  # each tile of the lower triangle also writes its transpose
        left_columns, left_shifts, left_indices, left_mask = _get_tile_columns(
            left_tile, shift, WIDTH, INTERCEPT, COLUMNS
        )
        right_columns, right_shifts, right_indices, right_mask = _get_tile_columns(
            right_tile, shift, WIDTH, INTERCEPT, COLUMNS
        )
        total = tl.zeros([COLUMNS, COLUMNS], tl.float64)
        for tile in tl.range(tl.program_id(1), tl.cdiv(row_count, ROWS), tl.num_programs(1)):
            rows, mask = get_tile_rows(tile, row_count, ROWS)
            offsets = get_row_offsets(row_indices, rows, mask, ROW_STRIDE)
            if weights is None:
                weight = mask.to(tl.float64)
            else:
                weight = tl.load(weights + tl.cast(gram, tl.int64) * row_count + rows, mask, 0.0)
            left = load_tile(
                dense, offsets[None, :], mask[None, :], left_columns[:, None], column_stride, WIDTH
            )
            right = load_tile(
                dense, offsets[:, None], mask[:, None], right_columns[None, :], column_stride, WIDTH
            )
            right = (right - right_shifts[None, :]) * weight[:, None]
            total = tl.dot(left - left_shifts[:, None], right, total, out_dtype=tl.float64)
        out = partials + (tl.program_id(1) * gram_count + gram) * (SIDE * SIDE)
        out_mask = left_mask[:, None] & right_mask[None, :]
        tl.store(out + left_indices[:, None] * SIDE + right_indices[None, :], total, out_mask)
        if right_tile < left_tile:
            tl.store(out + right_indices[None, :] * SIDE + left_indices[:, None], total, out_mask)
