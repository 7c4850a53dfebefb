"""Half the Poisson deviance, for counts y."""

from gdlib.core.losses.elementwise import Values, exp, log
from gdlib.core.losses.log_link import LogLink


class Poisson(LogLink):
    power = 1.0

    @staticmethod
    def value(z: Values, y: Values) -> Values:
        return y * (log(y + (y == 0)) - z) + (exp(z) - y)  # 0 log 0 is 0

    @staticmethod
    def derivative(z: Values, y: Values) -> Values:
        return exp(z) - y

    @staticmethod
    def curvature(z: Values, y: Values) -> Values:
        return exp(z)
