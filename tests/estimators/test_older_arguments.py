"""`C`, `Cs`, `penalty` and the per-class attributes, which scikit-learn has deprecated."""

import pickle

import numpy as np
import pytest
from helpers import problem
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gdlib

CS = np.array([0.01, 0.25, 4])


@pytest.mark.parametrize(
    ("older", "current"),
    [
        ({"C": 0.25}, {"alpha": 4}),
        ({"C": np.inf}, {"alpha": 0}),
        ({"penalty": None}, {"alpha": 0, "l1_ratio": 1}),
        ({"penalty": "l1", "C": 0.25}, {"alpha": 4, "l1_ratio": 1}),
    ],
)
def test_older_arguments_give_the_same_fit(older, current):
    X, y = problem()
    actual, expected = (gdlib.LogisticRegression(**kwargs).fit(X, y) for kwargs in (older, current))
    assert_array_equal(actual.coef_, expected.coef_)


@pytest.mark.parametrize(("Cs", "alphas"), [(CS, 1 / CS), (4, 4)])
def test_cs_is_the_inverse_of_alphas(Cs, alphas):
    X, y = problem()
    actual = gdlib.LogisticRegressionCV(Cs=Cs, scoring="neg_log_loss").fit(X, y)
    expected = gdlib.LogisticRegressionCV(alphas=alphas, scoring="neg_log_loss").fit(X, y)
    for name in ("alpha_", "alphas_", "C_", "Cs_", "scores_", "coef_"):
        assert_allclose(getattr(actual, name), getattr(expected, name), strict=True)
    assert actual.C_ * actual.alpha_ == pytest.approx(1)


def test_without_refit_c_is_the_mean_of_the_best_c_per_fold():
    model = gdlib.LogisticRegressionCV(Cs=CS, scoring="neg_log_loss", refit=False).fit(*problem())
    best_per_fold = CS[model.scores_[:, 0].argmax(1)]
    assert len(set(best_per_fold)) > 1
    assert pytest.approx(best_per_fold.mean()) == model.C_


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("l1_ratios", [None, [0, 0.5]])
def test_legacy_attributes_are_per_class(class_count, l1_ratios):
    X, y = problem(classes=class_count)
    current, legacy = (
        gdlib.LogisticRegressionCV(Cs=CS, l1_ratios=l1_ratios, use_legacy_attributes=flag).fit(X, y)
        for flag in (False, True)
    )
    labels = [1] if class_count == 2 else [0, 1, 2]
    assert legacy.C_.tolist() == [current.C_] * len(labels)
    assert legacy.alpha_.tolist() == [current.alpha_] * len(labels)
    assert legacy.l1_ratio_.tolist() == [current.l1_ratio_ if l1_ratios else None] * len(labels)
    assert list(legacy.scores_) == list(legacy.coefs_paths_) == labels
    scores, paths = (
        array.swapaxes(1, 2) if l1_ratios else array[:, 0]
        for array in (current.scores_, current.coefs_paths_)
    )
    assert legacy.n_iter_.shape == (1, *scores.shape)
    for index, label in enumerate(labels):
        assert_array_equal(legacy.scores_[label], scores, strict=True)
        assert_array_equal(legacy.coefs_paths_[label], paths[..., index, :], strict=True)


@pytest.mark.parametrize(
    "estimator", [gdlib.LogisticRegression(C=0.25), gdlib.LogisticRegressionCV(Cs=CS)]
)
def test_pickle_without_alpha_predicts_and_refits(estimator):
    X, y = problem()
    model = clone(estimator).fit(X, y)
    expected = model.predict_proba(X)
    for name in ("alpha", "alphas", "alpha_", "alphas_", "solver_"):
        vars(model).pop(name, None)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), expected)
    assert_array_equal(clone(loaded).fit(X, y).predict_proba(X), expected)
