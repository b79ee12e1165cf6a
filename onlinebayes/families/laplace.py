"""One row's evidence by Laplace's method, to second order, for a log-concave likelihood."""

import math
from typing import Any

from onlinebayes.numerics.jit import inline, leaf

Evidence = tuple[float, float, float, float, float, float]
"""Of a row whose eta is N(m, v) beforehand: its log evidence, up to a term that is free of m and v;
the slope of that in m; the curvature of an equivalent site; that curvature's first two derivatives
in eta, over itself; and a mode, from which a later search may start."""

Response = tuple[float, float, float]
"""The log evidence's derivative in one more argument, and that derivative's first two in m."""

NO_RESPONSE = 0.0, 0.0, 0.0

DISPERSION_NUDGE = 2e-4
"""Of the log dispersion, for derivatives in it. They shift its estimate by half as much."""

_LARGEST_MODE = 60.0  # of eta: far past any count, and far from overflow
_LONGEST_STEP = 1.5  # beyond this an exponential is not like its tangent
_MOST_STEPS = 100  # enough to cross every mode that is allowed

# Differences of the evidence need a sharp mode: in eta, and in squared sds.
_SHORT_STEP = 1e-5
_SHORT_SQUARED_SDS = 1e-4

# The second-order terms are a series in the variance, so they are held to where it converges.
_WIDEST = 2.0
_LEAST_CORRECTION = 0.5


@leaf
def laplace_evidence(
    family: Any,
    y: float,
    dispersion: float,
    weight: float,
    m: float,
    v: float,
    at: float,
    responds: bool,
) -> tuple[Evidence, Response]:
    """The mode is sought from `at`. The response, if asked for, is to the log dispersion."""
    m = min(max(m, -_LARGEST_MODE), _LARGEST_MODE)
    at = min(max(at, -_LARGEST_MODE), _LARGEST_MODE)
    mean = step = 0.0
    for _ in range(_MOST_STEPS):
        mean = math.exp(at)
        g, w, _, _ = family.derivatives(y, mean, dispersion)
        step = _newton_step(weight * g, weight * w, m - at, v)
        if abs(step) < _SHORT_STEP and weight * w * step * step < _SHORT_SQUARED_SDS:
            break
        at += step
    log_y = math.log(y) if y else 0.0
    here = _expanded(family, y, log_y, dispersion, weight, m, v, at)
    if not responds:
        return here, NO_RESPONSE
    nudged = dispersion * math.exp(DISPERSION_NUDGE)
    g, w, _, _ = family.derivatives(y, mean, nudged)
    at += _newton_step(weight * g, weight * w, m - at, v) - step  # as far from the mode as before
    there = _expanded(family, y, log_y, nudged, weight, m, v, at)
    flattening = (here[2] - there[2]) / ((1 + v * here[2]) * (1 + v * there[2]))
    per_unit = 1 / DISPERSION_NUDGE
    rise = (there[0] - here[0]) * per_unit
    return here, (rise, (there[1] - here[1]) * per_unit, flattening * per_unit)


@inline
def _newton_step(slope: float, curvature: float, to_mean: float, v: float) -> float:
    return min(max((to_mean + v * slope) / (1 + v * curvature), -_LONGEST_STEP), _LONGEST_STEP)


@inline
def _expanded(
    family: Any,
    y: float,
    log_y: float,
    dispersion: float,
    weight: float,
    m: float,
    v: float,
    at: float,
) -> Evidence:
    """About a point that is one short step from the mode."""
    g, w, third, fourth = family.derivatives(y, math.exp(at), dispersion)
    g = weight * g
    w = weight * w
    step = _newton_step(g, w, m - at, v)
    slope = (g + w * (at - m)) / (1 + v * w)
    log_ratio = family.log_ratio(y, log_y, at, dispersion)
    evidence = weight * log_ratio + step * (g - 0.5 * w * step) - 0.5 * v * slope * slope

    w *= 1 + third * step
    kept = 1 / (1 + v * w)
    left = min(v * kept, _WIDEST)
    squared_skew = w * left * third * third
    evidence += 0.5 * math.log(kept) + w * left * left * (5 * squared_skew / 24 - fourth / 8)
    slope -= 0.5 * w * third * left * kept
    w *= max(1 + left * (0.5 * fourth - squared_skew), _LEAST_CORRECTION)
    return evidence, slope, w, third, fourth, at + step
