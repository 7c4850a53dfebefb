"""Every use of scikit-learn's private API, which can change in any release without notice."""

import copy
import inspect
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing as select_rows
from sklearn.utils._param_validation import (
    Hidden,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import _check_method_params as select_metadata_rows

__all__ = [
    "Hidden",
    "Interval",
    "StrOptions",
    "accepts_sample_weight",
    "bind_class_labels",
    "select_metadata_rows",
    "select_rows",
    "validate_parameter_constraints",
]


def accepts_sample_weight(scorer: Any) -> bool:
    """Return whether a scorer's metric, or a plain callable, accepts `sample_weight`."""
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return has_kwargs or "sample_weight" in parameters


def bind_class_labels(scorer: Any, classes: np.ndarray) -> Any:
    """Return a scorer that passes `labels=classes` to its metric, since a fold may lack a class."""
    metric = getattr(scorer, "_score_func", None)
    parameters = inspect.signature(metric).parameters if metric else ()
    if "labels" not in parameters:
        return scorer
    label_kwargs = {"labels": classes}
    if len(classes) == 2 and "pos_label" in parameters:
        label_kwargs["pos_label"] = classes[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = label_kwargs | scorer._kwargs
    return scorer
