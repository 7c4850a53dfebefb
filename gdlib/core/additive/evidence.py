"""How much independent evidence weighted and clustered rows hold.

A marginal likelihood treats a weight of 1 as one independent observation. Dividing the weights by
`weight_unit` x `design_effect` makes that true on average (Kish, Survey Sampling, 1965).
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Dependence:
    frequencies: np.ndarray  # (rows,): how many observations each row stands for
    units: np.ndarray | None = None  # (rows,): codes from 0; None if observations are independent

    def compute_weight_unit(self, weights: np.ndarray) -> float:
        """Kish's sum(w^2) / sum(w), over observations."""
        return float(weights @ (weights / self.frequencies) / weights.sum())

    def compute_design_effect(self, residuals: np.ndarray) -> float:
        """The variance of the summed weighted `residuals` (rows, k), over that under independence.

        It is m for m copies of every row, and 1 + (m - 1) x the intraclass correlation in general.
        """
        independent = (residuals**2).sum(1) @ (1 / self.frequencies)
        if self.units is None or not independent > 0:
            return 1.0
        clustered = sum((np.bincount(self.units, column) ** 2).sum() for column in residuals.T)
        return max(float(clustered / independent), 1.0)
