"""The live rows that so few events inform that their log-likelihoods are skewed."""

import numpy as np

from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import WIDEST, Points
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.engines.variances.widening import are_skewed, skewed_places
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.normal import group_loadings

_NUDGE = 0.01  # of a log mean, for the slope of a log curvature


def skewed_rows(live: Likelihood, hyper: Hyperparameters, points: Points) -> Rows | None:
    means, variances = points
    if not are_skewed(variances, live.weights):  # no skew is larger than its variance
        return None
    here, above = (live.sites(hyper, (means + step, variances))[1] for step in (0, _NUDGE))
    skews = variances * ((above - here) / (_NUDGE * here + 1e-300)) ** 2
    layout = live.layout
    groups, loadings = group_loadings(layout, live.rows)
    places, are_typical = skewed_places(skews, live.weights, groups, (1, layout.size))
    if not len(places):
        return None
    chosen = live._replace(rows=live.rows[places], weights=live.weights[places])

    def sites(means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        found = chosen.sites(hyper, (means.ravel(), np.minimum(covariances.ravel(), WIDEST)))
        slopes, curvatures = chosen.weights * found
        return slopes[:, None], curvatures[:, None, None]

    columns = layout.multiply(chosen.rows, np.eye(layout.size))
    design = columns[:, None], loadings[places, None], groups[places]
    return Rows(means[places, None], *design, sites, are_typical)
