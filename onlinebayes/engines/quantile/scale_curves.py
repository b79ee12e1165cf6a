"""One variable's part in the additive model of the residuals' log sizes; see `local_scale.py`.

A factor has a value for each level. A number has a *trend*, plus what its bins still show. The
trend alone serves the number's last few rows, which have the most leverage, so its shape matters.
It is an average over shapes, by their likelihoods: the normal score of the rank, and logarithms of
the distance from an end or from the middle. Those follow any power of a linear spread.
"""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel

ROWS_FOR_KNOTS = 4096  # more would hardly move them
_SCORE_STEP = 0.35  # between a number's knots, in normal scores: a bin has up to 14% of the rows
_MOST_HALVINGS = 20  # of the way to an extreme value, for knots that the thinned rows lack
_CLEAR = 16.0  # squared standard errors at which one bin speaks for itself
_LEAST_TREND = 2.0  # squared standard errors under which the normal scores' slope is noise
_LEAST_BEND = 8.0  # the same for the other shapes, of which some one will fit by chance
_SLOPE_SD = 1.5  # a priori, for a power near one; it keeps the trend tame past the last rows
_FEWEST_ROWS = 8  # in a bin that speaks for itself: the fit may pass through fewer
_LEAST_VARIANCE = 0.8  # of log sizes; normal errors give 1.2, and less is an artefact of the fit


class BinnedCurve:
    """`logs` at its `knots`, each of which has the nearest rows for a bin."""

    def __init__(self, values: Floats, weights: Floats, is_factor: bool) -> None:
        self.knots = np.arange(values.max() + 1) if is_factor else _knots(values)
        size = len(self.knots)
        places = values if is_factor else _places(np.array(values), self.knots)
        self._bins = (places + 0.5).astype(np.intp)
        self._below = self._bins if is_factor else places.astype(np.intp)
        self._beyond = None if is_factor else places - self._below
        self._weights = weights
        self._totals = np.bincount(self._bins, weights, size) + 1e-300
        self._counts = self._totals**2 / (np.bincount(self._bins, weights**2, size) + 1e-300)
        self._shapes = None
        if not is_factor and size > 1:
            shapes = _shapes(self.knots, self._totals / self._totals.sum())
            self._shapes = shapes - (shapes @ self._counts / self._counts.sum())[:, None]
        self.logs: Floats = np.zeros(size)

    def refit(self, rest: Floats) -> Floats | None:
        """Fit the curve to itself plus `rest`. Returns each row's change, if there is any."""
        weighted = self._weights * rest
        variance = max(weighted @ rest / self._totals.sum(), _LEAST_VARIANCE)
        means = np.bincount(self._bins, weighted, len(self.logs)) / self._totals + self.logs
        if self._shapes is None:
            logs = _shrunk(means, self._counts, variance)
        else:
            trend = _trend(self._shapes, means, self._counts / variance)
            counts = self._counts * (self._counts >= _FEWEST_ROWS)
            logs = trend + _shrunk(means - trend, counts, variance)
        change = logs - self.logs
        if not change.any():
            return None
        self.logs = logs
        if self._beyond is None:
            return change[self._below]
        return change[self._below] + self._beyond * np.diff(change, append=0.0)[self._below]


@kernel
def _places(values: Floats, knots: Floats) -> Floats:
    """In place: each value's fractional index. Counting beats `np.interp`'s search severalfold."""
    if len(knots) == 1:
        return np.zeros(len(values))
    for i in range(len(values)):
        value = values[i]
        below = 0
        for k in range(1, len(knots) - 1):
            below += value >= knots[k]
        values[i] = below + (value - knots[below]) / (knots[below + 1] - knots[below])
    return values


def _knots(values: Floats) -> Floats:
    from scipy.special import ndtr, ndtri

    ordered = np.sort(values[:: -(-len(values) // ROWS_FOR_KNOTS)])
    steps = math.floor(-ndtri(0.5 / len(ordered)) / _SCORE_STEP)
    shares = ndtr(_SCORE_STEP * np.arange(-steps, steps + 1))
    inner = ordered[(shares * len(ordered)).astype(np.intp)]
    median = inner[steps]
    reaches = np.array([values.min(), values.max()]) - median
    outer = median + np.outer(0.5 ** np.arange(1, _MOST_HALVINGS), reaches)
    is_beyond = (outer < inner[0]) | (outer > inner[-1])
    return np.unique(np.concatenate([[values.min(), values.max()], inner, outer[is_beyond]]))


def _shapes(knots: Floats, shares: Floats) -> Floats:
    """`(shapes, knots)`: the normal scores, then each log(offset + distance from an anchor)."""
    from scipy.special import ndtri

    ranks = shares.cumsum() - shares / 2
    anchors = knots[[0, np.abs(ranks - 0.5).argmin(), -1]]
    distances = np.abs(knots - anchors[:, None])
    anchor, offset = np.nonzero(distances)
    bends = np.log1p(distances[anchor] / distances[anchor, offset, None])
    return np.vstack([ndtri(np.clip(ranks, 1e-12, 1 - 1e-12)), bends])


def _trend(shapes: Floats, means: Floats, precisions: Floats) -> Floats:
    """The first of the centred `shapes` is as likely a priori as all the others together."""
    products = shapes @ (precisions * means)
    slopes = products / (shapes**2 @ precisions + _SLOPE_SD**-2)
    squares = slopes * products
    chances = np.exp(0.5 * (squares - squares.max()))
    chances[0] *= len(shapes) - 1
    noise = np.full(len(shapes), _LEAST_BEND)
    noise[0] = _LEAST_TREND
    signal = 1.0 - noise / np.maximum(squares, noise)
    return (chances * signal * slopes) @ shapes / chances.sum()


def _shrunk(means: Floats, counts: Floats, variance: float) -> Floats:
    """Empirical Bayes, unless the means differ by less than two sds of their chi-square."""
    bins = np.count_nonzero(counts > 0.5)
    excess = counts @ means**2 / variance - bins
    shared = variance * excess / counts.sum() if excess > 2.0 * math.sqrt(2.0 * bins) else 0.0
    own = (counts * means**2 - _CLEAR * variance) * (counts >= _FEWEST_ROWS)
    signal = np.maximum(shared * counts, own)
    return means * signal / (signal + variance)
