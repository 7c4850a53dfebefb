"""How a file spells its numbers and dates: one rule for each guess, which ends in a `Reading`.

A spelling is settled by the first of: the user's setting, the column's own telling cells, the
other columns' (if they agree), and what the training file used.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from gdlib.params import FileParams
from gdlib.tables.cells import CellError
from gdlib.tables.dates import Order, ShortDate
from gdlib.tables.numbers import BOOLEAN_WORDS
from gdlib.tables.readers.source import Source
from gdlib.tables.reading import Quantity, Reading
from gdlib.tables.survey import Survey
from gdlib.tables.time_zones import choose_time_zone

_YEAR_DAYS = 365.25
_CENTURY_DAYS = 100 * _YEAR_DAYS
# How many times closer together a reading must keep the dates than its rival does.
_MARGIN = 1.15
_YEAR_FIRST_MARGIN = 4  # as that spelling is the rarer
_PERCENT_MARGIN = 2  # times the largest value in training


class Trained(NamedTuple):
    """A column in training. Format 1 stored no range, and its files are read as they were then."""

    reading: Reading
    low: float | None
    high: float | None


@dataclass(frozen=True)
class FileSpelling:
    source: Source
    surveys: Mapping[str, Survey]
    types: Mapping[str, Quantity]
    params: FileParams

    def readings(self, trained: Mapping[str, Trained] | None = None) -> dict[str, Reading]:
        trained, fields = trained or {}, {}
        for name, kind in self.types.items():
            with self.source.naming_the_cell(name):
                if kind == "number" and name in trained:
                    _check_booleans(self.surveys[name], trained[name])
                fields[name] = self._century(name, trained.get(name)) if kind == "date" else {}
        year_first = {name for name, own in fields.items() if own.get("order") == "year"}
        mark, order = (
            self._agreed("number", ".", ","),
            self._agreed("date", "day", "month", year_first),
        )
        for name, kind in self.types.items():
            survey, known = self.surveys[name], trained.get(name)
            if kind == "date" and known:
                fields[name]["time_zone"] = known.reading.time_zone
                fields[name]["trained_days"] = (known.low or 0, known.high or 0)
            elif kind == "date":
                fields[name]["time_zone"] = choose_time_zone(survey.time_zones)
            if kind == "date" and name not in year_first:
                fields[name]["order"] = self._order(survey, order, known)
            elif kind == "number":
                decimal = self._decimal(survey, mark, known)
                fields[name] = self._unit(survey, decimal, known) | {
                    "decimal": decimal,
                    "thousands": survey.has_commas and decimal == ".",
                    "missing_codes": known.reading.missing_codes if known else [],
                }
        return {name: Reading(**own) for name, own in fields.items()}

    def is_settled(self, trained: Mapping[str, Trained]) -> bool:
        """Whether no reading would rest on a guess that cells yet unseen could overturn."""
        order_known = self.params.day_first is not None or self._agreed("date", "day", "month")
        mark_known = self.params.decimal or self._agreed("number", ".", ",")
        return not any(
            (survey.has_two_way_dates and not order_known)
            or (survey.short_dates and not trained[name].reading.first_year)
            or (survey.has_commas and not mark_known)
            or (survey.has_padded_two_way and not survey.winner(".", ","))
            for name, survey in self.surveys.items()
        )

    def _agreed(self, kind: str, first: str, second: str, but: Collection[str] = ()) -> str | None:
        names = (name for name, own in self.types.items() if own == kind and name not in but)
        winners = {self.surveys[name].winner(first, second) for name in names} - {None}
        return winners.pop() if len(winners) == 1 else None

    def _decimal(self, survey: Survey, others: str | None, known: Trained | None) -> str | None:
        if stated := self.params.decimal or survey.winner(".", ","):
            return stated
        separator, usual = self.source.separator, None
        if known and known.reading.decimal == ",":
            usual = "," if separator != "," or survey.has_commas else None
        elif known and known.reading.thousands:
            usual = "."
        # Whoever writes 1.200 as a decimal would write 950 as 950.000.
        parts_thousands = survey.has_padded_two_way and survey.largest_unmarked > 0
        if parts_thousands and (known is None or known.low is not None):
            if survey.has_commas:
                return others or usual or "."
            return "," if "," in (others, usual) else None
        # A lone 1.234 is plain enough, except where semicolons or a 950 hint at a decimal comma.
        has_hundreds = known is None and not survey.are_whole and survey.largest_unmarked >= 100
        is_plain = separator != ";" and not has_hundreds
        return others or usual or ("." if is_plain and not survey.has_commas else None)

    def _unit(self, survey: Survey, decimal: str | None, known: Trained | None) -> dict[str, Any]:
        """The commonest sign. Reading refuses a cell that conflicts with it."""
        units = self.params.units or (known.reading.units if known else "check")
        sign = max(+survey.signs, key=survey.signs.__getitem__, default="")
        if known is None or known.low is None or known.high is None or units == "as_written":
            return {"sign": sign, "units": units}
        if (sign == "%") == (known.reading.sign == "%"):
            return {"sign": known.reading.sign or sign, "units": units}
        # 11% and 0.11 are the same, but 11 is not; only the size tells which a bare number is.
        values = survey.extremes(decimal).keys() - set(known.reading.missing_codes)
        size = max(map(abs, values), default=0) * (100 if sign == "%" else 1)
        is_like_training = size <= _PERCENT_MARGIN * max(-known.low, known.high)
        if units == "percent":
            return {"sign": "%", "units": units}
        if is_like_training != (sign == "%"):
            return {"sign": sign, "units": "as_written"}
        return {"sign": known.reading.sign, "units": units}

    def _order(self, survey: Survey, others: str | None, known: Trained | None) -> str | None:
        if self.params.day_first is not None:
            return "day" if self.params.day_first else "month"
        usual = known.reading.order if known and known.reading.order != "year" else None
        return survey.winner("day", "month") or others or usual

    def _century(self, name: str, known: Trained | None) -> dict[str, Any]:
        """Years of two digits are read in the way that keeps the dates closest together."""
        short, params = self.surveys[name].short_dates, self.params
        first_year, anchors = params.first_year, []
        if known and known.low is not None and known.high is not None:
            anchors = [known.low + 70 * _YEAR_DAYS, known.high + 70 * _YEAR_DAYS]
            middle = 1900 + round(sum(anchors) / 2 / _YEAR_DAYS)
            first_year = first_year or known.reading.first_year or min(max(middle - 50, 1000), 9000)
        is_year_first = params.year_first
        if is_year_first is None and short and params.day_first is None and (anchors or not known):
            if known and known.reading.first_year:
                is_year_first = known.reading.order == "year" and _days(short, "year") is not None
            else:
                is_year_first = _is_year_first(short, anchors)
        if short and not (first_year or known):
            first_year = _first_year(short, bool(is_year_first))
        return {"first_year": first_year} | ({"order": "year"} if short and is_year_first else {})


def _check_booleans(survey: Survey, trained: Trained) -> None:
    """Reject true and false, which would be read as 1 and 0, if training had other numbers."""
    words = [word for word in survey.words if word.lower() in BOOLEAN_WORDS]
    if words and not {trained.low, trained.high} <= {0, 1, None}:
        reason = "is not a number, and in training this column had numbers other than 0 and 1"
        raise CellError(None, words[0], reason)


def _days(dates: set[ShortDate], order: Order) -> list[float] | None:
    """About how far each is into its century, if all can be read in this order."""
    parts = [each for date in dates if (each := date.in_order(order))]
    days = [_YEAR_DAYS * (year + (month - 1) / 12) + day for year, month, day in parts]
    return days if len(days) == len(dates) else None


def _spans(days: list[float]) -> list[tuple[float, float]]:
    """For each place where the century could turn: the dates' span and their start, least first."""
    days = sorted({day % _CENTURY_DAYS for day in days})
    gaps = pairwise([days[-1] - _CENTURY_DAYS, *days])
    return sorted((_CENTURY_DAYS - (after - before), after) for before, after in gaps)


def _is_year_first(dates: set[ShortDate], anchors: list[float]) -> bool:
    orders: tuple[Order, ...] = ("year", "day", "month")
    spans = {
        order: _spans(days + anchors)[0][0] + 1 for order in orders if (days := _days(dates, order))
    }
    year_first = spans.pop("year", None)
    if year_first is None or not spans:
        return year_first is not None
    year_last = min(spans.values())
    if year_last * _MARGIN <= year_first:
        return False
    # The first of each month would pass for days of the year 2001.
    if year_first * _YEAR_FIRST_MARGIN <= year_last and any(date.first != 1 for date in dates):
        return True
    reason = "could have the year first or last. Set `year_first` to true, or set `day_first`"
    raise CellError(None, _example(dates), reason)


def _first_year(dates: set[ShortDate], is_year_first: bool) -> int:
    """The hundred years around the dates, which are put as near to 2000 as they go."""
    years = [date.first if is_year_first else date.third for date in dates]
    (span, start), *rivals = _spans([(year + 0.5) * _YEAR_DAYS for year in years])
    if rivals and rivals[0][0] < _MARGIN * span:
        reason = "could be in either century. Set `first_year` to the earliest year that is meant"
        raise CellError(None, _example(dates), reason)
    middle = int((start + span / 2) / _YEAR_DAYS) % 100
    return middle + (1850 if middle >= 50 else 1950)


def _example(dates: set[ShortDate]) -> str:
    return "{:02d}-{:02d}-{:02d}".format(*max(dates))
