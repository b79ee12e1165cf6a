"""Forecasts of counts whose law has several linear predictors."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts
from onlinebayes.families.compound.dispersed import log_probability
from onlinebayes.families.compound.family import HURDLE, Compound, Form, shape_of
from onlinebayes.families.compound.integrals import zero_shares
from onlinebayes.families.compound.law import CompoundLaw
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.families.family import bounded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.draw_stream import DrawStream
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.quadrature import NARROW, POINTS, SHARES, rule_for
from onlinebayes.posterior import panels, plots
from onlinebayes.posterior.counts import WIDEST_LAW, largest_point, temper
from onlinebayes.posterior.drifting import DriftPredictor
from onlinebayes.posterior.forecaster import Forecaster, Panel
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianPredictor
from onlinebayes.posterior.part_predictors import (
    GaussianPartsAtRows,
    IndependentPartsAtRows,
    PartsAtRows,
    SampledPartsAtRows,
    diagonals,
    marginal,
)
from onlinebayes.posterior.tier_parts import TieredPartsAtRows
from onlinebayes.posterior.tiered import TieredGaussian, TieredPredictor
from onlinebayes.records import saved

if TYPE_CHECKING:
    from onlinebayes.posterior.posterior import Posterior

_EFFECTS = {"log_kappa": "effect on log kappa", "zero": "effect on a zero's logit"}


@leaf
def temper_parts(form: Form, mean: Floats, cov: Floats, own: float, top: float) -> float:
    """Temper one row's predictors in place, as `temper` does, and return its point forecast."""
    v = max(cov[MEAN, MEAN] - own, 0.0)
    mean[MEAN], point = temper(mean[MEAN], v, own, top)
    _narrow(cov)
    if form[1] == HURDLE and point:
        # With a tiny kappa, a count that is positive has a mean far above the plain one.
        most = 1 + largest_point(v + own, top)
        point = min(point + _raised_by_truncation(form, mean, cov), most)
    return point * zero_shares(form, mean[ZERO] + cov[MEAN, ZERO], cov[ZERO, ZERO])[1]


@leaf
def _narrow(cov: Floats) -> None:
    for k in range(N_PARTS):
        if cov[k, k] > WIDEST_LAW:
            narrowing = math.sqrt(WIDEST_LAW / cov[k, k])
            for n in range(N_PARTS):
                cov[k, n] *= narrowing
                cov[n, k] *= narrowing


@leaf
def _raised_by_truncation(form: Form, mean: Floats, cov: Floats) -> float:
    """The mean of a count given that it is positive, less its plain mean."""
    start, stop, _, _ = rule_for(max(cov[MEAN, MEAN], 2 * NARROW))
    sd = math.sqrt(cov[MEAN, MEAN])
    pull = cov[MEAN, LOG_KAPPA] / max(sd, 1e-150)
    total = 0.0
    for j in range(start, stop):
        eta = bounded(mean[MEAN] + sd * POINTS[j])
        shape = shape_of(form, eta, mean[LOG_KAPPA] + pull * POINTS[j])
        total += SHARES[j] * math.exp(eta) / math.expm1(-log_probability(0.0, eta, shape))
    return total


@kernel
def _temper_rows(form: Form, means: Floats, covs: Floats, own: Floats, top: Floats) -> Floats:
    found = np.empty(len(means))
    for i in range(len(means)):
        found[i] = temper_parts(form, means[i], covs[i], own[i], top[i])
    return found


@saved("compound_response")
@dataclass(frozen=True, eq=False)
class CompoundCounts:
    """`top` is the largest log(y + 1) seen, less its offset.

    `joint` is the Gaussian of all parts' coefficients. A chain's posterior has none: its parts are
    joined by the order of their draws. Nor has one with tiers, whose parts share their noises. If
    those were sampled, forecasts use each part's `tiered` fit.
    Beside a drift, forecasts take the parts as independent.
    """

    family: Compound
    top: float
    joint: Gaussian | None = None
    tiered: tuple[TieredGaussian, ...] = ()

    def predict(self, forecaster: Forecaster, batch: Any) -> Floats:
        rows = forecaster.encoder.read_features(batch)
        return self.points(self.at(forecaster, rows), forecaster.predictors[0].layout.offset(rows))

    def predictive(self, forecaster: Forecaster, batch: Any, reverting: bool = True) -> CompoundLaw:
        rows = forecaster.encoder.read_features(batch)
        offsets = forecaster.predictors[0].layout.offset(rows)
        return self.law(self.at(forecaster, rows, reverting), offsets, forecaster.stream)

    def at(self, forecaster: Forecaster, rows: Floats, reverting: bool = True) -> PartsAtRows:
        return self.joined([*forecaster.predictors, *forecaster.other_parts], rows, reverting)

    def joined(self, predictors: list[Any], rows: Floats, reverting: bool = True) -> PartsAtRows:
        """From the predictor of each part."""
        family = self.family
        if isinstance(predictors[0], TieredPredictor):
            fits = self.tiered or [own.gaussian for own in predictors]
            pairs = zip(predictors, fits, strict=True)
            tiered = [own._replace(gaussian=fit).at(rows) for own, fit in pairs]
            return TieredPartsAtRows(tiered, family.parts, family.constants, rows)
        if isinstance(predictors[0], DriftPredictor):
            if self.joint is not None:
                predictors = _with_moments(predictors, self.joint, family)
            each = [(own if reverting else own.steady()).at(rows) for own in predictors]
            return IndependentPartsAtRows(each, family.parts, family.constants)
        if self.joint is None:
            return SampledPartsAtRows(predictors, family.parts, family.constants, rows)
        layouts = PartLayouts(tuple(each.layout for each in predictors), family.parts)
        return GaussianPartsAtRows.of(layouts, self.joint, family.constants, rows)

    def points(self, at_rows: PartsAtRows, offsets: Floats) -> Floats:
        return _temper_rows(self.family.form, *at_rows.moments(), self.top + offsets)

    def law(self, at_rows: PartsAtRows, offsets: Floats, stream: DrawStream) -> CompoundLaw:
        means, covs, own = at_rows.moments()
        variances = diagonals(covs)
        narrowing = np.sqrt(WIDEST_LAW / np.maximum(variances, WIDEST_LAW))
        _temper_rows(self.family.form, means, covs, own, self.top + offsets)
        simulate = _Simulation(means, narrowing, at_rows)
        return CompoundLaw(self.family.form, means, covs, simulate, stream=stream)

    def moved(self, old: Sequence[Layout], new: Sequence[Layout]) -> "CompoundCounts":
        """For layouts with another origin."""
        if self.joint is None:
            transfers = map(Layout.transfer, new, old)
            return replace(self, tiered=tuple(map(TieredGaussian.moved, self.tiered, transfers)))
        before, after = (PartLayouts(tuple(each), self.family.parts) for each in (old, new))
        joint = self.joint.moved(after.transfer(before), before.transfer(after))
        return replace(self, joint=joint.recentred(before.recentring([a.origin for a in new])))

    def panels(self, posterior: "Posterior", summary: Any, level: float) -> list[Panel]:
        found = panels.drifts(posterior)
        found += panels.smooths(posterior, level, "effect on the log mean")
        for name in posterior.other_parts:
            found += panels.smooths(posterior.part(name), level, _EFFECTS[name], name)
        return found + panels.forest(posterior, summary) or [
            functools.partial(plots.forest, table=summary, title="Parameters")
        ]


def _with_moments(predictors: list[Any], joint: Gaussian, family: Compound) -> list[Any]:
    """Beside a drift, each with its share of this Gaussian."""
    layouts = PartLayouts(tuple(each.layout for each in predictors), family.parts)
    mean, *others = (
        GaussianPredictor(layout, marginal(joint, own, slice(0, 0)))
        for layout, own in zip(layouts.layouts, layouts.columns, strict=True)
    )
    return [predictors[0]._replace(static=mean), *others]


@dataclass(frozen=True, eq=False)
class _Simulation:
    """Joint draws of the tempered predictors."""

    means: Floats
    narrowing: Floats
    at_rows: PartsAtRows

    def __call__(self, rng: np.random.Generator, size: int) -> Floats:
        return self.means + self.narrowing * self.at_rows.deviations(rng, size)
