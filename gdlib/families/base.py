"""What a family is: a loss, and all that a user sees of it. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from gdlib.core.losses.base import Loss


class Restated(NamedTuple):
    """For scores (n, k), in code that the solvers do not share."""

    predictions: np.ndarray  # (n, k)
    losses: np.ndarray  # (n,)
    slopes: np.ndarray  # (n, k)
    curvatures: np.ndarray  # (n,); over several classes, their mean


class Candidate(NamedTuple):
    """A scikit-learn estimator that the referee can try."""

    estimator: Any
    needs_dense: bool = False


class Family(ABC):
    name: str
    task: Literal["classification", "regression"]
    metrics: tuple[str, ...]  # of those in model/measures.py
    score_name: str  # what folds are scored by: `score_scale` times the mean loss
    score_scale = 1.0
    score_unit = "log of {}"  # what a row's score is, given the target or the positive label
    negligible_gain = 0.0  # in that score, which is not worth a weaker penalty
    power: float | None = None  # of a family that has this setting
    link: Literal["identity", "log", "logit"] = "log"  # from the prediction to the score
    takes_exposure = False
    ratio: str | None = None  # what e to a coefficient is called
    is_dispersed = False  # whether the size of the noise has to be estimated

    @property
    def has_classes(self) -> bool:
        return self.task == "classification"

    @abstractmethod
    def loss(self, classes: int = 0) -> Loss: ...

    def scale(self, weight: Any) -> Any:
        """Lambda and the learning rate are set against this times the summed loss of some rows."""
        return 1.0

    def alpha(self, lambda_: float, weight: Any) -> Any:
        """The core's alpha for that lambda, on rows of this total weight."""
        return lambda_ / self.scale(weight) * np.ones_like(weight, float)

    def typical_curvature(self, mean: float) -> float:
        """Of a row, given the target's mean. It places `lambda: auto`'s grid."""
        return 1.0

    def out_of_range(self, y: np.ndarray) -> tuple[np.ndarray, str]:
        """Which targets the family cannot model, and in words, those that it can."""
        return np.zeros(len(y), bool), ""

    def per_exposure(self, y: np.ndarray, exposure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rates and their weights: a row is a sum over `exposure` independent units."""
        raise NotImplementedError

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """(rows, k): the expected value, or each class's probability."""
        return self.loss().mean(scores)

    @abstractmethod
    def restated(self, scores: np.ndarray, y: np.ndarray) -> Restated: ...

    @abstractmethod
    def compute_reference_alpha(
        self, lambda_: float, total_weight: float, l1_ratio: float
    ) -> float:
        """Return the `alpha` at which the scikit-learn estimator has the same objective."""

    def get_penalty_metrics(self, reference_alpha: float) -> dict[str, float]:
        """Return the verify metrics that report `reference_alpha`."""
        return {"alpha": reference_alpha}

    @abstractmethod
    def twins(self, X: Any, outputs: int, condition: float, **settings: Any) -> Iterator[Candidate]:
        """scikit-learn's estimators of the same objective, the likeliest to succeed first."""

    def l1_twins(self, X: Any, outputs: int, **settings: Any) -> Iterator[Candidate]:
        """Likewise with an `l1_ratio`, if scikit-learn has any."""
        return iter(())
