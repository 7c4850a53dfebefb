"""Paths of 50 L1 penalties, and a Tweedie sweep; in 5 folds, with the scores right to 1e-5."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn import linear_model

import gdlib
from benchmarks.environments import ADELIE, GLUM, SKGLM, Library
from benchmarks.fits import is_suitable_for_glum
from benchmarks.peers import (
    FitPath,
    Fold,
    fit_adelie_path,
    fit_folds,
    fit_glum_path,
    fit_skglm_path,
)
from benchmarks.problems import Problem
from benchmarks.race import Contender, Outcome, measure_peers, time_ours
from benchmarks.sweeps import SCORE_ERROR, TOLERANCES, Grid, Paths
from gdlib.core.fit import Fitter
from gdlib.core.settings import Method
from gdlib.estimators import folds, inputs
from gdlib.families import named

_STEPS = 50
_SQUARED_TOLERANCES = [10.0**-n for n in range(5, 22, 2)]  # adelie's is on squared changes


def _list_l1_libraries(problem: Problem, folds: list[Fold]) -> list[Contender]:
    dataset = problem.to_dataset()
    sample = dataset._replace(X=problem.X[:400, :50], y=problem.y[:400])

    def make_contender(
        library: Library, fit_path: FitPath, tolerances: Sequence[float]
    ) -> Contender:
        fit = partial(fit_folds, fit_path, dataset, folds)
        warm_up = partial(fit_path, sample, folds[0].alphas[:2] / 10, 1e-3)
        return Contender(library.distribution, fit, tolerances, library, warm_up)

    fit_adelie = partial(fit_adelie_path, thread_count=torch.get_num_threads())
    peers = [
        make_contender(ADELIE, fit_adelie, _SQUARED_TOLERANCES),
        make_contender(SKGLM, fit_skglm_path, TOLERANCES[2:]),
    ]
    if is_suitable_for_glum(problem):
        peers.append(make_contender(GLUM, partial(fit_glum_path, l1_ratio=1), TOLERANCES[2:]))
    return peers


def l1_path(problem: Problem, with_peers: bool, lowest: float) -> Outcome:
    """From the penalty that zeroes all weights, down to `lowest` times that."""
    grid, X, y = Grid(problem), problem.X, problem.y
    alphas = np.abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, lowest, _STEPS)
    grid.alphas = alphas * len(grid.splits()[0][0])

    def lasso(kind: Any, tol: float | None, **settings: Any) -> np.ndarray:
        return kind(alphas=alphas, cv=grid.cv, tol=tol, **settings).fit(X, y).mse_path_.T / 2

    def ours(tol: float | None = None) -> Any:
        if not problem.classes:
            return lasso(gdlib.LassoCV, tol, device="cpu")
        return grid.logistic_cv(
            gdlib.LogisticRegressionCV, X, l1_ratios=(1,), tol=tol, device="cpu"
        )

    def scores(result: Any) -> np.ndarray:
        return grid.scores(result) if isinstance(result, list) else result

    def fit_sklearn_logistic(tolerance: float) -> Paths:
        """With L1, the default solver is newton-cd-gram, or newton-cd for a wide X."""
        return grid.logistic_cv(linear_model.LogisticRegressionCV, X, l1_ratios=(1,), tol=tolerance)

    exact = scores(ours(1e-8))
    if problem.classes:
        peers = _list_l1_libraries(problem, grid.list_mean_loss_folds())
        peers.append(Contender("LogisticRegressionCV", fit_sklearn_logistic, TOLERANCES))
    else:
        peers = _list_l1_libraries(problem, [Fold(train, alphas) for train, _ in grid.splits()])
        fit_lasso = partial(lasso, linear_model.LassoCV, max_iter=100_000)
        is_wide = X.shape[1] > len(y) / 4  # the likeliest winner goes first
        peers.insert(len(peers) if is_wide else 0, Contender("LassoCV", fit_lasso, TOLERANCES))

    def error(result: Any) -> float:
        return float(np.abs(scores(result) - exact).max())

    timing = time_ours(ours, error)
    return Outcome(timing, measure_peers(peers * with_peers, error, SCORE_ERROR), problem.nbytes)


def tweedie_sweep(problem: Problem, with_peers: bool) -> Outcome:
    """No estimator sweeps this family, so gdlib's side is the calls that the train stage makes."""
    grid, y, weights = Grid(problem), problem.y, problem.weights
    grid.alphas, loss = np.geomspace(1e4, 1e-2, 20), named("tweedie", problem.power).loss()
    assert weights is not None

    def ours(tolerance: float | None = None) -> np.ndarray:
        reader = gdlib.TweedieRegressor(device="cpu")
        rows = reader._rows(inputs.features(reader, problem.X, reset=True), y, weights)
        fitter = Fitter(folds.with_splits(rows, grid.splits()), loss, Method(tolerance=tolerance))
        scores = fitter.fold_scores(path := fitter.path(grid.alphas))
        fitter.fit(grid.alphas[best := scores.mean(1).argmin()], path[best])
        return scores.T

    def error(result: Any) -> float:
        scores = grid.scores(result) if isinstance(result, list) else result
        return float(np.abs(scores - exact).max())

    exact, peers = ours(1e-9), grid.other_peers()
    timing = time_ours(ours, error)
    return Outcome(timing, measure_peers(peers * with_peers, error, SCORE_ERROR), problem.nbytes)
