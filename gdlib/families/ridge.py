"""Ridge regression: mean squared error + lambda / 2 * |w|²."""

__lazy_modules__ = ["sklearn"]

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import linear_model

from gdlib.core.losses.squared import Squared
from gdlib.families.base import Candidate, Family, Restated

_MOST_DENSE_CELLS = 50_000_000
_DESCENT_ENTRIES = 2_000_000_000  # of X, that coordinate descent may visit: some seconds' worth
_CHOLESKY_CONDITION = 1e8  # past it, the normal equations lose the digits that verify asks for


class Ridge(Family):
    name, task, metrics = "ridge", "regression", ("rmse", "mae", "r2")
    score_name, score_scale, is_dispersed = "mean squared error", 2.0, True
    score_unit, link = "{}", "identity"

    def loss(self, classes: int = 0) -> Squared:
        return Squared()

    def scale(self, weight: Any) -> Any:
        return 2 / weight

    def restated(self, scores: np.ndarray, y: np.ndarray) -> Restated:
        errors = scores - y[:, None]
        return Restated(scores, np.square(errors[:, 0]) / 2, errors, np.ones(len(y)))

    def compute_reference_alpha(
        self, lambda_: float, total_weight: float, l1_ratio: float
    ) -> float:
        return (1 if l1_ratio else total_weight) * lambda_ / 2

    def twins(self, X: Any, outputs: int, condition: float, **settings: Any) -> Iterator[Candidate]:
        if not isinstance(X, np.ndarray):
            yield Candidate(
                linear_model.Ridge(solver="lsqr", tol=1e-15, max_iter=50_000, **settings)
            )
            if X.shape[0] * X.shape[1] > _MOST_DENSE_CELLS:
                return
        if condition < _CHOLESKY_CONDITION:
            yield Candidate(linear_model.Ridge(solver="cholesky", **settings), needs_dense=True)
        exact = linear_model.Ridge(solver="svd", **settings)
        if not settings["alpha"]:
            exact = linear_model.LinearRegression(
                fit_intercept=settings["fit_intercept"], tol=1e-13
            )
        yield Candidate(exact, needs_dense=True)

    def l1_twins(self, X: Any, outputs: int, **settings: Any) -> Iterator[Candidate]:
        sweeps = min(max(_DESCENT_ENTRIES // (X.size + 1), 50), 100_000)
        if is_tall := isinstance(X, np.ndarray) and len(X) > X.shape[1]:  # it then works on XᵀX
            sweeps = min(max(_DESCENT_ENTRIES // (X.shape[1] ** 2 + 1), 50), 100_000)
        yield Candidate(
            linear_model.ElasticNet(tol=1e-14, max_iter=sweeps, precompute=is_tall, **settings)
        )


FAMILY = Ridge()
