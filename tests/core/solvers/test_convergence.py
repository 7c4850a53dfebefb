"""`converged` means the optimum: against an independent solver, on inputs that hide it."""

import numpy as np
import pytest
import scipy.sparse
from hard_problems import Hard, best_of, error, error_of_fit, fit, hard_problem, optimum
from helpers import problem, referee
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale
from solving import fit_exact

import gdlib
from gdlib.core import fit as dispatch
from gdlib.core.data.rows import make_rows
from gdlib.core.fast import small
from gdlib.core.losses.squared import Squared
from gdlib.core.solvers import ladder
from gdlib.errors import NoOptimumError

CLOSE = 1e-5


def plain(X, y, classes, alpha=1.0, weights=None, given=None):
    weights = np.ones(len(y)) if weights is None else weights
    return Hard(X if given is None else given, X, y, weights, classes, alpha, True, "")


@pytest.mark.parametrize(
    ("size", "examples"), [("small", 60), ("wide", 15), ("medium", 12), ("broad", 2), ("large", 5)]
)
@pytest.mark.slow
def test_random_hard_problems(size, examples):
    @settings(max_examples=examples)
    @given(st.integers(0, 10**9))
    def check(seed):
        hard = hard_problem(seed, size)
        found = error_of_fit(hard)
        assert found is None or found <= CLOSE, hard.description
        judged.append(found is not None)

    judged = []
    check()
    assert np.mean(judged) >= 0.8


@pytest.mark.parametrize("seed", [10135, 10352, 10900, 20033, 20926, 21748, 31183])
@pytest.mark.slow
def test_problems_that_are_nearly_flat_in_one_direction(seed):
    """Extreme weights hide a shift common to the classes; an outlier's score hides in its loss."""
    assert error_of_fit(hard_problem(seed)) < 1e-6


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_sparse_matrix_with_a_full_column_that_has_a_large_offset(classes):
    X, y = problem(400, 6, classes)
    X[:, :4] *= X[:, :4] > 1
    X[:, 4] += 1.7e9
    given = scipy.sparse.csr_array(X)
    assert error_of_fit(plain(X, y, classes, given=given)) < 1e-7
    assert_allclose(given.toarray(), X, rtol=0)


@pytest.mark.parametrize("seed", [20023, 20528, 21012])
def test_kinks_and_valleys_too_small_to_show_in_the_objective(seed):
    assert error_of_fit(hard_problem(seed)) < CLOSE


@pytest.mark.parametrize("alpha", [0, 1e-9, 1e-4, 1])
@pytest.mark.parametrize("offset", [1e6, 1.7e9, 1.7e12])
@pytest.mark.parametrize("shape", [(300, 1), (300, 4), (20, 40)])
def test_a_perfect_fit_of_a_target_with_a_large_offset(shape, offset, alpha):
    for seed in range(8):
        X, _ = problem(*shape, seed=seed)
        y = offset + 3 * X.sum(1)
        found, expected = (
            fit_exact(make_rows(X, each), Squared(), alpha).weights for each in (y, y - offset)
        )
        assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("size", [1e7, -1e7, 1e12, -1e12])
@pytest.mark.parametrize(("classes", "alpha"), [(0, 1), (2, 1), (2, 0), (3, 1)])
def test_one_outlier_on_either_side_of_the_boundary(size, classes, alpha, device):
    X, y = problem(600, 5, classes)
    X[3, 1], y[3] = size, 1
    hard = plain(X, y, classes, alpha)
    assert error(hard, fit(hard, device=str(device)), best_of(hard)) < 1e-7


@pytest.mark.parametrize("size", [1e30, -1e30])
@pytest.mark.parametrize("alpha", [0, 1])
def test_an_outlier_that_makes_every_step_look_like_the_last(size, alpha):
    X, y = problem(600, 5)
    X[3, 1], y[3] = size, 1
    assert error_of_fit(plain(X, y, 2, alpha)) < 1e-7


@pytest.mark.parametrize("row", range(0, 32, 8))
def test_an_outlier_in_a_table_that_is_sampled(row):
    X, y = problem(100_000, 10)
    X[row, 1], y[row] = 1e10 * (-1) ** (row // 8), 1
    assert error_of_fit(plain(X, y, 2)) < 1e-7


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize("shape", [(500, 4), (40, 90), (100_000, 10)])
def test_rows_of_weight_zero_count_for_nothing(shape, classes):
    X, y = problem(*shape, classes)
    kept = np.arange(len(y)) % 25 > 0
    X[~kept, 0] = 1e20
    y = y if classes else np.where(kept, y, -1e20)
    found, expected = (
        fit(plain(X, y, classes, 1, 1.0 * kept)),
        fit(plain(X[kept], y[kept], classes)),
    )
    assert_allclose(found.coef_, expected.coef_, atol=1e-7)
    assert_allclose(found.intercept_, expected.intercept_, atol=1e-7)


@pytest.mark.parametrize("size", [1.0, 1e9])
def test_separation_is_found_beside_an_outlier_and_in_a_balanced_table(size):
    x, y = np.tile([0.0, 0, 1, 1], 20), np.tile([0, 1, 0, 1], 20)  # every finite coefficient is 0
    marked = np.isin(np.arange(80), [1, 3])
    X = np.c_[x, ~marked, np.r_[size, np.sin(np.arange(79))]]
    with pytest.raises(NoOptimumError) as caught:
        gdlib.LogisticRegression(C=np.inf).fit(X, y)
    assert np.argmax(caught.value.growth) == 1


@pytest.mark.parametrize("has_matrix", [True, False])
@pytest.mark.parametrize("kind", ["unscaled", "held-out levels"])
def test_fold_scores_of_sparse_tables(kind, has_matrix, monkeypatch):
    if not has_matrix:
        monkeypatch.setattr(ladder, "MAX_MATRIX_CELLS", 100)
    random, rows = np.random.default_rng(0), 1500
    X = random.random((rows, 150)) * (random.random((rows, 150)) < 0.04)
    if kind == "held-out levels":
        X = np.c_[np.eye(150)[np.arange(rows) // 10], X[:, :3]]
    y = (X @ random.standard_normal(X.shape[1]) + random.logistic(size=rows) > 0) * 1
    X *= 10 ** random.uniform(-2, 3, X.shape[1]) if kind == "unscaled" else 1
    alphas, folds = [100, 1, 0.01], list(KFold(3).split(X))
    swept = gdlib.LogisticRegressionCV(alphas=alphas, cv=folds, scoring="neg_log_loss")
    swept.fit(scipy.sparse.csr_array(X), y)
    for (train, test), scores in zip(folds, swept.scores_[:, 0], strict=True):
        for alpha, score in zip(alphas, scores, strict=True):
            weights, intercept = optimum(X[train], y[train], np.ones(len(train)), 2, alpha, True)
            z = (X[test] @ weights + intercept)[:, 0].astype(float)
            assert -score == pytest.approx(np.logaddexp(0, z * (1 - 2 * y[test])).mean(), abs=CLOSE)


def test_a_weak_penalty_on_sparse_rows_with_few_iterations():
    X = scipy.sparse.random_array((400, 300), density=0.05, format="csr", rng=0)
    hard = plain(X.toarray(), problem(400)[1], 2, 1e-4, given=X)
    assert error(hard, fit(hard, max_iter=100), best_of(hard)) < CLOSE


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_folds_that_lack_a_class_are_fitted_to_the_others(scoring):
    X, y = load_iris(return_X_y=True)
    X, folds = scale(X), list(KFold(3).split(X))
    swept = gdlib.LogisticRegressionCV(cv=folds, scoring=scoring, use_legacy_attributes=False)
    swept.fit(X, y)
    assert swept.n_iter_.max() < 30
    assert_allclose(swept.coef_, referee(swept.C_).fit(X, y).coef_, atol=1e-8)
    if scoring == "accuracy":  # every C scores 0, and the strongest penalty wins the tie
        assert (swept.scores_.max(), swept.C_) == (0, 1e-4)
    # Softmax on two classes is logistic regression at half the penalty.
    train, weights = folds[0][0], swept.coefs_paths_[0, 0, 5, :, :-1]
    pair = referee(2 * swept.Cs_[5]).fit(X[train], y[train]).coef_[0]
    assert_allclose(weights, [0 * pair, -pair / 2, pair / 2], atol=1e-4)


def test_a_class_of_weight_zero_gets_no_probability():
    X, y = problem(classes=3)
    probabilities = gdlib.LogisticRegression().fit(X, y, y != 1).predict_proba(X)
    assert probabilities[:, 1].max() < 1e-30
    pair = referee(2).fit(X[y != 1], y[y != 1])
    assert log_loss(y[y != 1], probabilities[y != 1][:, [0, 2]]) == pytest.approx(
        log_loss(y[y != 1], pair.predict_proba(X[y != 1]))
    )


@pytest.mark.parametrize("classes", [0, 2])
def test_small_fits_are_solved_by_the_compiled_loop_and_equal_the_general_one(classes, monkeypatch):
    hard, solved = plain(*problem(classes=classes), classes), []
    newton_path = small.newton_path

    def noted(*arguments):
        solved.append(newton_path(*arguments))
        return solved[-1]

    monkeypatch.setattr(small, "newton_path", noted)
    compiled = fit(hard, device="cpu")
    assert [each is not None for each in solved] == [True]
    monkeypatch.setattr(dispatch, "_SMALL", 0)
    assert_allclose(compiled.coef_, fit(hard, device="cpu").coef_, rtol=1e-10)
    assert len(solved) == 1
