"""Bands that hold a whole curve at once."""

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, Draws

_NO_SPREAD = 1e-9  # of the largest sd: such a row is known, and its draws differ only by rounding


def widened(pointwise: Floats, draws: Draws, chosen: Ints, level: float) -> Floats:
    """`tables.COLUMNS`, with intervals that hold every row together with this probability.

    All reach the same number of sds, which is a quantile of the largest standardised deviation.
    """
    mean, sd = pointwise[:, :2].T
    varies = (sd > _NO_SPREAD * sd.max(initial=0)) & np.isfinite(mean)
    if not varies.any():
        return pointwise
    largest = np.empty(len(chosen))
    for run in runs(len(chosen), VALUES_AT_ONCE // len(mean)):
        deviations = draws(chosen[run])[varies] - mean[varies, None]
        largest[run] = np.abs(deviations / sd[varies, None]).max(axis=0)
    reach = np.quantile(largest, level) * sd
    lower = np.minimum(mean - reach, pointwise[:, 2])
    upper = np.maximum(mean + reach, pointwise[:, 3])
    return np.column_stack([mean, sd, lower, upper])
