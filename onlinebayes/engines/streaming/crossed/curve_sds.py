"""What becomes of the curves in a tier's cells, since each has an sd that is unknown."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.variances.mixing import relative_change
from onlinebayes.numerics.arrays import Floats


class MixedCurves(NamedTuple):
    """Each known cell has `lost` some precision, and moves as if its prior had these `means`."""

    smooth: PlacedRun
    lost: Floats
    means: Floats


def mixed_curves(fit: TieredFit, smooth: PlacedRun) -> MixedCurves:
    """By mixing over each sd's law. As with stored columns, it only widens."""
    means, covariances = smooth.marginals(fit.solution.gaussian.effects)
    log_sds = fit.tiers.parameters[smooth.key][smooth.known]
    lost = np.empty(covariances.shape)
    pulls = np.empty(means.shape)
    for cell, law in enumerate(fit.tiers.step.laws[smooth.key]):
        moments = means[cell], covariances[cell]
        directions, change, shift = relative_change(*moments, log_sds[cell], law)
        pulls[cell] = directions @ shift
        values, vectors = np.linalg.eigh(change)
        roots = directions @ vectors
        lost[cell] = (roots * (1 - 1 / (1 + values.clip(0)))) @ roots.T
    return MixedCurves(smooth, lost, pulls * np.exp(2 * log_sds)[:, None])
