"""The steps of the levels' Kalman filter for one row. `levels` lays out their arguments.

A row's *pull* is [K | a] of the sum of its levels, each times its loading. Its `spreads` are, for
each tier, that sum's covariances with the levels of the row's block. `latest` has each part's last
gap and its transition, which the next row often needs again.
"""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.posterior.levels import LOADINGS, PACE, RATE, SLOPES, SLOW, START, VARIANCE
from onlinebayes.posterior.tiers import APART, BASE, BY, COUNT, FIRST, SIZE, SQUARES, TIER

_WIDEST = 1e4  # a walk's variance over any gap: more would only cost precision
_MOST_DECAY = 50.0  # a level that has decayed by exp(-50) is gone, and more would underflow
FLOOR = 1e-60  # holds entries that decay for ever above the denormal numbers, which are slow

# The variance that a slow part may gain in one gap. Its 90% interval then spans a factor of 100,
# and with more, the mean would rest on paths too rare to draw.
_MOST_SLOW = 2.0


@inline
def add(target: Floats, scale: float, source: Floats, count: int) -> None:
    for k in range(count):
        target[k] += scale * source[k]


@inline
def spreads_shape(table: Floats) -> tuple[int, int]:
    n_tiers = size = 0
    for j in range(len(table)):
        n_tiers = max(n_tiers, int(table[j, TIER]) + 1)
        size = max(size, int(table[j, SIZE]))
    return n_tiers, size


@subroutine
def workspace(table: Floats, p: int) -> tuple[Floats, Floats, Floats]:
    """Room for the row's pull and a spare line, for `spreads`, and for `latest`."""
    latest = np.empty((len(table), 4))
    for j in range(len(table)):
        latest[j, 0] = np.nan
    return np.empty((2, p + 1)), np.empty(spreads_shape(table)), latest


@inline
def locate(table: Floats, j: int, row: Floats) -> tuple[int, int]:
    """The row's block in part j, as the number of levels before it; and the level in that block,
    which is -1 if the row's group has none."""
    code = row[int(table[j, BY])] if table[j, BY] >= 0 else 0.0
    if code >= table[j, COUNT]:
        return 0, -1
    blocks = code * table[j, APART]
    return int(table[j, BASE] + blocks * table[j, SIZE]), int(table[j, FIRST] + code - blocks)


@inline
def block_start(table: Floats, j: int, block: int, p: int) -> int:
    """Where its lines start, if they have p columns for theta."""
    return block * (p + 1) + int(table[j, SQUARES] + (block - table[j, BASE]) * table[j, SIZE])


@inline
def loading(table: Floats, j: int, row: Floats) -> float:
    """What the row multiplies its level of part j by."""
    total = table[j, LOADINGS]
    for k in range(LOADINGS - SLOPES):
        if table[j, SLOPES + k] < 0:
            break
        total += table[j, LOADINGS + 1 + k] * row[int(table[j, SLOPES + k])]
    return total


@inline
def transition(table: Floats, j: int, gap: float) -> tuple[float, float, float]:
    """Across a gap in time, either way: what is kept of a level, the variance that is added, and
    a shift. A slow part sinks as it spreads, so that its exponential's mean does not grow."""
    if gap == np.inf:
        return 0.0, table[j, START], 0.0
    if table[j, RATE] == 0 or gap == 0:
        return 1.0, min(table[j, VARIANCE] * gap, _WIDEST), 0.0
    decay = min(table[j, RATE] * gap, _MOST_DECAY)
    if table[j, PACE] == SLOW:
        lost = -math.expm1(-decay)
        sink = min(lost * table[j, VARIANCE] / (2 * table[j, RATE]), _MOST_SLOW / (2 - lost))
        return 1 - lost, sink * (2 - lost), -sink
    keep = math.exp(-decay)
    return keep, table[j, VARIANCE] * (1 - keep * keep), 0.0


@inline
def _recalled(table: Floats, j: int, gap: float, latest: Floats) -> tuple[float, float, float]:
    """The `transition`."""
    if gap == 0:
        return 1.0, 0.0, 0.0
    if gap != latest[j, 0]:
        latest[j, 0] = gap
        latest[j, 1], latest[j, 2], latest[j, 3] = transition(table, j, gap)
    return latest[j, 1], latest[j, 2], latest[j, 3]


@inline
def advance(
    table: Floats, lines: Floats, clocks: Floats, row: Floats, time: float, p: int, latest: Floats
) -> None:
    """Step the row's levels up to its time. A level that is past it already stays."""
    for j in range(len(table)):
        block, level = locate(table, j, row)
        if time > clocks[block + level]:
            keep, noise, shift = _recalled(table, j, time - clocks[block + level], latest)
            size = np.uint64(table[j, SIZE])
            start = np.uint64(block_start(table, j, block, p))
            own = np.uint64(p + level)
            width = np.uint64(p + 1) + size
            line = start + np.uint64(level) * width
            if keep != 1:
                for k in range(width):
                    lines[line + k] *= keep
                for k in range(size):
                    lines[start + k * width + own] *= keep
            lines[line + own] += noise
            lines[line + np.uint64(p) + size] += shift
            clocks[block + level] = time


@inline
def project(
    table: Floats,
    lines: Floats,
    clocks: Floats,
    row: Floats,
    time: float,
    pull: Floats,
    spreads: Floats,
    latest: Floats,
) -> float:
    """Fill `pull` and `spreads`, and return the variance of the row's summed levels, given theta.

    A row before or after a level's clock sees that level through a transition.
    """
    p = len(pull) - 1
    variance = 0.0
    for k in range(p + 1):
        pull[k] = FLOOR
    for j in range(len(table)):
        if j == 0 or table[j, TIER] != table[j - 1, TIER]:
            for k in range(int(table[j, SIZE])):
                spreads[int(table[j, TIER]), k] = FLOOR
    for j in range(len(table)):
        block, level = locate(table, j, row)
        gap = abs(time - clocks[block + level]) if level >= 0 else np.inf
        keep, noise, shift = _recalled(table, j, gap, latest)
        weight = loading(table, j, row)
        variance += weight * weight * noise
        pull[p] += shift  # only a drift shifts, and its loading is one
        weight *= keep
        if weight:
            size = int(table[j, SIZE])
            line = block_start(table, j, block, p) + level * (p + size + 1)
            spread = spreads[int(table[j, TIER])]
            variance += weight * (2 * spread[level] + weight * lines[line + p + level])
            _add_from(pull, weight, lines, line, p)
            _add_from(spread, weight, lines, line + p, size)
            pull[p] += weight * lines[line + p + size]
    return max(variance, 0.0)


@inline
def _add_from(target: Floats, scale: float, lines: Floats, start: int, count: int) -> None:
    """Unsigned indices spare a test for negative ones, which would keep the loop scalar."""
    for k in range(count):
        target[k] += scale * lines[np.uint64(start + k)]


@inline
def _add_to(lines: Floats, start: int, scale: float, source: Floats, count: int) -> None:
    for k in range(count):
        lines[np.uint64(start + k)] += scale * source[k]


@leaf
def correct(block: Floats, pull: Floats, slope: float, curvature: float) -> None:
    """Learn a row in one block. The row's design row has been taken from `pull`.

    Given theta, its log evidence has this slope at theta = 0, and this curvature.
    """
    last = len(pull) - 1
    for level in range(len(block)):
        spread = pull[last - len(block) + level]
        add(block[level], -curvature * spread, pull, last)
        block[level, last] += slope * spread


@inline
def to_gains(pull: Floats, slope: float, curvature: float) -> None:
    """In place, for arguments as in `correct`: how far [K | a] of a level moves, for each unit of
    its covariance with the row."""
    for k in range(len(pull) - 1):
        pull[k] *= -curvature
    pull[len(pull) - 1] = slope


@inline
def correct_tiers(
    table: Floats, lines: Floats, row: Floats, gains: Floats, spreads: Floats, curvature: float
) -> None:
    """Learn a row in each of its blocks. What it says of their covariances is dropped."""
    p = len(gains) - 1
    for j in range(len(table)):
        if table[j, FIRST] == 0:
            block, _ = locate(table, j, row)
            size = int(table[j, SIZE])
            spread = spreads[int(table[j, TIER])]
            line = block_start(table, j, block, p)
            for level in range(size):
                _add_to(lines, line, spread[level], gains, p)
                _add_to(lines, line + p, -curvature * spread[level], spread, size)
                lines[line + p + size] += spread[level] * gains[p]
                line += p + size + 1
