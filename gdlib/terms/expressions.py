"""What terms add to a score, as plain data. The exports read these, and know no kind of term."""

from typing import NamedTuple

Values = list[float]  # one for each of a row's scores
# A lower-case number that a double identifies: longer runs of digits are compared as text.
NUMBER_PATTERN = "^[+-]?(0*[0-9]{1,15}([.][0-9]{0,40})?|[.][0-9]{1,40})(e[+-]?[0-9]{1,2})?$"


class Line(NamedTuple):
    """slope * (x - origin), or `blank` where x is missing."""

    column: str
    origin: float
    slope: Values
    blank: Values


class Points(NamedTuple):
    """values[i] where the number equals codes[i] in its column's own precision; otherwise 0."""

    column: str
    codes: list[float]
    values: list[Values]


class Knots(NamedTuple):
    """Nodes at which a number has values, straight between and flat beyond; then one for blank."""

    column: str
    part: str | None  # of a date
    knots: list[float]


class Levels(NamedTuple):
    """The node of each of a category's codes."""

    column: str
    nodes: list[int]


class Grid(NamedTuple):
    """Values at the nodes of one axis, or row by row at those of two."""

    axes: list[Knots | Levels]
    values: list[Values]


class Interval(NamedTuple):
    """The code of a text that is a number from `low` to `high`, both included."""

    low: float
    high: float
    code: int


class Codes(NamedTuple):
    """From a cell to a category's code: by its text, else by its numeric value, else `other`."""

    of_text: dict[str, int]  # not normalized: each export applies its own rule to both sides
    of_number: list[Interval]  # for texts that match NUMBER_PATTERN
    blank: int
    other: int
    match_case: bool


def node_count(axis: Knots | Levels) -> int:
    return len(axis.knots) + 1 if isinstance(axis, Knots) else max(axis.nodes) + 1
