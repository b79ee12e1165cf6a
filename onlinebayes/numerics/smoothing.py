"""An exact update of the sd of a penalised block u ~ N(0, sd² I), where sd is half-Cauchy."""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import subroutine

_SLICE_WIDTH = 5.0  # in log sd


@subroutine
def move_block(
    rng: np.random.Generator,
    precision: Floats,
    linear: Floats,
    coefficients: Floats,
    start: int,
    stop: int,
    sd: float,
    prior_scale: float,
) -> float:
    """Move sd and u = coefficients[start:stop] together, in place, and return the new sd.

    Everything but the block's own prior has log density linear'θ − θ'Aθ/2, with A = `precision`,
    of which the lower triangle is read. Log sd is slice-sampled with each u_j √(A_jj + 1/sd²)
    held fixed. So a coefficient that the data pin down stays put, one that they do not scales
    with sd, and the step mixes well in both regimes. It costs O(size · len(θ)).
    """
    weights, gradient = np.empty(stop - start), np.empty(stop - start)
    for j in range(start, stop):
        total = linear[j]
        for i in range(j):
            total -= precision[j, i] * coefficients[i]
        for i in range(j, len(coefficients)):
            total -= precision[i, j] * coefficients[i]
        weights[j - start], gradient[j - start] = precision[j, j], total
    values = coefficients[start:stop]
    return slide(rng, values, weights, gradient, precision[start:stop], start, sd, prior_scale)


@subroutine
def slide(
    rng: np.random.Generator,
    values: Floats,
    weights: Floats,
    gradient: Floats,
    coupling: Floats,
    start: int,
    sd: float,
    prior_scale: float,
) -> float:
    """`move_block`, given the diagonal of A and the gradient at u = `values`.

    `coupling[j, start + i]` is A's entry for u_j and u_i, i < j. For a diagonal block, such as a
    factor's groups, give it no rows. The cost is then O(size), and each u_j also follows its
    conditional mean, so that sd moves as if the block were integrated out.
    """
    shift = np.empty(len(values))
    level = -rng.standard_exponential()
    lower = -_SLICE_WIDTH * rng.random()
    upper = lower + _SLICE_WIDTH
    while upper - lower > 1e-12:
        step = lower + (upper - lower) * rng.random()
        new = sd * math.exp(step)
        gain = step + math.log((prior_scale**2 + sd**2) / (prior_scale**2 + new**2))
        for j in range(len(values)):
            u, weight = values[j], max(weights[j], 0.0)
            ratio = (1.0 + weight * sd**2) / (1.0 + weight * new**2)
            stretch = new / sd * math.sqrt(ratio)
            mean = 0.0 if len(coupling) else (gradient[j] + weight * u) / (weight + sd**-2.0)
            shift[j] = (stretch - 1.0) * (u + stretch * mean)
            pull = gradient[j] - 0.5 * weights[j] * shift[j]
            for i in range(j if len(coupling) else 0):
                pull -= coupling[j, start + i] * shift[i]
            prior = (u / sd) ** 2 - ((u + shift[j]) / new) ** 2
            gain += shift[j] * pull + 0.5 * (math.log(ratio) + prior)
        if gain > level:
            for j in range(len(values)):
                values[j] += shift[j]
            return new
        if step < 0.0:
            lower = step
        else:
            upper = step
    return sd
