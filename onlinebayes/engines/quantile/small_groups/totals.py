"""How a quantile's share of the location model is added to its chains' fit.

The chains fit a response that has the imputed errors and no shared effects. So their own effects
are near zero, unless the levels' laws differ in shape.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onlinebayes.design.components import Component, recorded, sd_mask
from onlinebayes.design.priors import HalfCauchy, Law, LogNormal, Normal
from onlinebayes.engines.quantile.approximation import Start, approximate
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.local_scale import Covariates
from onlinebayes.engines.quantile.responses import Extent
from onlinebayes.engines.quantile.small_groups.effect_errors import effect_errors
from onlinebayes.engines.quantile.small_groups.location import Powers, locate
from onlinebayes.engines.quantile.small_groups.plain_levels import closing, has_small_levels
from onlinebayes.engines.quantile.small_groups.rivalry import Rivalry
from onlinebayes.engines.quantile.small_groups.shape import shape_sds
from onlinebayes.engines.quantile.small_groups.share import Share, Sharing
from onlinebayes.engines.quantile.small_groups.terms import GroupTerms, parameters_of
from onlinebayes.engines.quantile.small_groups.ties import Ties
from onlinebayes.engines.quantile.target import (
    QuantileTarget,
    linear_predictor,
)
from onlinebayes.numerics.arrays import Floats, Ints

_FAR = 1e3  # spreads from the median: what lies beyond is left to the chains, which allow for it
_OWN_SD = 0.2  # of the scale, a priori: the law's heavy tail lets clear evidence through
_HELD = 0.01  # the prior sd of a log sd that is to stay where it is
_NUDGES = np.array([-1e-3, 0.0, 1e-3])  # of a log sd, for its prior's curvature
_LEAST_LEFT = 1e-6  # of a variance, where the spreads cancel the shared effects


class SmallGroups:
    """The location model of some group `terms`."""

    def __init__(
        self,
        terms: GroupTerms,
        covariates: Covariates,
        extent: Extent,
        ties: Ties,
        powers: Powers,
    ) -> None:
        self.terms = terms
        self._target = target = terms.target
        self._n_rows = float(powers.totals.sum())
        reach = _FAR * extent.spread
        response = target.response.clip(extent.centre - reach, extent.centre + reach)
        self._beyond = target.response - response
        target = target._replace(response=response)
        self._location, imputed = locate(target, self.terms.components, covariates, ties, powers)
        self._leeways = {
            each.term: _leeways(each, self._location.parameters) for each in self.terms.components
        }
        levels = terms.finest.entries(covariates.rows)[0]
        companions = np.maximum(np.bincount(levels, powers.totals)[levels] - 1.0, 0.0)
        leverages = 1.0 - self._location.variances / self._location.cavity_variances
        self._shape_sds = shape_sds(leverages, companions, powers.totals)
        self._sharing = Sharing(
            terms,
            response,
            self._location,
            ties,
            imputed,
            levels,
            powers.counts * ties.is_free,
            min(map(min, self._leeways.values())),
        )

    def share(self, tau: float, weights: Floats | None) -> Share | None:
        found = self._sharing.at(tau, weights)
        beyond = self._beyond
        return found and found._replace(
            response=found.response + beyond, errors=found.errors + beyond
        )

    def left_of(self, target: QuantileTarget, share: Share) -> QuantileTarget:
        """With the pilot's scale, and priors that expect little more of the group terms."""
        laws = [self._own_laws(each, share) for each in self.terms.components]
        return self.terms.with_laws(target, laws, share.scale)

    def _own_laws(self, term: Component, share: Share) -> list[Law]:
        """The chains' effects may add to an sd only what the user's prior leaves room for."""
        sds = np.exp(self._location.parameters[term.parameters][: term.width])
        return [
            Normal(0.0, min(sd * math.sqrt(leeway), share.scale) / unit)
            if leeway < 1.0
            else HalfCauchy(_OWN_SD * share.scale / unit)
            for sd, leeway, unit in zip(sds, self._leeways[term.term], term.units, strict=True)
        ]

    def at_scale(self, fit: QuantileFit, scale: float) -> QuantileFit:
        """At the user's `scale`, with the effects shrunk no less than in this pilot.

        A small one would take the levels' noise for their own effects.
        """
        pilot = fit.approximation
        parameters = pilot.parameters.copy()
        laws: list[list[Law]] = []
        for each in self.terms.components:
            log_sds = parameters[each.parameters][: each.width]
            log_sds += min(0.5 * math.log(scale / pilot.scale), 0.0)
            laws.append([LogNormal(log, _HELD) for log in log_sds - np.log(each.units)])
        target = self.terms.with_laws(fit.target, laws, scale)
        start = Start(pilot.mean, parameters, pilot.spreads)
        return replace(fit, target=target, approximation=approximate(target, start=start))

    def doubts(self, share: Share) -> Floats:
        """The sd of what the share adds to each row."""
        return abs(share.gain) * np.sqrt(self._location.variances)

    def added_to(self, fit: QuantileFit, share: Share) -> QuantileFit:
        """For forecasts: the fit with the shared effects, and the true response's residuals."""
        own = fit.approximation
        moves = share.effects
        if has_small_levels(fit):
            pooled = share.response - share.errors
            moves = moves + closing(fit, pooled - linear_predictor(self._target, own.mean))
        shared = self._location.parameters
        parameters = self._summed(own.parameters, shared, share.gain, share.variance)
        return self.terms.added_to(fit, share.response, moves, parameters)

    def add_errors(
        self,
        positions: Floats,
        chosen: Sequence[tuple[int, Share]],
        clusters: Ints | None,
        rng: np.random.Generator,
    ) -> None:
        """To draws `(draws, quantiles, position)`, whose means have the shared effects already."""
        size = len(self._location.mean)
        gain_noise, widenings = self.add_variances(positions[..., size:-1], chosen, rng)
        shapes = rng.normal(0.0, self._shape_sds, (len(positions), len(self._shape_sds)))
        for k, share in chosen:
            lifts = share.height * widenings + shapes @ share.moves[:, None]
            positions[:, k, : len(self.terms.constant)] += lifts * self.terms.constant
        for run, errors in effect_errors(self.terms, self._location, clusters, len(positions), rng):
            for k, share in chosen:
                excess = share.gain_sd * gain_noise[run]
                positions[run, k, :size] += (share.gain + excess) * errors
                positions[run, k, :size] += excess * self._sharing.effects

    def add_variances(
        self, records: Floats, chosen: Sequence[tuple[int, Share]], rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """To the parameters' draws. Returns their noise in the gain and the errors' log sd."""
        gain_noise = rng.standard_normal((len(records), 1))
        shared, widenings = self._variance_draws(rng, len(records))
        variance_noise = rng.standard_normal((len(records), 1, 1))
        is_sd = sd_mask(self._target.components)
        for k, share in chosen:
            own = np.log(records[:, k], out=records[:, k].copy(), where=is_sd)
            gains = share.gain + share.gain_sd * gain_noise[..., None]
            added = share.variance + share.variance_sd * variance_noise
            records[:, k] = recorded(self._summed(own, shared, gains, added), is_sd)
        return gain_noise, widenings

    @functools.cached_property
    def _rivalry(self) -> Rivalry:
        return self._location.rivalry(self._target, self.terms.components)

    def _variance_draws(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """The parameters, and what the chains lack of the error in the errors' log sd.

        Both follow Fisher's information. A variance's law is nearer normal than a log sd's.
        """
        location = self._location
        rivalry = self._rivalry
        trace = float(location.precisions @ location.variances)
        shares, on_errors = rivalry.apart(self._n_rows - trace)
        draws = np.tile(location.parameters, (count, 1))
        for each, information, apart in zip(
            self.terms.components, rivalry.informations, shares, strict=True
        ):
            covariance = np.linalg.inv(apart * information)
            zero = np.zeros(len(covariance))
            errors = rng.multivariate_normal(zero, covariance, count, method="cholesky")
            sds = slice(each.width)
            errors[:, sds] -= apart * covariance.diagonal()[sds]  # to the sd's mode, from its log's
            errors[:, sds] = 0.5 * np.log(np.abs(1.0 + 2.0 * errors[:, sds]))
            draws[:, each.parameters] += errors
        lacking = max(1.0 / on_errors - 0.5 / self._n_rows, 0.0)
        return draws, rng.normal(0.0, math.sqrt(lacking), (count, 1))

    def _summed(
        self, own: Floats, shared: Floats, gain: Floats | float, added: Floats | float
    ) -> Floats:
        """The parameters of all the effects together, with any leading axes.

        The spreads have `added` to the variance of the finest term's intercepts.
        """
        total = own.copy()
        for each in self.terms.components:
            covariance = gain**2 * each.covariance(shared[..., each.parameters])
            if each.term == self.terms.finest.term:
                left = 1.0 + added / (covariance[..., :1, :1] + 1e-300)
                covariance *= left.clip(_LEAST_LEFT, 1.0)
                covariance[..., :1, :1] += np.maximum(added, 0.0)
            covariance += each.covariance(own[..., each.parameters])
            total[..., each.parameters] = parameters_of(each, covariance)
        return total


def _leeways(component: Component, parameters: Floats) -> list[float]:
    """The prior's sd for each log sd, going by its curvature there, and one at most."""
    log_sds = parameters[component.parameters][: component.width] - np.log(component.units)
    pairs = zip(component.laws, log_sds, strict=True)
    bends = [-np.diff(law.log_density_of_log(at + _NUDGES), 2)[0] for law, at in pairs]
    return [max(bend / _NUDGES[-1] ** 2, 1.0) ** -0.5 for bend in bends]
