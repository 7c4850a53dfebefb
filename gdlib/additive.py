"""`gdlib.fit` as scikit-learn estimators, which take a raw data frame."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from gdlib.api import fit
from gdlib.estimators.frames import convert_to_pandas

_TARGET, _WEIGHT = "(target)", "(weight)"


@dataclass(eq=False, repr=False, kw_only=True)
class _Additive(BaseEstimator):
    effects: str = "auto"
    pairs: Any = None
    folds: int = 5
    seed: int = 0
    verify: bool = False
    settings: dict[str, Any] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        X = convert_to_pandas(X)
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite="allow-nan")
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        return pd.DataFrame(X).infer_objects().set_axis(names, axis=1).reset_index(drop=True)

    def _fit(self, X: Any, y: np.ndarray, sample_weight: Any, task: str) -> Self:
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, y, sample_weight)
        given = {key: value for key, value in self.get_params().items() if key != "settings"}
        settings: dict[str, Any] = {"task": task, "test_size": 0, "summary_rows": "keep"} | given
        frame[_TARGET] = y
        if sample_weight is not None:
            frame[_WEIGHT], settings["weight"] = np.asarray(sample_weight, float), _WEIGHT
        settings |= self.settings or {}
        # Every value of y is meant, whatever it looks like.
        settings["columns"] = {_TARGET: {"missing_codes": "none"}} | settings.get("columns", {})
        self.model_ = fit(frame, _TARGET, **settings)
        return self

    def _rows(self, X: Any) -> dict[str, Any]:
        """A fold's rows, or shuffled ones, may well be unlike the training rows."""
        check_is_fitted(self)
        return {"table": self._frame(X, False), "allow_unusual": True, "summary_rows": "keep"}


@dataclass(eq=False, repr=False, kw_only=True)
class AdditiveRegressor(RegressorMixin, _Additive):
    """Fits what `gdlib.fit` would, on all rows. `settings` holds any other of its keywords.

    `model_` is the fitted `gdlib.Model`.
    """

    family: str = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        return self._fit(X, y, sample_weight, "regression")

    def predict(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.model_.predict(**rows)


class AdditiveClassifier(ClassifierMixin, _Additive):
    """Fits what `gdlib.fit` would, on all rows. `settings` holds any other of its keywords.

    `model_` is the fitted `gdlib.Model`, whose labels are positions in `classes_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_classification_targets(y := column_or_1d(y, warn=True))
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._fit(X, codes, sample_weight, "classification")

    def predict(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.classes_[self.model_.predict(**rows).astype(np.intp)]

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        out = np.zeros((len(rows["table"]), len(self.classes_)))  # a class may have had no weight
        out[:, self.model_.classes.astype(np.intp)] = self.model_.predict_proba(**rows)
        return out
