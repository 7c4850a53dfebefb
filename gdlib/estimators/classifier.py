"""What the classifiers share: labels and their weights going in, probabilities coming out."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from gdlib.console import listed
from gdlib.core.data.rows import Rows
from gdlib.core.losses.base import Loss
from gdlib.errors import GdlibError
from gdlib.estimators import inputs
from gdlib.estimators.base import LinearEstimator
from gdlib.families import logistic


class LinearClassifier(ClassifierMixin, LinearEstimator):
    _family = logistic.FAMILY
    class_weight: Any

    def _problem(
        self, X: inputs.Features, y: Any, sample_weight: Any
    ) -> tuple[Rows, Loss, np.ndarray, np.ndarray | None]:
        """Also each row's class, and its sample weight times its class weight."""
        self.classes_, codes = inputs.labels(self, y, len(X.dense))
        weights = given = inputs.row_weights(sample_weight, len(codes))
        if self.class_weight is not None:
            with np.errstate(divide="ignore"):
                by_class = compute_class_weight(
                    self.class_weight,
                    classes=self.classes_,
                    y=self.classes_[codes],
                    sample_weight=given,
                )
            by_class[np.bincount(codes, given) == 0] = 0
            weights = inputs.row_weights(
                by_class[codes] * (1 if given is None else given), len(codes)
            )
        present = (
            self.classes_ if weights is None else self.classes_[np.bincount(codes, weights) > 0]
        )
        if len(present) < 2:
            raise GdlibError(
                f"A classifier needs two classes, but y has one class: {listed(present.tolist())}."
            )
        return self._rows(X, codes, weights), self._family.loss(len(self.classes_)), codes, weights

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._family.predictions(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return logistic.log_probabilities(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        return super().score(X, inputs.on_host(y), inputs.on_host(sample_weight))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = self._dense_coef()
        return self
