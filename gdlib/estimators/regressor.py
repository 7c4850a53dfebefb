"""What the regressors share: values going in, and predictions coming out."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from torch import Tensor

from gdlib.core.data.rows import Rows
from gdlib.core.fit import Fitter
from gdlib.core.losses.squared import Squared
from gdlib.estimators import inputs
from gdlib.estimators.base import LinearEstimator
from gdlib.families import ridge


class LeastSquares(MultiOutputMixin, RegressorMixin, LinearEstimator):
    _family = ridge.FAMILY

    def _problem(
        self, X: inputs.Features, y: Any, sample_weight: Any
    ) -> tuple[Rows, Squared, np.ndarray]:
        y = inputs.values(self, y, len(X.dense))
        rows = self._rows(X, y, inputs.row_weights(sample_weight, len(y)))
        self._flat_target = y.ndim == 1
        return rows, Squared(rows.y.shape[1]), y

    def _adopt(self, weights: Tensor, intercept: Tensor) -> None:
        super()._adopt(weights[0] if len(weights) == 1 else weights, intercept)
        if self._flat_target or not self.fit_intercept:
            self.intercept_ = self.intercept_[0]

    def _adopt_each_at(self, fitter: Fitter, alphas: np.ndarray) -> None:
        """Each target at its own penalty, from one decomposition."""
        distinct, position = np.unique(alphas, return_inverse=True)
        path = fitter.path(distinct)
        self._adopt(*fitter.restore(path[position.tolist(), 0, list(range(len(alphas)))]))

    def predict(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        return super().score(X, inputs.on_host(y), inputs.on_host(sample_weight))
