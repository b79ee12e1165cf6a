"""What sampling leaves: a normal law with the draws' moments, and the draws as its noise."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.parameters import CHAINS, DRAWS

MOST_COEFFICIENTS = 500
"""Of all the parts, besides the largest grouping's. More would need many more draws."""


class Sampled(NamedTuple):
    """`scores` are draws of the noise that the `parts` share. `sds` are any draws of those."""

    parts: list[GaussianCoefficients]
    scores: Floats
    sds: dict[str, Floats]


def scores_of(root: Floats, draws: Floats, prior: FixedPrior) -> Floats:
    """As many as `draws()` gives, with a mean of zero and a unit covariance.

    `draws` are of gamma. Any variance that the root has and they lack is taken as normal.
    """
    size = CHAINS * DRAWS
    for place in prior.kappas:  # its tail is the longest, so the draws are stratified by it
        draws = draws[:, np.argsort(draws[place])]
    chosen = draws[:, (2 * np.arange(size) + 1) * draws.shape[1] // (2 * size)]
    scores = np.linalg.solve(root, chosen - chosen.mean(axis=1, keepdims=True)).T
    values, vectors = np.linalg.eigh(scores.T @ scores / size)
    noise = np.random.default_rng(0).standard_normal(scores.shape)
    scores += noise @ (vectors * np.sqrt((1 - values).clip(0))) @ vectors.T
    scores -= scores.mean(axis=0)
    values, vectors = np.linalg.eigh(scores.T @ scores / size)
    return scores @ (vectors / np.sqrt(values)) @ vectors.T
