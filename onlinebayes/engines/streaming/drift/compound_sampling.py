"""Sample a law with several predictors beside a drift, through a static model that stands in.

Its rows are the live ones. Each has the filter's forecast for an offset, and that forecast's
variance for more dispersion. Its likelihood is tilted, to have its mode where the drift's fit is.
What it cannot know, the doubt about the levels and their scales, is added to the draws as normal.
"""

from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows, diagonal
from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.parts.priors import PartPrior
from onlinebayes.engines.streaming.parts.sampling.focus import MOST_AXES
from onlinebayes.engines.streaming.parts.sampling.normality import is_nearly_normal
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.reduced import Axes, Quadratic, Reduced
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.parts.sampling.run import run
from onlinebayes.engines.streaming.parts.sampling.sampled import (
    Sampled,
    scores_of,
)
from onlinebayes.engines.streaming.parts.sums import Sites
from onlinebayes.engines.streaming.parts.widening import shares_of
from onlinebayes.engines.variances.blocks import BlockPriors
from onlinebayes.families.compound.dispersed import POISSON_SHAPE
from onlinebayes.families.compound.family import LINEAR, POISSON, QUADRATIC, Form
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import diagonals

_WIDEST = 1.0  # of a forecast's variance: a wider lognormal law is far from any gamma one
_LEAST_CURVATURE = 1e-8  # a row with less says nothing of its mean, nor of that variance
_LEAST_OWN = 0.5  # of the dispersion: with less, the stand-in's is far from linear in log kappa
_MOST_ROWS = 32_768  # the latest: a doubtful fit keeps fewer live, but for a wide panel


def sampled(fit: JointFit, present: Past, widened: GaussianCoefficients) -> Sampled | None:
    """None if the `widened` fit, which allows for unknown sds, will do as it is."""
    others: Any = fit.drift.estimate.others
    if len(present.rows) < present.layout.n_seen and not others.is_doubtful(present.rows):
        return None  # few rows are then live, and their noise would outweigh any gain
    if (rows := _stand_in(fit, present)) is None:
        return None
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
    if is_nearly_normal(rows.form, diagonals(covs), informations):
        return None
    if size > MOST_AXES:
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
    return Sampled(shares_of(joint, fit.layouts, fit.gammas), scores, {})


def _stand_in(fit: JointFit, present: Past) -> Rows | None:
    """Their offsets are their predictors under the fit, and their weights are those of all rows."""
    spec = fit.others.spec
    estimate = fit.drift.estimate
    window = present.window(spec, len(present.rows)).under(fit.drift.groups, estimate.groups)
    assert window.others is not None
    filtered = window.filter(fit.drift.table, estimate.logs, estimate.mean, estimate.coefficients)
    latest = slice(-_MOST_ROWS, None)
    found = filtered.found[:, latest]
    rows = window.rows[latest]
    means = window.others.at(estimate.coefficients)[latest, :N_PARTS].copy()
    means[:, MEAN] = found[sweep.CENTRE]
    design = fit.layouts.expand(rows, spec.compound.constants)._replace(offsets=means)
    weights = (window.given[sweep.WEIGHT] * window.shares)[latest]
    weights *= window.sums.gram[0, 0] / weights.sum()
    form, own_shares = _blur(spec.compound.form, design, _forecast_variances(found))
    if LOG_KAPPA in fit.layouts.parts and np.average(own_shares, weights=weights) < _LEAST_OWN:
        return None
    return Rows.of(form, design, spec.response(rows), spec.censored(rows), weights)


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
    return Axes(root, fit.transform @ root, np.empty((1, 0, root.shape[1])))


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
