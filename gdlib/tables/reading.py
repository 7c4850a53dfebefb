"""How a column of quantities is read. Training decides it, and the model stores it."""

import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_serializer

from gdlib.tables.cells import CellError, strings
from gdlib.tables.dates import Order, to_days
from gdlib.tables.numbers import Units, as_numbers, to_numbers
from gdlib.tables.readers.source import Source
from gdlib.tables.time_zones import ANY, LOCAL, MIXED, UTC, get_zone_rule
from gdlib.tables.times import to_seconds

Quantity = Literal["number", "date", "time"]
ColumnType = Literal[Quantity, "category"]
Result = TypeVar("Result")
_MOST_THREADS, _ROWS_WORTH_THREADS = 8, 4000
_SERIAL_DIGITS = 5


class Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fields, and not what was cached from them."""
        return super().__getstate__() | {
            "__dict__": {name: vars(self)[name] for name in type(self).model_fields}
        }


class Reading(Stored):
    decimal: Literal[".", ","] | None = "."  # None where the file does not show which
    thousands: bool = False  # whether commas part thousands
    sign: str = ""  # percent, or a currency
    units: Units = "check"
    missing_codes: list[float] = []
    order: Order | None = None
    first_year: int | None = Field(
        default=None, ge=1000, le=9000
    )  # of those that two digits can mean
    time_zone: str | None = None  # of a date; see time_zones.py. Formats 1 and 2 have none
    # Set when reading new rows: the dates' training range, in days since 1970.
    trained_days: tuple[float, float] | None = Field(default=None, exclude=True)

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, time_zone: str | None) -> str | None:
        get_zone_rule(time_zone)
        return time_zone

    def convert_to_utc(self) -> Self:
        """A copy that reads instants, which order rows even where their offsets differ."""
        return self.model_copy(update={"time_zone": UTC})

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: Callable[["Reading"], dict[str, Any]]) -> dict[str, Any]:
        """Most columns are plain, and a model may have thousands."""
        fields = type(self).model_fields
        return {key: value for key, value in dump(self).items() if value != fields[key].default}

    def read(self, kind: Quantity, column: pa.Array, marks: Collection[str]) -> np.ndarray:
        """float64, with NaN where a value is missing."""
        if kind == "date":
            zone_rule = get_zone_rule(self.time_zone, self.trained_days)
            days = to_days(column, self.order, marks, self.first_year, zone_rule)
            if marks and self.time_zone:  # formats 1 and 2 match a mark only by its text
                days = np.where(np.isin(days, self.list_missing_values(kind, marks)), np.nan, days)
            return days
        if kind == "time":
            return to_seconds(column, marks)
        if pa.types.is_duration(column.type) and self.units != "as_written":
            reason = "is a duration, but the column is read as plain numbers. Convert it to those"
            raise CellError(0, column[0], reason)
        marks = [*marks, *map(str, self.missing_codes)]
        return to_numbers(column, self.decimal, marks, self.sign, self.units)

    def list_missing_values(self, kind: Quantity, marks: Collection[str]) -> list[float]:
        """The values that stand for a missing one, such as -999 or the date 9999-12-31."""
        if kind == "number":
            values = as_numbers(marks) + self.missing_codes
        else:
            values = []
            # A short number would pass for a spreadsheet's serial date.
            for mark in (mark for mark in marks if len(mark) > _SERIAL_DIGITS or kind == "time"):
                with contextlib.suppress(CellError):
                    values += self.read(kind, strings([mark]), []).tolist()
        return list(filter(np.isfinite, values))

    def remarks(self, kind: Quantity, only_risky: bool = False) -> list[str]:
        """What was decided, for a person. Risky guesses are those that no cell can confirm."""
        remarks = []
        if self.missing_codes:
            codes = ", ".join(f"{code:.15g}" for code in self.missing_codes)
            remarks.append(f"{codes} is read as missing (see `missing_codes`)")
        if self.order == "year":
            remarks.append("the year is first (see `year_first`)")
        if self.first_year:
            years = f"{self.first_year} to {self.first_year + 99}"
            remarks.append(f"two-digit years are {years} (see `first_year`)")
        if only_risky:
            return remarks
        plain = {
            f"{self.order} first": self.order in ("day", "month"),
            "decimal comma": self.decimal == ",",
            "commas part thousands": self.thousands,
            "percentages are divided by 100": self.sign == "%",
            f"in {self.sign}": self.sign not in ("", "%"),
            f"local time in {self.time_zone}": self.time_zone not in (None, UTC, LOCAL, MIXED, ANY),
            "in seconds": kind == "time",
        }
        return [remark for remark, applies in plain.items() if applies] + remarks


class QuantityCells(Stored):
    """A target or weight: how its cells were read, and their range in training."""

    name: str
    type: Quantity = "number"
    reading: Reading
    low: float | None = None
    high: float | None = None


def each_column[Result](
    source: Source, batch: pa.RecordBatch, first_row: int, work: Callable[[str, pa.Array], Result]
) -> dict[str, Result]:
    """Run `work` on every column. Arrow lets go of the GIL, so much text is worth threads."""

    def run(part: Sequence[tuple[str, pa.Array]]) -> dict[str, Result]:
        results = {}
        for name, column in part:
            with source.naming_the_cell(name, first_row):
                results[name] = work(name, column)
        return results

    pairs = list(zip(batch.schema.names, batch.columns, strict=True))
    texts = sum(not pa.types.is_primitive(kind) for kind in batch.schema.types)
    threads = min(os.cpu_count() or 1, texts, _MOST_THREADS)
    if len(batch) < _ROWS_WORTH_THREADS or threads < 2:
        return run(pairs)
    size = -(-len(pairs) // (4 * threads))
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(run, [pairs[start : start + size] for start in range(0, len(pairs), size)])
        return {name: result for part in parts for name, result in part.items()}
