"""Dahl's sequentially allocated split–merge move, with the clusters' parameters integrated out.

Two rows are picked. If they share a cluster, its other rows are dealt between them in random
order, each by its predictive density so far. If not, their clusters are offered as one.
"""

import math

import numpy as np

from onlinebayes.engines.sur.clusters import Base, add_row, log_evidence, posterior_factor
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.linalg import half_log_determinant

_STALENESS = 1.03  # a half's predictive law is refitted once it has grown by this factor


@subroutine
def split_or_merge(
    rng: np.random.Generator, base: Base, residuals: Floats, labels: Ints, members: Ints
) -> None:
    """Try one move. Every row must be seated. `members` is scratch, as long as `labels`."""
    size, count = residuals.shape
    first = int(rng.random() * count)
    second = (first + 1 + int(rng.random() * (count - 1))) % count
    left, right = labels[first], labels[second]
    moments, scratch = np.zeros((5, size + 1, size + 1)), np.zeros((size, size))
    whole, present, dealt = moments[0], moments[1:3], moments[3:]
    members[0], members[1], total, largest = first, second, 2, 0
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
    merged, threshold = log_evidence(base, whole, scratch), -rng.standard_exponential()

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
    base: Base,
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
    size, left = len(residuals), labels[members[0]]
    forced = labels[members[1]] != left
    factors, vector = np.zeros((2, size, size)), np.zeros(size)
    laws = np.zeros((2, size + 4))  # mean, then height, power, shrinkage, and the count at the fit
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
        if moments[side, size, size] >= _STALENESS * laws[side, size + 3]:
            _fit(base, moments[side], laws[side], factors[side])
        if side:
            members[place] = -1 - members[place]
    return chance


@leaf
def _fit(base: Base, moments: Floats, law: Floats, factor: Floats) -> None:
    """The predictive Student t of a cluster's next row, weighted by its count."""
    size = len(factor)
    count = moments[size, size]
    kappa, power = base.kappa + count, 0.5 * (base.df + count + 1.0)
    posterior_factor(base, moments, factor)
    for j in range(size):
        law[j] = moments[size, j] / kappa
    height = math.log(count) + math.lgamma(power) - math.lgamma(power - 0.5 * size)
    law[size] = height + 0.5 * size * math.log(kappa / (kappa + 1.0)) - half_log_determinant(factor)
    law[size + 1], law[size + 2], law[size + 3] = power, kappa / (kappa + 1.0), count


@inline
def _log_weight(law: Floats, factor: Floats, residuals: Floats, row: int, vector: Floats) -> float:
    size, distance = len(vector), 0.0
    for j in range(size):
        rest = residuals[j, row] - law[j]
        for k in range(j):
            rest -= factor[j, k] * vector[k]
        vector[j] = rest / factor[j, j]
        distance += vector[j] ** 2
    return law[size] - law[size + 1] * math.log(1.0 + law[size + 2] * distance)
