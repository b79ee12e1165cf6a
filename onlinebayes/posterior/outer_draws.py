"""Summaries of many quantities' draws, for which only the draws far from the mean are sorted."""

import math
from statistics import NormalDist

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import kernel
from onlinebayes.posterior.tables import COLUMNS, draw_rows, interval_ends, tails

# Both are multiples of the draws that an interval needs from each tail.
_EXPECTED = 1.7  # beyond the cut, under a normal law: chance or mild skewness then leave enough
_ROOM = 2.5  # that is made for them


def bell_shaped_rows(draws: Floats, level: float) -> Floats:
    """The same as `draw_rows`, and about three times as quick where the laws are nearly normal."""
    count = draws.shape[1]
    needed = math.ceil(tails(level)[0] * count) + 2
    if 2 * _ROOM * needed >= count:
        return draw_rows(draws, level)
    cut = -NormalDist().inv_cdf(_EXPECTED * needed / count)
    result = np.empty((len(draws), len(COLUMNS)))
    outer = np.empty((len(draws), int(2 * _ROOM * needed)))
    missed = np.empty(len(draws), bool)
    _keep_outer(np.ascontiguousarray(draws), cut, needed, result, outer, missed)
    outer.sort()
    result[:, 2:] = interval_ends(outer, count, level)
    if missed.any():
        result[missed] = draw_rows(draws[missed], level)
    return result


@kernel
def _keep_outer(
    draws: Floats, cut: float, needed: int, moments: Floats, outer: Floats, missed: Bools
) -> None:
    """Each row's mean and sd, and its draws beyond `cut` sds, with the mean in the room left over.

    A row is `missed` if those are too many, or are fewer than `needed` on either side.
    """
    count = draws.shape[1]
    room = outer.shape[1]
    kept = np.empty(count)
    for row in range(len(draws)):
        values = draws[row]
        total = 0.0
        for i in range(count):
            total += values[i]
        mean = total / count
        squares = 0.0
        for i in range(count):
            squares += (values[i] - mean) * (values[i] - mean)
        moments[row, 0] = mean
        moments[row, 1] = math.sqrt(squares / (count - 1))
        reach = cut * moments[row, 1]
        found = 0
        for i in range(count):  # with no branch to mispredict
            kept[np.uint64(found)] = values[i]
            found += abs(values[i] - mean) > reach
        below = 0
        for i in range(room):
            outer[row, i] = kept[i] if i < found else mean
            below += outer[row, i] < mean
        missed[row] = found > room or min(below, found - below) < needed
