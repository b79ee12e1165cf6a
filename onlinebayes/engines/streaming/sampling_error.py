"""Carry the live sample's error into the posterior, once the fit has moved far from its anchors.

The summed slopes then have a sampling variance S besides their own, which is the precision P. Such
sums are worth a precision of P (P + S)⁻¹ P. The sds are learned from that too, so that a smooth
does not take the sample's noise for a bend.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.penalties import add_to_diagonal
from onlinebayes.engines.shifts import Order, Scores
from onlinebayes.engines.streaming.calibration import ColumnRegression, group_fits
from onlinebayes.engines.streaming.fit import StaticFit
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.streaming.summing import PLAIN
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.posterior.gaussian import Gaussian

_MOST_STEPS = 30  # of the sds, which start near their end
_EPOCHS = 64  # levels of the fit, by which rows that were frozen together are told
_RIDGE = 1e-9  # of a diagonal, as stored columns are collinear

AnySolution = Any
"""Of either static engine: it has a `posterior` and a `root`, and says if it has `settled`."""


class SlopeVariance(NamedTuple):
    """S: for the stored columns with the groups eliminated, and within each group."""

    columns: Floats
    groups: Floats

    @staticmethod
    def of(columns: Floats, groups: Floats, posterior: Gaussian) -> "SlopeVariance":
        """From that of the columns before elimination, and each group's lines of summed sites."""
        p = len(columns)
        gains = posterior.groups[: len(groups), :, :p]
        crossed = np.einsum("gjp,gjq->pq", gains, groups[:, :, :p] - groups[:, :, p:-1] @ gains / 2)
        return SlopeVariance(columns - crossed - crossed.T, groups[:, :, p:-1])

    def carried_into(
        self,
        solution: AnySolution,
        sites: tuple[Floats, Floats],
        solve: Callable[[tuple[Floats, Floats], AnySolution], AnySolution],
        transform: Floats,
    ) -> AnySolution:
        """A solution of these summed sites. `solve` takes one step of the sds from another."""
        dense, groups = sites
        sites = _discounted(dense, groups, solution.posterior, self.columns), groups
        found = solution
        try:
            for _ in range(_MOST_STEPS):
                found = solve(sites, found)
                if found.settled:
                    break
        except Indefinite:  # the frozen sites curve upward somewhere, and only the prior held them
            found = _widened(solution, transform, self.columns)
        levels = found.posterior.groups.copy()
        own = levels[: len(self.groups), :, len(dense) : -1]
        own += own @ self.groups @ own
        return found._replace(posterior=Gaussian(found.posterior.dense, levels))


def with_sampling_error(fit: StaticFit) -> StaticFit:
    """The fit itself, with its anchors measured, unless they are strained."""
    solution = fit.solution
    likelihood = fit.likelihood.measured(solution.hyper, fit.points)
    fit = fit._replace(likelihood=likelihood)
    if not likelihood.anchors.is_strained:
        return fit
    total, _ = likelihood.total(solution.hyper, fit.points)
    solution = _slope_variance(fit).carried_into(
        solution,
        total.at(solution.hyper.lanes(likelihood.spec.family, total)),
        lambda sites, last: fit.solver.solve(sites, last.hyper),
        fit.solver.basis.transform,
    )
    return fit._replace(solution=solution)


def has_shifted(likelihood: Likelihood, solution: Solution, order: Order) -> bool:
    if not (likelihood.anchors.has_shifted or order.means_time):
        return False
    points = likelihood.points(solution.posterior)
    return shows_shift(likelihood, points[1], *likelihood.sites(solution.hyper, points), order)


def shows_shift(
    live: Any, variances: Floats, slopes: Floats, curvatures: Floats, order: Order
) -> bool:
    """From the live rows' log means, under any law: by their measured anchors, or by a step.

    Anchors go by the spread that the rows show, which for Poisson counts may be far over the law's.
    """
    weights = live.weights
    if live.anchors.has_shifted:
        spread = _overdispersion(weights * variances, slopes, curvatures)
        if live.anchors.allowing_for(spread).has_shifted:
            return True
    counts = live.spec.counts(live.rows, weights)
    return order.has_step(Scores(live.rows, counts, weights * slopes, weights * curvatures))


def _overdispersion(shares: Floats, slopes: Floats, curvatures: Floats) -> float:
    """The rows' squared slopes over their curvatures, weighted by `shares`, and at least one."""
    return max(float(shares @ slopes**2 / (shares @ curvatures)), 1.0)


def _widened(solution: AnySolution, transform: Floats, variance: Floats) -> AnySolution:
    """The same mean and sds, with the covariance that this `variance` of the slopes adds."""
    stored = transform @ solution.root
    values, vectors = np.linalg.eigh(stored.T @ variance @ stored)
    stretch = vectors * np.sqrt(1 + values.clip(0))
    stored = stored @ stretch
    dense = np.vstack([stored @ stored.T, solution.posterior.mean])
    posterior = Gaussian(dense, solution.posterior.groups)
    return solution._replace(posterior=posterior, root=solution.root @ stretch)


def epochs_of(levels: Floats) -> Ints:
    """Rows that were frozen at about the same level of the fit have the same number."""
    return (_EPOCHS * (levels - levels.min()) / (np.ptp(levels) or 1)).astype(np.intp)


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
    epochs = epochs_of(level)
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
    columns = sums.plain_sums().gram - explained
    return SlopeVariance.of(columns, sums.groups[..., PLAIN], fit.solution.posterior)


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
