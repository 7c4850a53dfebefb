"""Single fits, to a relative objective gap of 1e-9, and SGD epochs."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import linear_model

import gdlib
from benchmarks.environments import GLUM, INTELEX
from benchmarks.peers import fit_glum, fit_intelex
from benchmarks.problems import Problem
from benchmarks.race import Contender, Outcome, best_time, measure_peers, time_ours, timed

GAP = 1e-9
EPOCHS, BATCH = 5, 100
MAX_HESSIAN_SIZE = 5000  # coefficients, for peers that form the full Hessian
Make = Callable[..., Any]  # takes `tol`; returns an estimator


def list_sklearn_solvers(problem: Problem) -> list[str]:
    """Return scikit-learn's solvers that suit `problem`, the likeliest winner first."""
    if problem.classes:
        is_hessian_small = problem.matrix.shape[1] * problem.classes < MAX_HESSIAN_SIZE
        return (["newton-cholesky"] if is_hessian_small else []) + ["lbfgs", "newton-cg"]
    return ["newton-cholesky", "lbfgs"] if problem.power else ["cholesky", "lsqr", "sparse_cg"]


def fit_sklearn(problem: Problem, solver: str, tolerance: float) -> Any:
    make: Make = linear_model.Ridge
    if problem.classes:
        make = partial(linear_model.LogisticRegression, max_iter=1000)
    elif problem.power:
        alpha = 1 / len(problem.y)
        make = partial(
            linear_model.TweedieRegressor, power=problem.power, alpha=alpha, max_iter=1000
        )
    return make(solver=solver, tol=tolerance).fit(problem.matrix, problem.y)


def is_suitable_for_glum(problem: Problem) -> bool:
    """glum has no softmax, and forms the full Hessian."""
    return problem.classes <= 2 and problem.matrix.shape[1] <= MAX_HESSIAN_SIZE


def is_suitable_for_intelex(problem: Problem) -> bool:
    return not (problem.power or sparse.issparse(problem.matrix))


def list_single_fit_peers(problem: Problem) -> list[Contender]:
    peers = [
        Contender(f"scikit-learn {solver}", partial(fit_sklearn, problem, solver))
        for solver in list_sklearn_solvers(problem)
    ]
    dataset = problem.to_dataset()
    if is_suitable_for_intelex(problem):
        peers.insert(0, Contender("intelex", partial(fit_intelex, dataset, 1.0), library=INTELEX))
    if is_suitable_for_glum(problem):
        fit = partial(fit_glum, dataset, 1 / len(problem.y))
        peers.insert(0, Contender("glum", fit, library=GLUM))
    return peers


def read_time(problem: Problem) -> float | None:
    if not isinstance(problem.X, np.ndarray):
        return None
    read = torch.from_numpy(problem.X).sum
    return best_time(read, max(timed(read)[0], 0.5))


def single_fit(problem: Problem, with_peers: bool) -> Outcome:
    ours: Make = gdlib.LogisticRegression if problem.classes else gdlib.Ridge
    if problem.power:
        ours = partial(gdlib.TweedieRegressor, power=problem.power, alpha=1 / len(problem.y))
    best = problem.objective(ours(tol=1e-12, device="cpu").fit(problem.X, problem.y), 1.0)

    def gap(fitted: Any) -> float:
        return abs(problem.objective(fitted, 1.0) / best - 1)

    timing = time_ours(lambda: ours(device="cpu").fit(problem.X, problem.y), gap)
    peers = list_single_fit_peers(problem) if with_peers else []
    return Outcome(timing, measure_peers(peers, gap, GAP), problem.nbytes, read_time(problem))


def sgd_epochs(problem: Problem, with_peers: bool) -> Outcome:
    """The same number of epochs each. The gap is reported, and not held to a bound."""
    X, y = problem.X.astype(np.float32), problem.y
    best = problem.objective(gdlib.LogisticRegression(device="cpu").fit(X, y), 1.0)

    def gap(fitted: Any) -> float:
        return problem.objective(fitted, 1.0) / best - 1

    ours = gdlib.LogisticRegression(solver="sgd", max_iter=EPOCHS, batch_size=BATCH, device="cpu")
    theirs = linear_model.SGDClassifier("log_loss", alpha=1 / len(y), max_iter=EPOCHS, tol=None)
    peers = [
        Contender("SGDClassifier", lambda *_: theirs.fit(X, y), [0]),
        Contender(
            "eager torch loop", lambda *_: eager_loop(torch.from_numpy(X), torch.from_numpy(y)), [0]
        ),
    ]
    timing = time_ours(lambda: ours.fit(X, y), gap)
    return Outcome(timing, measure_peers(peers * with_peers, gap, np.inf), X.nbytes)


def eager_loop(X: torch.Tensor, y: torch.Tensor, epochs: int = EPOCHS, rate: float = 0.001) -> Any:
    """Logistic regression as tutorials write it, one batch of torch calls at a time."""
    w, b, y = X.new_zeros(X.shape[1]), X.new_zeros(()), y.to(X.dtype)
    for _ in range(epochs):
        for rows in torch.randperm(len(y), device=X.device).split(BATCH):
            batch = X[rows]
            errors = torch.sigmoid(batch @ w + b) - y[rows]
            w -= rate * (batch.T @ errors + len(rows) / len(y) * w)
            b -= rate * errors.sum()
    return SimpleNamespace(coef_=w.cpu().numpy(), intercept_=float(b))
