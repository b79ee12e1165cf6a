"""Scores that compare fits, whatever the family."""

import numpy as np

from onlinebayes.numerics.arrays import Floats


def rmse(observed: Floats, forecast: Floats) -> float:
    """The root mean square error, over all rows and responses."""
    return float(np.sqrt(np.mean((observed - forecast) ** 2)))


def leps(observed: Floats, forecast: Floats) -> float:
    """The mean |F(forecast) − F(observed)| of arrays (n, m), with F a column's empirical cdf."""
    gaps = []
    for seen, said in zip(observed.T, forecast.T, strict=True):
        ordered = np.sort(seen)
        gaps.append(ordered.searchsorted(said, "right") - ordered.searchsorted(seen, "right"))
    return float(np.abs(gaps).mean() / len(observed))


def standard_error(scores: Floats, weights: Floats) -> float:
    """Of the weighted sum of the rows' scores."""
    return float(np.sqrt(weights @ (scores - np.average(scores, weights=weights)) ** 2))
