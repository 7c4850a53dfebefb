"""Which of scikit-learn's arguments the estimators take, and what they make of them."""

import inspect
import warnings
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from gdlib.core.fit import FOLD_TOLERANCE, TOLERANCE
from gdlib.core.settings import Method
from gdlib.core.solvers.stopping import MAX_ITERATIONS
from gdlib.errors import GdlibError
from gdlib.estimators.inputs import on_host
from gdlib.estimators.sklearn_private import (
    Hidden,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)

# These name ways to the same optimum, so each of them runs gdlib's exact solver.
GLM_SOLVERS = {"auto", "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"}
LOGISTIC_SOLVERS = GLM_SOLVERS | {"liblinear", "sag", "saga"}
RIDGE_SOLVERS = {"auto", "cholesky", "lbfgs", "lsqr", "sag", "saga", "sparse_cg", "svd"}

DEFAULT_ALPHA, DEFAULT_ALPHA_COUNT = 1.0, 10  # of LogisticRegression and LogisticRegressionCV

_TIGHTEST_TOLERANCE = 1e-12  # below it, the error left is float64's rounding
_COUNT = Interval(Integral, 1, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_UNSET = Hidden(StrOptions({"deprecated", "warn"}))  # in the `get_params` of scikit-learn's classes

CONSTRAINTS: dict[str, list[Any]] = {
    "alpha": [_NOT_NEGATIVE, "array-like"],
    "alpha_per_target": ["boolean"],
    "alphas": [_NOT_NEGATIVE, "array-like"],
    "batch_size": [_COUNT],
    "C": [Interval(Real, 0, None, closed="right"), None, _UNSET],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "copy_X": ["boolean"],
    "Cs": [_COUNT, "array-like", None, _UNSET],
    "cv": ["cv_object"],
    "dual": ["boolean", _UNSET],
    "fit_intercept": ["boolean"],
    "gcv_mode": [StrOptions({"auto", "eigen", "svd"}), None],
    "intercept_scaling": [_POSITIVE, _UNSET],
    "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
    "l1_ratios": ["array-like", Interval(Real, 0, 1, closed="both"), None, _UNSET],
    "learning_rate": [_POSITIVE, StrOptions({"auto"})],
    "max_iter": [_COUNT, None],
    "n_jobs": [Integral, None],
    "penalty": [StrOptions({"elasticnet", "l1", "l2"}), None, _UNSET],
    "positive": ["boolean"],
    "random_state": ["random_state"],
    "refit": ["boolean"],
    "scoring": [str, callable, None],
    "store_cv_results": ["boolean"],
    "tol": [_NOT_NEGATIVE, None],
    "use_legacy_attributes": ["boolean", _UNSET],
    "verbose": ["verbose"],
    "warm_start": ["boolean"],
}
OF_COORDINATE_DESCENT: dict[str, list[Any]] = {
    "alpha": [_NOT_NEGATIVE],
    "precompute": ["boolean", "array-like", StrOptions({"auto"})],
    "selection": [StrOptions({"cyclic", "random"})],
}
OF_A_PATH: dict[str, list[Any]] = {"alphas": [_COUNT, "array-like"], "eps": [_POSITIVE]}
LOGISTIC_CONSTRAINTS: dict[str, list[Any]] = {
    "alpha": [_NOT_NEGATIVE],
    "alphas": [_COUNT, "array-like"],
}
OF_A_DEVIANCE: dict[str, list[Any]] = {
    "alpha": [_NOT_NEGATIVE],
    "link": [StrOptions({"auto", "identity", "log"})],
    "power": [Interval(Real, None, None, closed="neither")],
}


def with_solvers(*names: str) -> dict[str, list[Any]]:
    return CONSTRAINTS | {"solver": [StrOptions(set(names))]}


def validate(estimator: Any) -> None:
    """scikit-learn's validation, less the defaults: checking all takes as long as a small fit."""
    kind: type = type(estimator)
    given = vars(estimator)
    changed = {
        name: given[name]
        for name, default in _defaults(kind)
        if given.get(name, default) is not default
    }
    validate_parameter_constraints(estimator._parameter_constraints, changed, kind.__name__)


@cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    return [(name, each.default) for name, each in inspect.signature(kind).parameters.items()]


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and _UNSET.constraint.is_satisfied_by(value))


def exact_method(tol: float | None, max_iter: int | None, seed: int) -> Method:
    """Scripts bring values that suit scikit-learn's solvers, and would stop ours short of the
    optimum. So they can ask for more digits or more iterations, but not for fewer.
    """
    tolerance = None
    if tol is not None and tol < FOLD_TOLERANCE:
        tolerance = min(max(tol, _TIGHTEST_TOLERANCE), TOLERANCE)
    return Method(None, tolerance, max_iter if (max_iter or 0) > MAX_ITERATIONS else None, seed)


def alphas_of(values: Any, name: str) -> np.ndarray:
    if isinstance(values, float | int):  # `validate` has checked it
        return np.array([values], np.float64)
    alphas = _numbers(values, name)
    if not (np.isfinite(alphas) & (alphas >= 0)).all():
        raise GdlibError(f"{name} must be finite, and 0 or more, not {values!r}.")
    return alphas


def resolve_logistic_alpha(alpha: float, C: Any, penalty: str | None) -> float:
    """Return the penalty strength that `alpha`, or its inverse `C`, specifies."""
    if not is_unset(C):
        if alpha != DEFAULT_ALPHA:
            raise GdlibError(f"Set either alpha or C, not both: got alpha={alpha!r} and C={C!r}.")
        alpha = 1 / C
    if penalty is not None:
        return alpha
    if alpha not in (0, DEFAULT_ALPHA):
        name = "alpha" if is_unset(C) else "C"
        warnings.warn(f"Setting penalty=None will ignore the {name} parameter.", stacklevel=3)
    return 0.0


def resolve_logistic_grid(alphas: Any, Cs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid as (alphas, Cs). An integer is the size of scikit-learn's default grid."""
    is_count = isinstance(alphas, Integral)
    if is_unset(Cs):
        alpha_grid = np.logspace(4, -4, alphas) if is_count else alphas_of(alphas, "alphas")
        with np.errstate(divide="ignore"):
            return alpha_grid, 1 / alpha_grid
    if not (is_count and alphas == DEFAULT_ALPHA_COUNT):
        raise GdlibError(f"Set either alphas or Cs, not both: got alphas={alphas!r} and Cs={Cs!r}.")
    C_grid = np.logspace(-4, 4, int(Cs)) if isinstance(Cs, Integral) else _numbers(Cs, "Cs")
    if not (C_grid > 0).all():
        raise GdlibError(f"Cs must be above 0, not {Cs!r}.")
    return 1 / C_grid, C_grid


def ratios_of(values: Any, name: str) -> list[float]:
    ratios = _numbers(values, name)
    if not ((ratios >= 0) & (ratios <= 1)).all():
        raise GdlibError(f"{name} must be from 0 to 1, not {values!r}.")
    return ratios.tolist()


def _numbers(values: Any, name: str) -> np.ndarray:
    numbers = np.array(on_host(values), ndmin=1)
    if numbers.dtype.kind not in "iufO" or numbers.ndim > 1 or not numbers.size:
        raise GdlibError(f"{name} must be a list of numbers, not {values!r}.")
    return numbers.astype(np.float64)


def l1_ratios_of(classifier: Any, name: str) -> list[float]:
    """L1's shares of the penalty, from the argument of that `name` or the older `penalty`."""
    penalty, given = classifier.penalty, getattr(classifier, name)
    if penalty == "elasticnet" and is_unset(given):
        raise GdlibError(f"penalty='elasticnet' needs {name}.")
    ratios = [0.0] if is_unset(given) or penalty is None else ratios_of(given, name)
    if penalty == "l1" and set(ratios) - {0, 1}:
        raise GdlibError(f"penalty='l1' contradicts {name}={given!r}.")
    is_liblinear = classifier.solver == "liblinear"
    is_scaled = not is_unset(classifier.intercept_scaling) and classifier.intercept_scaling != 1
    if is_liblinear and classifier.fit_intercept and is_scaled:
        raise GdlibError(
            "With solver='liblinear', intercept_scaling sets a penalty on the intercept, which "
            "gdlib never penalises. Remove it."
        )
    return [1.0] if penalty == "l1" else ratios
