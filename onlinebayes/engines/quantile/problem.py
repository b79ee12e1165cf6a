"""One quantile's posterior, as plain arrays.

The working likelihood of a residual r is τ(1−τ)/σ · exp(−ρ(r)/σ), with the check loss
ρ(r) = r (τ − 1[r < 0]). Since w ρ(r) = ρ(w r), weighted rows arrive already multiplied by their
weights, and no kernel knows of weights.

A *position* is one point of the posterior, and also the record of one draw: the dense
coefficients, the sparse group effects, the sd of each penalised block (dense ones first), then σ.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints


class Prior(NamedTuple):
    precision: Floats  # of the dense coefficients; zero within the penalised blocks
    linear: Floats  # precision @ mean
    blocks: Ints  # (start, stop) of each dense penalised block
    stretches: Floats  # a dense coefficient's prior sd over its block's; one outside the blocks
    block_scales: Floats  # half-Cauchy scale of each block's sd, dense ones first
    fixed_scale: float  # σ, or zero if it is learned
    shape: float  # a learned σ is inverse-gamma(shape, rate)
    rate: float


class Groups(NamedTuple):
    """Penalised blocks too wide to hold densely. A row has one entry in each."""

    effects: Ints  # (blocks, rows): which group effect the row touches
    values: Floats  # (blocks, rows): what multiplies it
    bounds: Ints  # block b owns effects bounds[b] to bounds[b + 1]

    @classmethod
    def none(cls, rows: int) -> "Groups":
        return cls(np.empty((0, rows), np.int64), np.empty((0, rows)), np.zeros(1, np.int64))


class Problem(NamedTuple):
    design: Floats
    groups: Groups
    response: Floats
    tau: float
    prior: Prior


def count_coefficients(problem: Problem) -> int:
    return problem.design.shape[1] + int(problem.groups.bounds[-1])


def block_bounds(problem: Problem) -> Ints:
    """(start, stop) of every penalised block among all the coefficients."""
    edges = problem.design.shape[1] + problem.groups.bounds
    return np.concatenate([problem.prior.blocks, np.column_stack([edges[:-1], edges[1:]])])


def penalties(problem: Problem, sds: Floats) -> Floats:
    """The prior precision that the blocks' sds give each coefficient; zero outside the blocks."""
    diagonal = np.zeros(count_coefficients(problem))
    if len(sds):
        for (start, stop), sd in zip(block_bounds(problem), sds, strict=True):
            diagonal[start:stop] = sd**-2
        diagonal[: problem.design.shape[1]] /= problem.prior.stretches**2
    return diagonal


def linear_predictor(problem: Problem, coefficients: Floats) -> Floats:
    dense, groups = problem.design.shape[1], problem.groups
    predictor = problem.design @ coefficients[:dense]
    for effects, values in zip(groups.effects, groups.values, strict=True):
        predictor += values * coefficients[dense + effects]
    return predictor


def take_rows(problem: Problem, rows: Ints) -> Problem:
    effects, values, bounds = problem.groups
    return Problem(
        problem.design.take(rows, axis=0),
        Groups(effects.take(rows, axis=1), values.take(rows, axis=1), bounds),
        problem.response.take(rows),
        problem.tau,
        problem.prior,
    )


def sum_rows(problem: Problem, multipliers: Floats) -> Floats:
    """Σ multiplier × design row, over all the coefficients."""
    groups = problem.groups
    total = multipliers @ problem.design
    if not len(groups.effects):
        return total
    terms = (groups.values * multipliers).ravel()
    return np.concatenate([total, np.bincount(groups.effects.ravel(), terms, groups.bounds[-1])])


def with_scale(problem: Problem, scale: float) -> Problem:
    return problem._replace(prior=problem.prior._replace(fixed_scale=scale))


def check_loss(residuals: Floats, tau: float) -> float:
    return float(residuals @ (tau - (residuals < 0.0)))
