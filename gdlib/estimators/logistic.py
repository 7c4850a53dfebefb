"""Logistic regression for two classes, and softmax regression for more."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.metadata_routing import UNUSED
from torch import Tensor

from gdlib.core.fit import Fitter
from gdlib.errors import GdlibError
from gdlib.estimators import arguments, folds, inputs
from gdlib.estimators.base import SingleFit
from gdlib.estimators.classifier import LinearClassifier
from gdlib.estimators.scoring import CrossValidated


@dataclass(eq=False, repr=False)
class LogisticRegression(LinearClassifier, SingleFit):
    """Minimises the summed log loss + alpha (l1_ratio |w| + (1 - l1_ratio) / 2 |w|²).

    `C` is 1 / `alpha`; set at most one of them.

    `solver="sgd"` runs `max_iter` epochs, or by default enough to come near the optimum. Any other
    solver finds the optimum itself. `device` is "auto", "cpu" or "cuda".
    """

    _parameter_constraints = (
        arguments.with_solvers("sgd", *arguments.LOGISTIC_SOLVERS) | arguments.LOGISTIC_CONSTRAINTS
    )

    penalty: str | None = "l2"
    _: KW_ONLY
    alpha: float = arguments.DEFAULT_ALPHA
    C: float | None = None
    l1_ratio: float = 0.0
    class_weight: Any = None
    dual: bool = False
    intercept_scaling: float = 1
    n_jobs: int | None = None
    verbose: int = 0
    warm_start: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        arguments.validate(self)
        (ratio,) = arguments.l1_ratios_of(self, "l1_ratio")
        alpha = arguments.resolve_logistic_alpha(self.alpha, self.C, self.penalty)
        rows, loss, _, _ = self._problem(inputs.features(self, X, reset=True), y, sample_weight)
        solution = self._fitter(rows, loss, self._penalty(rows, ratio if alpha else 0)).fit(alpha)
        self._adopt(solution.weights, solution.intercept)
        self.n_iter_ = np.array([len(solution.history)], np.int32)
        return self


@dataclass(eq=False, repr=False)
class LogisticRegressionCV(CrossValidated, LinearClassifier):
    """Cross-validates `alphas` and `l1_ratios`, and refits at the best, like scikit-learn's.

    `Cs` is 1 / `alphas`; set at most one of them.
    `scoring` is accuracy unless it is set; "neg_log_loss" is the steadier choice.
    """

    __metadata_request__score = {"sample_weight": UNUSED}  # the scorer asks for them
    _parameter_constraints = (
        arguments.with_solvers(*arguments.LOGISTIC_SOLVERS) | arguments.LOGISTIC_CONSTRAINTS
    )
    _default_scoring = "accuracy"
    _methods_that_score = ("fit", "score")

    _: KW_ONLY
    alphas: Any = arguments.DEFAULT_ALPHA_COUNT
    Cs: Any = None
    l1_ratios: Any = None
    cv: Any = None
    scoring: Any = None
    tol: float | None = None
    max_iter: int | None = None
    class_weight: Any = None
    refit: bool = True
    random_state: Any = None
    use_legacy_attributes: bool | str = False
    penalty: str = "l2"
    solver: str = "auto"
    dual: bool = False
    intercept_scaling: float = 1.0
    n_jobs: int | None = None
    verbose: int = 0

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """`params` are for the splitter and the scorer, with scikit-learn's metadata routing."""
        arguments.validate(self)
        ratios = arguments.l1_ratios_of(self, "l1_ratios")
        if self.penalty is None:
            raise GdlibError("penalty=None leaves no alpha to choose. Use LogisticRegression.")
        self.alphas_, self.Cs_ = arguments.resolve_logistic_grid(self.alphas, self.Cs)
        self.solver_ = self.solver
        features = inputs.features(self, X, reset=True)
        rows, loss, codes, row_weights = self._problem(features, y, sample_weight)
        for_splitter, for_scorer = self._routed(
            "fit", sample_weight=row_weights, groups=groups, **params
        )
        # The default splitter makes the same folds of codes, and sorts them faster than text.
        labels = codes if isinstance(self.cv, Integral | None) else self.classes_[codes]
        splits = folds.splits_of(self.cv, features.whole, labels, for_splitter, classifier=True)
        if any(codes[train].min() == codes[train].max() for train, _ in splits):
            counts = dict(zip(self.classes_.tolist(), np.bincount(codes).tolist(), strict=True))
            raise GdlibError(
                f"A fold would train on one class only. The class counts are {counts}."
            )
        alphas = self.alphas_
        method = arguments.exact_method(self.tol, self.max_iter, self._seed())
        rows, fitters, paths, fits, by_ratio = folds.with_splits(rows, splits), [], [], [], []
        for ratio in ratios:
            fitters.append(fitter := Fitter(rows, loss, method, self._penalty(rows, ratio)))
            paths.append(fitter.path(alphas))
            fits.append(fit := fitter.restore(paths[-1]))
            if self._scoring_name() in ("accuracy", "neg_log_loss"):
                by_ratio.append(self._fold_scores(fitter, paths[-1]))
            else:
                X, labels = features.whole, self.classes_[codes]
                by_ratio.append(self._scores_by_scorer(X, labels, for_scorer, splits, fit))
        weights, intercept = (
            torch.stack(each) for each in zip(*fits, strict=True)
        )  # (R, L, B, ...)
        scores, each_alpha = np.array(by_ratio), np.tile(alphas, len(ratios))

        def winner(scores: np.ndarray) -> tuple[int, int]:
            return divmod(folds.best_penalty(each_alpha, scores.ravel()), len(alphas))

        if self.refit:
            r, best = winner(scores.mean(2))
            winners = [(r, best)]
            solution = fitters[r].fit(alphas[best], paths[r][best])
            self._adopt(solution.weights, solution.intercept)
        else:  # the mean of each fold's own best fit
            winners = [winner(scores[..., fold]) for fold in range(len(splits))]
            own = (*map(list, zip(*winners, strict=True)), list(range(len(splits))))
            self._adopt(weights[own].mean(0), intercept[own].mean(0))
        joined = torch.cat([weights, intercept[..., None]], -1) if self.fit_intercept else weights
        iterations = np.array([[each.iterations for each in fitters]] * len(splits), np.int32)
        arrays = joined.movedim(2, 0).cpu().numpy(), np.moveaxis(scores, 2, 0), iterations
        self._store_selection(ratios, winners)
        self.coefs_paths_, self.scores_, self.n_iter_ = arrays
        if self.use_legacy_attributes and self.use_legacy_attributes != "deprecated":
            self._convert_to_legacy_attributes()
        return self

    def _fold_scores(self, fitter: Fitter, path: Tensor) -> np.ndarray:
        """Return scores (alphas, folds), weighted by sample weight times class weight."""
        if self.scoring == "neg_log_loss":
            return -fitter.fold_scores(path)

        def is_right(z: Tensor, y: Tensor) -> Tensor:
            decided = z[..., 0] > 0 if z.shape[-1] == 1 else z.argmax(-1)
            return (decided == y[..., 0]) + 0 * z[..., 0]  # a fit with no optimum stays NaN

        return fitter.fold_scores(path, is_right)

    def _store_selection(self, ratios: list[float], winners: list[tuple[int, int]]) -> None:
        """Average the (l1_ratio index, alpha index) winners: one, or without `refit` one per fold.

        As in scikit-learn, the mean is taken over `Cs` if that is set, and else over `alphas`.
        """
        ratio_indices, alpha_indices = np.transpose(winners)
        self.l1_ratios_ = np.array(ratios)
        self.l1_ratio_ = float(self.l1_ratios_[ratio_indices].mean())
        if arguments.is_unset(self.Cs):
            self.alpha_ = float(self.alphas_[alpha_indices].mean())
            self.C_ = 1 / self.alpha_ if self.alpha_ else np.inf
        else:
            self.C_ = float(self.Cs_[alpha_indices].mean())
            self.alpha_ = 1 / self.C_

    def _convert_to_legacy_attributes(self) -> None:
        """Convert arrays (folds, l1_ratios, alphas, ...) and scalars to the per-class layout."""
        has_ratios = not arguments.is_unset(self.l1_ratios)
        if not has_ratios:
            self.l1_ratios_, self.l1_ratio_ = np.array([None]), None
        paths, scores, iterations = (
            array.swapaxes(1, 2) if has_ratios else array[:, 0]
            for array in (self.coefs_paths_, self.scores_, self.n_iter_)
        )
        classes = self.classes_[-paths.shape[-2] :]
        self.alpha_, self.C_, self.l1_ratio_ = (
            np.full(len(classes), value) for value in (self.alpha_, self.C_, self.l1_ratio_)
        )
        self.coefs_paths_ = {label: paths[..., index, :] for index, label in enumerate(classes)}
        self.scores_, self.n_iter_ = dict.fromkeys(classes, scores), iterations[None]

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """By `scoring`."""
        _, for_scorer = self._routed("score", sample_weight=sample_weight, **params)
        return self._scorer()(self, X, inputs.on_host(y), **for_scorer)
