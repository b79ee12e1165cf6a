"""The exact loss near the fit, from the few rows that can change sign there.

With r the residuals at a centre and δ a move from it, the loss is

    loss at the centre + slope'δ + Σ max(0, sign(r) x'δ − |r|).

If δ has length d in some metric, Cauchy–Schwarz makes a row's hinge zero unless its *reach*, |r|
over the dual length of x, is below d. Rows are sorted by reach, so a move reads only those within
its own length: O(√n) of them. Rows past `radius` are not copied, and are read in place by the
rare move that goes so far.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.products import squared_norms
from onlinebayes.engines.quantile.target import QuantileTarget, penalties
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import factorise
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import dot

SHELLS = 256  # reaches are rounded down to this many steps
_STRIP = 32  # rows are read in whole strips, since vectorised loops are slow over a remainder
_LOOSER = 16.0  # the metric allows for a block's variance this much above the approximation's
_RADIUS_SLOPE, _RADIUS_MARGIN = 1.2, 4.0  # a draw lies about √columns sds from the centre


class ReducedLoss(NamedTuple):
    design: Floats
    residuals: Floats
    centre: Floats
    loss: float  # at the centre
    slope: Floats
    metric: Floats  # upper triangular; the length of δ is |metric @ δ|
    radius: float
    order: Ints  # all the rows, by reach
    ends: Ints  # how many rows lie in or below each shell; the last counts the near rows
    hinges: Floats  # (coefficients, near rows): sign(r) x, in single precision
    gaps: Floats  # |r| / unit for the near rows, in single precision
    unit: float


def usual_radius(size: int) -> float:
    """One that the draws of so many coefficients seldom leave."""
    return _RADIUS_SLOPE * math.sqrt(size) + _RADIUS_MARGIN


def reduce_loss(
    target: QuantileTarget, approximation: Approximation, radius: float | None = None
) -> ReducedLoss:
    """Centred on the approximation's mean."""
    design = np.asarray(target.design)
    centre = approximation.mean
    radius = radius or usual_radius(len(centre))
    unpenalised = approximation.curvature.information + target.prior.precision
    penalty = penalties(target, approximation.parameters)
    factor, root = factorise(penalty.added_to(_LOOSER * unpenalised) / _LOOSER)
    residuals = target.response - design @ centre
    unit = approximation.scale
    scores = target.tau - (residuals < 0.0)
    order, ends, hinges, gaps = _sort_rows(
        design, residuals, squared_norms(design, root), radius, unit
    )
    loss = float(scores @ residuals)
    slope = -(scores @ design)
    metric = factor.T.copy()
    return ReducedLoss(
        design, residuals, centre, loss, slope, metric, radius, order, ends, hinges, gaps, unit
    )


@kernel
def _sort_rows(
    design: Floats, residuals: Floats, variances: Floats, radius: float, unit: float
) -> tuple[Ints, Ints, Floats, Floats]:
    """A counting sort by shell. Far rows form one last shell."""
    rows, size = design.shape
    shells = np.empty(rows, np.int32)
    ends = np.zeros(SHELLS + 2, np.int64)
    for i in range(rows):
        steps = abs(residuals[i]) / (radius * math.sqrt(variances[i])) * SHELLS
        shells[i] = int(steps) if steps < SHELLS else SHELLS
    for i in range(rows):
        ends[shells[i] + 1] += 1
    for shell in range(SHELLS):
        ends[shell + 1] += ends[shell]
    near = ends[SHELLS]
    order = np.empty(rows, np.int64)
    hinges = np.empty((size, near), np.float32)
    gaps = np.empty(near, np.float32)
    for i in range(rows):
        place = ends[shells[i]]
        ends[shells[i]] += 1
        order[place] = i
    for place in range(near):
        i = order[place]
        gaps[place] = abs(residuals[i]) / unit
        for j in range(size):
            hinges[j, place] = -design[i, j] if residuals[i] < 0.0 else design[i, j]
    return order, ends[:SHELLS], hinges, gaps


@leaf
def length_of(reduced: ReducedLoss, move: Floats) -> float:
    total = 0.0
    for i in range(len(move)):
        total += dot(reduced.metric[i][i:], move[i:]) ** 2
    return math.sqrt(total)


@leaf
def near_loss(
    reduced: ReducedLoss, move: Floats, crossings: Floats, reach: float
) -> tuple[float, int]:
    """The change in loss from the near rows within `reach`, and how many of them were read.

    Each of those leaves in `crossings` how far the move carries it past zero, if at all. No row
    beyond the move's length is carried so far.
    """
    steps = reach / reduced.radius * SHELLS
    count = reduced.ends[int(steps) if steps < SHELLS else SHELLS - 1]
    count = min((count + _STRIP - 1) // _STRIP * _STRIP, len(reduced.gaps))
    hinges = reduced.hinges
    size = len(move)
    for i in range(count):
        crossings[i] = -reduced.gaps[i]
    for j in range(0, size - 3, 4):  # four columns to a pass over `crossings`
        one, two, three, four = hinges[j], hinges[j + 1], hinges[j + 2], hinges[j + 3]
        a = np.float32(move[j] / reduced.unit)
        b = np.float32(move[j + 1] / reduced.unit)
        c = np.float32(move[j + 2] / reduced.unit)
        d = np.float32(move[j + 3] / reduced.unit)
        for i in range(count):
            crossings[i] += a * one[i] + b * two[i] + c * three[i] + d * four[i]
    for j in range(size - size % 4, size):
        one = hinges[j]
        a = np.float32(move[j] / reduced.unit)
        for i in range(count):
            crossings[i] += a * one[i]
    twice = np.float32(0.0)
    for i in range(count):
        twice += crossings[i] + abs(crossings[i])
    return dot(reduced.slope, move) + 0.5 * reduced.unit * float(twice), count


@leaf
def near_gradient(reduced: ReducedLoss, crossings: Floats, count: int, gradient: Floats) -> None:
    """The gradient of the last `near_loss`. Spoils `crossings`."""
    for i in range(count):
        crossings[i] = np.float32(crossings[i] > np.float32(0.0))
    for j in range(len(gradient)):
        column = reduced.hinges[j]
        total = np.float32(0.0)
        for i in range(count):
            total += column[i] * crossings[i]
        gradient[j] = reduced.slope[j] + total


@leaf
def far_loss(reduced: ReducedLoss, move: Floats, length: float) -> float:
    """What the far rows add to `near_loss`, for a move so long: nothing within the radius."""
    total = 0.0
    if length >= reduced.radius:
        for i in reduced.order[len(reduced.gaps) :]:
            shift = dot(reduced.design[i], move)
            residual = reduced.residuals[i]
            total += max(0.0, residual - shift if residual < 0.0 else shift - residual)
    return total
