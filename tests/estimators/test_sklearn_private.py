"""scikit-learn's private API is imported in one module, and behaves as that module assumes."""

import ast
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer, make_scorer

import gdlib
from gdlib.estimators import sklearn_private
from gdlib.estimators.sklearn_private import Hidden, Interval, StrOptions


def list_imported_names(path):
    names = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [prefix + alias.name for alias in node.names]
    return names


def test_private_imports_are_in_one_module():
    importers = {
        path
        for path in Path(gdlib.__file__).parent.rglob("*.py")
        for name in list_imported_names(path)
        if name.startswith("sklearn.") and "._" in name
    }
    assert importers == {Path(sklearn_private.__file__)}


def test_constraint_error_names_the_parameter_and_omits_hidden_options():
    constraints = {"alpha": [Interval(Real, 0, 1, closed="both"), Hidden(StrOptions({"warn"}))]}
    sklearn_private.validate_parameter_constraints(constraints, {"alpha": "warn"}, "Model")
    with pytest.raises(ValueError, match="'alpha' parameter of Model") as raised:
        sklearn_private.validate_parameter_constraints(constraints, {"alpha": 2}, "Model")
    assert "warn" not in str(raised.value)


def test_rows_are_selected_by_position():
    table, row_indices = pd.DataFrame({"x": [5, 6, 7]}, index=[2, 1, 0]), np.array([0, 2])
    assert sklearn_private.select_rows(table, row_indices).x.tolist() == [5, 7]
    metadata = {"sample_weight": [1, 2, 3], "beta": 2}
    selected = sklearn_private.select_metadata_rows(table, metadata, row_indices)
    assert selected == {"sample_weight": [1, 3], "beta": 2}


@pytest.mark.parametrize(
    ("scorer", "expected"),
    [
        (get_scorer("accuracy"), True),
        (make_scorer(lambda y, predicted: 0), False),
        (lambda estimator, X, y: 0, False),
        (lambda estimator, X, y, **kwargs: 0, True),
    ],
)
def test_sample_weight_support_is_detected(scorer, expected):
    assert sklearn_private.accepts_sample_weight(scorer) is expected


def test_bound_labels_allow_scoring_a_fold_of_one_class():
    X, y = np.zeros((4, 1)), np.array(["a", "b", "b", "b"])
    model, scorer = DummyClassifier().fit(X, y), get_scorer("neg_log_loss")
    bound_scorer = sklearn_private.bind_class_labels(scorer, model.classes_)
    assert bound_scorer(model, X[1:], y[1:]) == pytest.approx(np.log(0.75))
    with pytest.raises(ValueError, match="label"):
        scorer(model, X[1:], y[1:])
