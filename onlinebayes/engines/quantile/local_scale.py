"""How the size of the residuals varies from row to row.

Their logarithms get an additive model, with a curve for each variable that shows any effect. A
number's curve is linear in the normal score of its rank, plus what its bins still show, so it
follows a power of a skewed variable as well as a bump. Every part is shrunk towards zero by its own
noise, so residuals of even size get no curve at all.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.new_groups import ScaleCurve

FITTED = -1  # the slot that stands for a row's fitted value
_SCORE_STEP = 0.35  # between a number's knots, in normal scores: a bin has up to 14% of the rows
_ROWS_FOR_KNOTS = 4096  # more would hardly move them
_PASSES = 2  # of backfitting; the second takes up what shrinkage and correlation left
_CLEAR = 16.0  # squared standard errors at which one bin speaks for itself
_FEWEST_ROWS = 8  # in a bin that speaks for itself: the fit may pass through fewer
_LEAST_VARIANCE = 0.8  # of log sizes; normal errors give 1.2, and less is an artefact of the fit
_WIDEST = 1e6  # ratio of scales: the squares of greater weights would swamp the other rows' digits


class Covariates(NamedTuple):
    """Coded rows, and the slots of those variables that the scale may follow."""

    rows: Floats
    numbers: list[int]  # each is looked at if it is correlated with the sizes
    curved: list[int]  # numbers under a smooth, which are looked at in any case
    factors: list[int]

    @classmethod
    def of(cls, basis: Basis, rows: Floats, without: Collection[int] = ()) -> "Covariates":
        layout = basis.layout
        slots = dict.fromkeys(map(basis.encoder.slot, basis.formula.features))
        curved = list(dict.fromkeys(curve.slot for curve in layout.curves))
        numbers = [slot for slot in slots if slot not in layout.counts and slot not in curved]
        return cls(rows, numbers, curved, [slot for slot in layout.counts if slot not in without])


class LocalScale(NamedTuple):
    """`relative` is each row's scale, with a geometric mean near one."""

    curves: list[ScaleCurve]
    relative: Floats


def local_scale(
    covariates: Covariates, sizes: Floats, weights: Floats | None, fitted: Floats | None = None
) -> LocalScale:
    """From the positive `sizes` of the residuals. The `fitted` values catch interactions."""
    weights = np.ones(len(sizes)) if weights is None else weights
    rest = np.log(sizes)
    rest -= rest @ weights / weights.sum()
    columns = _candidates(covariates, rest, weights, fitted)
    bins = {
        slot: _Bins(values, weights, slot in covariates.factors) for slot, values in columns.items()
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
    rows, numbers = covariates.rows, covariates.numbers
    columns = {slot: rows[:, slot] for slot in covariates.factors + covariates.curved}
    weighted = weights * logs
    noise = math.sqrt(weighted @ weighted / len(logs))
    thinned = slice(None, None, -(-len(rows) // _ROWS_FOR_KNOTS))
    products = np.abs(weighted @ rows)[numbers]
    sds = np.take(rows[thinned].T, numbers, axis=0).std(axis=1)
    for place in np.flatnonzero(sds == 0):  # a rare value, or none
        sds[place] = rows[:, numbers[place]].std()
    if fitted is not None:
        numbers = [*numbers, FITTED]
        products = np.append(products, abs(weighted @ fitted))
        sds = np.append(sds, fitted[thinned].std())
    by_chance = math.sqrt(4.0 + 2.0 * math.log(max(len(numbers), 1)))  # standard errors
    for place in np.flatnonzero(
        (products > by_chance * noise * sds * len(rows) ** 0.5) & (sds > 0)
    ):
        slot = numbers[place]
        columns[slot] = fitted if fitted is not None and slot == FITTED else rows[:, slot]
    return columns


class _Bins:
    """One variable's curve: `logs` at its `knots`, each of which has the nearest rows for a bin."""

    def __init__(self, values: Floats, weights: Floats, is_factor: bool) -> None:
        from scipy.special import ndtri

        self.knots = np.arange(values.max() + 1) if is_factor else _knots(values)
        size = len(self.knots)
        places = values if is_factor else np.interp(values, self.knots, np.arange(size))
        self._bins = (places + 0.5).astype(np.intp)
        self._below = self._bins if is_factor else places.astype(np.intp)
        self._beyond = None if is_factor else places - self._below
        self._weights = weights
        self._totals = np.bincount(self._bins, weights, size) + 1e-300
        self._counts = self._totals**2 / (np.bincount(self._bins, weights**2, size) + 1e-300)
        self._scores = None
        if not is_factor and size > 1:
            shares = self._totals / self._totals.sum()
            scores = ndtri(np.clip(shares.cumsum() - shares / 2, 1e-12, 1 - 1e-12))
            self._scores = scores - scores @ self._counts / self._counts.sum()
        self.logs = np.zeros(size)

    def refit(self, rest: Floats) -> Floats | None:
        """Fit the curve to itself plus `rest`. Returns each row's change, if there is any."""
        weighted = self._weights * rest
        variance = max(weighted @ rest / self._totals.sum(), _LEAST_VARIANCE)
        means = np.bincount(self._bins, weighted, len(self.logs)) / self._totals + self.logs
        trend = np.zeros(len(means))
        if self._scores is not None:
            information = self._counts @ self._scores**2 + 1e-300
            slope = (self._counts * self._scores) @ means / information
            trend = slope * _share_of_signal(slope**2, 2 * variance / information) * self._scores
        counts = self._counts
        if self._scores is not None:  # the trend alone serves a number's last few rows
            counts = counts * (counts >= _FEWEST_ROWS)
        change = trend + _shrunk(means - trend, counts, variance) - self.logs
        if not change.any():
            return None
        self.logs += change
        if self._beyond is None:
            return change[self._below]
        return change[self._below] + self._beyond * np.diff(change, append=0.0)[self._below]


def _knots(values: Floats) -> Floats:
    from scipy.special import ndtr, ndtri

    ordered = np.sort(values[:: -(-len(values) // _ROWS_FOR_KNOTS)])
    steps = math.floor(-ndtri(0.5 / len(ordered)) / _SCORE_STEP)
    shares = ndtr(_SCORE_STEP * np.arange(-steps, steps + 1))
    inner = ordered[(shares * len(ordered)).astype(np.intp)]
    return np.unique(np.concatenate([[values.min(), values.max()], inner]))


def _share_of_signal(square: float, noise: float) -> float:
    return 1.0 - noise / square if square > noise else 0.0


def _shrunk(means: Floats, counts: Floats, variance: float) -> Floats:
    """Empirical Bayes, unless the means differ by less than two sds of their chi-square."""
    bins = np.count_nonzero(counts > 0.5)
    excess = counts @ means**2 / variance - bins
    shared = variance * excess / counts.sum() if excess > 2.0 * math.sqrt(2.0 * bins) else 0.0
    own = (counts * means**2 - _CLEAR * variance) * (counts >= _FEWEST_ROWS)
    signal = np.maximum(shared * counts, own)
    return means * signal / (signal + variance)
