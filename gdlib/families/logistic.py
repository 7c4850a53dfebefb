"""Logistic regression, or softmax for three classes or more: log loss + lambda / 2 * |w|²."""

__lazy_modules__ = ["scipy", "sklearn.linear_model"]

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from gdlib.core.losses.base import Loss
from gdlib.core.losses.elementwise import log_softmax, softplus
from gdlib.core.losses.logistic import Logistic as LogLoss
from gdlib.core.losses.softmax import Softmax
from gdlib.families.base import Candidate, Family, Restated
from gdlib.families.l1_solver import select_l1_solver

# Up to this many coefficients and this condition number, a Cholesky factor is the better way.
_CHOLESKY_SIZE, _CHOLESKY_CONDITION = 2000, 1e13


def log_probabilities(scores: np.ndarray) -> np.ndarray:
    """(rows, classes), from the scores and not from probabilities, so never infinite."""
    return -softplus(np.hstack([scores, -scores])) if scores.shape[1] == 1 else log_softmax(scores)


class Logistic(Family):
    name, task, metrics = "logistic", "classification", ("log_loss", "accuracy", "auc")
    score_name, ratio = "log loss", "odds_ratio"
    score_unit, link = "log odds of {}", "logit"
    # On separable folds, log loss creeps towards 0 for ever as the model grows overconfident.
    negligible_gain = 0.005

    def loss(self, classes: int = 0) -> Loss:
        return Softmax(classes) if classes > 2 else LogLoss()

    def typical_curvature(self, mean: float) -> float:
        return 0.25

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(log_probabilities(scores))

    def restated(self, scores: np.ndarray, y: np.ndarray) -> Restated:
        if scores.shape[1] == 1:
            p, truth = special.expit(scores), y[:, None]
            losses = -special.log_expit(np.where(y == 1, scores[:, 0], -scores[:, 0]))
        else:
            p, truth = special.softmax(scores, 1), y[:, None] == np.arange(scores.shape[1])
            losses = -special.log_softmax(scores, 1)[truth]
        return Restated(p, losses, p - truth, (p * (1 - p)).mean(1))

    def compute_reference_alpha(
        self, lambda_: float, total_weight: float, l1_ratio: float
    ) -> float:
        return lambda_

    def get_penalty_metrics(self, reference_alpha: float) -> dict[str, float]:
        return {"C": 1 / reference_alpha if reference_alpha else np.inf}

    def twins(self, X: Any, outputs: int, condition: float, **settings: Any) -> Iterator[Candidate]:
        solvers, size = ["newton-cholesky", "newton-cg"], X.shape[1] * outputs
        if size > _CHOLESKY_SIZE or condition > _CHOLESKY_CONDITION:
            solvers = ["newton-cg"] if size > 3 * _CHOLESKY_SIZE else solvers[::-1]
        for solver in solvers:
            for tol in (1e-11, 1e-15):
                yield Candidate(
                    LogisticRegression(solver=solver, tol=tol, max_iter=500, **settings)
                )

    def l1_twins(self, X: Any, outputs: int, **settings: Any) -> Iterator[Candidate]:
        if solver_settings := select_l1_solver(X, outputs):
            yield Candidate(LogisticRegression(**solver_settings, **settings))


FAMILY = Logistic()
