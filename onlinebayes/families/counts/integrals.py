"""Probabilities of a negative binomial count whose log mean η is normal, at one κ.

The count is below a when η < T = log(κ G_a / G_κ), with G standard gamma variates. T has the
log-concave density f(t) = a · NB(a | mean eᵗ, κ). So a tail is an integral over η or over T,
whichever is narrower, and a probability is E f(η) / a. Relative errors are near 1e-8.
"""

import math

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf
from onlinebayes.numerics.special import LOG_TWO_PI, stirling_error

_NEGLIGIBLE = 1e-10  # a term's share of its sum

_MOST_CONVERGENTS = 1e6  # the continued fraction takes a few times the cube root of the count
_FRACTION_ERROR = 1e-13  # a few hundred roundings

# The Taylor series serves while η's sd is small beside f's width, and f's slope across it is mild.
SERIES_TERMS = 34
_SERIES_VARIANCE = 0.25
_SERIES_SLOPE = 2.0
_SERIES_ERROR = 1e-9

_MOST_NEWTON_STEPS = 500  # they are cut to their logarithms, so far tails take many
_NEAR_MODE = 0.1  # in squared widths: the mode only centres the trapezoid rule
_MOST_NODES = 1000  # on each side
_MOST_LOG_TERM = 30.0  # a guard against overflow, if the mode is poor
_MEDIAN_SHIFT = 0.33  # T's median lies about this over κ above its mode


@leaf
def log_peak(a: float, kappa: float) -> float:
    """log f at its mode, log a."""
    if a == 0.0:
        return 0.0
    errors = stirling_error(a + kappa) - stirling_error(a) - stirling_error(kappa)
    return errors - 0.5 * (LOG_TWO_PI + math.log(1.0 / a + 1.0 / kappa))


@leaf
def log_fall(a: float, kappa: float, distance: float) -> float:
    """log f at a distance from its mode, less the peak. At a = 0, log NB(0 | e^distance, κ)."""
    if a == 0.0:
        return -kappa * math.log1p(math.exp(distance) / kappa)
    least = min(a, kappa)
    distance = distance if a <= kappa else -distance
    return least * distance - (a + kappa) * math.log1p(least / (a + kappa) * math.expm1(distance))


@leaf
def continued_fraction(a: float, b: float, x: float, slope: float) -> float:
    """I_x(a, b) over xᵃ(1−x)ᵇ/B(a, b), by DiDonato and Morris; slope = a − (a + b)x."""
    before = 0.0
    value = 1.0
    weight = a * (slope + 1.0) / (a + 1.0)
    weight_before = 1.0
    last = math.inf
    n = 0.0
    while n < _MOST_CONVERGENTS:
        n += 1.0
        inverse = 1.0 / (a + 2.0 * n - 1.0)
        shared = n * (b - n) * x * inverse
        above = shared * (a + n - 1.0) * inverse * (a + b + n - 1.0) * x
        beside = n + shared + (a + n) / (a + 2.0 * n + 1.0) * (slope + 1.0 + n * (2.0 - x))
        scale = 1.0 / (beside * weight + above * weight_before)
        before, value = value * scale, (beside * value + above * before) * scale
        weight_before = weight * scale
        weight = 1.0
        if not abs(value - last) > _FRACTION_ERROR * value:
            break
        last = value
    return value


@leaf
def _plain_tail(a: float, kappa: float, mean: float, density: float, upper: bool) -> float:
    """P(count >= a), or P(count < a), at a known mean where f is `density`."""
    share = 1.0 / (kappa + mean)
    slope = kappa * share * (a - mean)
    direct = mean * (kappa + 1.0) < kappa * (a + 1.0)
    if density == 0.0:
        tail = 0.0
    elif direct:
        tail = density * continued_fraction(a, kappa, mean * share, slope)
    else:
        tail = density * continued_fraction(kappa, a, kappa * share, -slope)
    return tail if direct == upper else 1.0 - tail


@leaf
def _series(a: float, kappa: float, mean: float, sd: float, work: Floats) -> tuple[float, float]:
    """E f(η) and E ∫ f from log `mean` to η, each over f(log mean), by f's Taylor series.

    The first is zero if the series does not serve, because η is too wide.
    """
    share = 1.0 / (kappa + mean)
    slope = sd * kappa * share * (a - mean)
    spread = sd * kappa * share * mean * share
    pull = sd * (a + kappa)
    if sd == 0.0:
        return 1.0, 0.0
    if pull * spread + 2.0 * sd * sd > _SERIES_VARIANCE or abs(slope) > _SERIES_SLOPE:
        return 0.0, 0.0
    work[0, 1], work[1, 0], work[1, 1] = spread, 1.0, slope  # of mean/(κ + mean), and of f
    moment, level, area = 1.0, 1.0, 0.0
    for j in range(1, SERIES_TERMS - 1):
        square = 0.0
        product = work[0, j]
        for i in range(1, j):
            square += work[0, i] * work[0, j - i]
            product += work[0, i] * work[1, j - i]
        inverse = 1.0 / (j + 1)
        work[0, j + 1] = sd * inverse * ((kappa - mean) * share * work[0, j] - square)
        work[1, j + 1] = inverse * (slope * work[1, j] - pull * product)
        if j % 2:
            moment *= j
            level += moment * work[1, j + 1]
            area += moment * work[1, j] * inverse
            if j > 1 and moment * (abs(work[1, j]) + abs(work[1, j + 1])) < _SERIES_ERROR:
                return level, sd * area
    return 0.0, 0.0


@leaf
def _mode(a: float, kappa: float, m: float, v: float) -> tuple[float, float]:
    """Where f times η's density is greatest, as a distance from m, and log f's curvature there."""
    shift, curvature = 0.0, 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        mean = math.exp(m + shift)
        share = 1.0 / (kappa + mean)
        curvature = (a + kappa) * share * kappa * (mean * share)
        step = (kappa * share * (a - mean) - shift / v) / (curvature + 1.0 / v)
        shift += math.copysign(math.log1p(abs(step)), step)
        if not step * step * (curvature + 1.0 / v + 4.0) > _NEAR_MODE:
            break
    return shift, curvature


@leaf
def _trapezoid(
    a: float, kappa: float, m: float, v: float, peak: float, tails: bool, upper: bool
) -> tuple[float, float]:
    """log E f(η) and a tail, summed outwards from the mode until the terms vanish."""
    sd = math.sqrt(v)
    origin = m - math.log(a) if a > 0.0 else m
    mode, curvature = _mode(a, kappa, m, v)
    # The step resolves both the peak and f's steep side, whose scale is of order one.
    step = 1.0 / math.sqrt(1.0 / v + curvature + 2.5 * math.sqrt(curvature) + 6.0)
    breadth = 1.0 / a + 1.0 / kappa
    # Sum over η if f's range, down to the negligible, is well beyond η's.
    over_eta = 24.0 * breadth + 14.0 * math.sqrt(breadth) > 40.0 * sd
    top = log_fall(a, kappa, origin + mode) - 0.5 * mode * mode / v
    cell = step / math.sqrt(2.0 * math.pi * v)
    height = tail = 0.0
    for side in range(2):
        for j in range(side, _MOST_NODES):
            shift = mode + (1 - 2 * side) * j * step
            fall = log_fall(a, kappa, origin + shift)
            normal = -0.5 * shift * shift / v
            term = math.exp(min(fall + normal - top, _MOST_LOG_TERM))
            part = 0.0
            if tails:
                density = math.exp(peak + fall)
                if over_eta:
                    part = _plain_tail(a, kappa, math.exp(m + shift), density, upper)
                    part *= cell * math.exp(normal)
                else:
                    beyond = (shift if upper else -shift) / (sd * math.sqrt(2.0))
                    part = 0.5 * step * density * math.erfc(beyond)
            height = height + term
            tail = tail + part
            if not (term > _NEGLIGIBLE * height or part > _NEGLIGIBLE * tail):
                break
    return peak + top + math.log(height * cell), tail


@leaf
def integrate(
    a: float, kappa: float, m: float, v: float, tails: bool, work: Floats
) -> tuple[float, float, float]:
    """log(max(a, 1) P(count = a)) and, if `tails`, P(count < a) and P(count >= a), η ~ N(m, v)."""
    peak = log_peak(a, kappa)
    mean = math.exp(m)
    distance = m - math.log(a) if a > 0.0 else m
    upper = distance < _MEDIAN_SHIFT / kappa  # the smaller tail, or nearly
    level, area = _series(a, kappa, mean, math.sqrt(v), work)
    if level > 0.0:
        log_density = peak + log_fall(a, kappa, distance)
        tail = 0.0
        if tails:
            density = math.exp(log_density)
            tail = _plain_tail(a, kappa, mean, density, upper)
            tail = max(tail + density * (area if upper else -area), 0.0)
        log_density += math.log(level)
    else:
        log_density, tail = _trapezoid(a, kappa, m, v, peak, tails, upper)
    return (log_density, 1.0 - tail, tail) if upper else (log_density, tail, 1.0 - tail)
