"""The dispersion's law, allowing for the group effects and their sd that it competes with.

A variational fit holds the effects still while it weighs the dispersion. With few rows in each
group, either can explain the spread, so that law is too narrow. By Louis's formula the information
that is missing is the posterior covariance of the scores.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.numerics.grids import Grid

_NUDGE = 0.05  # of the log dispersion, for the sites' derivatives
_MOST_MISSING = 0.9  # of the information: past it, the curvature at the peak says little
_WIDEST = 0.8  # a law of the log dispersion that is wider has the prior's shape, and is left so
_FEWEST_GROUPS_A_ROW = 0.02  # with larger groups, under 1% of the sd is missing


def widened_dispersion(live: Likelihood, solution: Solution, sd_law: Grid | None) -> Grid:
    """`sd_law` is that of the groups' sd, where each has one effect."""
    law = solution.hyper.dispersion
    hyper = solution.hyper
    layout = live.layout
    groups = solution.posterior.groups
    count = len(groups) - 1
    if law.discrete or law.spread > _WIDEST or count < _FEWEST_GROUPS_A_ROW * live.weights.sum():
        return law
    assert layout.grouping is not None
    points = live.points(solution.posterior)
    below, above = (
        live.sites(replace(hyper, dispersion=replace(law, logs=law.logs + step)), points)
        for step in (-_NUDGE, _NUDGE)
    )
    slopes, curvatures = live.weights * (np.array(above) - below) / (2 * _NUDGE)
    codes = live.rows[:, layout.grouping.factor].astype(np.intp)
    slopes_of = list(layout.grouping.slopes)
    loadings = live.rows[:, slopes_of] - layout.origin[slopes_of] * layout.grouping.intercept
    loadings = np.hstack([np.ones((len(codes), int(layout.grouping.intercept))), loadings])
    width = loadings.shape[1]
    pulls = np.zeros((count, width))
    bends = np.zeros((count, width, width))
    np.add.at(pulls, codes, slopes[:, None] * loadings)
    np.add.at(bends, codes, curvatures[:, None, None] * loadings[:, :, None] * loadings[:, None])

    marginal = solution.posterior.marginal_groups()[:-1, :, layout.size :]
    variances = marginal[:, :, :-1]
    bent = bends @ variances
    missing = np.einsum("gi,gij,gj->", pulls, variances, pulls) + np.sum(bent * bent.mT) / 2
    if sd_law is not None:
        own = variances.ravel() / groups[-1, 0, -2]
        shared = own @ (2 * pulls.ravel() * marginal[:, 0, -1] - bent.ravel())
        missing += (shared * sd_law.spread) ** 2
    share = min(missing * law.spread**2, _MOST_MISSING)
    stretch = min(1 / np.sqrt(1 - share), _WIDEST / law.spread)
    return replace(law, logs=law.centre + stretch * (law.logs - law.centre))
