"""Where a column's values lie among a few nodes. Curves and pairs have a value at each node."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, Self, cast, get_args

import numpy as np
from pydantic import model_serializer, model_validator

from gdlib.tables.missing_codes import match_code
from gdlib.tables.reading import Stored
from gdlib.tables.rounding import round_knots
from gdlib.tables.store import Batch, Columns
from gdlib.terms.encoding import Encoding
from gdlib.terms.expressions import Knots, Levels
from gdlib.terms.number import Number

DatePart = Literal["weekday", "month", "hour"]
# A cycle is told from the trend only once the dates span this many days.
_DAYS_TO_SEE: dict[DatePart, int] = {"weekday": 14, "month": 500, "hour": 2}
_FEWEST_KNOTS, _MOST_KNOTS, _KNOTS_A_ROOT_OF_ROWS = 6, 56, 1.0
# Knots end at the last value within a fence, so that a few outliers do not set a curve's slope. The
# fence is this fraction of the range beyond the row that is so many in from either end.
_FENCE, _OUTER_ROWS, _ROWS_AN_OUTER_ROW = 0.25, 10, 50
_THURSDAY = 3  # 1970-01-01, where Monday is 0


def date_part(days: np.ndarray, part: DatePart | None) -> np.ndarray:
    """The weekday from Monday's 0, the month from 1, or the hour; NaN where the date is."""
    if part is None:
        return days
    if part == "weekday":
        return (np.floor(days) + _THURSDAY) % 7
    if part == "hour":
        return np.floor(np.round(days * 86_400) / 3600) % 24
    dates = np.floor(np.nan_to_num(days)).astype("datetime64[D]")
    return dates.astype("datetime64[M]").astype(np.int64) % 12 + 1 + 0 * days


class Nodes(Stored):
    """The knots or levels, and then one more node: for a blank number, or any other level."""

    column: str
    part: DatePart | None = None
    codes: list[float] | None = None  # special codes, in training; the last node is any other value
    knots: list[float] | None = None
    levels: list[str] | None = None

    @model_validator(mode="after")
    def _knots_or_levels(self) -> Self:
        if (
            sum(map(bool, (self.knots, self.levels, self.codes))) != 1
            or (np.diff(self.knots or []) <= 0).any()
        ):
            raise ValueError(f"{self.column} needs either levels, or knots that rise")
        return self

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Callable[["Nodes"], dict[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}

    @property
    def name(self) -> str:
        return self.column if self.part is None else f"{self.column} ({self.part})"

    @property
    def size(self) -> int:
        return len(self.knots or self.levels or self.codes or []) + 1

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return (
            self.column,
            self.part,
            bool(self.codes),
            *(self.knots or self.levels or self.codes or []),
        )

    def taking(self, kept: np.ndarray | None) -> "Nodes":
        """With only these of its knots or levels."""
        if self.codes:
            return self
        field = "knots" if self.knots else "levels"
        own = getattr(self, field)
        some: Any = {field: own if kept is None else [own[node] for node in kept]}
        return Nodes(column=self.column, part=self.part, **some)

    def of_terms(self, encoding: Encoding) -> np.ndarray:
        """The node of each of a category's terms, and last, that of a value with no term."""
        nodes = {level: node for node, level in enumerate(self.levels or [])}
        names = encoding.category(self.column).names
        return np.array([nodes.get(name, self.size - 1) for name in names] + [self.size - 1], float)

    def expression(self, encoding: Encoding) -> Knots | Levels:
        if self.knots is None:
            return Levels(self.column, self.of_terms(encoding).astype(int).tolist())
        return Knots(self.column, self.part, self.knots)

    def positions(self, encoding: Encoding, columns: Columns) -> np.ndarray:
        """2.25 is a quarter of the way from node 2 to node 3. Beyond an end knot is at it."""
        if self.codes:
            values = cast(np.ndarray, columns[self.column])
            matches = [match_code(values, code) for code in self.codes]
            return np.select(matches, np.arange(len(matches), dtype=float), len(matches))
        if self.knots is None:
            terms = encoding.category(self.column).codes(columns, encoding.spelling.missing)
            return self.of_terms(encoding)[terms]
        values = date_part(encoding.get_number(self.column).get_measurements(columns), self.part)
        positions = np.interp(values, self.knots, np.arange(len(self.knots), dtype=float))
        positions[np.isnan(values)] = len(self.knots)
        return positions


def every_axis(encoding: Encoding, batch: Batch, scale: float, min_count: int) -> Iterator[Nodes]:
    """For each column, cycle of a date and set of special codes.

    `batch` is a sample of the training rows, which are `scale` times as many.
    """
    observations = batch.observation_counts
    root = round(scale * observations.sum()) ** 0.5
    count = int(np.clip(_KNOTS_A_ROOT_OF_ROWS * root, _FEWEST_KNOTS, _MOST_KNOTS))
    for number in encoding.numbers:
        values = number.get_measurements(batch.columns)
        values, counts = values[is_present := ~np.isnan(values)], observations[is_present]
        yield Nodes(
            column=number.name, knots=_choose_knots(number, values, counts, count, min_count)
        )
        if number.code_indicators:
            yield Nodes(column=number.name, codes=number.code_indicators.codes)
        for part in get_args(DatePart) if number.type == "date" and len(values) else ():
            seen = np.unique(date_part(values, part))
            if len(seen) > 1 and np.ptp(values) >= _DAYS_TO_SEE[part]:
                yield Nodes(column=number.name, part=part, knots=seen.tolist())
    for category in encoding.categories:
        yield Nodes(column=category.name, levels=category.names)


def _choose_knots(
    number: Number, values: np.ndarray, counts: np.ndarray, knot_count: int, min_count: int
) -> list[float]:
    """Half spaced evenly by observations and half by distinct values, within a fence."""
    distinct, indices = np.unique(values, return_inverse=True)
    counts = np.bincount(indices, counts).round(6)
    bounds = np.array([number.low, number.high])
    if not len(distinct):
        return np.unique(bounds).tolist()
    private_values, cumulative = distinct[counts < min_count], counts.cumsum()
    outer = min(_OUTER_ROWS, cumulative[-1] // _ROWS_AN_OUTER_ROW)
    low = distinct[cumulative.searchsorted(outer)]
    high = distinct[
        min(cumulative.searchsorted(cumulative[-1] - outer, "right"), len(distinct) - 1)
    ]
    reach = _FENCE * (high - low) if low < high else np.inf
    inside = distinct[(low - reach <= distinct) & (distinct <= high + reach)]
    distinct, indices = np.unique(distinct.clip(inside[0], inside[-1]), return_inverse=True)
    if len(distinct) > knot_count:
        fractions = np.bincount(indices, counts) / cumulative[-1]
        # One common value needs only one knot.
        passed = np.minimum((fractions + 1 / len(distinct)) / 2, 1 / knot_count).cumsum()
        inner = passed.searchsorted(np.linspace(0, passed[-1], knot_count)[1:-1])
        distinct = np.unique(distinct[[0, *inner, -1]])
    return round_knots(distinct, private_values)
