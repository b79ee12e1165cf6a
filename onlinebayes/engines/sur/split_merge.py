"""Dahl's sequentially allocated split–merge move, with the clusters' parameters integrated out.

Two rows are picked. If they share a cluster, its other rows are dealt between them in random
order, each by its predictive density so far. If not, their clusters are offered as one.
"""

import math

import numpy as np

from onlinebayes.engines.sur.clusters import BaseMeasure, add_row, log_evidence, posterior_factor
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.linalg import half_log_determinant

_STALENESS = 1.03  # a half's predictive law is refitted once it has grown by this factor
_HEIGHT, _POWER, _SHRINKAGE, _COUNT = range(-4, 0)  # a predictive law's numbers, after its mean


@subroutine
def split_or_merge(
    rng: np.random.Generator, base: BaseMeasure, residuals: Floats, labels: Ints, members: Ints
) -> None:
    """Try one move. Every row must be seated. `members` is scratch, as long as `labels`."""
    size, count = residuals.shape
    first = int(rng.random() * count)
    second = (first + 1 + int(rng.random() * (count - 1))) % count
    left, right = labels[first], labels[second]
    moments = np.zeros((5, size + 1, size + 1))
    scratch = np.zeros((size, size))
    whole, present, dealt = moments[0], moments[1:3], moments[3:]
    members[0] = first
    members[1] = second
    total = 2
    largest = 0
    for i in range(count):
        largest = max(largest, labels[i])
        if labels[i] == left or labels[i] == right:
            add_row(present[int(labels[i] != left)], residuals, i)
            if i != first and i != second:
                members[total] = i
                total += 1
    for j in range(size + 1):
        for k in range(j + 1):
            whole[j, k] = present[0, j, k] + present[1, j, k]
    merged = log_evidence(base, whole, scratch)
    threshold = -rng.standard_exponential()

    if left == right:
        chance = _deal(rng, base, residuals, labels, members[:total], -math.inf, dealt)
        apart = log_evidence(base, dealt[0], scratch) + log_evidence(base, dealt[1], scratch)
        if apart - merged - chance > threshold:
            for i in members[:total]:
                if i < 0:
                    labels[-1 - i] = largest + 1
    else:
        apart = log_evidence(base, present[0], scratch) + log_evidence(base, present[1], scratch)
        needed = threshold + apart - merged
        if _deal(rng, base, residuals, labels, members[:total], needed, dealt) > needed:
            for i in range(count):
                labels[i] = left if labels[i] == right else labels[i]


@subroutine
def _deal(
    rng: np.random.Generator,
    base: BaseMeasure,
    residuals: Floats,
    labels: Ints,
    members: Ints,
    needed: float,
    moments: Floats,
) -> float:
    """Deal rows between the first two, and return the log probability of the deal.

    A row that goes with the second is marked -1 - row. If those two are in different clusters, the
    deal follows the labels, and ends early once its log probability is below `needed`.
    """
    size = len(residuals)
    left = labels[members[0]]
    forced = labels[members[1]] != left
    factors = np.zeros((2, size, size))
    vector = np.zeros(size)
    laws = np.zeros((2, size + 4))
    chance = 0.0
    for place in range(len(members)):
        if chance <= needed:
            break
        side = place
        if place >= 2:
            other = place + int(rng.random() * (len(members) - place))
            members[place], members[other] = members[other], members[place]
            row = members[place]
            odds = _log_weight(laws[1], factors[1], residuals, row, vector)
            odds -= _log_weight(laws[0], factors[0], residuals, row, vector)
            share = 1.0 / (1.0 + math.exp(-abs(odds)))  # of the likelier side
            if forced:
                side = int(labels[row] != left)
            else:
                side = int((rng.random() < share) == (odds > 0.0))
            chance += math.log(share) - abs(odds) * ((odds > 0.0) != (side == 1))
        add_row(moments[side], residuals, members[place])
        if moments[side, size, size] >= _STALENESS * laws[side, _COUNT]:
            _set_predictive(base, moments[side], laws[side], factors[side])
        if side:
            members[place] = -1 - members[place]
    return chance


@leaf
def _set_predictive(base: BaseMeasure, moments: Floats, law: Floats, factor: Floats) -> None:
    """The predictive Student t of a cluster's next row, weighted by its count."""
    size = len(factor)
    count = moments[size, size]
    kappa = base.kappa + count
    power = 0.5 * (base.df + count + 1.0)
    posterior_factor(base, moments, factor)
    for j in range(size):
        law[j] = moments[size, j] / kappa
    height = math.log(count) + math.lgamma(power) - math.lgamma(power - 0.5 * size)
    law[_HEIGHT] = (
        height + 0.5 * size * math.log(kappa / (kappa + 1.0)) - half_log_determinant(factor)
    )
    law[_POWER] = power
    law[_SHRINKAGE] = kappa / (kappa + 1.0)
    law[_COUNT] = count


@inline
def _log_weight(law: Floats, factor: Floats, residuals: Floats, row: int, vector: Floats) -> float:
    size = len(vector)
    distance = 0.0
    for j in range(size):
        rest = residuals[j, row] - law[j]
        for k in range(j):
            rest -= factor[j, k] * vector[k]
        vector[j] = rest / factor[j, j]
        distance += vector[j] ** 2
    return law[_HEIGHT] - law[_POWER] * math.log(1.0 + law[_SHRINKAGE] * distance)
