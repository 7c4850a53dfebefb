"""An effect's prior, restated as a few uncorrelated columns with a ridge penalty each."""

from typing import NamedTuple

import numpy as np

from gdlib.core.additive.grid import Grid

# A direction is left out if the rows could move it by less than this share of its prior variance.
_LEAST_INFORMATION = 0.05


class Effect(NamedTuple):
    """Its values on the nodes are `basis` times coefficients, under these `penalties`."""

    columns: tuple[int, ...]  # which of the search's axes
    kept: tuple[np.ndarray | None, ...]  # of each, the nodes that it has; None for all
    basis: np.ndarray | None  # (nodes, r); None where each level has a coefficient
    penalties: np.ndarray  # (r,)
    errors: np.ndarray  # of the values, (nodes, k)
    covariance: np.ndarray  # of the basis over the rows, (r, r)
    bounded: int = 0  # how many of the last coefficients must be 0 or more
    # For a curve: (2, r), which maps the coefficients to its slope beyond each end.
    end_slopes: np.ndarray | None = None


class Evidence(NamedTuple):
    """What the sample's rows say of all training rows."""

    weights: np.ndarray  # (rows,), summing to 1
    information: np.ndarray  # (rows,): weight times curvature over dispersion, scaled to all rows
    dispersion: float  # in the units of the caller's weights


def as_ridge(
    columns: tuple[int, ...],
    grid: Grid,
    root: np.ndarray,
    evidence: Evidence,
    bounded: int = 0,
    is_free: np.ndarray | None = None,
) -> Effect:
    """For a prior of root rootᵀ. The errors are the posterior's, with the other effects held.

    Of the root's features, the last `bounded` have weights of 0 or more, and any that `is_free`
    have no penalty. The basis has mean 0 and variance 1 over the rows, which SGD needs.
    """
    plain, information = grid.one_gram(evidence.weights), grid.one_gram(evidence.information)
    is_free = np.zeros(root.shape[1], bool) if is_free is None else is_free
    # A node with no rows stays the average, unless that could break a monotone order.
    root = root - (plain.sum(1) @ root) * (root.any(1, keepdims=True) | bool(bounded))
    is_rotated = ~is_free & (np.arange(root.shape[1]) < root.shape[1] - bounded)
    known, directions = np.linalg.eigh(root[:, is_rotated].T @ information @ root[:, is_rotated])
    rotated, others = root[:, is_rotated] @ directions, root[:, ~is_rotated]
    deviations = np.sqrt(rotated**2 @ (1 / (1 + known.clip(0))))
    if others.size:
        precision = root.T @ information @ root + np.diag(1.0 * ~is_free)
        deviations = np.sqrt(np.vecdot(root @ np.linalg.pinv(precision, hermitian=True), root))
    rotated = rotated[:, known >= min(_LEAST_INFORMATION, known.max(initial=0))]
    basis = np.hstack([rotated, others])
    is_free = np.r_[np.zeros(rotated.shape[1], bool), is_free[~is_rotated]]
    variances = np.vecdot(basis.T, basis.T @ plain)
    varies = variances > 0
    basis, kept = basis[:, varies] / np.sqrt(variances[varies]), tuple(a.kept for a in grid.axes)
    penalties = evidence.dispersion / variances[varies] * ~is_free[varies]
    covariance, bounded = basis.T @ plain @ basis, int(varies[len(varies) - bounded :].sum())
    return Effect(columns, kept, basis, penalties, deviations[:, None], covariance, bounded)
