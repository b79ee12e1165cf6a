"""One slice-sampling step along a line, and the passes over its rows that it is made of.

Residuals are in `unit`s, and in single precision. Only the rows that change sign add their size to
a change in the loss, so a far residual's rounding does not matter.
"""

import math

import numpy as np

from onlinebayes.engines.quantile.slicing.lines import ENTRY, LENGTH, ORDER, ROW, Lines
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, leaf

_REACH = 1.4  # in sds: the scale of the guess at which most first tries are accepted
_NARROWEST = 1e-13  # a bracket that shrinks this far has met rounding error
_ZERO = np.float32(0.0)


@inline
def step_along(
    rng: np.random.Generator,
    lines: Lines,
    line: int,
    residuals: Floats,
    sharpness: float,
    prior_slope: float,
    prior_bend: float,
) -> tuple[float, float]:
    """Move the residuals along a line. Returns the step, and the surrogate's slope before it.

    It is the quantile slice sampler of Heiner, Johnson, Christensen and Dahl: a bracket shrinks on
    the scale of the distribution function of a guess, here a t on two degrees of freedom about the
    surrogate's mean. So a good guess is accepted at once, and a poor one only costs a few tries.

    The first try is across the guess's median, so successive draws tend to lie on opposite sides.
    The bracket is the present side, whose points all share that try, so the step is reversible.
    """
    unit = lines.unit
    entries, rows = extent(lines, line, residuals)
    densities = lines.densities[lines.extents[line, ORDER]][lines.extents[line, ROW] :]
    score, pull = slopes(entries, rows, densities, lines.tau)
    pull = sharpness * (pull + lines.pulls[line]) + unit * lines.tilts[line]
    slope = sharpness * score + unit * (prior_slope + lines.tilts[line])
    bend = prior_bend * unit * unit
    sd = 1.0 / math.sqrt(sharpness * lines.curvatures[line] + bend)
    start = -(pull + unit * prior_slope) * sd / _REACH  # the present point, in the guess's scale
    room = 1.0 / (1.0 + start * start)  # the guess's density there, to the power 2/3
    place = start * math.sqrt(room)
    level = -rng.standard_exponential()
    side = math.copysign(1.0, place)
    lower, upper = min(side, 0.0), max(side, 0.0)
    tried = -side * rng.random()
    while upper - lower > _NARROWEST:
        new_room = (1.0 - tried) * (1.0 + tried)
        step = _REACH * sd * (tried / math.sqrt(new_room) - start)
        gain = step * (slope - 0.5 * step * bend) + 1.5 * math.log(room / new_room)
        if gain > level and gain - sharpness * crossed(entries, rows, step) > level:
            shift(entries, rows, step)
            return step * unit, pull / unit
        lower = max(tried, lower) if tried < place else lower
        upper = upper if tried < place else min(tried, upper)
        tried = lower + (upper - lower) * rng.random()
    return 0.0, pull / unit


@inline
def extent(lines: Lines, line: int, by_row: Floats) -> tuple[Floats, Floats]:
    """A line's entries, and the part of an array, in its order of the rows, that goes with them."""
    entry, row = lines.extents[line, ENTRY], lines.extents[line, ROW]
    length = lines.extents[line, LENGTH]
    return lines.entries[entry : entry + length], by_row[row : row + length]


@inline
def slopes(
    entries: Floats, residuals: Floats, densities: Floats, tau: float
) -> tuple[float, float]:
    """How fast a step lowers the loss, and the residuals' part in the same for the surrogate."""
    above = np.float32(tau)
    below = np.float32(tau - 1.0)
    score = pull = _ZERO
    for i in range(len(entries)):
        score += entries[i] * (below if residuals[i] < _ZERO else above)
        pull += entries[i] * densities[i] * residuals[i]
    return float(score), float(pull)


@inline
def crossed(entries: Floats, residuals: Floats, step: float) -> float:
    """How far a step carries residuals past zero, in all: what the loss gains beyond its slope."""
    length = np.float32(step)
    total = _ZERO
    for i in range(len(entries)):
        moved = residuals[i] - length * entries[i]
        beyond = moved if residuals[i] < _ZERO else -moved
        total += _ZERO if beyond < _ZERO else beyond
    return float(total)


@inline
def shift(entries: Floats, residuals: Floats, step: float) -> None:
    length = np.float32(step)
    for i in range(len(entries)):
        residuals[i] -= length * entries[i]


@leaf
def total_loss(residuals: Floats, tau: float) -> float:
    total = 0.0
    for i in range(len(residuals)):
        total += residuals[i] * (tau - 1.0 if residuals[i] < _ZERO else tau)
    return total
