"""Fits by the optional peer libraries. Each takes its tolerance last, and returns plain arrays.

The peers' own environments import this file, so it must not import gdlib, torch or pandas.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Coefficients(NamedTuple):
    coef_: np.ndarray
    intercept_: Any


class Fold(NamedTuple):
    train_indices: np.ndarray
    alphas: np.ndarray  # in the peer's units, decreasing


class Dataset(NamedTuple):
    X: Any
    y: np.ndarray
    class_count: int  # 0 for regression
    power: float  # of the Tweedie deviance
    sample_weight: np.ndarray | None

    def select_rows(self, indices: np.ndarray) -> "Dataset":
        X = self.X.take(indices) if hasattr(self.X, "columns") else self.X[indices]
        sample_weight = None if self.sample_weight is None else self.sample_weight[indices]
        return self._replace(X=X, y=self.y[indices], sample_weight=sample_weight)


FitPath = Callable[[Dataset, np.ndarray, float], list[Coefficients]]


def fit_folds(
    fit_path: FitPath, dataset: Dataset, folds: Sequence[Fold], tolerance: float
) -> list[list[Coefficients]]:
    """Fit one path per fold. Scoring and the refit are omitted, which favours the peer."""
    return [
        fit_path(dataset.select_rows(fold.train_indices), fold.alphas, tolerance) for fold in folds
    ]


def _fit_glum_estimator(dataset: Dataset, tolerance: float, **settings: Any) -> Any:
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    estimator = GeneralizedLinearRegressor(
        family="binomial" if dataset.class_count else TweedieDistribution(dataset.power),
        link="log" if dataset.power else "auto",
        gradient_tol=tolerance,
        **settings,
    )
    return estimator.fit(dataset.X, dataset.y, dataset.sample_weight)


def fit_glum(dataset: Dataset, alpha: float, tolerance: float) -> Coefficients:
    estimator = _fit_glum_estimator(dataset, tolerance, alpha=alpha, l1_ratio=0)
    return Coefficients(estimator.coef_, estimator.intercept_)


def fit_glum_path(
    dataset: Dataset, alphas: np.ndarray, tolerance: float, l1_ratio: float = 0
) -> list[Coefficients]:
    estimator = _fit_glum_estimator(
        dataset, tolerance, alpha_search=True, alpha=list(alphas), l1_ratio=l1_ratio
    )
    return list(map(Coefficients, estimator.coef_path_, estimator.intercept_path_))


def fit_intelex(dataset: Dataset, alpha: float, tolerance: float) -> Coefficients:
    from sklearnex.linear_model import LogisticRegression, Ridge

    if dataset.class_count:
        estimator = LogisticRegression(C=1 / alpha, tol=tolerance, max_iter=1000)
    else:
        estimator = Ridge(alpha=alpha, tol=tolerance)
    estimator.fit(dataset.X, dataset.y)
    return Coefficients(estimator.coef_, estimator.intercept_)


def fit_intelex_path(dataset: Dataset, alphas: np.ndarray, tolerance: float) -> list[Coefficients]:
    return [fit_intelex(dataset, alpha, tolerance) for alpha in alphas]


def _convert_to_column_major(X: Any) -> Any:
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)


def fit_adelie_path(
    dataset: Dataset, alphas: np.ndarray, tolerance: float, thread_count: int
) -> list[Coefficients]:
    import adelie

    make_matrix = adelie.matrix.sparse if sparse.issparse(dataset.X) else adelie.matrix.dense
    make_family = adelie.glm.binomial if dataset.class_count else adelie.glm.gaussian
    state = adelie.grpnet(
        make_matrix(_convert_to_column_major(dataset.X), n_threads=thread_count),
        make_family(dataset.y.astype(float)),
        lmda_path=alphas,
        tol=tolerance,
        irls_tol=tolerance,
        early_exit=False,
        progress_bar=False,
        n_threads=thread_count,
    )
    return list(map(Coefficients, state.betas.toarray(), state.intercepts))


def fit_skglm_path(dataset: Dataset, alphas: np.ndarray, tolerance: float) -> list[Coefficients]:
    import skglm

    estimator_class = skglm.SparseLogisticRegression if dataset.class_count else skglm.Lasso
    estimator = estimator_class(tol=tolerance, warm_start=True)
    X, path = _convert_to_column_major(dataset.X), []
    for alpha in alphas:
        estimator.set_params(alpha=alpha).fit(X, dataset.y)
        path.append(Coefficients(estimator.coef_.copy(), np.copy(estimator.intercept_)))
    return path
