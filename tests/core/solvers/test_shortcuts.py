"""Shapes of table that have a Hessian or a stepper of their own, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from helpers import referee
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

import gdlib
from gdlib.core.solvers import arrow, screening


@pytest.fixture
def calls(monkeypatch):
    def watch(owner, name):
        seen, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: seen.append(1) or function(*given))
        return seen

    return watch


def hosts(rows=2400, levels=520):
    """One large category between two small ones, of which one is nested in it."""
    random = np.random.default_rng(0)
    host, x = random.integers(levels, size=rows), random.normal(size=rows)
    codes = {"kind": random.integers(3, size=rows), "host": host, "city": host % 7}
    X = pd.DataFrame({"x": x, **{name: pd.Categorical(own) for name, own in codes.items()}})
    return X, x + np.sin(host) + random.logistic(size=rows)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_a_category_of_many_levels(classes, calls, device):
    (X, z), taken = hosts(), calls(arrow, "take")
    y, weights = pd.qcut(z, classes, labels=False), 1 + np.arange(len(z)) % 3
    ours = gdlib.LogisticRegression(C=3, device=device.type).fit(X, y, weights)
    theirs = referee(3, solver="newton-cg").fit(pd.get_dummies(X, dtype=float), y, weights)
    assert taken
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.slow
def test_a_ridge_sweep_with_many_levels(calls):
    (X, y), taken = hosts(), calls(arrow, "take")
    settings = {"alphas": [1e-3, 1, 100], "cv": 3, "scoring": "neg_mean_squared_error"}
    ours = gdlib.RidgeCV(**settings).fit(X, y)
    theirs = linear_model.RidgeCV(**settings).fit(pd.get_dummies(X, dtype=float), y)
    assert len(taken) == 2  # for the folds, and for the refit
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=1e-9)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)


def test_a_ridge_sweep_with_too_many_levels_for_any_matrix():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.zipf(1.2, (6000, 2)) % 3000).add_prefix("c").astype("category")
    y, settings = random.lognormal(size=6000), {"cv": 5, "scoring": "neg_mean_squared_error"}
    ours = gdlib.RidgeCV([0.01, 100], **settings).fit(X, y)
    dummies = sparse.csr_array(pd.get_dummies(X, dtype=float))
    theirs = linear_model.Ridge(ours.alpha_, solver="lsqr", tol=1e-14).fit(dummies, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


@pytest.mark.parametrize("columns", [4, 40])
def test_many_classes(columns, device):
    random, y = np.random.default_rng(0), np.arange(600) % 20
    X = random.normal(size=(600, columns)) + random.normal(size=(20, columns))[y] + 3
    ours = gdlib.LogisticRegression(device=device.type).fit(X, y)
    assert_allclose(ours.coef_, referee(solver="newton-cg").fit(X, y).coef_, atol=1e-6)


def test_a_lasso_path_on_many_sparse_columns(calls):
    random, screened = np.random.default_rng(0), calls(screening.Screening, "propose")
    X = sparse.random_array((6000, 2500), density=0.004, format="csr", rng=random)
    y = X[:, :40] @ random.normal(size=40) + 0.2 * random.normal(size=6000)
    settings = {"alphas": 8, "eps": 0.02, "cv": 3}
    ours = gdlib.LassoCV(**settings).fit(X, y)
    theirs = linear_model.LassoCV(tol=1e-12, **settings).fit(X, y)
    assert screened
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-5)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()
