"""One quantile's fit: the posterior that the chains sample, and the estimate that is reported.

They are one thing unless the residuals' spread differs widely between rows. One scale is then too
wide for the quiet rows, whose posterior slides towards its longer tail, and too narrow for the loud
ones. So the chains give each row a scale of its own. Where nothing is shrunk, their draws are then
moved to the minimiser of the plain check loss, so that a misspecified model estimates the same
thing whatever its spreads, and whether or not rows have been frozen.

With smooths, groups or the user's priors, the local scales must still say how far each is shrunk.
So once the rows are many, their weighted loss is *tilted* by a linear term until it is least where
the plain one is.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.engines.quantile.approximation import (
    Approximation,
    Start,
    approximate,
    held_out_residuals,
    smooth_loss,
)
from onlinebayes.engines.quantile.local_scale import Covariates, local_scale, pinning_rows
from onlinebayes.engines.quantile.target import (
    MANY_ROWS_A_COEFFICIENT,
    QuantileTarget,
    check_loss,
    count_rows,
    has_many_rows,
    linear_predictor,
    sum_rows,
    take_rows,
    vague_parameters,
    weigh,
    with_scale,
)
from onlinebayes.numerics.arrays import Floats

_QUIET, _LOUD = 5.0, 4.0  # times under or over the mean scale: a milder difference does no harm
_BIASED = 0.3  # a quiet row's bias in standard errors is about half this measure of it
_SPARSE = 0.1  # a loud row's spread, in mean residuals, at which few rows hold its fit
_EVEN = 2.5  # a sample's greatest scale over its least: well short of any harm
_SAMPLED = 8192  # rows: they give a tenth of them its scale to 4%
_RARE = 2.5  # times the usual spread: any level with less has some 30 rows in the sample
_MOST_ROUNDS = 4  # each can narrow the quiet rows' scale about as many times as they have rows
_FAINT = 1e-6  # the weight of a row that is left out of a fit, and still needs its fitted value
_SETTLED = 3.0  # the ratio within which the scales of two rounds agree


@dataclass(frozen=True, eq=False)
class QuantileFit:
    """The chains' `target` has its rows multiplied by `weights`, and then by `local` ones.

    `plain` is the target without the local weights, and its fit, where that is the estimate.
    A prior holds the `idle` coefficients at zero.
    """

    target: QuantileTarget
    approximation: Approximation
    covariates: Covariates
    weights: Floats | None
    local: Floats | None = None
    plain: tuple[QuantileTarget, Approximation] | None = None
    idle: range = range(0)
    has_priors: bool = False  # of the user's

    @property
    def estimate(self) -> tuple[QuantileTarget, Approximation]:
        return self.plain or (self.target, self.approximation)

    @property
    def has_terms(self) -> bool:
        """Whether it has smooths or groups, other than idle ones."""
        return any(each.start not in self.idle for each in self.target.components)

    @property
    def is_shrunk(self) -> bool:
        return self.has_priors or self.has_terms

    @property
    def is_tilted(self) -> bool:
        """Whether the chains' own loss has been moved to the plain one's peak."""
        return self.local is not None and self.plain is None and self.target.tilt is not None

    def mean(self, by_row: Floats) -> float:
        return float(np.average(by_row, weights=self.weights))

    @functools.cached_property
    def multipliers(self) -> Floats | float:
        """What takes a residual in the response's units to one of `target`."""
        weights = 1.0 if self.weights is None else self.weights
        return weights if self.local is None else weights * self.local

    @functools.cached_property
    def errors(self) -> Floats:
        """The residuals of `target`, each as if its row had been left out."""
        return held_out_residuals(self.approximation, self.target.tau)

    @functools.cached_property
    def sizes(self) -> Floats:
        """Of the errors, in the response's units. A row that the fit passes through has one too."""
        found = np.square(self.errors)
        found += np.square(self.approximation.spreads)
        return np.sqrt(found, out=found) / self.multipliers + 1e-300

    @functools.cached_property
    def scales(self) -> Floats:
        """Each row's relative scale. A row far out in a covariate may have tilted all residuals."""
        fit, weights = self, self.weights
        if len(pinning := pinning_rows(self.approximation)):
            kept = np.ones(len(self.sizes))
            kept[pinning] = 0.0
            weights = kept if weights is None else kept * weights
            if self.covariates.has_long_tail and self.local is None:
                target = weigh(self.target, kept + _FAINT)
                fit = QuantileFit(
                    target, approximate(target), self.covariates, self.weights, kept + _FAINT
                )
        mean = fit.approximation.mean.copy()
        mean[self.idle.start : self.idle.stop] = 0.0  # however small, they show their rows' signs
        fitted = linear_predictor(fit.target, mean) / fit.multipliers
        return local_scale(self.covariates, fit.sizes, weights, fitted).relative


def with_local_scales(pilot: QuantileFit) -> QuantileFit:
    """The `pilot` itself, unless its one scale harms some rows."""
    if _is_plainly_even(pilot) or not _is_harmed(pilot):
        return pilot
    fit = pilot
    for _ in range(_MOST_ROUNDS):
        local = 1.0 / fit.scales
        fit = _reweighted(pilot, fit, local)
        changes = fit.scales * local
        if changes.max() < _SETTLED * changes.min():
            break
    if pilot.is_shrunk or fit.plain:
        return fit
    quietest = fit.approximation.scale / local.max() / pilot.approximation.scale
    return replace(fit, plain=_sharpened(pilot, fit, quietest))


def _reweighted(pilot: QuantileFit, guess: QuantileFit, local: Floats) -> QuantileFit:
    """The pilot's rows with these `local` weights. `guess` is the latest fit."""
    target = weigh(pilot.target, local)
    plain = start = None
    if pilot.is_shrunk and has_many_rows(target):
        peak = _plain_peak(pilot, guess, local)
        target = _tilted(target, peak)
        start = Start(peak.mean, guess.approximation.parameters, peak.spreads * local)
    elif target.tilt is not None:  # frozen rows cannot be weighted anew
        plain = _sharpened(pilot, guess, 1.0 / local.max() / guess.mean(1.0 / local))
        target = _tilted(target, plain[1])
    approximation = approximate(target, start=start)
    return replace(pilot, target=target, approximation=approximation, local=local, plain=plain)


def _tilted(target: QuantileTarget, peak: Approximation) -> QuantileTarget:
    """With the linear term that makes its loss least at the `peak` of another weighting."""
    scores = smooth_loss(peak.residuals, peak.spreads, target.tau)[1]
    return target._replace(tilt=-sum_rows(target, scores))


def _plain_peak(pilot: QuantileFit, guess: QuantileFit, local: Floats) -> Approximation:
    """The plain loss's minimiser under a vague prior, with each row smoothed at its own scale."""
    earlier = 1.0 if guess.local is None else guess.local
    residuals = guess.approximation.residuals * (local / earlier)
    scale = check_loss(residuals, pilot.target.tau) / count_rows(pilot.target)
    spreads = guess.approximation.curvature.spreads(guess.target) / earlier
    spreads *= np.sqrt(scale / guess.approximation.scale * earlier / local)
    target = with_scale(pilot.target, scale / local.max())
    widest = np.maximum(guess.approximation.spreads / earlier, spreads)
    vague = vague_parameters(target, guess.approximation.parameters)
    start = Start(guess.approximation.mean, vague, widest, spreads)
    return approximate(target, start=start)


def _sharpened(
    pilot: QuantileFit, guess: QuantileFit, share: float
) -> tuple[QuantileTarget, Approximation]:
    """The pilot's target at this `share` of its scale, and its fit."""
    target = with_scale(pilot.target, share * pilot.approximation.scale)
    mean, _, parameters, _, _, spreads, _ = guess.approximation
    spreads = spreads if guess.local is None else spreads / guess.local
    widest = np.maximum(pilot.approximation.spreads, spreads)
    return target, approximate(target, start=Start(mean, parameters, widest))


def _is_plainly_even(fit: QuantileFit) -> bool:
    """Going by a sample of many rows, which has all those of high leverage."""
    own = fit.approximation
    rows = len(own.spreads)
    count = max(_SAMPLED, MANY_ROWS_A_COEFFICIENT * len(own.mean))
    if rows < 2 * count or fit.weights is not None or fit.covariates.has_long_tail:
        return False
    places = np.random.default_rng(0).integers(rows, size=count)
    is_chosen = own.spreads > _RARE * own.spreads[places].mean()
    is_chosen[places] = True
    chosen = np.flatnonzero(is_chosen)
    residuals = own.residuals[chosen]
    sizes = np.sqrt(residuals**2 + own.spreads[chosen] ** 2) + 1e-300
    covariates = fit.covariates._replace(rows=fit.covariates.rows.take(chosen, axis=0))
    fitted = linear_predictor(take_rows(fit.target, chosen), own.mean)
    scales = local_scale(covariates, sizes, None, fitted).relative
    return bool(scales.max() < _EVEN * scales.min())


def _is_harmed(fit: QuantileFit) -> bool:
    scales = fit.scales / fit.mean(fit.scales)
    unusual = np.flatnonzero((scales < 1.0 / _QUIET) | (scales > _LOUD))
    if not len(unusual):
        return False
    scales = scales[unusual]
    spreads = fit.approximation.curvature.spreads(take_rows(fit.target, unusual))
    spreads /= np.broadcast_to(fit.multipliers, len(fit.sizes))[unusual]
    spreads /= fit.mean(fit.sizes)
    return bool(np.where(scales < 1, spreads > _BIASED * scales**1.5, spreads > _SPARSE).any())
