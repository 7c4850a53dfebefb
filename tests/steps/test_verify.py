"""Verify never rejects a right model, and never passes a wrong one, for the referee's error."""

import warnings

import numpy as np
import pytest
from helpers import frame, problem, project_for, read_json, set_params
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from gdlib import families, pipeline
from gdlib.errors import GdlibError
from gdlib.families import referee
from gdlib.steps import record


@pytest.mark.parametrize("classes", [2, 3])
def test_the_sample_holds_a_class_of_a_few_rows(classes, here, monkeypatch):
    monkeypatch.setattr(record, "FEWEST_SAMPLE_ROWS", 100)
    X, y = problem(20_000, 2, classes)
    y = np.where(np.arange(20_000) < 4, classes - 1, y % (classes - 1))
    project_for(frame(X, y), {"task": "classification"}, {"lambda": 1}, memory="100MB")
    assert (
        read_json("metrics/verify/m.json").items() >= {"passed": True, "sample_rows": 103}.items()
    )


@pytest.mark.parametrize("penalty", [0, "auto"])
@pytest.mark.parametrize("slope", [1, 1e-2, 1e-4])
def test_an_exact_target_with_a_large_offset(penalty, slope, here):
    X, _ = problem(200, 3)
    table = frame(X, 1.7e9 + slope * (X @ [1, 2, 3] + np.arange(200) % 3))
    table.insert(0, "kind", np.array(list("abc"))[np.arange(200) % 3])
    project_for(table, model={"lambda": penalty})
    assert read_json("metrics/verify/m.json")["passed"] is True


def test_an_outlier_that_stops_scikit_learn_short(here):
    X, y = problem(2000)
    X[:, 1] += y
    X[3, 1], y[3] = 1e12, 1
    project_for(frame(X, y), {"test_size": 0}, {"lambda": 0})
    assert (
        read_json("metrics/verify/m.json").items()
        >= {"passed": True, "referee": "gradient"}.items()
    )


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_wrong_model_fails_even_if_scikit_learn_is_worse(classes, here, monkeypatch):
    fits = referee.Problem.scikit_learn_fits
    monkeypatch.setattr(
        referee.Problem, "scikit_learn_fits", lambda *given: (each / 2 for each in fits(*given))
    )
    task = "classification" if classes else "regression"
    project_for(frame(*problem(classes=classes)), {"task": task}, {"lambda": 1})
    set_params({"models.m.lambda": 1.01})
    with pytest.raises(GdlibError, match="gdlib is the worse"):
        pipeline.verify("m")


@pytest.mark.parametrize("shape", [(300, 8), (40, 60)], ids=["tall", "wide"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize(
    ("family", "class_count"),
    [("logistic", 2), ("logistic", 3), ("poisson", 0), ("gamma", 0), ("tweedie", 0)],
)
def test_l1_fit_is_compared_with_scikit_learn(family, class_count, l1_ratio, shape, here):
    X, y = problem(*shape, class_count)
    table = frame(X, y if class_count else np.exp(y))
    table.insert(0, "weight", 1 + np.arange(len(y)) % 3)
    dataset = {"task": "classification" if class_count else "regression", "weight": "weight"}
    project_for(table, dataset, {"family": family, "lambda": 4, "l1_ratio": l1_ratio})
    metrics = read_json("metrics/verify/m.json")
    assert metrics.keys() == {
        "passed",
        "C" if class_count else "alpha",
        "digits",
        "coef_digits",
        "gap",
    }
    assert metrics["passed"] is True
    if class_count:
        assert metrics["C"] == 0.25


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning])
def test_deprecation_warning_of_the_reference_fit_is_not_suppressed(category, here, monkeypatch):
    original_fit = LogisticRegression.fit

    def fit_with_warning(*args, **kwargs):
        warnings.warn("deprecated argument", category, stacklevel=1)
        return original_fit(*args, **kwargs)

    project_for(frame(*problem()), model={"lambda": 1})
    monkeypatch.setattr(LogisticRegression, "fit", fit_with_warning)
    with pytest.warns(category, match="deprecated argument"):
        pipeline.verify("m")


@pytest.mark.parametrize("family", ["logistic", "poisson", "ridge"])
def test_l1_reference_fit_accepts_int64_sparse_indices(family):
    X, y = problem(40, 60)
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    objective = referee.Problem(families.named(family), 0.5, True, 0.5, np.ones(60), np.zeros(60))
    actual, expected = (
        next(objective.scikit_learn_fits(referee.Examples(features, y, np.ones(40)), 1, 1.0))
        for features in (matrix, X)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)
