"""Kappa's spread where small groups could supply the dispersion too.

One Gaussian lets the effects' means answer to kappa, but not their variances nor their sd. By
Louis's formula the information that is then missing is the posterior variance of kappa's score.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.variances.noise import Noise, Spread
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.normal import GaussianCoefficients

_NUDGE = 0.05  # of an sd of log kappa, for the sites' derivatives
_MOST_ROWS_A_GROUP = 20  # with more, a few percent of the sd is missing at most
_MOST_MISSING = 0.75  # of the information: past it, the curvature at the peak says little


def coupled(found: PartFit, joint: GaussianCoefficients, sd: Grid | None) -> GaussianCoefficients:
    """The `joint` law, stretched along the average row's log kappa.

    `sd` is the law of the mean's eliminated groups' sd, if they have only one.
    """
    live, solver, solution, *_ = found
    own = live.layouts.effects[0]
    are_small = solver.bases[0].gram[0, 0] < _MOST_ROWS_A_GROUP * live.layouts.n_groups
    if LOG_KAPPA not in live.layouts.parts or own.start == own.stop or not are_small:
        return joint
    j = live.layouts.parts.index(LOG_KAPPA)
    basis = solver.bases[j]
    reading = basis.gram[0] @ basis.transform
    fitted, widened = (reading @ each.root[solver.gammas[j]] for each in (solution, joint))
    move = solver.transform @ solution.root @ fitted / np.linalg.norm(fitted)
    variance = fitted @ fitted / (1 - min(_missing_share(found, move, sd), _MOST_MISSING))
    growth = max(variance / (widened @ widened) - 1, 0)
    noise = Noise(joint, solver.transform)
    stretch = growth * np.outer(widened, widened) / (widened @ widened)
    return noise.with_spread(noise.spread.plus(Spread(stretch)))


def _missing_share(found: PartFit, move: Floats, sd: Grid | None) -> float:
    """Of the information about a `move` of theta by one posterior sd."""
    live, solver, solution, (means, covs), *_ = found
    design = live.design
    changes = np.zeros(means.shape)
    for part, own in enumerate(map(slice, design.entry_starts[:-1], design.entry_starts[1:])):
        changes[:, part] = _NUDGE * np.vecdot(design.values[:, own], move[design.columns[:, own]])
    above, below = live.sites((means + changes, covs)), live.sites((means - changes, covs))
    weights = live.weights / (2 * _NUDGE)
    slopes = weights * (above[0] - below[0])[:, MEAN]
    curvatures = weights * (above[1] - below[1])[:, MEAN, MEAN]

    own = live.layouts.effects[0]
    blocks = solution.posterior.groups[:, :, live.layouts.size : -1][:, own, own]
    variances, prior = blocks[:-1], blocks[-1]
    loadings = design.loadings[:, own]
    bends = np.zeros(variances.shape)
    np.add.at(bends, design.members, np.einsum("i,ij,ik->ijk", curvatures, loadings, loadings))
    bent = bends @ variances
    share = np.sum(bent * bent.mT) / 2
    if sd is not None:
        pulls = np.bincount(design.members, slopes * loadings[:, 0], len(variances))
        effects = solver.centre(solution.posterior).effects[:, own.start]
        cross = variances.ravel() @ (2 * pulls * effects - bent.ravel()) / prior.item()
        share += (cross * replace(sd, logs=2 * sd.logs).moments()[1] / (2 * prior.item())) ** 2
    return float(share)
