"""Ridge regression, for one target or several."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from gdlib.core.data.rows import Rows
from gdlib.core.fit import Fitter
from gdlib.core.losses.squared import Squared
from gdlib.errors import GdlibError
from gdlib.estimators import arguments, folds, inputs, leave_one_out
from gdlib.estimators.base import SingleFit
from gdlib.estimators.regressor import LeastSquares
from gdlib.estimators.scoring import CrossValidated, Metadata


@dataclass(eq=False, repr=False)
class Ridge(LeastSquares, SingleFit):
    """Minimises the summed squared error + alpha |w|², like scikit-learn's.

    `solver="sgd"` runs `max_iter` epochs, or by default enough to come near the optimum. Any other
    solver finds the optimum itself. `device` is "auto", "cpu" or "cuda".
    """

    _parameter_constraints = arguments.with_solvers("sgd", *arguments.RIDGE_SOLVERS)

    alpha: Any = 1.0
    _: KW_ONLY
    copy_X: bool = True
    positive: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        arguments.validate(self)
        alphas = arguments.alphas_of(self.alpha, "alpha")
        rows, loss, _ = self._problem(inputs.features(self, X, reset=True), y, sample_weight)
        if len(alphas) == 1:
            solution = self._fitter(rows, loss, self._penalty(rows)).fit(float(alphas[0]))
            self._adopt(solution.weights, solution.intercept)
            self.n_iter_ = np.full(loss.outputs, len(solution.history), np.int32)
            return self
        if len(alphas) != loss.outputs:
            raise GdlibError(f"{len(alphas)} alphas need as many targets, not {loss.outputs}.")
        if self.solver == "sgd":
            raise GdlibError("solver='sgd' takes one alpha, not one for each target.")
        fitter = self._fitter(rows, loss, self._penalty(rows))
        self._adopt_each_at(fitter, alphas)
        self.n_iter_ = np.full(loss.outputs, max(fitter.iterations), np.int32)
        return self


@dataclass(eq=False, repr=False)
class RidgeCV(CrossValidated, LeastSquares):
    """Cross-validates `alphas` and refits at the best, like scikit-learn's.

    `cv=None` is exact leave-one-out. `scoring` is then squared error by default, and otherwise R².
    """

    _parameter_constraints = arguments.CONSTRAINTS
    _default_scoring = "r2"
    _methods_that_score = ("fit",)

    alphas: Any = (0.1, 1.0, 10.0)
    _: KW_ONLY
    scoring: Any = None
    cv: Any = None
    alpha_per_target: bool = False
    store_cv_results: bool = False
    gcv_mode: str | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """`params` are for the splitter and the scorer, with scikit-learn's metadata routing.

        Beyond scikit-learn's attributes, `scores_` has each alpha's score by fold, or target.
        """
        arguments.validate(self)
        if self.cv is not None and (self.alpha_per_target or self.store_cv_results):
            name = "alpha_per_target" if self.alpha_per_target else "store_cv_results"
            raise GdlibError(f"cv!=None and {name}=True are incompatible.")
        if self.cv is None and groups is not None:
            raise GdlibError("Leave-one-out does not use groups. Set cv.")
        alphas = arguments.alphas_of(self.alphas, "alphas")
        features = inputs.features(self, X, reset=True)
        rows, loss, y = self._problem(features, y, sample_weight)
        for_splitter, for_scorer = self._routed(
            "fit", sample_weight=rows.weights, groups=groups, **params
        )
        self.__dict__.pop("cv_results_", None)
        if self.cv is None:
            self._leave_one_out(Fitter(rows, loss), alphas, y, for_scorer)
        else:
            X = X if hasattr(X, "columns") else features.whole  # a frame stays a frame
            splits = folds.splits_of(self.cv, X, y, for_splitter, classifier=False)
            self._cross_validate(rows, loss, alphas, X, y, splits, for_scorer)
        return self

    def _leave_one_out(
        self, fitter: Fitter, alphas: np.ndarray, y: np.ndarray, metadata: Metadata
    ) -> None:
        rows = fitter.rows
        if len(y) < 2:
            raise GdlibError("Leave-one-out needs more than 1 sample.")
        errors, _ = fitter.leave_one_out(alphas)
        if self.scoring is None:  # scikit-learn then divides by the rows, not by their weight
            errors *= float(rows.total_weight) / len(y)
        self.scores_ = -errors
        if self.store_cv_results or self.scoring not in (None, "neg_mean_squared_error"):
            self._score_each_row(fitter, alphas, y, metadata)
        if self.alpha_per_target and rows.y.shape[1] > 1:
            best = [folds.best_penalty(alphas, column) for column in self.scores_.T]
            self.alpha_, self.best_score_ = alphas[best], self.scores_[best, range(len(best))]
        else:
            self._choose(alphas)
        self._adopt_each_at(fitter, np.broadcast_to(self.alpha_, rows.y.shape[1]))

    def _score_each_row(
        self, fitter: Fitter, alphas: np.ndarray, y: np.ndarray, metadata: Metadata
    ) -> None:
        """`cv_results_` holds predictions if there is a `scoring`, else weighted squared errors."""
        scorer, stand_in, rows = self._scorer(), leave_one_out.Predicted(), fitter.rows
        weights = 1 if rows.weights is None else inputs.on_host(rows.weights)[:, None]
        if self.store_cv_results:
            self.cv_results_ = np.empty((*y.shape, len(alphas)))
        for step, errors in enumerate(leave_one_out.residuals(fitter, alphas)):
            if self.scoring is None:
                self.cv_results_[..., step] = (weights * errors**2).reshape(y.shape)
                continue
            predicted = y - errors.reshape(y.shape)
            if self.store_cv_results:
                self.cv_results_[..., step] = predicted
            by_target = self.alpha_per_target and y.ndim > 1
            pairs = zip(predicted.T, y.T, strict=True) if by_target else [(predicted, y)]
            self.scores_[step] = [scorer(stand_in, *pair, **metadata) for pair in pairs]

    def _cross_validate(
        self,
        rows: Rows,
        loss: Squared,
        alphas: np.ndarray,
        X: Any,
        y: np.ndarray,
        splits: folds.Splits,
        metadata: Metadata,
    ) -> None:
        if self._scoring_name() == "r2" and all(len(test) == 1 for _, test in splits):
            raise GdlibError("R² is undefined on folds of one row. Set scoring, or cv=None.")
        weights = inputs.on_host(rows.weights)
        fitter = Fitter(folds.with_splits(rows, splits), loss)
        path = fitter.path(alphas)
        if self._scoring_name() in ("r2", "neg_mean_squared_error"):
            errors = 2 * fitter.fold_scores(path, loss.value)  # for each target
            if self.scoring != "neg_mean_squared_error":
                errors = _unexplained(errors, y.reshape(len(y), -1), weights, splits) - 1
            self.scores_ = -errors.mean(2)
        else:
            self.scores_ = self._scores_by_scorer(X, y, metadata, splits, fitter.restore(path))
        best = self._choose(alphas)
        solution = fitter.fit(alphas[best], path[best])
        self._adopt(solution.weights, solution.intercept)

    def _choose(self, alphas: np.ndarray) -> int:
        best = folds.best_penalty(alphas, self.scores_.mean(1))
        self.alpha_, self.best_score_ = float(alphas[best]), float(self.scores_[best].mean())
        return best


def _unexplained(
    errors: np.ndarray, y: np.ndarray, weights: np.ndarray | None, splits: folds.Splits
) -> np.ndarray:
    """1 - R², (L, B, k). As in scikit-learn, a fold with a constant target scores 1 or 0."""
    variances = np.empty(errors.shape[1:])
    for fold, (_, test) in enumerate(splits):
        own = None if weights is None else weights[test]
        variances[fold] = np.average((y[test] - np.average(y[test], 0, own)) ** 2, 0, own)
    return np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
