"""Training rows: X with its targets, weights and folds, or one rank's share of them."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from gdlib.core.data.design import Design
from gdlib.core.data.grids import Grids
from gdlib.core.data.sparse import Sparse
from gdlib.core.devices import CPU, as_tensor, move, sums_by, supports_triton, within_gpu_memory
from gdlib.core.fast.layout import Table

Made = TypeVar("Made")
Array = np.ndarray | Tensor
LARGE = 2_000_000  # entries of X: below this, a pass costs little more than the calls that make it
_SHIFT_CELLS, _SUMMED_ROWS = 1 << 16, 1 << 22
# The shift lies within the middle of this many rows, so that a few outliers cannot draw it away.
_BOUNDING_ROWS, _OUTLYING_ROWS = 15, 3


@dataclass(frozen=True)
class Ranks:
    """The processes that share the rows. `total` adds a tensor up over all of them."""

    count: int = 1
    index: int = 0
    total: Callable[[Tensor], Tensor] = lambda tensor: tensor
    on_this_machine: int = 1

    def gathered(self, tensor: Tensor) -> Tensor:
        """Every rank's tensor, stacked."""
        stack = tensor.new_zeros(self.count, *tensor.shape)
        stack[self.index] = tensor
        return self.total(stack)

    def from_first(self, make: Callable[[], Made]) -> Made:
        """What the first rank makes, on every rank. Their own results could differ by rounding."""
        if self.count == 1:
            return make()
        content = b"" if self.index else pickle.dumps(make())
        shared = torch.zeros(int(self.total(torch.tensor(len(content)))), dtype=torch.uint8)
        shared.numpy()[: len(content)] = np.frombuffer(content, np.uint8)
        return pickle.loads(self.total(shared).numpy().tobytes())

    def largest(self, sizes: Tensor) -> float:
        """Over all ranks; 0 if none has any."""
        own = sizes.max() if len(sizes) else sizes.new_zeros(())
        return float(own if self.count == 1 else self.gathered(own).max())


ALONE = Ranks()


@dataclass(frozen=True)
class Folds:
    """B problems over the same rows. Rows that all problems treat alike form a cell."""

    cell: Tensor  # (n,) int32
    train: Tensor  # (cells, B) float64: how many times each problem trains on the cell's rows
    test: Tensor  # (cells, B) float64: likewise, scores on them


@dataclass(frozen=True)
class Rows:
    design: Design
    y: Tensor  # (n, t) float64
    weights: Tensor | None = None  # (n,) float64
    folds: Folds | None = None
    ranks: Ranks = ALONE

    @property
    def problems(self) -> int:
        return 1 if self.folds is None else self.folds.train.shape[1]

    @property
    def counts(self) -> Tensor:
        """The weights as (n, 1), or ones."""
        return torch.ones_like(self.y[:, :1]) if self.weights is None else self.weights[:, None]

    @cached_property
    def size(self) -> tuple[int, int]:
        """Rows and entries over all ranks. Every rank must base its choices on these alone."""
        local = (len(self.design), self.design.entries)
        if self.ranks.count == 1:
            return local
        rows, entries = self.ranks.total(torch.tensor(local, device=self.y.device)).tolist()
        return rows, entries

    @cached_property
    def total_weight(self) -> Tensor:
        """(B,)"""
        if self.folds is not None:
            return self.ranks.total(self.cell_weights() @ self.folds.train)
        if self.weights is not None:
            return self.ranks.total(self.weights.sum()[None])
        return self.y.new_full((1,), self.size[0])

    @cached_property
    def exclusive_columns(self) -> range:
        """The longest run of sparse columns of which no row has two, as with one category."""
        assert self.design.sparse is not None
        nexts = self.ranks.gathered(self.design.sparse.next_in_a_row().to(self.y)).amin(0).cpu()
        lengths = nexts.flip(0).cummin(0).values.flip(0) - torch.arange(len(nexts), device="cpu")
        start = self.design.dense_width + int(lengths.argmax())
        return range(start, start + int(lengths.max()))

    @cached_property
    def reach(self) -> Tensor:
        """The largest size of each column, (q,), in any row."""
        design = self.design
        reach = design.shift.new_ones(design.width)
        numbers = reach[int(design.intercept) : design.dense_width].zero_()
        if design.grids is not None:
            numbers.copy_(design.grids.reach)
        elif design.dense.numel():
            for end in (design.dense.amin(0), design.dense.amax(0)):
                torch.maximum(numbers, (end.to(reach) - design.shift).abs(), out=numbers)
        if design.sparse is not None and design.sparse.values is not None:
            reach[design.dense_width :] = design.sparse.column_maxima().to(reach)
        return self.ranks.gathered(reach).amax(0)

    @cached_property
    def largest_test_share(self) -> float:
        """About the most that one row counts for in a fold's score."""
        heaviest = 1.0 if self.weights is None else self.ranks.largest(self.weights)
        return min(heaviest * self.problems / float(self.total_weight.mean()), 1.0)

    @cached_property
    def typical_target(self) -> Tensor:
        """(t,)"""
        return self._rough_median(self.y[_spaced(len(self.y), self.weights, _BOUNDING_ROWS)])

    @cached_property
    def typical_target_square(self) -> Tensor:
        """A median squared deviation of y, summed over the targets; never lost in y's rounding."""
        y, middle = self.y[_spaced(len(self.y), self.weights, _BOUNDING_ROWS)], self.typical_target
        return (self._rough_median((y - middle).square()) + 1e-12 * middle.square()).sum()

    def _rough_median(self, values: Tensor) -> Tensor:
        """Of each column, averaged over the ranks."""
        middle = values.sort(0).values[len(values) // 2 :][:1].sum(0)
        return self.ranks.total(middle) / self.ranks.count

    @cached_property
    def table(self) -> Table:
        """As arrays, for the Numba kernels."""
        design, none, folds = self.design, self.y.new_empty(0), self.folds
        parts = [
            design.dense,
            design.shift[None],
            *((none.long(), none.int(), none) if design.sparse is None else design.sparse.parts),
            self.y,
            none if self.weights is None else self.weights,
            *((none.int(), none.new_ones(1, 1)) if folds is None else (folds.cell, folds.train)),
        ]
        dense, shift, *rest = parts
        arrays = (part.contiguous().numpy() for part in rest)
        return Table(dense.numpy(), shift.numpy(), int(design.intercept), *arrays)

    def cell_weights(self) -> Tensor:
        """This rank's total weight in each cell."""
        assert self.folds is not None
        return sums_by(self.folds.cell, self.weights, len(self.folds.train))

    def weights_of(self, rows: slice | Tensor) -> Tensor | None:
        """How much these rows count in each problem, (rows, B); None where all count once."""
        own = None if self.weights is None else self.weights[rows, None]
        if self.folds is None:
            return own
        in_fold = self.folds.train.index_select(0, self.folds.cell[rows])
        return in_fold if own is None else in_fold * own

    def take(self, rows: Tensor) -> "Rows":
        """These rows of this rank, copied."""
        here = rows.to(self.y.device)
        weights = None if self.weights is None else self.weights[here]
        folds = None if self.folds is None else replace(self.folds, cell=self.folds.cell[here])
        return replace(
            self, design=self.design.take(rows), y=self.y[here], weights=weights, folds=folds
        )

    def every(self, step: int) -> "Rows":
        """Evenly spaced rows of a dense X, weighted to stand for all. X is not copied."""
        y, folds = self.y[::step], self.folds
        weights = torch.ones_like(y[:, 0]) if self.weights is None else self.weights[::step]
        return replace(
            self,
            design=replace(self.design, dense=self.design.dense[::step]),
            y=y,
            weights=step * weights,
            folds=None if folds is None else replace(folds, cell=folds.cell[::step]),
        )

    def pooled(self) -> "Rows":
        """The folds' mean, as one problem."""
        assert self.folds is not None
        return replace(self, folds=replace(self.folds, train=self.folds.train.mean(1, True)))

    def without_folds(self) -> "Rows":
        return replace(self, folds=None)

    @within_gpu_memory()
    def with_folds(self, cell: Array, train: Array, test: Array) -> "Rows":
        device = self.y.device
        tables = (
            as_tensor(table).to(device, torch.float64).contiguous() for table in (train, test)
        )
        return replace(self, folds=Folds(move(as_tensor(cell), device).int(), *tables))


@within_gpu_memory()
def make_rows(
    dense: Array,
    y: Array,
    *,
    sparse: Sparse | None = None,
    weights: Array | None = None,
    intercept: bool = True,
    centre: bool = True,
    device: torch.device = CPU,
    ranks: Ranks = ALONE,
    always_compile: bool = False,
    grids: Grids | None = None,
) -> Rows:
    """Wrap the caller's arrays, copying a large X only to reach the GPU or a floating-point type.

    Centring changes no optimum, but it does change SGD's steps; so it can be turned off.
    `always_compile` says that many fits, or many classes, will make Numba pay even on few rows.
    With `grids`, `dense` holds positions on them, and there must be an intercept.
    """
    stored = as_tensor(dense)
    if stored.dtype not in (torch.float32, torch.float64):
        stored = stored.double()
    if stored.numel() < LARGE // 4:  # each type and layout would compile its own kernel
        stored = stored.double().contiguous()
    counts = None if weights is None else move(as_tensor(weights), device).double().contiguous()
    width = stored.shape[1] if grids is None else grids.width
    shift = torch.zeros(width, dtype=torch.float64, device=device)
    sparse_shift = None
    if intercept and centre and grids is None:
        shift = _rough_centre(stored, counts, shift, ranks)
        if sparse is not None and ranks.count == 1:
            sparse, sparse_shift = _with_full_columns_centred(sparse, counts, device)
    entries = stored.numel() + (0 if sparse is None else len(sparse.columns))
    worth_compiling = always_compile or entries >= LARGE // 4
    targets = move(as_tensor(y), device).double()
    compiled = device.type == "cpu" and worth_compiling
    design = Design(
        stored, sparse, intercept, shift, compiled, sparse_shift, grids, supports_triton(device)
    )
    return Rows(
        design.resident(),
        (targets[:, None] if targets.ndim == 1 else targets).contiguous(),
        counts,
        ranks=ranks,
    )


def _with_full_columns_centred(
    sparse: Sparse, weights: Tensor | None, device: torch.device
) -> tuple[Sparse, Tensor | None]:
    """Only a column with no zero can have a large offset, and centring it adds no entry."""
    if sparse.values is None:
        return sparse, None
    is_full = sparse.columns.bincount(minlength=sparse.width) == len(sparse)
    if not is_full.any():
        return sparse, None
    entries, values = is_full[sparse.columns], sparse.values.clone()
    full, shift = values[entries].view(len(sparse), -1), values.new_zeros(sparse.width)
    shift[is_full] = _rough_centre(full, weights, shift[is_full], ALONE)
    values[entries] = (full - shift[is_full]).flatten()
    return replace(sparse, values=values), shift.to(device)


def _spaced(count: int, weights: Tensor | None, wanted: int) -> slice | np.ndarray:
    """About that many rows, evenly spaced by weight."""
    if weights is None or not count:
        return slice(None, None, max(count // wanted, 1))
    step = 1 + count // _SUMMED_ROWS
    passed = weights[::step].cpu().numpy().cumsum()
    return step * passed.searchsorted((np.arange(wanted) + 0.5) * (passed[-1] / wanted))


def _rough_centre(dense: Tensor, weights: Tensor | None, zeros: Tensor, ranks: Ranks) -> Tensor:
    """Near each column's weighted mean. Far from most rows, it would cost them digits."""
    mean = zeros
    if dense.numel():
        wanted = max(_SHIFT_CELLS // dense.shape[1], _BOUNDING_ROWS)
        probe = dense[_spaced(len(dense), weights, wanted)].to(CPU, torch.float64)
        few = np.sort(probe.numpy()[:: max(len(probe) // _BOUNDING_ROWS, 1)], 0)
        outlying = min(_OUTLYING_ROWS, (len(few) - 1) // 2)
        centre = np.minimum(np.maximum(probe.mean(0).numpy(), few[outlying]), few[-1 - outlying])
        mean = torch.from_numpy(centre).to(zeros)
    if ranks.count == 1:
        return mean
    fullest = ranks.gathered(zeros.new_full((), len(dense))).argmax()
    return ranks.gathered(mean)[fullest]
