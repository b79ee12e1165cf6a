"""The prior of a tier's effects, and their Gaussian law given it and a quadratic likelihood."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.arrow import factorise_levels
from onlinebayes.numerics.components import level_precision
from onlinebayes.numerics.jit import inline, kernel, leaf

EFFECT, WIDTH, PARAMETER, HAS_OWN_SD = range(4)

_INFLATION = 1.0 + 1e-13  # of a diagonal: about what rounding takes when a tier is integrated out


class CellPrior(NamedTuple):
    """Cells are independent, and so are each one's effects, with these `precisions`.

    But a *run* of `WIDTH` effects from `EFFECT` has parameters, from `PARAMETER` on. Either each
    cell has a log sd of its own, which scales those precisions, as a curve's does. Or all share one
    covariance, as in `numerics.components`.
    """

    runs: Ints
    precisions: Floats  # (cells, effects)


class Quadratics(NamedTuple):
    """For each cell: its effects' present `values`, and a log likelihood about those."""

    values: Floats
    gradient: Floats
    blocks: Floats


@kernel
def prior_precisions(prior: CellPrior, parameters: Floats) -> Floats:
    """`(cells, effects, effects)`."""
    count, width = prior.precisions.shape
    found = np.zeros((count, width, width))
    scratch = np.zeros((2, width, width))
    for g in range(count):
        for j in range(width):
            found[g, j, j] = prior.precisions[g, j]
    for run in range(len(prior.runs)):
        fill_run(prior, run, parameters, 0, scratch, found, prior.runs[run, EFFECT])
    return found


@leaf
def fill_run(
    prior: CellPrior,
    run: int,
    parameters: Floats,
    first: int,
    scratch: Floats,
    out: Floats,
    at: int,
) -> float:
    """Write a run's precision in the cells from `first` on, with its first effect `at`.

    Returns half the log determinant of them all, up to a constant.
    """
    effect = prior.runs[run, EFFECT]
    width = prior.runs[run, WIDTH]
    parameter = prior.runs[run, PARAMETER]
    if not prior.runs[run, HAS_OWN_SD]:
        total = -len(out) * level_precision(parameters, parameter, width, scratch)
        for j in range(width):
            for k in range(width):
                for g in range(len(out)):
                    out[g, at + j, at + k] = scratch[0, j, k]
        return total
    total = 0.0
    for g in range(len(out)):
        log_sd = parameters[parameter + first + g]
        total -= width * log_sd
        precision = math.exp(-2.0 * log_sd)
        for j in range(width):
            out[g, at + j, at + j] = precision * prior.precisions[first + g, effect + j]
    return total


@leaf
def condition(
    cells: Quadratics, first: int, effect: int, precisions: Floats, factors: Floats, to_mean: Floats
) -> float:
    """The law of some effects from `effect` on, in the cells from `first` on, given the others.

    It leaves the `factors` of their precisions, and the whitened steps `to_mean`, `(cells, effects,
    1)`. Returns the log evidence but for the prior's determinant; -inf if rounding has spoiled it.
    """
    values, gradient, blocks = cells
    count, width, _ = factors.shape
    total = 0.0
    for g in range(count):
        cell = np.uint64(first + g)
        for j in range(width):
            own = np.uint64(effect + j)
            pull = 0.0
            for k in range(width):
                other = np.uint64(effect + k)
                pull -= precisions[g, j, k] * values[cell, other]
                factors[g, j, k] = blocks[cell, own, other] + precisions[g, j, k]
            factors[g, j, j] *= _INFLATION
            to_mean[g, j, 0] = gradient[cell, own] + pull
            total += 0.5 * pull * values[cell, own]
    if not factorise_levels(factors, to_mean):
        return -math.inf
    product = 1.0
    for g in range(count):
        for j in range(width):
            total += 0.5 * to_mean[g, j, 0] * to_mean[g, j, 0]
            product *= factors[g, j, j]
            if not 1e-100 < product < 1e100:  # one logarithm serves many pivots
                total -= math.log(product)
                product = 1.0
    return total - math.log(product)


@inline
def take_steps(cells: Quadratics, first: int, effect: int, steps: Floats) -> None:
    """Move the same effects by `steps`, which are shaped as `to_mean` is."""
    values, gradient, blocks = cells
    for g in range(len(steps)):
        cell = np.uint64(first + g)
        for j in range(steps.shape[1]):
            own = np.uint64(effect + j)
            values[cell, own] += steps[g, j, 0]
            for k in range(gradient.shape[1]):
                gradient[cell, k] -= blocks[cell, own, k] * steps[g, j, 0]
