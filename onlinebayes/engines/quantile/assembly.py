"""From coded rows and a basis to each quantile's problem and its approximation.

The model's *coefficients* are the basis's gamma, then the effects of the eliminated grouping.
Those of smooths come before those of groups, so the dense ones always come first.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import Component, encode
from onlinebayes.design.priors import Law, fixed_prior
from onlinebayes.design.sampled_names import named_draws, named_priors
from onlinebayes.design.sampled_tiers import SampledComponents
from onlinebayes.engines.quantile.adjustment import adjust
from onlinebayes.engines.quantile.approximation import approximate
from onlinebayes.engines.quantile.calibration import calibrate
from onlinebayes.engines.quantile.columns import Columns
from onlinebayes.engines.quantile.fitting import QuantileFit, with_local_scales
from onlinebayes.engines.quantile.limits import check_size
from onlinebayes.engines.quantile.local_scale import Covariates
from onlinebayes.engines.quantile.new_groups import new_groups, with_known_levels
from onlinebayes.engines.quantile.newton_steps import NewtonSteps
from onlinebayes.engines.quantile.products import design_gram
from onlinebayes.engines.quantile.responses import (
    Extent,
    grid_width,
    in_order,
    jitter,
    rests_on_a_tie,
    tied_ends,
    winsorise,
)
from onlinebayes.engines.quantile.sampler import QuantileSampler
from onlinebayes.engines.quantile.small_groups.corrections import (
    Correction,
    Located,
    add_errors,
    corrections_for,
    summed_variances,
)
from onlinebayes.engines.quantile.small_groups.plain_levels import has_small_levels, recentre
from onlinebayes.engines.quantile.small_groups.ranks import Ranked
from onlinebayes.engines.quantile.target import QuantilePrior, QuantileTarget, weigh
from onlinebayes.engines.quantile.tracking import Trackers
from onlinebayes.engines.quantile.weighting import Past, decay, surveyed, times_of
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.new_groups import NewGroups

_SCALE_SHAPE = 0.5  # of the scale's inverse-gamma prior: half a row's worth
_LEAST_RATE = 1e-11  # of that prior, in spreads a row: it keeps a perfect fit above rounding
_WIDTH = 2.0  # of the coefficients' default prior, in the response's reaches

Priors = tuple[QuantilePrior, Sequence[Component]]


class Settings(NamedTuple):
    taus: Sequence[float]
    priors: Sequence[Mapping[str, Law]]  # for each quantile
    scale: float | None
    adjusts: bool
    jitter: float | None  # None to find the response's grid
    half_life: float | None = None
    drifts: bool = False
    local_scales: bool = True  # whether the fit and its intervals allow for unequal spreads
    small_groups: bool = True  # whether those get their correction


class Assembly(QuantileSampler):
    """The sampler of some rows, and how it was made. `jitter` is the noise's width, or zero."""

    _columns_of = Columns

    def __init__(self, basis: Basis, rows: Floats, settings: Settings, past: Past) -> None:
        rows, self.survey = surveyed(basis.encoder, rows, past, settings.half_life)
        live, weights = self.survey.live, self.survey.weights
        check_size(basis, len(settings.taus), settings.adjusts)
        columns = self.columns = self._columns_of(basis, rows)
        self._basis = basis
        self.rows = rows
        self.pools_densities = settings.local_scales
        self.components = SampledComponents(basis)
        self.values = np.ascontiguousarray(rows[:, basis.encoder.response_slot()])
        response = self.values - basis.layout.offset(rows)
        ordered = np.sort(self.values)
        is_plain = live is None and not basis.layout.offsets
        self.extent = Extent.of(ordered if is_plain else in_order(response, live and live.counts))
        prior = functools.cache(functools.partial(_prior, basis, columns, settings))
        bare = QuantileTarget(columns.design, columns.groups, response, 0.5, *prior(0, self.extent))
        bare = bare._replace(tiers=columns.tiers)
        bare, self.jitter = self._jittered(bare, ordered, settings.jitter)
        self._covariates = Covariates.of(basis, rows)
        self._adjusts = settings.adjusts
        self._corrections = self._corrections_of(bare, prior, settings)
        bare = weigh(bare, weights)
        if live is not None or settings.half_life:
            bare = bare._replace(row_sizes=weights)
        tilts: Any = [None] * len(settings.taus)
        if (frozen := past.frozen) is not None:
            left = decay(past.now - frozen.now, settings.half_life)
            tilts = frozen.tilts(basis, columns.size) * (left / self.survey.unit)
        self.fits = [
            self._fitted(
                bare._replace(tau=tau, tilt=tilts[k]), functools.partial(prior, k), settings, each
            )
            for k, (tau, each) in enumerate(zip(settings.taus, self._corrections, strict=True))
        ]
        self._totals = [
            each.added_to(fit) if each else fit
            for fit, each in zip(self.fits, self._corrections, strict=True)
        ]
        means = np.array([total.estimate[1].mean for total in self._totals])
        super().__init__(
            [fit.target for fit in self.fits],
            [fit.approximation for fit in self.fits],
            columns.n_effects,
            means - [fit.approximation.mean for fit in self.fits],
        )

    def _corrections_of(
        self, bare: QuantileTarget, prior: Callable[[int, Extent], Priors], settings: Settings
    ) -> list[Correction | None]:
        """Those for few rows in each group."""
        is_wanted = settings.adjusts and settings.local_scales and settings.small_groups
        if not (is_wanted and self._basis.layout.groupings):
            return [None] * len(settings.taus)

        def target_of(k: int) -> QuantileTarget:
            encoded, components = prior(k, self.extent)
            encoded = encoded._replace(fixed_scale=0.0)
            return bare._replace(tau=settings.taus[k], prior=encoded, components=components)

        rows = self._covariates, self.extent, self.survey
        forgets = bool(settings.half_life)
        return corrections_for(self._basis, target_of, settings.priors, *rows, forgets, self.jitter)

    def _jittered(
        self, bare: QuantileTarget, ordered: Floats, width: float | None
    ) -> tuple[QuantileTarget, float]:
        """And the width that was used. A live row keeps its noise, as the frozen loss has it."""
        live = self.survey.live
        if width is None:
            width = grid_width(ordered, is_sample=live is not None)
        if not width:
            return bare, 0.0
        noise = jitter(bare, self.values, width) if live is None else width * live.noise
        return (
            (bare, 0.0) if noise is None else (bare._replace(response=bare.response + noise), width)
        )

    def _fitted(
        self,
        bare: QuantileTarget,
        prior: Callable[[Extent], Priors],
        settings: Settings,
        correction: Correction | None,
    ) -> QuantileFit:
        """Without the adjustment, the working posterior is left exactly as it is."""

        def with_prior(target: QuantileTarget, extent: Extent) -> QuantileTarget:
            encoded, components = prior(extent)
            target = target._replace(prior=encoded, components=components)
            target = self._with_restrictions(target, settings, extent)
            return correction.left_of(target) if correction else target

        weights = self.survey.weights
        if correction:
            response = correction.response
            bare = bare._replace(response=response if weights is None else response * weights)
        if not (settings.adjusts or settings.scale):
            target = with_prior(bare, self.extent)
            return QuantileFit(target, approximate(target), self._covariates, weights)
        pilot = winsorise(bare, with_prior, self.extent, weights)
        has_priors = bool(settings.priors[list(settings.taus).index(bare.tau)])
        fit = QuantileFit(*pilot, self._covariates, weights, has_priors=has_priors)
        if isinstance(correction, Ranked):
            factors = [each.factor for each in self._basis.layout.groupings]
            covariates = Covariates.of(self._basis, self.rows, factors)
            fit = replace(fit, covariates=covariates, idle=correction.groups.terms.places)
        located = correction if isinstance(correction, Located) else None
        if settings.scale:
            return located.groups.at_scale(fit, settings.scale) if located else fit
        if settings.local_scales:
            fit = with_local_scales(fit)
        if not fit.has_terms:
            return fit
        smooths = self.columns.n_smooths
        target, approximation = calibrate(*fit.estimate, self.survey, smooths, bool(located))
        return replace(fit, target=target, approximation=approximation)

    def _with_restrictions(
        self, target: QuantileTarget, settings: Settings, extent: Extent
    ) -> QuantileTarget:
        """Only tiers have any."""
        return target

    def adjust(self, positions: Floats) -> None:
        """Give draws `(draws, quantiles, position)` the estimator's covariance, in place."""
        adjust(
            self.fits, self.survey, positions[..., : self.size], self.pools_densities, self._gram()
        )
        for k, (fit, total) in enumerate(zip(self.fits, self._totals, strict=True)):
            if isinstance(self._corrections[k], Located) and has_small_levels(fit):
                recentre(fit, total.approximation.mean, positions[:, k, : self.size])
        if any(self._corrections):
            add_errors(positions, self._corrections, self.survey.clusters)
        terms = {each.name for each in self._basis.formula.groups}
        for each in self.components.components:
            if each.term in terms:
                positions[..., self.size : -1][:, self.lacks_group_sds, each.parameters] = np.nan

    @functools.cached_property
    def rests_on_ties(self) -> list[bool]:
        """For each quantile."""
        return [not self.jitter and rests_on_a_tie(self.values, f) for f in self.approximations]

    @functools.cached_property
    def lacks_group_sds(self) -> list[bool]:
        """For each quantile. Ranks do not give them, and a tie's kink in the loss distorts them."""
        is_reported = self._adjusts and bool(self._basis.layout.groupings)
        return [
            isinstance(each, Ranked) or (is_reported and not each and self.rests_on_ties[k])
            for k, each in enumerate(self._corrections)
        ]

    def _gram(self) -> Floats | None:
        """The design's cross-products, if the basis has them and no estimate weights its rows."""
        basis = self._basis
        is_shared = all(fit.estimate[0].design is self.columns.design for fit in self.fits)
        if basis.layout.groupings or basis.tiers or not is_shared:
            return None
        return design_gram(basis)

    def for_forecasts(self) -> tuple[list[NewGroups], NewtonSteps | None, list[Trackers]]:
        basis = self._basis
        pairs = zip(self._totals, self.lacks_group_sds, strict=True)
        groups = [new_groups(fit, basis, lacks) for fit, lacks in pairs if basis.layout.groupings]
        for k, each in enumerate(self._corrections):
            if isinstance(each, Located):
                doubts = each.groups.doubts(each.share)
                finest = each.groups.terms.finest
                groups[k] = with_known_levels(groups[k], self.fits[k], finest, doubts)
            elif self.lacks_group_sds[k]:
                groups[k] = groups[k]._replace(ends=tied_ends(self.values))
        if basis.formula.drifts:
            offsets = basis.layout.offset(self.rows)
            times = times_of(basis.encoder, self.rows)
            trackers = [Trackers.of(fit, self.values, offsets, times) for fit in self._totals]
            return groups, None, trackers
        steps = NewtonSteps.of(self.fits, basis, self.jitter) if self.survey.is_equal else None
        return groups, steps, []

    def report(self, positions: Floats, summed: bool = False) -> Floats:
        """The named coefficients, then the variance components. Any leading axes are kept.

        If `summed`, those of small groups are as `adjust` would leave them.
        """
        basis = self._basis
        flat = positions.reshape(-1, positions.shape[-1])
        named = named_draws(basis, self.rows, flat)
        if self.components.names:
            records = flat[:, self.size : -1]
            if summed:
                records = summed_variances(positions, self._corrections, self.size)
            reported = self.components.report_recorded(records.reshape(len(flat), -1))
            named = np.hstack([named, reported])
        return named.reshape(*positions.shape[:-1], -1)

    def priors(self, k: int) -> dict[str, Law | str]:
        """Quantile k's prior for each value of `report`, and for its scale."""
        prior = self.fits[k].target.prior
        fixed = slice(self._basis.n_fixed)
        laws: dict[str, Law | str] = {}
        own = prior.precision[fixed, fixed], prior.linear[fixed], prior.width
        laws |= named_priors(self._basis, *own)
        for each in self._totals[k].target.components:
            laws |= each.priors()
        learned = f"InverseGamma({prior.shape:g}, {prior.rate:.4g})"
        return laws | {"(scale)": f"{prior.fixed_scale:g}" if prior.fixed_scale else learned}


def _prior(basis: Basis, columns: Columns, settings: Settings, k: int, extent: Extent) -> Priors:
    """The user's laws for quantile k, and defaults that follow the response's extent."""
    laws = settings.priors[k]
    tau = settings.taus[k]
    fixed = basis.n_fixed
    (rows, dense) = columns.design.shape
    scale = settings.scale or 0.0
    reach = extent.reach + abs(extent.centre) * (not basis.constant.any())
    width = _WIDTH * max(reach, scale / (tau * (1.0 - tau)))
    precision = np.zeros((dense, dense))
    linear = np.zeros(dense)
    precision[:fixed, :fixed], linear[:fixed] = fixed_prior(basis, laws, width, extent.centre)
    components = SampledComponents(basis, laws, extent.spread).components
    # Until rows outnumber coefficients the loss can be zero, and only the prior can give a scale.
    share = max(math.exp(-0.5 * max(rows - columns.size, 0)), _LEAST_RATE * rows)
    rate = share * extent.spread * tau * (1.0 - tau)
    prior = QuantilePrior(
        precision, linear, np.ones(dense), encode(components), scale, _SCALE_SHAPE, rate, width
    )
    return prior, components
