"""Errors that a user can act on. Front ends print them without a traceback."""

from collections.abc import Sequence


class GdlibError(ValueError):
    """Bad input or settings; the message names the cause."""


class FitError(GdlibError):
    """Training produced no model worth saving."""


class NoOptimumError(FitError):
    """The objective keeps falling as the coefficients grow, each column's at its `growth`."""

    def __init__(self, message: str, growth: Sequence[float] = ()) -> None:
        super().__init__(message)
        self.growth = list(growth)


NOT_FINITE = "X or y holds NaN or infinity, or numbers too large to square."
