"""Which responses are gross: those of a second heap, beyond a valley in the tail of the rest."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats

_BIN = math.sqrt(2.0)  # the ratio of a bin's ends, as distances from the median
_HEAVIEST_TAIL = 1.0 / (_BIN - 1.0)  # what Cauchy's law has beyond a bin, over what is in it
_RISE = 2.0  # from a valley to the heap beyond it
_CHANCE_SDS = 3.0
_SAMPLE = 1021  # rows that place the bins: a prime, so as to be in step with no cycle
_USUAL_SHARE = 0.08  # of the stream: the twentieth that may be retracted, and honest extremes
_DRAGGED = 1.5  # times as many fits as responses in the heap: an honest heap has as many of each


class Fences(NamedTuple):
    """On the residuals, or else on the responses. This `share` of the rows lies outside."""

    low: float
    high: float
    on_residuals: bool
    share: float

    @staticmethod
    def of(responses: Floats, residuals: Floats, counts: Floats) -> "Fences | None":
        """The responses serve where the heap has dragged the fit into itself."""
        is_untied = responses != _median(responses, counts)
        if not is_untied.any():
            return None
        counts = counts * is_untied
        if found := _about(responses, counts, on_residuals=False):
            dragged = found.exclude(responses - residuals, residuals)
            if np.average(dragged, weights=counts) > _DRAGGED * found.share:
                return found
        return _about(residuals, counts, on_residuals=True)

    def exclude(self, responses: Floats, residuals: Floats) -> Bools:
        values = residuals if self.on_residuals else responses
        return (values < self.low) | (values > self.high)


def _median(values: Floats, counts: Floats) -> float:
    """Of evenly spaced rows among those that the counts stand for."""
    totals = counts.cumsum()
    chosen = values[totals.searchsorted(totals[-1] / _SAMPLE * (np.arange(_SAMPLE) + 0.5))]
    return float(np.partition(chosen, _SAMPLE // 2)[_SAMPLE // 2])


def _about(values: Floats, counts: Floats, on_residuals: bool) -> Fences | None:
    centre = _median(values, counts)
    gaps = values - centre
    if not (unit := _median(np.abs(gaps), counts)):
        return None
    below, above = (unit * _valley(side * gaps / unit, counts) for side in (-1, 1))
    if below == above == math.inf:
        return None
    share = float(np.average((gaps < -below) | (gaps > above), weights=counts))
    return Fences(centre - below, centre + above, on_residuals, share)


def _valley(distances: Floats, counts: Floats) -> float:
    """The deepest before the nearest heap of a usual size, or before the furthest. Or infinity."""
    total = counts.sum()
    out = np.flatnonzero(distances > 1.0)
    bins = (np.log(distances[out]) / math.log(_BIN)).astype(np.intp)
    masses, variances = (np.bincount(bins, counts[out] ** power) for power in (1, 2))
    beyond, doubts = (each.sum() - each.cumsum() for each in (masses, variances))
    peaks = np.maximum.accumulate(masses[::-1])[::-1]
    chance = _CHANCE_SDS * np.sqrt(np.abs(doubts) + _HEAVIEST_TAIL**2 * variances)
    harmless = math.sqrt(total)  # so few rows move a quantile by 2 or 3 sds
    is_valley = beyond - _HEAVIEST_TAIL * masses > np.maximum(chance, harmless)
    is_valley &= peaks > _RISE * masses
    is_valley &= np.maximum.accumulate(masses) > _RISE * masses
    if not len(valleys := np.flatnonzero(is_valley)):
        return math.inf
    usual = valleys[beyond[valleys] < _USUAL_SHARE * total]
    place = usual[0] if len(usual) else valleys[-1]
    while masses[place + 1] < masses[place]:
        place += 1
    return float(_BIN ** (place + 0.5))
