"""A negative binomial count, as a function of both its log mean and its log shape."""

import math

from onlinebayes.families.compound.taylor import Taylor, of_count
from onlinebayes.families.counts.integrals import log_fall, log_peak
from onlinebayes.numerics.jit import inline, leaf

POISSON_SHAPE = 1e40
"""It adds less than a rounding error to any count's variance."""

_FEW_TERMS = 12.0  # up to this count, a plain sum is quicker than the series
_SERIES_FROM = 8.0  # from here the series of the digamma function is right to 1e-11


@inline
def log_probability(y: float, eta: float, shape: float) -> float:
    if not y:
        return log_fall(0.0, shape, eta)
    log_y = math.log(y)
    return log_peak(y, shape) + log_fall(y, shape, eta - log_y) - log_y


@leaf
def count(y: float, eta: float, shape: float, valued: bool) -> Taylor:
    """Of log P(count = y), with k for the log shape. Unless `valued`, only a zero has its value."""
    mean = math.exp(eta)
    if shape >= POISSON_SHAPE:
        value = log_probability(y, eta, shape) if valued and y else -mean
        return of_count(value, y - mean, 0.0, -mean, 0.0, 0.0)
    inverse = 1 / (mean + shape)
    p = mean * inverse
    q = shape * inverse
    log_zero = -shape * math.log1p(mean / shape)
    digammas, trigammas = _polygamma_rises(shape, y)
    slope = (y - mean) * q
    in_shape = shape * digammas + log_zero - slope
    twice_in_shape = in_shape + shape * (shape * trigammas + p) + slope * q
    value = log_probability(y, eta, shape) if valued and y else log_zero
    return of_count(value, slope, in_shape, -(y + shape) * p * q, slope * p, twice_in_shape)


@inline
def _polygamma_rises(x: float, y: float) -> tuple[float, float]:
    """How much the digamma and the trigamma functions rise from x to x + y."""
    first = second = 0.0
    if y <= _FEW_TERMS and y == int(y):
        for j in range(int(y)):
            inverse = 1 / (x + j)
            first += inverse
            second -= inverse * inverse
        return first, second
    while x < _SERIES_FROM:
        near = 1 / x
        far = 1 / (x + y)
        first += near - far
        second -= near * near - far * far
        x += 1
    near = 1 / x
    far = 1 / (x + y)
    gap = y * near * far
    first += math.log1p(y * near) + gap / 2 + _digamma_tail(near) - _digamma_tail(far)
    return first, second - gap + _trigamma_tail(far) - _trigamma_tail(near)


@inline
def _digamma_tail(inverse: float) -> float:
    s = inverse * inverse
    return s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))


@inline
def _trigamma_tail(inverse: float) -> float:
    s = inverse * inverse
    return s * (1 / 2 + inverse * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s / 30))))
