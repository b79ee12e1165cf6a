"""Bounds within which a row needs no judging, in the form that kernels check.

A fence is one vector: each slot's least value, each slot's greatest, and then the four below.
"""

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel

TIME_SLOT, MOST_AHEAD, MOST_BEHIND, SPREAD = range(-4, 0)
_NO_OTHER_BOUNDS = np.array([-1, np.inf, np.inf, np.inf])

LEAST_WILD_COUNT = 100
"""A smaller count cannot move a fit far, whatever its forecast."""

LEAST_WILD_SCORE = 25.0
"""A response that lies fewer sds from its forecast is never wild."""

SUSPECT_SCORE = LEAST_WILD_SCORE / 2
"""From here on it is looked into, as a quick forecast may be some way off."""


def open_fence(width: int) -> Floats:
    """Around every row."""
    unbounded = np.full(width, np.inf)
    return between(-unbounded, unbounded)


def between(low: Floats, high: Floats) -> Floats:
    """With no bound on the clock's moves or on a count's distance from its forecast."""
    return np.concatenate([low, high, _NO_OTHER_BOUNDS])


def lows(fence: Floats) -> Floats:
    """A view."""
    return fence[: len(fence) // 2 - 2]


def highs(fence: Floats) -> Floats:
    """A view."""
    return fence[len(fence) // 2 - 2 : TIME_SLOT]


def narrowed(fence: Floats, other: Floats) -> Floats:
    """A copy, within the other's bounds on each slot too."""
    fence = fence.copy()
    np.maximum(lows(fence), lows(other), out=lows(fence))
    np.minimum(highs(fence), highs(other), out=highs(fence))
    return fence


@inline
def crosses(fence: Floats, rows: Floats, now: float) -> bool:
    """Whether any row is outside. Each moves the clock on from `now` for those after it."""
    width = rows.shape[1]
    high = fence[width:]
    slot = int(fence[TIME_SLOT])
    outside = False
    for i in range(len(rows)):
        for j in range(width):
            outside |= (rows[i, j] < fence[j]) | (rows[i, j] > high[j])
        if slot >= 0:
            ahead = rows[i, slot] - now
            outside |= (ahead > fence[MOST_AHEAD]) | (-ahead >= fence[MOST_BEHIND])
            now = max(now, rows[i, slot])
    return outside


@kernel
def encloses(fence: Floats, rows: Floats, now: float) -> bool:
    return not crosses(fence, rows, now)


@inline
def is_far_off(count: float, log_forecast: float, spread: float) -> bool:
    """Whether a count must be judged against its forecast, of which its sd is `spread` times."""
    if count < LEAST_WILD_COUNT and log_forecast < np.log(LEAST_WILD_COUNT):
        return False
    mean = np.exp(log_forecast)
    return (count - mean) ** 2 > SUSPECT_SCORE**2 * (1 + mean + (spread * mean) ** 2)
