"""The functions of `losses/elementwise.py` for single numbers, in compiled loops.

Calls into libm stop a loop from using vector instructions; these polynomials do not.
They are right to about 1e-14, relative.
"""

import math

import numpy as np

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(27, 0, -2))
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD


def exp_negative(x: float) -> float:
    """exp(x) for x <= 0, as 2^k exp(r) with |r| <= log(2) / 2."""
    x = -700.0 if x < -700.0 else x
    halvings = np.int32(0.5 - x * 1.4426950408889634)
    rest = x + halvings * 0.6931471805599453
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return series * np.int64((1023 - np.int64(halvings)) << 52).view(np.float64)


def log1p_unit(x: float) -> float:
    """log(1 + x) for -1/2 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    square = ratio * ratio
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * square + coefficient
    return series * ratio


def exp(x: float) -> float:
    small = exp_negative(-abs(x))
    return small if x < 0 else 1 / small


def log(x: float) -> float:
    """As k log(2) + log(m), with m within a factor of sqrt(2) of 1."""
    bits = np.float64(x).view(np.int64)
    doublings = (bits - _BITS_OF_ROOT_HALF) >> 52
    rest = np.int64(bits - (doublings << 52)).view(np.float64)
    found = np.int32(doublings) * 0.6931471805599453 + log1p_unit(rest - 1.0)
    return found if 0 < x < math.inf else math.nan


def softplus(x: float) -> float:
    return (0.0 if x < 0 else x) + log1p_unit(exp_negative(-abs(x)))


def sigmoid(x: float) -> float:
    small = exp_negative(-abs(x))
    return (small if x < 0 else 1.0) / (1 + small)


def ones_like(x: float) -> float:
    return 1.0
