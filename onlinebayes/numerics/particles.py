"""Hamiltonian Monte Carlo on many short chains at once, for a law that is roughly standard normal.

The random numbers are fixed, so that nearly equal laws get nearly equal draws.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from onlinebayes.numerics.arrays import Floats

LogDensity = Callable[[Floats, bool], tuple[Floats, Floats]]
"""At points `(chains, size)`: the values, which are right only if asked for, and the gradients."""

_WARM_UP = 9  # moves, which take a chain into a tail that is several times as wide as the start
KEPT_MOVES = 16
_LEAPFROGS = 6
GRADIENTS_A_CHAIN = (_WARM_UP + KEPT_MOVES) * _LEAPFROGS

_FIRST_STEP = 0.5
_JITTER = 0.25, 1.5  # short steps get past a steep wall, and long ones cross a flat tail
_ACCEPTANCE = 0.8
_LONGEST_STEP = 0.8  # a leapfrog of two is unstable even for the standard normal


def hamiltonian_draws(log_density: LogDensity, size: int, chains: int) -> Floats:
    """`(KEPT_MOVES * chains, size)`."""
    rng = np.random.default_rng(0)
    levels = (np.arange(chains) + 0.5) / chains
    strata = np.tile([[NormalDist().inv_cdf(level)] for level in levels.tolist()], size)
    strata /= strata.std()
    points = rng.permuted(strata, axis=0)
    values, gradients = log_density(points, True)
    step = _FIRST_STEP
    kept = []
    for move in range(_WARM_UP + KEPT_MOVES):
        momenta = rng.permuted(strata, axis=0)
        steps = step * rng.uniform(*_JITTER, (chains, 1))
        energy = np.vecdot(momenta, momenta) / 2 - values
        ends = points
        slopes = gradients
        for leapfrog in range(1, _LEAPFROGS + 1):
            momenta += steps / 2 * slopes
            ends = ends + steps * momenta
            heights, slopes = log_density(ends, leapfrog == _LEAPFROGS)
            momenta += steps / 2 * slopes
        fall = energy + heights - np.vecdot(momenta, momenta) / 2
        chances = np.exp(np.nan_to_num(fall, nan=-np.inf).clip(None, 0))
        accepted = rng.random(chains) < chances
        points = np.where(accepted[:, None], ends, points)
        gradients = np.where(accepted[:, None], slopes, gradients)
        values = np.where(accepted, heights, values)
        if move < _WARM_UP:
            step = min(step * np.exp(chances.mean() - _ACCEPTANCE), _LONGEST_STEP)
        else:
            kept.append(points)
    return np.concatenate(kept)
