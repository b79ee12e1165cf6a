"""Each row's density at its quantile, on which the intervals' widths rest.

A kernel estimate assumes nothing, but in the tail of a small table only a few rows are under the
kernel. So it is mixed with a *pooled* estimate, which takes the errors to have one shape and a
scale that varies, and so learns from the rows at every quantile. The mix turns to the kernel alone
as the rows under it grow many.
"""

import math
from statistics import NormalDist

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, smooth_loss
from onlinebayes.engines.quantile.target import QuantileTarget, count_rows, take_rows
from onlinebayes.numerics.arrays import Floats, Ints

_WIDENING = 0.76  # chosen by simulation, for coverage near 95% over a range of errors and designs
_MOST_WIDENING = 3.0  # at an extreme quantile, a wider kernel would reach into the bulk
_RESIDUAL_SIZE = 1.5  # in scales: the spread at which a bandwidth needs no more widening
_ROWS_ENOUGH = 60.0  # under the kernel, for each coefficient: an sd is then good to 13%
_WINDOW = 1.5  # the sd of the spacings' window in normal scores, times rows^(1/5)
_ORDER = 0.2  # a window narrows as the fifth root of the rows near it, as for any density
_MOST_SPACINGS = 200  # beyond so many, neighbours are taken together
_FEWEST_SPACINGS = 4  # with fewer there is no shape to fit
_SCORING_STEPS = 4  # of the spacings' regression, which starts close
_TILT_PRECISION = 4.0  # in spacings: holds the tilt near a normal law's while rows are few


def tail_widening(tau: float) -> float:
    """Near one at the median. In a tail the posterior's spreads understate the fit's error more."""
    normal = NormalDist()
    overconfidence = tau * (1.0 - tau) / normal.pdf(normal.inv_cdf(tau)) ** 2  # for normal errors
    return min(_WIDENING * math.sqrt(overconfidence), _MOST_WIDENING)


def kernel_densities(target: QuantileTarget, approximation: Approximation) -> tuple[Ints, Floats]:
    """The rows near the fit, and for each a kernel estimate of its density there.

    The posterior's own spreads are a bandwidth of order n^(−1/2), which is noisy. It is widened
    towards n^(−1/3), the best order for intervals (Hall and Sheather, 1988), but not for a row
    whose large spread shows that few others bear on it.
    """
    tau = target.tau
    factor = tail_widening(tau)
    information = count_rows(target) * tau * (1.0 - tau) / len(approximation.mean)
    widest = max(1.0, factor * information ** (1 / 6))
    rows = smooth_loss(approximation.residuals, widest * approximation.spreads, tau)[2]
    spreads = approximation.curvature.spreads(take_rows(target, rows))
    sizes = _RESIDUAL_SIZE * (1.0 if target.row_sizes is None else target.row_sizes[rows])
    widening = factor * np.cbrt(sizes * approximation.scale / (spreads + 1e-300))
    spreads *= np.clip(widening, 1.0, widest)
    near, densities = smooth_loss(approximation.residuals[rows], spreads, tau)[2:]
    return rows[near], densities


def pooled_share(leverage: Floats) -> Floats:
    """The pooled estimate's share of the mix, from the `leverage` of a row under the kernel."""
    return 1.0 - 1.0 / np.maximum(_ROWS_ENOUGH * leverage, 1.0)


def pooled_density(
    errors: Floats, weights: Floats, tau: float, at_zero: bool = False
) -> float | None:
    """The density of some standardised errors at their τ-quantile, or None if they cannot tell.

    Against normal scores, the quantile function's slope changes slowly, and for normal errors not
    at all. So a wide window of the errors' spacings serves, with a log-linear tilt through it.

    With `at_zero` the quantile is known to lie there, whatever the weights of a sample add up to.
    """
    from scipy.special import ndtri

    order = np.argsort(errors)
    weights = weights[order]
    shares = (weights.cumsum() - weights / 2) / weights.sum()
    normal = NormalDist()
    centre = normal.inv_cdf(tau)
    window = _WINDOW * (weights.sum() ** 2 / (weights @ weights)) ** -_ORDER
    window *= (normal.pdf(0.0) / normal.pdf(min(abs(centre), -ndtri(shares[0])))) ** _ORDER
    if at_zero:
        shares += tau - np.interp(0.0, errors[order], shares)
    edges = [normal.cdf(centre + side * 3.0 * window) for side in (-1, 1)]
    first, last = np.searchsorted(shares, edges)
    chosen = slice(first, last, max(-(-(last - first) // _MOST_SPACINGS), 1))
    scores = (ndtri(shares[chosen]) - centre) / window
    if len(scores) <= _FEWEST_SPACINGS:
        return None
    slopes = np.diff(errors[order[chosen]]) / (window * np.diff(scores) + 1e-300)
    middles = (scores[1:] + scores[:-1]) / 2
    slope = _tilted_mean(middles, slopes, np.exp(-0.5 * middles**2))
    return normal.pdf(centre) / slope if slope > 0 else None


def _tilted_mean(places: Floats, values: Floats, weights: Floats) -> float:
    """The value at zero of a gamma regression, with a logarithmic link, on `places`."""
    total = weights.sum()
    middle = weights @ places / total
    places = places - middle
    information = weights @ places**2 + _TILT_PRECISION
    tilt = 0.0
    level = weights @ values / total
    for _ in range(_SCORING_STEPS * (level > 0)):
        excess = values * np.exp(-tilt * places) / level - 1.0
        step = (weights @ (places * excess) - _TILT_PRECISION * tilt) / information
        tilt += min(max(step, -1.0), 1.0)
        level = weights @ (values * np.exp(-tilt * places)) / total
    return float(level * math.exp(-tilt * middle))
