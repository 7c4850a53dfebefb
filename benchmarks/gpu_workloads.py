"""The workloads of `benchmarks.gpu`. Each yields its results as lines of text.

"Solver" times run from tensors on the device to coefficients. "Estimator" times add the
scikit-learn interface, which checks the labels and splits the folds on the host. The targets are
for an H100 or H200 at the default size.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import sklearn
import torch
from sklearn import linear_model
from torch import Tensor

import gdlib
from benchmarks.fits import BATCH, GAP, eager_loop
from benchmarks.race import timed
from gdlib.core.data.rows import make_rows
from gdlib.core.data.sums import loss_and_gradient
from gdlib.core.fit import Fitter
from gdlib.core.losses.base import Loss
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.squared import Squared
from gdlib.core.solvers.solution import Solution

COLUMN_COUNT, TABLE_COLUMN_COUNT, FOLD_COUNT, SGD_ROW_COUNT = 100, 24, 5, 500_000
LOGISTIC_ALPHAS, RIDGE_ALPHAS = np.geomspace(1e4, 1e-2, 20), np.geomspace(1e6, 1e-2, 50)
MAX_REPEATS, REPEAT_SECONDS = 7, 2.0
LBFGS_TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7)
_BLOCK_ROWS = 1 << 20


@dataclass(frozen=True)
class GpuProblem:
    X: Tensor  # float32
    labels: Tensor  # 0 or 1
    values: Tensor  # a continuous target
    folds: Tensor

    @property
    def device(self) -> str:
        return str(self.X.device)


def generate_problem(row_count: int, device: torch.device) -> GpuProblem:
    """Each column has a correlation of 0.9 with the next."""
    generator = torch.Generator(device).manual_seed(0)
    draw_normal = partial(torch.randn, generator=generator, device=device)
    X = draw_normal(row_count, COLUMN_COUNT)
    for column in range(1, COLUMN_COUNT):
        X[:, column].mul_(0.19**0.5).add_(X[:, column - 1], alpha=0.9)
    scores = X @ draw_normal(COLUMN_COUNT)
    scores *= 2 / scores.std()
    labels = torch.bernoulli(scores.sigmoid(), generator=generator)
    folds = torch.randint(FOLD_COUNT, (row_count,), generator=generator, device=device)
    return GpuProblem(X, labels, scores + draw_normal(row_count), folds)


def time_once(run: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds until the GPU has finished `run`, and its result."""

    def run_and_synchronize() -> Any:
        result = run()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return result

    return timed(run_and_synchronize)


def time_median(run: Callable[[], Any]) -> tuple[float, Any]:
    """Return the median seconds of the runs after the first, which compiles; and its result."""
    _, result = time_once(run)
    times = [time_once(run)[0]]
    while len(times) < MAX_REPEATS and sum(times) < REPEAT_SECONDS:
        times.append(time_once(run)[0])
    return float(np.median(times)), result


def compute_newton_error(X: Tensor, y: Tensor, loss: Loss, solution: Solution) -> float:
    """Return the relative size of a Newton step from `solution` at alpha 1, in float64 torch."""
    coef = torch.cat([solution.weights[0], solution.intercept])
    strengths = torch.nn.functional.pad(torch.ones_like(coef[1:]), (0, 1))
    gradient, hessian = strengths * coef, strengths.diag()
    for stored, target in zip(X.split(_BLOCK_ROWS), y.double().split(_BLOCK_ROWS), strict=True):
        block = torch.nn.functional.pad(stored.double(), (0, 1), value=1.0)
        scores = block @ coef
        gradient += block.T @ loss.derivative(scores, target)
        hessian += block.T @ (block * loss.curvature(scores, target)[:, None])
    return float(torch.linalg.solve(hessian, gradient).abs().max() / coef.abs().max())


def compute_objective(problem: GpuProblem, estimator: Any) -> float:
    X, fitted = problem.X, (estimator.coef_, estimator.intercept_)
    coef, intercept = (torch.as_tensor(array).to(X.device).double().flatten() for array in fitted)
    scores = torch.cat([block.double() @ coef + intercept for block in X.split(_BLOCK_ROWS)])
    return float(Logistic.value(scores, problem.labels).sum() + coef.square().sum() / 2)


def describe_solver_fit(X: Tensor, y: Tensor, loss: Loss) -> str:
    seconds, solution = time_median(lambda: Fitter(make_rows(X, y, device=X.device), loss).fit(1.0))
    error = compute_newton_error(X, y, loss, solution)
    return f"{seconds:.3g} s, {solution.passes} passes, coefficient error {error:.0e}"


def run_solver_sweep(problem: GpuProblem, y: Tensor, loss: Loss, alphas: np.ndarray) -> Solution:
    """Fit and score every alpha on every fold, then refit all rows at the best."""
    rows, test = make_rows(problem.X, y, device=problem.X.device), np.eye(FOLD_COUNT)
    fitter = Fitter(rows.with_folds(problem.folds, 1 - test, test), loss)
    path = fitter.path(alphas)
    best = fitter.fold_scores(path).mean(1).argmin()
    return fitter.fit(alphas[best], path[best])


def measure_gradient_pass(problem: GpuProblem) -> Iterator[str]:
    X = problem.X
    copy_rate = 2 * X.nbytes / time_median(partial(torch.empty_like(X).copy_, X))[0]  # read, write
    rows = make_rows(X, problem.labels, device=X.device)
    coef = rows.y.new_full((1, 1, rows.design.width), 0.01)
    seconds, _ = time_median(partial(loss_and_gradient, rows, Logistic(), coef))
    rate = X.nbytes / seconds
    yield (
        f"Gradient pass: {1e3 * seconds:.3g} ms, {rate / 1e9:.0f} GB/s, {rate / copy_rate:.0%} of "
        f"a copy's {copy_rate / 1e9:.0f} GB/s; target 80%"
    )


def measure_logistic_fit(problem: GpuProblem) -> Iterator[str]:
    X, y = problem.X, problem.labels
    yield f"Logistic fit, solver: {describe_solver_fit(X, y, Logistic())}; target 0.06 s"
    seconds, fitted = time_median(
        partial(gdlib.LogisticRegression(device=problem.device).fit, X, y)
    )
    yield f"Logistic fit, estimator: {seconds:.3g} s"
    optimum = compute_objective(problem, fitted)
    # At equal accuracy if float32 lets lbfgs reach it, and otherwise at the last tolerance.
    with sklearn.config_context(array_api_dispatch=True):
        for tolerance in LBFGS_TOLERANCES:
            fit = partial(linear_model.LogisticRegression(tol=tolerance, max_iter=500).fit, X, y)
            gap = compute_objective(problem, time_once(fit)[1]) / optimum - 1
            if gap <= GAP:
                break
        lbfgs_seconds, _ = time_once(fit)
    yield (
        f"Logistic fit, scikit-learn's lbfgs: {lbfgs_seconds:.3g} s at tol {tolerance:g}, "
        f"objective gap {gap:.0e}; {lbfgs_seconds / seconds:.1f}x the estimator's time; target 10x"
    )


def measure_ridge_fit(problem: GpuProblem) -> Iterator[str]:
    X, y = problem.X, problem.values
    yield f"Ridge fit, solver: {describe_solver_fit(X, y, Squared())}; target 0.04 s"
    seconds, _ = time_median(partial(gdlib.Ridge(device=problem.device).fit, X, y))
    yield f"Ridge fit, estimator: {seconds:.3g} s"


def measure_ridge_sweep(problem: GpuProblem) -> Iterator[str]:
    X, y = problem.X, problem.values
    seconds, _ = time_median(partial(run_solver_sweep, problem, y, Squared(), RIDGE_ALPHAS))
    yield f"Ridge sweep, 50 x 5, solver: {seconds:.3g} s; target 0.06 s"
    estimator = gdlib.RidgeCV(RIDGE_ALPHAS, cv=FOLD_COUNT, device=problem.device)
    yield f"Ridge sweep, 50 x 5, estimator: {time_once(partial(estimator.fit, X, y))[0]:.3g} s"


def measure_logistic_sweep(problem: GpuProblem) -> Iterator[str]:
    X, y = problem.X, problem.labels
    seconds, _ = time_median(partial(run_solver_sweep, problem, y, Logistic(), LOGISTIC_ALPHAS))
    yield f"Logistic sweep, 20 x 5, solver: {seconds:.3g} s; target 0.5 s"
    estimator = gdlib.LogisticRegressionCV(
        alphas=LOGISTIC_ALPHAS, cv=FOLD_COUNT, scoring="neg_log_loss", device=problem.device
    )
    yield f"Logistic sweep, 20 x 5, estimator: {time_once(partial(estimator.fit, X, y))[0]:.3g} s"


def measure_sgd_epoch(problem: GpuProblem) -> Iterator[str]:
    X, y = problem.X[:SGD_ROW_COUNT], problem.labels[:SGD_ROW_COUNT]
    estimator = gdlib.LogisticRegression(
        solver="sgd", max_iter=1, batch_size=BATCH, device=problem.device
    )
    seconds, _ = time_median(partial(estimator.fit, X, y))
    eager_seconds, _ = time_median(partial(eager_loop, X, y, epochs=1))
    yield (
        f"SGD epoch, {len(X):,} rows: {seconds:.3g} s; the eager loop takes {eager_seconds:.3g} s, "
        f"{eager_seconds / seconds:.1f}x as long; target 10x"
    )


def measure_default_model(problem: GpuProblem) -> Iterator[str]:
    """`gdlib.fit` on a data frame in host memory, with two curves and a pair in the target."""
    row_count = len(problem.X) // 2
    X = problem.X[:row_count, :: COLUMN_COUNT // TABLE_COLUMN_COUNT][:, :TABLE_COLUMN_COUNT]
    scores = problem.values[:row_count] + (2 * X[:, 0]).sin() + X[:, 1].abs() + X[:, 2] * X[:, 9]
    table = pd.DataFrame(X.cpu().numpy()).add_prefix("x").assign(y=(scores > 1).cpu().numpy())
    fit = partial(gdlib.fit, target="y", verify=False, device=problem.X.device.type)
    time_once(partial(fit, table[: row_count // 20]))  # compiles
    seconds, _ = time_once(partial(fit, table))
    yield f"Default model, {row_count:,} x {TABLE_COLUMN_COUNT}: {seconds:.3g} s; target 3 s"


WORKLOADS: dict[str, Callable[[GpuProblem], Iterator[str]]] = {
    "pass": measure_gradient_pass,
    "logistic": measure_logistic_fit,
    "ridge": measure_ridge_fit,
    "ridge-sweep": measure_ridge_sweep,
    "logistic-sweep": measure_logistic_sweep,
    "sgd": measure_sgd_epoch,
    "default": measure_default_model,
}
