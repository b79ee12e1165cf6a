"""One quantile of many rows, interpolated on a grid in the log mean and its variance."""

from collections.abc import Callable

import numpy as np

from onlinebayes.families.counts import kernels
from onlinebayes.numerics.arrays import Floats

FEWEST_ROWS = 300
"""For fewer, filling a table costs more than it saves."""

_FARTHEST_TAIL = 1e-9  # beyond it a quantile is too rough a function of the mean
_STEPS = 0.04, 0.5  # the finest and the coarsest grid
_WIDEST_AXIS = 1e3
_FEWEST_POINTS = 5  # on an axis, for a fourth difference
_OWN_ERROR = 5e-8  # of each entry in the table
_ERROR_FACTOR = 0.4  # ten times what a fourth difference says of a cubic's error


def tabulated(
    q: float,
    mean: Floats,
    variance: Floats,
    kappa: float,
    evaluate: Callable[[int, Floats, Floats, Floats], Floats],
) -> Floats:
    """NaN for each row that the table leaves in doubt, and for all if it would save no work.

    `kappa` is a typical one, and `evaluate` overwrites levels with their quantiles.
    """
    found = np.full(len(mean), np.nan)
    if not _FARTHEST_TAIL < q < 1.0 - _FARTHEST_TAIL:
        return found
    # Adding the count's own least spread to the variance makes small variances one cell.
    floor = 0.25 * min(1.0 / kappa + np.exp(-mean.max()), 1.0)
    # A finer grid costs more to fill, and leaves fewer rows in doubt, as do smaller counts.
    work = len(found) * (1.0 + np.exp(mean.mean()))
    step = np.clip((FEWEST_ROWS / work) ** (1 / 6), *_STEPS)
    down, means = _axis(mean, step)
    across, spreads = _axis(np.log1p(variance / floor), step, least=0.0)
    if not 0 < 2 * len(means) * len(spreads) < len(found):
        return found
    grid = np.meshgrid(means, floor * np.expm1(spreads), indexing="ij")
    table = np.full(grid[0].shape, q)
    evaluate(kernels.SMOOTH_PPF, table.reshape(-1), grid[0].ravel(), grid[1].ravel())
    table = np.log(table)
    kernels.look_up(table, _interpolation_errors(table), down, across, found)
    return found


def _axis(values: Floats, step: float, least: float = -np.inf) -> tuple[Floats, Floats]:
    """Each value's position on an even grid, and the grid, which starts at `least` or later."""
    low = values.min()
    high = values.max()
    if not high - low < _WIDEST_AXIS:
        return values, np.empty(0)
    step = min(step, max(high - low, 1e-4) / 1.9)
    start = max(low - step, least)
    positions = (values - start) / step
    return positions, start + step * np.arange(max(int((high - start) / step) + 3, _FEWEST_POINTS))


def _interpolation_errors(table: Floats) -> Floats:
    """A generous bound on the error in each cell."""
    roughness = np.add(_roughness(table), _roughness(table.T).T, order="C")
    return _OWN_ERROR + _ERROR_FACTOR * roughness


def _roughness(table: Floats) -> Floats:
    """The largest fourth difference down the table that is centred on a cell or a neighbour."""
    rough = np.abs(np.diff(table, 4, axis=0))
    rough = rough.take(np.arange(-3, len(rough) + 3), axis=0, mode="clip")
    rough = np.maximum(np.maximum(rough[:-2], rough[1:-1]), rough[2:])
    rough = rough.take(np.arange(-1, table.shape[1] + 1), axis=1, mode="clip")
    return np.maximum(np.maximum(rough[:, :-2], rough[:, 1:-1]), rough[:, 2:])
