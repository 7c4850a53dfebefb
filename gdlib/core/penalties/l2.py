"""The ridge penalty, alpha / 2 * |w|²."""

from torch import Tensor

from gdlib.core.penalties.base import Penalty


class L2(Penalty):
    is_quadratic = True

    def value(self, w: Tensor, strengths: Tensor) -> Tensor:
        return strengths * w * w / 2

    def gradient(self, w: Tensor, strengths: Tensor) -> Tensor:
        return strengths * w

    def prox(self, w: Tensor, strengths: Tensor) -> Tensor:
        return w / (1 + strengths)
