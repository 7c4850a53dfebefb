"""How far to go along a step: until the objective has fallen and its slope has eased (Wolfe).

An outlier puts a kink into the objective, far from where the Hessian was taken. Asking that the
slope ease lands on the kink, where the next Hessian can see it, and not somewhere before it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

ValuesAndSlopes = tuple[list[float], list[float]]  # each problem's objective, and its slope

_LEAST_FALL = 1e-4  # as a share of what the slope promises
_EASED = 0.9  # the share of the first slope that may be left
_GROWTH = 4.0
_KINK = 1000  # a slope of this many times the first
_MOST_TRIES = 60
# Relative to the objective: a change that its rounding hides, and a slope that is all rounding.
_LEVEL, _NO_SLOPE = 1e-11, 1e-22


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


class _Bracket:
    """One problem's search. The best length lies between `_short` and `_long`."""

    def __init__(self, value: float, slope: float) -> None:
        self._start = self._short = _Trial(0.0, value, slope)
        self._long: _Trial | None = None
        self.length, self.is_settled = 1.0, False

    def judge(self, value: float, slope: float, tries: int) -> bool:
        """Whether the length just tried is final. If not, `length` is the next to try."""
        if self.is_settled:
            return True
        start, trial = self._start, _Trial(self.length, value, slope)
        # Near the optimum the fall is lost in rounding, but the slope still tells.
        fell = value - start.value <= _LEAST_FALL * trial.length * start.slope or slope <= 0
        fell |= self._is_level(trial) and slope <= -_EASED * start.slope
        is_noise = self._is_level(trial) and -start.slope <= _NO_SLOPE * start.value
        if is_noise or (fell and slope >= _EASED * start.slope):
            self.is_settled = True
            return True
        if fell:
            self._short = trial
        else:
            self._long = trial
        is_flat = tries > 2 and self._is_flat()
        self.is_settled = is_flat or tries >= _MOST_TRIES or start.slope >= 0
        self.length = self._short.length if self.is_settled else self._next_length(tries)
        return self.length == trial.length

    def _is_flat(self) -> bool:
        """A level long end is noise, unless a slope shows a kink that the values cannot."""
        start, long = self._start, self._long
        if long is None or not self._is_level(long):
            return False
        return -start.slope <= _LEVEL * start.value and long.slope < -_KINK * start.slope

    def _is_level(self, trial: _Trial) -> bool:
        return abs(trial.value - self._start.value) <= _LEVEL * self._start.value

    def _next_length(self, tries: int) -> float:
        """In turn the bottom of a parabola, and the kink where the two ends' tangents meet."""
        short, long = self._short, self._long
        if long is None:
            return _GROWTH * short.length
        width = long.length - short.length
        if self._is_level(long):
            return short.length + width / 2
        above_tangent = long.value - short.value - short.slope * width
        if not (0 < above_tangent < math.inf and width):
            return short.length + width / _GROWTH
        if tries % 2:
            share = min(max(-short.slope * width / (2 * above_tangent), 0.02), 0.6)
        else:
            share = 1 - above_tangent / max((long.slope - short.slope) * width, above_tangent)
        return short.length + width * (share if 0 < share < 1 else 0.5)


def search_line(
    evaluate: Callable[[list[float] | None], ValuesAndSlopes], start: ValuesAndSlopes
) -> int:
    """Call `evaluate` until every problem's step length is accepted, and return the call count.

    `evaluate` takes each problem's length, or None for the full step. Its last call is at the
    accepted lengths. `start` is its result at length 0.
    """
    brackets = [_Bracket(value, slope) for value, slope in zip(*start, strict=True)]
    lengths, evaluation_count = None, 0
    while True:
        evaluation_count += 1
        trials = zip(brackets, *evaluate(lengths), strict=True)
        are_final = [
            bracket.judge(value, slope, evaluation_count) for bracket, value, slope in trials
        ]
        if all(are_final):
            return evaluation_count
        lengths = [bracket.length for bracket in brackets]
