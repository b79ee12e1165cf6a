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
from onlinebayes.engines.quantile.responses import Extent, grid_width, in_order, jitter, winsorise
from onlinebayes.engines.quantile.sampler import QuantileSampler
from onlinebayes.engines.quantile.small_groups.share import Share
from onlinebayes.engines.quantile.small_groups.totals import (
    SmallGroups,
    has_heavy_tie,
    has_small_groups,
)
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
        self._small, self._shares = self._small_groups(bare, settings)
        bare = weigh(bare, weights)
        if live is not None or settings.half_life:
            bare = bare._replace(row_sizes=weights)
        tilts: Any = [None] * len(settings.taus)
        if (frozen := past.frozen) is not None:
            left = decay(past.now - frozen.now, settings.half_life)
            tilts = frozen.tilts(basis, columns.size) * (left / self.survey.unit)
        self.fits = [
            self._fitted(
                bare._replace(tau=tau, tilt=tilts[k]), functools.partial(prior, k), settings, share
            )
            for k, (tau, share) in enumerate(zip(settings.taus, self._shares, strict=True))
        ]
        self._totals = [
            self._small.added_to(fit, share) if self._small and share else fit
            for fit, share in zip(self.fits, self._shares, strict=True)
        ]
        means = np.array([total.estimate[1].mean for total in self._totals])
        super().__init__(
            [fit.target for fit in self.fits],
            [fit.approximation for fit in self.fits],
            columns.n_effects,
            means - [fit.approximation.mean for fit in self.fits],
        )

    def _small_groups(
        self, bare: QuantileTarget, settings: Settings
    ) -> tuple[SmallGroups | None, list[Share | None]]:
        """And each quantile's share, if it needs one. A share follows no prior and no cluster."""
        survey = self.survey
        none: list[Share | None] = [None] * len(settings.taus)
        sds = {name for each in bare.components[self.columns.n_smooths :] for name in each.names}
        if (
            not (sds and settings.adjusts and settings.local_scales)
            or (settings.scale or survey.live or "cluster" in self._basis.encoder.extras)
            or any(sds.intersection(laws) for laws in settings.priors)
        ):
            return None, none
        powers: Floats = np.ones(len(self.rows))
        if settings.half_life and survey.weights is not None:
            powers = survey.weights
        are_small = [has_small_groups(self._basis, self.rows, powers, tau) for tau in settings.taus]
        if not any(are_small) or has_heavy_tie(bare.response):
            return None, none
        small = SmallGroups(self._basis, bare, self._covariates, self.extent, powers)
        pairs = zip(settings.taus, are_small, strict=True)
        return small, [small.share(tau, survey.weights) if each else None for tau, each in pairs]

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
        share: Share | None,
    ) -> QuantileFit:
        """Without the adjustment, the working posterior is left exactly as it is."""

        def with_prior(target: QuantileTarget, extent: Extent) -> QuantileTarget:
            encoded, components = prior(extent)
            target = target._replace(prior=encoded, components=components)
            return self._small.left_of(target, share) if self._small and share else target

        weights = self.survey.weights
        if share:
            bare = bare._replace(response=share.response * (1.0 if weights is None else weights))
        if not (settings.adjusts or settings.scale):
            target = with_prior(bare, self.extent)
            return QuantileFit(target, approximate(target), self._covariates, weights)
        pilot = winsorise(bare, with_prior, self.extent, weights)
        fit = QuantileFit(*pilot, self._covariates, weights)
        if settings.scale:
            return fit
        if settings.local_scales:
            fit = with_local_scales(fit)
        if not fit.target.components:
            return fit
        smooths = self.columns.n_smooths
        target, approximation = calibrate(*fit.estimate, self.survey, smooths, bool(share))
        return replace(fit, target=target, approximation=approximation)

    def adjust(self, positions: Floats) -> None:
        """Give draws `(draws, quantiles, position)` the estimator's covariance, in place."""
        adjust(self.fits, self.survey, positions[..., : self.size], self.pools_densities)
        if self._small:
            self._small.add_errors(positions, self._shares)

    def for_forecasts(self) -> tuple[list[NewGroups], NewtonSteps | None, list[Trackers]]:
        basis = self._basis
        groups = [new_groups(fit, basis) for fit in self._totals if basis.layout.groupings]
        for k, share in enumerate(self._shares):
            if self._small and share:
                doubts = self._small.doubts(share)
                groups[k] = with_known_levels(groups[k], self.fits[k], self._small.finest, doubts)
        if basis.formula.drifts:
            offsets = basis.layout.offset(self.rows)
            times = times_of(basis.encoder, self.rows)
            trackers = [Trackers.of(fit, self.values, offsets, times) for fit in self._totals]
            return groups, None, trackers
        steps = NewtonSteps.of(self.fits, basis, self.jitter) if self.survey.is_equal else None
        return groups, steps, []

    def report(self, positions: Floats) -> Floats:
        """The named coefficients, then the variance components. Any leading axes are kept."""
        basis = self._basis
        flat = positions.reshape(-1, positions.shape[-1])
        named = named_draws(basis, self.rows, flat)
        if self.components.names:
            named = np.hstack([named, self.components.report_recorded(flat[:, self.size : -1])])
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
