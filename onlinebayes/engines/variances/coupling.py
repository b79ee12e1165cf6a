"""The laws of the dispersion and of the groups' sd, each allowing for the other.

A variational fit holds the effects still while it weighs the dispersion. With few rows in each
group, either can explain the spread, so that law is too narrow. By Louis's formula the information
that is missing is the posterior covariance of the scores.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.normal import group_loadings

_NUDGE = 0.05  # of the log dispersion, for the sites' derivatives
MOST_MISSING = 0.75  # of the information: past it, the curvature at the peak says little
_WIDEST = 0.8  # a law of the log dispersion that is wider has the prior's shape, and is left so
_FEWEST_GROUPS_A_ROW = 0.02  # with larger groups, under 1% of the sd is missing


class Rivals(NamedTuple):
    """A group term: each live row's group and loadings, and the groups' first `means`.

    The `variances` are given the coefficients, whose own share is slight: what the effects have in
    common with the intercept moves no row. A lone sd has a `law`, and its `prior`, and was fitted
    with this `variance`.
    """

    codes: Ints
    loadings: Floats
    means: Floats
    variances: Floats
    variance: float
    law: Grid | None
    prior: Law


def is_coupled(live: Likelihood, dispersion: Grid, n_groups: int) -> bool:
    are_small = n_groups >= _FEWEST_GROUPS_A_ROW * live.weights.sum()
    return bool(are_small and can_stretch(dispersion))


def coupled(
    live: Likelihood, points: Points, solution: Solution, sds: GroupSds
) -> tuple[Grid, GroupSds]:
    """The dispersion's law, and the eliminated groups' sds with theirs."""
    groups = solution.posterior.groups
    if not is_coupled(live, solution.hyper.dispersion, len(groups) - 1):
        return solution.hyper.dispersion, sds
    size = live.layout.size
    means = groups[:-1, 0, -1] - groups[:-1, 0, :size] @ solution.posterior.mean
    codes, loadings = group_loadings(live.layout, live.rows)
    variances = groups[:-1, :, size:-1]
    rivals = Rivals(
        codes, loadings, means, variances, groups[-1, 0, -2], sds.law, sds.prior.laws[0]
    )
    dispersion, (law,) = coupled_laws(live, points, solution.hyper, [rivals])
    return dispersion, sds._replace(law=law)


def coupled_laws(
    live: Likelihood, points: Points, hyper: Hyperparameters, rivals: Sequence[Rivals]
) -> tuple[Grid, list[Grid | None]]:
    """Of the dispersion, and of each term's lone sd. `points` are the live rows'."""
    law = hyper.dispersion
    if not rivals:
        return law, []
    below, above = (
        live.sites(replace(hyper, dispersion=replace(law, logs=law.logs + step)), points)
        for step in (-_NUDGE, _NUDGE)
    )
    slopes, curvatures = live.weights * (np.array(above) - below) / (2 * _NUDGE)
    missing = np.array([_missing(each, slopes, curvatures) for each in rivals]) * law.spread**2
    share = min(missing[:, 0].sum(), MOST_MISSING)
    laws = []
    for each, through_sd in zip(rivals, missing[:, 1], strict=True):
        through_sd = min(through_sd, MOST_MISSING - share)
        own = each.law
        power = 1 - through_sd / (1 - share)
        laws.append(own and tempered(own, each.prior.log_density_of_log(own.logs), power))
        share += through_sd
    return stretched(law, 1 / np.sqrt(1 - share)), laws


def can_stretch(dispersion: Grid) -> bool:
    return not dispersion.discrete and dispersion.spread <= _WIDEST


def stretched(dispersion: Grid, growth: float) -> Grid:
    """About the mean of its log. Tempering would raise that, as the likelihood levels off."""
    centre = dispersion.centre
    growth = min(growth, _WIDEST / dispersion.spread)
    return replace(dispersion, logs=centre + growth * (dispersion.logs - centre))


def _missing(rivals: Rivals, slopes: Floats, curvatures: Floats) -> tuple[float, float]:
    """The information lost through the effects, and through their sd."""
    codes, loadings, means, variances, prior, law, _ = rivals
    pulls = np.zeros(variances.shape[:2])
    bends = np.zeros(variances.shape)
    for j, own in enumerate(loadings.T):
        pulls[:, j] = np.bincount(codes, slopes * own, len(pulls))
        for k, other in enumerate(loadings.T):
            bends[:, j, k] = np.bincount(codes, curvatures * own * other, len(pulls))
    bent = np.einsum("gij,gjk->gik", bends, variances)
    direct = np.einsum("gi,gij,gj->", pulls, variances, pulls) + np.sum(bent * bent.mT) / 2
    if law is None:
        return direct, 0.0
    cross = variances.ravel() @ (2 * pulls.ravel() * means - bent.ravel()) / prior
    sd_of_variance = replace(law, logs=2 * law.logs).moments()[1]
    return direct, (cross * sd_of_variance / (2 * prior)) ** 2


def tempered(law: Grid, log_prior: Floats, power: float) -> Grid:
    """With its likelihood to this power. `log_prior` is at its atoms."""
    own = np.log(law.probabilities + 1e-300)
    return Grid.weigh(law.logs, power * own + (1 - power) * log_prior, law.discrete)
