"""The Gibbs step of Zhu, Weng, Zeng, Ren and Li, which needs no tuning.

The check loss is |r|/2 + (τ − ½) r, and exp(−|r|/2σ) is a mixture of normals over their precision
w. Given the residual, w is inverse Gaussian; given every w, the coefficients are Gaussian.
"""

import math

import numpy as np

from onlinebayes.engines.quantile.hamiltonian.reduced_loss import ReducedLoss, far_loss, length_of
from onlinebayes.engines.quantile.products import dense_gram
from onlinebayes.engines.quantile.target import QuantilePrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import COUNT, FIRST, START, WIDTH, level_precision
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import cholesky, dot, draw_gaussian

_LEAST_VARIANCE = 1e-10  # in squared scales: a row any more precise would swamp the others' digits


@leaf
def draw_scale(rng: np.random.Generator, prior: QuantilePrior, rows: int, loss: float) -> float:
    if prior.fixed_scale > 0.0:
        return prior.fixed_scale
    return (prior.rate + max(loss, 0.0)) / rng.standard_gamma(prior.shape + rows)


@subroutine
def draw_precisions(rng: np.random.Generator, residuals: Floats, scale: float) -> Floats:
    """Inverse Gaussians with mean 1/(2σ|r|) and shape 1/(4σ²).

    This is Michael, Schucany and Haas's method written for 1/w, which stays finite at r = 0.
    The random numbers are all drawn first, so that the arithmetic vectorises.
    """
    normals = np.empty(len(residuals))
    uniforms = np.empty(len(residuals))
    precisions = np.empty(len(residuals))
    for i in range(len(residuals)):
        normals[i] = rng.standard_normal()
        uniforms[i] = rng.random()
    for i in range(len(residuals)):
        size = abs(residuals[i]) / scale
        noise = normals[i] * normals[i]
        root = size + noise + math.sqrt(noise * (noise + 2.0 * size))
        variance = root if uniforms[i] * (root + size) <= root else size * size / root
        precisions[i] = 0.5 / (max(variance, _LEAST_VARIANCE) * scale * scale)
    return precisions


@leaf
def fill_prior(
    prior: QuantilePrior, parameters: Floats, scratch: Floats, precision: Floats
) -> None:
    """precision ← the prior's, where all coefficients are dense."""
    for i in range(len(precision)):
        for j in range(len(precision)):
            precision[i, j] = prior.precision[i, j]
    spans = prior.components.spans
    for s in range(len(spans)):
        start, count, width = spans[s, START], spans[s, COUNT], spans[s, WIDTH]
        level_precision(parameters, spans[s, FIRST], width, scratch)
        for j in range(width):
            for k in range(width):
                for g in range(start, start + count):
                    row = g + j * count
                    column = g + k * count
                    stretch = prior.stretches[row] * prior.stretches[column]
                    precision[row, column] = scratch[0, j, k] / stretch


@subroutine
def reduced_gibbs(
    rng: np.random.Generator,
    reduced: ReducedLoss,
    prior: QuantilePrior,
    scale: float,
    prior_precision: Floats,
    move: Floats,
) -> None:
    """Update `move`, the coefficients less the centre, with latent precisions for near rows only.

    Holding the far rows' signs makes their loss linear. The step is reversible for that reduced
    posterior, so a Metropolis test on the loss it left out makes it exact.
    """
    near = len(reduced.gaps)
    size = len(move)
    design = np.empty((near, size))
    residuals = np.empty(near)
    for k in range(near):
        for j in range(size):
            design[k, j] = reduced.design[reduced.order[k], j]
        residuals[k] = reduced.residuals[reduced.order[k]] - dot(design[k], move)
    precisions = draw_precisions(rng, residuals, scale)

    proposal = np.empty(size)
    for j in range(size):
        proposal[j] = (
            prior.linear[j] - dot(prior_precision[j], reduced.centre) - reduced.slope[j] / scale
        )
    for k in range(near):
        residual = reduced.residuals[reduced.order[k]]
        pull = precisions[k] * residual + (0.5 if residual < 0.0 else -0.5) / scale
        for j in range(size):
            proposal[j] += pull * design[k, j]
    precision = dense_gram(design, precisions)
    for i in range(size):
        for j in range(i + 1):
            precision[i, j] += prior_precision[i, j]
    if cholesky(precision):
        draw_gaussian(rng, precision, proposal)
        left_out = far_loss(reduced, proposal, length_of(reduced, proposal))
        left_out -= far_loss(reduced, move, length_of(reduced, move))
        if left_out <= scale * rng.standard_exponential():
            for j in range(size):
                move[j] = proposal[j]
