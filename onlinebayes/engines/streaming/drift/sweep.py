"""One pass of the levels' filter over rows, with the static part of each row given."""

import math

import numpy as np

from onlinebayes.engines.streaming.sites import LONGEST_STEP
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.posterior.levels import advance, block_of, correct, level_of, project

# What a sweep reads of each row, and what it finds. MODE is also where the next sweep starts,
# and from LEVELS on stands each term's level just after the row.
Y, WEIGHT, TIME = range(3)
EVIDENCE, SLOPE, CURVATURE, SKEW, MODE, LEVELS = range(6)
_LARGEST_MODE = 60.0


@leaf
def tilt(
    family: Family, y: float, dispersion: float, weight: float, m: float, v: float, at: float
) -> tuple[float, float, float, float, float]:
    """Laplace's method, to second order, for one row whose eta is N(m, v) beforehand.

    Returns the log evidence, less that of a mean equal to y; its slope in m; the curvature of an
    equivalent site; the likelihood's third derivative over its second; and the mode, which is
    sought from `at`.
    """
    m, at = min(max(m, -_LARGEST_MODE), _LARGEST_MODE), min(max(at, -_LARGEST_MODE), _LARGEST_MODE)
    g = w = third = fourth = step = 0.0
    for _ in range(100):
        g, w, third, fourth = family.derivatives(y, math.exp(at), dispersion)
        g, w = weight * g, weight * w
        step = min(max((m - at + v * g) / (1 + v * w), -LONGEST_STEP), LONGEST_STEP)
        if abs(step) < 1e-5 and w * step * step < 1e-4:
            break
        at += step
    fit = family.log_ratio(y, math.log(y) if y else 0.0, at, dispersion)
    slope = (g + w * (at - m)) / (1 + v * w)
    evidence = weight * fit + step * (g - 0.5 * w * step) - 0.5 * v * slope * slope
    w *= 1 + third * step
    kept = 1 / (1 + v * w)
    left = min(v * kept, 2.0)
    lean = w * left * third * third
    evidence += 0.5 * math.log(kept) + w * left * left * (5 * lean / 24 - fourth / 8)
    slope -= 0.5 * w * third * left * kept
    return evidence, slope, w * max(1 + left * (0.5 * fourth - lean), 0.5), third, at + step


@kernel
def sweep(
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
    pull = np.empty(lines.shape[2])
    for i in range(len(rows)):
        advance(table, lines, clocks, rows[i], given[TIME, i])
        v = project(table, lines, clocks, rows[i], given[TIME, i], pull)
        for k in range(columns.shape[1]):
            pull[k] -= columns[i, k]
            innovations[i, k] = -pull[k]
        m, at = static[i] + pull[-1], found[MODE, i]
        evidence, slope, w, third, mode = tilt(
            family, given[Y, i], dispersion, given[WEIGHT, i], m, v, at if at == at else m
        )
        kept = 1 / (1 + v * w)
        block = lines[block_of(table, rows[i])]
        correct(block, pull, slope, w * kept)
        found[EVIDENCE, i], found[SLOPE, i], found[CURVATURE, i] = evidence, slope, w * kept
        found[SKEW, i], found[MODE, i] = third * kept * kept, mode
        for j in range(len(table)):
            found[LEVELS + j, i] = block[level_of(table, j, rows[i]), -1]
