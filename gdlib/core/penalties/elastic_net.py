"""The elastic net, alpha * (ratio * |w| + (1 - ratio) / 2 * w²), with optional bounds at 0.

Both the |w| and a bound put a kink at 0, which is why weights can end exactly there.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gdlib.core.penalties.base import Penalty
from gdlib.core.penalties.l2 import L2


@dataclass(frozen=True)
class ElasticNet(Penalty):
    ratio: float = 0.5
    signs: np.ndarray | None = None  # for each column: 1 or -1 if its weight must be so, else 0

    def parts(self, strengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each coefficient's strength of L1, strength of L2, and sign."""
        signs = torch.zeros_like(strengths)
        if self.signs is not None:  # the intercept, if there is one, comes first
            by_problem = signs.view(len(signs) if signs.ndim == 3 else 1, -1)
            by_problem[:, -len(self.signs) :] = signs.new_tensor(self.signs)
        return self.ratio * strengths, (1 - self.ratio) * strengths, signs

    def value(self, w: Tensor, strengths: Tensor) -> Tensor:
        return strengths * (self.ratio * w.abs() + (1 - self.ratio) / 2 * w * w)

    def gradient(self, w: Tensor, strengths: Tensor) -> Tensor:
        return strengths * (self.ratio * w.sign() + (1 - self.ratio) * w)

    def prox(self, w: Tensor, strengths: Tensor) -> Tensor:
        l1, l2, signs = self.parts(strengths)
        return (w - w.clamp(-l1, l1)) / (1 + l2) * (signs * w >= 0)

    def steepest(self, w: Tensor, loss_gradient: Tensor, strengths: Tensor) -> Tensor:
        """The objective's smallest subgradient, which is 0 only at the optimum."""
        l1, _, signs = self.parts(strengths)
        at_kink = (loss_gradient - loss_gradient.clamp(-l1, l1)) * (signs * loss_gradient <= 0)
        return torch.where(w == 0, at_kink, loss_gradient + self.gradient(w, strengths))

    def zeroing(self, loss_gradient: Tensor, unit_strengths: Tensor) -> float:
        """The least alpha that holds every penalised weight at 0, given the gradient there."""
        l1, _, signs = self.parts(unit_strengths)
        pulls = loss_gradient.abs() * (signs * loss_gradient <= 0)
        return float(torch.where(l1 > 0, pulls / l1, 0).max())


def simplest(
    factors: np.ndarray | None = None, ratio: float = 0.0, signs: np.ndarray | None = None
) -> Penalty:
    """`L2` wherever it says the same, as that has the faster solvers."""
    signs = signs if signs is not None and signs.any() else None
    factors = None if factors is None or (factors == 1).all() else factors
    is_smooth = not ratio and signs is None and (factors is None or factors.all())
    return L2(factors) if is_smooth else ElasticNet(factors, ratio, signs)
