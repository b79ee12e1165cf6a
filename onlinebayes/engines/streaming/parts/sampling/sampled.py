"""What sampling leaves: a normal law with the draws' moments, and the draws as its noise."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.run import Run
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.parameters import CHAINS, DRAWS


class Sampled(NamedTuple):
    """`scores` are draws of the first noises that the coefficients of the `parts` share.

    `sds` are any draws of those.
    """

    parts: list[Any]
    scores: Floats
    sds: dict[str, Floats]


def scores_of(root: Floats, axes: Floats, run: Run, prior: FixedPrior) -> tuple[Floats, Floats]:
    """A rotation of the root's columns, and then the scores of the first ones.

    The run's coefficients move gamma, which leads the root's rows, by the `axes`. There are as many
    scores as `draws()` gives, with a mean of zero and a unit covariance. Any variance that the root
    has and the draws lack is taken as normal.
    """
    size = CHAINS * DRAWS
    draws = run.draws.coefficients
    for place in prior.kappas:  # its tail is the longest, so the draws are stratified by it
        draws = draws[:, np.argsort(axes[place] @ draws)]
    chosen = draws[:, (2 * np.arange(size) + 1) * draws.shape[1] // (2 * size)]
    rotation, loadings = np.linalg.qr(np.linalg.solve(root, axes), "complete")
    loadings = loadings[: len(draws)]
    scores = (loadings @ chosen).T
    values, vectors = np.linalg.eigh(loadings @ run.moments.cov @ loadings.T)
    noise = np.random.default_rng(0).standard_normal(scores.shape)
    scores += noise @ (vectors * np.sqrt((1 - values).clip(0))) @ vectors.T
    scores -= scores.mean(axis=0)
    values, vectors = np.linalg.eigh(scores.T @ scores / size)
    return rotation, scores @ (vectors / np.sqrt(values)) @ vectors.T
