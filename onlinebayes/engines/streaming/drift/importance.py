"""Adaptive importance sampling of a few scales, with fixed random numbers."""

from collections.abc import Callable

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import EVEN_LEVELS

_ROUNDS = (1024,) * 5 + (2048, 8192)  # the draws in each; only the last are kept
_FREEDOM = 4  # of the proposal's t law
_LEAST_SHARE = 0.04  # of a round's draws that count in effect, when the next proposal is fitted
_POWERS = 0.7 ** np.arange(40)  # that temper the weights, until so many do
_MEMORY = 1e-3  # of a proposal's covariance in the next, which is then never singular


def marginals(
    law: Callable[[Floats], tuple[Floats, Floats]], centre: Floats, covariance: Floats
) -> Floats:
    """Evenly spaced quantiles of each value. The `law` gives points' log densities and values."""
    rng = np.random.default_rng(0)
    for size in _ROUNDS:
        scores = rng.standard_normal((size, len(centre)))
        scores /= np.sqrt(rng.chisquare(_FREEDOM, (size, 1)) / _FREEDOM)
        points = centre + scores @ np.linalg.cholesky(covariance).T
        logs, values = law(points)
        logs += (_FREEDOM + len(centre)) / 2 * np.log1p((scores**2).sum(axis=1) / _FREEDOM)
        logs -= logs.max()
        weights = _tempered(logs)
        centre = np.average(points, 0, weights)
        covariance = np.cov(points.T, aweights=weights, bias=True) + _MEMORY * covariance
    weights = np.exp(logs)
    weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))  # Ionides' truncation
    return np.array([_quantiles(each[weights > 0], weights[weights > 0]) for each in values.T])


def _tempered(logs: Floats) -> Floats:
    for power in _POWERS:
        weights = np.exp(power * logs)
        if weights.sum() ** 2 >= _LEAST_SHARE * len(logs) * (weights @ weights):
            break
    return weights


def _quantiles(values: Floats, weights: Floats) -> Floats:
    order = values.argsort()
    below = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    return np.interp(EVEN_LEVELS, below, values[order])
