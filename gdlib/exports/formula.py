"""All that an export needs of a model: its inputs, a sum of expressions, and a link."""

from typing import NamedTuple

import numpy as np

from gdlib.core.losses.log_link import LARGEST_SCORE
from gdlib.model.scoring import Scoring
from gdlib.tables.time_zones import ZoneRule, get_zone_rule
from gdlib.terms.expressions import Codes, Grid, Line, Points, Values
from gdlib.terms.number import Number


class Quantity(NamedTuple):
    type: str  # number, date (days since 1970) or time (seconds)
    missing: list[float]  # values that stand for a blank
    special: list[float]  # values that are blank to lines and knots, but not to points
    is_boolean: bool  # whether the training range allows the column to be stored as a boolean
    zone_rule: ZoneRule | None  # of a date


class Formula(NamedTuple):
    quantities: dict[str, Quantity]
    categories: dict[str, Codes]
    intercept: Values
    lines: list[Line]
    points: list[Points]
    grids: list[Grid]
    link: str
    largest_score: float  # under a log link
    exposure: str | None
    labels: list[str] | None
    cut: float | None  # of two labels, the second is predicted above this score
    outputs: list[str]
    headers: dict[str, str]  # of every column of the training table, by its name


def formula_of(model: Scoring) -> Formula:
    model = model.pruned
    encoding, marks = model.encoding, model.encoding.spelling.missing
    parts = [part.expression(model.weights[span]) for part, span in encoding.spans]
    parts += [shape.to_expression(encoding) for shape in model.shapes]
    names = [*encoding.inputs, *encoding.left_out, model.target]
    return Formula(
        {number.name: _describe_quantity(number, marks) for number in encoding.quantities},
        {category.name: category.export_codes(marks) for category in encoding.categories},
        np.ravel(model.centred_intercept).tolist(),
        [part for part in parts if isinstance(part, Line)],
        [part for part in parts if isinstance(part, Points)],
        [part for part in parts if isinstance(part, Grid)],
        model.kind.link,
        float(LARGEST_SCORE),
        encoding.exposure.name if encoding.exposure else None,
        model.labels,
        model.cut,
        model.outputs,
        {name: encoding.spelling.headers.get(name, name) for name in names},
    )


def _describe_quantity(number: Number, marks: list[str]) -> Quantity:
    low, high = number.low or 0, number.high or 0
    is_date = number.type == "date"
    return Quantity(
        number.type,
        number.reading.list_missing_values(number.type, marks),
        number.special_codes,
        is_boolean=number.type == "number" and {low, high} <= {0, 1},
        zone_rule=get_zone_rule(number.reading.time_zone, (low, high)) if is_date else None,
    )
