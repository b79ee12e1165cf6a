"""One row's evidence where its log mean is normal and its other predictors are given.

It is summed by the trapezoid rule, and not expanded about a mode. The likelihood of a censored
count, or of a zero that may be an extra one, is a step between two plateaus, which no parabola
follows.
"""

import math

from onlinebayes.families.compound.family import INFLATED, Form, log_likelihood, of_counting
from onlinebayes.families.compound.taylor import Taylor, constant, plus
from onlinebayes.families.family import bounded
from onlinebayes.families.laplace import Evidence, Response
from onlinebayes.numerics.jit import inline, leaf
from onlinebayes.numerics.special import LOG_TWO_PI

RowLaw = tuple[Form, bool, float, float]
"""The form, whether the count is censored, log kappa and the logit of a zero."""

_LEAST_VARIANCE = 1e-6  # over a Poisson count's precision: nodes must differ by more than rounding
_MOST_NEWTON_STEPS = 200  # they are cut to their logarithms, so far tails take many
_SHORT_SQUARED_STEP = 0.1  # in widths: nodes need no better centre
_WIDEST_SPACING = 0.7  # at the centre: an exponential changes too much over more
_REACH = 5.0  # sds below its mean, where a prior no longer feels a step
_NEGLIGIBLE = 7.5  # a side ends at a node whose log weight is this far below the largest
_MOST_NODES = 100  # on each side
_GROWTH = 0.5  # of the log spacing from node to node, away from a step
_LEAST_STRETCH = 1.2  # a spacing that would grow by less stays even

_MOST_WIDENING = 4.0  # a row that curves upward may raise the variance by this factor
_MOST_SKEW = 2.0  # the curvature's relative slope has no bound where the curvature changes sign

# Of the weights; and of the likelihood's derivatives; each times 1, d and d² for a node at d.
_Sums = tuple[float, float, float, Taylor, Taylor, Taylor]


@leaf
def summed_evidence(
    y: float, law: RowLaw, weight: float, m: float, v: float, at: float
) -> tuple[Evidence, Response, Response]:
    """With its responses to log kappa and to the logit. The search for a peak starts from `at`."""
    form, censored, _, _ = law
    m = bounded(m)
    variance = max(v, _LEAST_VARIANCE / (1 + weight * y))
    centre, width = _sharpest(y, law, weight, m, variance, bounded(at))
    has_step = censored or (not y and form[1] == INFLATED)
    if has_step:
        centre = max(centre, m - _REACH * math.sqrt(variance))
    top, sums = _summed(y, law, weight, m, variance, centre, width, has_step)

    total, first, second, plain, by_first, by_second = sums
    shift = first / total
    spread = max(second / total - shift * shift, 1e-300)
    means = plus(constant(0.0), weight / total, plain)
    covariances = plus(plus(constant(0.0), weight / total, by_first), -shift, means)
    cumulants = plus(plus(constant(0.0), weight / total, by_second), -2 * shift, covariances)
    cumulants = plus(cumulants, -second / total, means)

    # The slope is both the likelihood's mean slope and the prior's. Each suits one end of v.
    curvature = max(-covariances.m / spread, (1 / _MOST_WIDENING - 1) / variance)
    mix = max(curvature, 0.0)
    slope = (means.m + mix * (centre + shift - m)) / (1 + v * mix)
    inverse = 1 / variance
    skew = -cumulants.m * inverse**2 * (1 + v * curvature) ** 3 / curvature if curvature else 0.0
    skew = min(max(skew, -_MOST_SKEW), _MOST_SKEW)
    evidence = top + math.log(total * math.sqrt(inverse)) - LOG_TWO_PI / 2
    return (
        (evidence, slope, curvature, skew, 0.0, centre),  # scores can do without the fourth
        (means.k, covariances.k * inverse, cumulants.k * inverse**2),
        (means.z, covariances.z * inverse, cumulants.z * inverse**2),
    )


@inline
def _sharpest(
    y: float, law: RowLaw, weight: float, m: float, v: float, at: float
) -> tuple[float, float]:
    """Where the integrand has its finest detail, and the width of that.

    A step's slope is much like the probability of the count itself. So this is the peak with one
    copy of the row taken as a plain count.
    """
    form, censored, log_kappa, logit = law
    no = y < 0  # a literal False would compile each callee a second time
    precision = 1 / v
    for _ in range(_MOST_NEWTON_STEPS):
        found = plus(constant(0.0), min(weight, 1.0), of_counting(form, y, no, at, log_kappa, no))
        if weight > 1:
            copies = log_likelihood(form, y, censored, (at, log_kappa, logit), no)
            found = plus(found, weight - 1, copies)
        precision = abs(found.mm) + 1 / v
        step = (found.m - (at - m) / v) / precision
        at += math.copysign(math.log1p(abs(step)), step)
        if not step * step * (precision + 1) > _SHORT_SQUARED_STEP:
            break
    return at, 1 / math.sqrt(precision)


@inline
def _summed(
    y: float,
    law: RowLaw,
    weight: float,
    m: float,
    v: float,
    centre: float,
    width: float,
    has_step: bool,
) -> tuple[float, _Sums]:
    """A log scale, and the sums over its exponent. Nodes go outward until they count no more."""
    form, censored, log_kappa, logit = law
    near = min(width, _WIDEST_SPACING)
    far = math.sqrt(v) if has_step else near
    top = -1e300
    sums = 0.0, 0.0, 0.0, constant(0.0), constant(0.0), constant(0.0)
    for side in (1, -1):
        for j in range(side < 0, _MOST_NODES):
            distance, spacing = _node(j, near, far)
            eta = centre + side * distance
            found = log_likelihood(form, y, censored, (eta, log_kappa, logit), y >= 0)
            log_weight = weight * found.value - (eta - m) ** 2 / (2 * v)
            if log_weight > top:
                sums = _scaled(sums, math.exp(top - log_weight))
                top = log_weight
            sums = _added(sums, spacing * math.exp(log_weight - top), eta - centre, found)
            is_short_of_plateau = has_step and side * (m - eta) > 0
            if not (log_weight > top - _NEGLIGIBLE or is_short_of_plateau):
                break
    return top, sums


@inline
def _node(j: int, near: float, far: float) -> tuple[float, float]:
    """Its distance from the centre, and the spacing there, which grows from `near` to `far`."""
    if far < _LEAST_STRETCH * near:
        return j * near, near
    rise = math.exp(_GROWTH * j)
    stretched = near / far * (rise - 1 / rise) / 2
    root = math.sqrt(1 + stretched * stretched)
    return far / _GROWTH * math.log(stretched + root), near * (rise + 1 / rise) / (2 * root)


@inline
def _scaled(sums: _Sums, factor: float) -> _Sums:
    zero = constant(0.0)
    return (
        factor * sums[0],
        factor * sums[1],
        factor * sums[2],
        plus(zero, factor, sums[3]),
        plus(zero, factor, sums[4]),
        plus(zero, factor, sums[5]),
    )


@inline
def _added(sums: _Sums, share: float, d: float, found: Taylor) -> _Sums:
    return (
        sums[0] + share,
        sums[1] + share * d,
        sums[2] + share * d * d,
        plus(sums[3], share, found),
        plus(sums[4], share * d, found),
        plus(sums[5], share * d * d, found),
    )
