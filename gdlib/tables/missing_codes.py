"""Detects special codes: numbers such as -999 that are labels rather than measurements."""

import re
from collections.abc import Iterable
from itertools import pairwise, product
from statistics import median

import numpy as np

from gdlib.console import quoted
from gdlib.errors import GdlibError
from gdlib.tables.survey import ENDS

_NINES = re.compile(r"-9+(\.9+)?|9+9[6-9]?(\.9+)?|-?(7{3,}|8{3,})")
_SURVEY_CODE = re.compile(r"[7-9]|77|88|9[6-9]")
_MAX_CODES = ENDS - 2  # at each end, so that the counts still show where the other values stop
_CUTS = sorted(product(range(_MAX_CODES + 1), repeat=2), key=sum, reverse=True)
# A code's smallest distance from the other values, in their range and in their median step.
_FAR_RANGES, _FAR_STEPS = 3, 20
_LOW_RANGES, _LOW_STEPS = 0.5, 5  # -99 or less is seldom a measurement, so it needs less
_LOW = -99
_ISOLATED_STEPS = 3  # for a feature, in the largest step between the nearest other values
_MIN_OTHER_VALUES, _MIN_OTHER_TARGET_VALUES = 2, 5


def match_code(values: np.ndarray, code: float) -> np.ndarray:
    """Also matches the code as a float32 column stores it."""
    with np.errstate(over="ignore"):
        return (values == code) | (values == float(np.float32(code)))


def mask_codes(values: np.ndarray, codes: Iterable[float]) -> np.ndarray:
    for code in codes:
        values = np.where(match_code(values, code), np.nan, values)
    return values


def could_be_code(value: float) -> bool:
    text = f"{(value := _remove_float32_error(value)):.15g}"
    is_negative_integer = value < 0 and value.is_integer()
    return is_negative_integer or bool(_NINES.fullmatch(text) or _SURVEY_CODE.fullmatch(text))


def detect_codes(counts: dict[float, int], min_count: int | None = None) -> list[float]:
    """Values that recur, apart from all the others. `counts` are of the extremes, in rising order.

    `min_count` is given for a feature. A code with that many rows only gains a coefficient, so it
    needs less evidence than one that makes a row's value, or its target, missing.
    """
    values, is_target = list(counts), min_count is None
    if max(counts.values(), default=0) < 2:
        return []
    for low, high in _CUTS:
        if len(values) - low - high >= (
            _MIN_OTHER_TARGET_VALUES if is_target else _MIN_OTHER_VALUES
        ):
            others = values[low : len(values) - high]
            candidates = values[:low] + values[len(values) - high :]
            ends = values[low:ENDS], values[-ENDS : len(values) - high]
            nearest = ends if len(values) == 2 * ENDS else (others, others)
            codes = {_remove_float32_error(value): counts[value] for value in candidates}
            if max(codes.values(), default=0) > 1 and all(
                _is_distant(code, others)
                or (count >= (min_count or np.inf) and _is_isolated(code, *nearest))
                for code, count in codes.items()
            ):
                return list(codes)
    return []


def check_target_codes(codes: list[float], target: str, label: str) -> None:
    """Dropping a row, or training on a placeholder, changes every result; so neither is assumed."""
    if codes:
        texts = [f"{code:.15g}" for code in codes]
        raise GdlibError(
            f"{label}: the target {quoted(target)} is often {' or '.join(texts)}, far from its "
            f"other values. If that marks a missing target, add it to `missing` (--missing "
            f"{texts[0]}) to drop those rows. If it is a real value, set `missing_codes` to none."
        )


def _remove_float32_error(value: float) -> float:
    """-99.9 for -99.90000153."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return float(str(single)) if float(single) == value and not value.is_integer() else value


def _is_distant(value: float, others: list[float]) -> bool:
    is_nines, is_below = bool(_NINES.fullmatch(f"{value:.15g}")), value < min(others[0], 0)
    if not (is_nines or (is_below and value.is_integer())):
        return False
    gap, span = max(others[0] - value, value - others[-1]), others[-1] - others[0]
    step = median(after - before for before, after in pairwise(others))
    if is_below and others[0] >= 0 and (is_nines or (value <= _LOW and gap > _LOW_STEPS * step)):
        return True
    if is_below and is_nines and value <= _LOW:
        return gap > _LOW_RANGES * span and gap > _LOW_STEPS * step
    return gap > _FAR_RANGES * span and gap > _FAR_STEPS * step


def _is_isolated(value: float, lowest: list[float], highest: list[float]) -> bool:
    """A negative whole number among values of 0 or more, or a survey's 9 or 99 above them."""
    if value < 0 <= lowest[0] and value.is_integer():
        gap, nearest = -value, lowest
    elif value > max(highest[-1], 0) and could_be_code(value):
        gap, nearest = value - highest[-1], highest
    else:
        return False
    return gap > _ISOLATED_STEPS * max(after - before for before, after in pairwise(nearest))
