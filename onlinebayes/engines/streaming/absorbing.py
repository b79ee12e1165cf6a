"""The prior and the posterior of an absorbed factor's levels, as lines [K | V | a].

Given the stored coefficients θ, a level's effect is N(a − Kθ, V).
"""

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.streaming.priors import WIDTH
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import LEVEL_SCALE
from onlinebayes.posterior.parameters import OwnNoise


def prior_lines(basis: Basis) -> Floats:
    """`(levels, p + 2)`. The prior is on each level's mean, so it takes out what slopes add."""
    gains = basis.slope_means()
    return np.column_stack([gains, np.full(len(gains), WIDTH**2), np.zeros(len(gains))])


def with_prior_gains(dense: Floats, groups: Floats, lines: Floats) -> tuple[Floats, Floats]:
    """The sites, with the part of the levels' prior that involves θ."""
    gains = lines[:, :-2]
    dense = dense.copy()
    dense[:, :-1] += gains.T @ gains / (2 * WIDTH**2)
    groups = groups.copy()
    groups[:, 0, :-2] += gains / WIDTH**2
    return dense, groups


def with_unseen_level(posterior: Gaussian) -> Gaussian:
    """With its last line that of a level with no rows: one more draw like the known ones."""
    lines = posterior.groups[:-1, 0]
    count = len(lines)
    average = lines.mean(axis=0)
    gains = lines[:, :-2] - average[:-2]
    deviations = lines[:, -1] - average[-1] - gains @ posterior.mean
    squares = deviations @ deviations + np.vdot(gains @ posterior.cov, gains)
    spread = squares / (count - 1) + average[-2]
    average[-2] = spread * (1 + 1 / count) + (LEVEL_SCALE / count) ** 2 + average[-2] / count
    return Gaussian(posterior.dense, np.concatenate([lines, [average]])[:, None])


def with_room(posterior: Gaussian, count: int) -> Gaussian:
    """A copy with places for `count` levels. Those that are yet to come have the prior's width."""
    roomy = posterior.with_groups(count)
    roomy.groups[len(posterior.groups) - 1 : -1, 0, -2] = WIDTH**2
    return roomy


def named_law(
    basis: Basis, mean: Floats, root: Floats, groups: Floats
) -> tuple[Floats, Floats, OwnNoise | None]:
    """The mean, root and own noise of `basis.all_names`, from gamma's and the eliminated lines."""
    named_mean: Floats = basis.report @ mean[: basis.n_fixed]
    named_root: Floats = basis.report @ root[: basis.n_fixed]
    if (factor := basis.absorbed) is None:
        return named_mean, named_root, None
    lines = groups[:, 0]
    gains = lines[:, :-2] @ basis.transform[:, : len(mean)]
    named_mean = factor.reported(named_mean, lines[:, -1] - gains @ mean)
    named_root = factor.reported(named_root, -gains @ root)

    # Each coefficient has the noise of its own level, and of the reference level.
    reference = factor.order[0]
    is_reference = np.arange(len(lines)) == reference
    sds = np.sqrt(lines[:, -2:-1]) * np.column_stack([~is_reference, is_reference])
    weights = factor.reported(np.zeros((len(basis.names), 2)), sds)
    keys = np.full(weights.shape, reference)
    keys[factor.place : factor.place + len(factor.listed), 0] = factor.listed
    return named_mean, named_root, OwnNoise(keys, weights)
