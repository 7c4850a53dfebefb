"""Routes work on dense rows in GPU memory to the Triton kernels.

Each kernel is first checked against plain torch on the first rows of the same X, so the check runs
the same compiled code as the full pass.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data.block import Block, mirror
from gdlib.core.data.design import Design
from gdlib.core.data.rows import ALONE, Rows
from gdlib.core.fast.layout import formulas_of
from gdlib.core.losses.base import Loss

PROBE_ROWS = 4099  # several tiles for each kernel, and a partial one
MAX_GRAM_WIDTH = 256  # for a wider X, cuBLAS repays the float64 copy
_BLOCK_CELLS = 1 << 26  # values that the caller makes from one block

Gradient = Callable[[Rows, Loss, Tensor], tuple[Tensor, Tensor]]


def describe_design(design: Design) -> dict[str, Any]:
    """Return the kernel arguments for `design`."""
    return fast.gpu.tiles.describe_matrix(design.dense, design.shift, design.intercept)


def get_kernel_variant(design: Design) -> Hashable:
    """Return the properties of `design` that the kernels are compiled for."""
    dense = design.dense
    row_stride, column_stride = dense.stride()
    strides = row_stride, column_stride == 1, column_stride % 16 == 0
    is_aligned = dense.data_ptr() % 16 == 0
    return design.device, dense.dtype, dense.shape[1], design.intercept, strides, is_aligned


def compute_loss_and_gradient(
    rows: Rows, loss: Loss, coef: Tensor, compute_plain: Gradient
) -> tuple[Tensor, Tensor] | None:
    """Return this rank's summed loss (B,) and gradient (B, k, q) from one kernel.

    Return None if no kernel takes this loss and shape, or if it disagrees with `compute_plain`.
    """
    width, limits = rows.design.dense.shape[1], fast.gpu.batched_gradient
    if not (loss.is_coupled or formulas_of(loss)):
        return None
    if rows.folds is None and loss.outputs == 1:
        if width > fast.gpu.gradient.MAX_WIDTH:
            return None
    elif width > limits.MAX_WIDTH or loss.outputs > limits.MAX_OUTPUTS:
        return None

    def run_probe(compute: Gradient) -> tuple[Tensor, Tensor]:
        probe = _get_first_rows(rows)
        # Scores of at most 1 in magnitude, whatever the columns' scales.
        probe_coef = _make_probe_values(coef) / (coef.shape[-1] * (1 + probe.reach))
        return compute(probe, loss, probe_coef)

    options = (loss.value, loss.outputs, rows.weights is None, rows.folds is None)
    is_verified = fast.gpu.verification.verify_fast_path(
        "gradient kernel",
        (get_kernel_variant(rows.design), options),
        lambda: run_probe(_run_gradient_kernel),
        lambda: run_probe(compute_plain),
    )
    return _run_gradient_kernel(rows, loss, coef) if is_verified else None


def _run_gradient_kernel(rows: Rows, loss: Loss, coef: Tensor) -> tuple[Tensor, Tensor]:
    matrix, y = describe_design(rows.design), rows.y.contiguous()
    weights = None if rows.weights is None else rows.weights.contiguous()
    if rows.folds is None and loss.outputs == 1:
        return fast.gpu.gradient.compute_gradient(matrix, y, weights, loss, coef)
    folds = None
    if rows.folds is not None:
        folds = rows.folds.cell.contiguous(), rows.folds.train.contiguous()
    return fast.gpu.batched_gradient.compute_gradients(matrix, y, weights, folds, loss, coef)


def _get_first_rows(rows: Rows) -> Rows:
    """Return a view of this rank's first PROBE_ROWS rows, which `sums.py` handles in torch."""
    design = replace(rows.design, dense=rows.design.dense[:PROBE_ROWS], supports_triton=False)
    weights = None if rows.weights is None else rows.weights[:PROBE_ROWS]
    folds = None if rows.folds is None else replace(rows.folds, cell=rows.folds.cell[:PROBE_ROWS])
    return Rows(design, rows.y[:PROBE_ROWS], weights, folds, ALONE)


def _make_probe_values(like: Tensor) -> Tensor:
    """Return distinct, reproducible values in [-1, 1], with the shape of `like`."""
    return torch.arange(1, like.numel() + 1, device=like.device).double().sin().view(like.shape)


def iter_blocks(
    design: Design,
    dtype: torch.dtype = torch.float64,
    row_cells: int = 0,
    only: Tensor | None = None,
    for_products: bool = False,
) -> Iterator[tuple[slice | Tensor, Block]]:
    """`Design.blocks`, for a caller that needs only X W, Xᵀ R and Xᵀ D X of each block."""
    if not design.uses_triton or dtype != torch.float64:
        yield from design.blocks(dtype, row_cells, only, for_products)
        return
    row_count = len(design if only is None else only)
    block_rows = max(_BLOCK_CELLS // max(row_cells, 1) // 16, 1) * 16  # keeps slices aligned
    for start in range(0, row_count, block_rows):
        span = slice(start, min(start + block_rows, row_count))
        placeholder = design.shift.new_empty(span.stop - start, 0)
        if only is None:
            source = replace(design, dense=design.dense[span])
            yield span, FusedBlock(placeholder, None, source=source, row_indices=None)
        else:
            yield only[span], FusedBlock(placeholder, None, source=design, row_indices=only[span])


@dataclass(frozen=True, kw_only=True)
class FusedBlock(Block):
    """Rows whose products read the stored X directly. `dense` has their count and no columns."""

    source: Design
    row_indices: Tensor | None  # None for all rows of `source`

    def __matmul__(self, coefficients: Tensor) -> Tensor:
        multiply = fast.gpu.products.multiply
        return self._compute_product("score kernel", multiply, _multiply, coefficients, False)

    def add_transposed_times(self, out: Tensor, matrix: Tensor, power: int = 1) -> None:
        assert power == 1
        multiply = fast.gpu.products.multiply_transposed
        out += self._compute_product("product kernel", multiply, _multiply_transposed, matrix, True)

    def add_gram(self, out: Tensor, weights: Tensor | None) -> None:
        if self.source.dense.shape[1] > MAX_GRAM_WIDTH:
            out += _compute_gram(self, weights)
        else:
            compute = fast.gpu.products.compute_gram
            out += self._compute_product("Gram kernel", compute, _compute_gram, weights, True)

    def iter_plain_blocks(self) -> Iterator[tuple[slice, Block]]:
        """Yield materialized blocks, each with its range among these rows."""
        start = 0
        for _, block in self.source.blocks(only=self.row_indices):
            yield slice(start, start + len(block.dense)), block
            start += len(block.dense)

    def _compute_product(
        self,
        name: str,
        run_kernel: Callable[..., Tensor],
        run_plain: Callable[..., Tensor],
        operand: Tensor | None,
        is_operand_by_row: bool,
    ) -> Tensor:
        def get_probe() -> tuple[FusedBlock, Tensor | None]:
            if operand is None:
                return self._get_first_rows(), None
            values = _make_probe_values(operand[:PROBE_ROWS] if is_operand_by_row else operand)
            return self._get_first_rows(), values

        def run_fast(block: FusedBlock, values: Tensor | None) -> Tensor:
            return run_kernel(describe_design(block.source), block.row_indices, values)

        options = (self.row_indices is None, None if operand is None else operand.shape[1])
        is_verified = fast.gpu.verification.verify_fast_path(
            name,
            (get_kernel_variant(self.source), options),
            lambda: [run_fast(*get_probe())],
            lambda: [run_plain(*get_probe())],
        )
        return (run_fast if is_verified else run_plain)(self, operand)

    def _get_first_rows(self) -> "FusedBlock":
        probe = replace(self, dense=self.dense[:PROBE_ROWS])
        if self.row_indices is not None:
            return replace(probe, row_indices=self.row_indices[:PROBE_ROWS])
        return replace(probe, source=replace(self.source, dense=self.source.dense[:PROBE_ROWS]))


def _multiply(fused: FusedBlock, coef: Tensor) -> Tensor:
    return torch.cat([block @ coef for _, block in fused.iter_plain_blocks()])


def _multiply_transposed(fused: FusedBlock, matrix: Tensor) -> Tensor:
    total = matrix.new_zeros(fused.source.width, matrix.shape[1])
    for span, block in fused.iter_plain_blocks():
        block.add_transposed_times(total, matrix[span])
    return total


def _compute_gram(fused: FusedBlock, weights: Tensor | None) -> Tensor:
    width = fused.source.width
    total = fused.dense.new_zeros(1 if weights is None else weights.shape[1], width, width)
    for span, block in fused.iter_plain_blocks():
        block.add_gram(total, None if weights is None else weights[span])
    return mirror(total)
