"""Groups rows into bins of at least `min_count`, so that an aggregate shows no single row."""

import numpy as np


def choose_bin_starts(
    values: np.ndarray, observations: np.ndarray, min_count: int, max_bins: int
) -> np.ndarray:
    """The lowest value of each bin; empty if all rows together are too few.

    Bins are about equal in `observations`, each row's count towards `min_count`. Ties share a bin.
    """
    distinct, codes = np.unique(values, return_inverse=True)
    totals = np.r_[0, np.bincount(codes, observations).cumsum()]
    step, start, starts = totals[-1] / max_bins, 0, []
    while totals[-1] - totals[start] >= min_count:
        starts.append(start)
        boundary = (np.floor(totals[start] / step + 0.5) + 1) * step
        stop = totals.searchsorted(max(totals[start] + min_count, boundary - 1e-9 * step))
        start = min(int(stop), len(distinct))
    return distinct[starts]


def list_bins(
    values: np.ndarray, observations: np.ndarray, min_count: int, max_bins: int
) -> list[np.ndarray]:
    """The row indices of each bin, from the lowest values up."""
    starts = choose_bin_starts(values, observations, min_count, max_bins)
    order = np.argsort(values, kind="stable")
    return np.split(order, values[order].searchsorted(starts))[1:]


def average_bins(values: np.ndarray, weights: np.ndarray, bins: list[np.ndarray]) -> np.ndarray:
    """The weighted mean of `values` (..., rows) in each bin; (..., bins)."""
    return np.stack([np.average(values[..., rows], -1, weights[rows]) for rows in bins], -1)
