"""A model's curves and pairs: values at nodes, in the score's units, and straight in between."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from gdlib.tables.reading import Stored
from gdlib.tables.store import Columns
from gdlib.terms.encoding import Encoding
from gdlib.terms.expressions import Grid
from gdlib.terms.nodes import Nodes

PerClass = float | list[float]  # a list, in the order of `labels`, for three classes or more


class Extrapolation(Stored):
    """Beyond each end knot a curve is straight for `reach` units of its column, and then flat."""

    lower_slope: PerClass
    upper_slope: PerClass
    reach: Annotated[float, Field(gt=0)]


class Curve(Nodes):
    values: list[PerClass]  # at each knot; their mean over the training rows is 0
    blank: PerClass  # where the number is missing
    errors: list[PerClass]  # the standard error at each knot
    importance: PerClass  # the deviation of the values over the training rows
    extrapolation: Extrapolation | None = None  # None if it is flat beyond both end knots

    @model_validator(mode="after")
    def _a_value_for_each_knot(self) -> Self:
        if not len(self.values) == len(self.errors) == len(self.knots or []):
            raise ValueError(f"the curve of {self.name} does not have a value for each knot")
        return self

    @property
    def axes(self) -> list[Nodes]:
        return [self]

    @cached_property
    def table(self) -> np.ndarray:
        """(nodes, k)"""
        return np.array([*self.values, self.blank]).reshape(self.size, -1)

    @cached_property
    def grid(self) -> tuple[list[Nodes], np.ndarray]:
        """`axes` and `table`, with a further knot at each end of the extrapolation."""
        if (extrapolation := self.extrapolation) is None:
            return self.axes, self.table
        knots, table, reach = self.knots or [], self.table, extrapolation.reach
        knots = [knots[0] - reach, *knots, knots[-1] + reach]
        lower = table[0] - (knots[1] - knots[0]) * np.array(extrapolation.lower_slope)
        upper = table[-2] + (knots[-1] - knots[-2]) * np.array(extrapolation.upper_slope)
        axis = Nodes(column=self.column, part=self.part, knots=knots)
        return [axis], np.vstack([lower, table[:-1], upper, table[-1]])

    def to_expression(self, encoding: Encoding) -> Grid:
        (axis,), table = self.grid
        return Grid([axis.expression(encoding)], table.tolist())


class Pair(Stored):
    """What two columns add together, beyond their own effects."""

    axes: Annotated[list[Nodes], Field(min_length=2, max_length=2)]
    values: list[list[PerClass]]  # a row for each node of the first axis
    importance: PerClass

    @model_validator(mode="after")
    def _a_value_for_each_node(self) -> Self:
        if [len(row) for row in self.values] != [self.axes[1].size] * self.axes[0].size:
            raise ValueError(f"the pair {self.name} does not have a value for each node")
        return self

    @property
    def name(self) -> str:
        return " \u00d7 ".join(axis.name for axis in self.axes)

    @cached_property
    def table(self) -> np.ndarray:
        """(nodes, k), row by row."""
        return np.array(self.values).reshape(self.axes[0].size * self.axes[1].size, -1)

    @property
    def grid(self) -> tuple[list[Nodes], np.ndarray]:
        return self.axes, self.table

    def to_expression(self, encoding: Encoding) -> Grid:
        return Grid([axis.expression(encoding) for axis in self.axes], self.table.tolist())


Shape = Curve | Pair


class Placed:
    """Some rows among the nodes of any axes. Each axis is worked out once."""

    def __init__(self, encoding: Encoding, columns: Columns) -> None:
        self._encoding, self._columns = encoding, columns
        self._known: dict[object, list[tuple[np.ndarray, np.ndarray | float]]] = {}

    def _neighbours(self, axis: Nodes) -> list[tuple[np.ndarray, np.ndarray | float]]:
        if axis.key not in self._known:
            positions = axis.positions(self._encoding, self._columns)
            lower = positions.astype(np.int64)
            share = positions - lower
            between = [(lower, 1 - share), (lower + (share > 0), share)]
            self._known[axis.key] = between if axis.knots else [(lower, 1.0)]
        return self._known[axis.key]

    def corners(self, axes: list[Nodes]) -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
        """Each node that a row touches, with its share of the row."""
        if len(axes) == 1:
            yield from self._neighbours(axes[0])
            return
        for row, down in self._neighbours(axes[0]):
            first = row * axes[1].size
            for column, across in self._neighbours(axes[1]):
                yield first + column, down * across

    def values(self, axes: list[Nodes], table: np.ndarray) -> np.ndarray:
        """`table` (nodes, m) at each row, (rows, m)."""
        parts = (table.take(nodes, 0) * np.c_[share] for nodes, share in self.corners(axes))
        return _total(parts)

    def shares(self, axes: list[Nodes], weights: np.ndarray) -> np.ndarray:
        """Of the rows' weight, at each node."""
        size = int(np.prod([axis.size for axis in axes]))
        parts = (np.bincount(nodes, weights * share, size) for nodes, share in self.corners(axes))
        return _total(parts) / weights.sum()


def _total(parts: Iterable[np.ndarray]) -> np.ndarray:
    total, *rest = parts
    for part in rest:
        total += part
    return total
