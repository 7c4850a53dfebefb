"""Half the gamma deviance, for amounts y above 0. It sees only y over its expected value."""

from gdlib.core.losses.elementwise import Values, exp, log
from gdlib.core.losses.log_link import LogLink


class Gamma(LogLink):
    is_canonical = False
    power = 2.0

    @staticmethod
    def value(z: Values, y: Values) -> Values:
        return (z - log(y)) + (y * exp(-z) - 1)

    @staticmethod
    def derivative(z: Values, y: Values) -> Values:
        return 1 - y * exp(-z)

    @staticmethod
    def curvature(z: Values, y: Values) -> Values:
        return y * exp(-z)
