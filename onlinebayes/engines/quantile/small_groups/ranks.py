"""Small groups where ties are too heavy for a law of the errors, as in a cost that is mostly zero.

A normal model of the rows' ranks gives each level a *score*. A second one, of the rows in no tie,
tells the levels with high values from those with frequent ones. A quantile's effects are the scores
times the *gains* that give the least check loss when each row is left out of its own scores. So
groups that are alike get none. The chains fit the other terms to what is left.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.priors import Law, LogNormal
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.responses import Extent, winsorise
from onlinebayes.engines.quantile.small_groups.effect_errors import effect_errors
from onlinebayes.engines.quantile.small_groups.location import Location, Powers, locate_normal
from onlinebayes.engines.quantile.small_groups.terms import GroupTerms, parameters_of
from onlinebayes.engines.quantile.target import QuantileTarget, linear_predictor, plane, weigh
from onlinebayes.numerics.arrays import Bools, Floats, Ints

_FAINT = 1e-6  # the weight of a row that a model leaves out
_NO_SD = 1e-6  # of the response's spread: the chains' own effects are then as none
_HELD = 1e-3  # the prior sd of such a log sd, which a million levels could not move far
_NO_GAIN = 1e-4  # of the usual prior sd of a gain


class Ranked(NamedTuple):
    """One quantile's `gains` on the scores give its `effects`, and leave this `response`."""

    groups: "RankedGroups"
    gains: Floats
    gain_sds: Floats
    effects: Floats
    response: Floats

    def left_of(self, target: QuantileTarget) -> QuantileTarget:
        """With no group effects for the chains."""
        terms, sd = self.groups.terms, _NO_SD * self.groups.extent.spread
        laws: list[list[Law]] = [
            [LogNormal(log, _HELD) for log in np.log(sd / each.units)] for each in terms.components
        ]
        return terms.with_laws(target, laws, target.prior.fixed_scale)

    def added_to(self, fit: QuantileFit) -> QuantileFit:
        """For forecasts: the fit with the effects, and the true response's residuals."""
        terms, own = self.groups.terms, fit.approximation
        parameters = own.parameters.copy()
        for each in terms.components:
            covariance = each.covariance(parameters[each.parameters])
            for gain, score in zip(self.gains, self.groups.scores, strict=True):
                covariance += gain**2 * each.covariance(score.parameters[each.parameters])
            parameters[each.parameters] = parameters_of(each, covariance)
        return terms.added_to(fit, self.response, self.effects, parameters)


class RankedGroups:
    """Of a response that has these `values` before any jitter, and some rows in no tie."""

    def __init__(
        self, terms: GroupTerms, values: Floats, is_free: Bools, extent: Extent, powers: Powers
    ) -> None:
        self.terms = terms
        self.extent = extent
        choices = [np.ones(len(values), bool)]
        if len(np.unique(values[is_free])) > 1:
            choices.append(is_free)
        self.scores = [self._scored(values, each, powers) for each in choices]
        self.effects = np.array([terms.effects(each) for each in self.scores])
        self._held_out = np.array([terms.held_out(each) for each in self.scores])
        fitted = np.array([each.fitted for each in self.scores])
        others = fitted - [linear_predictor(terms.target, each) for each in self.effects]
        self._design = np.column_stack(
            [*self._held_out, *others - extent.centre, np.ones(len(values))]
        )

    def _scored(self, values: Floats, is_chosen: Bools, powers: Powers) -> Location:
        """The ranks get the response's centre and spread, which the priors follow."""
        weights = powers.totals * np.where(is_chosen, 1.0, _FAINT)
        codes = np.unique(values, return_inverse=True)[1]
        totals = np.bincount(codes, weights)
        ranks = (totals.cumsum() - totals / 2)[codes] / totals.sum() - 0.5
        ranks *= self.extent.spread / (np.sqrt(np.average(ranks**2, weights=weights)) or 1.0)
        target = self.terms.target._replace(response=self.extent.centre + ranks)
        return locate_normal(target, self.terms.components, powers._replace(totals=weights))

    def at(self, tau: float, weights: Floats | None) -> Ranked:
        """A priori, a score's sd moves the quantile about as far as the response's sd.

        Higher ranks cannot lower it, so a gain that comes out negative is held at zero.
        """
        response, count = self.terms.target.response, len(self.scores)
        precisions = np.full(self._design.shape[1], (self.extent.spread / self.extent.reach) ** 2)
        precisions[:count] = self.extent.spread**2 / (response.var() + 1e-300)
        precisions[-1] = (self.extent.reach + abs(self.extent.centre)) ** -2
        for _ in range(count + 1):
            target = plane(self._design, response, tau, self.terms.target, precisions)
            fit = winsorise(weigh(target, weights), lambda each, _: each, self.extent, weights)[1]
            if not (is_negative := fit.mean[:count] < -_NO_GAIN).any():
                break
            precisions[:count][is_negative] /= _NO_GAIN**2
        gains = fit.mean[:count]
        gain_sds = np.sqrt(fit.curvature.variances()[:count])
        effects = gains @ self.effects
        left = response - gains @ self._held_out
        finest = self.terms.finest
        if not self.terms.constant.any() and finest.loadings[0].slot is None:
            # With no intercept in the formula, the levels' own must stand for it.
            intercept = fit.mean[-1] - self.extent.centre * fit.mean[count:-1].sum()
            effects[finest.start : finest.start + finest.count] += intercept
            left -= intercept
        return Ranked(self, gains, gain_sds, effects, left)

    def add_errors(
        self,
        positions: Floats,
        chosen: Sequence[tuple[int, Ranked]],
        clusters: Ints | None,
        rng: np.random.Generator,
    ) -> None:
        """To draws `(draws, quantiles, position)`, whose means have the effects already."""
        count = len(positions)
        for j, (score, effects) in enumerate(zip(self.scores, self.effects, strict=True)):
            gain_noise = rng.standard_normal((count, 1))
            for run, errors in effect_errors(self.terms, score, clusters, count, rng):
                for k, each in chosen:
                    excess = each.gain_sds[j] * gain_noise[run]
                    own = positions[run, k, : len(effects)]
                    own += (each.gains[j] + excess) * errors + excess * effects
