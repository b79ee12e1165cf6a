"""Fit the Gaussian stand-in: by Newton steps at first, and then to the draws of the warm-up."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.exact.density import Scratch
from onlinebayes.engines.exact.gaussian import Surrogate, exchange, quadratic
from onlinebayes.engines.exact.problem import Problem, linear_predictor
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved


@saved("exact_sites")
class Sites(NamedTuple):
    """Each row's weight and pull `(2, rows)`. The rest is as in `Surrogate`."""

    rows: Floats
    kappa: float
    share: float = 0.0

    def surrogate(self, problem: Problem) -> Surrogate:
        return Surrogate(quadratic(problem, *self.rows), float(self.kappa), float(self.share))


def fit_sites(problem: Problem, etas: Iterable[Floats], kappa: float) -> Sites:
    """From the log-likelihood's slope and curvature, averaged over these linear predictors."""
    sums, counts, n = np.zeros((4, len(problem.counts))), problem.counts, 0
    for eta in etas:
        ratio = np.exp(eta.clip(-200, 200)) / kappa
        rest = 1 / (1 + ratio)
        curvature = (counts + kappa) * ratio * rest * rest
        sums += curvature, (counts - kappa * ratio) * rest, eta, curvature * ratio * rest
        n += 1
    weights, slopes, centres, shared = sums / n
    share = min(float(shared.sum() / weights.sum()), 1 - 1e-15)
    return Sites(np.array([weights, slopes + weights * centres]), kappa, share)


def place(problem: Problem, surrogate: Surrogate, position: Floats, deviates: Floats) -> Floats:
    """Give θ these deviates, in place, and return those that it had."""
    scratch = Scratch.of(problem)
    if not exchange(problem, surrogate, position, deviates, scratch, surrogate.likelihood.blank()):
        raise DataError("The posterior is too narrow to sample. Drop collinear terms.")
    return scratch.gradient


def find_mode(problem: Problem, position: Floats, afresh: bool) -> Sites:
    """Move θ to its mode, in place. If `afresh`, start from the counts, and guess κ too.

    A row's third derivative is no larger than its second, so a step that is cut to the logarithm
    of its longest move cannot lower the density.
    """
    counts, zeros = problem.counts, np.zeros(len(position) - len(problem.laws))
    eta = np.log(counts + min(counts.mean(), 1.0) / 2 + 0.5 / len(counts))
    if afresh:
        place(problem, fit_sites(problem, [eta], 1.0).surrogate(problem), position, zeros)
    for _ in range(50):
        eta, target = linear_predictor(problem, position), position.copy()
        if afresh and problem.laws[-1, 3] < 0:  # only the default prior for κ has a negative slope
            position[-1] = target[-1] = _moment_log_kappa(counts, eta)
        sites = fit_sites(problem, [eta], math.exp(position[-1]))
        distance = place(problem, sites.surrogate(problem), target, zeros)
        longest = np.abs(linear_predictor(problem, target) - eta).max() + 1e-300
        position += (target - position) * (math.log1p(longest) / longest)
        if distance @ distance < 0.1 and longest < 0.5:
            break
    return sites


def _moment_log_kappa(counts: Floats, eta: Floats) -> float:
    mean = np.exp(eta.clip(-100, 100))
    weights = (1 + mean) ** -2
    excess = weights @ ((counts - mean) ** 2 - counts) / (weights @ mean**2)
    return -math.log(np.clip(excess, 0.1 / min(len(counts) * (1 + mean.mean()), 1e3), 10.0))
