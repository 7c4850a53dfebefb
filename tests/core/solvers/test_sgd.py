from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import problem
from numpy.testing import assert_allclose
from solving import fit_exact, fit_sgd

from gdlib.core.data.rows import make_rows
from gdlib.core.data.sparse import Sparse
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.softmax import Softmax
from gdlib.core.losses.squared import Squared
from gdlib.core.settings import SgdSettings
from gdlib.core.solvers import by_hand, sgd
from gdlib.errors import FitError

each_loss = pytest.mark.parametrize(
    ("loss", "classes"), [(Squared(), 0), (Logistic(), 2), (Softmax(3), 3)]
)


def mixed_rows(classes, **settings):
    X, y = problem(230, 3, classes)
    codes = Sparse(torch.arange(231), torch.arange(230, dtype=torch.int32) % 4, None, 4, 1)
    return make_rows(X, y, sparse=codes, weights=1 + np.arange(230) % 3, **settings)


@each_loss
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_the_three_gradients_give_one_model(loss, classes, optimizer, device):
    settings = SgdSettings(3, 0.01, 50, optimizer=optimizer, start="normal")
    manual = fit_sgd(mixed_rows(classes), loss, 2.0, settings)
    for gradient in ("manual", "autograd", "module"):
        other = fit_sgd(
            mixed_rows(classes, device=device), loss, 2.0, replace(settings, gradient=gradient)
        )
        assert_allclose(other.weights.cpu(), manual.weights, atol=1e-12)
        assert_allclose(other.history, manual.history, rtol=1e-12)


@each_loss
@pytest.mark.parametrize("intercept", [True, False])
def test_the_compiled_epoch_is_the_torch_loop(loss, classes, intercept, monkeypatch):
    rows, settings = mixed_rows(classes, intercept=intercept), SgdSettings(5, 0.01, 70)
    plain = fit_sgd(rows, loss, 2.0, settings)
    monkeypatch.setattr(sgd, "_WORTH_SPEEDING_UP", 0)
    steps = noted_steps(monkeypatch)
    compiled = fit_sgd(rows, loss, 2.0, settings)
    assert len(steps) == 2  # only to see that the compiled loop agrees
    for part in ("weights", "intercept", "history"):
        assert_allclose(getattr(compiled, part), getattr(plain, part), rtol=1e-11, atol=1e-13)


def noted_steps(monkeypatch, factor=1):
    steps, gradient = [], by_hand.gradient

    def noted(*arguments):
        steps.append(factor * gradient(*arguments))
        return steps[-1]

    monkeypatch.setattr(by_hand, "gradient", noted)
    return steps


@each_loss
def test_an_edit_to_the_step_by_hand_counts_in_a_long_run_too(loss, classes, monkeypatch):
    rows, settings = mixed_rows(classes), SgdSettings(5, 0.01, 70)
    steps = noted_steps(monkeypatch, factor=0.5)
    short = fit_sgd(rows, loss, 2.0, settings)
    monkeypatch.setattr(sgd, "_WORTH_SPEEDING_UP", 0)
    assert_allclose(fit_sgd(rows, loss, 2.0, settings).weights, short.weights, rtol=1e-12)
    assert len(steps) == 20 + 2 + 20


def test_one_step_with_a_pencil():
    X, y = np.array([[1.0], [-2.0]]), np.array([1, 0])
    settings = SgdSettings(1, 0.1, 2, average=False)
    solution = fit_sgd(make_rows(X, y, centre=False), Logistic(), 5.0, settings)
    # The gradient is 1 * (0.5 - 1) - 2 * (0.5 - 0) = -1.5.
    assert solution.weights.item() == pytest.approx(0.15 / (1 + 0.1 * 5))
    assert solution.history == pytest.approx([2 * np.log(2)])


@each_loss
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("alpha", [0.0, 30.0, 1e4])
def test_the_automatic_rate_finds_the_optimum(loss, classes, optimizer, alpha):
    rows = make_rows(*problem(1000, 4, classes))
    found = fit_sgd(rows, loss, alpha, SgdSettings(40, optimizer=optimizer))
    best = fit_exact(rows, loss, alpha)
    assert found.objective < 1.005 * best.objective
    assert (found.weights - best.weights).norm() < 0.1 * best.weights.norm()


@pytest.mark.parametrize(
    ("loss", "classes", "rate"), [(Squared(), 0, 1.5), (Squared(), 0, 1e6), (Logistic(), 2, 100)]
)
def test_too_large_a_rate_is_an_error_with_a_rate_that_works(loss, classes, rate):
    rows = make_rows(*problem(1000, 4, classes))
    with pytest.raises(FitError, match="diverged") as caught:
        fit_sgd(rows, loss, 0.1, SgdSettings(20, learning_rate=rate))
    suggested = float(str(caught.value).split()[-2])
    assert (
        fit_sgd(rows, loss, 0.1, SgdSettings(20, learning_rate=suggested)).objective
        < 1.005 * fit_exact(rows, loss, 0.1).objective
    )


def test_a_target_near_a_million_and_rows_sorted_by_label():
    X, y = problem(1000, 4, 0)
    labels = np.sort(y > 0)
    for rows, loss in (
        (make_rows(X, y + 1e6), Squared()),
        (make_rows(X[y.argsort()], labels), Logistic()),
    ):
        assert (
            fit_sgd(rows, loss, 1.0, SgdSettings(40)).objective
            < 1.005 * fit_exact(rows, loss, 1.0).objective
        )
