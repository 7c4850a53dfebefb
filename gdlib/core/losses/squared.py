"""Squared error, for one target or several."""

from gdlib.core.losses.base import Loss
from gdlib.core.losses.elementwise import Values, ones_like


class Squared(Loss):
    is_quadratic = has_units = True
    fade_rate = 0.0

    def __init__(self, targets: int = 1) -> None:
        self.outputs = targets

    def mean(self, z: Values) -> Values:
        return z

    def link(self, mean: Values) -> Values:
        return mean

    @staticmethod
    def value(z: Values, y: Values) -> Values:
        return (z - y) * (z - y) / 2

    @staticmethod
    def derivative(z: Values, y: Values) -> Values:
        return z - y

    @staticmethod
    def curvature(z: Values, y: Values) -> Values:
        return ones_like(z)

    def curvature_bound(self, y: Values) -> Values:
        return 1.0
