"""A rough posterior of several effects' sds and correlations, as a map from normal *scores*.

A normal law at their mode will not do. A variance adds to the noise in its group's rows, so its
likelihood levels off as it vanishes, and its correlations then have only their prior.
"""

from statistics import NormalDist

import numpy as np

from onlinebayes.design.components import Component
from onlinebayes.design.priors import Law
from onlinebayes.engines.variances.steps import prior_derivatives
from onlinebayes.numerics.arrays import Floats

_KNOTS = np.linspace(-6, 6, 49)  # of a score: beyond them, its map goes on straight
_LEVELS = np.array([NormalDist().cdf(each) for each in _KNOTS])
_ATOMS = np.linspace(-1, 1, 161)  # near the mode they lie about a tenth of an sd apart
_FARTHEST = 25.0  # of a log sd from its mode: a level tail passes the last knot before that
_LEAST_INFORMATION = 0.1  # of the rows, as it is found by a difference
_MOST_SHARE = 0.999  # every group has some noise


class RoughLaw:
    """The `parameters` are at their mode, with this `information`."""

    def __init__(self, component: Component, parameters: Floats, information: Floats) -> None:
        self._parameters = parameters
        self._width = width = component.width
        covariance = np.linalg.inv(information)
        self._sds = np.sqrt(covariance.diagonal())
        self._root = np.linalg.cholesky(covariance)

        # The scores turn with each correlation, so that the sign of a covariate does not matter.
        self._root[:, width:] *= np.where(parameters[width:] < 0, -1, 1)
        log_sds = parameters[:width] - np.log(component.units)
        each_sd = zip(component.laws, log_sds, self._sds, strict=False)
        self._marginals = [_LogSd(*each, component.count) for each in each_sd]

    def at(self, scores: Floats) -> tuple[Floats, Floats]:
        """Parameters, and log Jacobians up to a constant, for scores `(n, parameters)`."""
        width = self._width
        steps = scores[:, :width] @ self._root[:, :width].T
        nodes = self._parameters + steps
        log_jacobians = np.zeros(len(scores))
        kept = np.empty((len(scores), width))
        for j, marginal in enumerate(self._marginals):
            step, slope = marginal.at(steps[:, j] / self._sds[j])
            nodes[:, j] = self._parameters[j] + step
            log_jacobians += np.log(slope)
            kept[:, j] = marginal.kept(np.minimum(step, 0))
        if len(self._parameters) > width:
            first, second = np.tril_indices(width, -1)
            informed = kept[:, first] * kept[:, second]  # a share of what the rows say at the mode
            root = self._root[width:, width:]
            of_prior = np.minimum(np.vecdot(root, root), 1)  # of the precision there
            precision = of_prior + (1 - of_prior) * informed
            nodes[:, width:] *= np.sqrt(informed) / precision
            nodes[:, width:] += scores[:, width:] @ root.T / np.sqrt(precision)
            log_jacobians -= np.log(precision).sum(axis=1) / 2
        return nodes, log_jacobians


class _LogSd:
    """Its steps from the `mode`, as if all of `count` groups had the same noise.

    The likelihood is then a gamma kernel in one over their total variance.
    """

    def __init__(self, prior: Law, mode: float, spread: float, count: int) -> None:
        slope, curvature = prior_derivatives(prior, mode)
        information = max(spread**-2 - curvature - 2 * max(slope, 0), -slope, _LEAST_INFORMATION)
        shape = max(count, information / 2) / 2
        self._share = min(np.sqrt(information / shape) / 2, _MOST_SHARE)
        steps = spread * np.sinh(np.arcsinh(_FARTHEST / spread) * _ATOMS)
        ratios = self._ratios(steps)
        log_density = shape * (np.log(ratios) - ratios) + slope * ratios / (2 * self._share)
        log_density += prior.log_density_of_log(mode + steps)
        density = np.exp(log_density - log_density.max())
        below = np.cumsum(np.append(0, (density[1:] + density[:-1]) * np.diff(steps)))
        self._steps = np.interp(_LEVELS * below[-1], below, steps)
        self._slopes = np.diff(self._steps) / np.diff(_KNOTS)

    def kept(self, steps: Floats) -> Floats:
        """The sd's share of the total variance, over that at the mode."""
        return np.exp(2 * steps) * self._ratios(steps)

    def _ratios(self, steps: Floats) -> Floats:
        """The total variance at the mode, over that after these steps."""
        return 1 / (1 + self._share * np.expm1(2 * steps))

    def at(self, scores: Floats) -> tuple[Floats, Floats]:
        """The steps, and their slopes in the scores."""
        piece = np.searchsorted(_KNOTS[1:-1], scores)
        slopes = self._slopes[piece]
        return self._steps[piece] + slopes * (scores - _KNOTS[piece]), slopes
