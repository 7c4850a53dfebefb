"""The contenders for accuracy. Each fits the training rows, and returns a way to predict.

A prediction is (rows,) values, or (rows, classes) probabilities of classes 0, 1, ...
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import gdlib

Predictor = Callable[[pd.DataFrame], np.ndarray]
_MOST_ROUNDS = 5000


def by_gdlib(X: pd.DataFrame, y: np.ndarray, classes: int, effects: str = "auto") -> Predictor:
    task = "classification" if classes else "regression"
    settings: dict[str, Any] = {"task": task, "effects": effects, "test_size": 0, "device": "cpu"}
    model = gdlib.fit(X.assign(target_=y), "target_", verify=False, **settings)
    if not classes:
        return partial(model.predict, allow_unusual=True)
    return lambda new: model.predict_proba(new, allow_unusual=True)[:, np.argsort(model.classes)]


def by_tuned_lightgbm(X: pd.DataFrame, y: np.ndarray, classes: int) -> Predictor:
    """The better of two tree sizes, stopped early in 5 folds, whose five models are averaged."""
    import lightgbm
    import torch

    kinds = {name: pd.CategoricalDtype(X[name].dropna().unique()) for name in _text_columns(X)}

    def typed(frame: pd.DataFrame) -> pd.DataFrame:
        known = {n: frame[n].where(frame[n].isin(kind.categories)) for n, kind in kinds.items()}
        return frame.assign(**known).astype(kinds).set_axis(range(frame.shape[1]), axis=1)

    settings = {
        "objective": "multiclass" if classes > 2 else "binary" if classes else "l2",
        "num_class": classes if classes > 2 else 1,
        "learning_rate": 0.05,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "feature_fraction": 0.8,
        "num_threads": torch.get_num_threads(),
        "verbose": -1,
    }
    runs: list[Any] = [
        lightgbm.cv(
            settings | {"num_leaves": leaves},
            lightgbm.Dataset(typed(X), y),
            _MOST_ROUNDS,
            stratified=bool(classes),
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
            return_cvbooster=True,
        )
        for leaves in (6, 31)
    ]
    best = min(runs, key=lambda run: next(iter(run.values()))[-1])["cvbooster"]

    def predict(new: pd.DataFrame) -> np.ndarray:
        mean = np.mean(best.predict(typed(new), num_iteration=best.best_iteration), 0)
        return np.c_[1 - mean, mean] if classes == 2 else mean

    return predict


def by_ebm(X: pd.DataFrame, y: np.ndarray, classes: int) -> Predictor:
    """The explainable boosting machine at its defaults, but for the number of processes."""
    import torch
    from interpret import glassbox

    kind = (
        glassbox.ExplainableBoostingClassifier if classes else glassbox.ExplainableBoostingRegressor
    )
    fitted = kind(n_jobs=torch.get_num_threads()).fit(X, y)
    return fitted.predict_proba if classes else fitted.predict


def _text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


CONTENDERS: dict[str, Callable[..., Predictor]] = {
    "gdlib, linear": partial(by_gdlib, effects="linear"),
    "gdlib": by_gdlib,
    "Tuned LightGBM": by_tuned_lightgbm,
    "EBM": by_ebm,
}
