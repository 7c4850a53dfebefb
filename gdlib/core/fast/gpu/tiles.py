"""What the Triton kernels share: their view of X, tile loads, and launching.

Every kernel converts X to float64 and subtracts the shift before any product, as the CPU does.
Each program sums its own rows in a fixed order and torch sums the programs' partial results. There
are no atomic adds, so a result is the same on every run.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

MIN_DOT_SIZE = 16  # the shortest inner dimension of `tl.dot`
MIN_DOT_COLUMNS = 8  # the width of a float64 tensor-core instruction
_CPU_MULTIPROCESSORS = 1  # under Triton's interpreter


def describe_matrix(dense: Tensor, shift: Tensor, has_intercept: bool) -> dict[str, Any]:
    """Return the kernel arguments for the design matrix [ones, dense - shift].

    A constant row stride lets the compiler vectorize loads and keep fewer addresses in registers.
    """
    row_stride, column_stride = dense.stride()
    return {
        "dense": dense,
        "shift": shift,
        "column_stride": column_stride,
        "ROW_STRIDE": row_stride,
        "WIDTH": dense.shape[1],
        "INTERCEPT": int(has_intercept),
    }


def count_programs(device: torch.device, tile_count: int, per_multiprocessor: int) -> int:
    """Return how many programs share `tile_count` row tiles."""
    multiprocessors = _CPU_MULTIPROCESSORS
    if device.type == "cuda":
        multiprocessors = torch.cuda.get_device_properties(device).multi_processor_count
    return max(min(tile_count, per_multiprocessor * multiprocessors), 1)


def launch_kernel(kernel: Any, grid: tuple[int, ...], **arguments: Any) -> None:
    """Launch on the device of `dense`, which need not be the current one."""
    with torch.cuda.device_of(arguments["dense"]):
        kernel[grid](**arguments, enable_fp_fusion=True)


@triton.jit
def get_tile_rows(tile: tl.tensor, row_count: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """Return the row numbers (ROWS,) of a tile, and the mask of those below `row_count`."""
    rows = tl.cast(tile, tl.int64) * ROWS + tl.arange(0, ROWS)
    return rows, rows < row_count


@triton.jit
def get_row_offsets(
    row_indices: tl.tensor,
    rows: tl.tensor,
    row_mask: tl.tensor,
    ROW_STRIDE: tl.constexpr,
) -> tl.tensor:
    """Return the offsets in X of `row_indices[rows]`, or of `rows` if `row_indices` is None."""
    if row_indices is not None:
        rows = tl.load(row_indices + rows, row_mask, 0)
    return rows * ROW_STRIDE


@triton.jit
def load_tile(
    dense: tl.tensor,
    row_offsets: tl.tensor,
    row_mask: tl.tensor,
    columns: tl.tensor,
    column_stride: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """Return entries of X in float64, and 0 outside it. Rows and columns are broadcast."""
    offsets = row_offsets + columns.to(tl.int64) * column_stride
    return tl.load(dense + offsets, row_mask & (columns < WIDTH), 0.0).to(tl.float64)


@triton.jit
def multiply_tile(
    dense: tl.tensor,
    shift: tl.tensor,
    row_offsets: tl.tensor,  # (rows,)
    row_mask: tl.tensor,
    column_stride: tl.tensor,
    coef: tl.tensor,  # (outputs,): pointers to each output's q contiguous coefficients
    output_mask: tl.tensor,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    CHUNK: tl.constexpr,
) -> tl.tensor:
    """Return the scores X @ W (rows, outputs), on tensor cores, CHUNK columns at a time."""
    scores = tl.zeros([row_offsets.shape[0], coef.shape[0]], tl.float64)
    for start in tl.range(0, WIDTH, CHUNK, num_stages=4):
        columns = start + tl.arange(0, CHUNK)
        column_mask = columns < WIDTH
        x = load_tile(
            dense, row_offsets[:, None], row_mask[:, None], columns[None, :], column_stride, WIDTH
        )
        x -= tl.load(shift + columns, column_mask, 0.0)[None, :]
        coef_mask = column_mask[:, None] & output_mask[None, :]
        w = tl.load(coef[None, :] + INTERCEPT + columns[:, None], coef_mask, 0.0)
        scores = tl.dot(x, w, scores, out_dtype=tl.float64)
    if INTERCEPT:
        scores += tl.load(coef, output_mask, 0.0)[None, :]
    return scores
