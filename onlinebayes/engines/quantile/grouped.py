"""The sweep of a model with many groups: Gibbs steps at a cost linear in rows and in groups.

Given the latent precisions the model is Gaussian. Each sparse block in turn moves together with the
dense coefficients θ. Its effects are written as their conditional mean plus standard normal
*deviates* that are independent of θ and of the block's sd, so those two move with the effects
integrated out. The Gaussian draws are over-relaxed, which about halves the autocorrelation.
"""

import math

import numpy as np

from onlinebayes.engines.quantile.curvature import weighted_gram
from onlinebayes.engines.quantile.gibbs import add_prior, draw_precisions, draw_scale, move_sd
from onlinebayes.engines.quantile.problem import Prior, Problem
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf, subroutine
from onlinebayes.numerics.linalg import cholesky, dot, solve_lower, solve_transposed
from onlinebayes.numerics.smoothing import move_block

STEPS = 3  # Gibbs steps in a sweep
_RELAXATION = -0.8
_INNOVATION = math.sqrt(1.0 - _RELAXATION**2)


@kernel
def run_grouped(rng: np.random.Generator, problem: Problem, position: Floats, out: Floats) -> None:
    """Advance `position` by one sweep for each row of `out`, and record it there."""
    design, groups = problem.design, problem.groups
    rows, dense = design.shape
    residuals, precisions = np.empty(rows), np.empty(rows)
    for i in range(rows):
        residuals[i] = problem.response[i] - dot(design[i], position)
        for block in range(len(groups.effects)):
            residuals[i] -= groups.values[block, i] * position[dense + groups.effects[block, i]]
    for sweep in range(len(out)):
        for _ in range(STEPS):
            loss = 0.0
            for i in range(rows):
                loss += residuals[i] * (problem.tau - (residuals[i] < 0.0))
            position[-1] = draw_scale(rng, problem.prior, rows, loss)
            draw_precisions(rng, residuals, position[-1], precisions)
            gram = weighted_gram(design, precisions)
            for block in range(len(groups.effects)):
                _move_groups(rng, problem, block, gram, precisions, residuals, position)
        for j in range(len(position)):
            out[sweep, j] = position[j]


@subroutine
def _move_groups(
    rng: np.random.Generator,
    problem: Problem,
    block: int,
    gram: Floats,
    precisions: Floats,
    residuals: Floats,
    position: Floats,
) -> None:
    """Move θ, the dense blocks' sds, and one sparse block with its sd. Keeps `residuals` true."""
    design, prior, groups = problem.design, problem.prior, problem.groups
    rows, dense = design.shape
    first, count = groups.bounds[block], groups.bounds[block + 1] - groups.bounds[block]
    theta, effects = position[:dense], position[dense + first : dense + first + count]
    sds, index = position[dense + groups.bounds[-1] : -1], len(prior.blocks) + block
    members, values = groups.effects[block], groups.values[block]

    # The likelihood's linear terms and precisions. Residuals become the working response.
    linear, cross = np.zeros(dense), np.zeros((count, dense))
    own, pulls = np.zeros(count), np.zeros(count)
    for i in range(rows):
        group, weighted = members[i] - first, precisions[i] * values[i]
        residuals[i] += dot(design[i], theta) + values[i] * effects[group]
        pull = precisions[i] * residuals[i] + (problem.tau - 0.5) / position[-1]
        own[group] += weighted * values[i]
        pulls[group] += pull * values[i]
        for j in range(dense):
            linear[j] += pull * design[i, j]
            cross[group, j] += weighted * design[i, j]

    given, deviates = np.empty(count), np.empty(count)
    for group in range(count):
        given[group] = pulls[group] - dot(cross[group], theta)
    sds[index] = move_sd(rng, own, given, effects, sds[index], prior.block_scales[index], 3)
    for group in range(count):
        root = math.sqrt(own[group] + 1.0 / sds[index] ** 2)
        deviates[group] = effects[group] * root - given[group] / root

    for group in range(count):
        own[group] = 1.0 / (own[group] + 1.0 / sds[index] ** 2)  # now a variance
        for j in range(dense):
            linear[j] -= own[group] * pulls[group] * cross[group, j]
    precision = weighted_gram(cross, own)
    for i in range(dense):
        for j in range(dense):
            precision[i, j] = gram[i, j] - precision[i, j]
    _move_dense(rng, prior, precision, linear, sds, theta)

    for group in range(count):
        deviate = _RELAXATION * deviates[group] + _INNOVATION * rng.standard_normal()
        centre = own[group] * (pulls[group] - dot(cross[group], theta))
        effects[group] = centre + deviate * math.sqrt(own[group])
    for i in range(rows):
        residuals[i] -= dot(design[i], theta) + values[i] * effects[members[i] - first]


@subroutine
def _move_dense(
    rng: np.random.Generator,
    prior: Prior,
    precision: Floats,
    linear: Floats,
    sds: Floats,
    theta: Floats,
) -> None:
    """Move θ and its blocks' sds, given the likelihood's precision and linear term (spoiled)."""
    _stretch(prior.stretches, 1, precision, linear, theta)
    for block in range(len(prior.blocks)):
        start, stop, scale = (
            prior.blocks[block, 0],
            prior.blocks[block, 1],
            prior.block_scales[block],
        )
        sds[block] = move_block(rng, precision, linear, theta, start, stop, sds[block], scale)
    _stretch(prior.stretches, -1, precision, linear, theta)
    add_prior(prior, sds, precision)
    for j in range(len(theta)):
        linear[j] += prior.linear[j] - dot(precision[j], theta)
    if not cholesky(precision):
        return
    solve_lower(precision, linear)
    for j in range(len(theta)):
        linear[j] = (1.0 - _RELAXATION) * linear[j] + _INNOVATION * rng.standard_normal()
    solve_transposed(precision, linear)
    for j in range(len(theta)):
        theta[j] += linear[j]


@leaf
def _stretch(
    stretches: Floats, power: int, precision: Floats, linear: Floats, theta: Floats
) -> None:
    """Change to coordinates in which each block's prior is spherical, or with power −1, back."""
    for i in range(len(theta)):
        factor = stretches[i] ** power
        theta[i], linear[i] = theta[i] / factor, linear[i] * factor
        for j in range(len(theta)):
            precision[i, j] *= factor
            precision[j, i] *= factor
