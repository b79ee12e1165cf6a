"""What is done to the response before it is fitted: jitter on a grid, and winsorising outliers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, approximate, least_squares
from onlinebayes.engines.quantile.target import QuantileTarget
from onlinebayes.numerics.arrays import Floats

_OUTLYING = 50.0  # spreads from the median
_DECILE_RANGE = 2.56  # from the first decile to the last, in sds of a normal law
_LEAST_BULK = 1e-7  # of the spread, where most values are equal
_MOST_GRID_VALUES = 8  # times √rows: a finer grid is small beside a standard error
_TRIMMED = 40  # one row in so many, at each end, may be a glitch
_ROUNDING = 1e-13  # 0.1 + 0.2 and 0.3 are one value
_ON_GRID = 1e-3  # of a step
_WITHIN_CELL = 0.4  # under a half, so that residuals order rows only within one value
_SEED_COUNTS = 256  # of distinct values, whose counts seed the noise
_CLEARANCE = 0.25  # of the limit: how far from the fit a value that is drawn in must stay
_LIMIT_GROWTH = 10.0  # each try costs a fit, so they are few
_FEWEST_TIED, _TIED_SHARE = 10, 0.02  # rows, and of all rows: a smaller tie holds no fit


class Extent(NamedTuple):
    """Where a response lies."""

    centre: float  # the median
    spread: float  # a robust sd, never zero
    bulk: float  # the same, but tiny if most values are equal
    reach: float  # the greatest distance from the centre, at least the spread

    @classmethod
    def of(cls, ordered: Floats) -> "Extent":
        rows = len(ordered)
        centre = 0.5 * float(ordered[rows // 2] + ordered[(rows - 1) // 2])
        bulk = float(ordered[-1 - rows // 10] - ordered[rows // 10]) / _DECILE_RANGE
        spread = bulk or float(np.abs(ordered - centre).mean()) or abs(centre) or 1.0
        reach = max(centre - ordered[0], ordered[-1] - centre, spread)
        return cls(centre, spread, bulk or _LEAST_BULK * spread, reach)


def in_order(values: Floats, weights: Floats | None) -> Floats:
    """Sorted. With weights, as many values at even steps of weight, and the least and greatest."""
    if weights is None:
        return np.sort(values)
    order = np.argsort(values)
    totals = weights[order].cumsum()
    places = np.searchsorted(totals, np.linspace(0.0, totals[-1], len(order)))
    return values[order[np.minimum(places, len(order) - 1)]]


def grid_width(ordered: Floats, is_sample: bool = False) -> float:
    """The step of the grid that sorted values lie on, or zero if none is coarse enough to matter.

    It matters when it is not small beside a standard error, that is with O(√n) distinct values.
    A sample of a stream takes any grid, as the standard error will yet shrink.
    """
    gaps = np.diff(ordered)
    most = min(len(ordered) / 2, math.inf if is_sample else _MOST_GRID_VALUES * len(ordered) ** 0.5)
    if not 0 < np.count_nonzero(gaps) < most:
        return 0.0
    low, high = ordered[len(ordered) // _TRIMMED], ordered[-1 - len(ordered) // _TRIMMED]
    rounding = _ROUNDING * (np.abs(ordered[1:]) + high - low)
    gaps = gaps[gaps > rounding]
    if low == high or not len(gaps):  # a few glitches in a constant show no grid
        return 0.0
    steps = gaps / gaps.min()
    return float(gaps.min()) if np.abs(steps / np.round(steps) - 1.0).max() < _ON_GRID else 0.0


def jitter(target: QuantileTarget, values: Floats, width: float) -> Floats | None:
    """Uniform noise of that width for each row, or None if the design fits the response exactly.

    It is seeded by the counts of the `values` and dealt out in order of value and least-squares
    fit. So the same rows get the same noise whatever their order, their units and the model's seed.
    """
    residuals = least_squares(target)[1]
    if np.abs(residuals).max() < _ON_GRID * width:
        return None
    cells = np.round((values - values.min()) / width)
    order = np.argsort(cells + _WITHIN_CELL * residuals / np.abs(residuals).max())
    firsts = np.flatnonzero(np.diff(cells[order]))
    noise = np.empty(len(values))
    noise[order] = np.random.default_rng([len(values), *firsts[:_SEED_COUNTS]]).random(len(values))
    return width * (noise - 0.5)


def winsorise(
    target: QuantileTarget,
    with_prior: Callable[[QuantileTarget, Extent], QuantileTarget],
    extent: Extent,
    weights: Floats | None,
) -> tuple[QuantileTarget, Approximation]:
    """Draw wild responses in, as far as leaves them well clear of the fit, and approximate.

    A quantile does not depend on how far beyond it a value lies, but the learned scale does, and
    one code such as 1e9 for "missing" would blur the whole posterior. `with_prior` sets the
    prior that suits the extent of the result.
    """
    unit = 1.0 if weights is None else weights
    limit = _OUTLYING * extent.bulk
    while limit < extent.reach and extent.reach > extent.spread:
        low = (extent.centre - limit) * unit
        high = (extent.centre + limit) * unit
        response = np.clip(target.response, low, high)
        narrowed = extent._replace(spread=min(extent.spread, limit), reach=limit)
        winsorised = with_prior(target._replace(response=response), narrowed)
        approximation = approximate(winsorised)
        side = np.sign(target.response - winsorised.response)
        if (side * approximation.residuals >= np.abs(side) * _CLEARANCE * limit * unit).all():
            return winsorised, approximation
        limit *= _LIMIT_GROWTH
    target = with_prior(target, extent)
    return target, approximate(target)


def tied_ends(values: Floats) -> Floats:
    """The least and the greatest. An end that few rows share is no bound, and is infinite."""
    ends = np.array([values.min(), values.max()])
    counts = (values == ends[:, None]).sum(axis=1)
    return np.where(counts >= max(_FEWEST_TIED, _TIED_SHARE * len(values)), ends, [-np.inf, np.inf])


def rests_on_a_tie(values: Floats, fit: Approximation) -> bool:
    """Whether most rows near the fit share one of the response's `values`."""
    near = values[np.abs(fit.residuals) < 2.0 * fit.spreads]
    commonest = np.unique(near, return_counts=True)[1].max(initial=0)
    return bool(commonest >= max(_FEWEST_TIED, len(near) / 2, _TIED_SHARE * len(values)))
