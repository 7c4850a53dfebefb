"""Frequency and sampling weights, and proportions of a number of trials.

A frequency weight is expanded to one row per count for the split, so that it is divided among the
test rows and the folds exactly as those rows would be. The copies are then merged again.
"""

import re

import numpy as np

from gdlib.console import quoted
from gdlib.errors import GdlibError
from gdlib.params import DatasetParams
from gdlib.tables.roles import RowRoles
from gdlib.tables.splitting import UNUSED, chunks
from gdlib.tables.store import WeightType
from gdlib.tables.ties import compute_tie_probability, join_partitions
from gdlib.tables.units import sample_rows

MAX_EXPANDED_ROWS = 1 << 20  # past this total, each copy of a row stands for several counts
_COUNT_NAME = re.compile(r"(?i)(.*[\W_])?(n|freq|frequency|counts?|trials|cases)([\W_].*)?")
_MAX_TYPICAL_COUNT = 10  # survey weights are larger, and most tables of counts have smaller cells
_MIN_TIES_PER_ROW = 0.1  # expected by chance, in a table whose rows must have been aggregated
_MIN_CONCLUSIVE_TIES = 5  # chance gives none of so many in under 1% of tables
_MAX_AMBIGUOUS_ROWS = 200  # a longer table whose rows repeat is no table of counts
_PROPORTION_TOLERANCE = 0.00501  # the rounding of a proportion with two decimals


def infer_weight_type(rows: RowRoles, params: DatasetParams) -> WeightType | None:
    if "weight" not in rows.values:
        return None
    if params.weight_type != "auto":
        return params.weight_type
    name, lowest, total, row_count, are_whole = rows.plan.roles["weight"], np.inf, 0.0, 0, True
    for span in chunks(len(rows.y)):
        weights = rows.values["weight"][span][rows.parts[span] != UNUSED]
        are_whole &= not (weights % 1).any()
        lowest, total = min(lowest, weights.min(initial=np.inf)), total + weights.sum()
        row_count += len(weights)
    is_small = total <= _MAX_TYPICAL_COUNT * row_count
    if are_whole and (is_small or rows.plan.target.is_proportion or _COUNT_NAME.fullmatch(name)):
        return "frequency"
    if not rows.plan.features:
        return "sampling"
    sample = sample_rows(rows, list(rows.plan.features), params)
    chance = sample.tie_probabilities.prod() * compute_tie_probability(sample.target_codes)
    expected_ties = chance * len(sample) * (len(sample) - 1) / 2
    has_ties = compute_tie_probability(join_partitions(sample.row_cells, sample.target_codes)) > 0
    is_aggregated = not has_ties and expected_ties >= _MIN_TIES_PER_ROW * len(sample)
    if are_whole and is_aggregated:
        return "frequency"
    is_ambiguous = is_aggregated and expected_ties >= _MIN_CONCLUSIVE_TIES
    if are_whole:
        is_ambiguous = lowest < _MAX_TYPICAL_COUNT and expected_ties >= 1
        is_ambiguous &= row_count <= _MAX_AMBIGUOUS_ROWS
    if not is_ambiguous:
        return "sampling"
    raise GdlibError(
        f"The weights in {quoted(name)} could be counts of rows or sampling weights. Set "
        "`weight_type` (for an estimator, in `settings`) to frequency if a row stands for that "
        "many observations, else to sampling. Counts must not be rescaled."
    )


def split_proportions(
    proportions: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's failures and successes: the row index, the label 0 or 1, and the count.

    Counts are whole numbers where only rounding prevents that. Counts of 0 are left out.
    """
    successes = proportions * trials
    is_rounded = np.abs(successes - successes.round()) <= _PROPORTION_TOLERANCE * trials
    successes = np.where(is_rounded & (trials % 1 == 0), successes.round(), successes)
    counts = np.stack([trials - successes, successes], 1)
    indices, labels = (counts > 0).nonzero()
    return indices, labels.astype(float), counts[indices, labels]


def expand_proportions(rows: RowRoles) -> None:
    """Replaces each row with one of failures and one of successes. An unused row stays one row."""
    is_used = rows.parts != UNUSED
    proportions, trials = np.where(is_used, rows.y, 0), np.where(is_used, rows.values["weight"], 1)
    indices, labels, counts = split_proportions(proportions, trials)
    rows.take(indices)
    rows.values["target"] = labels
    rows.values["weight"] = np.where(is_used[indices], counts, rows.values["weight"])


def expand_frequencies(rows: RowRoles) -> None:
    weights = np.where(rows.parts == UNUSED, 0, rows.values["weight"])
    copy_counts = np.ceil(weights * min(MAX_EXPANDED_ROWS / weights.sum(), 1)).astype(np.int64)
    if copy_counts.max() > 1:
        rows.values["weight"] = rows.values["weight"] / (copy_counts := copy_counts.clip(1))
        rows.take(np.arange(len(weights)).repeat(copy_counts))


def merge_copies(rows: RowRoles) -> None:
    """Merges the copies of a row that have one target and one fold, and sums their weights."""
    if rows.file_rows is None:
        return
    keys = (2 * rows.file_rows + (rows.y > 0)) * 256 + rows.parts
    _, first_copies, merged_indices = np.unique(keys, return_index=True, return_inverse=True)
    weights, copy_counts = np.bincount(merged_indices, rows.values["weight"]), None
    if "copies" in rows.values:
        copy_counts = rows.values["copies"][first_copies] / np.bincount(merged_indices)
    rows.take(first_copies)
    rows.values["weight"] = weights
    if copy_counts is not None:
        rows.values["copies"] = copy_counts


def count_rows_per_observation(rows: RowRoles, weight_type: WeightType | None) -> float:
    """The most stored rows that together count once towards `min_count`."""
    if "copies" in rows.values:
        return float(rows.values["copies"].max())
    if weight_type == "frequency":
        return 1 / float(rows.values["weight"].min(where=rows.parts != UNUSED, initial=1))
    return 1.0
