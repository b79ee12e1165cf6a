"""Carry the live sample's error into the posterior, once the fit has moved far from its anchors.

The summed slopes then have a sampling variance S besides their own, which is the precision P. Such
sums are worth a precision of P (P + S)⁻¹ P. The sds are learned from that too, so that a smooth
does not take the sample's noise for a bend.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.penalties import add_to_diagonal
from onlinebayes.engines.streaming.calibration import ColumnRegression, group_fits
from onlinebayes.engines.streaming.fit import StaticFit
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.streaming.summing import PLAIN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.posterior.gaussian import Gaussian

_MOST_STEPS = 30  # of the sds, which start near their end
_EPOCHS = 64  # levels of the fit, by which rows that were frozen together are told
_RIDGE = 1e-9  # of a diagonal, as stored columns are collinear


class SlopeVariance(NamedTuple):
    """S: for the stored columns with the groups eliminated, and within each group."""

    columns: Floats
    groups: Floats


def with_sampling_error(fit: StaticFit) -> StaticFit:
    """The fit itself, with its anchors measured, unless they are strained."""
    solution = fit.solution
    likelihood = fit.likelihood.measured(solution.hyper, fit.points)
    fit = fit._replace(likelihood=likelihood)
    if not likelihood.anchors.is_strained:
        return fit
    variance = _slope_variance(fit)
    total, _ = likelihood.total(solution.hyper, fit.points)
    dense, groups = total.at(solution.hyper.lanes(likelihood.spec.family, total))
    sites = _discounted(dense, groups, solution.posterior, variance.columns), groups
    try:
        for _ in range(_MOST_STEPS):
            solution = fit.solver.solve(sites, solution.hyper)
            if solution.settled:
                break
    except Indefinite:  # the frozen sites curve upward somewhere, and only the prior held them
        solution = _widened(fit, variance.columns)
    levels = solution.posterior.groups.copy()
    own = levels[: len(variance.groups), :, len(dense) : -1]
    own += own @ variance.groups @ own
    posterior = Gaussian(solution.posterior.dense, levels)
    return fit._replace(solution=solution._replace(posterior=posterior))


def has_shifted(likelihood: Likelihood, solution: Solution) -> bool:
    """By the spread that the rows show, which for Poisson counts may be far more than the law's."""
    if not likelihood.anchors.has_shifted:
        return False
    points = likelihood.points(solution.posterior)
    slopes, curvatures = likelihood.sites(solution.hyper, points)
    shares = likelihood.weights * points[1]
    overdispersion = float(shares @ slopes**2 / (shares @ curvatures))
    return likelihood.anchors.allowing_for(max(overdispersion, 1.0)).has_shifted


def _widened(fit: StaticFit, variance: Floats) -> Solution:
    """The same mean and sds, with the covariance that this `variance` of the slopes adds."""
    solution = fit.solution
    transform = fit.solver.basis.transform
    stored = transform @ solution.root
    values, vectors = np.linalg.eigh(stored.T @ variance @ stored)
    stretch = vectors * np.sqrt(1 + values.clip(0))
    stored = stored @ stretch
    dense = np.vstack([stored @ stored.T, solution.posterior.mean])
    posterior = Gaussian(dense, solution.posterior.groups)
    return solution._replace(posterior=posterior, root=solution.root @ stretch)


def _slope_variance(fit: StaticFit) -> SlopeVariance:
    """From each row's slope less that of its site at its anchor, less what calibration cancels."""
    likelihood = fit.likelihood
    hyper = fit.solution.hyper
    layout = likelihood.layout
    rows = likelihood.rows
    p = likelihood.layout.size
    eta, variances = fit.points
    anchors = likelihood.anchors
    weights = likelihood.weights * anchors.gained
    anchor, level = anchors.means()
    factors = np.array(likelihood.sites(hyper, (anchor, variances)))
    errors = likelihood.sites(hyper, fit.points)[0] - factors[0] + factors[1] * (eta - anchor)

    # The rows of each time were calibrated apart, and have since moved by a distance of their own.
    epochs = (_EPOCHS * (level - level.min()) / (np.ptp(level) or 1)).astype(np.intp)
    sizes = [np.bincount(epochs, weights * factors[1] * each) for each in (errors, factors[1])]
    factors *= (sizes[0] / np.where(sizes[1] > 0, sizes[1], 1))[epochs]
    explained: Floats = np.zeros((p, p))
    if anchors.is_calibrated and layout.grouping is None:
        totals = np.concatenate([layout.gram(rows, weights * errors * f) for f in factors])
        explained = totals.T @ ColumnRegression(layout, rows, weights, factors).solve(totals)
    elif anchors.is_calibrated and layout.grouping and layout.grouping.intercept:
        codes = rows[:, layout.grouping.factor].astype(np.intp)
        count = coded.n_groups(layout)
        by_group = [np.bincount(codes, weights * errors * f, count) for f in factors]
        errors -= group_fits(codes, weights, factors, np.array(by_group, float))

    sums = likelihood.sums(weights * errors**2, hyper, fit.points, lasting=False)
    groups = sums.groups[..., PLAIN]
    gains = fit.solution.posterior.groups[: len(groups), :, :p]
    crossed = np.einsum("gjp,gjq->pq", gains, groups[:, :, :p] - groups[:, :, p:-1] @ gains / 2)
    columns = sums.plain_sums().gram - explained - crossed - crossed.T
    return SlopeVariance(columns, groups[:, :, p:-1])


def _discounted(dense: Floats, groups: Floats, posterior: Gaussian, variance: Floats) -> Floats:
    """Sites [H | b] that tell what these do, less what the `variance` of their slopes hides."""
    p = len(dense)
    whole = dense[:, :p] + dense[:, :p].T
    through_groups = np.einsum("gjp,gjq->pq", groups[:, :, :p], posterior.groups[: len(groups)])
    precision = whole - through_groups[:, :p]
    slopes = dense[:, p] - through_groups[:, -1] - precision @ posterior.mean
    sizes = np.abs(whole.diagonal())
    scales = 1 / np.sqrt(np.where(sizes > 0, sizes, np.inf))[:, None]
    both = (precision + variance) * scales * scales.T
    add_to_diagonal(both, _RIDGE)
    lost = variance @ (
        scales * np.linalg.solve(both, scales * np.column_stack([precision, slopes]))
    )
    half = (lost[:, :p] + lost[:, :p].T) / 4
    return dense - np.column_stack([half, lost[:, p] + 2 * half @ posterior.mean])
