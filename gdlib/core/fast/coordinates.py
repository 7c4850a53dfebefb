"""Coordinate descent on a quadratic with an elastic net. It has no vectorised form."""

import numpy as np

from gdlib.core.fast.compiler import kernel

_NO_SPREAD = 1e-13  # of a column's curvature; if the intercept leaves less, that is rounding


@kernel
def sweeps(
    hessian: np.ndarray,
    gradient: np.ndarray,
    w: np.ndarray,
    penalty: np.ndarray,
    intercept: bool,
    most: int,
    enough: float,
) -> bool:
    """Move each of `w` in turn to its best value, keeping the quadratic's `gradient` up to date.

    `penalty` is (3, m): L1, L2 and sign. An `intercept`, first, follows each move, which centres
    the columns. Returns whether, within `most` sweeps, what is left to gain fell below `enough`.
    """
    before, first = np.inf, hessian[0]
    for _ in range(most):
        gained = 0.0
        for j in range(len(w)):
            row, l1, l2, sign = hessian[j], penalty[0, j], penalty[1, j], penalty[2, j]
            if w[j] == 0 and abs(gradient[j]) <= l1:
                continue
            mean = row[0] / first[0] if intercept and j else 0.0
            curvature = max(row[j] - mean * row[0], _NO_SPREAD * row[j])
            pull = curvature * w[j] - gradient[j]
            best = 0.0
            if abs(pull) > l1 and sign * pull >= 0:  # as in `ElasticNet.prox`
                best = (pull - np.sign(pull) * l1) / (curvature + l2 + 1e-300)
            change = best - w[j]
            if change != 0:
                w[j] = best
                gained += (curvature + l2) * change * change
                w[0] -= mean * change
                for i in range(len(w)):
                    gradient[i] += change * (row[i] - mean * first[i])
        rate = min(np.sqrt(gained / before), 0.999) if before < np.inf else 0.99
        if gained <= enough * (1 - rate) ** 2:
            return True
        before = gained
    return False
