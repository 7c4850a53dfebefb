import numpy as np
import pandas as pd
import pytest
from helpers import problem
from numpy.testing import assert_allclose
from sklearn import config_context, linear_model
from sklearn.metrics import get_scorer, make_scorer, mean_absolute_error
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
    cross_validate,
)

import gdlib

CS, ALPHAS = [0.001, 0.1, 10.0], [0.01, 1.0, 30.0, 1000.0]
CV_SETTINGS = {
    "alphas": [1000.0, 10.0, 0.1],
    "scoring": "neg_log_loss",
}


def their_sweep(**settings):
    return linear_model.LogisticRegressionCV(
        **CV_SETTINGS | settings, solver="newton-cholesky", tol=1e-12
    )


@pytest.mark.parametrize(
    ("shape", "classes", "settings"),
    [
        ((300, 5), 2, {}),
        ((300, 5), 3, {"scoring": "accuracy"}),
        ((300, 5), 2, {"scoring": "roc_auc", "fit_intercept": False}),
        ((300, 5), 2, {"class_weight": "balanced", "cv": ShuffleSplit(4, random_state=0)}),
        ((300, 5), 2, {"class_weight": {0: 5, 1: 1}, "scoring": "accuracy"}),
        ((300, 5), 3, {"class_weight": {0: 5, 1: 1, 2: 2}, "scoring": "f1_macro"}),
        ((300, 5), 3, {"cv": TimeSeriesSplit(3), "alphas": 4}),
        ((300, 5), 3, {"scoring": "f1_macro", "n_jobs": 1}),
        ((300, 5), 2, {"refit": False}),
        ((300, 5), 3, {"refit": False}),
        ((40, 90), 2, {}),
        ((3000, 60), 2, {}),
        ((60_000, 20), 2, {}),
    ],
)
def test_logistic_sweeps_match(shape, classes, settings):
    X, y = problem(*shape, classes)
    weights = 1.0 + np.arange(len(y)) % 2
    ours = gdlib.LogisticRegressionCV(**CV_SETTINGS | settings).fit(X, y, weights)
    theirs = their_sweep(**settings).fit(X, y, weights)
    for name, tolerance in {
        "scores_": 1e-5,
        "coefs_paths_": 1e-3,
        "alpha_": 0,
        "alphas_": 0,
        "l1_ratio_": 0,
        "l1_ratios_": 0,
        "coef_": 1e-7 if ours.refit else 1e-5,  # the folds' own tolerance
        "intercept_": 1e-7 if ours.refit else 1e-5,
    }.items():
        mine, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            mine, expected = ([each[label] for label in expected] for each in (mine, expected))
        assert_allclose(mine, expected, atol=tolerance, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-6)


def test_groups_reach_the_splitter():
    X, y = problem()
    groups = np.arange(300) // 10
    ours = gdlib.LogisticRegressionCV(**CV_SETTINGS, cv=GroupKFold(3)).fit(X, y, groups=groups)
    theirs = their_sweep(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-5)


@pytest.mark.parametrize("shape", [(120, 5), (30, 80)])
@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha_per_target": True},
        {"fit_intercept": False, "scoring": "neg_mean_squared_error"},
        {"scoring": "r2", "store_cv_results": True},
        {"store_cv_results": True, "fit_intercept": False, "gcv_mode": "svd"},
        {"cv": 4},
        {"cv": 4, "scoring": "neg_mean_absolute_error"},
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_ridge_sweeps_match(shape, targets, settings, weighted):
    X, y = problem(*shape, 0)
    y = y if targets == 1 else np.c_[y, 5 * X[:, 0], np.sin(np.arange(len(y)))]
    weights = 1.0 + np.arange(len(y)) % 3 if weighted else None
    ours, theirs = (
        kind(ALPHAS, **settings).fit(X, y, weights)
        for kind in (gdlib.RidgeCV, linear_model.RidgeCV)
    )
    stored = ["cv_results_"] if ours.store_cv_results else []
    for name in ("alpha_", "best_score_", "coef_", "intercept_", *stored):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-9)
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))


def test_a_scorer_chooses_an_alpha_for_each_target():
    X, y = problem(classes=0)
    ours, theirs = (
        model.fit(X, np.c_[y, 5 * X[:, 0], np.sin(np.arange(300))])
        for model in pair(0, scoring="neg_mean_absolute_error", alpha_per_target=True)
    )
    assert len(set(ours.alpha_)) > 1
    assert_same_scores(ours, theirs)


def test_an_alpha_for_each_target():
    X, y = problem(classes=0)
    ours, theirs = (
        kind(np.array([50, 0.1, 50])).fit(X, np.c_[y, y, -y])
        for kind in (gdlib.Ridge, linear_model.Ridge)
    )
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)


@pytest.mark.parametrize("kind", ["tall", "duplicated", "lone level", "wide", "unscaled"])
@pytest.mark.parametrize("folds", [5, None])
def test_zero_and_tiny_alphas_on_noiseless_data_match_refits(kind, folds):
    X, _ = problem(25, 40 if kind == "wide" else 4)
    X = {
        "duplicated": np.c_[X, X[:, 0]],
        "lone level": np.c_[X, np.arange(25) == 3],
        "unscaled": X * np.geomspace(1e-4, 1e4, X.shape[1]),
    }.get(kind, X)
    y, alphas, scoring = X.sum(1) + 2, [0, 1e-15, 1e-3, 1], "neg_mean_squared_error"
    ours = gdlib.RidgeCV(alphas, cv=folds, scoring=scoring).fit(X, y)
    if folds is None:
        by_row = gdlib.RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_
        assert_allclose(-by_row.mean(0), ours.scores_[:, 0], rtol=1e-9, atol=1e-20)
    for alpha, scores in zip(alphas, ours.scores_, strict=True):
        refit = (
            linear_model.Ridge(alpha, solver="svd")
            if alpha > 1e-9
            else linear_model.LinearRegression(tol=1e-12)
        )
        expected = cross_val_score(refit, X, y, cv=KFold(folds or 25), scoring=scoring).mean()
        assert scores.mean() == pytest.approx(expected, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("order", [1, -1])
def test_tied_scores_choose_the_stronger_penalty(order):
    X, y = np.zeros((40, 2)), np.arange(40) % 2
    assert gdlib.RidgeCV(ALPHAS[::order], cv=4).fit(X, y).alpha_ == 1000
    assert gdlib.LogisticRegressionCV(Cs=CS[::order]).fit(X, y).C_ == 0.001


def test_a_penalty_with_no_optimum_never_wins():
    X, _ = problem()
    fitted = gdlib.LogisticRegressionCV(**CV_SETTINGS | {"alphas": [0, 1]}).fit(X, X[:, 0] > 0)
    assert fitted.alpha_ == 1
    assert np.isnan(fitted.scores_[:, 0, 0]).all()


def test_a_class_of_one_row_is_refused_with_the_counts():
    with (
        pytest.warns(UserWarning, match="least populated"),
        pytest.raises(ValueError, match="0: 299, 1: 1"),
    ):
        gdlib.LogisticRegressionCV().fit(problem()[0], (np.arange(300) == 0) * 1)


def test_r2_on_folds_of_one_row_is_refused():
    with pytest.raises(ValueError, match="undefined"):
        gdlib.RidgeCV(cv=LeaveOneOut()).fit(*problem(20, classes=0))


def pair(classes, **settings):
    """Our CV estimator and scikit-learn's."""
    if classes:
        return gdlib.LogisticRegressionCV(**CV_SETTINGS | settings), their_sweep(**settings)
    return gdlib.RidgeCV(ALPHAS, **settings), linear_model.RidgeCV(ALPHAS, **settings)


def assert_same_scores(ours, theirs):
    name = "scores_" if hasattr(theirs, "scores_") else "best_score_"
    assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


@pytest.mark.parametrize(("classes", "cv"), [(2, GroupKFold(3)), (0, GroupKFold(3)), (0, None)])
@pytest.mark.parametrize("wanted", [True, False, "importance"])
def test_metadata_routing(classes, cv, wanted):
    X, y = problem(classes=classes)
    metadata = {"sample_weight": 1.0 + np.arange(300) % 3}
    if cv:
        metadata["groups"] = np.arange(300) // 10
    if wanted == "importance":
        metadata["importance"] = np.exp(X[:, 0])
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("neg_log_loss" if classes else "neg_mean_squared_error")
        ours, theirs = pair(classes, cv=cv, scoring=scorer.set_score_request(sample_weight=wanted))
        assert_same_scores(ours.fit(X, y, **metadata), theirs.fit(X, y, **metadata))
        if classes and wanted:
            given = {"sample_weight" if wanted is True else wanted: np.exp(X[:, 1])}
            assert ours.score(X, y, **given) == pytest.approx(theirs.score(X, y, **given))


@pytest.mark.parametrize("classes", [0, 2])
def test_groups_are_routed_to_nested_folds(classes):
    X, y = problem(classes=classes)
    with config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_validate(model, X, y, cv=GroupKFold(2), params={"groups": np.arange(300) // 10})
            for model in pair(classes, cv=GroupKFold(3))
        )
    assert_allclose(ours["test_score"], theirs["test_score"], atol=1e-7)


@pytest.mark.parametrize("name", ["LassoCV", "ElasticNetCV"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_groups_are_routed_to_the_splitter_of_an_l1_path(name, is_weighted):
    X, y = problem(classes=0)
    metadata = {"groups": np.arange(300) // 10}
    if is_weighted:
        metadata["sample_weight"] = 1.0 + np.arange(300) % 3
    with config_context(enable_metadata_routing=True):
        actual, expected = (
            getattr(module, name)(alphas=5, cv=GroupKFold(3), tol=1e-12).fit(X, y, **metadata)
            for module in (gdlib, linear_model)
        )
    assert_allclose(actual.mse_path_, expected.mse_path_, rtol=1e-6)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-7)


def test_class_weights_apply_to_scores_without_sample_weights():
    X, y = problem()
    assert_same_scores(*(model.fit(X, y) for model in pair(2, class_weight={0: 9, 1: 1})))


def test_metadata_needs_routing():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        gdlib.RidgeCV().fit(*problem(classes=0), importance=np.ones(300))


def test_a_scorer_that_takes_no_weights():
    X, y = problem(classes=0)
    models = pair(0, cv=3, scoring=make_scorer(lambda y, guess: -mean_absolute_error(y, guess)))
    for model in models:
        with pytest.warns(UserWarning, match="does not support sample_weight"):
            model.fit(X, y, 1.0 + np.arange(300) % 3)
    assert_same_scores(*models)


class BySignOfAColumn:
    def get_n_splits(self, X=None, y=None, groups=None):
        return 2

    def split(self, X, y=None, groups=None):
        assert np.asarray(y).dtype.kind != "u"  # the labels, not codes for them
        is_high = np.asarray(X)[:, 1] > 0
        for side in (is_high, ~is_high):
            yield np.flatnonzero(side), np.flatnonzero(~side)


@pytest.mark.parametrize("classes", [0, 2])
def test_a_splitter_that_reads_x(classes):
    X, y = problem(classes=classes)
    X = pd.DataFrame(X, columns=list("abcde"))
    assert_same_scores(*(model.fit(X, y) for model in pair(classes, cv=BySignOfAColumn())))


@pytest.mark.parametrize("scoring", ["neg_brier_score", "f1"])
def test_text_labels_and_a_held_out_fold_of_one_class(scoring):
    X, y = problem()
    cv = [(np.arange(200), 200 + np.flatnonzero(y[200:]))]
    labels = np.array(["no", "yes"])[y]
    ours, theirs = (model.fit(X, labels) for model in pair(2, cv=cv, scoring=scoring))
    assert_allclose(ours.scores_, theirs.scores_, atol=1e-5)
