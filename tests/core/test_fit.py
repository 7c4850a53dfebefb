"""Every loss, with every penalty, by every solver, ends where the optimality conditions hold."""

import numpy as np
import pytest
import torch
from members import LOSSES, PENALTIES, name_of, targets_near

from gdlib.core.data.rows import make_rows
from gdlib.core.fit import Fitter
from gdlib.core.losses.logistic import Logistic
from gdlib.core.penalties.base import Penalty
from gdlib.core.settings import Method, SgdSettings
from gdlib.errors import GdlibError

ALPHA = 5.0
# Shapes that lead the dispatch each way; whether loops are compiled; and the error allowed.
SOLVERS = {
    "newton": ((300, 4), False, 1e-9),
    "compiled newton": ((300, 4), True, 1e-9),
    "sampled": ((100_000, 10), True, 1e-7),
    "wide": ((25, 40), False, 1e-9),
    "very wide": ((25, 320), False, 1e-9),
    "folds": ((300, 4), False, 1e-4),
    "sgd": ((300, 4), False, 0.02),
    "compiled sgd": ((300, 4), True, 0.02),
}
SLOW_SOLVERS = ("sampled", "compiled sgd")  # each loss compiles its own kernels


def violation(loss, penalty, X, y, weights, w, intercept):
    """How far a proximal gradient step would move the fit, with gradients by autograd."""
    both = torch.cat([intercept[:, None], w], 1).clone().requires_grad_()
    (weights @ loss.of_rows(X @ both[:, 1:].T + both[:, 0], y)).backward()
    factors = np.ones(X.shape[1]) if penalty.factors is None else penalty.factors
    strengths, rate = ALPHA * torch.tensor(np.r_[0, factors]), 1 / weights.sum()
    moved = penalty.prox(both - rate * both.grad, rate * strengths) - both
    return float(moved.detach().abs().max())


def check(loss, kind, has_factors, solver):
    (shape, is_compiled, allowed), random = SOLVERS[solver], np.random.default_rng(0)
    X = torch.tensor(random.standard_normal(shape)) + 0.3
    truth = torch.tensor(random.standard_normal((shape[1], loss.outputs))) / 2 / shape[1] ** 0.5
    y, weights = targets_near(loss, X @ truth, random), torch.tensor(random.uniform(0.5, 2, len(X)))
    penalty = kind(random.uniform(0.1, 10, shape[1]) if has_factors else None)
    rows = make_rows(X, y, weights=weights, always_compile=is_compiled)
    sgd = SgdSettings(epochs=300 if is_compiled else 40, batch_size=30) if "sgd" in solver else None
    if solver == "folds":
        fold = np.arange(len(X)) % 3
        fitter = Fitter(rows.with_folds(fold, 1 - np.eye(3), np.eye(3)), loss, penalty=penalty)
        w, intercept = fitter.restore(fitter.path([10 * ALPHA, ALPHA])[1, 2])
        weights = weights * torch.tensor(fold != 2)
    else:
        solution = Fitter(rows, loss, Method(sgd), penalty).fit(ALPHA)
        w, intercept = solution.weights, solution.intercept
    assert violation(loss, penalty, X, y, weights, w, intercept) < allowed
    assert violation(loss, penalty, X, y, weights, 0 * w, intercept) > 2 * allowed


@pytest.mark.parametrize(
    "solver",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_SOLVERS else [])
        for name in SOLVERS
    ],
)
@pytest.mark.parametrize("has_factors", [False, True])
@pytest.mark.parametrize("kind", PENALTIES, ids=name_of)
@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
def test_the_optimality_conditions_hold(loss, kind, has_factors, solver):
    check(loss, kind, has_factors, solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_loss_with_no_compiled_form_still_works(solver):
    class InTorch(Logistic):
        is_canonical = False

        @staticmethod
        def derivative(z, y):
            return torch.sigmoid(z) - y

    check(InTorch(), PENALTIES[0], False, solver)


def test_a_solver_refuses_what_it_cannot_take():
    rows = make_rows(np.eye(4), np.arange(4) % 2)
    with pytest.raises(GdlibError, match="Leave-one-out is for ridge"):
        Fitter(rows, Logistic()).leave_one_out([1.0])


def test_a_custom_penalty_needs_sgd_with_a_number_of_epochs():
    class Absolute(Penalty):
        def value(self, w, strengths):
            return strengths * w.abs()

        def gradient(self, w, strengths):
            return strengths * w.sign()

        def prox(self, w, strengths):
            return w - w.clamp(-strengths, strengths)

    X = np.random.default_rng(0).standard_normal((200, 2))
    rows = make_rows(X, X[:, 0] > 0)
    with pytest.raises(GdlibError, match="support L2 and ElasticNet, not Absolute"):
        Fitter(rows, Logistic(), Method(SgdSettings()), Absolute()).fit(ALPHA)
    assert Fitter(rows, Logistic(), Method(SgdSettings(3)), Absolute()).fit(ALPHA).weights[0, 0] > 0
