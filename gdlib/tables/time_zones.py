"""Timestamps with an offset or zone, as local wall-clock time.

Training records one time zone for each date column, which decides how new rows are read:

| `time_zone`  | Training saw                | A new timestamp with an offset or zone     |
|--------------|-----------------------------|--------------------------------------------|
| A zone, UTC  | That zone                   | Is converted to it                         |
| `+09:00`     | That one offset             | As written; UTC is converted where certain |
| `local`      | Several offsets, or no zone | As written; UTC is an error                |
| `mixed`      | UTC and other offsets       | As written; a typed UTC column is an error |
| `any`        | Dates with no time of day   | As written                                 |
"""

import re
from bisect import bisect_left
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlib.tables.cells import CellError, floats

UTC, LOCAL, MIXED, ANY = "UTC", "local", "mixed", "any"
SECONDS_PER_DAY = 86_400
ZONE_PATTERN = r"Z|UTC|GMT|[+-]\d\d(?::?\d\d)?"
UNKNOWN_OFFSET = (
    "is in UTC, but the model was trained on local time and cannot tell its offset from UTC. "
    "Convert the column to local time"
)
_CLOCK_PATTERN = r"(?:\d:\d\d(?:[.,]\d+)? ?(?:[ap]m)?|\d{8}[T _]\d{4,6})"
_SUFFIX_PATTERN = rf"(?i)(?P<clock>{_CLOCK_PATTERN}) ?(?P<zone>{ZONE_PATTERN})$"
_TIME_OF_DAY_PATTERN = r"[1-9]\d?:\d\d|:(?:0[1-9]|[1-5]\d)|^\d{8}[T _]0*[1-9]"  # not midnight
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)?")
_UTC_NAMES = frozenset(["Z", "UTC", "GMT", "ETC/UTC", "ETC/GMT"])
# No region from Tehran to Tokyo observes daylight saving time. In seconds east of UTC.
_MIN_CONSTANT_OFFSET, _MAX_CONSTANT_OFFSET = 12_600, 32_400
_DAYS_PER_YEAR = 365
_EPOCH = datetime.fromisoformat("1970-01-01T00:00Z")
_TRANSITION_SEARCH_TIMES = range(-2_208_988_800, 4_102_444_800, 7 * SECONDS_PER_DAY)  # 1900-2100


class ZoneRule(NamedTuple):
    """Which timestamps are converted to the training zone, and that zone's offset from UTC.

    `scope` is "aware" for every timestamp with an offset, "utc" for those at offset 0, and "typed"
    for those whose type holds only an instant. The rest are read as written.
    """

    scope: Literal["aware", "utc", "typed"]
    transitions: list[int]  # ascending, in seconds since 1970 UTC
    offsets: list[int | None]  # seconds, before the first transition and from each; None: unknown

    def get_offsets(self, instants: np.ndarray) -> np.ndarray:
        """NaN where the offset is unknown."""
        return np.array(self.offsets, float)[np.searchsorted(self.transitions, instants, "right")]

    def compute_shifts(
        self, seconds: np.ndarray, offsets: np.ndarray, is_typed_utc: bool = False
    ) -> np.ndarray:
        """The seconds to add to wall-clock `seconds` written at `offsets` (NaN for none).

        A shift is NaN where a timestamp must be converted and the zone's offset is unknown.
        """
        if self.scope == "aware" or is_typed_utc:
            is_converted = ~np.isnan(offsets)
        else:
            is_converted = (offsets == 0) & (self.scope == "utc")
        shifts = self.get_offsets(np.round(seconds - offsets, 5)) - offsets
        return np.where(is_converted & ~np.isnan(seconds), shifts, 0.0)


def get_zone_rule(
    time_zone: str | None, trained_days: tuple[float, float] | None = None
) -> ZoneRule:
    """`trained_days` is the column's training range, in days since 1970."""
    time_zone = time_zone or UTC  # model formats 1 and 2 convert every timestamp to UTC
    if time_zone in (LOCAL, MIXED):
        return ZoneRule("utc" if time_zone == LOCAL else "typed", [], [None])
    if time_zone in (UTC, ANY):
        return ZoneRule("aware" if time_zone == UTC else "typed", [], [0])
    if (offset := parse_offset(time_zone)) is None:
        return _load_named_zone(time_zone)
    low, high = trained_days or (0, _DAYS_PER_YEAR)
    if high - low >= _DAYS_PER_YEAR or _MIN_CONSTANT_OFFSET <= offset <= _MAX_CONSTANT_OFFSET:
        return ZoneRule("utc", [], [offset])
    # Daylight saving time may change the offset outside the training range.
    first, last = (round(days * SECONDS_PER_DAY) - offset for days in (low, high))
    return ZoneRule("utc", [first - 1, last + 1], [None, offset, None])


@cache
def _load_named_zone(name: str) -> ZoneRule:
    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"the time zone {name!r} is not in this system's database") from None

    def get_offset(instant: int) -> int:
        moment = _EPOCH + timedelta(seconds=instant)
        return round((moment.astimezone(zone).utcoffset() or timedelta()).total_seconds())

    def find_transition(start: int, stop: int) -> int:
        before = get_offset(start)
        return start + bisect_left(range(start, stop), True, key=lambda t: get_offset(t) != before)

    samples = [(instant, get_offset(instant)) for instant in _TRANSITION_SEARCH_TIMES]
    rule = ZoneRule("aware", [], [samples[0][1]])
    for (start, before), (stop, after) in pairwise(samples):
        if before != after:
            rule.transitions.append(find_transition(start, stop))
            rule.offsets.append(after)
    return rule


def parse_offset(zone: str) -> int | None:
    """Seconds east of UTC; None if `zone` is neither UTC nor a fixed offset."""
    if zone.upper() in _UTC_NAMES:
        return 0
    if (match := _OFFSET.fullmatch(zone)) is None:
        return None
    return (-1 if match[1] == "-" else 1) * (int(match[2]) * 3600 + int(match[3] or 0) * 60)


def _normalize_zone(zone: str) -> str:
    if (offset := parse_offset(zone)) is None:
        return zone
    hours, minutes = divmod(abs(offset) // 60, 60)
    return f"{'-' if offset < 0 else '+'}{hours:02d}:{minutes:02d}" if offset else UTC


def find_time_zones(dates: pa.Array) -> set[str]:
    """The zones of typed or text dates; LOCAL for times of day that have none."""
    if pa.types.is_date(dates.type):
        return set()
    if pa.types.is_timestamp(dates.type):
        if dates.type.tz:
            get_column_rule(dates)  # raises for an unknown zone
            return {_normalize_zone(dates.type.tz)}
        has_time = pc.not_equal(dates, pc.floor_temporal(dates, unit="day"))
    elif zones := set(pc.unique(_extract_zones(dates)).to_pylist()) - {None}:
        return set(map(_normalize_zone, zones))
    else:
        has_time = pc.match_substring_regex(dates, _TIME_OF_DAY_PATTERN)
    return {LOCAL} if pc.any(has_time).as_py() else set()


def choose_time_zone(found: Collection[str]) -> str:
    """A column's `time_zone`, from what `find_time_zones` found in its training batches."""
    zones = set(found) - {LOCAL}
    if len(zones) > 1:
        return MIXED if UTC in zones else LOCAL
    return zones.pop() if zones else LOCAL if found else ANY


def get_column_rule(column: pa.Array) -> ZoneRule:
    """The rule of a typed column's own zone."""
    try:
        return get_zone_rule(_normalize_zone(column.type.tz))
    except ValueError:
        raise CellError(None, column.type.tz, "is an unknown time zone. Install tzdata") from None


def split_offsets(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The timestamps without their zones, and each one's offset in seconds (NaN for none)."""
    zones = _extract_zones(texts).dictionary_encode()
    if not len(zones.dictionary):
        return texts, np.full(len(texts), np.nan)
    offsets = np.array([*map(parse_offset, zones.dictionary.to_pylist()), None], float)
    indices = np.nan_to_num(floats(zones.indices), nan=-1).astype(np.int64)
    return pc.replace_substring_regex(texts, _SUFFIX_PATTERN, r"\1"), offsets[indices]


def _extract_zones(texts: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(texts, _SUFFIX_PATTERN), "zone")
