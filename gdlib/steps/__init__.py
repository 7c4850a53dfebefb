"""The work of each stage, as plain functions. Each module is imported when it is first named."""

__lazy_modules__ = ["gdlib.steps"]

from gdlib.steps import (
    additive_fit,
    columns,
    download,
    effects,
    evaluate,
    generate,
    judge,
    max_columns,
    messages,
    plots,
    predict,
    robust_errors,
    split,
    standardize,
    stored,
    train,
    train_stage,
    verify,
    watch,
)

__all__ = [
    "additive_fit",
    "columns",
    "download",
    "effects",
    "evaluate",
    "generate",
    "judge",
    "max_columns",
    "messages",
    "plots",
    "predict",
    "robust_errors",
    "split",
    "standardize",
    "stored",
    "train",
    "train_stage",
    "verify",
    "watch",
]
