"""The design matrix X as stored: in memory, mapped from disk, or on a GPU. It is never modified."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data.block import Block
from gdlib.core.data.grids import GridBlock, Grids
from gdlib.core.data.sparse import Sparse
from gdlib.core.devices import free_bytes, large_empty, move

_GRID_BLOCK_CELLS = 1 << 22
_WORTH_THREADS = 1 << 15  # entries
_MIN_TRITON_ENTRIES = 500_000  # a smaller X does not repay compiling the kernels
_BLOCK_CELLS = {"cpu": 1 << 18, "cuda": 1 << 25}  # fits the cache; keeps the card busy


@dataclass(frozen=True)
class Design:
    """Stands for the matrix [ones, dense - shift, sparse], which only blocks ever spell out.

    The intercept absorbs any shift, so a rough centre will do. Subtracting it in float64,
    before any cast or product, is what keeps a column such as 1.7e9 + 0..999 accurate.
    """

    dense: Tensor  # (n, d), float32 or float64, with any strides
    sparse: Sparse | None
    intercept: bool
    shift: Tensor  # (d,) float64, on the device that does the arithmetic
    # Whether to use the Numba loops. Loading them takes longer than one small fit does in torch.
    compiled: bool = False
    sparse_shift: Tensor | None = None  # what has already been taken from the values of `sparse`
    grids: Grids | None = None  # if set, `dense` holds positions on these, which give the columns
    supports_triton: bool = False  # whether `device` can run the Triton kernels

    def __len__(self) -> int:
        return self.dense.shape[0]

    @property
    def device(self) -> torch.device:
        return self.shift.device

    @property
    def dense_width(self) -> int:
        return self.intercept + len(self.shift)

    @property
    def width(self) -> int:
        return self.dense_width + (0 if self.sparse is None else self.sparse.width)

    @property
    def entries(self) -> int:
        """How many numbers one pass multiplies."""
        sparse = 0 if self.sparse is None else len(self.sparse.columns)
        return len(self) * self.dense_width + sparse

    @property
    def is_dense_on_device(self) -> bool:
        """Whether X is a dense matrix in the memory of `device`, as the GPU's fast paths need."""
        is_dense = self.sparse is None and self.grids is None and self.dense.numel() > 0
        return is_dense and self.dense.device == self.device

    @property
    def uses_triton(self) -> bool:
        is_large = self.dense.numel() >= _MIN_TRITON_ENTRIES
        return self.supports_triton and is_large and self.is_dense_on_device

    @property
    def centres(self) -> Tensor:
        """What has been subtracted from the first so many columns."""
        if self.sparse_shift is None:
            return self.shift
        return torch.cat([self.shift, self.sparse_shift])

    def resident(self) -> "Design":
        """The same design on its GPU if it fits there; if not, blocks go over as they are used."""
        needed = self.dense.nbytes + 12 * (self.entries - len(self) * self.dense_width)
        must_move = self.device.type == "cuda" and self.dense.is_cpu
        if must_move and needed > free_bytes(self.device) / 2:
            return self
        sparse = None if self.sparse is None else self.sparse.to(self.device)
        return replace(self, dense=move(self.dense, self.device), sparse=sparse)

    def take(self, rows: Tensor) -> "Design":
        rows = rows.to(self.dense.device)
        dense = large_empty((len(rows), self.dense.shape[1]), self.dense.dtype, self.dense.device)
        torch.index_select(self.dense, 0, rows, out=dense)
        sparse = None if self.sparse is None else self.sparse.take(rows)
        return replace(self, dense=dense, sparse=sparse)

    def block(self) -> Block:
        """Every row, as one block."""
        return self._filled(
            self._buffer(len(self), torch.float64), slice(0, len(self)), self.sparse
        )

    def block_rows(self, row_cells: int = 0) -> int:
        per_row = max(self.entries // max(len(self), 1), row_cells, 1)
        enough_for_products = min(1024, (1 << 22) // per_row)
        return max(_BLOCK_CELLS[self.device.type] // per_row, enough_for_products, 1)

    def blocks(
        self,
        dtype: torch.dtype = torch.float64,
        row_cells: int = 0,
        only: Tensor | None = None,
        for_products: bool = False,
    ) -> Iterator[tuple[slice | Tensor, Block]]:
        """All rows in order, or `only` these. A block is good until the next one is asked for.

        `row_cells` is how many numbers the caller will make of each row. A caller that asks only
        `for_products` X W and Xᵀ R spares grids being spelt out.
        """
        if for_products and self.grids is not None:
            yield from self._grid_blocks(self.grids, row_cells)
            return
        count, size = len(self if only is None else only), self.block_rows(row_cells)
        if only is None and 0 < count <= size and dtype == torch.float64:
            yield slice(0, count), self._whole
            return
        buffer = self._buffer(min(count, size), dtype)
        if only is not None:
            stored = only.to(self.dense.device)
            for start in range(0, count, size):
                rows = stored[start : start + size]
                sparse = None if self.sparse is None else self.sparse.take(rows)
                yield only[start : start + size], self._filled(buffer[: len(rows)], rows, sparse)
            return
        if self.sparse is not None:  # one trip to the host for all blocks
            cuts = [*self.sparse.starts[:-1:size].tolist(), len(self.sparse.columns)]
        for number, start in enumerate(range(0, count, size)):
            span, sparse = slice(start, min(start + size, count)), None
            if self.sparse is not None:
                sparse = self.sparse.between(span, slice(cuts[number], cuts[number + 1]))
            yield span, self._filled(buffer[: span.stop - start], span, sparse)

    def _grid_blocks(self, grids: Grids, row_cells: int) -> Iterator[tuple[slice, Block]]:
        size = max(_GRID_BLOCK_CELLS // max(4 * len(grids.layout), row_cells), 1)
        for start in range(0, len(self), size):
            span, sparse = slice(start, min(start + size, len(self))), None
            if self.sparse is not None:
                entries = slice(*self.sparse.starts[[span.start, span.stop]].tolist())
                sparse = self.sparse.between(span, entries).to(self.device)
            # Each axis in one piece, as the loops read it.
            positions = move(self.dense[span], self.device).T.contiguous().T
            ones = torch.ones_like(positions[:, :1])
            yield span, GridBlock(ones, sparse, self.compiled, grids=grids, positions=positions)

    @cached_property
    def _whole(self) -> Block:
        return self.block()

    def _buffer(self, rows: int, dtype: torch.dtype) -> Tensor:
        buffer = large_empty((rows, self.dense_width), dtype, self.device)
        buffer[:, : int(self.intercept)] = 1
        return buffer

    def _filled(self, out: Tensor, rows: slice | Tensor, sparse: Sparse | None) -> Block:
        if self.grids is not None:
            self.grids.fill(out[:, 1:], move(self.dense[rows], self.device), self.compiled)
        elif self.compiled and out.numel() >= _WORTH_THREADS:
            if isinstance(rows, slice):
                rows = torch.arange(rows.start, rows.stop, device=out.device)
            fast.cpu.centre(out, self.dense, rows, self.shift)
        else:
            torch.sub(
                move(self.dense[rows], self.device), self.shift, out=out[:, int(self.intercept) :]
            )
        return Block(out, None if sparse is None else sparse.to(self.device), self.compiled)

    def unshifted(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Coefficients (..., q) as weights (..., p) and intercepts (...) for the stored columns."""
        if not self.intercept:
            return coefficients, torch.zeros_like(coefficients[..., 0])
        absorbed = coefficients[..., 1 : 1 + len(self.centres)] @ self.centres
        return coefficients[..., 1:], coefficients[..., 0] - absorbed
