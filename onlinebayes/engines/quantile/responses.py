"""What is done to the response before it is fitted: jitter on a grid, and taming wild values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, approximate, least_squares
from onlinebayes.engines.quantile.problem import Groups, Problem
from onlinebayes.numerics.arrays import Floats

_WILD = 50.0  # spreads from the median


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
        bulk = float(ordered[-1 - rows // 10] - ordered[rows // 10]) / 2.56
        spread = bulk or float(np.abs(ordered - centre).mean()) or abs(centre) or 1.0
        reach = max(centre - ordered[0], ordered[-1] - centre, spread)
        return cls(centre, spread, bulk or 1e-7 * spread, reach)


def grid_width(ordered: Floats) -> float:
    """The step of the grid that sorted values lie on, or zero if none is coarse enough to matter.

    It matters when it is not small beside a standard error, that is with O(√n) distinct values.
    """
    gaps = np.diff(ordered)
    if not 0 < np.count_nonzero(gaps) < min(len(ordered) / 2, 8 * math.sqrt(len(ordered))):
        return 0.0
    low, high = ordered[len(ordered) // 40], ordered[-1 - len(ordered) // 40]
    rounding = 1e-13 * (np.abs(ordered[1:]) + high - low)  # 0.1 + 0.2 and 0.3 are one value
    gaps = gaps[gaps > rounding]
    if low == high or not len(gaps):  # a few glitches in a constant show no grid
        return 0.0
    steps = gaps / gaps.min()
    return float(gaps.min()) if np.abs(steps / np.round(steps) - 1.0).max() < 1e-3 else 0.0


def jitter(problem: Problem, values: Floats, width: float) -> Floats | None:
    """Uniform noise of that width for each row, or None if the design fits the response exactly.

    It is seeded by the counts of the `values` and dealt out in order of value and least-squares
    fit. So the same rows get the same noise whatever their order, their units and the model's seed.
    """
    residuals = least_squares(problem)[1]
    if np.abs(residuals).max() < 1e-3 * width:
        return None
    cells = np.round((values - values.min()) / width)
    order = np.argsort(cells + 0.4 * residuals / np.abs(residuals).max())
    firsts = np.flatnonzero(np.diff(cells[order]))
    noise = np.empty(len(values))
    noise[order] = np.random.default_rng([len(values), *firsts[:256]]).random(len(values))
    return width * (noise - 0.5)


def weigh(problem: Problem, weights: Floats | None) -> Problem:
    if weights is None:
        return problem
    effects, values, bounds = problem.groups
    return problem._replace(
        design=problem.design * weights[:, None],
        groups=Groups(effects, values * weights, bounds),
        response=problem.response * weights,
    )


def tame(
    problem: Problem,
    with_prior: Callable[[Problem, Extent], Problem],
    extent: Extent,
    weights: Floats | None,
) -> tuple[Problem, Approximation]:
    """Draw wild responses in, as far as leaves them well clear of the fit, and approximate.

    A quantile does not depend on how far beyond it a value lies, but the learned scale does, and
    one code such as 1e9 for "missing" would blur the whole posterior. `with_prior` sets the
    prior that suits the extent of the result.
    """
    unit, limit = 1.0 if weights is None else weights, _WILD * extent.bulk
    while limit < extent.reach and extent.reach > extent.spread:
        low, high = (extent.centre - limit) * unit, (extent.centre + limit) * unit
        response = np.clip(problem.response, low, high)
        narrowed = extent._replace(spread=min(extent.spread, limit), reach=limit)
        tamed = with_prior(problem._replace(response=response), narrowed)
        fit = approximate(tamed)
        side = np.sign(problem.response - tamed.response)
        if (side * fit.residuals >= np.abs(side) * 0.25 * limit * unit).all():
            return tamed, fit
        limit *= 10.0
    problem = with_prior(problem, extent)
    return problem, approximate(problem)
