"""What the families for counts and amounts share: half the summed deviance, and a log link."""

__lazy_modules__ = ["scipy.special", "sklearn.linear_model"]

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import kl_div
from sklearn.linear_model import TweedieRegressor

from gdlib.core.losses.log_link import LARGEST_SCORE
from gdlib.families.base import Candidate, Family, Restated
from gdlib.families.l1_solver import select_l1_solver

_CHOLESKY_SIZE = 6000  # coefficients


class LogLinkFamily(Family):
    task, metrics = "regression", ("deviance", "deviance_explained", "dispersion", "rmse", "mae")
    score_name, score_scale, ratio = "mean deviance", 2.0, "relativity"
    takes_exposure = is_dispersed = True

    @property
    def _power(self) -> float:
        return self.loss().power  # type: ignore[attr-defined]

    def typical_curvature(self, mean: float) -> float:
        return (mean or 1.0) ** (2 - self._power)

    def out_of_range(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        return (y <= 0, "above 0") if self._power == 2 else (y < 0, "of 0 or more")

    def per_exposure(self, y: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y / exposure, exposure

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores.clip(max=LARGEST_SCORE))

    def restated(self, scores: np.ndarray, y: np.ndarray) -> Restated:
        mean, p = np.exp(scores[:, 0]), self._power
        if p == 1:
            losses = kl_div(y, mean)
        elif p == 2:
            losses = kl_div(1, y / mean)
        else:
            losses = (y ** (2 - p) / (2 - p) - y * mean ** (1 - p)) / (1 - p)
            losses += mean ** (2 - p) / (2 - p)
        curvatures = ((2 - p) * mean + (p - 1) * y) * mean ** (1 - p)
        return Restated(mean[:, None], losses, ((mean - y) * mean ** (1 - p))[:, None], curvatures)

    def compute_reference_alpha(
        self, lambda_: float, total_weight: float, l1_ratio: float
    ) -> float:
        return lambda_ / total_weight

    def twins(self, X: Any, outputs: int, condition: float, **settings: Any) -> Iterator[Candidate]:
        solver = "newton-cholesky" if X.shape[1] <= _CHOLESKY_SIZE else "lbfgs"
        settings |= {"power": self._power, "link": "log", "max_iter": 1000}
        yield Candidate(TweedieRegressor(solver=solver, tol=1e-12, **settings))

    def l1_twins(self, X: Any, outputs: int, **settings: Any) -> Iterator[Candidate]:
        if solver_settings := select_l1_solver(X, outputs):
            yield Candidate(
                TweedieRegressor(power=self._power, link="log", **solver_settings, **settings)
            )
