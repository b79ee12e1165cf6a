"""Probabilities and moments of a new count, averaged over its three jointly normal predictors.

Log kappa is summed by Gauss-Hermite. Given it, the log mean is summed over panels that are
narrowest where the count's own probability peaks. Given both, the zeros' logit is still normal.
"""

import math

import numpy as np

from onlinebayes.families.compound.censoring import log_tails
from onlinebayes.families.compound.dispersed import log_probability
from onlinebayes.families.compound.family import HURDLE, NO_EXTRA_ZEROS, Form, of_counting, shape_of
from onlinebayes.families.compound.large_counts import upper_tail
from onlinebayes.families.compound.zero_inflation import softplus
from onlinebayes.families.family import bounded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, leaf
from onlinebayes.numerics.quadrature import POINTS, SHARES
from onlinebayes.numerics.special import LOG_TWO_PI

# Each gives two numbers: P(count = y) twice; P(count < y) and P(count >= y); E count and E count².
PROBABILITY, TAILS, MOMENTS = range(3)

_ONE_SERVES, _THREE_SERVE, _SEVEN_SERVE = 1e-7, 2e-3, 0.1  # the variances for so many points
_PANEL_POINTS, _PANEL_SHARES = np.polynomial.legendre.leggauss(6)
_PANEL = 2.0  # its length, in the widths of the narrowest thing within it
_REACH = 6.0  # sds of the log mean, past which lies 1e-9 of its law

# Seven Hermite points serve, or three, while the log probability changes by less over one sd.
_SMOOTH, _VERY_SMOOTH = 0.4, 0.1

# A count's probability that is so narrow in the log mean is nearly normal, and soon ends.
_NARROW = 0.05
_NARROW_REACH = 7.9  # of its widths
_NEARLY_APART = 0.005  # a logit that moves less over one sd of the log mean is taken as linear
_UNFELT = 25.0  # a probability whose logarithm is so far below another's adds nothing to it
_MOST_NEWTON_STEPS = 200  # they are cut to their logarithms, so far tails take many
_MOST_PANELS = 400  # on each side


@inline
def hermite_rule(variance: float) -> tuple[int, int]:
    """A range of `POINTS` that averages a smooth function of a log scale to about 1e-6."""
    if variance <= _THREE_SERVE:
        return (0, 1) if variance <= _ONE_SERVES else (1, 4)
    return (4, 11) if variance <= _SEVEN_SERVE else (11, 26)


@leaf
def zero_shares(form: Form, logit: float, variance: float) -> tuple[float, float]:
    """The probabilities that the zeros' part gives a zero, and that it does not."""
    if form[1] == NO_EXTRA_ZEROS:
        return 0.0, 1.0
    start, stop = hermite_rule(variance)
    sd = math.sqrt(max(variance, 0.0))
    side = -1.0 if logit > 0 else 1.0  # the smaller share is summed, and so keeps its digits
    smaller = 0.0
    for j in range(start, stop):
        smaller += SHARES[j] * softplus(side * logit + sd * POINTS[j], False)[1]
    return (1 - smaller, smaller) if logit > 0 else (smaller, 1 - smaller)


@leaf
def _given_predictors(
    form: Form, what: int, y: float, eta: float, log_kappa: float, shares: tuple[float, float]
) -> tuple[float, float, float]:
    """A log scale, and the two numbers over its exponent."""
    zero, counted = shares
    eta = bounded(eta)
    shape = shape_of(form, eta, log_kappa)
    left_out = 0.0
    if form[1] == HURDLE:
        log_zero = log_probability(0.0, eta, shape)
        left_out = math.exp(log_zero)
        counted /= -math.expm1(log_zero)
    if what == MOMENTS:
        mean = math.exp(eta)
        return 0.0, counted * mean, counted * mean * (1 + mean + mean / shape)
    if what == TAILS:
        below, above = log_tails(y, eta, shape)
        upper = counted * math.exp(above)
        if left_out > 0.5:  # where the difference below would lose its digits
            return 0.0, max(1 - upper, zero), upper
        return 0.0, zero + counted * max(math.exp(below) - left_out, 0.0), upper
    if not y and form[1] != NO_EXTRA_ZEROS:
        own = 0.0 if form[1] == HURDLE else math.exp(log_probability(y, eta, shape))
        return 0.0, zero + counted * own, 0.0
    return log_probability(y, eta, shape), counted, 0.0


@leaf
def _peak(form: Form, y: float, log_kappa: float, m: float, v: float) -> tuple[float, float, float]:
    """Where P(count = y) times the log mean's density peaks, and its width there.

    Last, about how much its logarithm changes over one sd of the log mean.
    """
    at = m
    width = change = 0.0
    for attempt in range(_MOST_NEWTON_STEPS):
        found = of_counting((form[0], 0 * form[1]), y, y < 0, at, log_kappa, y < 0)
        curvature = abs(found.mm)
        if not attempt:
            change = math.sqrt(v * (found.m**2 + curvature + 1))
            if change < _SMOOTH:
                break
        step = (found.m - (at - m) / v) / (curvature + 1 / v)
        at += math.copysign(math.log1p(abs(step)), step)
        width = 1 / math.sqrt(curvature + 1 / v + 1)
        if not abs(step) > width / 3:
            break
    return at, width, change


@leaf
def _only_zeros_below(form: Form, y: float, log_kappa: float, eta: float, logit: float) -> bool:
    """Whether, from this log mean up, a count below y is as good as always from the zeros' part."""
    if form[1] == NO_EXTRA_ZEROS or not eta > math.log(y) + 1:
        return False
    eta = bounded(eta)
    return log_tails(y, eta, shape_of(form, eta, log_kappa))[0] < min(logit, 0.0) - _UNFELT


@inline
def _added(
    total: tuple[float, float, float], log_weight: float, more: tuple[float, float, float]
) -> tuple[float, float, float]:
    scale = log_weight + more[0]
    if scale > total[0]:
        shrink = math.exp(total[0] - scale)
        return scale, shrink * total[1] + more[1], shrink * total[2] + more[2]
    shrink = math.exp(scale - total[0])
    return total[0], total[1] + shrink * more[1], total[2] + shrink * more[2]


@leaf
def _over_log_mean(
    form: Form,
    what: int,
    y: float,
    log_kappa: float,
    eta: tuple[float, float],
    logit: tuple[float, float, float],
) -> tuple[float, float, float]:
    """`eta` is a mean and a variance. `logit` is a mean, a slope on eta, and the variance left."""
    m, v = eta
    sd = math.sqrt(v)
    if what == TAILS and abs(logit[1]) * sd < _NEARLY_APART:
        upper, shift = upper_tail(form, y, log_kappa, m, v)
        if upper:
            upper *= zero_shares(form, logit[0] + logit[1] * shift, logit[2])[1]
            return 0.0, 1 - upper, upper
    total = -1e300, 0.0, 0.0
    centre = m + 2 * v
    width = min(sd, 1.0)
    change = 2 * sd
    is_flat = what == TAILS and change < _SMOOTH
    is_flat = is_flat and _only_zeros_below(form, y, log_kappa, m - _REACH * sd, logit[0])
    if what != MOMENTS and not is_flat:
        centre, width, change = _peak(form, y, log_kappa, m, v)
    if change < _SMOOTH:
        is_very_smooth = max(change, abs(logit[1]) * sd) < _VERY_SMOOTH
        start, stop = hermite_rule(_THREE_SERVE if is_very_smooth else _SEVEN_SERVE)
        for j in range(start, stop):
            shift = sd * POINTS[j]
            shares = zero_shares(form, logit[0] + logit[1] * shift, logit[2])
            found = _given_predictors(form, what, y, m + shift, log_kappa, shares)
            total = _added(total, math.log(SHARES[j]), found)
        return total
    for side in (-1.0, 1.0):
        reach = max(side * (m - centre), 0.0) + _REACH * sd
        done = 0.0
        for panel in range(_MOST_PANELS):
            longest = max(_PANEL * min(sd, 1.0), (reach - done) / (_MOST_PANELS - panel) * 2)
            half = min(max(_PANEL * width, done / 2), longest) / 2
            if width < _NARROW and done > _NARROW_REACH * width and what != MOMENTS:
                if what == PROBABILITY:
                    break
                half = longest / 2
            for j in range(len(_PANEL_POINTS)):
                shift = centre - m + side * (done + half * (1 + _PANEL_POINTS[j]))
                shares = zero_shares(form, logit[0] + logit[1] * shift, logit[2])
                found = _given_predictors(form, what, y, m + shift, log_kappa, shares)
                log_weight = math.log(half * _PANEL_SHARES[j] / sd) - LOG_TWO_PI / 2
                total = _added(total, log_weight - shift * shift / (2 * v), found)
            done += 2 * half
            if not done < reach:
                break
    return total


@leaf
def integrate(form: Form, what: int, y: float, mean: Floats, cov: Floats) -> tuple[float, float]:
    """The logarithms of the two numbers."""
    if not (cov[0, 0] or cov[1, 1]):  # as for one draw of the parameters
        shares = zero_shares(form, mean[2], cov[2, 2])
        scale, first, second = _given_predictors(form, what, y, mean[0], mean[1], shares)
        return scale + np.log(first), scale + np.log(second)
    sd = math.sqrt(max(cov[1, 1], 1e-300))
    eta_pull = cov[0, 1] / sd
    logit_pull = cov[1, 2] / sd
    v = max(cov[0, 0] - eta_pull**2, 1e-12 * cov[0, 0], 1e-30)
    slope = (cov[0, 2] - eta_pull * logit_pull) / v
    left = cov[2, 2] - logit_pull**2 - slope * slope * v
    # A count's probability may be far narrower than a unit of the log mean.
    start, stop = hermite_rule(10 * max(cov[1, 1], eta_pull**2))
    total = -1e300, 0.0, 0.0
    for j in range(start, stop):
        point = POINTS[j]
        eta = mean[0] + eta_pull * point, v
        logit = mean[2] + logit_pull * point, slope, left
        found = _over_log_mean(form, what, y, mean[1] + sd * point, eta, logit)
        total = _added(total, math.log(SHARES[j]), found)
    return total[0] + np.log(total[1]), total[0] + np.log(total[2])
