"""One effect's ridge fit to the residuals that the others leave.

Arrays are (k, L, m): classes, the problems that have this effect, and its features.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gdlib.core.additive.axes import Features
from gdlib.core.additive.grid import Grid
from gdlib.core.additive.variances import Variances
from gdlib.core.solvers import quadratic

_STALE_SHARE = 1 / 3  # of the longest step; a step past it is not left to an old Gram matrix
_LEFT_TO_GAIN = 1e-6  # by a bounded step, of what its best feature alone would gain
_NEXT_TO_NONE = 1e-6  # a penalty, in rows
_JITTER = 1e-11  # of the diagonal, as features may repeat each other. It changes no fixed point


class Working(NamedTuple):
    """The loss near `scores`, as weighted least squares. Each is (rows, padded L)."""

    scores: np.ndarray
    weights: np.ndarray
    targets: np.ndarray  # times the weights

    @property
    def residuals(self) -> np.ndarray:
        return self.targets - self.weights * self.scores


class Smoother(ABC):
    """Newton steps on the weights of features X. The first `free` of them have no penalty."""

    free = 0

    def __init__(
        self, problems: np.ndarray, classes: int, start: np.ndarray, group: np.ndarray
    ) -> None:
        self.problems, self.variances = problems, Variances.starting_at(start, group)
        self.weights, self.freedom = np.zeros((2, classes, len(problems), self.free + len(group)))
        self._penalties = np.zeros(self.weights.shape[1:])
        self.unshrunk = np.zeros(len(group), bool)  # features that the user wants unpenalised
        self.grams: dict[int, np.ndarray] = {}  # Xᵀ D X, by class
        self._roots: dict[int, np.ndarray] = {}  # R, whose Rᵀ R is the inverse Hessian

    @abstractmethod
    def _gram(self, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _sums(self, working: Working) -> np.ndarray:
        """Xᵀ times the weighted residuals, (L, m)."""

    @abstractmethod
    def values(self, weights: np.ndarray) -> np.ndarray:
        """What these weights add to a score at each node, or row; (..., nodes)."""

    @abstractmethod
    def add_to(self, scores: np.ndarray, values: np.ndarray) -> None: ...

    def get_state(self) -> dict[str, object]:
        """Copies of the attributes that a step or a new penalty changes."""
        names = ("weights", "freedom", "variances", "grams", "_penalties", "_roots")
        return {name: copy(getattr(self, name)) for name in names}

    def _factorise(self, label: int) -> None:
        roots, each = self.grams[label].copy(), np.arange(self.weights.shape[2])
        roots[:, each, each] = (1 + _JITTER) * roots[:, each, each] + self._penalties + 1e-300
        for root in roots:  # in place, as LAPACK sees the transpose
            lapack.dtrtri(lapack.dpotrf(root.T, overwrite_a=True)[0], overwrite_c=True)
        self._roots[label] = roots
        self.freedom[label] = 1 - np.einsum("lij,lij->lj", roots, roots) * self._penalties

    def _newton_step(self, label: int, downhill: np.ndarray) -> np.ndarray:
        return np.vecmat(np.matvec(self._roots[label], downhill), self._roots[label])

    def penalise(self, dispersions: np.ndarray) -> None:
        """Put the variances into effect, against these dispersions of all problems."""
        penalties = dispersions[self.problems, None] / self.variances.values
        self._penalties[:, self.free :] = np.where(self.unshrunk, _NEXT_TO_NONE, penalties)
        self._roots.clear()

    def learn(self) -> None:
        squares, freedom = (
            own[..., self.free :].sum(0) * ~self.unshrunk for own in (self.weights**2, self.freedom)
        )
        self.variances = self.variances.updated(squares, freedom.clip(0))

    def step(self, working: Working, label: int, longest: float) -> float:
        """Refit one class's weights. Returns the largest change in any score."""
        if is_fresh := label not in self.grams:
            self.grams[label] = self._gram(working.weights)
        if is_fresh or label not in self._roots:
            self._factorise(label)
        change = self._newton_step(
            label, self._sums(working) - self._penalties * self.weights[label]
        )
        values = self.values(change)
        moves = np.abs(values).max(1, keepdims=True)
        if not is_fresh and moves.max() > _STALE_SHARE * longest:
            del self.grams[label]
            return self.step(working, label, longest)
        excess = np.maximum(moves / longest, 1)
        self.weights[label] += change / excess
        self.add_to(working.scores, values / excess)
        return min(float(moves.max()), longest)

    def is_supported(self, dispersions: np.ndarray, least_gain: float) -> np.ndarray:
        """For each problem, whether the effect adds that much to the log of the evidence."""
        gains = np.zeros(len(self.problems))
        for label, weights in enumerate(self.weights):
            fit = np.vecdot(
                weights, np.matvec(self.grams[label], weights) + self._penalties * weights
            )
            narrowing = np.diagonal(self._roots[label], 0, 1, 2) ** 2 * self._penalties
            gains += (fit / dispersions[self.problems] + np.log(narrowing).sum(1)) / 2
        return gains > least_gain

    def keep(self, kept: np.ndarray, scores: np.ndarray) -> None:
        """Take the effect out of the `scores` (k, ...) of the problems that are not `kept`."""
        for own, weights in zip(scores, self.weights, strict=True):
            self.add_to(own, self.values(-weights * ~kept[:, None]))
        self.problems, self._penalties = self.problems[kept], self._penalties[kept]
        self.weights, self.freedom = self.weights[:, kept], self.freedom[:, kept]
        self.variances = self.variances.of(kept)
        for by_class in (self.grams, self._roots):
            by_class.update({label: each[kept] for label, each in by_class.items()})


class Lines(Smoother):
    """The intercept and every straight effect, jointly. X is dense, and its first column is 1."""

    free = 1

    def __init__(
        self, X: np.ndarray, problems: np.ndarray, classes: int, start: np.ndarray
    ) -> None:
        super().__init__(problems, classes, start, np.zeros(X.shape[1] - 1))
        self._X = X

    def _gram(self, weights: np.ndarray) -> np.ndarray:
        rooted = (self._X * root[:, None] for root in np.sqrt(weights.T[self.problems]))
        return np.array([each.T @ each for each in rooted])

    def _sums(self, working: Working) -> np.ndarray:
        return (working.residuals.T @ self._X)[self.problems]

    def values(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self._X.T

    def add_to(self, scores: np.ndarray, values: np.ndarray) -> None:
        scores[:, : len(values)] += values.T


class Shape(Smoother):
    """A curve's bends, or a category's levels. On a monotone axis, no weight is below 0."""

    def __init__(
        self, grid: Grid, features: Features, problems: np.ndarray, classes: int, start: np.ndarray
    ) -> None:
        super().__init__(problems, classes, start, features.group)
        self.grid, self.features = grid, features.matrix
        self.is_bounded = any(axis.sign for axis in grid.axes)

    def _newton_step(self, label: int, downhill: np.ndarray) -> np.ndarray:
        if not self.is_bounded:
            return super()._newton_step(label, downhill)
        bounds, steps = np.zeros((3, downhill.shape[1])) + np.c_[[0, 0, 1]], []
        parts = self.grams[label], self._penalties, -downhill, self.weights[label]
        for gram, penalties, slope, start in zip(*parts, strict=True):
            hessian = gram + np.diag(penalties)
            enough = _LEFT_TO_GAIN * (slope**2 / hessian.diagonal()).max()
            steps.append(quadratic.minimum(hessian, slope, start, bounds, False, enough) - start)
        return np.array(steps)

    def learn(self) -> None:
        if self.is_bounded:
            self.freedom *= self.weights > 0
        super().learn()

    def _gram(self, weights: np.ndarray) -> np.ndarray:
        return self.features.T @ self.grid.gram_times(self.features, weights, self.problems)

    def _node_sums(self, working: Working) -> np.ndarray:
        return self.grid.sums(working.targets, working.weights, working.scores)[self.problems]

    def _sums(self, working: Working) -> np.ndarray:
        return self._node_sums(working) @ self.features

    def values(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self.features.T

    def add_to(self, scores: np.ndarray, values: np.ndarray) -> None:
        self.grid.add_values(scores, values, self.problems)


class Surface(Shape):
    """A pair. Where two columns' rare values meet there are no rows, and the evidence cannot see
    how wild the prior is there. So its deviation is held to `reach` at every node."""

    reach: float

    def penalise(self, dispersions: np.ndarray) -> None:
        widest = (self.variances.values @ self.features.T**2).max(1, keepdims=True)
        of_groups = self.variances.of_groups / np.maximum(widest / self.reach**2, 1)
        self.variances = replace(self.variances, of_groups=of_groups)
        super().penalise(dispersions)


class ManyLevels(Shape):
    """A category too large for matrices. Each level is a feature, so they are all diagonal."""

    def __init__(self, grid: Grid, problems: np.ndarray, classes: int, start: np.ndarray) -> None:
        super().__init__(
            grid, Features(np.empty(0), np.zeros(grid.nodes)), problems, classes, start
        )

    def _gram(self, weights: np.ndarray) -> np.ndarray:
        return self.grid.sums(weights)[self.problems]

    def _sums(self, working: Working) -> np.ndarray:
        return self._node_sums(working)

    def values(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def _factorise(self, label: int) -> None:
        self._roots[label] = (self.grams[label] + self._penalties) ** -0.5
        self.freedom[label] = self.grams[label] * self._roots[label] ** 2

    def _newton_step(self, label: int, downhill: np.ndarray) -> np.ndarray:
        return downhill * self._roots[label] ** 2
