"""The rows of a static model that stands in for a law with several predictors beside a drift.

They are the latest live ones, weighted to stand for all. Each has the filter's forecast for an
offset, and that forecast's variance for more dispersion.
"""

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows, diagonal
from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.reduced import Axes, Quadratic
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.families.compound.dispersed import POISSON_SHAPE
from onlinebayes.families.compound.family import LINEAR, POISSON, QUADRATIC, Form
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import Points

_LATEST = slice(-32_768, None)  # a doubtful fit keeps fewer live, but for a wide panel
_WIDEST = 1.0  # of a forecast's variance: a wider lognormal law is far from any gamma one
_LEAST_CURVATURE = 1e-8  # a row with less says nothing of its mean, nor of that variance
_MOST_ATYPICAL = 1.5  # a ratio of sums of squares: an sd would then be off by a fifth
_BALANCING_STEPS = 4  # Newton's, each of which changes a weight by a factor of e at most


def filtered(fit: JointFit, present: Past) -> tuple[Window, Points, Points]:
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


def rows(fit: JointFit, window: Window, forecasts: Points) -> tuple[Rows, float]:
    """Their offsets are their predictors under the fit. With kappa's share of the dispersion."""
    spec = fit.others.spec
    latest = window.rows[_LATEST]
    means = forecasts[0][_LATEST].copy()
    variances = forecasts[1][_LATEST, MEAN, MEAN]
    design = fit.layouts.expand(latest, spec.compound.constants)._replace(offsets=means)
    weights = _weights(window)
    form, own_shares = _blur(spec.compound.form, design, variances)
    found = Rows.of(form, design, spec.response(latest), spec.censored(latest), weights)
    return found, float(np.average(own_shares, weights=weights * (variances > 0) + 1e-300))


def are_typical(fit: JointFit, window: Window, precision: Floats) -> bool:
    """Whether they spread over the columns as all rows do. Gamma's prior has this `precision`."""
    from scipy.linalg import eigvalsh

    own = [each.gram(window.rows[_LATEST], _weights(window)) for each in fit.layouts.layouts]
    grams = diagonal(own), diagonal([each.gram for each in fit.bases])
    moves = fit.axes(np.eye(len(precision))).theta
    ratios = eigvalsh(*(moves.T @ each @ moves + precision for each in grams))
    return bool(np.abs(np.log(ratios)).max() < np.log(_MOST_ATYPICAL))


def balanced(fit: JointFit, found: Rows, cov: Floats, axes: Axes, prior: Quadratic) -> Rows:
    """Reweighted, so that their slopes balance the prior's where the fit is, as all rows' do.

    A linear term would do that too, but would draw the chains off where a likelihood levels off.
    """
    of_theta = np.linalg.cholesky(fit.given_others(cov))  # the fit averages over nothing else
    of_theta = np.pad(of_theta, ((0, len(cov) - len(of_theta)), (0, 0)))
    slopes = found.sites(fit.axes(of_theta).points(found)[1])[0]
    squares = slopes, slopes[:, :, None] * slopes[:, None]
    matrices = flat.matrices(found.design, len(axes.theta))
    for _ in range(_BALANCING_STEPS):
        gap = Quadratic.of_rows(found, squares, axes).plus(prior)
        moves = flat.through(matrices, axes.theta @ np.linalg.solve(gap.curvature, gap.slope))
        found = found._replace(weights=found.weights / np.exp(np.vecdot(slopes, moves).clip(-1, 1)))
    return found


def _weights(window: Window) -> Floats:
    weights = (window.given[sweep.WEIGHT] * window.shares)[_LATEST]
    return weights * window.sums.gram[0, 0] / weights.sum()


def _forecast_variances(found: Floats) -> Floats:
    """Such a variance is what flattens a row's site into its evidence."""
    site = found[sweep.SITE_CURVATURE]
    is_told = np.abs(site) > _LEAST_CURVATURE
    variances = np.zeros(len(site))
    variances[is_told] = 1 / found[sweep.CURVATURE, is_told] - 1 / site[is_told]
    return variances.clip(0, _WIDEST)


def _blur(form: Form, design: PartRows, variances: Floats) -> tuple[Form, Floats]:
    """Give the rows, in place, the law that is nearest to counts whose log mean has these.

    A gamma law with a lognormal one's variance would have too many zeros, so it takes that of the
    logarithm. Returns their form, and the share of each one's dispersion that is kappa's own.
    """
    means = design.offsets
    is_linear = form[0] == LINEAR
    own = np.exp(-means[:, LOG_KAPPA] - is_linear * means[:, MEAN])
    if form[0] == POISSON:
        own[:] = 1 / POISSON_SHAPE
    inverse_shapes = own + variances
    means[:, MEAN] += variances / 2
    means[:, LOG_KAPPA] = -np.log(inverse_shapes) - is_linear * means[:, MEAN]
    in_kappa = slice(*design.entry_starts[LOG_KAPPA : LOG_KAPPA + 2])
    own_shares = own / inverse_shapes
    design.values[:, in_kappa] *= own_shares[:, None]
    return (LINEAR if is_linear else QUADRATIC, form[1]), own_shares
