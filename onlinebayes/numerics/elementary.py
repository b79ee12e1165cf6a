"""Exponentials and logarithms in plain arithmetic, so that a loop of them is vectorised.

They are right to about 1e-13 of their values. Arguments must be finite.
"""

import math

import numpy as np

from onlinebayes.numerics.jit import inline

_LOG_TWO = math.log(2)
_LARGEST_POWER = 700.0  # its exponential is finite
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_ROOT_OF_A_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))  # as bits


@inline
def exp(x: float) -> float:
    scale, excess = _exponential(x)
    return scale + scale * excess


@inline
def expm1(x: float) -> float:
    scale, excess = _exponential(x)
    return excess if scale == 1 else scale * (1 + excess) - 1


@inline
def _exponential(x: float) -> tuple[float, float]:
    """exp(x) as a power of two, times one plus an excess."""
    x = min(max(x, -_LARGEST_POWER), _LARGEST_POWER)
    doublings = np.rint(x / _LOG_TWO)
    f = x - doublings * _LOG_TWO
    tail = 1 / 720 + f * (1 / 5040 + f * (1 / 40320 + f * (1 / 362880 + f / 3628800)))
    excess = f * (1 + f * (1 / 2 + f * (1 / 6 + f * (1 / 24 + f * (1 / 120 + f * tail)))))
    bits = np.int64(np.int32(doublings + _EXPONENT_BIAS)) << _MANTISSA_BITS
    return np.int64(bits).view(np.float64), excess


@inline
def log(x: float) -> float:
    return _logarithm(x, x - 1)


@inline
def log1p(x: float) -> float:
    return _logarithm(1 + x, x)


@inline
def _logarithm(x: float, less_one: float) -> float:
    """By the series of atanh, once x is halved or doubled to lie near one."""
    bits = np.float64(x).view(np.int64)
    doublings = (bits - _ROOT_OF_A_HALF) >> _MANTISSA_BITS
    near_one = np.int64(bits - (doublings << _MANTISSA_BITS)).view(np.float64)
    excess = near_one - 1 if doublings else less_one
    t = excess / (2 + excess)
    s = t * t
    tail = 1 / 9 + s * (1 / 11 + s * (1 / 13 + s / 15))
    series = 2 * t * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * tail))))
    return np.int32(doublings) * _LOG_TWO + series
