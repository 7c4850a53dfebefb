"""The one way from rows to a solution, for the pipeline and the estimators alike.

A sweep costs little more than one fit. Ridge needs one pass for each fold's moments. Other losses
walk from strong penalties to weak, with the folds side by side in each pass; each fit starts from
the last one's gradient and Hessian.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gdlib.core import fast
from gdlib.core.data import sums
from gdlib.core.data.rows import LARGE, Rows
from gdlib.core.devices import large_empty, within_gpu_memory
from gdlib.core.fast.layout import formulas_of
from gdlib.core.losses.base import Loss
from gdlib.core.penalties.base import Penalty
from gdlib.core.penalties.l2 import L2
from gdlib.core.settings import Method
from gdlib.core.solvers import arrow, spectral
from gdlib.core.solvers.curvature import SMALLEST_PIVOT
from gdlib.core.solvers.exact import Walker
from gdlib.core.solvers.objective import Objective
from gdlib.core.solvers.proximal import ProximalWalker, zeroing_alpha
from gdlib.core.solvers.rank import MAX_MATRIX_CELLS
from gdlib.core.solvers.sgd import fit_sgd
from gdlib.core.solvers.sgd_epochs import fit_sgd_until_near
from gdlib.core.solvers.solution import Solution
from gdlib.core.solvers.stopping import MAX_ITERATIONS, Goal
from gdlib.core.solvers.wide import Restore, narrowed
from gdlib.errors import GdlibError, NoOptimumError

# The relative error left in weights and scores. Verify asks for 1e-6.
TOLERANCE = 3e-8
_TOLERANCE_WHEN_SMALL = 1e-11  # where more digits cost next to nothing
# The same for the folds' scores X @ w. Mean held-out losses come out within 1e-5.
FOLD_TOLERANCE = 1e-5
_FOLD_TOLERANCE_WHEN_QUADRATIC = 1e-9  # there, one more step gives many more digits
_SMALL = 4_000_000  # multiplications in a Hessian, up to which torch's call overhead is the cost
_LARGE_TARGET = 1e6
_RIDGE, _EXACT = L2(), Method()


class Fitter:
    """Fits `rows` at any alpha, whole or fold by fold. What it learns is kept for further ones."""

    def __init__(
        self, rows: Rows, loss: Loss, method: Method = _EXACT, penalty: Penalty = _RIDGE
    ) -> None:
        self._given, self.loss, self._method, self._penalty = rows, loss, method, penalty
        self._walker = self._new_walker()
        self.iterations: list[int] = []  # of each penalty in the last path

    @property
    def rows(self) -> Rows:
        """In the coordinates of `path`, from which `restore` leads back to the caller's."""
        return self._narrowed[0]

    def restore(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        return self._narrowed[1](coefficients)

    @within_gpu_memory()
    def fit(self, alpha: float, near: Tensor | None = None) -> Solution:
        """On all rows, or `FitError`. `near` is the folds' coefficients at that penalty.

        At alpha 0, ties go to the smallest weights.
        """
        if (sgd := self._method.sgd) is None:
            return self._exact(alpha, near)
        objective = self._objective(self._given.without_folds(), [alpha])
        if sgd.epochs == "auto":
            return fit_sgd_until_near(objective, sgd, self._exact(alpha, near))
        return fit_sgd(objective, sgd, sgd.epochs)

    @within_gpu_memory()
    def path(self, alphas: ArrayLike) -> Tensor:
        """Coefficients (L, B, k, q) for `alphas` (L,) or (L, B); NaN where there is no optimum."""
        rows, loss, design = self.rows, self.loss, self.rows.design
        table = np.asarray(alphas, float).reshape(np.shape(alphas)[0], -1) * np.ones(rows.problems)
        path = large_empty((*table.shape, loss.outputs, design.width), rows.y.dtype, rows.y.device)
        left, self.iterations = np.argsort(-table[:, 0], kind="stable").tolist(), [1] * len(table)
        is_arrow = table.min() > 0 and arrow.suits(rows, loss)  # far quicker than a spectrum
        if self._has_spectrum and design.width > design.intercept and not is_arrow:
            path = self.spectrum.path(path.new_tensor(table))
            accurate = self.spectrum.accurate(path.new_tensor(table)).tolist()
            left = [index for index in left if not accurate[index]]
        has_matrix = is_arrow or rows.problems * design.width**2 <= MAX_MATRIX_CELLS
        is_quadratic = loss.is_quadratic and self._penalty.is_quadratic and has_matrix
        default = _FOLD_TOLERANCE_WHEN_QUADRATIC if is_quadratic else FOLD_TOLERANCE
        goal = self._goal(default, in_weights=False)
        if left and (small := self._small_path(rows, table[left], goal.error / 10)):
            path[left] = small.coefficients
            for index, values in zip(left, small.history, strict=True):
                self.iterations[index] = int(np.isfinite(values).sum(1).max())
            return path
        for index in left:
            try:
                descent = self._walker.walk(self._objective(rows, table[index]), goal)
                path[index], self.iterations[index] = descent.coefficients, len(descent.history)
            except NoOptimumError:
                path[index], self.iterations[index] = torch.nan, 0
        return path

    @within_gpu_memory()
    def fold_scores(
        self,
        path: Tensor,
        measure: Callable[[Tensor, Tensor], Tensor] | None = None,
        rows: Rows | None = None,
    ) -> np.ndarray:
        """The mean loss, or `measure`, on each fold's test rows (L, B), weighted as in `rows`."""
        means = sums.held_out_means(rows or self.rows, path, measure or self.loss.held_out)
        return means.cpu().numpy()

    @within_gpu_memory()
    def leave_one_out(self, alphas: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Each alpha's mean squared error (L, k) and the mean of its square; rows have no folds."""
        if not self._has_spectrum:
            raise GdlibError(
                f"Leave-one-out is for ridge, on at most {MAX_MATRIX_CELLS**0.5:,.0f} columns. "
                "Use folds instead."
            )
        found = spectral.leave_one_out(self.rows, self.spectrum, self.rows.y.new_tensor(alphas))
        return found[0].cpu().numpy(), found[1].cpu().numpy()

    @within_gpu_memory()
    def zeroing_alpha(self) -> float:
        """Where a path with L1 starts: the least alpha at which a fit of all rows is all zeros."""
        return zeroing_alpha(self._objective(self.rows.without_folds(), [1.0]))

    @cached_property
    def spectrum(self) -> spectral.Spectrum:
        return spectral.spectrum(self.rows)

    @property
    def _has_spectrum(self) -> bool:
        fits = self.rows.problems * self.rows.design.width**2 <= MAX_MATRIX_CELLS
        return self.loss.is_quadratic and self._penalty.is_isotropic and fits

    @cached_property
    @within_gpu_memory()
    def _narrowed(self) -> tuple[Rows, Restore]:
        rows, origin = self._given, None
        # A target such as a Unix time would leave its residuals few digits. The intercept can
        # stand in for its offset.
        can_shift = self.loss.has_units and rows.design.intercept
        if can_shift and rows.ranks.largest(rows.y[:1].abs()) > _LARGE_TARGET:
            origin = rows.typical_target
            rows = replace(rows, y=rows.y - origin)
        rows, restore = (
            narrowed(rows) if self._penalty.is_isotropic else (rows, rows.design.unshifted)
        )

        def shifted_back(coefficients: Tensor) -> tuple[Tensor, Tensor]:
            weights, intercept = restore(coefficients)
            if self.loss.is_coupled and not self._penalty.is_quadratic:
                # L1's weights need not sum to 0 over the classes, so neither does what they absorb.
                intercept = intercept - intercept.mean(-1, keepdim=True)
            return weights, intercept if origin is None else intercept + origin

        return rows, shifted_back

    def _new_walker(self, on_folds: object = None) -> Walker | ProximalWalker:
        if self._penalty.is_quadratic:
            return Walker(self._method.seed)
        earlier = on_folds if isinstance(on_folds, ProximalWalker) else None
        return ProximalWalker(self._method.seed, earlier)

    def _objective(self, rows: Rows, alphas: ArrayLike) -> Objective:
        return Objective(rows, self.loss, self._penalty, rows.y.new_tensor(alphas))

    def _goal(self, default: float, in_weights: bool) -> Goal:
        method = self._method
        return Goal(
            method.tolerance or default, in_weights, method.max_iterations or MAX_ITERATIONS
        )

    def _exact(self, alpha: float, near: Tensor | None) -> Solution:
        rows, start = self.rows.without_folds(), None
        # A fold that trained without some class is nowhere near the fit of all rows.
        if near is not None and self._objective(self.rows, [alpha]).absent_classes is None:
            # Under L1, their mean would use every column that any of them does.
            start = near.mean(0, keepdim=True) if self._penalty.is_quadratic else near[-1:]
        goal = self._goal(_TOLERANCE_WHEN_SMALL if rows.size[1] < LARGE else TOLERANCE, True)
        if small := self._small_path(rows, np.array([[alpha]]), goal.error, start):
            answer, gradient = small.coefficients[0, 0], small.gradients.item()
            history = small.history[np.isfinite(small.history)].tolist()
            passes = len(history)
        else:
            walker = self._new_walker(self._walker)
            descent = walker.walk(self._objective(rows, [alpha]), goal, start)
            answer, gradient = descent.coefficients[0], descent.gradient
            history, passes = descent.history, descent.passes + 1
        return Solution(*self.restore(answer), "converged", passes, history[-1], history, gradient)

    def _small_path(
        self, rows: Rows, alphas: np.ndarray, tolerance: float, start: Tensor | None = None
    ) -> "fast.small.Path | None":
        """By one compiled loop, where that applies and succeeds."""
        design, loss = rows.design, self.loss
        is_plain = design.sparse is None and loss.outputs == 1 and self._penalty.is_isotropic
        is_small = rows.ranks.count == 1 and len(design) * max(design.width, 16) ** 2 <= _SMALL
        is_open = alphas.min() > 0 and self._method.max_iterations is None
        if not (design.compiled and is_plain and is_small and is_open and formulas_of(loss)):
            return None
        X, weights = design.block().dense, rows.weights_of(slice(None))
        limits = tolerance, SMALLEST_PIVOT[torch.float64]
        return fast.small.newton_path(
            X, design.intercept, rows.y, weights, loss, alphas, limits, start
        )
