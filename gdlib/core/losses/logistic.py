"""Log loss, -log(probability of the label), for y in {0, 1} and p = sigmoid(z).

Past z = 37, p rounds to 1, and 1 - p is lost. With sign = 1 - 2y, these forms keep it.
"""

from gdlib.core.losses.base import Loss
from gdlib.core.losses.elementwise import Values, log, sigmoid, softplus

_NEARLY = 1e-15  # how near 0 or 1 a base rate is taken to be, at most


class Logistic(Loss):
    classes = 2
    fade_rate = 1.0

    def mean(self, z: Values) -> Values:
        return sigmoid(z)

    def link(self, mean: Values) -> Values:
        p = mean.clip(_NEARLY, 1 - _NEARLY)
        return log(p / (1 - p))

    @staticmethod
    def value(z: Values, y: Values) -> Values:
        sign = 1 - 2 * y
        return softplus(sign * z)

    @staticmethod
    def derivative(z: Values, y: Values) -> Values:
        sign = 1 - 2 * y
        return sign * sigmoid(sign * z)

    @staticmethod
    def curvature(z: Values, y: Values) -> Values:
        return sigmoid(z) * sigmoid(-z)

    def curvature_bound(self, y: Values) -> Values:
        return 0.25

    def margins(self, change: Values, y: Values) -> Values:
        return (2 * y - 1) * change
