"""Newton's method as one compiled loop, for tables so small that torch's call overhead is the cost.

It takes only the plain case (dense, one score a row, a penalty, a sound Hessian), and gives up on
anything else, which `quasi_newton.py` then solves. Tests hold the two equal.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gdlib.core.fast.compiler import compilable, kernel, named_for, version_of
from gdlib.core.fast.layout import Formula
from gdlib.core.losses.base import Loss

_MOST_ITERATIONS = 40
_STALE = 0.02  # the relative change in a row's curvature that calls for a new Hessian
_TYPICAL = 0.1  # a typical row's change in score, over the largest


class Path(NamedTuple):
    coefficients: Tensor  # (L, B, 1, q)
    history: np.ndarray  # each fit's objective (L, B, iterations); NaN past its end
    gradients: np.ndarray  # each fit's last, relative (L, B)


def newton_path(
    X: Tensor,
    intercept: bool,
    y: Tensor,
    weights: Tensor | None,
    loss: Loss,
    alphas: np.ndarray,
    limits: tuple[float, float],
    start: Tensor | None,
) -> Path | None:
    """For `alphas` (L, B), strongest first. `limits` are the tolerance and the smallest pivot."""
    by_problem = np.ones((1, len(X))) if weights is None else weights.numpy().T.copy()
    path = np.zeros((*alphas.shape, X.shape[1]))
    if start is not None:
        path[0] = start[:, 0].numpy()
    history, gradients = np.full((*alphas.shape, _MOST_ITERATIONS), np.nan), np.empty(alphas.shape)
    data = X.numpy().T.copy(), y.numpy().ravel(), by_problem, int(intercept)
    solve = _compiled(loss.value, loss.derivative, loss.curvature)
    if not solve(data, alphas, (*limits, loss.fade_rate), path, history, gradients):
        return None
    return Path(torch.from_numpy(path[:, :, None]), history, gradients)


@kernel
def _factorise(matrix: np.ndarray, smallest_pivot: float) -> bool:
    """Cholesky, in place. False where a pivot shows that the columns are nearly dependent."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for m in range(j):
                rest -= matrix[i, m] * matrix[j, m]
            if i == j and not rest > smallest_pivot * matrix[i, i]:
                return False
            matrix[i, j] = np.sqrt(rest) if i == j else rest / matrix[j, j]
    return True


@kernel
def _step(factor: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> float:
    """Fills `step` with -H⁻¹ g, and returns gᵀ H⁻¹ g."""
    decrement = 0.0
    for i in range(len(step)):
        rest = -gradient[i]
        for m in range(i):
            rest -= factor[i, m] * step[m]
        step[i] = rest / factor[i, i]
        decrement += step[i] ** 2
    for i in range(len(step) - 1, -1, -1):
        step[i] /= factor[i, i]
        for m in range(i):
            step[m] -= factor[i, m] * step[i]
    return decrement


@cache
def _compiled(loss: Formula, derivative: Formula, curvature: Formula) -> Formula:
    version = version_of(*map(compilable, (loss, derivative, curvature)))

    @named_for(version)
    def solve(
        data: tuple[np.ndarray, np.ndarray, np.ndarray, int],
        alphas: np.ndarray,
        limits: tuple[float, float, float],
        path: np.ndarray,
        history: np.ndarray,
        gradients: np.ndarray,
    ) -> int:
        X, y, weights, first = data  # X is (q, n)
        (q, n), (tolerance, smallest_pivot, fade_rate) = X.shape, limits
        slopes, roots, scaled = np.empty(n), np.empty(n), np.empty((q, n))
        w, step, gradient, hessian = np.empty(q), np.empty(q), np.empty(q), np.empty((q, q))
        factor, scores, change = np.empty((q, q)), np.empty(n), np.empty(n)
        for b in range(alphas.shape[1]):
            faded = np.inf  # at most how far any row's curvature has changed, relatively
            has_scores = False  # whether `scores` is X @ w already
            for fit in range(len(alphas)):
                alpha, before, size = alphas[fit, b], np.inf, 0.0
                for j in range(q):
                    w[j] = path[max(fit - 1, 0), b, j]
                for iteration in range(_MOST_ITERATIONS + 1):
                    if iteration == _MOST_ITERATIONS:
                        return 0
                    if not has_scores:
                        np.dot(w, X, scores)
                    has_scores, value = False, 0.0
                    for i in range(n):
                        target, weight = y[i], weights[b, i]
                        score = scores[i] = scores[i] if weight != 0 else 0.0  # as in `row_loop`
                        value += weight * loss(score, target)
                        slopes[i] = weight * derivative(score, target)
                    np.dot(X, slopes, gradient)
                    for j in range(first, q):
                        value += alpha / 2 * w[j] ** 2
                        gradient[j] += alpha * w[j]
                    history[fit, b, iteration] = min(value, before)
                    if not value <= before * (1 + 1e-13):  # overshot: go halfway back
                        for j in range(q):
                            step[j] /= 2
                            w[j] -= step[j]
                        continue
                    if faded > _STALE:
                        for i in range(n):
                            roots[i] = np.sqrt(curvature(scores[i], y[i]) * weights[b, i])
                        for j in range(q):
                            for i in range(n):
                                scaled[j, i] = X[j, i] * roots[i]
                        np.dot(scaled, scaled.T, hessian)
                        faded = 0.0
                    for j in range(q):
                        for m in range(j + 1):
                            factor[j, m] = hessian[j, m] + alpha * (j == m >= first)
                    if not (_factorise(factor, smallest_pivot) and 0 < value < np.inf):
                        return 0
                    size = gradients[fit, b] = np.sqrt(_step(factor, gradient, step) / value)
                    before, in_scores = value, 0.0
                    if fade_rate:  # a step is short only if it is so for every row, outliers too
                        np.dot(step, X, change)
                        for i in range(n):
                            in_scores += ((change[i] ** 2) ** 2) ** 2
                            scores[i] += change[i]
                        in_scores **= 1 / 8  # a bound of the largest, by a loop that vectorises
                        faded += fade_rate * in_scores
                        has_scores = in_scores < 1  # a long step would leave its rounding in them
                    largest_step = largest = 1e-300
                    for j in range(q):
                        w[j] += step[j]
                        if j >= first:
                            largest_step = max(largest_step, abs(step[j]))
                            largest = max(largest, abs(w[j]))
                    error = max(size, largest_step / largest, _TYPICAL * in_scores)
                    # The step leaves about as large a share of the error as the Hessian is off by.
                    if error * max(faded, error, 1e-6) <= tolerance:
                        break
                for j in range(q):
                    path[fit, b, j] = w[j]
        return version

    return kernel(solve)
