"""The bias of the chains' own fit, where a plain factor has few rows at each level too.

No prior ties such a level to the others, and its posterior has a long tail away from the rows. The
pooled errors have no such bias, so the levels are moved until they agree with those on average.
"""

import numpy as np

from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.target import (
    count_plain,
    count_rows,
    linear_predictor,
    penalties,
    sum_rows,
)
from onlinebayes.numerics.arrays import Floats

FEWEST_LEVELS = 30  # with fewer, the bias is small beside the intercept's sd
ENOUGH_BEYOND = 10  # rows of a level beyond its quantile: the bias is then 1% of the errors' sd


def has_small_levels(fit: QuantileFit) -> bool:
    """Frozen rows come only with many for each coefficient."""
    target = fit.target
    beyond = count_rows(target) * min(target.tau, 1.0 - target.tau)
    is_thin = count_plain(target) >= max(FEWEST_LEVELS, beyond / ENOUGH_BEYOND)
    return is_thin and target.tilt is None


def recentre(fit: QuantileFit, mean: Floats, draws: Floats) -> None:
    """In place: the coefficients' `draws` are more skewed than the Gaussian with this `mean`."""
    gaps = linear_predictor(fit.target, mean - draws.mean(axis=0))
    draws += closing(fit, gaps / fit.multipliers)


def closing(fit: QuantileFit, gaps: Floats) -> Floats:
    """A move of the coefficients that closes these `gaps`, one for each row, on average.

    Each row moves in proportion to the variance that its level's size gives its fit.
    """
    target = fit.target
    units = fit.scales * fit.multipliers
    weights = np.ones(len(units)) if fit.weights is None else fit.weights
    precisions = weights / units**2
    even = Curvature(target, precisions, penalties(target, fit.approximation.parameters))
    variances = (even.spreads(target) / units) ** 2
    multiple = weights @ (gaps / fit.scales) / (weights @ variances)
    return even.solve(sum_rows(target, precisions * units * variances * multiple))
