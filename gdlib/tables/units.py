"""The unit of independence: a row, a set of duplicated rows, or a subject's rows.

Splits and folds keep each unit whole, and the term search and the intervals count units as
independent. Frequency weights are expanded before this, so each count is a row.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from gdlib.params import DatasetParams
from gdlib.tables.cells import arrow
from gdlib.tables.groups import GroupEncoder
from gdlib.tables.plan import Plan
from gdlib.tables.roles import RowRoles
from gdlib.tables.splitting import UNUSED
from gdlib.tables.store import Units
from gdlib.tables.subjects import MIN_UNITS, detect_subjects, has_duplicates
from gdlib.tables.ties import RowSample, hash_keys

_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_CELLS = 30_000, 1000, 1_000_000


def sample_rows(rows: RowRoles, names: Sequence[str], params: DatasetParams) -> RowSample:
    """The usable rows among a random sample, the same on every run."""
    plan, row_count = rows.plan, len(rows.y)
    size = min(max(_MAX_SAMPLE_CELLS // len(names), _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS, row_count)
    indices = np.random.default_rng(0).choice(row_count, size, replace=False)
    indices = indices[rows.parts[indices] != UNUSED]
    file_rows, positions = np.unique(rows.get_file_rows(indices), return_inverse=True)
    values = np.hstack(list(_read_columns(plan, names, params, file_rows)))[:, positions]
    types = {name: plan.types.get(name, "category") for name in names}
    has_labels = plan.target.has_labels
    return RowSample(list(names), types, values, rows.y[indices], has_labels, size / row_count)


def _read_columns(
    plan: Plan, names: Sequence[str], params: DatasetParams, file_rows: np.ndarray | None = None
) -> Iterator[np.ndarray]:
    """(columns, rows) for each batch, of all rows or the sorted `file_rows`. Text becomes codes."""
    encoders = {name: GroupEncoder(params.missing) for name in names if name not in plan.readings}

    def read_column(
        name: str, column: pa.Array, start: int, taken: np.ndarray | None
    ) -> np.ndarray:
        with plan.scan.source.naming_the_cell(name, start):
            if name in encoders:
                return encoders[name].encode(column if taken is None else column.take(arrow(taken)))
            # The whole batch is read, since an error must give the line of its cell.
            values = plan.readings[name].read(plan.types[name], column, params.missing)
            return values if taken is None else values[taken]

    stop = 0
    for batch in plan.scan.batches(names, plan.readings):
        start, stop, taken = stop, stop + len(batch), None
        if file_rows is not None:
            taken = file_rows[slice(*file_rows.searchsorted([start, stop]))] - start
        if taken is None or len(taken):
            yield np.array([read_column(name, batch[name], start, taken) for name in names])


def encode_keys(rows: RowRoles, names: Sequence[str], params: DatasetParams) -> np.ndarray:
    """A code for each row's values in `names`, in order of first appearance."""
    parts, start = [], 0
    for values in _read_columns(rows.plan, names, params):
        parts.append(hash_keys(values, start))
        start += values.shape[1]
    hashes = np.concatenate(parts)[rows.get_file_rows(slice(None))]
    return np.from_dlpack(arrow(hashes).dictionary_encode().indices)


def assign_units(rows: RowRoles, params: DatasetParams) -> Units | None:
    """Sets the rows' `group` and `copies` values. None if every row is independent."""
    plan, features = rows.plan, list(rows.plan.features)
    if "group" in plan.roles:
        return _count_units(rows, Units(kind="subjects", columns=[plan.roles["group"]]))
    if params.group == "none" or not features:
        return None
    sample = sample_rows(rows, [*features, *plan.identifiers], params)
    if len(sample) <= MIN_UNITS:
        return None
    units, is_used = None, rows.parts != UNUSED
    if has_duplicates(feature_sample := sample.select(features)):
        units = Units(kind="duplicates", is_detected=True)
        codes = rows.values["group"] = encode_keys(rows, features, params)
        rows.values["copies"] = np.bincount(codes, is_used).clip(1)[codes]
        sample = sample.take(np.sort(np.unique(feature_sample.row_cells, return_index=True)[1]))
    # A split by time tests on the future, in which known subjects do return.
    if not (params.time or params.split == "time") and (subjects := detect_subjects(sample)):
        units = Units(kind="subjects", columns=subjects.columns, is_detected=True)
        rows.values["group"] = encode_keys(rows, subjects.columns, params)
        if subjects.is_identifier:
            plan.exclude_identifier(subjects.columns[0])
    return units and _count_units(rows, units)


def assign_test_units(rows: RowRoles, units: Units, params: DatasetParams, first_code: int) -> None:
    """For a separate test file. If it lacks the units' columns, each row is a unit."""
    plan = rows.plan
    names = [plan.scan.source.find(name) for name in units.columns] or list(plan.features)
    codes = np.arange(len(rows.y))
    if None not in names:
        codes = encode_keys(rows, list(map(str, names)), params)
    rows.values["group"] = first_code + codes
    if units.has_copies:
        rows.values["copies"] = np.ones(len(codes))


def _count_units(rows: RowRoles, units: Units) -> Units:
    sizes = np.bincount(rows.values["group"][rows.parts != UNUSED].astype(np.int64))
    units.count, units.row_count = int(np.count_nonzero(sizes)), int(sizes.sum())
    units.has_copies = "copies" in rows.values
    return units
