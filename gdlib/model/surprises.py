"""What new rows hold that training did not: blanks, far-out values and unknown levels."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from gdlib.console import listed, log, quoted
from gdlib.errors import GdlibError
from gdlib.model.time_columns import (
    compute_latest_plausible,
    has_calendar_values,
    has_period_levels,
    is_named_as_period,
    is_period_label,
)
from gdlib.tables.guesses import is_named_as_code
from gdlib.tables.levels import Coded
from gdlib.tables.store import Columns
from gdlib.terms.category import NEUTRAL, Category
from gdlib.terms.encoding import Encoding
from gdlib.terms.number import Number

_FEWEST_ROWS = 20  # fewer could all be odd by chance
_USUAL_SHARE = 0.1  # what this share of the training rows had is no surprise in any number
_EXAMPLES = 3
_MAX_CALENDAR_FALL = 1.5  # the factor by which a year or Unix time may lie before training's
_DIGITS = re.compile(r"\d+")


class _Finding(NamedTuple):
    column: str
    cells: int
    text: str
    is_unusable: bool


class Surprises:
    def __init__(self, encoding: Encoding) -> None:
        self._encoding, self._rows = encoding, 0
        self._counts: Counter[tuple[str, str]] = Counter()  # by column and sort
        self._examples: dict[str, dict[str, None]] = {}
        self._jumped: set[str] = set()  # columns whose far values are not just a later time's
        self._recoded: set[str] = set()  # categories whose new levels are not new periods or ids

    def add(self, columns: Columns, rows: int) -> None:
        self._rows += rows
        for number in self._encoding.numbers:
            values = cast(np.ndarray, columns[number.name])
            if number.special_codes:
                values = values[np.isnan(values) | ~np.isnan(number.get_measurements(columns))]
            if len(values):
                self._add_number(number, values)
        for category in self._encoding.categories:
            column = cast(Coded, columns[category.name])
            terms = category.lookup(column.levels, self._encoding.spelling.missing)
            counts = np.bincount(column.codes % len(terms), minlength=len(terms))
            unlisted = np.flatnonzero((terms == category.unlisted) & (counts > 0))
            self._counts[category.name, "unlisted"] += int(counts[unlisted].sum())
            if category.missing:
                blank = counts[terms == len(category.shares) - 1]
                self._counts[category.name, "blank"] += int(blank.sum())
            if len(unlisted) and category.name not in self._recoded:
                levels = (*column.levels, "")
                new_levels = [levels[code] for code in unlisted.tolist()]
                is_expected = _match_expected_levels(category, new_levels)
                if counts[unlisted] @ is_expected < counts[unlisted].sum() / 2:
                    self._recoded.add(category.name)
            examples = self._examples.setdefault(category.name, {})
            for code in unlisted[: _EXAMPLES - len(examples)].tolist():
                examples[column.levels[code] if code < len(column.levels) else ""] = None

    def _add_number(self, number: Number, values: np.ndarray) -> None:
        low, high = values.min(), values.max()
        if np.isnan(low):
            self._counts[number.name, "blank"] += int(np.isnan(values).sum())
        if number.low is None or number.high is None or number.low <= low <= high <= number.high:
            return
        outside = values[(values < number.low) | (values > number.high)]
        far = outside[number.is_far_out(outside)]
        self._counts[number.name, "outside"] += len(outside)
        self._counts[number.name, "far"] += len(far)
        if len(far) and number.type == "number":
            self._examples.setdefault(number.name, {f"{far[0]:g}": None})
            if not _has_advanced(number, number.low, number.high, far):
                self._jumped.add(number.name)

    def _is_most(self, count: int) -> bool:
        return self._rows >= _FEWEST_ROWS and count > self._rows / 2

    def _of_number(self, number: Number) -> Iterator[_Finding]:
        name, share = number.name, number.missing_share
        blank, far, outside = (self._counts[name, sort] for sort in ("blank", "far", "outside"))
        if blank and share is not None and (not share or self._is_unusual(blank, share)):
            fate = "filled with the mean" if self._encoding.lines else "scored as the curve's blank"
            text = f"blank values were {fate}; in training, {share:.1%} were blank"
            yield _Finding(name, blank, text, True)
        limits = ""
        if number.type == "number" and number.low is not None:
            limits = f", {number.low:g} to {number.high:g}"
        if far:
            example = "".join(f", such as {each}," for each in self._examples.get(name, ()))
            text = f"values{example} lie far outside the training range{limits}"
            yield _Finding(name, far, text, name in self._jumped)
        elif self._is_most(outside) and number.type != "date":
            yield _Finding(name, outside, f"values lie outside the training range{limits}", False)

    def _of_category(self, category: Category) -> Iterator[_Finding]:
        name, is_pooled = category.name, category.unlisted != NEUTRAL
        if count := self._counts[name, "unlisted"]:
            text = (
                "values that training never saw, or too seldom, were scored as "
                f"{'its pooled rare levels' if is_pooled else 'an average level'}; "
                f"for example {listed(list(self._examples[name]))}"
            )
            is_usual = is_pooled and category.shares[category.unlisted] >= _USUAL_SHARE
            yield _Finding(name, count, text, not is_usual and name in self._recoded)
        if self._is_unusual(blank := self._counts[name, "blank"], category.shares[-1]):
            text = f"values are blank, as only {category.shares[-1]:.1%} were in training"
            yield _Finding(name, blank, text, True)

    def _is_unusual(self, count: int, training_share: float) -> bool:
        return training_share < _USUAL_SHARE and count > self._rows / 2

    def report(self, stop: bool) -> None:
        """Count them aloud. With `stop`, a column that is mostly unusable is an error."""
        findings = [each for number in self._encoding.numbers for each in self._of_number(number)]
        findings += [each for own in self._encoding.categories for each in self._of_category(own)]
        unusable: Counter[str] = Counter()
        for finding in findings:
            log.warning("%s: %s %s.", quoted(finding.column), f"{finding.cells:,}", finding.text)
            if finding.is_unusable:
                unusable[finding.column] += finding.cells
        if stop and (worst := [name for name, count in unusable.items() if self._is_most(count)]):
            reasons = (
                f"{each.cells:,} {each.text}" for each in findings if each.column == worst[0]
            )
            raise GdlibError(
                f"Most values of {listed(worst)} are unlike those in training. Of {self._rows:,} "
                f"rows, in {quoted(worst[0])}, {'; '.join(reasons)}. Check the units and the "
                "export, or set `allow_unusual` to predict all the same."
            )


def _has_advanced(number: Number, low: float, high: float, far: np.ndarray) -> bool:
    """Whether `far` holds other times, and not the training range in another unit."""
    if far.max() > compute_latest_plausible(number, high):
        return False
    if has_calendar_values(number):
        return bool(low / _MAX_CALENDAR_FALL <= far.min())
    # A change of unit stretches the values, whereas a counter keeps its step.
    distinct = np.unique(far)
    is_consecutive = (np.diff(distinct) == 1).sum() > len(distinct) / 2
    keeps_scale = is_consecutive or np.ptp(distinct) <= high - low
    return bool(is_named_as_period(number.name) and high < far.min() and keeps_scale)


def _match_expected_levels(category: Category, levels: list[str]) -> np.ndarray:
    """Which of the new `levels` are further periods, or further ids in the training format."""
    if has_period_levels(category):
        return np.array(list(map(is_period_label, levels)))
    if not (is_named_as_code(category.name) and category.name.lower().endswith("id")):
        return np.zeros(len(levels), bool)
    formats = {_DIGITS.sub("0", level.casefold()) for level in category.levels}
    if len(formats) != 1:
        return np.array(list(map(bool, levels)))
    return np.array([_DIGITS.sub("0", level.casefold()) in formats for level in levels])
