"""The laws of the dispersion and of the groups' sd, each allowing for the other.

A variational fit holds the effects still while it weighs the dispersion. With few rows in each
group, either can explain the spread, so that law is too narrow. By Louis's formula the information
that is missing is the posterior covariance of the scores.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.normal import group_loadings

_NUDGE = 0.05  # of the log dispersion, for the sites' derivatives
_MOST_MISSING = 0.75  # of the information: past it, the curvature at the peak says little
_WIDEST = 0.8  # a law of the log dispersion that is wider has the prior's shape, and is left so
_FEWEST_GROUPS_A_ROW = 0.02  # with larger groups, under 1% of the sd is missing


def coupled(
    live: Likelihood, points: Points, solution: Solution, sds: GroupSds
) -> tuple[Grid, GroupSds]:
    """The dispersion's law, and the sds with theirs. `points` are the live rows'."""
    hyper = solution.hyper
    law = hyper.dispersion
    groups = solution.posterior.groups
    count = len(groups) - 1
    if law.discrete or law.spread > _WIDEST or count < _FEWEST_GROUPS_A_ROW * live.weights.sum():
        return law, sds
    below, above = (
        live.sites(replace(hyper, dispersion=replace(law, logs=law.logs + step)), points)
        for step in (-_NUDGE, _NUDGE)
    )
    slopes, curvatures = live.weights * (np.array(above) - below) / (2 * _NUDGE)
    codes, loadings = group_loadings(live.layout, live.rows)
    width = loadings.shape[1]
    pulls = np.zeros((count, width))
    bends = np.zeros((count, width, width))
    np.add.at(pulls, codes, slopes[:, None] * loadings)
    np.add.at(bends, codes, curvatures[:, None, None] * loadings[:, :, None] * loadings[:, None])

    # Given the coefficients, whose own share is slight: what the effects have in common with the
    # intercept moves no row.
    size = live.layout.size
    variances = groups[:-1, :, size:-1]
    bent = bends @ variances
    missing = np.einsum("gi,gij,gj->", pulls, variances, pulls) + np.sum(bent * bent.mT) / 2
    share = min(missing * law.spread**2, _MOST_MISSING)
    if sds.law is not None:
        means = groups[:-1, 0, -1] - groups[:-1, 0, :size] @ solution.posterior.mean
        prior = groups[-1, 0, -2]
        cross = variances.ravel() @ (2 * pulls.ravel() * means - bent.ravel()) / prior
        sd_of_variance = replace(sds.law, logs=2 * sds.law.logs).moments()[1]
        through_sd = (cross * law.spread * sd_of_variance / (2 * prior)) ** 2
        through_sd = min(through_sd, _MOST_MISSING - share)
        sds = sds._replace(law=_tempered(sds, 1 - through_sd / (1 - share)))
        share += through_sd
    stretch = min(1 / np.sqrt(1 - share), _WIDEST / law.spread)
    return replace(law, logs=law.centre + stretch * (law.logs - law.centre)), sds


def _tempered(sds: GroupSds, power: float) -> Grid:
    """The lone sd's law, with its likelihood to this power."""
    assert sds.law is not None
    prior = sds.prior.laws[0].log_density_of_log(sds.law.logs)
    own = np.log(sds.law.probabilities + 1e-300)
    return Grid.weigh(sds.law.logs, power * own + (1 - power) * prior)
