"""The minimum of a quadratic plus an elastic net: the inner problem of a proximal Newton step.

Coordinate descent finds which weights are 0, but creeps where columns are correlated. With the
zeros and the signs known, the rest is one linear solve. The two take turns.
"""

import numpy as np
import torch

from gdlib.core import fast

_JITTER = (1e-12, 1e-8, 1e-4)  # of the diagonal, in turn, until the matrix has a Cholesky factor
_MOST_TURNS = 500
_FEWEST_SWEEPS, _WEIGHTS_A_SWEEP = 20, 10  # so that a turn's sweeps cost about what its solve does


def minimum(
    hessian: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    penalty: np.ndarray,
    intercept: bool,
    enough: float,
) -> np.ndarray:
    """The quadratic has this `gradient` at `start`. `penalty` is (3, m): L1, L2 and sign.

    It may leave `enough` of the objective to gain; at 0, only rounding.
    """
    w, gradient, solved = start.copy(), gradient.copy(), None
    for _ in range(_MOST_TURNS):
        most = _FEWEST_SWEEPS + np.count_nonzero(w) // _WEIGHTS_A_SWEEP if solved is None else 1
        if fast.coordinates.sweeps(hessian, gradient, w, penalty, intercept, most, enough):
            break
        has_kink = (penalty[0] > 0) | (penalty[2] != 0)
        signs = np.sign(w) * has_kink
        if solved is not None and (signs == solved).all():
            break
        is_whole = _solve_for_nonzeros(hessian, gradient, w, penalty, has_kink)
        solved = signs if is_whole else None
    return w


def _solve_for_nonzeros(
    hessian: np.ndarray,
    gradient: np.ndarray,
    w: np.ndarray,
    penalty: np.ndarray,
    has_kink: np.ndarray,
) -> bool:
    """Newton's step on the weights that are at no kink, in place. False if one stopped it."""
    free = np.flatnonzero(((w != 0) | ~has_kink) & (hessian.diagonal() + penalty[1] > 0))
    rows, own, (l1, l2) = hessian[free], w[free], penalty[:2, free]
    matrix, slope = rows.take(free, 1), gradient[free] + l2 * own + l1 * np.sign(own)
    step = _solved(matrix, l2, -slope)
    crosses = has_kink[free] & (own * (own + step) < 0)
    if crosses.any():  # stop at the first kink, or hold at 0 all that would cross; the better
        lengths = np.where(crosses, -own / np.where(crosses, step, 1), np.inf)
        short = np.where(lengths == lengths.min(), -own, lengths.min() * step)
        steps = short, np.where(crosses, -own, step)
        step = min(steps, key=lambda each: each @ (slope + matrix @ each / 2))
    w[free] += step
    gradient += step @ rows
    return not crosses.any()


def _solved(matrix: np.ndarray, l2: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Adds `l2` to the matrix's diagonal."""
    diagonal = matrix.diagonal() + l2
    for jitter in _JITTER:
        np.fill_diagonal(matrix, (1 + jitter) * diagonal)
        factor, failed = torch.linalg.cholesky_ex(torch.from_numpy(matrix))
        if not failed:
            return torch.cholesky_solve(torch.from_numpy(right)[:, None], factor)[:, 0].numpy()
    return 0 * right
