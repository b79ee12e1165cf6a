"""The log posterior density, and its gradient in θ."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.exact.problem import HALF_CAUCHY, LOG_NORMAL, Problem
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf
from onlinebayes.numerics.linalg import dot, half_log_determinant, invert
from onlinebayes.numerics.special import stirling_error


class Scratch(NamedTuple):
    """`gradient` is θ's. `group_precision` is the prior precision of one group's effects."""

    gradient: Floats
    stored: Floats
    stored_gradient: Floats
    group_root: Floats
    group_precision: Floats

    @staticmethod
    def of(problem: Problem) -> "Scratch":
        (stored, dense), d = problem.transform.shape, len(problem.loadings)
        gradient = np.empty(dense + d * problem.n_groups)
        return Scratch(gradient, *np.empty((2, stored)), *np.empty((2, d, d)))


@leaf
def log_law(law: Floats, x: float) -> float:
    """The log prior density of one hyperparameter."""
    if not law[5] <= x <= law[6]:
        return -math.inf
    x = law[3] * x + law[4]
    if law[0] == HALF_CAUCHY:
        return x - math.log1p((math.exp(x) / law[2]) ** 2)
    if law[0] == LOG_NORMAL:
        return -0.5 * ((x - law[1]) / law[2]) ** 2
    return x - 0.5 * ((math.exp(x) - law[1]) / law[2]) ** 2


@leaf
def set_group_prior(position: Floats, first: int, root: Floats, precision: Floats) -> None:
    """From the parameters that start at `first`: log sds, then a root of the correlation."""
    entry = first + len(root)
    for i in range(len(root)):
        length = 1.0
        for j in range(i):
            length += position[entry + j] ** 2
        root[i, i] = math.exp(position[first + i]) / math.sqrt(length)
        for j in range(i):
            root[i, j] = root[i, i] * position[entry + j]
        entry += i
    invert(root, precision)


@leaf
def _log_prior(problem: Problem, position: Floats, scratch: Scratch) -> float:
    """Also starts the gradient."""
    gradient, total = scratch.gradient, 0.0
    size, dense, groups = len(gradient), problem.transform.shape[1], problem.n_groups
    for j in range(len(problem.fixed_linear)):
        gradient[j] = problem.fixed_linear[j] - dot(problem.fixed_precision[j], position)
        total += 0.5 * position[j] * (gradient[j] + problem.fixed_linear[j])
    for block in range(len(problem.blocks)):
        precision = math.exp(-2.0 * position[size + block])
        for j in range(problem.blocks[block, 0], problem.blocks[block, 1]):
            gradient[j] = -precision * position[j]
            total += 0.5 * position[j] * gradient[j] - position[size + block]
    root, inverse = scratch.group_root, scratch.group_precision
    set_group_prior(position, size + len(problem.blocks), root, inverse)
    total -= groups * half_log_determinant(root)
    for j in range(len(root)):
        for group in range(dense, dense + groups):
            pull = 0.0
            for k in range(len(root)):
                pull -= inverse[j, k] * position[group + k * groups]
            gradient[group + j * groups] = pull
            total += 0.5 * pull * position[group + j * groups]
    for j in range(len(problem.laws)):
        total += log_law(problem.laws[j], position[size + j])
    return total


@leaf
def log_density(
    problem: Problem, position: Floats, scratch: Scratch, value: bool, slopes: bool
) -> float:
    """Right if `value`, up to a constant. With `slopes`, it leaves `scratch.gradient` right."""
    total, kappa = _log_prior(problem, position, scratch), math.exp(position[-1])
    stored, pulls, gradient = scratch.stored, scratch.stored_gradient, scratch.gradient
    columns, values, transform = problem.columns, problem.values, problem.transform
    dense, inverse = transform.shape[1], 1.0 / kappa
    for j in range(len(stored)):
        stored[j], pulls[j] = dot(transform[j], position), 0.0
    for i in range(len(columns)):
        eta, count = problem.offsets[i], problem.counts[i]
        for a in range(columns.shape[1]):
            eta += values[i, a] * stored[columns[i, a]]
        for j in range(len(problem.loadings)):
            effect = dense + j * problem.n_groups + problem.members[i]
            eta += problem.loadings[j, i] * position[effect]
        mean = math.exp(eta)
        if value:
            total += count * eta - (count + kappa) * math.log1p(mean * inverse)
        if slopes:
            slope = (count - mean) / (1.0 + mean * inverse)
            for a in range(columns.shape[1]):
                pulls[columns[i, a]] += slope * values[i, a]
            for j in range(len(problem.loadings)):
                effect = dense + j * problem.n_groups + problem.members[i]
                gradient[effect] += slope * problem.loadings[j, i]
    for j in range(len(stored) if slopes else 0):
        for k in range(dense):
            gradient[k] += pulls[j] * transform[j, k]
    own = stirling_error(kappa)
    for j in range(problem.distinct.shape[1] if value else 0):  # log Γ(y + κ) / (Γ(κ) κ^y)
        count = problem.distinct[0, j]
        rising = (count + kappa - 0.5) * math.log1p(count * inverse) - count
        total += problem.distinct[1, j] * (rising + stirling_error(count + kappa) - own)
    return total
