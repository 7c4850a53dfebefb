"""Sparse columns in compressed-row form. Category codes are the case where every value is 1."""

__lazy_modules__ = ["scipy.sparse"]

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gdlib.core.devices import move

_SCIPY_FROM = 5000  # entries
_TEMPORARY_CELLS = 1 << 24  # in the products that are made for each entry; under a GPU's block


@dataclass(frozen=True)
class Sparse:
    starts: Tensor  # (n + 1,) int64 from 0: row i owns entries starts[i]:starts[i + 1]
    columns: Tensor  # (entries,) int32, rising within a row
    values: Tensor | None  # (entries,) float64, or None for all ones
    width: int
    longest: int  # no row has more entries

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """For compiled code, where no values stand for all ones."""
        no_values = self.starts.new_empty(0, dtype=torch.float64)
        return self.starts, self.columns, no_values if self.values is None else self.values

    def to(self, device: torch.device) -> "Sparse":
        values = None if self.values is None else move(self.values, device)
        return Sparse(
            move(self.starts, device), move(self.columns, device), values, self.width, self.longest
        )

    def between(self, rows: slice, entries: slice) -> "Sparse":
        starts = self.starts[rows.start : rows.stop + 1] - entries.start
        return self._with_entries(starts, entries)

    def take(self, rows: Tensor) -> "Sparse":
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        offsets = (self.starts[rows] - starts[:-1]).repeat_interleave(lengths)
        return self._with_entries(starts, offsets + torch.arange(len(offsets), device=rows.device))

    def of_columns(self, wanted: Tensor) -> "Sparse":
        """`wanted` has a flag for each column."""
        wanted = wanted.to(self.columns.device)
        entries = wanted.index_select(0, self.columns).nonzero()[:, 0]
        some = self._with_entries(torch.searchsorted(entries, self.starts), entries)
        columns = (wanted.cumsum(0) - 1).int().index_select(0, some.columns)
        return replace(some, columns=columns, width=int(wanted.sum()))

    def _with_entries(self, starts: Tensor, entries: slice | Tensor) -> "Sparse":
        values = None if self.values is None else self.values[entries]
        return Sparse(starts, self.columns[entries], values, self.width, self.longest)

    @cached_property
    def _rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.columns))

    def _values(self, like: Tensor) -> Tensor:
        return like.new_ones(len(self.columns)) if self.values is None else self.values.to(like)

    def _suits_scipy(self, matrix: Tensor) -> bool:
        """On the CPU its products are several times faster than torch's."""
        return matrix.is_cpu and not matrix.requires_grad and len(self.columns) >= _SCIPY_FROM

    @cached_property
    def _scipy(self) -> Any:
        values = np.ones(len(self.columns)) if self.values is None else self.values.numpy()
        starts = self.starts.int() if len(self.columns) < 2**31 else self.starts
        return csr_array((values, self.columns.numpy(), starts.numpy()), (len(self), self.width))

    def times(self, matrix: Tensor) -> Tensor:
        """S @ matrix."""
        if self._suits_scipy(matrix):
            return torch.from_numpy(self._scipy @ matrix.numpy())
        return torch.nn.functional.embedding_bag(
            self.columns,
            matrix.contiguous(),
            self.starts.int(),
            mode="sum",
            per_sample_weights=None if self.values is None else self._values(matrix),
            include_last_offset=True,
        )

    def add_transposed_times(self, out: Tensor, matrix: Tensor, power: int = 1) -> None:
        """out += (S ** power)ᵀ @ matrix."""
        if self._suits_scipy(matrix):
            powered = self._scipy if power == 1 or self.values is None else self._scipy.power(power)
            out += torch.from_numpy(powered.T @ matrix.numpy())
            return
        size = max(_TEMPORARY_CELLS // max(matrix.shape[1], 1), 1)
        for entries in (slice(at, at + size) for at in range(0, len(self.columns), size)):
            terms = matrix.index_select(0, self._rows[entries])
            if self.values is not None:
                terms *= self.values[entries, None].to(matrix) ** power
            # Not index_add_, which on a GPU sums in another order each run.
            out.index_put_((self.columns[entries],), terms, accumulate=True)

    def add_gram(self, out: Tensor, dense: Tensor, weights: Tensor) -> None:
        """out (m, width, q) += Sᵀ diag(weights[:, j]) [dense, S], at least up to the diagonal."""
        most = max(_TEMPORARY_CELLS // max(len(self.columns), 1), 1)
        for grams, some in zip(out.split(most), weights.split(most, 1), strict=True):
            self._add_grams(grams, dense, some)

    def _add_grams(self, out: Tensor, dense: Tensor, weights: Tensor) -> None:
        left, columns, values = dense.shape[1], self.columns.long(), self._values(out)
        weighted = weights.to(out).index_select(0, self._rows) * values[:, None]  # (entries, m)
        for gram, column in zip(out, weights.T, strict=True):
            self.add_transposed_times(gram[:, :left], (dense * column[:, None]).to(out))
        # Each entry meets those before it in its row, one distance at a time.
        place = torch.arange(len(columns), device=out.device) - self.starts[self._rows]
        pairs = out[:, :, left:].permute(1, 2, 0)
        later = torch.arange(len(columns), device=out.device)
        for distance in range(self.longest):
            if out.is_cpu:  # a GPU would have to wait for the count of those that are left
                later = later[place[later] >= distance]
            earlier = (later - distance).clamp(min=0)
            partners = values[earlier] * (place[later] >= distance)
            pairs.index_put_(
                (columns[later], columns[earlier]),
                weighted[later] * partners[:, None],
                accumulate=True,
            )

    def add_cross(
        self, out: Tensor, weights: Tensor, dense: Tensor, other: "Sparse | None"
    ) -> None:
        """out (width, q) += Sᵀ diag(weights) [dense, other], if no row of S has two entries."""
        self.add_transposed_times(out[:, : dense.shape[1]], dense * weights[:, None])
        if other is not None:
            columns, values = self.starts.new_zeros(len(self)), torch.zeros_like(weights)
            columns[self._rows], values[self._rows] = self.columns.long(), self._values(out)
            places = columns[other._rows], other.columns.long() + dense.shape[1]
            out.index_put_(places, (values * weights)[other._rows] * other._values(out), True)

    def next_in_a_row(self) -> Tensor:
        """For each column, the first later one that shares a row with it; or else `width`."""
        found = self.starts.new_full((self.width,), self.width)
        for start in range(0, len(self.columns), _TEMPORARY_CELLS):
            own = self.columns[start : start + _TEMPORARY_CELLS + 1].long()
            later, ends = own[1:].clone(), self.starts - start - 1
            later[ends[(ends >= 0) & (ends < len(later))]] = self.width
            found.scatter_reduce_(0, own[:-1], later, "amin")
        return found

    def row_squares(self, like: Tensor) -> Tensor:
        squares = self._values(like) ** 2
        return like.new_zeros(len(self)).index_put_((self._rows,), squares, accumulate=True)

    def column_maxima(self) -> Tensor:
        """Of the values' sizes."""
        assert self.values is not None
        zeros = self.values.new_zeros(self.width)
        return zeros.scatter_reduce_(0, self.columns.long(), self.values.abs(), "amax")

    def densified(self, like: Tensor) -> Tensor:
        out = like.new_zeros(len(self), self.width)
        out[self._rows, self.columns] = self._values(like)
        return out
