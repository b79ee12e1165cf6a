"""The expected log-likelihood of any number of rows, at every kappa, from histograms.

Up to terms free of kappa, a row adds

    lgamma(y + kappa) - lgamma(kappa) - lgamma(y + 1)
    - kappa log(1 + mean / kappa) - y log(1 + kappa / mean).

The first line needs a histogram of log y, and the second needs two of eta, one of them weighted by
y. Each term grows only as the smaller of y and kappa. Values are spread over four bins with cubic
weights, so the error is about 2e-8 of that.

That would swamp the misfit of a large count that is closely fitted. Such a row is kept apart, as a
perfect fit and a misfit, in which no large terms cancel.
"""

import math

import numpy as np

from onlinebayes.families.family import LARGEST_ETA, bounded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel, leaf, leaf_kernel
from onlinebayes.numerics.quadrature import POINTS, SHARES, rule_for
from onlinebayes.numerics.special import stirling_error

_PER_UNIT = 32
_ZERO = int(LARGEST_ETA) * _PER_UNIT + 2
BINS = 2 * _ZERO + 1
ETA, ETA_BY_Y, Y, CLOSE = range(4)
"""`CLOSE` has only positive values, so its perfect fits stand above zero and its misfits below."""

_EXACT = 256  # whole counts below this have bins of their own, below those of any log y
_LEAST_LOG = -30.0
_LARGE = 4096.0  # from here on, the bins' error can rival a closely fitted row's own misfit
_CLOSE = 0.05**2  # a mean squared residual of log y, up to which a row is closely fitted
_STIRLING_FROM = 50.0  # below it, the log gammas are small enough to subtract

Cubic = tuple[int, float, float, float, float]


def empty() -> Floats:
    return np.zeros((CLOSE + 1, BINS))


@inline
def _cubic(x: float, variance: float) -> Cubic:
    """The first of four bins, and their weights, which match three moments of N(x, variance)."""
    place = x * _PER_UNIT + _ZERO
    first = int(place)
    t = place - first
    spread = variance * _PER_UNIT**2
    square = t * t + spread
    cube = t * (t * t + 3 * spread)
    return (
        first - 1,
        (3 * square - cube - 2 * t) / 6,
        1 + (cube - t) / 2 - square,
        t + (square - cube) / 2,
        (cube - t) / 6,
    )


@inline
def _deposit(line: Floats, cubic: Cubic, weight: float) -> None:
    first, a, b, c, d = cubic
    line[np.uint64(first)] += weight * a
    line[np.uint64(first + 1)] += weight * b
    line[np.uint64(first + 2)] += weight * c
    line[np.uint64(first + 3)] += weight * d


@inline
def add_row(histograms: Floats, y: float, m: float, v: float, weight: float) -> None:
    """A row whose eta is N(m, v)."""
    if y < _EXACT and y == int(y):
        histograms[Y, int(y)] += weight
    else:
        log_y = max(math.log(y), _LEAST_LOG)
        if y >= _LARGE and (m - log_y) ** 2 + v < _CLOSE:
            _add_close_row(histograms, log_y, m - log_y, v, weight)
            return
        _deposit(histograms[Y], _cubic(log_y, 0.0), weight)
    start, stop, sd, left = rule_for(v)
    for j in range(start, stop):
        eta = bounded(m + sd * POINTS[j])
        cubic = _cubic(eta if eta == eta else 0.0, left)
        _deposit(histograms[ETA], cubic, weight * SHARES[j])
        _deposit(histograms[ETA_BY_Y], cubic, weight * SHARES[j] * y)


@leaf
def _add_close_row(histograms: Floats, log_y: float, gap: float, v: float, weight: float) -> None:
    """The misfit is the integral, from log y to eta, of 1 - y / mean.

    The likelihood weighs that by mean * kappa / (mean + kappa), which is taken at its centre.
    """
    _deposit(histograms[CLOSE], _cubic(log_y, 0.0), weight)
    misfit = weight * (gap + math.expm1(v / 2 - gap))
    centre = log_y + 2 / 3 * gap * (gap * gap + 3 * v) / (gap * gap + v + 1e-300)
    _deposit(histograms[CLOSE], _cubic(-centre, 0.0), misfit)


@kernel
def _add_close_rows(line: Floats, kappas: Floats, out: Floats) -> None:
    for place in range(BINS):
        if not line[place]:
            continue
        y = math.exp(abs(place - _ZERO) / _PER_UNIT)
        for k, kappa in enumerate(kappas):
            if place > _ZERO:
                out[k] += line[place] * (log_perfect_fit(y, kappa) - stirling_error(kappa))
            else:
                out[k] -= line[place] * y * kappa / (y + kappa)


@leaf
def log_perfect_fit(y: float, kappa: float) -> float:
    """The log density of a count at its mean, plus `stirling_error(kappa)` and terms in y."""
    return stirling_error(y + kappa) - 0.5 * math.log1p(y / kappa)


@inline
def _log_rising(large: float, small: float) -> float:
    """lgamma(large + small) - lgamma(large), with no cancellation."""
    if large < _STIRLING_FROM:
        return math.lgamma(large + small) - math.lgamma(large)
    stirling = (large + small - 0.5) * math.log1p(small / large) + small * (math.log(large) - 1)
    return stirling - small / (12 * large * (large + small))


def add_log_likelihood(histograms: Floats, kappas: Floats, out: Floats) -> None:
    if np.count_nonzero(histograms[CLOSE]):  # which is rare, so that most fits never compile this
        _add_close_rows(histograms[CLOSE], kappas, out)
    _add_other_rows(histograms, kappas, np.empty(len(kappas)), np.empty(len(kappas)), out)


@leaf_kernel
def _add_other_rows(
    histograms: Floats, kappas: Floats, log_kappas: Floats, log_gammas: Floats, out: Floats
) -> None:
    """`log_kappas` and `log_gammas` are room to work in."""
    for k in range(len(kappas)):
        log_kappas[k] = math.log(kappas[k])
        log_gammas[k] = math.lgamma(kappas[k])
    surplus = total = squares = 0.0
    for place in range(BINS):
        rows, counts, ys = histograms[ETA, place], histograms[ETA_BY_Y, place], histograms[Y, place]
        if not (rows or counts or ys):
            continue
        eta = (place - _ZERO) / _PER_UNIT
        mean = math.exp(eta)
        y = float(place) if place < _EXACT else mean
        surplus += ys * y - counts
        total += abs(ys) * y
        squares += abs(ys) * y * y
        for k in range(len(kappas) if rows or counts else 0):
            logit = eta - log_kappas[k]
            shared = math.log1p(min(mean, kappas[k]) / max(mean, kappas[k]))
            out[k] -= kappas[k] * rows * (shared + max(logit, 0.0))
            out[k] -= counts * (shared + max(-logit, 0.0))
        own = math.lgamma(y + 1) if ys else 0.0
        for k in range(len(kappas) if ys else 0):
            if y < kappas[k]:
                out[k] += ys * (_log_rising(kappas[k], y) - own)
            else:
                out[k] += ys * (_log_rising(y + 1, kappas[k] - 1) - log_gammas[k])
    # Where kappa exceeds the counts, both lines hold y log(kappa), and the two must cancel. But
    # the counts in the bins of log y add up to a little more or less than the counts themselves.
    for k in range(len(kappas) if squares > 0 else 0):
        out[k] -= surplus * math.log1p(kappas[k] * total / squares)
