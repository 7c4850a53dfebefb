"""Gamma regression, for amounts above 0 whose scatter grows with their size."""

from gdlib.core.losses.gamma import Gamma as GammaLoss
from gdlib.families.log_link import LogLinkFamily


class Gamma(LogLinkFamily):
    name = "gamma"

    def loss(self, classes: int = 0) -> GammaLoss:
        return GammaLoss()


FAMILY = Gamma()
