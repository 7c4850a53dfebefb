"""What the estimators share: checking arguments, fitting rows, and scoring new ones."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from gdlib.core.data.rows import Rows, make_rows
from gdlib.core.devices import FIT_PASSES, SWEEP_PASSES, as_tensor, resolve_device
from gdlib.core.fit import Fitter
from gdlib.core.losses.base import Loss
from gdlib.core.penalties.base import Penalty
from gdlib.core.penalties.elastic_net import simplest
from gdlib.core.settings import Method, SgdSettings
from gdlib.errors import GdlibError
from gdlib.estimators import arguments, inputs
from gdlib.families.base import Family

_SCORED_CELLS = 1 << 18


@dataclass(eq=False, repr=False, kw_only=True)
class LinearEstimator(BaseEstimator):
    _family: ClassVar[Family]
    fit_intercept: bool = True
    device: str = "auto"

    @property
    def column_coef_(self) -> np.ndarray:
        """`coef_` with one entry per column of X, for a feature selector's `importance_getter`.

        The entry of a categorical column is the standard deviation of its levels' coefficients.
        """
        check_is_fitted(self, "coef_")
        if hasattr(self, "categories_"):
            return inputs.coefficients_by_column(self, self._dense_coef())
        return self._dense_coef()

    def _adopt(self, weights: Tensor, intercept: Tensor) -> None:
        self.coef_: Any = weights.cpu().numpy().copy()
        self.intercept_: Any = intercept.cpu().numpy().copy()

    def _dense_coef(self) -> np.ndarray:
        return self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _rows(self, X: inputs.Features, y: np.ndarray, weights: np.ndarray | None) -> Rows:
        dense, sparse, _ = X
        is_on_gpu = isinstance(dense, Tensor) and dense.is_cuda and self.device == "auto"
        entries = math.prod(dense.shape) + (0 if sparse is None else len(sparse.columns))
        is_exact = getattr(self, "solver", "auto") != "sgd"
        return make_rows(
            dense,
            y,
            sparse=sparse,
            weights=weights,
            always_compile=True,
            intercept=bool(self.fit_intercept),
            device=resolve_device(
                str(dense.device) if is_on_gpu else self.device,
                entries if is_exact else None,
                FIT_PASSES if isinstance(self, SingleFit) else SWEEP_PASSES,
            ),
        )

    def _penalty(self, rows: Rows, l1_ratio: float = 0.0) -> Penalty:
        columns = rows.design.width - rows.design.intercept
        return simplest(None, l1_ratio, np.full(columns, 1.0 * getattr(self, "positive", False)))

    def _seed(self) -> int:
        """With no `random_state`, fits repeat, and NumPy's global generator is left alone."""
        state = getattr(self, "random_state", None)
        return 0 if state is None else int(check_random_state(state).randint(2**31))

    def _scores(self, X: Any) -> np.ndarray:
        """X @ coef_.T + intercept_ in float64, (rows, k)."""
        check_is_fitted(self, "coef_")
        dense, sparse, _ = inputs.features(self, X, reset=False)
        weights, width = np.atleast_2d(self._dense_coef()).T, dense.shape[1]
        if isinstance(dense, np.ndarray) and dense.dtype == np.float64:
            scores = dense @ weights[:width]
        else:  # a piece at a time, so that X is never cast whole
            stored = as_tensor(dense)
            factor = torch.tensor(weights[:width], device=stored.device)
            pieces = stored.split(max(_SCORED_CELLS // width, 1) if stored.is_cpu else 1 << 20)
            scores = torch.cat([piece.double() @ factor for piece in pieces]).cpu().numpy()
        if sparse is not None:
            scores += sparse.times(as_tensor(weights[width:].copy())).numpy()
        if not np.isfinite(scores.sum()):
            raise GdlibError("Input X contains NaN or infinity.")
        return scores + self.intercept_


@dataclass(eq=False, repr=False, kw_only=True)
class SingleFit(LinearEstimator):
    """An estimator with one penalty, fitted exactly or by SGD."""

    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    learning_rate: Any = SgdSettings.learning_rate
    batch_size: int = SgdSettings.batch_size
    random_state: Any = None

    def _fitter(self, rows: Rows, loss: Loss, penalty: Penalty) -> Fitter:
        self._refuse_unused()
        self.solver_ = self.solver
        seed = self._seed()
        if self.solver != "sgd":
            return Fitter(
                rows, loss, arguments.exact_method(self.tol, self.max_iter, seed), penalty
            )
        if getattr(penalty, "ratio", 0):
            raise GdlibError("solver='sgd' cannot take L1: its noise leaves no weight at 0.")
        sgd = SgdSettings(
            self.max_iter or "auto",
            self.learning_rate,
            self.batch_size,
            seed=seed,
            scale=self._family.scale,
        )
        return Fitter(rows, loss, Method(sgd), penalty)

    def _refuse_unused(self) -> None:
        """An argument that was meant to change the result is not dropped in silence."""
        if self.solver == "sgd":
            is_set = {"tol": self.tol is not None, "warm_start": getattr(self, "warm_start", False)}
        else:
            is_set = {
                "learning_rate": self.learning_rate != SgdSettings.learning_rate,
                "batch_size": self.batch_size != SgdSettings.batch_size,
            }
        if any(is_set.values()):
            names = " or ".join(name for name in is_set if is_set[name])
            raise GdlibError(f"solver={self.solver!r} does not use {names}.")
