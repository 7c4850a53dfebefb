"""Rounds the knots and bounds that a model stores, so that none is the value of a single row."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

_SIGNIFICANT_DIGITS = 2  # of a bound, and of its distance from the other bound


def round_value(
    value: float, distance: float, direction: Literal[-1, 0, 1], is_private: Callable[[float], bool]
) -> float:
    """A round number within `distance` of `value`, for which `is_private` is false.

    It is below `value` if `direction` is -1, and above it if that is 1.
    """
    step = max(distance, 64 * math.ulp(value))
    exponent = math.floor(math.log10(step))
    scaled = value / 10.0**exponent
    multiple = direction * math.ceil(direction * scaled) if direction else round(scaled)
    # Tenths of a step, starting with the round number itself and the midpoint.
    offsets = [0, 5, 2, 8, 4, 6, 1, 9, 3, 7, 10]
    candidates = (float(f"{10 * multiple + (direction or 1) * n}e{exponent - 1}") for n in offsets)
    allowed = [number for number in candidates if direction * (number - value) >= 0]
    return next((number for number in allowed if not is_private(number)), allowed[-1])


def round_bounds(
    low: float, high: float, is_common: tuple[bool, bool] = (False, False)
) -> tuple[float, float]:
    """Bounds that enclose `low` and `high`. One that `is_common` to several rows is not moved."""

    def round_bound(value: float, direction: Literal[-1, 1]) -> float:
        if is_common[direction > 0] or value == 0 or low == high:
            return value
        distance = min(high - low, abs(value)) / 10 ** (_SIGNIFICANT_DIGITS - 1)
        return round_value(value, distance, direction, lambda number: number == value)

    return round_bound(low, -1), round_bound(high, 1)


def round_knots(knots: np.ndarray, private_values: np.ndarray) -> list[float]:
    """Rounds each of the sorted `knots` that is among the sorted `private_values`.

    The end knots move outwards, and no knot moves over a quarter of the way to its neighbour.
    """

    def is_private(number: float) -> bool:
        index = private_values.searchsorted(number)
        return bool(index < len(private_values) and private_values[index] == number)

    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    rounded = knots.tolist()
    for index, knot in enumerate(knots.tolist()):
        if len(knots) > 1 and is_private(knot):
            direction: Literal[-1, 0, 1] = -1 if index == 0 else 1 if index == len(knots) - 1 else 0
            distance = min(gaps[index], gaps[index + 1]) / 4
            rounded[index] = round_value(knot, distance, direction, is_private)
    return sorted(set(rounded))
