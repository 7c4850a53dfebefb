"""A script for scikit-learn needs only a change of import, or is told which argument to change."""

import numpy as np
import pytest
from helpers import problem
from numpy.testing import assert_allclose

import gdlib


def fitted(name, **settings):
    X, y = problem(classes=0 if name.startswith("Ridge") else 3, correlation=0.9)
    return getattr(gdlib, name)(**settings).fit(X * [1, 10, 100, 0.1, 1], y)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(
            ("LogisticRegression", {"solver": solver})
            for solver in ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
        ),
        ("LogisticRegression", {"solver": "newton-cd"}),
        ("LogisticRegressionCV", {"solver": "newton-cd-gram"}),
        ("LogisticRegression", {"solver": "liblinear", "intercept_scaling": "deprecated"}),
        *(
            ("Ridge", {"solver": solver, "copy_X": False})
            for solver in ("cholesky", "lsqr", "sag", "saga", "sparse_cg", "svd")
        ),
        ("LogisticRegression", {"n_jobs": -1, "verbose": 2, "warm_start": True}),
        ("LogisticRegression", {"solver": "liblinear", "dual": True}),
        ("LogisticRegression", {"solver": "lbfgs", "intercept_scaling": 5}),
        ("LogisticRegression", {"penalty": "elasticnet", "l1_ratio": 0}),
        ("LogisticRegression", {"tol": 10, "max_iter": 1}),
        ("LogisticRegression", {"tol": 0, "max_iter": 10**6}),
        ("LogisticRegressionCV", {"tol": 0.1, "max_iter": 2, "solver": "saga"}),
        ("LogisticRegressionCV", {"tol": 0}),
        ("Ridge", {"tol": 0.1, "max_iter": 1}),
        ("Ridge", {"tol": 1e-20}),
    ],
)
def test_what_leaves_the_objective_alone_leaves_the_fit_alone(name, settings):
    assert_allclose(fitted(name, **settings).coef_, fitted(name).coef_, atol=1e-9)


def test_no_penalty_ignores_c_aloud():
    with pytest.warns(UserWarning, match="ignore the C"):
        ours = fitted("LogisticRegression", penalty=None, C=0.01)
    assert (ours.coef_ == fitted("LogisticRegression", C=np.inf).coef_).all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LogisticRegression", {"penalty": "l1", "l1_ratio": 0.5}),
        ("LogisticRegression", {"penalty": "elasticnet", "l1_ratio": None}),
        ("LogisticRegression", {"l1_ratio": 0.5, "solver": "sgd"}),
        ("LogisticRegression", {"solver": "liblinear", "intercept_scaling": 2}),
        ("LogisticRegression", {"solver": "svd"}),
        ("LogisticRegression", {"alpha": -1}),
        ("LogisticRegression", {"alpha": [1, 2]}),
        ("LogisticRegression", {"alpha": 2, "C": 2}),
        ("LogisticRegressionCV", {"alphas": [1, -1]}),
        ("LogisticRegressionCV", {"alphas": 0.5}),
        ("LogisticRegressionCV", {"alphas": [1, 2], "Cs": 3}),
        ("LogisticRegression", {"C": -1}),
        ("LogisticRegression", {"C": np.nan}),
        ("LogisticRegression", {"batch_size": 5}),
        ("LogisticRegression", {"device": "tpu"}),
        ("LogisticRegression", {"solver": "sgd", "tol": 1e-3}),
        ("LogisticRegression", {"solver": "sgd", "warm_start": True}),
        ("LogisticRegressionCV", {"l1_ratios": [0, 2]}),
        ("LogisticRegressionCV", {"penalty": None}),
        ("LogisticRegressionCV", {"Cs": [1, 0]}),
        ("LogisticRegressionCV", {"solver": "sgd"}),
        ("Ridge", {"alpha": np.inf}),
        ("Ridge", {"alpha": [1, 2]}),
        ("Ridge", {"fit_intercept": "no"}),
        ("RidgeCV", {"alphas": [1, -1]}),
        ("RidgeCV", {"alphas": []}),
        ("RidgeCV", {"cv": 3, "store_cv_results": True}),
        ("RidgeCV", {"scoring": "best"}),
    ],
)
def test_other_values_are_refused_by_name(name, settings):
    with pytest.raises(ValueError, match=list(settings)[-1]):
        fitted(name, **settings)
