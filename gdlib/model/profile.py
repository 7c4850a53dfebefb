"""The summary of the training file that a model stores, so that drift can be seen without it.

The unit of independence enters through Kish's design effect, 1 + (m - 1) rho: m is the size of a
random observation's unit, and rho the intraclass correlation of the indicator of a share.
"""

__lazy_modules__ = ["scipy.special"]

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.special import chdtri

from gdlib.model.contributions import effect_names
from gdlib.model.cuts import choose_cuts
from gdlib.model.schema import Distribution, LevelCounts, Profile
from gdlib.model.scoring import Scoring
from gdlib.model.shares import (
    accumulate_cells,
    assign_cells,
    compute_effects_and_scores,
    thin_counts,
)
from gdlib.model.time_columns import detect_time_columns
from gdlib.tables.levels import Coded
from gdlib.tables.missing_codes import mask_codes
from gdlib.tables.store import Batch, Columns, Part, SplitTable
from gdlib.tables.ties import factorize
from gdlib.terms.category import Category

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 20_000, 500, 2_000_000
_QUANTILES = np.array([0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99])
_QUARTILES, _MAX_COLUMNS_WITH_DECILES = np.array([0.25, 0.5, 0.75]), 500
_MAX_LEVELS = 30
_DESIGN_EFFECT_CONFIDENCE = 0.9  # of its upper bound, which matters where units are few


@dataclass(frozen=True)
class _Sample:
    """Sampled training rows in file order, followed by rows that training dropped."""

    columns: Columns
    counts: np.ndarray  # of the observations that each row stands for
    copies: np.ndarray  # how many observations count once towards `min_count`
    units: np.ndarray | None  # codes from 0
    train_row_count: int
    fraction: float  # of the training observations

    @cached_property
    def unit_sizes(self) -> np.ndarray:
        return np.bincount(cast(np.ndarray, self.units), self.counts)

    @cached_property
    def unit_size(self) -> float:
        """The size, within the sample, of a random observation's unit."""
        if self.units is None:
            return 1.0
        return max(float(self.unit_sizes @ self.unit_sizes / self.counts.sum()), 1.0)

    def sum_cells(self, cells: np.ndarray, cell_count: int) -> np.ndarray:
        """(units, cells); one row if the observations are independent."""
        if self.units is None:
            return np.bincount(cells, self.counts, cell_count)[None]
        size = len(self.unit_sizes) * cell_count
        totals = np.bincount(self.units * cell_count + cells, self.counts, size)
        return totals.reshape(-1, cell_count)

    def estimate_correlation(self, totals: np.ndarray) -> float:
        """An upper bound on the largest rho of the shares, from their `totals` (units, shares)."""
        if self.units is None:
            return 0.0
        count, freedom = self.counts.sum(), len(totals) - 1
        shares = totals.sum(0) / count
        variances = count * shares * (1 - shares)
        varies = variances > 1e-6
        if self.unit_size == 1 or not freedom or not varies.any():
            return 1.0
        squares = ((totals - np.outer(self.unit_sizes, shares)) ** 2).sum(0)
        design_effect = (squares[varies] / variances[varies]).max()
        design_effect *= len(totals) / chdtri(freedom, _DESIGN_EFFECT_CONFIDENCE)
        return round(float(np.clip((design_effect - 1) / (self.unit_size - 1), 0, 1)), 6)


def profile_of(model: Scoring, table: SplitTable) -> Profile:
    encoding, info = model.encoding, table.info
    cell_count = len(effect_names(model)) * model.weights.shape[1]
    sample = _draw_sample(table, min(max(_MAX_CELLS // cell_count, _MIN_ROWS), _MAX_ROWS))
    quantiles = _QUANTILES if cell_count <= _MAX_COLUMNS_WITH_DECILES else _QUARTILES
    train = slice(sample.train_row_count)
    has_subjects = info.units is not None and info.units.kind == "subjects"
    time_columns = detect_time_columns(
        encoding,
        {name: column[train] for name, column in sample.columns.items()},
        cast(np.ndarray, sample.units)[train] if has_subjects else None,
        info.time,
    )
    effects, scores = compute_effects_and_scores(
        model, sample.columns, len(sample.counts), time_columns
    )
    means = np.average(effects, 1, sample.counts)
    deviations = np.sqrt(np.average((effects - means[:, None]) ** 2, 1, sample.counts))
    moments = zip(means.tolist(), deviations.tolist(), strict=True)

    def summarize(values: np.ndarray, codes: Sequence[float] = ()) -> Distribution:
        return _summarize_number(sample, values, list(codes), quantiles, info.min_count)

    score_distributions = list(map(summarize, scores.T))
    unit_size = 1 + (sample.unit_size - 1) / sample.fraction
    design_effect = 1 + (unit_size - 1) * max(each.correlation for each in score_distributions)
    train_count = info.train_weight if info.weight_type == "frequency" else info.train_rows
    return Profile(
        rows=float(sample.counts.sum()),
        numbers={
            each.name: summarize(cast(np.ndarray, sample.columns[each.name]), each.special_codes)
            for each in encoding.quantities
        },
        categories={
            each.name: _summarize_category(sample, each, encoding.spelling.missing, info.min_count)
            for each in encoding.categories
        },
        scores=score_distributions,
        effects=dict(zip(encoding.inputs, moments, strict=True)),
        optimism=(len(model.coefficients) + len(model.shapes)) * design_effect / train_count,
        time_columns=time_columns,
        sample_unit_size=sample.unit_size,
        unit_size=unit_size,
        max_unit_share=sample.unit_sizes.max() / sample.unit_sizes.sum() if info.units else 0.0,
    )


def _draw_sample(table: SplitTable, max_rows: int) -> _Sample:
    """Dropped rows are sampled in proportion: the split took none of them for testing."""
    info, random = table.info, np.random.default_rng(0)
    train_share = 1 if info.has_test_file else info.train_rows / (info.train_rows + info.test_rows)
    rates: dict[Part, float] = {"train": 1.0, "unused": train_share}
    row_count = count = 0.0
    for part, rate in rates.items():
        for batch in table.batches(part):
            row_count += rate * len(batch)
            count += rate * _get_counts(batch).sum()
    fraction = 1.0 if row_count <= max_rows else min(max_rows / count, 1.0)

    def iter_pieces(part: Part) -> Iterator[tuple[Batch, np.ndarray, np.ndarray]]:
        for batch in table.batches(part):
            counts = thin_counts(_get_counts(batch), fraction * rates[part], random)
            (indices,) = counts.nonzero()
            yield batch, indices, counts[indices]

    pieces = list(iter_pieces("train"))
    train_row_count = sum(len(indices) for _, indices, _ in pieces)
    pieces += iter_pieces("unused")
    columns: Columns = {}
    for name, first in pieces[0][0].columns.items():
        parts = [batch.columns[name][indices] for batch, indices, _ in pieces]
        values = np.concatenate([p.codes if isinstance(p, Coded) else p for p in parts])
        columns[name] = Coded(values, first.levels) if isinstance(first, Coded) else values
    counts = np.concatenate([counts for *_, counts in pieces])
    copies, units = np.ones(len(counts)), None
    if info.units:
        units = np.concatenate([cast(np.ndarray, b.units)[indices] for b, indices, _ in pieces])
        units = factorize(np.where(units < 0, -1 - np.arange(len(units)), units))  # -1: no group
    if info.units and info.units.has_copies:
        copies = np.concatenate([_get_counts(b)[i] / b.observation_counts[i] for b, i, _ in pieces])
    return _Sample(columns, counts, copies, units, train_row_count, fraction)


def _get_counts(batch: Batch) -> np.ndarray:
    """A dropped row may have no valid frequency, and then counts once."""
    if batch.frequencies is None:
        return np.ones(len(batch))
    return np.where(batch.frequencies >= 0, batch.frequencies, 1.0)


def _summarize_number(
    sample: _Sample, values: np.ndarray, codes: list[float], quantiles: np.ndarray, min_count: int
) -> Distribution:
    measurements = mask_codes(values, codes)
    order = np.argsort(measurements)[: np.count_nonzero(~np.isnan(measurements))]
    observations = (sample.counts / sample.copies)[order]
    cuts = choose_cuts(measurements[order], observations, quantiles, min_count)
    cell_totals = sample.sum_cells(assign_cells(values, cuts, codes), len(cuts) + 2 + len(codes))
    by_unit = accumulate_cells(cell_totals, len(cuts))
    totals = by_unit.sum(0).tolist()
    return Distribution(
        cuts=cuts,
        below=totals[: len(cuts)],
        blank=totals[len(cuts)],
        codes=totals[len(cuts) + 1 :],
        correlation=sample.estimate_correlation(by_unit),
    )


def _summarize_category(
    sample: _Sample, category: Category, marks: list[str], min_count: int
) -> LevelCounts:
    size = len(category.names)
    terms = category.codes(sample.columns, marks)
    terms = np.where(terms == category.unlisted, size, terms)
    counts = np.bincount(terms, sample.counts, size + 1)[:size]
    commonest = set(np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist())
    if category.missing:
        commonest.add(size - 1)
    listed = sorted(commonest - {category.unlisted})
    cells = np.full(size + 1, len(listed))
    cells[listed] = np.arange(len(listed))
    is_scarce = (terms == size) | _find_scarce_rows(sample, terms, min_count)
    by_level = sample.sum_cells(cells[terms], len(listed) + 1)[:, :-1]
    by_unit = np.c_[by_level, sample.sum_cells(is_scarce.astype(np.int64), 2)[:, 1]]
    *totals, scarce = by_unit.sum(0).tolist()
    return LevelCounts(
        rows={category.names[term]: total for term, total in zip(listed, totals, strict=True)},
        scarce=scarce,
        correlation=sample.estimate_correlation(by_unit),
    )


def _find_scarce_rows(sample: _Sample, terms: np.ndarray, min_count: int) -> np.ndarray:
    """Good-Turing: training rows whose level would have no term if their unit were held out."""
    is_train = np.arange(len(terms)) < sample.train_row_count
    observations = is_train * sample.counts / sample.copies
    held_out = np.ones(len(terms))
    if sample.units is not None:
        cells = factorize(sample.units * (terms.max() + 1) + terms)
        held_out = np.bincount(cells, observations)[cells]
    return is_train & (np.bincount(terms, observations)[terms] - held_out < min_count)
