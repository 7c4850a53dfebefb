"""From a split table and its encoding to the core's `Rows`, in memory or mapped from disk."""

import numpy as np
import torch

from gdlib.console import progress
from gdlib.core.data.grids import Grids, layout_of
from gdlib.core.data.rows import Ranks, Rows, make_rows
from gdlib.core.data.sparse import Sparse
from gdlib.families.base import Family
from gdlib.tables.store import SplitTable, scratch_array
from gdlib.terms.basis import Basis
from gdlib.terms.encoding import Encoding

_ENTRY_BYTES, _ROW_BYTES = 8, 28  # a row also has its target, weight, fold and start
_SCORES_WORTH_COMPILING = 20_000


def rank_span(total: int, ranks: Ranks) -> tuple[int, int]:
    """Which of so many rows are this rank's."""
    return total * ranks.index // ranks.count, total * (ranks.index + 1) // ranks.count


def training_rows(
    table: SplitTable,
    encoding: Encoding,
    wanted: np.ndarray | Basis,
    *,
    family: Family,
    intercept: bool,
    centre: bool,
    device: torch.device,
    ranks: Ranks,
    memory: int,
    only: np.ndarray | None = None,
    compiled: bool = False,
) -> Rows:
    """This rank's share of the training rows (or of `only` these).

    `wanted` is which of the encoding's terms to use, or the basis of a model with curves.
    """
    info, whole, grids, axes = table.info, encoding, None, []
    if isinstance(wanted, Basis):
        encoding, axes = encoding.only(wanted.large), wanted.axes
        bases = [torch.from_numpy(each.matrix).to(device) for each in wanted.effects]
        grids = (
            Grids(layout_of(wanted.grids, [axis.size for axis in axes]), bases) if bases else None
        )
    free = np.ones(len(encoding.terms), bool) if isinstance(wanted, Basis) else wanted
    total = info.train_rows if only is None else len(only)
    start, stop = rank_span(total, ranks)
    count, weighted = stop - start, bool(info.weight or info.class_factors or info.exposure)
    on_disk = (
        count * (_ENTRY_BYTES * (encoding.row_entries + len(axes)) + _ROW_BYTES)
        > memory / 2 / ranks.on_this_machine
    )

    def array(*shape: int, dtype: type = np.float64) -> np.ndarray:
        most_bytes = 0 if on_disk else memory
        return scratch_array(shape, dtype, folder=table.folder.parent, most_bytes=most_bytes)

    dense, y = array(count, len(axes) + int(free[: encoding.dense_width].sum())), array(count)
    weights, fold = array(count if weighted else 0), array(count, dtype=np.int32)
    most = sum(part.most_entries(count, info.max_rare_rows) for part, _ in encoding.sparse_parts())
    starts = array(count + 1 if most else 1, dtype=np.int64)
    columns, values = array(most, dtype=np.int32), None  # values, once one is not 1
    row = starts[0] = longest = 0
    batches = (
        table.batches("train", start, stop)
        if only is None
        else table.taken("train", only[start:stop])
    )
    for batch in progress(batches, "Encoding", "batches"):
        span = slice(row, row := row + len(batch))
        numbers, found, _ = encoding.encode(batch.columns, len(batch), intercept, free)
        dense[span] = (
            np.array([a.positions(whole, batch.columns) for a in axes]).T if axes else numbers
        )
        (y[span], own_weights), fold[span] = table.outcomes(batch, family), batch.fold
        if weighted:
            weights[span] = own_weights
        if found:
            starts[span.start + 1 : span.stop + 1] = starts[span.start] + found.lengths.cumsum()
            entries = slice(starts[span.start], starts[span.stop])
            columns[entries], longest = found.columns, max(longest, int(found.lengths.max()))
            if values is None and (found.values != 1).any():
                values = array(most)
                values[: entries.start] = 1
            if values is not None:
                values[entries] = found.values

    sparse = None
    if width := int(free[encoding.dense_width :].sum()):
        stored = None if values is None else torch.from_numpy(values[: starts[-1]])
        used = torch.from_numpy(columns[: starts[-1]])
        sparse = Sparse(torch.from_numpy(starts), used, stored, width, longest)
    classes = len(info.labels or [])
    rows = make_rows(
        dense,
        y,
        sparse=sparse,
        weights=weights if weighted else None,
        intercept=intercept,
        centre=centre,
        device=device,
        ranks=ranks,
        always_compile=compiled or (classes > 2 and total * classes > _SCORES_WORTH_COMPILING),
        grids=grids,
    )
    return rows.with_folds(fold, *info.fold_tables)
