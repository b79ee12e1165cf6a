"""The live rows that so few events inform that their log-likelihoods are skewed."""

import numpy as np

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.streaming.sites import WIDEST
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.engines.variances.widening import are_skewed, skewed_places
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.normal import group_loadings


def skewed_rows(rows: Derivatives) -> Rows | None:
    live, hyper = rows.live, rows.hyper
    if not (are_skewed(rows.variances, live.weights) and are_skewed(rows.skews, live.weights)):
        return None
    layout = live.layout
    groups, loadings = group_loadings(layout, live.rows)
    places, are_typical = skewed_places(rows.skews, live.weights, groups, (1, layout.size))
    if not len(places):
        return None
    chosen = live._replace(rows=live.rows[places], weights=live.weights[places])

    def sites(means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        found = chosen.sites(hyper, (means.ravel(), np.minimum(covariances.ravel(), WIDEST)))
        slopes, curvatures = chosen.weights * found
        return slopes[:, None], curvatures[:, None, None]

    columns = layout.multiply(chosen.rows, np.eye(layout.size))
    design = columns[:, None], loadings[places, None], groups[places]
    return Rows(rows.means[places, None], *design, sites, are_typical)
