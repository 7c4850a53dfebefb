"""Whether new rows resemble the training rows.

Every comparison is a G-test of one share of the rows, such as those below a cut, at a level, or
blank, on the effective sample sizes. A column has drifted if one of its shares has changed both
significantly and by a minimum effect size.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdlib.console import quoted
from gdlib.errors import GdlibError
from gdlib.model.drift_counts import NewCounts
from gdlib.model.schema import Distribution, Profile
from gdlib.model.scoring import Scoring
from gdlib.model.shares import accumulate_cells
from gdlib.model.time_columns import has_calendar_values, list_format_2_time_columns
from gdlib.params import PredictParams
from gdlib.terms.category import Category
from gdlib.terms.number import Number

FALSE_ALARMS = 0.05  # a bound on their probability, over all shares together
_MIN_CHANGE, _MIN_COHENS_H = 0.01, 0.1  # the minimum effect size, in a share and in Cohen's h
_MIN_ADVANCED_FRACTION = 0.9  # of a candidate time column's values, past its last inner cut
_MAX_CONSTANT_GAP = 0.1  # of the training range; a constant farther beyond it is a placeholder


class Share(NamedTuple):
    label: str
    before: float
    now: float
    min_change: float = _MIN_CHANGE
    may_fall: bool = False


class Finding(NamedTuple):
    name: str
    has_drifted: bool
    effect: float  # how far what it adds to the scores has moved, in its mean and its deviation
    change: Share  # the most significant one


class Drift(NamedTuple):
    rows: int
    scores: Finding
    columns: list[Finding]  # those that have drifted first; then by their effect


def drift_of(model: Scoring, table: Any, params: PredictParams) -> Drift:
    if (profile := model.profile) is None:
        raise GdlibError("This model holds no summary of its training rows. Train it again.")
    if profile.time_columns is None:
        profile = _upgrade_format_2(model, profile)
    counts = NewCounts(model.pruned, profile)
    counts.read_table(table, params)
    return _Comparison(model.pruned, profile, counts).run_tests()


def _upgrade_format_2(model: Scoring, profile: Profile) -> Profile:
    """Its outer cuts touch the extreme values, so they move out by half the adjacent interval."""
    profile = profile.model_copy(deep=True)
    profile.time_columns = list_format_2_time_columns(model.encoding)
    for cuts in (each.cuts for each in [*profile.numbers.values(), *profile.scores] if each.cuts):
        cuts[0], cuts[-1] = 1.5 * cuts[0] - cuts[1] / 2, 1.5 * cuts[-1] - cuts[-2] / 2
    return profile


class _Comparison:
    def __init__(self, model: Scoring, profile: Profile, counts: NewCounts) -> None:
        self._model, self._profile, self._counts = model, profile, counts
        self._time_columns = profile.time_columns or {}

    def run_tests(self) -> Drift:
        encoding, profile, counts = self._model.encoding, self._profile, self._counts
        shares = {each.name: list(self._iter_number_shares(each)) for each in encoding.quantities}
        shares |= {each.name: list(self._iter_level_shares(each)) for each in encoding.categories}
        score_shares = list(self._iter_score_shares())
        # Levels were chosen as the commonest, so those that were not chosen count as tests too.
        test_count = sum(map(len, [*shares.values(), score_shares]))
        test_count += sum(len(each.names) for each in encoding.categories)
        limit = 2 * np.log(2 * test_count / FALSE_ALARMS)  # Chernoff's bound on G, and Bonferroni's
        means, squares = counts.moments / counts.total
        moments = np.stack([means, np.sqrt((squares - means**2).clip(0))], 1)
        moves = moments - np.array([profile.effects[name] for name in encoding.inputs])
        effects = np.sqrt((moves**2).sum(1).mean(1)).tolist()
        columns = []
        for name, effect in zip(encoding.inputs, effects, strict=True):
            correlation = (profile.numbers.get(name) or profile.categories[name]).correlation
            has_drifted, change = self._test_shares(shares[name], correlation, limit)
            columns.append(Finding(name, has_drifted, effect, change))
        columns.sort(key=lambda each: (not each.has_drifted, -each.effect))
        correlation = max(each.correlation for each in profile.scores)
        has_drifted, change = self._test_shares(score_shares, correlation, limit)
        return Drift(counts.row_count, Finding("", has_drifted, np.nan, change), columns)

    def _test_shares(
        self, shares: list[Share], correlation: float, limit: float
    ) -> tuple[bool, Share]:
        """Whether any G statistic exceeds `limit` with a large enough change, and the top share."""
        profile = self._profile
        before, now, min_change, may_fall = np.array([share[1:] for share in shares]).T
        # Rows that the profile omits may have had any values.
        dropped, now = profile.dropped, now.clip(0, 1)
        before = now.clip(before * (1 - dropped), before * (1 - dropped) + dropped).clip(0, 1)
        # Kish's formula understates the variance if the largest unit also has extreme values,
        # so the part of a change that this unit alone could cause is not tested.
        allowance = correlation * max(profile.max_unit_share, self._counts.max_unit_share)
        before += (now - before).clip(-allowance, allowance)
        sizes = (
            profile.rows / (1 + (profile.sample_unit_size - 1) * correlation),
            self._counts.compute_effective_size(correlation),
        )
        pooled = np.average([before, now], 0, sizes)
        g = 2 * sizes[0] * _compute_divergence(before, pooled)
        g += 2 * sizes[1] * _compute_divergence(now, pooled)
        g *= (now > before) | (may_fall == 0)
        h = 2 * np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before)))
        has_drifted = (g > limit) & (h >= _MIN_COHENS_H) & (np.abs(now - before) >= min_change)
        return bool(has_drifted.any()), shares[np.lexsort([g, has_drifted])[-1]]

    def _iter_number_shares(self, number: Number) -> Iterator[Share]:
        before, row_count = self._profile.numbers[number.name], self._profile.rows
        cuts = self._counts.cuts[number.name]
        cells = self._counts.cells[number.name] / self._counts.total
        below, (blank, *codes) = np.split(accumulate_cells(cells, len(cuts)), [len(cuts)])
        yield Share("blank", before.blank / row_count, blank)
        for code, count, share in zip(number.special_codes, before.codes, codes, strict=True):
            yield Share(f"code {code:.15g}", count / row_count, share)
        if not cuts:
            return
        kind = self._time_columns.get(number.name)
        if kind == "candidate" and self._has_advanced(number, before, cells):
            kind = "clock"
        tested_count = 1 if kind == "periodic" else len(before.cuts) - 1
        for cut, count, share in zip(cuts[:tested_count], before.below, below, strict=False):
            label = f"below {_format_cut(number, cut)}"
            yield Share(label, count / row_count, share, may_fall=kind == "clock")
        last = len(cuts if kind in ("clock", "periodic") else before.cuts) - 1
        above = cells[last + 1 : len(cuts) + 1].sum()
        yield Share(f"above {_format_cut(number, cuts[last])}", 0, above)

    def _has_advanced(self, number: Number, before: Distribution, cells: np.ndarray) -> bool:
        """Whether nearly all new values are in the profile's last interval, or later."""
        cuts, (low, high) = before.cuts, self._counts.ranges[number.name]
        measured = cells[: len(cuts) + 2]
        is_placeholder = low == high > cuts[-1] + _MAX_CONSTANT_GAP * (cuts[-1] - cuts[0])
        is_later = measured[len(cuts) - 1 :].sum() > _MIN_ADVANCED_FRACTION * measured.sum()
        if number.type == "date":
            return bool(is_later and not is_placeholder)
        # A counter advances at its training rate per row, whereas a change of unit stretches it.
        row_ratio = max(self._counts.total / self._profile.rows, 1)
        keeps_scale = high - low <= row_ratio * (cuts[-1] - cuts[0])
        return bool(is_later and (keeps_scale or has_calendar_values(number)))

    def _iter_level_shares(self, category: Category) -> Iterator[Share]:
        before, row_count = self._profile.categories[category.name], self._profile.rows
        cells = self._counts.cells[category.name] / self._counts.total
        blank = category.names[-1] if category.missing else None
        by_level = dict(zip(category.names, cells, strict=False))
        for level, count in before.rows.items():
            if level == blank:
                yield Share("blank", count / row_count, by_level[level])
            elif category.name not in self._time_columns:
                yield Share(quoted(level), count / row_count, by_level[level])
        label = "new or rare" if blank else "new, rare or blank"
        yield Share(label, before.scarce / row_count, cells[category.unlisted], may_fall=True)

    def _iter_score_shares(self) -> Iterator[Share]:
        profile, labels = self._profile, self._model.labels or []
        min_change = _MIN_CHANGE + profile.optimism
        for output, before in enumerate(profile.scores):
            suffix = f" for {quoted(labels[output])}" if len(labels) > 2 else ""
            below = self._counts.cells[output].cumsum() / self._counts.total
            for cut, count, share in zip(before.cuts, before.below, below, strict=False):
                yield Share(f"below {cut:.4g}{suffix}", count / profile.rows, share, min_change)
            if not before.cuts:
                yield Share(f"any score{suffix}", 1, 1)


def _format_cut(number: Number, cut: float) -> str:
    return str(np.datetime64(int(np.ceil(cut)), "D")) if number.type == "date" else f"{cut:.6g}"


def _compute_divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The Kullback-Leibler divergence between Bernoulli distributions."""
    first, second = np.array([p, 1 - p]).clip(1e-300), np.array([q, 1 - q]).clip(1e-15)
    return (first * np.log(first / second)).sum(0)
