"""The exact solver against scikit-learn, and on the inputs that trip solvers up."""

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import problem, referee
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from solving import fit_exact, loss_for

import gdlib
from gdlib.core.data.rows import make_rows
from gdlib.core.losses.logistic import Logistic
from gdlib.core.solvers import curvature, ladder
from gdlib.errors import FitError, NoOptimumError


def fit(X, y, alpha, classes=2, **settings):
    """Weights (k, p) and intercepts (k,)."""
    loss = loss_for(classes)
    solution = fit_exact(make_rows(X, y, **settings), loss, alpha)
    return solution.weights.cpu().numpy(), solution.intercept.cpu().numpy()


def agree(found, fitted, digits=8):
    size = np.abs(fitted.coef_).max()
    assert_allclose(found[0], np.atleast_2d(fitted.coef_), rtol=0, atol=size * 10.0**-digits)
    assert_allclose(found[1], fitted.intercept_, rtol=10.0**-digits, atol=10.0**-digits)


@given(
    seed=st.integers(0, 10**6),
    classes=st.sampled_from([0, 2, 3]),
    alpha=st.sampled_from([1e-3, 1.0, 1e4]),
    intercept=st.booleans(),
    always_compile=st.booleans(),
)
def test_agrees_with_scikit_learn(seed, classes, alpha, intercept, always_compile):
    X, y = problem(120, 4, classes, seed)
    weights = np.random.default_rng(seed).random(120) * 2
    theirs = referee(1 / alpha) if classes else Ridge(alpha)
    theirs.set_params(fit_intercept=intercept).fit(X, y, sample_weight=weights)
    agree(
        fit(
            X,
            y,
            alpha,
            classes,
            weights=weights,
            intercept=intercept,
            always_compile=always_compile,
        ),
        theirs,
    )


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("shape", [(20, 500), (50, 1), (60_000, 30)])
def test_shapes(shape, classes, device):
    X, y = problem(*shape, classes)
    theirs = (
        referee(solver="newton-cg" if shape[1] > 100 else "newton-cholesky") if classes else Ridge()
    )
    agree(fit(X, y, 1.0, classes, device=device), theirs.fit(X, y), 7)


@pytest.mark.parametrize(
    "trap", ["sorted", "rare class", "rare columns", "heavy tails", "unscaled"]
)
def test_a_misleading_sample_changes_nothing(trap, device):
    random = np.random.default_rng(0)
    X, y = problem(80_000, 20, correlation=2)
    if trap == "sorted":
        X, y = X[y.argsort()], np.sort(y)
    elif trap == "rare class":
        y = random.random(len(y)) < expit(X[:, 0] - 10)
    elif trap == "rare columns":
        X[:, :10] = random.random((len(y), 10)) < 5e-5
    elif trap == "heavy tails":
        X[:, :10] = random.standard_cauchy((len(y), 10))
    else:
        X = (X + 3) * np.geomspace(1e-2, 1e3, 20)
    agree(fit(X, y, 0.1, device=device), referee(10).fit(X, y), 6)


@pytest.fixture
def rungs(monkeypatch):
    """The shape, rows of each Hessian taken, and whether folds shared it."""
    taken, take = [], curvature.Curvature._take

    def noted(self, coefficients):
        taken.append((self.rung.shape, len(self.rung.rows.y), self.rung.pooled))
        take(self, coefficients)

    monkeypatch.setattr(curvature.Curvature, "_take", noted)
    return taken


@pytest.mark.parametrize("classes", [0, 2])
def test_columns_that_evenly_spaced_rows_miss_change_nothing(classes, rungs, device):
    X, y = problem(16_100, 500, classes, correlation=1)
    X[::4, :50] = 0
    agree(fit(X, y, 1.0, classes, device=device), (referee() if classes else Ridge()).fit(X, y), 7)
    assert rungs[0] == ("diagonal", 16_100 // 4, False)


@pytest.mark.parametrize("alike", [True, False])
def test_folds_share_a_hessian_only_if_they_are_alike(alike, rungs, monkeypatch):
    monkeypatch.setattr(ladder, "_CHEAP_PASSES", 1.5)
    X, y = problem(10_000, 60, correlation=1)
    X[:, -1] = X[:, -2]
    if not alike:
        X[2000:, :5] = X[2000:, 5:10]  # only the first fold's test rows tell these apart
    folds = list(KFold(5).split(X))
    swept = gdlib.LogisticRegressionCV(alphas=[100, 0.1], cv=folds, scoring="neg_log_loss").fit(
        X, y
    )
    assert any(pooled for *_, pooled in rungs) == alike
    theirs = cross_val_score(referee(10), X, y, cv=folds, scoring="neg_log_loss")
    assert_allclose(swept.scores_[:, 0, 1], theirs, rtol=0, atol=1e-5)


def test_a_large_fit_takes_few_passes():
    solution = fit_exact(make_rows(*problem(200_000, 20, correlation=2)), Logistic(), 1.0)
    assert solution.passes <= 8
    assert solution.gradient < 1e-5


def test_a_huge_penalty_leaves_the_base_rate():
    X, y = np.random.default_rng(0).standard_normal((1000, 3)), np.arange(1000) < 50
    assert fit(X, y, 1e14)[1] == pytest.approx(np.log(0.05 / 0.95))
    assert fit(X, y, 1e14, classes=0)[1] == pytest.approx(0.05)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("classes", [0, 2])
def test_a_constant_column_gets_no_weight(classes, alpha, device):
    X, y = problem(classes=classes)
    weights, _ = fit(np.c_[X, np.full(len(y), 0.1)], y, alpha, classes, device=device)
    assert_allclose(weights, np.c_[fit(X, y, alpha, classes)[0], 0], atol=1e-10)


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize("rows", [1000, 1_200_000])
def test_an_offset_leaves_the_slope(classes, rows):
    random = np.random.default_rng(0)
    x = (np.arange(rows) % 1000.0)[:, None]
    z = x[:, 0] / 250 - 2 + random.logistic(size=rows)
    y = z > 0 if classes else z
    assert_allclose(fit(x + 1.7e9, y, 0, classes)[0], fit(x, y, 0, classes)[0], rtol=1e-9)


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.slow
def test_float32_and_integers_give_the_float64_answer(classes):
    X, y = problem(2_000_000, 2, classes)
    for narrow in ((X + 100).astype(np.float32), (10 * X[:500]).astype(np.int16)):
        found, expected = (
            fit(each, y[: len(narrow)], 1, classes) for each in (narrow, narrow.astype(float))
        )
        assert_allclose(found[0], expected[0], rtol=1e-10)


@pytest.mark.parametrize(
    "kind", ["complete", "one level", "baseline level", "three classes", "large"]
)
def test_separated_labels(kind, device):
    X, y = problem(
        100_000 if kind == "large" else 200,
        12 if kind == "large" else 3,
        3 if kind == "three classes" else 2,
    )
    if kind in ("complete", "large"):
        y = (X[:, 0] > 0) * 1
    else:
        marked = (np.arange(200) < 12) & (y == 1)
        X[:, 0] = ~marked if kind == "baseline level" else marked
    classes = y.max() + 1
    agree(fit(X, y, 0.01, classes, device=device), referee(100).fit(X, y), 6)
    with pytest.raises(NoOptimumError, match="No finite optimum exists"):
        fit(X, y, 0, classes, device=device)


def test_nearly_separated_labels_have_an_optimum():
    x = np.linspace(-1, 1, 400)
    y = x > 0
    y[[199, 200]] = True, False
    agree(fit(x[:, None], y, 0), referee(np.inf).fit(x[:, None], y), 6)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("rows", [300, 300_000])
def test_a_duplicated_column_gets_the_minimum_norm(classes, rows, device):
    X, y = problem(rows, 3, classes)
    alone, _ = fit(X, y, 0, classes)
    weights, _ = fit(np.c_[X, X[:, 0], 2 * X[:, 1]], y, 0, classes, device=device)
    assert_allclose(weights, alone[:, [0, 1, 2, 0, 1]] * [0.5, 0.2, 1, 0.5, 0.4], atol=1e-7)


def test_wide_least_squares_is_the_pseudo_inverse(device):
    X, y = problem(20, 60, 0)
    X[1], X[:, 0] = X[0], X[:, 0] * 1e4
    expected = np.linalg.pinv(X - X.mean(0), 1e-11) @ (y - y.mean())
    assert_allclose(fit(X, y, 0, 0, device=device)[0][0], expected, atol=1e-9)


def test_wide_with_one_huge_column():
    X, y = problem(20, 60, 0)
    fits = [fit(X * np.r_[scale, np.ones(59)], y, 1, 0)[0][0, 1:] for scale in (1e5, 1e12)]
    assert_allclose(*fits, atol=1e-8)


def test_the_callers_settings_neither_matter_nor_change(device):
    X, y = problem(8000, 300)
    expected = fit(X, y, 1, device=device)[0]
    torch.set_float32_matmul_precision("medium")
    try:
        state, threads = torch.get_rng_state(), torch.get_num_threads()
        numpy_state = np.random.get_state()[1].copy()
        assert_allclose(
            fit(X, y, 1, device=device)[0], expected, atol=1e-7 * np.abs(expected).max()
        )
        gdlib.LogisticRegression(solver="sgd", max_iter=1).fit(X[:300], y[:300])
        assert torch.get_float32_matmul_precision() == "medium"
        assert torch.equal(torch.get_rng_state(), state)
        assert (np.random.get_state()[1] == numpy_state).all()
        assert torch.get_num_threads() == threads
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("layout", ["read-only", "column-major", "strided", "reversed"])
@pytest.mark.parametrize("rows", [200, pytest.param(120_000, marks=pytest.mark.slow)])
def test_any_layout_is_accepted_and_never_written(layout, rows):
    X, y = problem(rows)
    given = {
        "read-only": X.copy(),
        "column-major": np.asfortranarray(X),
        "strided": np.repeat(X, 2, 1)[:, ::2],
        "reversed": X[::-1].copy()[::-1],
    }[layout]
    given.flags.writeable = False
    assert_allclose(fit(given, y, 1)[0], fit(X, y, 1)[0], rtol=1e-10)
    assert (given == X).all()


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_too_many_columns_for_a_matrix(classes, monkeypatch):
    monkeypatch.setattr(ladder, "MAX_MATRIX_CELLS", 100**2)
    X = scipy.sparse.random_array((900, 400), density=0.03, format="csr", rng=0)
    y = problem(900, 2, classes)[1]
    ours = gdlib.LogisticRegression() if classes else gdlib.Ridge()
    theirs = referee(solver="newton-cg") if classes else Ridge()
    agree((np.atleast_2d(ours.fit(X, y).coef_), ours.intercept_), theirs.fit(X.toarray(), y), 7)
    with pytest.raises(FitError, match="past the limit of 100 columns"):
        gdlib.Ridge(0).fit(X, y)


def test_not_converging_is_an_error():
    with pytest.raises(FitError, match="did not converge in 2 iterations"):
        fit_exact(make_rows(*problem()), Logistic(), 1.0, max_iterations=2)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(50, 3), (20, 50), (300_000, 5)])
@pytest.mark.parametrize("classes", [0, 2])
def test_nan_is_an_error(bad, shape, classes):
    X, y = problem(*shape, classes)
    X[-7, 1] = bad
    with pytest.raises(FitError, match="NaN or infinity"):
        fit(X, y, 1, classes, always_compile=True)
