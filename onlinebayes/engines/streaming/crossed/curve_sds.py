"""What the curves in a tier's cells lose in precision, since each has an sd that is unknown."""

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.variances.mixing import relative_change
from onlinebayes.numerics.arrays import Floats


def lost_precision(fit: TieredFit, smooth: PlacedRun) -> Floats:
    """In each known cell, by mixing over its sd's law. As with stored columns, it only widens."""
    means, covariances = smooth.marginals(fit.solution.gaussian.effects)
    log_sds = fit.tiers.parameters[smooth.key][smooth.known]
    found = np.empty(covariances.shape)
    for cell, law in enumerate(fit.tiers.step.laws[smooth.key]):
        directions, change, _ = relative_change(means[cell], covariances[cell], log_sds[cell], law)
        values, vectors = np.linalg.eigh(change)
        roots = directions @ vectors
        found[cell] = (roots * (1 - 1 / (1 + values.clip(0)))) @ roots.T
    return found
