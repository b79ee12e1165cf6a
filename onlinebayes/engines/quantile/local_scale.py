"""How the size of the residuals varies from row to row.

Their logarithms get an additive model, with a curve for each variable that shows any effect. Every
part is shrunk towards zero by its own noise, so residuals of even size get no curve at all.
"""

import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.scale_curves import ROWS_FOR_KNOTS, BinnedCurve
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.new_groups import ScaleCurve

FITTED = -1  # the slot that stands for a row's fitted value
_PASSES = 2  # of backfitting; the second takes up what shrinkage and correlation left
# A value so many sds out, and with so much leverage, hides its variable's correlation with sizes:
_FAR_OUT, _HIGH_LEVERAGE = 5.0, 0.02
_PINNING = 0.4  # a row's leverage in the fit's curvature
_MOST_PINNING = 0.05  # of the rows: any more, as in small groups, are no exceptions
# In a tail, the fit's own error makes trends of up to twice chance. So a slope of the log sizes
# under this, for each sd of a variable, must be that much clearer:
_SLIGHT, _BY_THE_FIT = 0.02, 2.0
_ROUNDING = 1e-11  # relative: well above a weighted product's error
_WIDEST = 1e6  # ratio of scales: the squares of greater weights would swamp the other rows' digits


class Covariates(NamedTuple):
    """Coded rows, and the slots of those variables that the scale may follow."""

    rows: Floats
    numbers: list[int]  # each is looked at if it is correlated with the sizes
    sds: Floats  # of those
    curved: list[int]  # numbers under a smooth or with a long tail: looked at in any case
    factors: list[int]
    has_long_tail: bool

    @classmethod
    def of(cls, basis: Basis, rows: Floats, without: Collection[int] = ()) -> "Covariates":
        layout = basis.layout
        slots = dict.fromkeys(map(basis.encoder.slot, basis.formula.features))
        curved = list(dict.fromkeys(curve.slot for curve in layout.curves))
        numbers = [slot for slot in slots if slot not in layout.counts and slot not in curved]
        columns = np.take(_thinned(rows).T, numbers, axis=0)
        sds = columns.std(axis=1)
        for place in np.flatnonzero(sds == 0):  # a rare value, or none
            sds[place] = rows[:, numbers[place]].std()
        means = columns.mean(axis=1)
        reaches = np.maximum(layout.high[numbers] - means, means - layout.low[numbers])
        is_long = reaches > sds * max(_FAR_OUT, math.sqrt(_HIGH_LEVERAGE * len(rows)))
        curved += itertools.compress(numbers, is_long)
        numbers = list(itertools.compress(numbers, ~is_long))
        factors = [slot for slot in layout.counts if slot not in without]
        return cls(rows, numbers, sds[~is_long], curved, factors, bool(is_long.any()))


class LocalScale(NamedTuple):
    """`relative` is each row's scale, with a geometric mean near one."""

    curves: list[ScaleCurve]
    relative: Floats


def pinning_rows(fit: Approximation) -> Ints:
    """The few whose leverage draws the fit through them, so that no residual shows their scale."""
    wide = np.flatnonzero(fit.spreads > fit.scale)
    spreads = fit.spreads[wide]
    heights = np.exp(-0.5 * (fit.residuals[wide] / spreads) ** 2) / math.sqrt(2.0 * math.pi)
    found = wide[heights * spreads > _PINNING * fit.scale]
    return found if len(found) < _MOST_PINNING * len(fit.spreads) else found[:0]


def local_scale(
    covariates: Covariates, sizes: Floats, weights: Floats | None, fitted: Floats | None = None
) -> LocalScale:
    """From the positive `sizes` of the residuals. The `fitted` values catch interactions."""
    weights = np.ones(len(sizes)) if weights is None else weights
    rest = np.log(sizes)
    rest -= rest @ weights / weights.sum()
    columns = _candidates(covariates, rest, weights, fitted)
    bins = {
        slot: BinnedCurve(values, weights, slot in covariates.factors)
        for slot, values in columns.items()
    }
    logs = np.zeros(len(rest))
    for _ in range(_PASSES):
        for each in bins.values():
            if (change := each.refit(rest)) is not None:
                rest -= change
                logs += change
    curves = [ScaleCurve(slot, b.knots, b.logs) for slot, b in bins.items() if b.logs.any()]
    if not curves:
        return LocalScale([], np.ones(len(rest)))
    return LocalScale(curves, np.exp(np.maximum(logs, logs.max() - math.log(_WIDEST))))


def _candidates(
    covariates: Covariates, logs: Floats, weights: Floats, fitted: Floats | None
) -> dict[int, Floats]:
    """Factors, then curved variables, then the numbers whose correlation exceeds chance."""
    rows, numbers, sds, curved, factors, _ = covariates
    columns = {slot: rows[:, slot] for slot in factors + curved}
    weighted = weights * logs
    products = np.abs(weighted @ rows)[numbers]
    if fitted is not None:
        numbers = [*numbers, FITTED]
        products = np.append(products, abs(weighted @ fitted))
        sds = np.append(sds, _thinned(fitted).std())
    errors = math.sqrt(weighted @ weighted) * sds
    by_chance = math.sqrt(4.0 + 2.0 * math.log(max(len(numbers), 1)))  # standard errors
    least = by_chance * errors
    least = np.clip(_SLIGHT * weights.sum() * sds, least, _BY_THE_FIT * least)
    for place in np.flatnonzero((products > least) & (sds > 0)):
        slot = numbers[place]
        columns[slot] = _rounded(fitted) if fitted is not None and slot == FITTED else rows[:, slot]
    return columns


def _rounded(fitted: Floats) -> Floats:
    """So that rows of one design share a bin, whatever their weights did to the last digits."""
    return np.rint(fitted / (_ROUNDING * np.abs(fitted).max()))


def _thinned(values: Floats) -> Floats:
    return values[:: -(-len(values) // ROWS_FOR_KNOTS)]
