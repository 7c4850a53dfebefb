import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from helpers import problem, referee
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import (
    GridSearchCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gdlib

ALPHAS = [1000.0, 10.0, 0.1]


@parametrize_with_checks(
    [
        gdlib.LogisticRegression(),
        gdlib.Ridge(),
        gdlib.LogisticRegressionCV(alphas=ALPHAS, cv=3),
        gdlib.RidgeCV(),
        gdlib.RidgeCV(cv=3),
        gdlib.LogisticRegression(l1_ratio=0.5),
        gdlib.Lasso(),
        gdlib.ElasticNet(),
        gdlib.LassoCV(alphas=5, cv=3),
        gdlib.ElasticNetCV(alphas=5, cv=3),
        gdlib.PoissonRegressor(),
        gdlib.GammaRegressor(),
        gdlib.TweedieRegressor(),
        gdlib.TweedieRegressor(power=1.5),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["frame", "tensor", "list", "csr", "csc", "float32"])
@pytest.mark.parametrize("classes", [2, 3])
def test_every_kind_of_input(kind, classes):
    X, y = problem(classes=classes)
    X, names = X.astype(np.float32).astype(np.float64), np.array(["b", "a", "c"])[y]
    convert = {
        "frame": pd.DataFrame,
        "tensor": torch.tensor,
        "list": np.ndarray.tolist,
        "csr": scipy.sparse.csr_array,
        "csc": scipy.sparse.csc_matrix,
        "float32": np.float32,
    }[kind]
    labels = torch.tensor(y) if kind == "tensor" else names
    ours = pickle.loads(pickle.dumps(gdlib.LogisticRegression(C=3).fit(convert(X), labels)))
    theirs = referee(3).fit(X, np.asarray(labels))
    assert_allclose(ours.predict_proba(convert(X)), theirs.predict_proba(X), atol=1e-9)
    assert ours.score(convert(X), labels) == theirs.score(X, np.asarray(labels))


def test_categorical_columns_are_their_dummies():
    X, y = problem()
    table = pd.DataFrame(
        {"kind": pd.Categorical(np.array(["a", "b", "c", None])[np.arange(300) % 4]), "x": X[:, 0]}
    )
    table["size"] = pd.Categorical(np.arange(300) % 7)
    ours, theirs = gdlib.LogisticRegression().fit(table, y), referee().fit(pd.get_dummies(table), y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
    later = table[::-1].assign(kind=table.kind.astype(object).fillna("new"))
    assert_allclose(
        ours.predict_proba(later)[::-1], theirs.predict_proba(pd.get_dummies(table)), atol=1e-9
    )


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_select_from_model_keeps_or_drops_a_category_whole(classes):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "noise_level": pd.Categorical(random.choice(list("abcdefgh"), 2000)),
            "useful": random.standard_normal(2000),
            "useful_level": pd.Categorical(random.choice(list("xyz"), 2000)),
            "noise": random.standard_normal(2000),
        }
    )
    z = table.useful + 2 * (table.useful_level == "y") + random.standard_normal(2000)
    y = pd.qcut(z, classes, labels=False) if classes else z
    model = gdlib.LogisticRegression() if classes else gdlib.Ridge()
    selector = SelectFromModel(model, importance_getter="column_coef_").set_output(
        transform="pandas"
    )
    chain = make_pipeline(selector, model).fit(table, y)
    assert selector.get_feature_names_out().tolist() == ["useful", "useful_level"]
    assert selector.estimator_.coef_.shape[-1] == 13
    assert chain.predict(table).shape == (2000,)


@pytest.mark.parametrize("caller", ["__main__", "sklearn.feature_selection._base"])
def test_coef_shape_is_independent_of_the_calling_module(caller):
    X, y = problem(classes=0)
    table = pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(np.arange(300) % 4)})
    model = gdlib.Ridge().fit(table, y)
    assert eval("model.coef_.shape", {"__name__": caller, "model": model}) == (5,)
    assert_allclose(model.column_coef_, [model.coef_[0], model.coef_[1:].std()])


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_model_with_categories_rejects_a_matrix(convert):
    X, y = problem(classes=0)
    table = pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(np.arange(300) % 4)})
    with pytest.raises(ValueError, match="must be a data frame"):
        gdlib.Ridge().fit(table, y).predict(convert(X[:, :2]))


def test_recursive_elimination_ranks_a_categorical_column_as_one_feature():
    X, y = problem(classes=0)
    levels = np.array(list("uvw"))[np.arange(300) % 3]
    table = pd.DataFrame(X, columns=list("abcde")).assign(f=pd.Categorical(levels))
    selector = RFE(gdlib.Ridge(), n_features_to_select=1, importance_getter="column_coef_")
    assert selector.fit(table, y + 9 * (levels == "v")).get_feature_names_out().tolist() == ["f"]


def test_sparsify_and_densify():
    X, y = problem(classes=3)
    model = gdlib.LogisticRegression().fit(X, y)
    weights, scores = model.coef_, model.decision_function(X)
    assert scipy.sparse.issparse(model.sparsify().coef_)
    assert_allclose(model.decision_function(X), scores, atol=1e-14)
    assert (model.densify().coef_ == weights).all()


def test_pipeline_and_grid_search():
    X, y = problem()
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), model),
            {"logisticregression__alpha": ALPHAS},
            scoring="neg_log_loss",
        ).fit(X, y)
        for model in (gdlib.LogisticRegression(), referee())
    )
    assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-9
    )


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 1: 0.5}])
def test_class_weights(class_weight):
    X, y = problem()
    weights = 1 + np.arange(300) % 3
    ours, theirs = (
        model.set_params(class_weight=class_weight).fit(X, y, weights)
        for model in (gdlib.LogisticRegression(), referee())
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)


@pytest.mark.parametrize("weights", [-1.0, np.nan, np.inf, 0.0])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        gdlib.Ridge().fit(*problem(classes=0), np.full(300, weights))


@pytest.mark.slow
def test_sgd_with_no_max_iter_comes_close_or_says_that_it_cannot():
    X, y = problem(classes=0)
    slow = gdlib.Ridge(0.01, solver="sgd").fit(X / 20, y)
    assert slow.n_iter_[0] > 20
    assert_allclose(slow.coef_, gdlib.Ridge(0.01).fit(X / 20, y).coef_, rtol=0.15)
    with pytest.raises(gdlib.FitError, match="SGD is still"):
        gdlib.Ridge(0.01, solver="sgd").fit(X * [1e4, 1, 1, 1, 1], y)


def test_sgd_comes_close():
    X, y = problem(2000, classes=3)
    ours = gdlib.LogisticRegression(solver="sgd", random_state=1).fit(X, y)
    assert_allclose(ours.coef_, referee().fit(X, y).coef_, atol=0.03)


@pytest.mark.parametrize("max_iter", [None, 3])
@pytest.mark.parametrize("name", ["LogisticRegression", "PoissonRegressor", "TweedieRegressor"])
def test_sgd_with_l1_is_rejected(name, max_iter):
    with pytest.raises(gdlib.GdlibError, match="solver='sgd' cannot take L1"):
        getattr(gdlib, name)(solver="sgd", l1_ratio=0.5, max_iter=max_iter).fit(*problem())
