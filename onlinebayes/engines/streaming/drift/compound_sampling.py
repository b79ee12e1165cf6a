"""Sample a law with several predictors beside a drift.

A short history is sampled whole. For a longer one, or one that fades, a static model stands in.
Its rows are the live ones. Each has the filter's forecast for an offset, and that forecast's
variance for more dispersion. Its likelihood is tilted, to have its mode where the drift's fit is.
What it cannot know, the doubt about the levels and their scales, is added to the draws as normal.
"""

from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows, diagonal
from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.compound_whole import whole
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.parts.priors import PartPrior
from onlinebayes.engines.streaming.parts.sampling.focus import MOST_AXES
from onlinebayes.engines.streaming.parts.sampling.normality import is_nearly_normal
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.reduced import Axes, Quadratic, Reduced
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import MOST_COST, Rows
from onlinebayes.engines.streaming.parts.sampling.run import run
from onlinebayes.engines.streaming.parts.sampling.sampled import (
    Sampled,
    scores_of,
)
from onlinebayes.engines.streaming.parts.sampling.whole import Whole
from onlinebayes.engines.streaming.parts.sums import Sites
from onlinebayes.engines.streaming.parts.widening import shares_of
from onlinebayes.engines.variances.blocks import BlockPriors
from onlinebayes.families.compound.dispersed import POISSON_SHAPE
from onlinebayes.families.compound.family import LINEAR, POISSON, QUADRATIC, Form
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import locate
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import Points, diagonals

_WIDEST = 1.0  # of a forecast's variance: a wider lognormal law is far from any gamma one
_LEAST_CURVATURE = 1e-8  # a row with less says nothing of its mean, nor of that variance
_LEAST_OWN = 0.5  # of the dispersion: with less, the stand-in's is far from linear in log kappa

# Where the levels supply more of the dispersion, all of them must move before kappa can rise far.
# If its logarithm has a larger variance it has such a tail, which takes thrice as long to find.
_MOSTLY_OWN = 0.8
_VAGUE_KAPPA = 0.15
_PATIENCE = 3

_EVEN_LEVELS = (np.arange(4000) + 0.5) / 4000
_OTHERS = np.arange(N_PARTS) != MEAN
_MOST_ROWS = 32_768  # the latest: a doubtful fit keeps fewer live, but for a wide panel


def sampled(fit: JointFit, present: Past, widened: GaussianCoefficients) -> Sampled | None:
    """None if the `widened` fit, which allows for unknown sds, will do as it is."""
    others: Any = fit.drift.estimate.others
    if len(present.rows) < present.layout.n_seen and not others.is_doubtful(present.rows):
        return None  # few rows are then live, and their noise would outweigh any gain
    window, forecasts, filtered = _filtered(fit, present)
    rows, own_share = _stand_in(fit, window, forecasts)
    normal = fit.beside(fit.drift.solution)
    size = len(normal.mean)
    prior, precision, linear = _priors(fit)
    of_theta = normal.root[:, : fit.bases[0].size]  # the fit averages over nothing else
    at_mode = _sites(rows, _axes(fit, of_theta).points(rows)[1])
    own = Quadratic.of_rows(rows, at_mode, _axes(fit, np.eye(size)))
    cov = np.linalg.inv(_positive(own.curvature, np.linalg.inv(normal.root).T) + precision)
    axes = _axes(fit, np.linalg.cholesky(cov))
    covs = axes.points(rows)[1]
    informations = rows.weights[:, None] * np.abs(diagonals(at_mode[1]))
    variances = np.maximum(
        diagonals(covs), diagonals(_axes(fit, normal.root).points(rows)[1]) * _OTHERS
    )
    if is_nearly_normal(rows.form, variances, informations):
        return None
    is_all_held = len(present.rows) == present.layout.n_seen and window.spec.half_life is None
    if is_all_held and rows.cost < MOST_COST and (found := whole(fit, window, filtered, prior)):
        is_tied = own_share < _MOSTLY_OWN and np.median(variances[:, LOG_KAPPA]) > _VAGUE_KAPPA
        return _from_whole(fit, found, _PATIENCE if is_tied else 1)
    axes = axes.holding(diagonal([each.left_out for each in fit.bases]))
    if axes.gamma.shape[1] > MOST_AXES:
        curvatures = rows.weights[:, None, None] * at_mode[1]
        axes = axes.focused(rows.form, rows.design, diagonals(covs), curvatures)

    likelihood = Quadratic.of_rows(rows, _sites(rows, covs), axes)
    tilt = (precision @ normal.mean - linear - own.slope) @ axes.gamma
    likelihood = likelihood._replace(slope=likelihood.slope + tilt)
    penalty = Quadratic.of_penalty(precision, prior, normal.mean, axes)
    along = ridges(fit.layouts.parts, fit.bases, normal.mean, axes.gamma)
    target = Reduced(rows, normal.mean, axes, likelihood, penalty, prior, along)
    ran = run(target)

    from_sds = widened.root @ widened.root.T - normal.root @ normal.root.T
    unknown = _from_drift(fit, cov) + _positive(from_sds, np.linalg.cholesky(cov))
    change = axes.gamma @ (ran.moments.cov - np.eye(target.n_shared)) @ axes.gamma.T
    root = np.linalg.cholesky(cov + change + unknown)
    rotation, scores = scores_of(root, axes.gamma, ran, prior)
    joint = fit.normal(normal.mean + axes.gamma @ ran.moments.mean, root @ rotation)
    shares_little = prior.kappas and own_share < _LEAST_OWN
    kappas = {"kappa": _kappas(prior, normal)} if shares_little else {}
    return Sampled(shares_of(joint, fit.layouts, fit.gammas), scores, kappas)


def _kappas(prior: FixedPrior, normal: GaussianCoefficients) -> Floats:
    """Quantiles of a shared one. Its likelihood is taken as normal in the dispersion that it adds,
    and so levels off as that vanishes."""
    ((place, own),) = prior.kappas.items()
    assert own.kappa is not None
    log_prior = own.kappa.log_prior
    centre = own.unit * normal.mean[place]
    (curvature,), linear = (each.ravel() for each in own.near(centre, 0.0))
    slope = linear[0] / own.unit - curvature * centre / own.unit**2
    information = (1 / (normal.root[place] @ normal.root[place]) - curvature) / own.unit**2

    def log_density(logs: Floats) -> Floats:
        excess = np.expm1(centre - logs)
        return log_prior(logs) + excess * (slope - max(information, abs(slope)) * excess / 2)

    return locate(log_density, own.kappa.log_bounds).quantiles(_EVEN_LEVELS)


def _from_whole(fit: JointFit, target: Whole, patience: float) -> Sampled:
    ran = run(target, patience)
    size = fit.gammas[-1].stop
    root = np.linalg.cholesky(ran.moments.cov[:size, :size])
    rotation, scores = scores_of(root, np.eye(size, target.n_shared), ran, target.prior)
    joint = fit.normal(ran.moments.mean[:size], root @ rotation)
    sds = target.sds(ran.draws.hyperparameters)
    return Sampled(shares_of(joint, fit.layouts, fit.gammas), scores, sds)


def _filtered(fit: JointFit, present: Past) -> tuple[Window, Points, Points]:
    """The live rows, and their predictors just before and just after each is seen."""
    estimate = fit.drift.estimate
    window = present.window(fit.others.spec, len(present.rows))
    window = window.under(fit.drift.groups, estimate.groups)
    assert window.others is not None
    found = window.filter(
        fit.drift.table, estimate.logs, estimate.mean, estimate.coefficients
    ).found
    means = window.others.at(estimate.coefficients)[:, :N_PARTS].copy()
    means[:, MEAN] = found[sweep.CENTRE]
    covs = np.zeros((len(means), N_PARTS, N_PARTS))
    covs[:, MEAN, MEAN] = variances = _forecast_variances(found)
    after = means.copy(), covs.copy()
    after[0][:, MEAN] += variances * found[sweep.SLOPE]
    after[1][:, MEAN, MEAN] /= 1 + variances * found[sweep.SITE_CURVATURE].clip(0)
    return window, (means, covs), after


def _stand_in(fit: JointFit, window: Window, forecasts: Points) -> tuple[Rows, float]:
    """With the share of the dispersion that is kappa's own.

    Their offsets are their predictors under the fit, and their weights are those of all rows.
    """
    spec = fit.others.spec
    latest = slice(-_MOST_ROWS, None)
    rows = window.rows[latest]
    means = forecasts[0][latest].copy()
    design = fit.layouts.expand(rows, spec.compound.constants)._replace(offsets=means)
    weights = (window.given[sweep.WEIGHT] * window.shares)[latest]
    weights *= window.sums.gram[0, 0] / weights.sum()
    form, own_shares = _blur(spec.compound.form, design, forecasts[1][latest, MEAN, MEAN])
    found = Rows.of(form, design, spec.response(rows), spec.censored(rows), weights)
    are_told = forecasts[1][latest, MEAN, MEAN] > 0
    return found, float(np.average(own_shares, weights=weights * are_told + 1e-300))


def _forecast_variances(found: Floats) -> Floats:
    """Such a variance is what flattens a row's site into its evidence."""
    site = found[sweep.SITE_CURVATURE]
    is_told = np.abs(site) > _LEAST_CURVATURE
    variances = np.zeros(len(site))
    variances[is_told] = 1 / found[sweep.CURVATURE, is_told] - 1 / site[is_told]
    return variances.clip(0, _WIDEST)


def _blur(form: Form, design: PartRows, variances: Floats) -> tuple[Form, Floats]:
    """Give the rows, in place, the mean and variance of counts whose log mean has these.

    Returns their form, and the share of each one's dispersion that is kappa's own.
    """
    means = design.offsets
    is_linear = form[0] == LINEAR
    own = np.exp(variances - means[:, LOG_KAPPA] - is_linear * means[:, MEAN])
    if form[0] == POISSON:
        own[:] = 1 / POISSON_SHAPE
    inverse_shapes = own + np.expm1(variances)
    means[:, MEAN] += variances / 2
    means[:, LOG_KAPPA] = -np.log(inverse_shapes) - is_linear * means[:, MEAN]
    in_kappa = slice(*design.entry_starts[LOG_KAPPA : LOG_KAPPA + 2])
    own_shares = own / inverse_shapes
    design.values[:, in_kappa] *= own_shares[:, None]
    return (LINEAR if is_linear else QUADRATIC, form[1]), own_shares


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


def _axes(fit: JointFit, root: Floats) -> Axes:
    transform = diagonal([each.fitted_transform for each in fit.bases])
    return Axes(root, transform @ root, np.empty((1, 0, root.shape[1])))


def _sites(rows: Rows, covs: Floats) -> Sites:
    return row_sites(rows.form, rows.y, rows.censored, rows.design.offsets, covs)


def _from_drift(fit: JointFit, cov: Floats) -> Floats:
    """The part of gamma's covariance that the stand-in, whose own is `cov`, lacks."""
    given = fit.drift.solution.root
    size = len(given)
    held = np.linalg.inv(np.linalg.inv(cov)[:size, :size])
    unknown = diagonal([_positive(given @ given.T - held, given), np.zeros((len(cov) - size,) * 2)])
    following = np.linalg.solve(cov[size:, size:], cov[size:])
    return unknown + following.T @ fit.others.from_scales @ following


def _positive(matrix: Floats, root: Floats) -> Floats:
    """Without its negative eigenvalues, relative to `root @ root.T`."""
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
    kept = root @ vectors * np.sqrt(values.clip(0))
    return kept @ kept.T
