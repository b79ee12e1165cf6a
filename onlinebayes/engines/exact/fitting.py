"""Fit the Gaussian surrogate: by Newton steps at first, and then to the draws of the warm-up."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.exact.moves import place
from onlinebayes.engines.exact.surrogate import Surrogate, quadratic
from onlinebayes.engines.exact.target import Target
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

_LARGEST_ETA = 200.0  # a mean's square must stay finite
_MOST_STEPS = 50

# The mode only starts the warm-up, so it is near enough once a step is this short.
_NEAR_IN_SQUARED_SDS = 0.1
_NEAR_IN_ETA = 0.5


@saved("exact_sites")
class Sites(NamedTuple):
    """Each row's curvature, over its slope at η = 0. The rest is as in `Surrogate`."""

    rows: Floats
    dispersion: float = 1.0
    share: float = 0.0

    def surrogate(self, target: Target) -> Surrogate:
        likelihood = quadratic(target, *self.rows)
        prior = target.fixed_precision, target.fixed_linear, target.components.spans
        return Surrogate(likelihood, float(self.dispersion), float(self.share), *prior)


def fit_sites(family: Family, counts: Floats, etas: Iterable[Floats], dispersion: float) -> Sites:
    """From the log-likelihood's slope and curvature, averaged over these linear predictors."""
    sums = np.zeros((4, len(counts)))
    n_draws = 0
    for eta in etas:
        mean = np.exp(eta.clip(-_LARGEST_ETA, _LARGEST_ETA))
        slope, curvature, _, _ = family.derivatives(counts, mean, dispersion)
        excess = 1 - mean / family.variance(mean, dispersion)
        sums += curvature, slope, eta, curvature * excess
        n_draws += 1
    curvatures, slopes, centres, excesses = sums / n_draws
    share = min(float(excesses.sum() / curvatures.sum()), 1 - 1e-15)
    return Sites(np.array([curvatures, slopes + curvatures * centres]), dispersion, share)


def find_mode(family: Family, target: Target, position: Floats, afresh: bool) -> Sites:
    """Move θ to its mode, in place. If `afresh`, start from the counts and guess the dispersion.

    A row's third derivative is no larger than its second, so a step that is cut to the logarithm
    of its longest move cannot lower the density.
    """
    counts = target.counts
    zeros = np.zeros(target.size)
    if afresh:
        first = fit_sites(family, counts, [family.initial_eta(counts)], 1.0)
        place(family, target, first.surrogate(target), position, zeros)
    for _ in range(_MOST_STEPS):
        eta = target.linear_predictor(position)
        if afresh and (guess := family.guess(counts, eta)) is not None:
            position[-1] = guess
        sites = fit_sites(family, counts, [eta], math.exp(position[-1]))
        newton = position.copy()
        distance = place(family, target, sites.surrogate(target), newton, zeros)
        longest = np.abs(target.linear_predictor(newton) - eta).max() + 1e-300
        position += (newton - position) * (math.log1p(longest) / longest)
        if distance @ distance < _NEAR_IN_SQUARED_SDS and longest < _NEAR_IN_ETA:
            break
    return sites
