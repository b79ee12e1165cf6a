"""One quantile's share of the location model: what it says of the groups' effects there.

That is the location's effects times a *gain*, plus a multiple of each level's spread. Both come
from the quantile of the imputed errors against what a level's *other* rows show. The gain is below
one at a low quantile where greater groups are also wider.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.components import encode
from onlinebayes.design.effects import GroupEffects
from onlinebayes.engines.quantile.approximation import approximate
from onlinebayes.engines.quantile.calibration import pooled_scale
from onlinebayes.engines.quantile.small_groups.location import Location
from onlinebayes.engines.quantile.target import Groups, QuantileTarget, linear_predictor, weigh
from onlinebayes.numerics.arrays import Floats, Ints

_GAIN_SD = 1.0  # a priori, and that of the spread's multiple
_SPREAD_ROWS = 3.0  # of the usual spread, that each level's own is averaged with


class Share(NamedTuple):
    """The `effects` are all the coefficients', and zero outside the group terms.

    The spreads add `variance` to the intercepts of one term. The chains fit the `response` that is
    left, from a pilot at this `scale`. The quantile lies `height` above the errors' median.
    """

    gain: float
    gain_sd: float
    effects: Floats
    variance: float
    response: Floats
    scale: float
    height: float


class Sharing:
    """Of an unweighted `target` and its imputed `errors`. Spreads are of one `term`'s levels."""

    def __init__(
        self,
        target: QuantileTarget,
        location: Location,
        errors: Floats,
        grouped: range,
        term: GroupEffects,
        levels: Ints,
    ) -> None:
        self._prior = target.prior
        self._errors = errors
        self.effects = np.zeros(len(location.mean))
        self.effects[grouped] = location.mean[grouped]
        by_row = linear_predictor(target, self.effects)
        self._others = location.fitted - by_row
        held_out = location.cavity_means - self._others

        self._intercepts = slice(term.start, term.start + term.count)
        spreads = _held_out_spreads(target.response - location.fitted, levels)
        spreads *= term.loadings[0].slot is None
        sizes = np.bincount(levels, minlength=term.count)
        totals = np.bincount(levels, spreads, term.count)
        usual = np.mean(totals[sizes > 0] / sizes[sizes > 0])
        self._spreads = (totals - usual * sizes) / np.maximum(sizes, 1)
        self._design = np.column_stack([np.ones(len(errors)), held_out, spreads - usual])

        # Where most levels have one row, the others say nothing, and the gain stays at one.
        unknown = max(by_row.var() / (held_out.var() + 1e-300), 1.0)
        widest = np.abs(errors).max() + 1e-100
        self._precision = np.diag([widest**-2, unknown / _GAIN_SD**2, 1.0 / _GAIN_SD**2])

    def at(self, tau: float, weights: Floats | None) -> Share:
        errors = self._errors
        prior = self._prior._replace(
            precision=self._precision,
            linear=np.zeros(3),
            stretches=np.ones(3),
            components=encode([]),
        )
        plane = QuantileTarget(self._design, Groups.none(len(errors)), errors, tau, prior, [])
        fit = approximate(weigh(plane, weights))
        scale = pooled_scale(fit.residuals, weights, tau) or fit.scale
        gain = 1.0 + fit.mean[1]
        effects = gain * self.effects
        intercepts = effects[self._intercepts]
        before = intercepts.var()
        intercepts += fit.mean[2] * self._spreads
        added = intercepts.var() - before
        variances = fit.curvature.variances() * scale / fit.scale
        by_chance = variances[2] * self._spreads.var()
        return Share(
            gain,
            math.sqrt(variances[1]),
            effects,
            added - min(by_chance, max(added, 0.0)),
            self._others + errors - self._design[:, 1:] @ fit.mean[1:],
            scale,
            fit.mean[0] - np.median(errors),
        )


def _held_out_spreads(residuals: Floats, levels: Ints) -> Floats:
    """For each row, the sd of its level's other rows about their own mean, less the usual one."""
    others = np.bincount(levels)[levels] - 1.0
    totals = np.bincount(levels, residuals)[levels] - residuals
    squares = np.bincount(levels, residuals**2)[levels] - residuals**2
    squares -= totals**2 / np.maximum(others, 1.0)
    freedom = np.maximum(others - 1.0, 0.0)
    sds = np.sqrt(np.maximum(squares, 0.0) / np.maximum(freedom, 1.0))
    trust = freedom / (freedom + _SPREAD_ROWS)
    return trust * (sds - trust @ sds / (trust.sum() + 1e-300))
