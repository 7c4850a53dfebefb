"""A column as positions among nodes, and the shapes that its effect is expected to take."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdlib.core.additive.extrapolation import Overhang

_BENDS, _BENDS_FADE = 8, 1.5  # how many waves, and the power of the frequency by which they fade
_BROAD_BENDS, _RAMPS = 3, 4
# How much of a pair's weight is spread as if its columns were independent. That keeps the split
# between the pair and the curves tame in cells with few rows.
_SPREAD_WEIGHT = 0.05


class Features(NamedTuple):
    """Functions on nodes whose weights are, before any data, independent and normal."""

    matrix: np.ndarray  # (nodes, m)
    group: np.ndarray  # (m,), from 0: features of one group share a variance


def grouped(*matrices: np.ndarray) -> Features:
    sizes = [matrix.shape[1] for matrix in matrices if matrix.shape[1]]
    return Features(np.hstack(matrices), np.arange(len(sizes)).repeat(sizes))


@dataclass(frozen=True, eq=False)
class Axis:
    """A position of 2.25 is a quarter of the way from node 2 to node 3.

    The nodes are a number's knots or a category's levels, and then one more: for blanks, or for
    the levels that have no node of their own.
    """

    positions: np.ndarray
    size: int  # nodes
    knots: np.ndarray | None = None
    kept: np.ndarray | None = None  # of a coarser axis: which of the original's nodes it has
    sign: int = 0  # 1 if its effect may only rise, -1 if only fall
    is_free: bool = False  # whether its line, or its levels, have no penalty
    can_pair: bool = True
    frequencies: np.ndarray | float = 1.0  # how many observations each row stands for
    overhang: Overhang | None = None  # of a curve that may continue beyond its knots

    @cached_property
    def shares(self) -> np.ndarray:
        """Of the rows, at each node."""
        nodes = self.positions.astype(np.int64)
        fractions = self.positions - nodes
        lower, upper = (
            np.bincount(nodes, w * self.frequencies, self.size) for w in (1 - fractions, fractions)
        )
        return (lower + np.r_[0, upper[:-1]]) / (lower.sum() + upper.sum())

    def coarser(self, most: int) -> "Axis":
        """With at most so many nodes of its own: evenly spaced knots, or the commonest levels."""
        own = self.size - 1
        if own <= most:
            return replace(self, kept=np.arange(own))
        if self.knots is None:
            kept = np.sort(np.argsort(-self.shares[:-1], kind="stable")[:most])
            nodes = np.full(self.size, float(most))
            nodes[kept] = np.arange(most)
        else:
            kept = np.linspace(0, own - 1, most).round().astype(np.int64)
            nodes = np.r_[np.interp(self.knots, self.knots[kept], np.arange(most)), most]
        lower = self.positions.astype(np.int64)
        positions = nodes[lower] + (self.positions - lower) * np.r_[np.diff(nodes), 0][lower]
        knots = None if self.knots is None else self.knots[kept]
        return replace(self, positions=positions, size=most + 1, knots=knots, kept=kept)

    def _centred(self, matrix: np.ndarray) -> np.ndarray:
        """Values on the knots, with a mean of 0 over the rows, and 0 for a blank."""
        shares = self.shares[:-1] / max(self.shares[:-1].sum(), 1e-300)
        return np.vstack([matrix - shares @ matrix, np.zeros(matrix.shape[1])])

    def _unit(self, matrix: np.ndarray) -> np.ndarray:
        """Scaled so that weights of variance 1 give an effect of variance 1; empty if none can."""
        size = float((self.shares @ matrix**2).sum()) ** 0.5
        return matrix / size if size > 1e-9 else matrix[:, :0]

    @cached_property
    def line(self) -> np.ndarray:
        assert self.knots is not None
        span = (self.knots[-1] - self.knots[0]) or 1.0
        return self._unit(self._centred((self.knots[:, None] - self.knots[0]) / span))

    @cached_property
    def blank(self) -> np.ndarray:
        return self._unit((np.arange(self.size)[:, None] == self.size - 1) - self.shares[-1])

    @cached_property
    def steps(self) -> np.ndarray:
        """One from each knot to the next."""
        return self._unit(self._centred(np.tri(self.size - 1, self.size - 2, -1)))

    @cached_property
    def bends(self) -> np.ndarray:
        """Waves over the knots, the slowest the largest."""
        waves = np.arange(1, min(_BENDS, self.size - 2) + 1)
        along = np.linspace(0, np.pi, self.size - 1)[:, None]
        return self._unit(self._centred(np.cos(along * waves) / waves**_BENDS_FADE))

    @property
    def ramps(self) -> np.ndarray:
        """Each rises over its own stretch of the knots."""
        count = min(_RAMPS, self.size - 2)
        along = np.linspace(0, count, self.size - 1)[:, None]
        return self._unit(self._centred((along - np.arange(count)).clip(0, 1)))

    @cached_property
    def levels(self) -> np.ndarray:
        seen = np.flatnonzero(self.shares)
        matrix = np.eye(self.size)[:, seen] - self.shares[seen]
        matrix[self.shares == 0] = 0  # a level that no row has is the average one
        return self._unit(matrix[:, : 1 if len(seen) == 2 else None])

    @cached_property
    def straight(self) -> np.ndarray:
        """What is fitted together with other columns, with which it is often correlated."""
        if self.knots is not None:
            return self.blank if self.sign else np.hstack([self.line, self.blank])
        return self.levels if np.count_nonzero(self.shares) <= 2 else np.zeros((self.size, 0))

    @property
    def rough(self) -> np.ndarray:
        """Features that can take any shape."""
        if self.knots is None:
            return self.levels
        return np.hstack([self.steps, self.blank * self.shares[-1] ** 0.5])

    @property
    def broad(self) -> np.ndarray:
        """Few enough shapes that fitting them to some rows brings in none of those rows' noise."""
        if self.knots is None:
            return np.eye(self.size)
        return np.hstack([np.ones((self.size, 1)), self.straight, self.bends[:, :_BROAD_BENDS]])


def curve_features(axis: Axis, gram: np.ndarray) -> Features:
    """What `Axis.straight` leaves of one column's effect. `gram` is its nodes', over the rows."""
    if axis.knots is None:
        return grouped(axis.levels[:, : 0 if axis.straight.size else None])
    line = axis.line
    if axis.sign:  # each feature goes that way, and its weight is held at 0 or above
        rising = [line, axis.ramps, axis.steps] if axis.size > 3 else [line]
        return grouped(*(axis.sign * each for each in rising))
    if len(axis.knots) < 3 or not line.size:
        return grouped(line[:, :0])
    slope_of = line.T @ gram / (line.T @ gram @ line)
    return grouped(*(part - line @ (slope_of @ part) for part in (axis.bends, axis.steps)))


def pair_features(first: Axis, second: Axis, gram: np.ndarray) -> Features:
    """Products of the two columns' features, less what two curves should do instead."""
    if first.sign or second.sign:
        return _monotone_pair_features(first, second)
    parts = [np.kron(first.rough, second.rough)]
    if first.knots is not None or second.knots is not None:
        parts.append(np.kron(*(a.levels if a.knots is None else a.line for a in (first, second))))
    matrix, group = grouped(*parts)
    shares = np.kron(first.shares, second.shares)
    # The products are centred already, which is enough for columns that are independent.
    additive = np.hstack(
        [first.broad.repeat(second.size, 0), np.tile(second.broad, (first.size, 1))]
    )
    weighted = additive.T @ (gram / gram.sum() + np.diag(_SPREAD_WEIGHT * shares))
    normal = weighted @ additive + 1e-10 * np.eye(len(weighted))  # a constant fits in either curve
    matrix = matrix - additive @ np.linalg.solve(normal, weighted @ matrix)
    return Features(matrix * (shares > 0)[:, None], group)


def _monotone_pair_features(first: Axis, second: Axis) -> Features:
    """With weights of 0 or more, they keep to each axis's sign wherever the other one is."""
    if first.sign and second.sign:
        a, b = _stairs(first, first.sign), _stairs(second, second.sign)
        matrix = np.hstack([np.kron(a, b), -np.kron(1 - a, 1 - b)])
    else:
        matrix = np.kron(*(a.sign * a.steps if a.sign else _regions(a) for a in (first, second)))
    shares = np.kron(first.shares, second.shares)
    matrix = matrix - shares @ matrix
    variances = shares @ matrix**2
    return grouped(matrix[:, variances > 1e-12] / (variances.sum() ** 0.5 + 1e-100))


def _stairs(axis: Axis, sign: int) -> np.ndarray:
    """Steps between 0 and 1, up or down. A blank is halfway."""
    up = np.vstack([np.tri(axis.size - 1, axis.size - 2, -1), np.full(axis.size - 2, 0.5)])
    return up if sign > 0 else 1 - up


def _regions(axis: Axis) -> np.ndarray:
    """Where another column's slope may be steeper: at a level, or on either side of a knot."""
    if axis.knots is None:
        return np.eye(axis.size)
    return np.hstack([_stairs(axis, 1), _stairs(axis, -1), np.eye(axis.size)[:, -1:]])
