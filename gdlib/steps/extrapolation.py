"""Carries a column's `extrapolate` setting into the term search, and its result into the model."""

from typing import cast

import numpy as np

from gdlib.core.additive.extrapolation import Mode, Overhang, get_reach
from gdlib.steps.job import Job, plain
from gdlib.tables.store import Batch
from gdlib.terms.nodes import Nodes
from gdlib.terms.shapes import Extrapolation

_ROUNDING = 1e-9  # of the knots' range


def _get_mode(job: Job, name: str) -> Mode:
    feature = job.features[name]
    if feature.extrapolate == "linear":
        return "linear"
    return "trend" if feature.type == "date" or name == job.table.info.time else "auto"


def find_overhang(
    job: Job, nodes: Nodes, batch: Batch, origins: np.ndarray, positions: np.ndarray
) -> Overhang | None:
    """The rows of `batch[origins]` whose values lie beyond their `positions` on the knots."""
    if nodes.part or nodes.knots is None or len(nodes.knots) < 2:
        return None
    values = job.encoding.get_number(nodes.column).get_measurements(batch.columns)[origins]
    distances = values - np.interp(positions, np.arange(len(nodes.knots)), nodes.knots)
    if job.features[nodes.column].extrapolate == "constant":
        distances[len(batch) :] = 0  # the rows that a fold by time extrapolates to
    tolerance = _ROUNDING * np.ptp(nodes.knots) + 4 * np.spacing(np.abs(nodes.knots).max())
    (rows,) = (np.abs(distances) > tolerance).nonzero()
    return Overhang(rows, distances[rows], _get_mode(job, nodes.column))


def extend_to_bounds(
    job: Job, nodes: Nodes, basis: np.ndarray, end_slopes: np.ndarray
) -> tuple[Nodes, np.ndarray]:
    """Extends a curve's knots and `basis` (nodes, r) to the range of all training rows."""
    number, knots = job.encoding.get_number(nodes.column), list(nodes.knots or [])
    low, high = cast(float, number.low), cast(float, number.high)
    rows, extended = list(basis[:-1]), list(knots)
    if low < knots[0] and end_slopes[0].any():
        rows, extended = [basis[0] + (low - knots[0]) * end_slopes[0], *rows], [low, *extended]
    if high > knots[-1] and end_slopes[1].any():
        rows, extended = [*rows, basis[-2] + (high - knots[-1]) * end_slopes[1]], [*extended, high]
    if len(knots) == 2:  # a line needs no inner knot where it goes straight on
        slope = (basis[1] - basis[0]) / (knots[1] - knots[0])
        for knot, end_slope in zip(knots, end_slopes, strict=True):
            if knot in extended[1:-1] and np.allclose(
                end_slope, slope, 1e-9, 1e-9 * np.abs(slope).max()
            ):
                del rows[extended.index(knot)], extended[extended.index(knot)]
    return Nodes(column=nodes.column, knots=extended), np.array([*rows, basis[-1]])


def build_extrapolation(job: Job, nodes: Nodes, slopes: np.ndarray) -> Extrapolation | None:
    """From the fitted `slopes` (2, k) at the lower and the upper end."""
    if job.features[nodes.column].extrapolate == "constant" or not slopes.any():
        return None
    lower_slope, upper_slope = plain(slopes)
    reach = get_reach(_get_mode(job, nodes.column)) * float(np.ptp(nodes.knots or []))
    return Extrapolation(lower_slope=lower_slope, upper_slope=upper_slope, reach=reach)
