"""The location model: response = linear predictor + a local scale × an error of a learned law.

It is fitted by expectation propagation. Each row has a Gaussian *site*, and its *cavity* is the law
of its predictor given the other rows. The row's rank in the law of cavity plus error is uniform,
however small its group. So the error of the same rank, its *imputed* error, has the errors' own
law, where a residual's would be too narrow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.components import Component
from onlinebayes.engines.quantile.approximation import parameter_steps, prior_pull
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.local_scale import Covariates, local_scale
from onlinebayes.engines.quantile.responses import Extent, in_order, winsorise
from onlinebayes.engines.quantile.small_groups.error_law import ErrorLaw, Seen
from onlinebayes.engines.quantile.small_groups.overlaps import curvature_of
from onlinebayes.engines.quantile.small_groups.rivalry import Rivalry
from onlinebayes.engines.quantile.small_groups.ties import Imputed, Ties
from onlinebayes.engines.quantile.target import (
    QuantileTarget,
    count_coefficients,
    linear_predictor,
    penalties,
    prior_mode,
    sum_rows,
    weigh,
)
from onlinebayes.numerics.arrays import Floats

_SD_IN_SCALES = 2.5  # of normal errors, in the working likelihood's scales at the median
_RESCALINGS = 3  # steps at which the local scales are fitted again
_MOST_STEPS = 40  # normal errors take under ten; a law with an edge goes on sharpening
_DAMPING = 0.7  # the share of a new site that is taken
_TOLERANCE = 0.01  # of the predictors' sds and of the log sds, in one step
_MOST_LEVERAGE = 1.0 - 1e-9  # keeps a cavity's variance finite
_OUTLYING = 2.0  # sds, beyond which a residual counts for no more in the start
_FAINT = 1e-6  # the weight of a tied row in the start, and its least share of a site's precision
_FIRST_OUTRIGHT = 0.5  # of the tied rows
_LEAST_ODDS = 1e-6  # of an outright tie: they bound the pull of a row that the law cannot explain
_END = 0.002  # the rank of an error that is beyond any quantile clear of a tie
_ENDLESS = 1e6  # scales, for a gap with no end
_STEPS_APART = 0.7548776662466927, 0.5698402909980532  # the plastic number's evenly spread pairs


class Powers(NamedTuple):
    """Each row's likelihood is raised to its entry of `totals`, as it stands for `counts` rows."""

    totals: Floats
    counts: Floats | float


class Location(NamedTuple):
    """The Gaussian that some sites imply. From `precisions` on, each field is for the rows."""

    mean: Floats
    parameters: Floats
    curvature: Curvature
    precisions: Floats  # of the sites
    scores: Floats  # their slopes at the fit
    fitted: Floats
    variances: Floats
    cavity_means: Floats
    cavity_variances: Floats

    @classmethod
    def of(
        cls,
        target: QuantileTarget,
        parameters: Floats,
        precisions: Floats,
        linear: Floats,
        counts: Floats | float,
    ) -> tuple["Location", Floats]:
        """Also the parameters' next step. A site is exp(`linear` η − `precisions` η² / 2).

        A cavity leaves out one of the `counts` rows that a site stands for.
        """
        penalty = penalties(target, parameters)
        curvature = curvature_of(target, precisions, penalty)
        pull = prior_pull(target, penalty, np.zeros(count_coefficients(target)))
        mean = curvature.solve(sum_rows(target, linear) + pull)
        fitted = linear_predictor(target, mean)
        variances = curvature.spreads(target) ** 2 + 1e-300
        leverages = np.minimum(precisions / counts * variances, _MOST_LEVERAGE)
        cavity_variances = variances / (1.0 - leverages)
        scores = linear - precisions * fitted
        cavity = fitted - scores / counts * cavity_variances, cavity_variances
        found = cls(mean, parameters, curvature, precisions, scores, fitted, variances, *cavity)
        return found, parameter_steps(target, curvature, penalty, mean, parameters)

    def rivalry(self, target: QuantileTarget, terms: Sequence[Component]) -> Rivalry:
        return Rivalry(target, terms, self.mean, self.parameters, self.curvature, self.precisions)


def locate(
    target: QuantileTarget,
    terms: Sequence[Component],
    covariates: Covariates,
    ties: Ties,
    powers: Powers,
) -> tuple[Location, Imputed]:
    """The fit of an unweighted `target` with these group `terms`, and the imputed errors.

    A tied row's is from its gap.
    """
    response = target.response
    weights, counts = powers
    tied = ties.rows
    free = weights * np.where(ties.is_free, 1.0, _FAINT)
    fit, linear, scale = _start(target, free, counts)
    law = ErrorLaw.first()
    precision = 1.0
    parameters = fit.parameters
    outright = _FIRST_OUTRIGHT * ~ties.is_free
    for step in range(_MOST_STEPS):
        if step < _RESCALINGS:
            sizes = np.sqrt((response - fit.fitted) ** 2 + fit.variances)
            scales = scale * local_scale(covariates, sizes, free, fit.cavity_means).relative
        seen = _seen(response, fit, scales, ties, weights * outright / (weights @ (1 - outright)))
        noise = seen.noise
        law, (slopes, bends, outright) = law.stepped(seen, weights)
        # Free rows share one precision. With their own, two rows that disagree both let go.
        precision = float(free @ bends / (free @ (1.0 / (1.0 + precision * noise))))
        precision = float(np.clip(precision, *law.information_bounds()))
        own = np.full(len(response), precision)
        bends = bends[tied].clip(_FAINT * precision, precision / (1.0 + precision * noise[tied]))
        own[tied] = bends / (1.0 - bends * noise[tied])
        precisions = weights * own / scales**2
        wanted = precisions * fit.cavity_means + weights * (1.0 + own * noise) * slopes / scales
        linear = linear + _DAMPING * (wanted - linear)
        precisions = fit.precisions + _DAMPING * (precisions - fit.precisions)
        earlier = fit.fitted
        fit, steps = _stepped(target, terms, parameters, precisions, linear, counts)
        parameters = parameters + steps
        change = np.mean((fit.fitted - earlier) ** 2 / fit.variances) ** 0.5
        if step >= _RESCALINGS and max(change, np.abs(steps).max()) < _TOLERANCE:
            break
    seen = _seen(response, fit, scales, ties, outright)
    ranks = law.ranks(seen.values, seen.noise)
    within, by_chance = _evenly_spread(fit.cavity_means[tied])
    ranks[tied] += within * (law.ranks(seen.ends[tied], seen.noise[tied]) - ranks[tied])
    taken = by_chance < outright[tied]
    ends = np.outer(law.errors_at(np.array([_END, 1.0 - _END])), scales[tied[taken]])
    errors = scales * law.errors_at(ranks)
    return fit, Imputed(errors, scales, tied[taken], ties.places[taken], ends)


def locate_normal(target: QuantileTarget, terms: Sequence[Component], powers: Powers) -> Location:
    """The same fit under normal errors of one variance, which needs no propagation."""
    response = target.response
    weights, counts = powers
    whole = float(np.cov(response, aweights=weights, ddof=0)) or target.prior.width**2
    variance = whole
    parameters = prior_mode(target)
    for _ in range(_MOST_STEPS):
        precisions = weights / variance
        fit, steps = _stepped(target, terms, parameters, precisions, precisions * response, counts)
        parameters = parameters + steps
        squares = weights @ (response - fit.fitted) ** 2 + whole  # one row's worth of a prior
        earlier, variance = variance, squares / (weights.sum() + 1.0 - precisions @ fit.variances)
        if max(abs(variance / earlier - 1.0), np.abs(steps).max()) < _TOLERANCE:
            break
    return fit


def _stepped(
    target: QuantileTarget,
    terms: Sequence[Component],
    parameters: Floats,
    precisions: Floats,
    linear: Floats,
    counts: Floats | float,
) -> tuple[Location, Floats]:
    """As `Location.of`, but several terms' sds take their step together."""
    fit, steps = Location.of(target, parameters, precisions, linear, counts)
    if len(terms) > 1:
        fit.rivalry(target, terms).replace_steps(steps)
    return fit, steps


def _seen(response: Floats, fit: Location, scales: Floats, ties: Ties, outright: Floats) -> Seen:
    """A tie's odds are the total of `outright` over its rows."""
    tied = ties.rows
    ends = np.tile(response, (2, 1))
    ends[:, tied] = ties.gaps()
    ends = (ends - fit.cavity_means) / scales
    ends[:, tied] = ends[:, tied].clip(-_ENDLESS, _ENDLESS)
    odds = np.zeros(len(response))
    odds[tied] = np.bincount(ties.places, outright[tied])[ties.places] + _LEAST_ODDS
    return Seen(ends[0], ends[1], odds, fit.cavity_variances / scales**2)


def _evenly_spread(keys: Floats) -> Floats:
    """Two uniform variates for each key, dealt out in their order, so that no seed matters."""
    return np.outer(_STEPS_APART, 1 + keys.argsort().argsort()) % 1.0


def _start(
    target: QuantileTarget, weights: Floats, counts: Floats | float
) -> tuple[Location, Floats, float]:
    """From the median's fit. Also the sites' linear terms, and the errors' sd."""
    weighted = weigh(target._replace(tau=0.5), weights)._replace(row_sizes=weights)
    extent = Extent.of(in_order(target.response, weights))
    median = winsorise(weighted, lambda each, _: each, extent, weights)[1]
    residuals = target.response - linear_predictor(target, median.mean)
    scale = _SD_IN_SCALES * median.scale
    precisions = weights / scale**2
    drawn_in = target.response - residuals + residuals.clip(-_OUTLYING * scale, _OUTLYING * scale)
    linear = precisions * drawn_in
    return Location.of(target, median.parameters, precisions, linear, counts)[0], linear, scale
