"""Tweedie regression, for amounts that are often 0. Its `power` is from 1 to 2."""

from dataclasses import dataclass

from gdlib.core.losses.base import Loss
from gdlib.core.losses.gamma import Gamma
from gdlib.core.losses.poisson import Poisson
from gdlib.core.losses.tweedie import Tweedie as TweedieLoss
from gdlib.families.log_link import LogLinkFamily


@dataclass
class Tweedie(LogLinkFamily):
    name = "tweedie"
    power: float = 1.5

    def loss(self, classes: int = 0) -> Loss:
        """Its formulas divide by 0 at either end, where it is another loss."""
        ends: dict[float, Loss] = {1: Poisson(), 2: Gamma()}
        return ends.get(self.power) or TweedieLoss(power=self.power)


FAMILY = Tweedie()
