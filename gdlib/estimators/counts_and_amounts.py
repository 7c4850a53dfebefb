"""Poisson, gamma and Tweedie regression."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from gdlib import families
from gdlib.errors import GdlibError
from gdlib.estimators import arguments, inputs
from gdlib.estimators.base import SingleFit
from gdlib.families.base import Family


@dataclass(eq=False, repr=False, kw_only=True)
class _Generalised(RegressorMixin, SingleFit):
    """Half the mean deviance + alpha (l1_ratio |w| + (1 - l1_ratio) / 2 |w|²)."""

    _parameter_constraints = (
        arguments.with_solvers("sgd", *arguments.GLM_SOLVERS) | arguments.OF_A_DEVIANCE
    )

    alpha: float = 1.0
    l1_ratio: float = 0.0
    positive: bool = False
    warm_start: bool = False
    verbose: int = 0

    @property
    def _power(self) -> float:
        raise NotImplementedError

    @property
    def _family(self) -> Family:  # type: ignore[override]
        return families.named("tweedie" if self._power else "ridge", self._power)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = bool(self._power)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        arguments.validate(self)
        features, family = inputs.features(self, X, reset=True), self._family
        y = inputs.values(self, y, len(features.dense))
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
        is_out, allowed = family.out_of_range(y)
        if is_out.any():
            raise GdlibError(
                f"y[{is_out.argmax()}] is {y[is_out.argmax()]:g}, which is out of the valid range "
                f"of the loss: {type(self).__name__} needs values {allowed}."
            )
        rows = self._rows(features, y, inputs.row_weights(sample_weight, len(y)))
        penalty = self._penalty(rows, self.l1_ratio if self.alpha else 0.0)
        fitter = self._fitter(rows, family.loss(), penalty)
        solution = fitter.fit(self.alpha * float(rows.total_weight))
        self._adopt(solution.weights[0], solution.intercept[0])
        self.intercept_, self.n_iter_ = float(self.intercept_), len(solution.history)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._family.predictions(self._scores(X))[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the deviance that is explained."""
        y, weights = inputs.on_host(y), inputs.on_host(sample_weight)
        return d2_tweedie_score(y, self.predict(X), sample_weight=weights, power=self._power)


class PoissonRegressor(_Generalised):
    """Minimises half the mean Poisson deviance + alpha / 2 |w|², like scikit-learn's."""

    _power = 1.0


class GammaRegressor(_Generalised):
    """Minimises half the mean gamma deviance + alpha / 2 |w|², like scikit-learn's."""

    _power = 2.0


@dataclass(eq=False, repr=False, kw_only=True)
class TweedieRegressor(_Generalised):
    """Like scikit-learn's, for a `power` from 1 to 2 with a log link, or 0 with none."""

    power: float = 0.0
    link: str = "auto"

    @property
    def _power(self) -> float:
        return self.power

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        arguments.validate(self)
        link = "log" if 1 <= self.power <= 2 else None if self.power else "identity"
        if link is None or self.link not in ("auto", link):
            raise GdlibError(
                f"power={self.power:g} with link={self.link!r} is not supported, as its loss is "
                "not convex. Use a power from 1 to 2 with a log link, or 0 with the identity."
            )
        return super().fit(X, y, sample_weight)
