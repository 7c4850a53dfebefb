"""The summed loss and its gradient for several problems, targets or classes, on tensor cores.

A program takes a group of problems and holds their gradients in registers. It loads each row tile
for the scores and again for the gradient; the second load is served by the cache.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gdlib.core.fast.gpu.formulas import translate_formula
from gdlib.core.fast.gpu.tiles import (
    MIN_DOT_COLUMNS,
    MIN_DOT_SIZE,
    count_programs,
    get_tile_rows,
    launch_kernel,
    load_tile,
    multiply_tile,
)
from gdlib.core.losses.base import Loss

MAX_WIDTH, MAX_OUTPUTS = 256, 16  # larger gradients would spill registers
_CHUNK = 32
_PROGRAMS_PER_MULTIPROCESSOR = 12


def compute_gradients(
    matrix: dict[str, Any],
    y: Tensor,
    weights: Tensor | None,
    folds: tuple[Tensor, Tensor] | None,
    loss: Loss,
    coef: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the summed losses (B,) and their gradients (B, k, q), for `coef` (B, k, q).

    `folds` is each row's cell (n,) and each cell's weight in each problem (cells, B). A coupled
    `loss` is evaluated as softmax.
    """
    problem_count, output_count, width = coef.shape
    padded_outputs = triton.next_power_of_2(output_count)
    padded_width = max(triton.next_power_of_2(matrix["WIDTH"]), MIN_DOT_SIZE)
    group_size = max(MIN_DOT_COLUMNS // padded_outputs, 1)
    tile_rows, warp_count = _choose_tile(matrix, padded_width, padded_outputs)
    group_count, tile_count = triton.cdiv(problem_count, group_size), triton.cdiv(len(y), tile_rows)
    programs_per_group = triton.cdiv(_PROGRAMS_PER_MULTIPROCESSOR, group_count)
    program_count = count_programs(y.device, tile_count, programs_per_group)
    partials = coef.new_empty(program_count, problem_count, output_count, 1 + width)
    cells, cell_weights = folds or (None, None)
    launch_kernel(
        _batched_gradient_kernel,
        (group_count, program_count),
        **matrix,
        y=y,
        weights=weights,
        cells=cells,
        cell_weights=cell_weights,
        coef=coef.contiguous(),
        partials=partials,
        row_count=len(y),
        problem_count=problem_count,
        VALUE=None if loss.is_coupled else translate_formula(loss.value),
        DERIVATIVE=None if loss.is_coupled else translate_formula(loss.derivative),
        OUTPUTS=output_count,
        PADDED_OUTPUTS=padded_outputs,
        GROUP_SIZE=group_size,
        PADDED_WIDTH=padded_width,
        ROWS=tile_rows,
        CHUNK=min(_CHUNK, padded_width),
        num_warps=warp_count,
    )
    total = partials.sum(0)
    return total[..., 0].sum(1), total[..., 1:].contiguous()


def _choose_tile(matrix: dict[str, Any], padded_width: int, padded_outputs: int) -> tuple[int, int]:
    """Return the rows of a tile and the number of warps, such that no register spills."""
    if matrix["column_stride"] != 1:  # each column needs its own address register
        return 32, 8
    is_small = padded_width <= 128 and padded_outputs <= MIN_DOT_COLUMNS
    return (64 if is_small else 32), 4


@triton.jit
def _evaluate_softmax(
    scores: tl.tensor,  # (rows, problems * PADDED_CLASSES)
    labels: tl.tensor,  # (rows,)
    CLASSES: tl.constexpr,
    PADDED_CLASSES: tl.constexpr,
) -> tl.tuple:
    """Return the loss, in the column of the row's label, and the derivative; both as `scores`."""
    ROWS: tl.constexpr = scores.shape[0]
    COLUMNS: tl.constexpr = scores.shape[1]
    classes = tl.arange(0, PADDED_CLASSES)[None, None, :]
    is_label = labels[:, None, None] == classes
    z = tl.reshape(scores, [ROWS, COLUMNS // PADDED_CLASSES, PADDED_CLASSES])
    z = tl.where(classes < CLASSES, z, float("-inf"))
    z -= tl.max(z, 2, keep_dims=True)
    terms = tl.exp(z)
    total = tl.sum(terms, 2, keep_dims=True)
    # The sum of the other classes replaces 1 - p, which loses its digits as p approaches 1.
    others = tl.sum(tl.where(is_label, 0.0, terms), 2, keep_dims=True)
    value = tl.where(is_label, tl.log(total) - z, 0.0)
    derivative = tl.where(is_label, -others, terms) * (1 / total)
    return tl.reshape(value, [ROWS, COLUMNS]), tl.reshape(derivative, [ROWS, COLUMNS])


@triton.jit(do_not_specialize=["coef", "row_count", "problem_count"])
def _batched_gradient_kernel(
    dense: tl.tensor,
    shift: tl.tensor,
    column_stride: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,  # or None
    cells: tl.tensor,  # or None
    cell_weights: tl.tensor,
    coef: tl.tensor,  # (B, k, q)
    partials: tl.tensor,  # (programs, B, k, 1 + q): the loss, then the gradient
    row_count: tl.tensor,
    problem_count: tl.tensor,
    VALUE: tl.constexpr,  # None for softmax
    DERIVATIVE: tl.constexpr,
    ROW_STRIDE: tl.constexpr,
    WIDTH: tl.constexpr,
    INTERCEPT: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PADDED_OUTPUTS: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    LANES: tl.constexpr = GROUP_SIZE * PADDED_OUTPUTS  # a lane is one output of one problem
    problems = tl.program_id(0) * GROUP_SIZE + tl.arange(0, LANES) // PADDED_OUTPUTS
    outputs = tl.arange(0, LANES) % PADDED_OUTPUTS
    lanes = problems * OUTPUTS + outputs
    lane_mask = (problems < problem_count) & (outputs < OUTPUTS)
    lane_coef = coef + lanes * (INTERCEPT + WIDTH)
    columns = tl.arange(0, PADDED_WIDTH)[:, None]
    shifts = tl.load(shift + columns, columns < WIDTH, 0.0)
    gradient = tl.zeros([PADDED_WIDTH, LANES], tl.float64)
    values, derivatives = tl.zeros([ROWS, LANES], tl.float64), tl.zeros([ROWS, LANES], tl.float64)
    for tile in tl.range(tl.program_id(1), tl.cdiv(row_count, ROWS), tl.num_programs(1)):
        rows, row_mask = get_tile_rows(tile, row_count, ROWS)
        offsets = rows * ROW_STRIDE
        mask = row_mask[:, None] & lane_mask[None, :]
        weight = mask.to(tl.float64)
        if cells is not None:
            cell = tl.load(cells + rows, row_mask, 0)[:, None]
            weight = tl.load(cell_weights + cell * problem_count + problems[None, :], mask, 0.0)
        if weights is not None:
            weight *= tl.load(weights + rows, row_mask, 0.0)[:, None]
        scores = multiply_tile(
            dense,
            shift,
            offsets,
            row_mask,
            column_stride,
            lane_coef,
            lane_mask,
            WIDTH,
            INTERCEPT,
            CHUNK,
        )
        # A held-out row may have a score that overflows the loss, and 0 * inf is NaN.
        scores = tl.where(weight != 0, scores, 0.0)
        if VALUE is None:
            labels = tl.load(y + rows, row_mask, 0.0)
            value, derivative = _evaluate_softmax(scores, labels, OUTPUTS, PADDED_OUTPUTS)
        else:
            target = tl.load(y + rows[:, None] * OUTPUTS + outputs[None, :], mask, 1.0)
            value, derivative = VALUE(scores, target), DERIVATIVE(scores, target)
        derivative *= weight
        values += weight * value
        derivatives += derivative
        x = load_tile(dense, offsets[None, :], row_mask[None, :], columns, column_stride, WIDTH)
        gradient = tl.dot(x - shifts, derivative, gradient, out_dtype=tl.float64)
    out = partials + (tl.program_id(1) * problem_count * OUTPUTS + lanes) * (1 + INTERCEPT + WIDTH)
    tl.store(out, tl.sum(values, 0), lane_mask)
    if INTERCEPT:
        tl.store(out + 1, tl.sum(derivatives, 0), lane_mask)
    gradient_mask = (columns < WIDTH) & lane_mask[None, :]
    tl.store(out[None, :] + 1 + INTERCEPT + columns, gradient, gradient_mask)
