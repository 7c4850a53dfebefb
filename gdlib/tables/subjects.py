"""Detects duplicated rows and repeated subjects in a sample. docs/splits.md gives the rules."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdlib.tables import guesses
from gdlib.tables.ties import (
    RowSample,
    compute_kappa,
    compute_tie_probability,
    join_partitions,
    list_tied_pairs,
)

MIN_UNITS = 10  # fewer cannot fill the folds and the test rows
_MIN_UNNAMED_UNITS = 30  # where only the values indicate a subject
_MIN_JOINT_UNITS = 15  # where several columns do
_MIN_DUPLICATE_LIFT = 10
_MIN_DUPLICATE_KAPPA, _CONSTANT_KAPPA = 0.8, 0.98
# Rows per unit. A column with more per value is a category, whose effects can be estimated.
_MAX_PANEL_ROWS, _MAX_UNNAMED_ROWS, _MAX_JOINT_ROWS = 50, 20, 200
_MIN_NAMED_ROWS, _MIN_UNNAMED_ROWS = 1.02, 1.5
_MAX_PANEL_LIFT, _MIN_EXPECTED_TIES = 0.05, 8  # of an id and a period, which never repeat together
_MAX_SEED_CANDIDATES, _MAX_SEEDS, _MAX_KEY_COLUMNS = 40, 6, 8
_MIN_STEP_KAPPA = 0.02
# A key needs the weak lift if nearly all rows repeat, and the strong one if only some do. The
# fractions are of rows alone in their cell, besides those that sampling leaves alone.
_WEAK_LIFT, _STRONG_LIFT = 3, 20
_FEW_SINGLETONS, _MAX_SINGLETONS = 0.15, 0.5
# The target distance within cells against that between neighbouring cells: the largest ratio, and
# the smallest difference as a fraction of the distance between random rows and as a z-score.
_MAX_DISTANCE_RATIO, _MIN_DISTANCE_GAP, _MIN_Z_SCORE = 0.7, 0.1, 4.0
_STRICT_DISTANCE_RATIO = 0.3  # where the ties alone are weak evidence
_MAX_TESTED_CELLS = 300

_SUBJECT_NAME = re.compile(
    r"(?i)id|(subject|subj|patient|participant|person|individual|respondent|customer|client|user"
    r"|member|student|child|employee|household|account)([\W_]?(id|no|nr|num|number|code|key))?"
)
_STUDY_NAME = re.compile(r"(?i)subj|patient|participant|respondent")
_LOCATION_NAME = re.compile(r"(?i).*(zip|post|plz|fips|city|town|county|district|neighbo).*")
_PERIOD_NAME = re.compile(
    r"(?i)(.*[\W_])?(t|time|yr|years?|quarter|months?|weeks?|days?|hours?|date|period|wave|visit"
    r"|round|occasion|session|season|trial)([\W_].*)?"
)


class Subjects(NamedTuple):
    columns: list[str]  # rows that agree in all of these are one subject
    is_identifier: bool  # one column that only names the subject, and is no feature


def is_identifier_name(name: str) -> bool:
    return bool(_SUBJECT_NAME.fullmatch(name)) or guesses.is_named_as_id(name)


def is_period_name(name: str) -> bool:
    return bool(_PERIOD_NAME.fullmatch(name))


def has_duplicates(sample: RowSample) -> bool:
    """Whether rows with equal features are copies, rather than independent rows that tie.

    Copies tie in their features far more often than chance, and then tie in the target too.
    """
    cells = sample.row_cells
    cell_count = cells.max() + 1
    if not MIN_UNITS <= cell_count < len(sample):
        return False
    kappa = sample.compute_target_kappa(cells)
    has_continuous_column = any(
        sample.types[name] != "category" and codes.max() + 1 >= min(_MIN_UNNAMED_UNITS, cell_count)
        for name, codes in zip(sample.names, sample.codes, strict=True)
    )
    if sample.compute_lift(cells, slice(None)) < _MIN_DUPLICATE_LIFT:
        return has_continuous_column and kappa >= _CONSTANT_KAPPA
    has_small_cells = sample.estimate_cell_size(cells) <= _MAX_UNNAMED_ROWS
    return kappa >= _MIN_DUPLICATE_KAPPA and (has_continuous_column or has_small_cells)


def detect_subjects(sample: RowSample) -> Subjects | None:
    return next(_iter_identifiers(sample), None) or next(_iter_joint_keys(sample), None)


def _is_period(sample: RowSample, name: str) -> bool:
    return sample.types[name] in ("date", "time") or is_period_name(name)


def _iter_identifiers(sample: RowSample) -> Iterator[Subjects]:
    """Columns named as subjects; then those with the structure of a panel's id."""
    candidates = []
    for index, name in enumerate(sample.names):
        values, codes = sample.values[index], sample.codes[index]
        is_present = ~np.isnan(values)
        if codes.max() + 1 < MIN_UNITS or is_present.mean() < 0.5 or (values % 1 > 0).any():
            continue
        size = sample.estimate_cell_size(codes[is_present])
        if size < _MIN_NAMED_ROWS or _is_period(sample, name) or _LOCATION_NAME.fullmatch(name):
            continue
        # `household` or `customer` with few values may be a size or a category.
        is_numerous = codes.max() + 1 >= _MIN_UNNAMED_UNITS
        is_short_id = guesses.is_named_as_id(name) and size <= _MAX_PANEL_ROWS
        if _SUBJECT_NAME.fullmatch(name) and (
            is_numerous or is_short_id or _STUDY_NAME.match(name)
        ):
            yield Subjects([name], True)
        elif _MIN_UNNAMED_ROWS <= size <= _MAX_PANEL_ROWS:
            candidates.append(index)
    periods = [index for index, name in enumerate(sample.names) if _is_period(sample, name)]
    for index in sorted(candidates, key=lambda index: not is_identifier_name(sample.names[index])):
        name = sample.names[index]
        if any(_is_panel(sample, index, period) for period in periods) or (
            is_identifier_name(name) and _determines_another_column(sample, index)
        ):
            yield Subjects([name], _can_be_identifier(sample, index))


def _can_be_identifier(sample: RowSample, index: int) -> bool:
    """A number that is neither named as an id nor consecutive may be a measurement."""
    name, values = sample.names[index], sample.values[index]
    is_consecutive = sample.codes[index].max() >= 0.8 * (np.nanmax(values) - np.nanmin(values))
    return sample.types[name] == "category" or is_identifier_name(name) or is_consecutive


def _is_panel(sample: RowSample, index: int, period: int) -> bool:
    """Whether each value of column `index` occurs once in a period."""
    pair_count = len(sample) * (len(sample) - 1) / 2
    if pair_count * sample.tie_probabilities[[index, period]].prod() < _MIN_EXPECTED_TIES:
        return False
    cells = join_partitions(sample.codes[index], sample.codes[period])
    return sample.compute_lift(cells, [index, period]) <= _MAX_PANEL_LIFT


def _determines_another_column(sample: RowSample, index: int) -> bool:
    cells = sample.codes[index]
    kappas = compute_kappa(sample.compute_agreement(cells), sample.tie_probabilities)
    kappas[index] = sample.compute_target_kappa(cells)
    return bool(kappas.max() >= _CONSTANT_KAPPA)


def _iter_joint_keys(sample: RowSample) -> Iterator[Subjects]:
    """From each seed column, adds the column that its ties predict best, until they are a key."""
    repeating = [
        index
        for index in np.argsort(sample.tie_probabilities, kind="stable").tolist()
        if sample.estimate_cell_size(sample.codes[index]) >= _MIN_UNNAMED_ROWS
        and sample.codes[index].max() + 1 >= MIN_UNITS
    ][:_MAX_SEED_CANDIDATES]

    def compute_kappas(cells: np.ndarray, key: list[int]) -> np.ndarray:
        kappas = compute_kappa(sample.compute_agreement(cells), sample.tie_probabilities)
        kappas[key] = 0
        return kappas

    scores = {seed: compute_kappas(sample.codes[seed], [seed]).clip(0).sum() for seed in repeating}
    for seed in sorted(repeating, key=lambda seed: -scores[seed])[:_MAX_SEEDS]:
        key, cells = [seed], sample.codes[seed]
        while (
            len(key) <= _MAX_KEY_COLUMNS and sample.estimate_cell_size(cells) >= _MIN_UNNAMED_ROWS
        ):
            if subjects := _check_key(sample, key, cells):
                yield subjects
            kappas = compute_kappas(cells, key)
            if kappas.max() < _MIN_STEP_KAPPA:
                break
            key = [*key, int(kappas.argmax())]
            cells = join_partitions(cells, sample.codes[key[-1]])


def _check_key(sample: RowSample, key: list[int], cells: np.ndarray) -> Subjects | None:
    size, names = sample.estimate_cell_size(cells), [sample.names[index] for index in key]
    min_units = _MIN_UNNAMED_UNITS if len(key) == 1 else _MIN_JOINT_UNITS
    if size > _MAX_JOINT_ROWS or len(sample) / sample.fraction / size < min_units:
        return None
    singletons = np.mean(np.bincount(cells)[cells] == 1) - (1 - sample.fraction) ** (size - 1)
    max_ratio = _MAX_DISTANCE_RATIO
    if len(key) == 1:
        is_candidate = sample.types[names[0]] == "number" and not _is_period(sample, names[0])
        is_candidate &= size <= _MAX_PANEL_ROWS or _determines_another_column(sample, key[0])
        is_candidate &= bool(singletons <= _FEW_SINGLETONS)
    else:
        lift = sample.compute_lift(cells, key)
        min_lift = _WEAK_LIFT if singletons <= _FEW_SINGLETONS else _STRONG_LIFT
        is_candidate = singletons <= _MAX_SINGLETONS and lift >= min_lift
        if lift < _STRONG_LIFT or singletons > _FEW_SINGLETONS:
            max_ratio = _STRICT_DISTANCE_RATIO
    if not (is_candidate and _has_cell_effects(sample, key, cells, max_ratio)):
        return None
    for index in np.flatnonzero(sample.compute_agreement(cells) >= _CONSTANT_KAPPA).tolist():
        name = sample.names[index]  # a large category that the cells belong to
        if sample.types[name] == "category" and sample.codes[index].max() + 1 >= min_units:
            is_whole_key = compute_tie_probability(cells) >= 0.9 * sample.tie_probabilities[index]
            is_subject = is_whole_key and size <= _MAX_UNNAMED_ROWS
            return (
                Subjects([name], True)
                if is_subject and not _LOCATION_NAME.fullmatch(name)
                else None
            )
    return Subjects(names, False)


def _has_cell_effects(
    sample: RowSample, key: list[int], cells: np.ndarray, max_ratio: float
) -> bool:
    """Whether a row's target is much closer to its own cell's than to the nearest cell's.

    That is what a model could memorise. A smooth effect of the key columns makes the two equal.
    """
    first, second = list_tied_pairs(cells)
    representatives = np.unique(cells, return_index=True)[1]
    repeated = np.unique(cells[first])
    tested = repeated[np.argsort(representatives[repeated])[:_MAX_TESTED_CELLS]]
    target = _compute_ranks(sample.target_codes)

    def compute_cell_means(others: np.ndarray) -> np.ndarray:
        gaps = target[first] - target[others]
        totals = np.bincount(cells[first], gaps != 0 if sample.has_labels else gaps**2)
        return totals[tested] / np.bincount(cells[first])[tested]

    within, overall = compute_cell_means(second), 2 * target.var()
    if sample.has_labels:
        overall = 1 - compute_tie_probability(sample.target_codes)
    if len(tested) < MIN_UNITS or within.mean() > max_ratio * overall:
        return False  # the nearest cell is not expected to be farther than a random row
    distances = np.zeros((len(tested), len(representatives)), np.float32)
    for index in key:
        ranks = _compute_ranks(sample.codes[index])[representatives].astype(np.float32)
        gaps = np.abs(ranks[tested, None] - ranks)
        distances += gaps > 0 if sample.types[sample.names[index]] == "category" else gaps
    distances[np.arange(len(tested)), tested] = np.inf
    neighbours = np.zeros(len(representatives), np.int64)
    neighbours[tested] = representatives[distances.argmin(1)]
    between = compute_cell_means(neighbours[cells[first]])
    gap = between - within
    return bool(
        within.mean() <= max_ratio * between.mean()
        and gap.mean() >= _MIN_DISTANCE_GAP * overall
        and gap.mean() > _MIN_Z_SCORE * gap.std() / len(gap) ** 0.5
    )


def _compute_ranks(codes: np.ndarray) -> np.ndarray:
    """Mid-ranks, from 0 to 1."""
    sizes = np.bincount(codes)
    return ((sizes.cumsum() - sizes / 2) / len(codes))[codes]
