"""The steps of the levels' Kalman filter for one row. `levels` lays out their arguments.

A row's *pull* is the sum of its levels' lines, each times its loading. `pulls` has one for each
tier. After `project` the last has the whole row's K and a, beside its own V. `latest` has each
part's last gap and its transition, which the next row often needs again.
"""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.posterior.levels import (
    APART,
    BASE,
    BY,
    COUNT,
    FIRST,
    LOADINGS,
    PACE,
    RATE,
    SIZE,
    SLOPES,
    SLOW,
    START,
    TIER,
    VARIANCE,
)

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


@subroutine
def workspace(table: Floats, lines: Floats) -> tuple[Floats, Floats, Floats]:
    """Room for the row's pull and a spare line; for `pulls`, the last of which is that pull; and
    for `latest`."""
    tiers = 1
    for j in range(len(table)):
        tiers = max(tiers, int(table[j, TIER]) + 1)
    room = np.empty((tiers + 1, lines.shape[2]))
    latest = np.empty((len(table), 4))
    for j in range(len(table)):
        latest[j, 0] = np.nan
    return room[tiers - 1 :], room[:tiers], latest


@inline
def locate(table: Floats, j: int, row: Floats) -> tuple[int, int]:
    """The block and the level of the row's group in part j. The level is -1 if there is none."""
    code = row[int(table[j, BY])] if table[j, BY] >= 0 else 0.0
    if code >= table[j, COUNT]:
        return 0, -1
    blocks = code * table[j, APART]
    return int(table[j, BASE] + blocks), int(table[j, FIRST] + code - blocks)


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
    table: Floats, lines: Floats, clocks: Floats, row: Floats, time: float, latest: Floats
) -> None:
    """Step the row's levels up to its time. A level that is past it already stays."""
    p = lines.shape[2] - lines.shape[1] - 1
    for j in range(len(table)):
        block, level = locate(table, j, row)
        if time > clocks[block, level]:
            keep, noise, shift = _recalled(table, j, time - clocks[block, level], latest)
            if keep != 1:
                for k in range(lines.shape[2]):
                    lines[block, level, k] *= keep
                for k in range(lines.shape[1]):
                    lines[block, k, p + level] *= keep
            lines[block, level, p + level] += noise
            lines[block, level, lines.shape[2] - 1] += shift
            clocks[block, level] = time


@inline
def project(
    table: Floats,
    lines: Floats,
    clocks: Floats,
    row: Floats,
    time: float,
    pulls: Floats,
    latest: Floats,
) -> float:
    """Fill `pulls`, and return the variance of the row's summed levels, given theta.

    A row before or after a level's clock sees that level through a transition.
    """
    width = lines.shape[2]
    p = width - lines.shape[1] - 1
    variance = 0.0
    for tier in range(len(pulls)):
        for k in range(width):
            pulls[tier, k] = FLOOR
    for j in range(len(table)):
        block, level = locate(table, j, row)
        gap = abs(time - clocks[block, level]) if level >= 0 else np.inf
        keep, noise, shift = _recalled(table, j, gap, latest)
        weight = loading(table, j, row)
        variance += weight * weight * noise
        pull = pulls[int(table[j, TIER])]
        pull[width - 1] += shift  # only a drift shifts, and its loading is one
        weight *= keep
        if weight:
            variance += weight * (2 * pull[p + level] + weight * lines[block, level, p + level])
            add(pull, weight, lines[block, level], width)
    whole = pulls[len(pulls) - 1]
    for tier in range(len(pulls) - 1):
        add(whole, 1.0, pulls[tier], p)
        whole[width - 1] += pulls[tier, width - 1]
    return max(variance, 0.0)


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
def correct_tiers(
    table: Floats, lines: Floats, row: Floats, pulls: Floats, slope: float, curvature: float
) -> None:
    """As `correct`, in each of the row's blocks. What it says of their covariances is dropped."""
    last = lines.shape[2] - 1
    p = last - lines.shape[1]
    for j in range(len(table)):
        if table[j, FIRST] == 0:
            block, _ = locate(table, j, row)
            pull = pulls[int(table[j, TIER])]
            if table[j, TIER] < len(pulls) - 1:
                for k in range(p):
                    pull[k] = pulls[len(pulls) - 1, k]
            for level in range(int(table[j, SIZE])):
                spread = pull[p + level]
                add(lines[block, level], -curvature * spread, pull, last)
                lines[block, level, last] += slope * spread
