"""A Gaussian stand-in for θ given the hyperparameters. It only shapes the moves.

With precision H = LL' and linear term b, the *deviates* L'θ − L⁻¹b are nearly standard normal,
and nearly independent of the hyperparameters. The group effects are eliminated first, so the cost
is linear in groups.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.engines.exact.density import Scratch, set_group_prior
from onlinebayes.engines.exact.problem import Problem
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import (
    cholesky,
    dot,
    half_log_determinant,
    solve_lower,
    solve_transposed,
)


class Quadratic(NamedTuple):
    """H, or L, in three parts: gamma's, each group's own, and each group's with gamma; then b."""

    dense: Floats
    own: Floats
    cross: Floats
    linear: Floats

    def blank(self) -> "Quadratic":
        return Quadratic(*map(np.zeros_like, self))


class Surrogate(NamedTuple):
    """A log-likelihood quadratic in θ at `kappa`; `share` of its variance goes as 1/κ."""

    likelihood: Quadratic
    kappa: float
    share: float


def quadratic(problem: Problem, weights: Floats, pulls: Floats) -> Quadratic:
    """The sum over rows of pull · η − weight · η²/2."""
    columns, values, transform = problem.columns, problem.values, problem.transform
    (stored, dense), d, groups = transform.shape, len(problem.loadings), problem.n_groups
    pulls, half = pulls - weights * problem.offsets, np.zeros((stored, stored))
    expansion.add_gram(columns, values, weights, half)
    linear: list[np.ndarray] = [
        np.bincount(columns.ravel(), (pulls[:, None] * values).ravel(), stored) @ transform
    ]
    own, cross = np.empty((groups, d, d)), np.empty((groups, d, dense))
    for j, loading in enumerate(problem.loadings):
        weighted, cells = weights * loading, problem.members[:, None] * stored + columns
        sums = np.bincount(cells.ravel(), (weighted[:, None] * values).ravel(), groups * stored)
        cross[:, j] = sums.reshape(groups, stored) @ transform
        linear.append(np.bincount(problem.members, pulls * loading, groups))
        for k, other in enumerate(problem.loadings):
            own[:, j, k] = np.bincount(problem.members, weighted * other, groups)
    return Quadratic(transform.T @ (half + half.T) @ transform, own, cross, np.concatenate(linear))


@leaf
def factorise(
    problem: Problem, surrogate: Surrogate, position: Floats, scratch: Scratch, factor: Quadratic
) -> float:
    """Fill in L and L⁻¹b at the position's hyperparameters. Returns log |L|, or NaN."""
    source, matrix, size = surrogate.likelihood, factor.dense, len(factor.linear)
    scale = 1.0 / (1.0 + surrogate.share * (surrogate.kappa * math.exp(-position[-1]) - 1.0))
    for i in range(size):
        factor.linear[i] = scale * source.linear[i]
    for i in range(len(matrix)):
        for j in range(i + 1):
            matrix[i, j] = scale * source.dense[i, j]
        matrix[i, i] *= 1.0 + 1e-13
    for i in range(len(problem.fixed_linear)):
        factor.linear[i] += problem.fixed_linear[i]
        for j in range(i + 1):
            matrix[i, j] += problem.fixed_precision[i, j]
    for block in range(len(problem.blocks)):
        for i in range(problem.blocks[block, 0], problem.blocks[block, 1]):
            matrix[i, i] += math.exp(-2.0 * position[size + block])
    prior = scratch.group_precision
    set_group_prior(position, size + len(problem.blocks), scratch.group_root, prior)
    total = 0.0
    for group in range(len(factor.own)):
        total += _eliminate(source, scale, prior, group, factor)
    if not cholesky(matrix):
        return math.nan
    whiten(factor, factor.linear)
    return total + half_log_determinant(matrix)


@leaf
def _eliminate(source: Quadratic, scale: float, prior: Floats, group: int, out: Quadratic) -> float:
    own, cross, dense = out.own[group], out.cross[group], len(out.dense)
    for j in range(len(own)):
        for k in range(j + 1):
            own[j, k] = scale * source.own[group, j, k] + prior[j, k]
    if not cholesky(own):
        return math.nan
    for j in range(len(own)):
        for i in range(dense):
            rest = scale * source.cross[group, j, i]
            for k in range(j):
                rest -= own[j, k] * cross[k, i]
            cross[j, i] = rest / own[j, j]
            for k in range(i + 1):
                out.dense[i, k] -= cross[j, i] * cross[j, k]
    return half_log_determinant(own)


@leaf
def whiten(factor: Quadratic, vector: Floats) -> None:
    """vector ← L⁻¹ vector."""
    groups, d, dense = factor.cross.shape
    for group in range(groups):
        for j in range(d):
            rest = vector[dense + j * groups + group]
            for k in range(j):
                rest -= factor.own[group, j, k] * vector[dense + k * groups + group]
            rest /= factor.own[group, j, j]
            vector[dense + j * groups + group] = rest
            for i in range(dense):
                vector[i] -= rest * factor.cross[group, j, i]
    solve_lower(factor.dense, vector)


@leaf
def colour(factor: Quadratic, deviates: Floats, position: Floats) -> None:
    """Set θ from its deviates."""
    groups, d, dense = factor.cross.shape
    for i in range(len(deviates)):
        position[i] = deviates[i] + factor.linear[i]
    solve_transposed(factor.dense, position)
    for group in range(groups):
        for j in range(d - 1, -1, -1):
            rest = position[dense + j * groups + group] - dot(factor.cross[group, j], position)
            for k in range(j + 1, d):
                rest -= factor.own[group, k, j] * position[dense + k * groups + group]
            position[dense + j * groups + group] = rest / factor.own[group, j, j]


@leaf
def standardise(factor: Quadratic, position: Floats, deviates: Floats) -> None:
    """The inverse of `colour`."""
    groups, d, dense = factor.cross.shape
    for i in range(len(deviates)):
        deviates[i] = -factor.linear[i]
    for i in range(dense):
        for j in range(i + 1):
            deviates[j] += factor.dense[i, j] * position[i]
    for group in range(groups):
        for j in range(d):
            total = dot(factor.cross[group, j], position)
            for k in range(j, d):
                total += factor.own[group, k, j] * position[dense + k * groups + group]
            deviates[dense + j * groups + group] += total


@kernel
def exchange(
    problem: Problem,
    surrogate: Surrogate,
    position: Floats,
    deviates: Floats,
    scratch: Scratch,
    factor: Quadratic,
) -> bool:
    """Set θ from `deviates`, leaving the old ones in `scratch.gradient`. False if H is singular."""
    if math.isnan(factorise(problem, surrogate, position, scratch, factor)):
        return False
    standardise(factor, position, scratch.gradient)
    colour(factor, deviates, position)
    return True
