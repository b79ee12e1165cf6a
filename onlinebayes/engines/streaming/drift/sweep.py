"""One pass of the levels' filter over rows, with the static part of each row given."""

import math

from onlinebayes.engines.streaming.sites import LONGEST_STEP
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.posterior.filtering import advance, correct_tiers, locate, project, workspace

# What a sweep reads of each row, and what it finds. MODE is also where the next sweep starts,
# and from LEVELS on, if there is room, stands each part's level just after the row.
Y, WEIGHT, TIME = range(3)
EVIDENCE, SLOPE, CURVATURE, SKEW, MODE, LEVELS = range(6)

_LARGEST_MODE = 60.0
_MOST_STEPS = 100  # enough to cross every mode that is allowed

# Scores are differences of the evidence, so a mode must be sharp: in eta, and in squared sds.
_SHORT_STEP = 1e-5
_SHORT_SQUARED_SDS = 1e-4

# The second-order terms are a series in the variance, so they are held to where it converges.
_WIDEST = 2.0
_LEAST_CORRECTION = 0.5


@leaf
def laplace_step(
    family: Family, y: float, dispersion: float, weight: float, m: float, v: float, at: float
) -> tuple[float, float, float, float, float]:
    """Laplace's method, to second order, for one row whose eta is N(m, v) beforehand.

    Returns the log evidence, less that of a mean equal to y; its slope in m; the curvature of an
    equivalent site; the likelihood's third derivative over its second; and the mode, which is
    sought from `at`.
    """
    m = min(max(m, -_LARGEST_MODE), _LARGEST_MODE)
    at = min(max(at, -_LARGEST_MODE), _LARGEST_MODE)
    g = w = third = fourth = step = 0.0
    for _ in range(_MOST_STEPS):
        g, w, third, fourth = family.derivatives(y, math.exp(at), dispersion)
        g = weight * g
        w = weight * w
        step = min(max((m - at + v * g) / (1 + v * w), -LONGEST_STEP), LONGEST_STEP)
        if abs(step) < _SHORT_STEP and w * step * step < _SHORT_SQUARED_SDS:
            break
        at += step
    log_ratio = family.log_ratio(y, math.log(y) if y else 0.0, at, dispersion)
    slope = (g + w * (at - m)) / (1 + v * w)
    evidence = weight * log_ratio + step * (g - 0.5 * w * step) - 0.5 * v * slope * slope

    w *= 1 + third * step
    kept = 1 / (1 + v * w)
    left = min(v * kept, _WIDEST)
    squared_skew = w * left * third * third
    evidence += 0.5 * math.log(kept) + w * left * left * (5 * squared_skew / 24 - fourth / 8)
    slope -= 0.5 * w * third * left * kept
    w *= max(1 + left * (0.5 * fourth - squared_skew), _LEAST_CORRECTION)
    return evidence, slope, w, third, at + step


@kernel
def filter_levels(
    family: Family,
    table: Floats,
    lines: Floats,
    clocks: Floats,
    rows: Floats,
    given: Floats,
    dispersion: float,
    static: Floats,
    columns: Floats,
    innovations: Floats,
    found: Floats,
) -> None:
    """Filter the levels in place. Row i's static part is `static[i] + columns[i] @ theta`.

    `innovations` gets each row of `columns` less what the levels have taken up of it. A row's log
    evidence, given the rows before it, then depends on theta through `innovations[i] @ theta`.
    """
    work, pulls = workspace(table, lines)
    pull = work[0]
    for i in range(len(rows)):
        advance(table, lines, clocks, rows[i], given[TIME, i])
        v = project(table, lines, clocks, rows[i], given[TIME, i], pulls)
        for k in range(columns.shape[1]):
            pull[k] -= columns[i, k]
            innovations[i, k] = -pull[k]
        m = static[i] + pull[-1]
        start = m if math.isnan(found[MODE, i]) else found[MODE, i]
        evidence, slope, curvature, third, mode = laplace_step(
            family, given[Y, i], dispersion, given[WEIGHT, i], m, v, start
        )
        kept = 1 / (1 + v * curvature)
        correct_tiers(table, lines, rows[i], pulls, slope, curvature * kept)
        found[EVIDENCE, i] = evidence
        found[SLOPE, i] = slope
        found[CURVATURE, i] = curvature * kept
        found[SKEW, i] = third * kept * kept
        found[MODE, i] = mode
        for j in range(len(found) - LEVELS):
            block, level = locate(table, j, rows[i])
            found[LEVELS + j, i] = lines[block, level, -1]
