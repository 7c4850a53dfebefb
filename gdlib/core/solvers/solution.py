"""What every solver returns."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor


@dataclass(frozen=True)
class Solution:
    """A finished fit. A fit that fails raises `FitError` instead."""

    weights: Tensor  # (k, p), for the columns as the caller stored them
    intercept: Tensor  # (k,)
    status: Literal["converged", "epochs done"]
    passes: int  # reads of X for a gradient
    objective: float
    history: list[float]  # the objective at each iteration, or over each epoch
    gradient: float | None  # an exact fit's last gradient: sqrt(gᵀ H⁻¹ g / objective)
    track: Tensor | None = None  # SGD's (epochs + 1, p) weights, where p is small enough to draw
