"""The coefficient table: `Model.summary()`, a CSV output, and part of the report."""

__lazy_modules__ = ["pandas", "scipy"]

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gdlib.model.schema import Fitted
from gdlib.terms.shapes import Curve
from gdlib.terms.special_codes import CodeIndicators

INTERCEPT = "(intercept)"
_ROUNDING = 1e-9  # of a curve's largest value
_STANDS_OUT = 0.1  # of a curve's range


def coefficient_table(model: Fitted) -> Any:
    """Each level is measured against its reference, and the intercept is at the references."""
    encoding, outputs = model.encoding, model.weights.shape[1]
    settings = model.penalty > 0, model.fit_intercept
    values = encoding.contrasts(np.vstack([np.ravel(model.intercept), model.weights]), *settings)
    values[np.isin([INTERCEPT, *encoding.terms], model.aliased)] = np.nan
    values[0] += sum(_compute_value_at_zero(curve) for curve in model.curves if _is_line(curve))
    for part, span in encoding.spans:
        if isinstance(part, CodeIndicators) and model.curves:
            curve = next(c for c in model.curves if c.column == part.name and not c.part)
            values[1:][span] += curve.table[-1] - _compute_value_at_zero(curve)
    standardized = values * np.r_[1, encoding.deviations][:, None]
    standardized[0] += np.subtract(model.centred_intercept, model.intercept)
    references = np.r_[-1, encoding.references(*settings)]

    levels = np.array(["", *(term.level for term in encoding.each_term)], object)
    terms = np.array([INTERCEPT, *encoding.terms], object)
    table = pd.DataFrame(index=pd.Index(terms.repeat(outputs), name="term"))
    if outputs > 1:
        table["class"] = (model.labels or []) * len(terms)
    table["coefficient"], table["standardized"] = values.ravel(), standardized.ravel()
    table["importance"] = (np.abs(values) * np.r_[0, encoding.spreads][:, None]).ravel()
    if model.kind.ratio:
        table[model.kind.ratio] = _ratios(model, values, (levels != "") & (references < 0)).ravel()
    if (found := model.uncertainty) and found.kind != "posterior":
        spread = np.array([np.full(outputs, np.nan if v is None else v) for v in found.values])
        if any(levels) and not found.of_contrasts:
            spread[0] = spread[references >= 0] = np.nan
        if found.kind == "fold deviation":
            table["fold_deviation"] = spread.ravel()
        else:
            _add_tests(table, values.ravel(), spread.ravel(), found.degrees_of_freedom)
            if found.method:
                table["std_error_method"] = found.method
    if any(levels):
        table["reference"] = levels[1 + references].repeat(outputs)
    if model.shapes:
        shapes = pd.DataFrame(_shape_rows(model)).set_index("term")
        table = pd.concat([table.assign(shape=""), shapes])
        table = table.fillna({"reference": ""}).drop(columns="standardized")
    if model.reference_label is not None:
        table["reference_class"] = model.reference_label
    return table if model.fit_intercept or values[0].any() else table.iloc[outputs:]


def by_importance(table: Any) -> Any:
    """The intercept, then the terms by how far they move the scores."""
    sizes = np.where(table.index == INTERCEPT, np.inf, table["importance"])
    return table.iloc[np.argsort(-sizes, kind="stable")]


def _is_line(curve: Curve) -> bool:
    return len(curve.knots or []) == 2


def _compute_slope(line: Curve) -> np.ndarray:
    return (line.table[1] - line.table[0]) / np.ptp(line.knots or [])


def _compute_value_at_zero(curve: Curve) -> np.ndarray:
    """The part of a line that the table's intercept holds; 0 for any other curve."""
    if not _is_line(curve):
        return np.zeros(curve.table.shape[1])
    return curve.table[0] - (curve.knots or [])[0] * _compute_slope(curve)


def _shape_rows(model: Fitted) -> Iterator[dict[str, Any]]:
    """One for each curve or pair, and class. Only a straight curve has a coefficient: its slope."""
    labels = model.labels if model.weights.shape[1] > 1 else None
    dates = {number.name for number in model.encoding.numbers if number.type == "date"}
    for shape in model.shapes:
        slopes = np.full((1, shape.table.shape[1]), np.nan)
        if isinstance(shape, Curve) and _is_line(shape):
            slopes = _compute_slope(shape)[None]
        for output, importance in enumerate(np.atleast_1d(shape.importance)):
            row = {"term": shape.name, "coefficient": slopes[0, output], "importance": importance}
            if model.kind.ratio:
                row[model.kind.ratio] = _ratios(model, slopes, np.zeros(1, bool))[0, output]
            row["shape"] = "pair"
            if isinstance(shape, Curve):
                has_blanks = bool(model.encoding.get_number(shape.column).missing_share)
                row["shape"] = _in_words(
                    shape, output, shape.column in dates and not shape.part, has_blanks
                )
            yield row | ({"class": labels[output]} if labels else {})


def _in_words(curve: Curve, output: int, is_date: bool, has_blanks: bool) -> str:
    """The curve at its ends, and at any peak or trough that stands out from them."""
    table = curve.table[:, output] - _compute_value_at_zero(curve)[output]
    knots, values, blank = curve.knots or [], table[:-1], table[-1]
    ends, margin = values[[0, -1]], _STANDS_OUT * np.ptp(values)
    shown = {0, len(knots) - 1}
    if values.max() > ends.max() + margin:
        shown.add(int(values.argmax()))
    if values.min() < ends.min() - margin:
        shown.add(int(values.argmin()))
    places = [np.datetime64(int(knot), "D") if is_date else f"{knot:g}" for knot in knots]
    points = [f"{values[node]:+.3g} at {places[node]}" for node in sorted(shown)]
    kind = "line" if len(knots) < 3 else "curve"
    if has_blanks and abs(blank) > _ROUNDING * np.abs(values).max():
        points.append(f"{blank:+.3g} if blank")
    return f"{kind}: {', '.join(points)}"


def _ratios(model: Fitted, values: np.ndarray, are_intercepts: np.ndarray) -> np.ndarray:
    """With three classes or more, the odds are those of each against the reference class."""
    if model.labels and model.reference_label is not None:
        values = values - values[:, [model.labels.index(model.reference_label)]]
    with np.errstate(over="ignore"):
        ratios = np.exp(values)
    ratios[are_intercepts] = np.nan  # levels that stand in for one are ratios to nothing
    return ratios


def _add_tests(table: Any, values: np.ndarray, errors: np.ndarray, freedom: float | None) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = -np.abs(values / errors)
    reach = special.ndtri(0.975) if freedom is None else special.stdtrit(freedom, 0.975)
    table["std_error"] = errors
    table["ci_low"], table["ci_high"] = values - reach * errors, values + reach * errors
    table["p_value"] = 2 * (
        special.ndtr(statistic) if freedom is None else special.stdtr(freedom, statistic)
    )
