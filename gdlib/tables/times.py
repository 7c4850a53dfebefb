"""Times of day and durations, as seconds."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlib.tables.cells import distinct, flags, floats, matches, only

_CLOCK = (
    r"(?P<sign>[+-]?)(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
)
TIME = rf"(?:(?P<days>-?\d+) days?,? )?{_CLOCK}"
WITH_DAYS = rf"-?\d+ days?,? {_CLOCK}"
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def to_seconds(column: pa.Array, marks: Collection[str]) -> np.ndarray:
    """NaN where missing. 8:05 is hours and minutes."""
    if pa.types.is_duration(column.type):
        return floats(column.cast(pa.int64())) / _TICKS_A_SECOND[column.type.unit]
    cells = distinct(column)
    # pandas leaves the clock out where every duration is a whole number of days.
    texts = pc.replace_substring_regex(cells.texts, r"^(-?\d+ days?)$", r"\1 0:00")
    present = ~cells.are_missing(marks)
    cells.refuse(
        present & ~matches(texts, TIME),
        "is not a time or a duration, such as 8:05 or 36:00:00. Correct it, add it to `missing`, "
        "or declare the column a category",
    )
    parts = pc.extract_regex(pc.ascii_lower(texts), f"^{TIME}$")

    def has(name: str, text: str = ".+") -> np.ndarray:
        return present & matches(parts.field(name), text)

    days, hours, minutes, seconds = (
        np.nan_to_num(floats(only(parts.field(name), has(name))))
        for name in ("days", "hours", "minutes", "seconds")
    )
    if has("seconds").any():  # a stopwatch writes 59:30 before 1:00:10
        cells.refuse(
            present & ~has("seconds") & (hours >= 24),
            "could be hours and minutes, or minutes and seconds. Write it with all three",
        )
    hours = np.where(has("half"), hours % 12 + 12 * has("half", "pm"), hours)
    clock = (hours * 60 + minutes) * 60 + seconds
    negative = flags(pc.starts_with(parts.field("sign"), "-"))
    return np.where(present, days * 86_400 + np.where(negative, -clock, clock), np.nan)[cells.index]
