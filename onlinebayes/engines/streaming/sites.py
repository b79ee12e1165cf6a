"""Sites: the quadratic in eta that stands in for one row's log-likelihood.

A site is given by its slope g and curvature w at m, where eta ~ N(m, v). With p = logistic(eta -
log kappa), the Gaussian rule has g = y - (y + kappa) E[p] and w = (y + kappa) E[p (1 - p)]. The
Polya-Gamma rule takes the curvature of its bound instead.
"""

import math
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel, leaf

WIDEST = 8.0
"""Sites never average over a larger variance than this."""

LARGEST_ETA = 40.0
_SERIES = 0.04  # up to this variance, a term in v is as good as quadrature
_RULES = [np.polynomial.hermite_e.hermegauss(size) for size in (1, 3, 7, 15)]
POINTS = np.concatenate([points for points, _ in _RULES])
SHARES = np.concatenate([weights / weights.sum() for _, weights in _RULES])


@inline
def quadrature(v: float) -> tuple[int, int, float, float]:
    """A range of `POINTS`, the sd that scales them, and the variance left around each."""
    if v <= _SERIES:
        return 0, 1, 0.0, v
    start, stop = (1, 4) if v <= 0.3 else (4, 11) if v <= 1.5 else (11, 26)
    return start, stop, math.sqrt(v), 0.0


@inline
def bounded(eta: float) -> float:
    return min(max(eta, -LARGEST_ETA), LARGEST_ETA)


@inline
def narrow_site(y: float, kappa: Any, mean: float, v: float) -> tuple[Any, Any]:
    """The Gaussian rule to first order in v, at mean = exp(m). `kappa` is a float or lanes."""
    inverse = 1 / (mean + kappa)
    p, q = mean * inverse, kappa * inverse
    w = (y + kappa) * p * q
    return y * q - kappa * p - 0.5 * v * w * (q - p), w * (1 + 0.5 * v * (1 - 6 * p * q))


@leaf
def site(y: float, kappa: float, m: float, v: float, polya: bool) -> tuple[float, float]:
    if polya:
        psi = m - math.log(kappa)
        c = max(math.sqrt(psi * psi + v), 1e-8)
        w = (y + kappa) * math.tanh(c / 2) / (2 * c)
        return (y - kappa) / 2 - w * psi, w
    start, stop, sd, left = quadrature(v)
    g = w = 0.0
    for j in range(start, stop):
        slope, curvature = narrow_site(y, kappa, math.exp(bounded(m + sd * POINTS[j])), left)
        g, w = g + SHARES[j] * slope, w + SHARES[j] * curvature
    return g, w


@leaf
def settled_site(
    y: float, kappa: float, m: float, v: float, weight: float, polya: bool
) -> tuple[float, float]:
    """A weighted row's site about its own posterior, given the prior N(m, v), as slope at m.

    One Newton step from m can overshoot by hundreds, so the steps are short and repeated.
    """
    at, narrow = min(max(m, -30.0), 30.0), min(v, 0.25)
    g = w = 0.0
    for _ in range(60):
        g, w = site(y, kappa, at, narrow, polya)
        g, w = weight * g, weight * w
        step = (m - at + v * g) / (1 + v * w)
        if abs(step) < 0.1:
            break
        narrow = min(v / (1 + v * w), 1.0)
        at += min(max(step, -1.5), 1.5)
    return g + w * (at - m), w


@kernel
def fill_sites(
    y: Floats, kappa: float, m: Floats, v: Floats, polya: bool, g: Floats, w: Floats
) -> None:
    for i in range(len(y)):
        if v[i] <= _SERIES and not polya:  # nearly always, and quicker without the call
            g[i], w[i] = narrow_site(y[i], kappa, math.exp(bounded(m[i])), v[i])
        else:
            g[i], w[i] = site(y[i], kappa, m[i], v[i], polya)
