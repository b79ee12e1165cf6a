"""The Gibbs step of Zhu, Weng, Zeng, Ren and Li, which needs no tuning.

The check loss is |r|/2 + (τ − ½) r, and exp(−|r|/2σ) is a mixture of normals over their precision
w. Given the residual, w is inverse Gaussian; given every w, the coefficients are Gaussian.
"""

import math

import numpy as np

from onlinebayes.engines.quantile.curvature import weighted_gram
from onlinebayes.engines.quantile.folding import Fold, far_loss
from onlinebayes.engines.quantile.problem import Prior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import cholesky, dot, draw_gaussian


@leaf
def draw_scale(rng: np.random.Generator, prior: Prior, rows: int, loss: float) -> float:
    if prior.fixed_scale > 0.0:
        return prior.fixed_scale
    return (prior.rate + max(loss, 0.0)) / rng.standard_gamma(prior.shape + rows)


@leaf
def draw_precisions(
    rng: np.random.Generator, residuals: Floats, scale: float, precisions: Floats
) -> None:
    """Inverse Gaussians with mean 1/(2σ|r|) and shape 1/(4σ²).

    This is Michael, Schucany and Haas's method written for 1/w, which stays finite at r = 0.
    """
    for i in range(len(residuals)):
        size, noise = abs(residuals[i]) / scale, rng.standard_normal() ** 2
        root = size + noise + math.sqrt(noise * (noise + 2.0 * size))
        variance = root if rng.random() * (root + size) <= root else size * size / root
        precisions[i] = 0.5 / (max(variance, 1e-10) * scale * scale)


@leaf
def add_prior(prior: Prior, sds: Floats, precision: Floats) -> None:
    """Add the dense coefficients' prior precision, given the blocks' sds."""
    for i in range(len(precision)):
        for j in range(len(precision)):
            precision[i, j] += prior.precision[i, j]
    for block in range(len(prior.blocks)):
        for j in range(prior.blocks[block, 0], prior.blocks[block, 1]):
            precision[j, j] += 1.0 / (sds[block] * prior.stretches[j]) ** 2


@subroutine
def folded_gibbs(
    rng: np.random.Generator,
    fold: Fold,
    prior: Prior,
    scale: float,
    sds: Floats,
    move: Floats,
) -> None:
    """Update `move`, the coefficients less the centre, with latent precisions for near rows only.

    Holding the far rows' signs makes their loss linear. The step is reversible for that folded
    posterior, so a Metropolis test on the loss it left out makes it exact.
    """
    near, size = len(fold.gaps), len(move)
    design, residuals, precisions = np.empty((near, size)), np.empty(near), np.empty(near)
    for k in range(near):
        for j in range(size):
            design[k, j] = fold.design[fold.order[k], j]
        residuals[k] = fold.residuals[fold.order[k]] - dot(design[k], move)
    draw_precisions(rng, residuals, scale, precisions)

    precision: Floats = np.zeros((size, size))
    proposal = np.empty(size)
    add_prior(prior, sds, precision)
    for j in range(size):
        proposal[j] = prior.linear[j] - dot(precision[j], fold.centre) - fold.slope[j] / scale
    for k in range(near):
        residual = fold.residuals[fold.order[k]]
        pull = precisions[k] * residual + (0.5 if residual < 0.0 else -0.5) / scale
        for j in range(size):
            proposal[j] += pull * design[k, j]
    precision = weighted_gram(design, precisions)
    add_prior(prior, sds, precision)
    if cholesky(precision):
        draw_gaussian(rng, precision, proposal)
        if far_loss(fold, proposal) - far_loss(fold, move) <= scale * rng.standard_exponential():
            for j in range(size):
                move[j] = proposal[j]


@leaf
def move_sd(
    rng: np.random.Generator,
    strengths: Floats,
    pulls: Floats,
    effects: Floats,
    sd: float,
    prior_scale: float,
    steps: int,
) -> float:
    """Move a block's half-Cauchy sd with its effects integrated out, and carry the effects along.

    Effect u has log likelihood pull u − strength u²/2. Log sd takes random-walk steps of assorted
    sizes, and each effect keeps its distance from its conditional mean, in conditional sds.
    """
    old, current = sd, -math.inf
    for step in range(steps + 1):  # the first only evaluates the present sd
        size = 2.5 * len(pulls) ** (-0.5 * math.sqrt(rng.random())) if step else 0.0
        new = sd * math.exp(size * rng.standard_normal())
        height = math.log(new / (prior_scale**2 + new**2))
        for j in range(len(pulls)):
            ratio = 1.0 + strengths[j] * new**2
            height += 0.5 * ((pulls[j] * new) ** 2 / ratio - math.log(ratio))
        if current - height < rng.standard_exponential():
            sd, current = new, height
    for j in range(len(pulls)):
        before, after = strengths[j] + 1.0 / old**2, strengths[j] + 1.0 / sd**2
        effects[j] = pulls[j] / after + (effects[j] - pulls[j] / before) * math.sqrt(before / after)
    return sd
