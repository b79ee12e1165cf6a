"""Move the chains until the coefficients' means and sds are known well enough."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.particles import (
    CHAINS,
    Chains,
    Draw,
    Moments,
    Target,
    controlled_moments,
    moves_for_covariance,
)

_FIRST_ROUND = 3  # moves, between which the chains' tuning is left as it is
_GROWTH = 0.4  # a later round adds this share to the moves so far
_WARM_UP = 0.3  # the share of the moves that is dropped
_FEWEST_MOVES = 12
_MOST_WORK = 6e8  # about a second
_MOVE_COST = 3e5  # of its Python, in the same units

# Standard errors, as shares of a posterior sd, at which the shortest run ends. A law that takes
# longer has heavy tails, so its errors are underestimated, and is held to smaller ones.
_STRICTNESS = 0.1  # the power of the run's length by which they shrink
_MEAN_ERROR = 0.018
_SD_ERROR = 0.022
_HYPERPARAMETER_ERROR = 0.05


class Run(NamedTuple):
    """`moments` are of the coefficients.

    `effect_moments` are the draws' mean products of each group's effects: with the coefficients,
    with one, and with each other.
    """

    draws: Draw
    moments: Moments
    effect_moments: Floats

    def effects_on(self, to_z: Floats) -> tuple[Floats, Floats, Floats]:
        """Their means, their regression on `to_z @ coefficients`, and the covariance left."""
        centre = self.draws.coefficients.mean(axis=1)
        z = to_z @ (self.draws.coefficients - centre[:, None])
        products, means, squares = np.split(self.effect_moments, [len(z), len(z) + 1], axis=2)
        with_z = np.tensordot(products - means * centre, to_z.T, 1)
        regression = np.tensordot(with_z, np.linalg.pinv(z @ z.T / z.shape[1], hermitian=True), 1)
        left = squares - means * means.mT - regression @ with_z.mT
        return means[..., 0] + regression @ (to_z @ (self.moments.mean - centre)), regression, left


def run(target: Target, patience: float = 1.0) -> Run:
    """It may take so many times the usual work."""
    draws: list[Draw] = []
    products = []
    fewest = max(_FEWEST_MOVES, moves_for_covariance(target.n_shared) / (1 - _WARM_UP))
    with np.errstate(all="ignore"):  # a trajectory that overflows is refused
        chains = Chains(target)
        while True:
            for _ in range(max(_FIRST_ROUND, round(_GROWTH * len(draws)))):
                if len(draws) >= _FEWEST_MOVES:
                    chains.slide()
                draws.append(chains.move())
                products.append(_products(chains.present.effects, draws[-1].coefficients))
                is_spent = chains.work + _MOVE_COST * len(draws) > patience * _MOST_WORK
                if is_spent and len(draws) >= fewest:
                    break
            first = math.ceil(_WARM_UP * len(draws))
            kept = Draw.joined(draws[first:])
            if len(draws) >= fewest:
                moments = controlled_moments(kept.coefficients, kept.slopes)
                allowed = (_FEWEST_MOVES / len(draws)) ** _STRICTNESS
                if is_spent or _error(kept, moments, target.reported) < allowed:
                    return Run(kept, moments, np.mean(products[first:], axis=0))
            chains.adapt(kept)


def _products(effects: Floats, coefficients: Floats) -> Floats:
    shared = np.tensordot(effects, np.vstack([coefficients, np.ones(CHAINS)]).T, 1)
    return np.concatenate([shared, effects @ effects.mT], axis=2) / CHAINS


def _error(draws: Draw, moments: Moments, reported: Floats) -> float:
    """The largest, as a share of what is allowed."""
    scores = reported @ (draws.coefficients - moments.mean[:, None])
    sds = scores.std(axis=1, keepdims=True)
    residuals = reported @ moments.residuals / sds
    hyperparameters = draws.hyperparameters / draws.hyperparameters.std(axis=1, keepdims=True)
    return max(
        _largest_error(residuals) / _MEAN_ERROR,
        _largest_error(residuals * scores / sds) / 2 / _SD_ERROR,
        _largest_error(hyperparameters) / _HYPERPARAMETER_ERROR,
    )


def _largest_error(values: Floats) -> float:
    """Of the mean of any line, by how far the chains' own means differ."""
    by_chain = values.reshape(-1, values.shape[1] // CHAINS, CHAINS).mean(axis=1)
    return float(by_chain.std(axis=1).max(initial=0)) / math.sqrt(CHAINS)
