"""What the losses for counts and amounts share: the expected value is exp(z)."""

from gdlib.core.losses.base import Loss
from gdlib.core.losses.elementwise import Values, exp, log

LARGEST_SCORE = 300.0  # exp of twice this is still finite, so errors can be squared
_LEAST_MEAN = 1e-100


class LogLink(Loss):
    is_exponential = True
    fade_rate = 1.0
    power: float  # y's variance goes as its expected value to this power

    def mean(self, z: Values) -> Values:
        return exp(z)

    def link(self, mean: Values) -> Values:
        return log(mean.clip(_LEAST_MEAN))

    def held_out(self, z: Values, y: Values) -> Values:
        return self.of_rows(z.clip(-LARGEST_SCORE, LARGEST_SCORE), y)

    def curvature_bound(self, y: Values) -> Values:
        """There is no true bound; but a prediction starts at the mean, and heads for about y."""
        at_start = self.curvature(self.link(y.mean()) + 0 * y, y)
        return at_start.maximum(self.curvature(self.link(y), y))

    def margins(self, change: Values, y: Values) -> Values:
        """Only a target of 0 is content with an ever lower score."""
        return -change * (y == 0) - abs(change) * (y > 0)
