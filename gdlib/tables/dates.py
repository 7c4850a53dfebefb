"""Dates in the usual spellings, as days since 1970-01-01 in local wall-clock time."""

__lazy_modules__ = ["pandas"]

import contextlib
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gdlib.tables import time_zones
from gdlib.tables.cells import (
    CellError,
    arrow,
    distinct,
    flags,
    floats,
    is_text,
    matches,
    only,
    rewritten,
)
from gdlib.tables.time_zones import SECONDS_PER_DAY, UNKNOWN_OFFSET, ZONE_PATTERN, ZoneRule

Order = Literal["day", "month", "year"]  # which comes first in a date of three numbers

_DAY, _MONTH = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR, _FULL_YEAR = r"(\d{4}|\d\d)", r"(19|20)\d\d"
_ZONE = rf" ?({ZONE_PATTERN})?"
_TIME = rf"((T|,? +)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?{_ZONE})?"
_ORDERED: dict[Order, str] = {
    "day": rf"{_DAY}[./-]{_MONTH}[./-]{_YEAR}{_TIME}",
    "month": rf"{_MONTH}[./-]{_DAY}[./-]{_YEAR}{_TIME}",
    "year": rf"\d\d[./-](0[1-9]|1[0-2])[./-](0[1-9]|[12]\d|3[01]){_TIME}",
}
_VERSION = r"(\d\.\d\d?|\d\d\.\d)\.\d\d"
_WITH_NAME = rf"({_DAY}(st|nd|rd|th|\.)?[ -]?{_NAME}|{_NAME}[ -]{_DAY}(st|nd|rd|th)?,?)"
_COMPACT_DAY = rf"{_FULL_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_COMPACT_TIME = r"([01]\d|2[0-3])[0-5]\d([0-5]\d)?"
_COMPACT = rf"{_COMPACT_DAY}({_COMPACT_TIME})?(\.0)?"
_PERIOD = (
    rf"{_FULL_YEAR}[/-](0[1-9]|1[0-2])|{_MONTH}[/-]{_FULL_YEAR}|{_NAME},?[ /-]?{_FULL_YEAR}"
    rf"|{_FULL_YEAR}[ /-]{_NAME}|{_FULL_YEAR}[ -]?Q[1-4]|Q[1-4][ /-]{_FULL_YEAR}"
)
_WEEK = rf"{_FULL_YEAR}-W(0[1-9]|[1-4]\d|5[0-3])-[1-7]"
_ONE_WAY = (
    rf"([12]\d{{3}}[./-]{_MONTH}[./-]{_DAY}"
    rf"|([a-z]{{3,9}},? )?{_WITH_NAME}[ -]?\d{{4}}"
    rf"|{_DAY}[ -]{_NAME}[ -]\d\d){_TIME}"
    rf"|{_WEEK}|{_PERIOD}|{_COMPACT}|{_COMPACT_DAY}[T _]{_COMPACT_TIME}{_ZONE}"
)
# Some programs' own spellings, and how to turn each into one of the above.
_DIALECTS = (
    (rf"(?i)^{_NAME}-\d\d$", r"01-\0"),  # a spreadsheet's month, Jan-20
    (r"^(\d\d?)/?([A-Za-z]{3})/?(\d{4}|\d\d)(?:$|[: ](\d\d:.*))", r"\1-\2-\3 \4"),  # SAS, logs
    (r"^[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) (\d\d:.*) (\d{4})$", r"\2 \1 \4 \3"),  # C's ctime
    (r"^(\d{4})(\d\d)(\d\d)[T ](\d\d:)", r"\1-\2-\3 \4"),
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
    (r"^(\d{4}) ?M(\d\d)$", r"\1-\2"),
    (r"^(\d{4})[ -]?W(\d\d)$", r"\1-W\2-1"),
)
_SHORT_NUMERIC = r"^(\d\d?[./-]\d\d?[./-])(\d\d)(\D|$)"
_SHORT_NAMED = r"^(\d\d?[ -][A-Za-z]+\.?[ -])(\d\d)(\D|$)"
_REWRITES = (
    (r"^(\d{4})[./](\d\d?)[./](\d\d?)", r"\1-\2-\3"),
    (r"^(\d{8})[T _]?(\d\d)(\d\d)(\d\d)", r"\1T\2:\3:\4"),
    (r"^(\d{8})[T _]?(\d\d)(\d\d)", r"\1T\2:\3"),
    (r"^(\d{4})(\d\d)(\d\d)(T[^.]*)?(\.0)?$", r"\1-\2-\3\4"),
    (r"^(\d\d?)[/-](\d{4})$", r"\2-\1"),
    (r"(?i)^(\d{4})[ -]?Q(\d)$|^Q(\d)[ /-](\d{4})$", r"\1\4Q\2\3"),
    *((f"Q{quarter}$", f"-{3 * quarter - 2}") for quarter in (1, 2, 3, 4)),
    (r"^(\d{4})-(\d)\b", r"\1-0\2"),
    (r"^(\d{4}-\d\d)-(\d)(\D|$)", r"\1-0\2\3"),
)
_MICROSECONDS_A_DAY = 86_400e6
_SERIAL_OF_1970 = 25_569  # spreadsheets count days from the end of 1899
_SERIAL = r"[3-6]\d{4}([.,]\d+)?"  # 1982 to 2091; smaller counts could as well be from 1970
_UNIX_FIRST_YEAR = 1970
_UTC_RULE = time_zones.get_zone_rule(time_zones.UTC)
_NOT_A_DATE = "is not a date. Correct it, add it to `missing`, or declare the column a category"


class ShortDate(NamedTuple):
    """A date whose year has two digits, as written. A month's name has 0 for its number."""

    first: int
    second: int
    third: int

    def in_order(self, order: Order) -> tuple[int, int, int] | None:
        """Its year, month and day, if it can be read that way."""
        first, second, third = self
        if not second:
            return None if order == "year" else (third, 1, first)
        year, month, day = {
            "day": (third, second, first),
            "month": (third, first, second),
            "year": (first, second, third),
        }[order]
        return (year, month, day) if 1 <= month <= 12 and 1 <= day <= 31 else None


def orders(texts: pa.Array) -> dict[Order, np.ndarray]:
    """Which texts are dates in each order."""
    one_way = matches(texts, _ONE_WAY)
    if one_way.all() or not matches(texts, r"\d\d?[./-].*").any():
        return dict.fromkeys(_ORDERED, one_way)
    possible = ~matches(texts, _VERSION)
    return {order: one_way | (possible & matches(texts, form)) for order, form in _ORDERED.items()}


def short_dates(dates: pa.Array) -> set[ShortDate]:
    found = set()
    for pattern in (_SHORT_NUMERIC, _SHORT_NAMED):
        short = dates.filter(pc.match_substring_regex(dates, pattern))
        days = pc.unique(pc.replace_substring_regex(short, f"{pattern}.*", r"\1\2"))
        for text in days.to_pylist():
            first, *month, last = map(int, re.findall(r"\d+", text))
            found.add(ShortDate(first, sum(month), last))
    return found


def respelt(texts: pa.Array) -> pa.Array:
    """With each dialect in a usual spelling. `orders` and `short_dates` know only those."""
    if not matches(texts, "|".join(f"{pattern}.*" for pattern, _ in _DIALECTS)).any():
        return texts
    return pc.ascii_rtrim(rewritten(texts, _DIALECTS), " ")


def are_compact(numbers: pa.Array) -> bool:
    """Whether each of these is a date such as 20240131."""
    return bool(matches(distinct(numbers).texts, _COMPACT).all())


def is_temporal(column: pa.Array) -> bool:
    return bool(pa.types.is_date(column.type) or pa.types.is_timestamp(column.type))


def to_days(
    column: pa.Array,
    order: Order | None,
    marks: Collection[str],
    first_year: int | None = None,
    zone_rule: ZoneRule = _UTC_RULE,
) -> np.ndarray:
    """NaN where missing. With no `order`, a date that reads two ways is an error.

    A year of two digits is one of the hundred that start with `first_year`. `zone_rule` decides
    which timestamps with an offset or zone are converted.
    """
    if pa.types.is_timestamp(column.type) and column.type.tz and zone_rule != _UTC_RULE:
        column = _convert_to_wall_clock(column, zone_rule)
    if not marks and (is_temporal(column) or is_text(column)):
        with contextlib.suppress(pa.ArrowException):  # typed, or ISO 8601
            return _days(column)
    cells = distinct(column)
    is_serial = matches(cells.texts, _SERIAL) & (present := ~cells.are_missing(marks))
    present &= ~is_serial
    texts = respelt(cells.texts)
    if order == "year":
        is_short = arrow(matches(texts, _ORDERED["year"]))
        moved = pc.replace_substring_regex(texts, r"^(\d\d).(\d\d).(\d\d)", r"\3-\2-\1")
        texts, order = pc.if_else(is_short, moved, texts), "day"
    fits = orders(texts)
    cells.refuse(
        present & matches(texts, r"\d{1,5}([.,]\d+)?"),
        "is not a date. If it is a spreadsheet's serial number for one, format the column as dates",
    )
    cells.refuse(present & ~fits["day"] & ~fits["month"], _NOT_A_DATE)
    if order is None:
        order = "month" if (present & ~fits["day"]).any() else "day"
        if (fits["day"] == fits["month"])[present].all():
            swapped = _as_iso(texts, "day", first_year), _as_iso(texts, "month", first_year)
            cells.refuse(
                present & flags(pc.not_equal(*swapped)),
                "could have the day or the month first. Set `day_first` to true or false",
            )
    cells.refuse(
        present & ~fits[order],
        f"does not have the {order} first, as the rest do. Correct it, or set `day_first`",
    )
    iso_texts, shifts = only(_as_iso(texts, order, first_year), present), np.zeros(len(texts))
    if zone_rule == _UTC_RULE:
        days = _parsed(iso_texts)
    else:
        wall_clock_texts, offsets = time_zones.split_offsets(iso_texts)
        days = _parsed(wall_clock_texts)
        shifts = zone_rule.compute_shifts(days * SECONDS_PER_DAY, offsets)
    cells.refuse(np.isnan(shifts), UNKNOWN_OFFSET)
    # In whole microseconds, so that a converted midnight is exactly a whole day.
    shifted = (np.round(days * _MICROSECONDS_A_DAY) + shifts * 1e6) / _MICROSECONDS_A_DAY
    days = np.where(shifts == 0, days, shifted)
    cells.refuse(present & np.isnan(days), _NOT_A_DATE)
    serials = floats(pc.replace_substring(only(texts, is_serial), ",", "."))
    return np.where(is_serial, serials - _SERIAL_OF_1970, days)[cells.index]


def _convert_to_wall_clock(column: pa.Array, zone_rule: ZoneRule) -> pa.Array:
    """Typed timestamps with a zone, as timestamps with none."""
    microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    instants = floats(microseconds) / 1e6
    column_rule = time_zones.get_column_rule(column)
    offsets = column_rule.get_offsets(instants)
    is_utc = column_rule == _UTC_RULE
    if is_utc or zone_rule.scope == "aware":
        offsets = offsets + zone_rule.compute_shifts(instants + offsets, offsets, is_utc)
    if (is_unknown := np.isnan(offsets)).any():
        row = int(is_unknown.argmax())
        raise CellError(row, str(column[row]), UNKNOWN_OFFSET)
    return pc.add(microseconds, arrow(offsets.astype(np.int64) * 10**6)).cast(pa.timestamp("us"))


def _as_iso(texts: pa.Array, order: Order, first_year: int | None) -> pa.Array:
    """Rewritten so that no parser has to guess the order or the century."""
    century, turn = divmod(first_year or _UNIX_FIRST_YEAR, 100)
    early = "|".join(f"{year:02d}" for year in range(turn)) or "none"
    rewrites = []
    # Format 1 stored no `first_year`, and left the century of 25-Mar-50 to the parser.
    for short in (_SHORT_NUMERIC, _SHORT_NAMED) if first_year else (_SHORT_NUMERIC,):
        if pc.any(pc.match_substring_regex(texts, short)).as_py():
            rewrites.append((short.replace(r"(\d\d)", f"({early})"), rf"\1{century + 1}\2\3"))
            rewrites.append((short, rf"\1{century}\2\3"))
    swap = r"\3-\2-\1" if order == "day" else r"\3-\1-\2"
    rewrites.append((r"^(\d\d?)[./-](\d\d?)[./-](\d{4})", swap))
    return rewritten(texts, [*rewrites, *_REWRITES])


def _parsed(texts: pa.Array) -> np.ndarray:
    with contextlib.suppress(pa.ArrowException):
        return _days(texts)
    series, days = texts.to_pandas(), np.full(len(texts), np.nan)
    for layout in ("ISO8601", "%G-W%V-%u", "mixed"):  # the last is a hundred times slower
        left = np.isnan(days)
        parsed = pd.to_datetime(series[left], format=layout, utc=True, errors="coerce")
        days[left] = _days(pa.array(parsed))
    return days


def _days(column: pa.Array) -> np.ndarray:
    microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return floats(microseconds) / _MICROSECONDS_A_DAY
