"""Signatures, defaults, solver names and fitted attributes, against the installed scikit-learn."""

import inspect

import numpy as np
import pytest
from helpers import problem
from numpy.testing import assert_array_equal
from sklearn import linear_model

import gdlib

NAMES = [name for name in gdlib.__all__ if hasattr(linear_model, name)]
# docs/estimators.md lists these differences.
ABSENT_ATTRIBUTES = {"dual_gap_"}
DIFFERENT_DEFAULTS = {"tol", "max_iter", "l1_ratios"}

each_estimator = pytest.mark.parametrize("name", NAMES)


def fit_estimator(module, name, **settings):
    is_classifier = name.startswith("Logistic")
    X, y = problem(classes=3 if is_classifier else 0)
    return getattr(module, name)(**settings).fit(X, y if is_classifier else np.exp(y))


def list_positional_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [item.name for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD]


@each_estimator
def test_defaults_match(name):
    actual, expected = (getattr(module, name)().get_params() for module in (gdlib, linear_model))
    assert expected.keys() <= actual.keys()
    for key in expected.keys() - DIFFERENT_DEFAULTS:
        assert expected[key] in (actual[key], "deprecated", "warn"), key


@each_estimator
@pytest.mark.parametrize("method", ["__init__", "fit", "predict", "score"])
def test_positional_parameters_match(name, method):
    actual, expected = (
        list_positional_parameters(getattr(getattr(module, name), method))
        for module in (gdlib, linear_model)
    )
    assert actual[: len(expected)] == expected


@each_estimator
def test_scikit_learn_defaults_give_the_default_fit(name):
    defaults = getattr(linear_model, name)().get_params()
    actual, expected = fit_estimator(gdlib, name, **defaults), fit_estimator(gdlib, name)
    assert_array_equal(actual.coef_, expected.coef_)
    assert type(getattr(actual, "scores_", None)) is type(getattr(expected, "scores_", None))


@pytest.mark.parametrize(
    "name", [name for name in NAMES if "solver" in getattr(linear_model, name)().get_params()]
)
def test_every_solver_name_is_accepted(name):
    for solver in getattr(linear_model, name)._parameter_constraints["solver"][0].options:
        assert fit_estimator(gdlib, name, solver=solver).solver_ == solver


@each_estimator
def test_fitted_attributes_have_the_same_shapes(name):
    settings = {"scoring": "neg_log_loss"} if name == "LogisticRegressionCV" else {}
    actual, expected = (fit_estimator(module, name, **settings) for module in (gdlib, linear_model))
    for key, value in vars(expected).items():
        is_fitted_attribute = key.endswith("_") and not key.startswith("_")
        if is_fitted_attribute and key not in ABSENT_ATTRIBUTES and value is not None:
            assert np.shape(getattr(actual, key)) == np.shape(value), key
