"""The lasso and the elastic net, for least squares."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import column_or_1d

from gdlib.core.data.rows import Rows
from gdlib.core.fit import Fitter
from gdlib.core.losses.squared import Squared
from gdlib.errors import GdlibError
from gdlib.estimators import arguments, folds, inputs
from gdlib.estimators.regressor import LeastSquares
from gdlib.estimators.scoring import CrossValidated

_LEAST_ALPHA = float(np.finfo(float).resolution)


@dataclass(eq=False, repr=False, kw_only=True)
class _WithL1(LeastSquares):
    _parameter_constraints = arguments.CONSTRAINTS | arguments.OF_COORDINATE_DESCENT

    positive: bool = False
    tol: float | None = None
    max_iter: int | None = None
    random_state: Any = None
    precompute: Any = False
    copy_X: bool = True
    selection: str = "cyclic"

    def _fitter(self, rows: Rows, l1_ratio: float) -> Fitter:
        method = arguments.exact_method(self.tol, self.max_iter, self._seed())
        return Fitter(rows, Squared(rows.y.shape[1]), method, self._penalty(rows, l1_ratio))


@dataclass(eq=False, repr=False)
class Lasso(_WithL1):
    """Minimises half the mean squared error + alpha |w|, like scikit-learn's."""

    __metadata_request__fit = {"check_input": UNUSED}

    alpha: float = 1.0
    _: KW_ONLY
    warm_start: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """The input is validated whatever the value of `check_input`."""
        arguments.validate(self)
        rows, _, _ = self._problem(inputs.features(self, X, reset=True), y, sample_weight)
        fitter = self._fitter(rows, getattr(self, "l1_ratio", 1.0) if self.alpha else 0.0)
        solution = fitter.fit(self.alpha * float(rows.total_weight))
        self._adopt(solution.weights, solution.intercept)
        self.n_iter_ = len(solution.history)
        return self

    @property
    def sparse_coef_(self) -> Any:
        return scipy.sparse.csr_array(np.atleast_2d(self.coef_))


@dataclass(eq=False, repr=False)
class ElasticNet(Lasso):
    """The same, with the penalty alpha (l1_ratio |w| + (1 - l1_ratio) / 2 |w|²)."""

    _: KW_ONLY
    l1_ratio: float = 0.5


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(CrossValidated, _WithL1):
    """Cross-validates `alphas` by squared error and refits at the best, like scikit-learn's.

    A count of alphas goes from the least that sets all weights to 0, down to `eps` times that.
    """

    _parameter_constraints = _WithL1._parameter_constraints | arguments.OF_A_PATH
    _methods_that_score = ()
    _default_scoring = "neg_mean_squared_error"
    scoring: ClassVar[None] = None  # type: ignore[misc]

    eps: float = 1e-3
    alphas: Any = 100
    cv: Any = None
    precompute: Any = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        """`params` are for the splitter, with scikit-learn's metadata routing."""
        arguments.validate(self)
        features = inputs.features(self, X, reset=True)
        y = None if y is None else column_or_1d(inputs.on_host(y), warn=True)
        rows, _, y = self._problem(features, y, sample_weight)
        for_splitter, _ = self._routed("fit", sample_weight=rows.weights, groups=groups, **params)
        splits = folds.splits_of(self.cv, features.whole, y, for_splitter, classifier=False)
        weight, rows = float(rows.total_weight), folds.with_splits(rows, splits)
        ratios = arguments.ratios_of(getattr(self, "l1_ratio", 1.0), "l1_ratio")
        grids, errors, bests = [], [], []
        for ratio in ratios:
            fitter = self._fitter(rows, ratio)
            grids.append(alphas := self._grid(fitter, ratio, weight))
            path = fitter.path(alphas[:, None] * rows.total_weight.cpu().numpy())
            errors.append(2 * fitter.fold_scores(path))
            best = folds.best_penalty(alphas, -errors[-1].mean(1))
            bests.append((errors[-1][best].mean(), alphas[best], ratio, fitter, path[best].clone()))
        _, alpha, ratio, fitter, near = min(bests, key=lambda each: each[0])
        solution = fitter.fit(alpha * weight, near)
        self._adopt(solution.weights, solution.intercept)
        self.alpha_, self.n_iter_, self.mse_path_ = alpha, len(solution.history), np.squeeze(errors)
        has_own_grids = len(ratios) > 1 and isinstance(self.alphas, Integral)
        self.alphas_ = np.array(grids) if has_own_grids else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratio
        return self

    def _grid(self, fitter: Fitter, ratio: float, weight: float) -> np.ndarray:
        if not isinstance(self.alphas, Integral):
            return -np.sort(-arguments.alphas_of(self.alphas, "alphas"))
        if not ratio:
            raise GdlibError("At l1_ratio=0 no alpha sets the weights to 0. Give a list of alphas.")
        top = max(fitter.zeroing_alpha() / weight, _LEAST_ALPHA)
        return np.geomspace(top, self.eps * top, int(self.alphas))


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(LassoCV):
    """The same for the elastic net. `l1_ratio` may be a list to choose from."""

    _parameter_constraints = LassoCV._parameter_constraints | {
        "l1_ratio": arguments.CONSTRAINTS["l1_ratios"]
    }

    l1_ratio: Any = 0.5
