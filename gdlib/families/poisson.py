"""Poisson regression, for counts."""

from gdlib.core.losses.poisson import Poisson as PoissonLoss
from gdlib.families.log_link import LogLinkFamily


class Poisson(LogLinkFamily):
    name, is_dispersed = "poisson", False

    def loss(self, classes: int = 0) -> PoissonLoss:
        return PoissonLoss()


FAMILY = Poisson()
