"""Sample a law with several predictors beside a drift.

A short history is sampled whole. For a longer one, or one that fades, a static model stands in.
What that cannot know, the doubt about the levels and their scales, is added to the draws as normal.
"""

from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, diagonal
from onlinebayes.engines.streaming.drift import compound_stand_in as stand_in
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.compound_kappa import kappa_law
from onlinebayes.engines.streaming.drift.compound_whole import whole
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.parts.priors import PartPrior
from onlinebayes.engines.streaming.parts.sampling.focus import MOST_AXES
from onlinebayes.engines.streaming.parts.sampling.normality import is_nearly_normal
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.reduced import Quadratic, Reduced
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import MOST_COST
from onlinebayes.engines.streaming.parts.sampling.run import run
from onlinebayes.engines.streaming.parts.sampling.sampled import Sampled, scores_of
from onlinebayes.engines.streaming.parts.sampling.whole import Whole
from onlinebayes.engines.streaming.parts.widening import shares_of
from onlinebayes.engines.variances.blocks import BlockPriors
from onlinebayes.families.compound.family import INFLATED
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import EVEN_LEVELS
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import diagonals

_MOST_NARROWING = 0.5  # of a variance: a row also tells of its columns through later forecasts

# Where the levels supply more of the dispersion, all of them must move before kappa can rise far,
# which the stand-in's cannot. If its logarithm has a larger variance it has such a tail, which
# takes thrice as long to find.
_MOSTLY_OWN = 0.8
_VAGUE_KAPPA = 0.15
_PATIENCE = 3

# So has the logit of extra zeros past this variance, where a smooth makes each move dearer.
_VAGUE_ZEROS = 0.1

_OTHERS = np.arange(N_PARTS) != MEAN


def sampled(fit: JointFit, present: Past, widened: GaussianCoefficients) -> Sampled | None:
    """None if the `widened` fit, which allows for unknown sds, will do as it is."""
    others: Any = fit.drift.estimate.others
    has_frozen = len(present.rows) < present.layout.n_seen
    if has_frozen and not others.is_doubtful(present.rows):
        return None  # few rows are then live, and their noise would outweigh any gain
    window, forecasts, filtered = stand_in.filtered(fit, present)
    rows, own_share = stand_in.rows(fit, window, forecasts)
    normal = fit.beside(fit.drift.solution)
    prior, precision, linear = _priors(fit)
    if has_frozen and not stand_in.are_typical(fit, window, precision):
        return None
    at_fit = rows.sites(np.zeros((len(rows.y), N_PARTS, N_PARTS)))
    curvature = Quadratic.of_rows(rows, at_fit, fit.axes(np.eye(len(precision)))).curvature
    cov = np.linalg.inv(_at_least(0, curvature, np.linalg.inv(normal.root).T) + precision)
    axes = fit.axes(np.linalg.cholesky(cov))
    covs = axes.points(rows)[1]
    informations = rows.weights[:, None] * np.abs(diagonals(at_fit[1]))
    variances = np.maximum(
        diagonals(covs), diagonals(fit.axes(normal.root).points(rows)[1]) * _OTHERS
    )
    if is_nearly_normal(rows.form, variances, informations):
        return None
    is_all_held = not has_frozen and window.spec.half_life is None
    if is_all_held and rows.cost < MOST_COST and (found := whole(fit, window, filtered, prior)):
        is_tied = own_share < _MOSTLY_OWN and np.median(variances[:, LOG_KAPPA]) > _VAGUE_KAPPA
        has_vague_zeros = rows.form[1] == INFLATED and np.median(variances[:, ZERO]) > _VAGUE_ZEROS
        is_slow = has_vague_zeros and bool(fit.bases[0].blocks)
        return _from_whole(fit, found, _PATIENCE if is_tied or is_slow else 1)
    axes = axes.holding(diagonal([each.left_out for each in fit.bases]))
    pulls = precision @ axes.gamma
    of_prior = Quadratic(linear @ axes.gamma - normal.mean @ pulls, axes.gamma.T @ pulls)
    rows = stand_in.balanced(fit, rows, cov, axes, of_prior)
    if axes.gamma.shape[1] > MOST_AXES:
        curvatures = rows.weights[:, None, None] * at_fit[1]
        axes = axes.focused(rows.form, rows.design, diagonals(covs), curvatures)

    likelihood = Quadratic.of_rows(rows, rows.sites(covs), axes)
    penalty = Quadratic.of_penalty(precision, prior, normal.mean, axes)
    along = ridges(fit.layouts.parts, fit.bases, normal.mean, axes.gamma)
    ran = run(Reduced(rows, normal.mean, axes, likelihood, penalty, prior, along))

    from_sds = widened.root @ widened.root.T - normal.root @ normal.root.T
    change = axes.gamma @ (ran.moments.cov - np.eye(len(ran.moments.cov))) @ axes.gamma.T
    drawn = cov + change + _at_least(0, from_sds, np.linalg.cholesky(cov))
    root = np.linalg.cholesky(drawn + _from_drift(fit, cov, drawn))
    rotation, scores = scores_of(root, axes.gamma, ran, prior)
    joint = fit.normal(normal.mean + axes.gamma @ ran.moments.mean, root @ rotation)
    kappas = {}
    if prior.kappas and own_share < _MOSTLY_OWN:
        kappas["kappa"] = kappa_law(fit, present, own_share).quantiles(EVEN_LEVELS)
    return Sampled(shares_of(joint, fit.layouts, fit.gammas), scores, kappas)


def _from_whole(fit: JointFit, target: Whole, patience: float) -> Sampled:
    ran = run(target, patience)
    size = fit.gammas[-1].stop
    root = np.linalg.cholesky(ran.moments.cov[:size, :size])
    rotation, scores = scores_of(root, np.eye(size, target.n_shared), ran, target.prior)
    joint = fit.normal(ran.moments.mean[:size], root @ rotation)
    sds = target.sds(ran.draws.hyperparameters)
    return Sampled(shares_of(joint, fit.layouts, fit.gammas), scores, sds)


def _priors(fit: JointFit) -> tuple[FixedPrior, Floats, Floats]:
    """With the precision and the linear term of all gamma's prior, as the fit took it."""
    solver = fit.drift.solver
    basis = solver.basis
    own = PartPrior(solver.spec.prior, solver.fixed_prior)
    precision, linear = (np.pad(each, (0, basis.size - basis.n_fixed)) for each in own.fixed)
    blocks = BlockPriors(basis, own.prior)
    blocks.add(precision, blocks.start(fit.drift.solution.hyper.log_sds))
    others = fit.others.normal_prior()
    prior = FixedPrior([own, *fit.others.priors], fit.bases)
    return prior, diagonal([precision, others[0]]), np.append(linear, others[1])


def _from_drift(fit: JointFit, cov: Floats, drawn: Floats) -> Floats:
    """What the filter changes in gamma's covariance: the stand-in's `cov`, or `drawn` from it."""
    given = fit.drift.solution.root
    size = len(given)
    change = given @ given.T - fit.given_others(cov)
    levels = _at_least(-_MOST_NARROWING, change, np.linalg.cholesky(fit.given_others(drawn)))
    following = np.linalg.solve(cov[size:, size:], cov[size:])
    return np.pad(levels, (0, len(cov) - size)) + following.T @ fit.others.from_scales @ following


def _at_least(least: float, matrix: Floats, root: Floats) -> Floats:
    """With no smaller eigenvalue, relative to `root @ root.T`."""
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
    vectors = root @ vectors
    return (vectors * values.clip(least)) @ vectors.T
