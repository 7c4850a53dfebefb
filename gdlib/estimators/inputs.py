"""The arrays that estimators are given, checked and handed on without a copy of X."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data
from torch import Tensor

from gdlib.core.data.rows import Array
from gdlib.core.data.sparse import Sparse
from gdlib.errors import GdlibError
from gdlib.estimators import sparse_input
from gdlib.estimators.frames import convert_to_pandas, has_polars_categories

_FLOATS = (np.float64, np.float32)


class Features(NamedTuple):
    dense: Array
    sparse: Sparse | None
    whole: Any  # X once it is checked: an array, tensor or CSR matrix, or a frame with categories


def features(estimator: Any, X: Any, reset: bool) -> Features:
    """X's dense and sparse columns. NaN is left for the first pass over X to find."""
    if reset:
        for name in ("categories_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    has_categories = hasattr(estimator, "categories_")
    if has_categories or has_polars_categories(X):
        X = convert_to_pandas(X)
    if isinstance(X, Tensor) and not has_categories:
        if X.layout != torch.strided or X.ndim != 2 or not X.numel() or X.is_complex():
            raise GdlibError(
                f"X must be a real, dense matrix, not a tensor of shape {tuple(X.shape)}."
            )
        X = X.detach()
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return Features(X, None, X)
    if reset:
        if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _FLOATS:
            estimator.n_features_in_ = X.shape[1]  # the full check takes longer than a small fit
            return Features(X, None, X)
        if hasattr(X, "columns") and any(
            str(kind) == "category" for kind in getattr(X, "dtypes", ())
        ):
            estimator._is_category = np.array([kind == "category" for kind in X.dtypes])
            estimator.categories_ = {
                name: column.cat.categories
                for name, column in X.items()
                if column.dtype == "category"
            }
    if hasattr(estimator, "categories_"):
        return Features(*_with_categories(estimator, X, reset), X)
    if scipy.sparse.issparse(X):
        X = sparse_input.checked(X)
    X = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False
    )
    if scipy.sparse.issparse(X):
        return Features(np.empty((X.shape[0], 0)), sparse_input.columns_of(X), X)
    return Features(X, None, X)


def _with_categories(estimator: Any, frame: Any, reset: bool) -> tuple[Array, Sparse]:
    """Columns as `pandas.get_dummies` orders them; a missing or new level is in none of them."""
    categories = estimator.categories_
    if not hasattr(frame, "columns"):
        raise GdlibError(
            "This estimator was fitted on categorical columns, so X must be a data frame."
        )
    validate_data(estimator, frame, reset=reset, skip_check_array=True)
    numbers = frame.drop(columns=list(categories))
    dense = np.empty((len(frame), 0))
    if numbers.shape[1]:
        dense = check_array(numbers, dtype=_FLOATS, ensure_all_finite=False, input_name="X")
    codes, width = np.empty((len(frame), len(categories)), np.int32), 0
    for position, (name, levels) in enumerate(categories.items()):
        column = frame[name].astype("category").cat
        found = levels.get_indexer(column.categories)
        terms = np.r_[np.where(found < 0, -1, found + width), -1]  # the last is for a missing value
        codes[:, position] = terms[column.codes.to_numpy()]
        width += len(levels)
    present = codes >= 0
    starts = np.r_[0, present.sum(1).cumsum()]
    return dense, Sparse(
        torch.from_numpy(starts), torch.from_numpy(codes[present]), None, width, len(categories)
    )


def coefficients_by_column(estimator: Any, coefficients: np.ndarray) -> np.ndarray:
    """One for each of the frame's columns: a category's is the deviation of its levels'."""
    is_category = estimator._is_category
    widths = [int(np.count_nonzero(~is_category)), *map(len, estimator.categories_.values())]
    numbers, *levels = np.split(coefficients, np.cumsum(widths)[:-1], axis=-1)
    by_column = np.zeros((*coefficients.shape[:-1], len(is_category)))
    by_column[..., ~is_category] = numbers
    for position, each in zip(np.flatnonzero(is_category), levels, strict=True):
        by_column[..., position] = each.std(-1) if each.size else 0
    return by_column


def on_host(values: Any) -> Any:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def _given_targets(estimator: Any, y: Any) -> Any:
    if y is None:
        name = type(estimator).__name__
        raise GdlibError(f"{name} requires y to be passed, but the target y is None.")
    return on_host(y)


def _check_length(values: np.ndarray, rows: int) -> None:
    if len(values) != rows:
        raise GdlibError(
            f"Found input variables with inconsistent numbers of samples: {[rows, len(values)]}"
        )


def values(estimator: Any, y: Any, rows: int) -> np.ndarray:
    y = _given_targets(estimator, y)
    if not (type(y) is np.ndarray and y.dtype in _FLOATS and y.ndim == 1):
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    _check_length(y, rows)
    return y


def labels(estimator: Any, y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each row's position among them."""
    y = _given_targets(estimator, y)
    if not (type(y) is np.ndarray and y.ndim == 1):
        y = column_or_1d(y, warn=True)
    _check_length(y, rows)
    if y.dtype.kind in "biuf":  # two classes need no sorting
        low, high = y.min(), y.max()
        is_high = y == high
        is_whole = float(low).is_integer() and float(high).is_integer()
        if is_whole and np.count_nonzero(is_high) + np.count_nonzero(y == low) == rows:
            return np.array([low, high], y.dtype), is_high.view(np.uint8)
    check_array(y, ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(y)
    classes = np.unique(y)
    return classes, classes.searchsorted(y)


def row_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(on_host(sample_weight), np.float64)
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (rows,):
        raise GdlibError(f"sample_weight.shape == {weights.shape}, expected {(rows,)}.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise GdlibError("sample_weight holds NaN, infinity or a negative value.")
    if not weights.any():
        raise GdlibError("Sample weights must contain at least one non-zero number.")
    return weights
