"""Cross-validation over a grid and the refit, with every fold's score right to 1e-5."""

from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model, model_selection

import gdlib
from benchmarks.environments import GLUM, INTELEX
from benchmarks.fits import (
    is_suitable_for_glum,
    is_suitable_for_intelex,
    list_sklearn_solvers,
    read_time,
)
from benchmarks.peers import Fold, fit_folds, fit_glum_path, fit_intelex_path
from benchmarks.problems import Problem
from benchmarks.race import Contender, Outcome, measure_peers, time_ours

SCORE_ERROR = 1e-5
TOLERANCES = tuple(10.0**-power for power in range(3, 13))
Paths = list[list[tuple[np.ndarray, Any]]]  # weights and intercept, by fold and then by penalty


class Grid:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.alphas = (
            np.geomspace(1e4, 1e-2, 20) if problem.classes else np.geomspace(1e6, 1e-2, 50)
        )
        self.cv = (model_selection.StratifiedKFold if problem.classes else model_selection.KFold)(5)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(self.cv.split(self.problem.y, self.problem.y))

    def scores(self, paths: Paths) -> np.ndarray:
        """Mean log loss, or half the mean squared error, (folds, penalties)."""
        problem, scores = self.problem, []
        for (_, test), path in zip(self.splits(), paths, strict=True):
            part = problem.take(test)
            scores.append([np.average(part.losses(*fit), weights=part.weights) for fit in path])
        return np.array(scores)

    def logistic_cv(self, kind: Any, X: Any, **settings: Any) -> Paths:
        fitted = kind(
            alphas=self.alphas,
            cv=self.cv,
            scoring="neg_log_loss",
            **settings,
        ).fit(X, self.problem.y)
        return [[(fit[:, :-1], fit[:, -1]) for fit in fold[0]] for fold in fitted.coefs_paths_]

    def list_mean_loss_folds(self) -> list[Fold]:
        """Return the folds with `alphas` rescaled for a peer that minimises the mean loss."""
        weights, folds = self.problem.weights, []
        for train, _ in self.splits():
            total_weight = len(train) if weights is None else weights[train].sum()
            folds.append(Fold(train, self.alphas / total_weight))
        return folds

    def other_peers(self) -> list[Contender]:
        dataset, peers = self.problem.to_dataset(), []
        if is_suitable_for_glum(self.problem):
            fit = partial(fit_folds, fit_glum_path, dataset, self.list_mean_loss_folds())
            peers.append(Contender("glum", fit, TOLERANCES, GLUM))
        if is_suitable_for_intelex(self.problem):
            folds = [Fold(train, self.alphas) for train, _ in self.splits()]
            fit = partial(fit_folds, fit_intelex_path, dataset, folds)
            peers.append(Contender("intelex", fit, TOLERANCES, INTELEX))
        return peers


def logistic_sweep(problem: Problem, with_peers: bool) -> Outcome:
    grid = Grid(problem)
    ours = partial(grid.logistic_cv, gdlib.LogisticRegressionCV, problem.X, device="cpu")
    exact = grid.scores(ours(tol=1e-9))

    def error(paths: Paths) -> float:
        return float(np.abs(grid.scores(paths) - exact).max())

    def by_scikit_learn(solver: str, tolerance: float) -> Paths:
        kind = linear_model.LogisticRegressionCV
        return grid.logistic_cv(kind, problem.matrix, solver=solver, tol=tolerance, max_iter=1000)

    peers = [
        Contender(f"LogisticRegressionCV {s}", partial(by_scikit_learn, s), TOLERANCES)
        for s in list_sklearn_solvers(problem)
    ]
    others = grid.other_peers()
    peers = others[:1] + peers + others[1:] if problem.X is not problem.matrix else peers + others
    timing = time_ours(ours, error)
    return Outcome(
        timing,
        measure_peers(peers * with_peers, error, SCORE_ERROR),
        problem.nbytes,
        read_time(problem),
    )


def ridge_sweep(problem: Problem, with_peers: bool, leave_one_out: bool = False) -> Outcome:
    grid, X, y = Grid(problem), problem.X, problem.y
    settings = {} if leave_one_out else {"cv": grid.cv, "scoring": "neg_mean_squared_error"}
    ours = gdlib.RidgeCV(grid.alphas, device="cpu", **settings).fit(X, y)
    theirs = linear_model.RidgeCV(grid.alphas, **settings)

    def error(result: Any) -> float:
        """Against gdlib's own scores, so a peer that counts has also confirmed those."""
        if isinstance(result, list):
            return float(np.abs(2 * grid.scores(result) + ours.scores_.T).max())
        return abs(result.best_score_ - ours.best_score_)

    peers = [Contender("RidgeCV", lambda *_: theirs.fit(X, y), [0])]
    peers += [] if leave_one_out else grid.other_peers()
    timing = time_ours(lambda: ours.fit(X, y), error)
    return Outcome(
        timing,
        measure_peers(peers * with_peers, error, SCORE_ERROR),
        problem.nbytes,
        read_time(problem),
    )
