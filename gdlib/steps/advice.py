"""Suggesting a family that suits the target better than ridge does."""

import numpy as np

from gdlib.console import quoted
from gdlib.params import ModelParams
from gdlib.tables.store import SplitTable

_SAMPLE_ROWS = 20_000
_SKEWED, _SKEWED_COUNTS = 1.0, 0.4  # skewness. Counts with a mean of 6 have about the second
_LARGEST_TYPICAL_COUNT = 100  # larger whole numbers are more often amounts, such as prices


def better_family(table: SplitTable, params: ModelParams) -> str | None:
    """What to tell a user who has not chosen one."""
    if params.family != "auto" or table.info.labels is not None:
        return None
    y = table.sample("train", _SAMPLE_ROWS).y
    if y.min() < 0 or not np.ptp(y):
        return None
    scaled = y / y.max()
    skewness = np.mean((scaled - scaled.mean()) ** 3) / scaled.std() ** 3
    is_small = y.any() and np.median(y[y > 0]) <= _LARGEST_TYPICAL_COUNT
    are_counts = is_small and (y == y.round()).all() and y.min() <= 1
    if skewness < (_SKEWED_COUNTS if are_counts else _SKEWED):
        return None
    what, family = "skewed amounts above 0", "gamma"
    if are_counts:
        what, family = "counts", "poisson"
    elif not y.min():
        what, family = "skewed amounts with zeros", "tweedie"
    return (
        f"{quoted(table.info.target)} holds {what}, and ridge can predict negative ones. "
        f"Family {family} may suit it better: try --family {family}."
    )
