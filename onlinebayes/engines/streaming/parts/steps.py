"""How far one step of a fit moves the live rows' predictors, and part of such a step."""

import math

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.families.compound.sites import WIDEST
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel
from onlinebayes.posterior.part_predictors import Points


@kernel
def remainder(before: Points, after: Points) -> Floats:
    """The error in each row's slopes, per unit of curvature, from expanding at `before`."""
    found = np.zeros(len(before[0]))
    for i in range(len(found)):
        for k in range(N_PARTS):
            moved = after[0][i, k] - before[0][i, k]
            widening = min(after[1][i, k, k], WIDEST) - min(before[1][i, k, k], WIDEST)
            found[i] += (moved * moved + abs(widening)) / 2
    return found


@kernel
def residuals(before: Points, after: Points) -> Floats:
    """The changes in each row's means, in sds, and in its sds, as shares."""
    found = np.empty((len(before[0]), 2, N_PARTS))
    for i in range(len(found)):
        for k in range(N_PARTS):
            old = before[1][i, k, k]
            new = after[1][i, k, k]
            precision = 2 / (old + new + 1e-300)
            found[i, 0, k] = (after[0][i, k] - before[0][i, k]) * math.sqrt(precision)
            found[i, 1, k] = (new - old) * precision / 2
    return found


@kernel
def part_way(before: Points, after: Points, length: float) -> Points:
    """A large variance raises the curvature that then lowers it, so it moves less far still."""
    means = np.empty_like(before[0])
    covs = np.empty_like(before[1])
    for i in range(len(means)):
        widest = 0.0
        for k in range(N_PARTS):
            means[i, k] = before[0][i, k] + length * (after[0][i, k] - before[0][i, k])
            widest = max(widest, min(before[1][i, k, k], after[1][i, k, k], WIDEST))
        share = length / (1 + widest / 2)
        for k in range(N_PARTS):
            for n in range(N_PARTS):
                old = before[1][i, k, n]
                covs[i, k, n] = old + share * (after[1][i, k, n] - old)
    return means, covs
