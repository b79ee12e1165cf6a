"""A count that is only known to be at least y."""

import math

from onlinebayes.families.compound.dispersed import POISSON_SHAPE, count, log_probability
from onlinebayes.families.compound.taylor import Taylor, of_count
from onlinebayes.families.counts.integrals import continued_fraction, log_fall
from onlinebayes.numerics.jit import leaf

_NUDGE = 2e-3  # of the log shape: its differences then lose 1e-7, to rounding and to curvature

# The continued fraction is slow within so many sds of a large count, if the shape is large too.
# There a saddlepoint approximation is right to 1e-7.
_NEARLY_NORMAL = 2000.0
_BULK = 6.0
_AT_THE_SADDLE = 1e-4  # nearer in the log mean, its correction would be lost in rounding


@leaf
def _normal_score(y: float, eta: float, shape: float, slope: float) -> float:
    """Of P(count >= y): Barndorff-Nielsen's r*. `slope` is that of log P(count = y) in eta."""
    distance = eta - math.log(y)
    root = math.copysign(math.sqrt(max(-2 * log_fall(y, shape, distance), 0.0)), distance)
    width = math.sqrt(1 / y + 1 / shape)
    if abs(distance) < _AT_THE_SADDLE:
        return root + width * (shape - y) / (shape + y) / 3
    return root + math.log(-slope * width / root) / root


@leaf
def log_tails(y: float, eta: float, shape: float) -> tuple[float, float]:
    """log P(count < y) and log P(count >= y), for a positive y."""
    mean = math.exp(eta)
    share = 1 / (shape + mean)
    slope = shape * share * (y - mean)
    if min(y, shape) > _NEARLY_NORMAL:
        score = _normal_score(y, eta, shape, slope)
        if abs(score) < _BULK:
            upper = 0.5 * math.erfc(-score / math.sqrt(2))
            return math.log(0.5 * math.erfc(score / math.sqrt(2))), math.log(upper)
    is_upper = mean * (shape + 1) < shape * (y + 1)
    if is_upper:
        ratio = continued_fraction(y, shape, mean * share, slope)
    else:
        ratio = continued_fraction(shape, y, shape * share, -slope)
    near = min(log_probability(y, eta, shape) + math.log(y * ratio), -1e-300)
    far = math.log(-math.expm1(near))
    return (far, near) if is_upper else (near, far)


@leaf
def at_least(y: float, eta: float, shape: float) -> Taylor:
    """Of log P(count >= y), whose slope in eta is the hazard y P(count = y) / P(count >= y).

    Its derivatives in the log shape have no closed form, and are taken by differences.
    """
    exactly = count(y, eta, shape, y > 0)
    value = log_tails(y, eta, shape)[1]
    hazard = y * math.exp(exactly.value - value)
    k = kk = 0.0
    if shape < POISSON_SHAPE:
        above = log_tails(y, eta, shape * math.exp(_NUDGE))[1] - value
        below = log_tails(y, eta, shape * math.exp(-_NUDGE))[1] - value
        k = (above - below) / (2 * _NUDGE)
        kk = (above + below) / _NUDGE**2
    mm = min(hazard * (exactly.m - hazard), 0.0)  # it is concave, but for rounding
    return of_count(value, hazard, k, mm, hazard * (exactly.k - k), kk)
