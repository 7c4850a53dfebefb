"""Detects the columns that advance with the rows, from their values and order alone.

docs/drift.md gives the rules, and what each kind of column may do without counting as drift.
"""

import calendar
import re
from collections.abc import Iterator

import numpy as np

from gdlib.model.schema import TimeKind
from gdlib.tables.store import Columns
from gdlib.terms.category import Category
from gdlib.terms.encoding import Encoding
from gdlib.terms.number import Number

# Years, 202401, 20240131, and Unix times in seconds and in milliseconds.
_CALENDAR_RANGES = ((1800, 2100), (190_000, 210_100), (19e6, 21.01e6), (9e8, 4.2e9), (9e11, 4.2e12))
_MONTHS = "|".join(f"{month.name[:3]}|{month.name}" for month in calendar.Month)
_PERIOD_LABEL = re.compile(
    rf"(?i)({_MONTHS}|sept)[\W_]*\d*|(\D*|.*\D)(19|20)\d\d(\D.*)?"
    r"|(q|h|w|wk|fy|quarter|week|month|day|wave|period)[\W_]?\d+"
)
# The largest plausible growth. A change of unit multiplies a counter by 24, 60 or more.
_MAX_CALENDAR_FACTOR, _MAX_COUNTER_FACTOR, _MAX_DATE_GAP_DAYS = 1.5, 20, 30 * 365
_MIN_PERIODS, _MAX_CYCLE_LENGTH, _MIN_STEPS = 3, 60, 10
_MIN_ROW_CORRELATION = 0.9  # of a column's ranks with the row index
_MIN_RISING_FRACTION = 0.8  # of the steps between different values
_MIN_SUCCESSOR_FRACTION = 0.7  # of the steps; the test rows leave gaps in a cycle
_PERIOD_NAME = re.compile(
    r"(?i)(t|time|trend|day|week|month|quarter|year|season|period)([\W_]?(no|num|number|index))?"
)


def has_calendar_values(number: Number) -> bool:
    if number.type != "number" or number.low is None or number.high is None:
        return number.type == "date"
    return any(low <= number.low <= number.high <= high for low, high in _CALENDAR_RANGES)


def is_period_label(level: str) -> bool:
    """Whether `level` names a period, as `Mar`, `2024Q1` and `week 7` do."""
    return bool(_PERIOD_LABEL.fullmatch(level))


def has_period_levels(category: Category) -> bool:
    return bool(category.levels) and all(map(is_period_label, category.levels))


def is_named_as_period(name: str) -> bool:
    return bool(_PERIOD_NAME.fullmatch(name))


def compute_latest_plausible(number: Number, high: float) -> float:
    """The largest value that time alone could bring a column to, from `high` in training."""
    if number.type == "date":
        return high + _MAX_DATE_GAP_DAYS
    factor = _MAX_CALENDAR_FACTOR if has_calendar_values(number) else _MAX_COUNTER_FACTOR
    return max(high * factor, high + (factor - 1) * (high - (number.low or 0)))


def detect_time_columns(
    encoding: Encoding, columns: Columns, units: np.ndarray | None, time_name: str | None
) -> dict[str, TimeKind]:
    """`columns` has training rows in file order, and `units` the code of each row's subject."""
    values = {number.name: number.get_measurements(columns) for number in encoding.numbers}
    kinds: dict[str, TimeKind] = {}
    for number in encoding.numbers:
        is_calendar = has_calendar_values(number)
        is_sorted = _is_sorted(values[number.name], units, 2 if is_calendar else _MIN_PERIODS)
        if number.name == time_name or (is_sorted and is_calendar):
            kinds[number.name] = "clock"
        elif is_sorted or is_calendar:
            kinds[number.name] = "candidate"
    for category in encoding.categories:
        values[category.name] = category.codes(columns, encoding.spelling.missing).astype(float)
    clocks = [name for name, kind in kinds.items() if kind == "clock"]
    times = values[clocks[0]] if clocks else None
    if isinstance(time_column := columns.get(time_name or ""), np.ndarray):
        times = time_column
    if times is not None:
        kinds |= {n: "periodic" for n in _iter_followers(values, times) if n not in clocks}
    order = slice(None) if times is None else np.argsort(times, kind="stable")
    for category in filter(has_period_levels, encoding.categories):
        runs = _collapse_runs(values[category.name][order])
        if len(runs) == len(np.unique(runs)):
            kinds[category.name] = "sequence"
    return {name: kinds[name] for name in encoding.columns if name in kinds}


def list_format_2_time_columns(encoding: Encoding) -> dict[str, TimeKind]:
    """Format 2 recorded no row order, and left these columns out of its profile's scores."""
    kinds: dict[str, TimeKind] = {
        category.name: "sequence"
        for category in encoding.categories
        if is_named_as_period(category.name)
    }
    for number in encoding.numbers:
        name, low, high = number.name.lower(), number.low or 0, number.high or 0
        are_years = "year" in name and 1800 <= low <= high <= 2100
        is_duration = name in ("t", "time") and low < 1e8
        if number.type == "date" or are_years:
            kinds[number.name] = "clock"
        elif is_named_as_period(name) and not is_duration:
            kinds[number.name] = "periodic"
    return kinds


def _is_sorted(values: np.ndarray, units: np.ndarray | None, min_periods: int) -> bool:
    """In either direction: over the whole file, or within each subject or block of rows."""
    is_present = ~np.isnan(values)
    distinct, codes, sizes = np.unique(values[is_present], return_inverse=True, return_counts=True)
    if len(distinct) < min_periods or len(codes) < _MIN_STEPS:
        return False
    steps = np.diff(codes)
    if (steps >= 0).all() or (steps <= 0).all():
        return True
    ranks = (sizes.cumsum() - sizes / 2)[codes]
    if abs(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) >= _MIN_ROW_CORRELATION:
        return True
    if units is not None:
        steps = steps[np.diff(units[is_present]) == 0]
    signs = np.sign(steps[steps != 0])
    return len(signs) >= _MIN_STEPS and abs(signs.mean()) >= 2 * _MIN_RISING_FRACTION - 1


def _iter_followers(values: dict[str, np.ndarray], times: np.ndarray) -> Iterator[str]:
    """Columns that `times` determines, and that step through their values in a fixed order."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    is_same_time = np.diff(times[order]) == 0
    for name, column in values.items():
        column = column[order]
        if (np.abs(np.diff(column))[is_same_time] > 0).any():
            continue
        runs = _collapse_runs(column)
        is_counter = (np.diff(runs) > 0).all() and len(runs) > _MAX_CYCLE_LENGTH
        if is_counter or _has_fixed_order(runs):
            yield name


def _collapse_runs(values: np.ndarray) -> np.ndarray:
    values = values[~np.isnan(values)]
    return values[np.diff(values, prepend=np.nan) != 0]


def _has_fixed_order(runs: np.ndarray) -> bool:
    """Whether each value has its own successor, as the months do."""
    distinct, codes = np.unique(runs, return_inverse=True)
    size = len(distinct)
    if not _MIN_PERIODS <= size <= _MAX_CYCLE_LENGTH or (distinct % 1).any():
        return False
    transitions = np.bincount(codes[:-1] * size + codes[1:], minlength=size**2).reshape(size, size)
    successors = transitions.argmax(1)[transitions.any(1)]
    is_regular = transitions.max(1).sum() >= _MIN_SUCCESSOR_FRACTION * transitions.sum()
    is_dense = np.ptp(distinct) < 2 * size  # values that never repeat have one successor too
    return bool(is_regular and is_dense and len(np.unique(successors)) == len(successors))
