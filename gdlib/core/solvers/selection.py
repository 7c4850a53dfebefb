"""Which penalties to try, and which one wins. Scores are losses: lower is better."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gdlib.errors import NoOptimumError

Rule = Literal["best", "one_se"]
_TIE = 1e-12
_FLAT = 1e-5  # widening stops once a decade moves the score by less than this, relatively
_WIDENINGS = 8
_MOST_DECADES, _STEPS_A_DECADE = 8, 10
_ROUNDED_UP = 1.006  # so that three digits of a number are not below it


@dataclass(frozen=True)
class Curve:
    """The validation curve, from the strongest penalty to the weakest."""

    penalties: np.ndarray
    scores: np.ndarray
    standard_errors: np.ndarray

    @classmethod
    def of_folds(cls, penalties: Sequence[float], scores: np.ndarray) -> "Curve":
        """From `scores` (L, B)."""
        errors = scores.std(1, ddof=1) / scores.shape[1] ** 0.5
        return cls(np.array(penalties), scores.mean(1), errors)

    def winner(self, rule: Rule = "best") -> int:
        """The strongest penalty whose score ties with the best, or is within one error of it."""
        if not np.isfinite(self.scores).any():
            raise NoOptimumError("No lambda in the list has a finite optimum. Add one above 0.")
        scores = np.where(np.isfinite(self.scores), self.scores, np.inf)
        best = scores.argmin()
        slack = self.standard_errors[best] if rule == "one_se" else 0.0
        return int(np.argmax(scores <= scores[best] + slack + _TIE * abs(scores[best])))

    def edge(self) -> int:
        """+1 if the best score is at the strong end, -1 at the weak end (above 0), else 0."""
        best, last = self.winner(), len(self.penalties) - 1
        if last and best == 0:
            return 1
        return -1 if last and best == last and self.penalties[-1] else 0

    def joined(self, other: "Curve") -> "Curve":
        both = [
            np.concatenate(pair)
            for pair in zip(vars(self).values(), vars(other).values(), strict=True)
        ]
        order = np.argsort(-both[0])
        return Curve(*(column[order] for column in both))


def round_numbers(low: float, high: float) -> list[float]:
    """The numbers 1, 2 and 5 times a power of ten, from `high` down to `low`."""
    powers = range(math.floor(math.log10(high)), math.floor(math.log10(low)) - 1, -1)
    numbers = (float(f"{digit}e{power}") for power in powers for digit in (5, 2, 1))
    return [number for number in numbers if low <= number <= high]


def search(
    score: Callable[[Sequence[float]], Curve], low: float, high: float, negligible: float = 0.0
) -> Curve:
    """Score a grid, and widen it a decade at a time while its edge wins and still matters.

    Weakening the penalty further must also gain more than `negligible`.
    """
    curve = score(round_numbers(low, high))
    for _ in range(_WIDENINGS):
        edge = curve.edge()
        end = curve.scores[:4] if edge > 0 else curve.scores[-4:]
        if not edge or np.ptp(end) <= max(_FLAT * abs(end[0]), negligible * (edge < 0)):
            break
        last = curve.penalties[0 if edge > 0 else -1]
        bounds = sorted([last * 1.1**edge, last * 11.0**edge])
        curve = curve.joined(score(round_numbers(*bounds)))
    return curve


def search_down(score: Callable[[Sequence[float]], Curve], top: float, negligible: float) -> Curve:
    """For L1: from `top`, where all weights are 0, until the scores have turned or levelled.

    Weak penalties are the slow ones to fit, so none is tried without cause.
    """
    steps = np.arange(_MOST_DECADES * _STEPS_A_DECADE) / _STEPS_A_DECADE
    grid = [float(f"{_ROUNDED_UP * top * 10**-step:.3g}") for step in steps]
    curve, half = score(grid[:_STEPS_A_DECADE]), _STEPS_A_DECADE // 2
    for start in range(_STEPS_A_DECADE, len(grid), half):
        best, last = curve.winner(), curve.scores[-_STEPS_A_DECADE:]
        has_turned = not curve.scores[-1] <= curve.scores[best] + curve.standard_errors[best]
        is_level = np.ptp(last) <= max(_FLAT * abs(last[0]), negligible * (last[-1] < negligible))
        if is_level or (has_turned and best < start - half):
            break
        curve = curve.joined(score(grid[start : start + half]))
    return curve
