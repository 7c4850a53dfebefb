"""Half the Tweedie deviance, for amounts y that may be 0, with a power between 1 and 2."""

from collections.abc import Callable
from functools import cache

from gdlib.core.losses.elementwise import Values, exp, log
from gdlib.core.losses.log_link import LogLink

Formula = Callable[[Values, Values], Values]


@cache
def _formulas(power: float) -> tuple[Formula, Formula, Formula]:
    """The power is built into them, so that they compile as any other loss's do.

    Where y is 0, `y > 0` keeps a low score from making 0 times infinity.
    """
    a, b = 2 - power, power - 1

    def value(z: Values, y: Values) -> Values:
        y_to_the_a = (y > 0) * exp(a * log(y + (y == 0)))
        return exp(a * z) / a + y * exp(-b * z * (y > 0)) / b - y_to_the_a / (a * b)

    def derivative(z: Values, y: Values) -> Values:
        return exp(a * z) - y * exp(-b * z * (y > 0))

    def curvature(z: Values, y: Values) -> Values:
        return a * exp(a * z) + b * y * exp(-b * z * (y > 0))

    return value, derivative, curvature


class Tweedie(LogLink):
    is_canonical = False

    def __init__(self, *, power: float = 1.5) -> None:
        self.power = power

    @property
    def value(self) -> Formula:  # type: ignore[override]
        return _formulas(self.power)[0]

    @property
    def derivative(self) -> Formula:  # type: ignore[override]
        return _formulas(self.power)[1]

    @property
    def curvature(self) -> Formula:  # type: ignore[override]
        return _formulas(self.power)[2]
