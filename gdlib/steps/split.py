"""Read a table, decide what its columns are, and store its training and test rows."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gdlib.console import listed, quoted
from gdlib.files import write_text
from gdlib.params import DatasetParams
from gdlib.tables import roles, splitting, store, units, weights
from gdlib.tables.levels import as_number
from gdlib.tables.plan import Plan, plan_for_test_file, training_plan, unique_id
from gdlib.tables.readers import open_table
from gdlib.tables.reading import QuantityCells
from gdlib.tables.rounding import round_bounds
from gdlib.tables.store import Feature, Spelling, SplitTable, TableInfo
from gdlib.tables.targets import is_positive_by_count, reference_label
from gdlib.tables.writer import writing

# Shares of `memory`: for the table between its reads, and for an array with a value for each row.
_TABLE_SHARE, _ARRAY_SHARE = 1 / 4, 1 / 64
_FEWEST_FOR_CHANCE = 30  # rows of each class; fewer need a stratified split to reach both sides


def split(
    params: DatasetParams, folder: Path, memory: int, table: Any = None, finds_id: bool = False
) -> SplitTable:
    """`table`, such as a data frame, is read instead of `params.path` if it is given.

    With `finds_id`, a unique id decides the split, unless the settings ask for another kind.
    """
    source = open_table(params.path if table is None else table, params, [params.target])
    room = int(memory * _TABLE_SHARE)
    plan = training_plan(source, params, room)

    folder.mkdir(parents=True, exist_ok=True)
    empty = partial(store.scratch_array, folder=folder, most_bytes=int(memory * _ARRAY_SHARE))
    is_open = params.split == "auto" and not (params.id or params.group_column or params.time)
    if found := finds_id and is_open and not params.test_path and unique_id(plan):
        plan.roles["id"] = found
    rows = roles.read_roles(plan, params, empty)
    if found and roles.fewest_of_a_class(rows) < _FEWEST_FOR_CHANCE:
        del plan.roles["id"], rows.values["id"]
    lowest = [roles.lowest_target(rows)]
    weight_type = weights.infer_weight_type(rows, params)
    if plan.target.is_proportion:
        weights.expand_proportions(rows)
    if weight_type == "frequency":
        weights.expand_frequencies(rows)
    found_units = units.assign_units(rows, params)
    kind = roles.assign(rows, params, found_units, empty)
    weights.merge_copies(rows)
    rows_per_observation = weights.count_rows_per_observation(rows, weight_type)
    target_cells, weight_cells = _cells(rows, "target"), _cells(rows, "weight")
    id_column = plan.roles.get("id") if kind != "time" and params.split != "stratified" else None
    if labels := roles.training_labels(rows, params):
        roles.recode(rows, labels)
    class_count = len(labels or [])
    time_folds = roles.assign_time_folds(rows, params, class_count) if kind == "time" else None
    fold_count = time_folds or params.folds
    counts, class_totals = roles.training_counts(rows, params.folds, class_count)
    by_label = dict(zip(labels, class_totals.tolist(), strict=True)) if labels else {}

    dropped, notices = rows.dropped, [*source.notices, *_target_notices(plan)]
    if kind == "time" and not time_folds:
        notices.append("The training rows span too few periods for folds by time: they are random.")
    if params.id and not id_column:
        notices.append(f"The split is {kind}, so `id` does not keep a row on its side of it.")
    with writing(folder, rows) as writer:
        ranges = writer.write(rows, params)
        if params.test_path is not None:
            source = open_table(params.test_path, params, [params.target, *plan.features])
            tested = plan_for_test_file(
                source, plan, ranges, params, room, found_units.columns if found_units else []
            )
            rows = roles.read_roles(tested, params, empty)
            lowest.append(roles.lowest_target(rows))
            if plan.target.is_proportion:
                weights.expand_proportions(rows)
            if found_units:
                units.assign_test_units(rows, found_units, params, first_code=plan.scan.rows)
            if labels:
                roles.recode(rows, labels)
            writer.write(rows, params)
            dropped, notices = dropped + rows.dropped, notices + source.notices

    info = TableInfo(
        target=plan.roles["target"],
        lowest_target=min(filter(None, lowest), key=lambda each: each.value, default=None),
        exposure=plan.roles.get("exposure"),
        labels=labels,
        features=[_as_read(plan, name) for name in plan.features],
        left_out=plan.left_out,
        spelling=Spelling(
            missing=params.missing,
            labels=_labels_as_given(plan, labels),
            headers=_get_raw_headers(plan),
        ),
        split=kind,
        has_test_file=params.test_path is not None,
        train_rows=writer.rows["train"],
        test_rows=writer.rows["test"],
        dropped_rows=dropped,
        notices=notices,
        train_weight=class_totals.sum(),
        test_weight=_sum_test_weights(rows),
        class_factors=(class_totals.mean() / class_totals).tolist()
        if params.class_weight
        else None,
        reference_label=reference_label(by_label, plan.target_params),
        target_cells=target_cells,
        relabel=params.relabel,
        weight=weight_cells,
        weight_type=weight_type,
        units=found_units,
        is_binomial=plan.target.is_proportion,
        is_positive_by_count=is_positive_by_count(labels, params),
        time=plan.roles.get("time"),
        id=id_column and plan.roles.get("group", id_column),
        folds=fold_count,
        has_time_folds=bool(time_folds),
        fold_problem=splitting.fold_problem(
            counts,
            labels,
            "groups" if kind == "group" else "training rows",
            bool(time_folds),
            fold_count,
        ),
        standardize=params.standardize,
        min_count=params.min_count,
        max_rare_rows=math.ceil(params.min_count * rows_per_observation) - 1,
    )
    write_text(folder / store.INFO_FILE, info.model_dump_json(indent=1) + "\n")
    return SplitTable(folder)


def _sum_test_weights(rows: roles.RowRoles) -> float:
    total, row_weights = 0.0, rows.values.get("weight")
    for span in splitting.chunks(len(rows.y)):
        is_test = rows.parts[span] == splitting.TEST
        total += is_test.sum() if row_weights is None else row_weights[span][is_test].sum()
    return total


def _cells(rows: roles.RowRoles, role: str) -> QuantityCells | None:
    plan, name = rows.plan, rows.plan.roles.get(role)
    if name is None or name not in plan.readings:
        return None
    cells = QuantityCells(name=name, type=plan.types[name], reading=plan.readings[name])
    if role != "target" or not plan.target.has_labels:
        values, is_train = rows.values[role], rows.parts >= 0
        low = float(values.min(where=is_train, initial=np.inf))
        high = float(values.max(where=is_train, initial=-np.inf))
        cells.low, cells.high = round_bounds(low, high)
    return cells


def _as_read(plan: Plan, name: str) -> Feature:
    if (book := plan.books.get(name)) is not None:
        found = {
            "levels": tuple(book.levels()),
            "merged": book.merged(),
            "spellings": book.get_spellings(),
        }
        return plan.features[name].model_copy(update=found)
    return plan.features[name].model_copy(update={"reading": plan.readings[name]})


def _get_raw_headers(plan: Plan) -> dict[str, str]:
    headers = {name: plan.scan.source.headers[name] for name in plan.features}
    return {name: header for name, header in headers.items() if header.strip() and header != name}


def _target_notices(plan: Plan) -> list[str]:
    name = plan.target.name
    remarks = plan.readings[name].remarks(plan.types[name], True) if name in plan.readings else []
    if pair := plan.target.merged():
        remarks.append(f"{listed(pair)} are one class; `match_case` would part them")
    return [f"In the target {quoted(name)}, {remark}." for remark in remarks]


def _labels_as_given(plan: Plan, labels: list[str] | None) -> list[str] | None:
    """A data frame's labels of text, where they would otherwise come back as something else."""
    if not (labels and plan.scan.source.is_typed and plan.target.is_text):
        return None
    texts = dict(zip(plan.target.labels(), plan.target.texts(), strict=True))
    given = [texts[label] for label in labels]
    are_values = set(labels) == {"true", "false"} or None not in map(as_number, labels)
    return given if are_values or given != labels else None
