"""The expected log-likelihood of any number of rows, at every kappa, from three histograms.

Up to terms free of kappa, a row adds  lgamma(y + kappa) - lgamma(kappa) - y log(kappa)
- (y + kappa) log(1 + exp(eta) / kappa).  The first part needs only y, and the second is linear in
y. Values are spread over four bins with cubic weights, so the error is of fourth order.
"""

import math

import numpy as np

from onlinebayes.engines.streaming.sites import LARGEST_ETA
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel

_PER_UNIT = 32
_ZERO = int(LARGEST_ETA) * _PER_UNIT + 2
_EXACT = 256  # whole counts below this have bins of their own, below those of log y >= -30
BINS = 2 * _ZERO + 1
ETA, ETA_BY_Y, Y = range(3)


def empty() -> Floats:
    return np.zeros((3, BINS))


@inline
def _cubic(x: float, variance: float) -> tuple[int, float, float, float, float]:
    """The first of four bins, and their weights, which match three moments of N(x, variance)."""
    place = x * _PER_UNIT + _ZERO
    first = int(place)
    t, spread = place - first, variance * _PER_UNIT**2
    square, cube = t * t + spread, t * (t * t + 3 * spread)
    return (
        first - 1,
        (3 * square - cube - 2 * t) / 6,
        1 + (cube - t) / 2 - square,
        t + (square - cube) / 2,
        (cube - t) / 6,
    )


@inline
def _deposit(line: Floats, cubic: tuple[int, float, float, float, float], weight: float) -> None:
    first, a, b, c, d = cubic
    line[np.uint64(first)] += weight * a
    line[np.uint64(first + 1)] += weight * b
    line[np.uint64(first + 2)] += weight * c
    line[np.uint64(first + 3)] += weight * d


@inline
def add_eta(histograms: Floats, eta: float, variance: float, y: float, weight: float) -> None:
    cubic = _cubic(eta if abs(eta) <= LARGEST_ETA else 0.0, variance)
    _deposit(histograms[ETA], cubic, weight)
    _deposit(histograms[ETA_BY_Y], cubic, weight * y)


@inline
def add_count(histograms: Floats, y: float, weight: float) -> None:
    if y < _EXACT and y == int(y):
        histograms[Y, int(y)] += weight
    else:
        _deposit(histograms[Y], _cubic(max(math.log(y), -30.0), 0.0), weight)


@inline
def _rising(y: float, kappa: float) -> float:
    """lgamma(y + kappa) - lgamma(kappa) - y log(kappa), with no cancellation at large kappa."""
    if kappa < 50:
        return math.lgamma(y + kappa) - math.lgamma(kappa) - y * math.log(kappa)
    return (y + kappa - 0.5) * math.log1p(y / kappa) - y - y / (12 * kappa * (y + kappa))


@kernel
def add_log_likelihood(histograms: Floats, kappas: Floats, out: Floats) -> None:
    for place in range(BINS):
        rows, counts, ys = histograms[ETA, place], histograms[ETA_BY_Y, place], histograms[Y, place]
        if rows or counts or ys:
            value = math.exp((place - _ZERO) / _PER_UNIT)
            for k in range(len(kappas)):
                if rows or counts:
                    out[k] -= (counts + kappas[k] * rows) * math.log1p(value / kappas[k])
                if ys:
                    out[k] += ys * _rising(float(place) if place < _EXACT else value, kappas[k])
