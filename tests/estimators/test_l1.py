"""The estimators with L1, bounds or a log link, against scikit-learn's."""

import numpy as np
import pytest
import scipy.sparse
from helpers import problem
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import gdlib
from gdlib.core.solvers import proximal, working_set

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TIGHT = {"tol": 1e-13, "max_iter": 200_000}


@pytest.fixture(params=["newton", "working set", "orthant"])
def shape(request, monkeypatch):
    """Of an X that takes each kind of step."""
    if request.param == "orthant":
        monkeypatch.setattr(proximal, "_MOST_NEWTON_SIDE", 0)
    return (60, 400) if request.param == "working set" else (200, 30)


def assert_same(ours, theirs, atol=1e-7):
    assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=10 * atol)


@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("settings", [{}, {"positive": True}, {"fit_intercept": False}])
@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_an_elastic_net_path_has_the_same_values_and_zeros(shape, l1_ratio, settings, storage):
    X, y = problem(*shape, classes=0, correlation=0.8)
    X, weights = X * (X > -0.5), 1 + np.arange(len(y)) % 3
    for alpha in (10, 0.3, 0.1, 0.03, 0.01):
        given = {"alpha": alpha, "l1_ratio": l1_ratio} | settings
        ours = gdlib.ElasticNet(**given).fit(storage(X), y, weights)
        assert_same(ours, linear_model.ElasticNet(**given, **TIGHT).fit(X, y, weights))


@pytest.mark.parametrize(
    ("name", "settings"), [("LassoCV", {}), ("ElasticNetCV", {"l1_ratio": [0.2, 0.9]})]
)
def test_cross_validation_chooses_alike(shape, name, settings):
    X, y = problem(*shape, classes=0)
    y, settings = y + X[:, 0], settings | {"alphas": 12, "eps": 0.02, "cv": 3}
    ours = getattr(gdlib, name)(**settings).fit(X, y)
    theirs = getattr(linear_model, name)(**settings, **TIGHT).fit(X, y)
    assert_allclose(ours.alphas_, theirs.alphas_)
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-4)
    assert ours.alpha_ == pytest.approx(theirs.alpha_)
    assert_same(ours, theirs)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_logistic_regression(shape, classes, l1_ratio):
    X, y = problem(*shape, classes)
    ours = gdlib.LogisticRegression(C=0.3, l1_ratio=l1_ratio).fit(X, y)
    theirs = linear_model.LogisticRegression(
        alpha=1 / 0.3, l1_ratio=l1_ratio, solver="saga", tol=1e-11, max_iter=20_000
    )
    assert 0 < (ours.coef_ == 0).mean() < 1
    theirs.fit(X, y)
    theirs.intercept_ -= theirs.intercept_.mean() * (classes > 2)  # a common shift is free
    assert_same(ours, theirs, 1e-6)


@pytest.mark.parametrize("refit", [False, True])
def test_logistic_regression_chooses_among_ratios(refit):
    X, y = problem(150, 8)
    settings = {
        "alphas": np.array([5, 1, 0.3]),
        "l1_ratios": np.array([0, 0.5, 1]),
        "cv": 3,
        "refit": refit,
        "scoring": "neg_log_loss",
    }
    ours = gdlib.LogisticRegressionCV(**settings).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(**settings, solver="saga", tol=1e-10, max_iter=9999)
    theirs.fit(X, y)
    for name in ("alpha_", "l1_ratio_", "scores_", "coefs_paths_", "coef_"):
        found, expected = (getattr(each, name) for each in (ours, theirs))
        assert_allclose(found, expected, atol=1e-4, strict=True)


def test_a_working_set_that_outgrows_its_limit_is_handed_on(monkeypatch):
    monkeypatch.setattr(working_set, "_MOST_COLUMNS", 40)
    X, y = problem(60, 400, classes=0)
    given = {"alpha": 0.3, "l1_ratio": 0.1}
    theirs = linear_model.ElasticNet(**given, **TIGHT).fit(X, y)
    assert_same(gdlib.ElasticNet(**given).fit(X, y), theirs)


def test_repeated_constant_and_far_off_columns():
    X, y = problem(classes=0)
    X = np.c_[X, X[:, 0], np.full(len(y), 7.0), 1.7e9 + X[:, 1] + X[:, 2] ** 2]
    ours = gdlib.Lasso(0.01).fit(X, y)
    theirs = linear_model.Lasso(0.01, **TIGHT).fit(X - X[0], y)
    assert_allclose(ours.predict(X), theirs.predict(X - X[0]), atol=1e-6)
    assert ours.coef_[6] == 0


def test_an_outlier_does_not_end_a_fit_early():
    X, y = problem(500)
    X[:, 1] += y
    clean = gdlib.LogisticRegression(l1_ratio=1).fit(X[1:], y[1:])
    X[0, 1], y[0] = 1e9, 1
    assert_allclose(gdlib.LogisticRegression(l1_ratio=1).fit(X, y).coef_, clean.coef_, atol=1e-6)


def test_ridge_with_positive_weights():
    X, y = problem(classes=0)
    ours, theirs = gdlib.Ridge(positive=True), linear_model.Ridge(positive=True, tol=1e-14)
    assert_same(ours.fit(X, y), theirs.fit(X, y), 1e-6)
    assert (ours.coef_ == 0).any()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PoissonRegressor", {}),
        ("GammaRegressor", {"alpha": 0}),
        ("TweedieRegressor", {}),
        ("TweedieRegressor", {"power": 1.3, "alpha": 0.01}),
    ],
)
def test_counts_and_amounts(name, settings):
    X, y = problem(classes=0)
    y, weights = 50 * np.exp(y), 1 + np.arange(len(y)) % 3
    ours = getattr(gdlib, name)(**settings).fit(X, y, weights)
    theirs = getattr(linear_model, name)(**settings, solver="newton-cholesky", tol=1e-13)
    assert_same(ours, theirs.fit(X, y, weights))
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize("l1_ratio", [0.4, 1])
@pytest.mark.parametrize("name", ["PoissonRegressor", "GammaRegressor", "TweedieRegressor"])
def test_glm_with_l1_matches_scikit_learn(name, l1_ratio):
    X, y = problem(300, 12, classes=0)
    y, sample_weight = np.exp(y), 1 + np.arange(len(y)) % 3
    settings = {
        "alpha": 0.2 / l1_ratio,
        "l1_ratio": l1_ratio,
        "solver": "newton-cd-gram",
        "tol": 1e-12,
    }
    actual, expected = (
        getattr(module, name)(**settings).fit(X, y, sample_weight)
        for module in (gdlib, linear_model)
    )
    assert 0 < (actual.coef_ == 0).mean() < 1
    assert_same(actual, expected)


def test_what_a_deviance_cannot_take_is_named():
    X, y = problem(classes=0)
    with pytest.raises(ValueError, match=r"y\[3\] is 0, .* above 0"):
        gdlib.GammaRegressor().fit(X, np.abs(y) * (np.arange(len(y)) != 3))
    with pytest.raises(ValueError, match="power=3"):
        gdlib.TweedieRegressor(power=3).fit(X, np.abs(y))
