"""What a penalty is. It sees coefficients w, and for each its strength: alpha times its factor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Penalty(ABC):
    factors: np.ndarray | None = None  # one for each column; None where all are 1
    is_quadratic = False  # `gradient` is `strengths * w`, and every strength is above 0

    @property
    def is_isotropic(self) -> bool:
        """Whether it is the same in any rotation of the columns, which some shortcuts need."""
        return self.is_quadratic and self.factors is None

    @abstractmethod
    def value(self, w: Tensor, strengths: Tensor) -> Tensor:
        """Of each coefficient."""

    @abstractmethod
    def gradient(self, w: Tensor, strengths: Tensor) -> Tensor:
        """Of `value`; at a kink, the smallest slope."""

    @abstractmethod
    def prox(self, w: Tensor, strengths: Tensor) -> Tensor:
        """The v that minimises value(v) + (v - w)² / 2."""
