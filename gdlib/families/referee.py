"""The objective again, in NumPy, and scikit-learn's fit of it. The solvers share none of this.

Coefficients here are (1 + terms, k), standardized, with the intercept first.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gdlib.families.base import Family

MATRIX_TERMS = 2000  # past this many, only the Hessian's diagonal is formed


@dataclass(frozen=True)
class Examples:
    X: Any  # an array, or CSR where there are categories
    y: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Problem:
    family: Family
    lambda_: float
    intercept: bool
    l1_ratio: float
    is_penalised: np.ndarray  # (terms,)
    signs: np.ndarray  # (terms,): 1 or -1 where a weight must be so

    @property
    def has_twin(self) -> bool:
        """Whether scikit-learn can express it, L1 aside."""
        return not self.signs.any() and bool(self.is_penalised.all() or not self.lambda_)

    def _strengths(self) -> tuple[np.ndarray, np.ndarray]:
        """Of L1 and of L2, (1 + terms, 1)."""
        strengths = self.lambda_ * np.r_[0, self.is_penalised][:, None]
        return self.l1_ratio * strengths, (1 - self.l1_ratio) * strengths

    def _penalty(self, coefficients: np.ndarray) -> float:
        l1, l2 = self._strengths()
        return (l1 * np.abs(coefficients) + l2 / 2 * coefficients**2).sum()

    def objective(self, examples: Examples, coefficients: np.ndarray) -> float:
        losses = self.family.restated(scores_of(examples, coefficients), examples.y).losses
        total = examples.weights @ losses * self.family.scale(examples.weights.sum())
        return float(total + self._penalty(coefficients))

    def derivatives(
        self, parts: Iterable[Examples], coefficients: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The objective, its gradient, and its Hessian (for several classes, their mean block).

        The gradient leaves L1 out.
        """
        size = len(coefficients)
        hessian = np.zeros((size, size) if size <= MATRIX_TERMS else size)
        value, weight, gradient = 0.0, 0.0, np.zeros_like(coefficients)
        for part in parts:
            rows = self.family.restated(scores_of(part, coefficients), part.y)
            both = [np.ones((len(part.y), 1)), part.X]
            X = sparse.hstack(both, "csr") if sparse.issparse(part.X) else np.hstack(both)
            value += part.weights @ rows.losses
            weight += part.weights.sum()
            gradient += X.T @ (rows.slopes * part.weights[:, None])
            X = X * np.sqrt(part.weights * rows.curvatures)[:, None]
            product = X.T @ X if hessian.ndim == 2 else (X * X).sum(0)
            hessian += product.toarray() if sparse.issparse(product) else product
        scale, penalties = self.family.scale(weight), self._strengths()[1][:, 0]
        value = scale * value + self._penalty(coefficients)
        gradient = scale * gradient + penalties[:, None] * coefficients
        hessian = scale * hessian + (np.diag(penalties) if hessian.ndim == 2 else penalties)
        first = int(not self.intercept)
        return float(value), gradient[first:], hessian[(slice(first, None),) * hessian.ndim]

    def step_to_optimum(
        self, coefficients: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """From `derivatives`: how far the optimum still is, and how much lower.

        A weight at 0 is optimal if L1, or its bound, can hold it against its gradient.
        """
        w, l1, signs = (
            each[-len(gradient) :]
            for each in (coefficients, self._strengths()[0], np.r_[0, self.signs][:, None])
        )
        if not (l1.any() or signs.any()):
            step = newton_step(gradient, hessian)
            return step, float((gradient * step).sum()) / 2
        at_zero = (gradient - gradient.clip(-l1, l1)) * (signs * gradient <= 0)
        slopes, step = np.where(w == 0, at_zero, gradient + l1 * np.sign(w)), np.zeros_like(w)
        moves = (w != 0) | (at_zero != 0) | ((l1 == 0) & (signs == 0))
        for own, slope, start, free in zip(step.T, slopes.T, w.T, moves.T, strict=True):
            while free.any():
                rest = (slope + _times(hessian, own * ~free))[free]
                part = hessian[np.ix_(free, free)] if hessian.ndim == 2 else hessian[free]
                own[free] = newton_step(rest[:, None], part)[:, 0]
                # Where the Hessian is singular, a slope can be left that no Newton step shows.
                diagonal = part.diagonal() if part.ndim == 2 else part
                own[free] -= (rest + _times(part, own[free])) / np.maximum(diagonal, 1e-300)
                if not (beyond := free & (signs[:, 0] * (start + own) < 0)).any():
                    break
                own[beyond], free = -start[beyond], free & ~beyond
        return step, float((slopes * step).sum()) / 2

    def scikit_learn_fits(
        self, examples: Examples, outputs: int, condition: float
    ) -> Iterator[np.ndarray]:
        """From scratch, by each solver that could suit, the likeliest first."""
        X, weights = examples.X, None if (examples.weights == 1).all() else examples.weights
        if self.l1_ratio and sparse.issparse(X):  # coordinate descent rejects int64 indices
            X = sparse.csr_array((X.data, *sparse.safely_cast_index_arrays(X)), X.shape)
        alpha = self.family.compute_reference_alpha(
            self.lambda_, examples.weights.sum(), self.l1_ratio
        )
        settings: dict[str, Any] = {"fit_intercept": self.intercept, "alpha": alpha}
        twins = self.family.twins(X, outputs, condition, **settings)
        if self.l1_ratio:
            twins = self.family.l1_twins(X, outputs, l1_ratio=self.l1_ratio, **settings)
        for twin in twins if self.has_twin else ():
            given = X.toarray() if twin.needs_dense and sparse.issparse(X) else X
            # At these tolerances the solvers warn about convergence, line searches and
            # conditioning. The caller compares the result, so only deprecations are of interest.
            with (
                warnings.catch_warnings(action="ignore", category=UserWarning),
                warnings.catch_warnings(action="ignore", category=RuntimeWarning),
            ):
                fitted = twin.estimator.fit(given, examples.y, sample_weight=weights)
            found = np.vstack(
                [np.broadcast_to(fitted.intercept_, outputs), np.atleast_2d(fitted.coef_).T]
            )
            if outputs > 1:  # a shift of all classes is free, unless L1 decides it
                shifted = found[: 1 if self.l1_ratio else None]
                shifted -= shifted.mean(1, keepdims=True)
            yield found


def scores_of(examples: Examples, coefficients: np.ndarray) -> np.ndarray:
    return np.asarray(examples.X @ coefficients[1:] + coefficients[0])


def _times(hessian: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return hessian @ vector if hessian.ndim == 2 else hessian * vector


def condition_number(hessian: np.ndarray) -> float:
    """From a diagonal, a lower bound."""
    values = np.linalg.eigvalsh(hessian) if hessian.ndim == 2 else hessian
    return float(values.max() / values.min()) if values.min() > 0 else np.inf


def newton_step(gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """How far the optimum still is."""
    diagonal = hessian.diagonal() if hessian.ndim == 2 else hessian
    sizes = np.sqrt(np.maximum(diagonal, 1e-300))[:, None]
    if hessian.ndim == 1:
        return np.asarray(-gradient / sizes**2)
    inverse = np.linalg.pinv(hessian / sizes / sizes.T, 1e-12, hermitian=True)
    return np.asarray(-inverse @ (gradient / sizes) / sizes)
