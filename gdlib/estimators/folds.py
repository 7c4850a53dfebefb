"""scikit-learn's cross-validation splits in the core's terms, and the penalty that wins."""

from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from gdlib.core.data.rows import Rows
from gdlib.core.solvers.selection import Curve
from gdlib.errors import GdlibError

Splits = list[tuple[np.ndarray, np.ndarray]]


def splits_of(cv: Any, X: Any, y: np.ndarray, metadata: dict[str, Any], classifier: bool) -> Splits:
    splitter = check_cv(cv, y, classifier=classifier)
    splits = [
        (_row_numbers(train), _row_numbers(test))
        for train, test in splitter.split(X, y, **metadata)
    ]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise GdlibError("cv must give at least one split, each with training and test rows.")
    return splits


def _row_numbers(part: Any) -> np.ndarray:
    part = np.asarray(part)
    return np.flatnonzero(part) if part.dtype == bool else part


def with_splits(rows: Rows, splits: Splits) -> Rows:
    """Any splits will do, overlapping or not: rows that all of them treat alike share a cell."""
    count = len(rows.y)
    cell = np.zeros(count, np.int64)
    for split in splits:
        for part in split:
            uses = np.bincount(part, minlength=count)
            cell = cell * (uses.max() + 1) + uses
            if cell.max() > count:
                cell = np.unique(cell, return_inverse=True)[1]
    cell = ((np.bincount(cell) > 0).cumsum() - 1)[cell]
    sizes = np.bincount(cell)
    train, test = (
        np.array([np.bincount(cell[part], minlength=len(sizes)) / sizes for part in parts]).T
        for parts in zip(*splits, strict=True)
    )
    folded = rows.with_folds(cell, train, test)
    if not (folded.total_weight > 0).all():
        raise GdlibError("A fold's training rows all have weight zero.")
    return folded


def best_penalty(alphas: np.ndarray, scores: np.ndarray) -> int:
    """Higher scores are better here. A tie goes to the stronger penalty, whatever the order."""
    if not np.isfinite(scores).any():
        raise GdlibError("No penalty has a finite score. Are the folds too small for the scoring?")
    order = np.argsort(-alphas, kind="stable")
    return int(order[Curve(alphas[order], -scores[order], np.zeros(len(order))).winner()])
