"""The functions that a loss is written in. They take tensors or NumPy arrays.

`fast/` has the first five for single numbers too, and so compiles any formula that uses no others.
"""

import sys
from typing import Any

import numpy as np

Values = Any  # a tensor, an array, or in compiled code a number


def _library(x: Values) -> Any:
    """Predicting must not wait for torch; whoever passes a tensor has imported it."""
    return np if isinstance(x, np.ndarray | np.generic) else sys.modules["torch"]


def exp(x: Values) -> Values:
    return _library(x).exp(x)


def log(x: Values) -> Values:
    return _library(x).log(x)


def softplus(x: Values) -> Values:
    """log(1 + exp(x)), without overflow."""
    return np.logaddexp(0, x) if _library(x) is np else x.logaddexp(x.new_zeros(()))


def sigmoid(x: Values) -> Values:
    """1 / (1 + exp(-x))."""
    return exp(-softplus(-x)) if _library(x) is np else x.sigmoid()


def ones_like(x: Values) -> Values:
    return _library(x).ones_like(x)


def log_softmax(x: Values) -> Values:
    return x - np.logaddexp.reduce(x, -1, keepdims=True) if _library(x) is np else x.log_softmax(-1)


def one_hot(y: Values, classes: int) -> Values:
    return (y == _library(y).arange(classes, device=y.device)) * ones_like(y)


def picked(x: Values, y: Values) -> Values:
    """Entry y of x's last axis."""
    return (
        np.take_along_axis(x, y.astype(int), -1)
        if _library(x) is np
        else x.take_along_dim(y.long(), -1)
    )
