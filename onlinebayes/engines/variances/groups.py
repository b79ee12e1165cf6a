"""The covariance of the eliminated group effects.

Its parameters are the log sds of the effects, on standardised variables, and then the entries
below the diagonal of a unit lower-triangular root of their correlation, which are N(0, 1) a priori.
"""

import itertools
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.fixed import mean_and_variance
from onlinebayes.design.layout import Block
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming import rows as coded
from onlinebayes.engines.streaming.gaussian import Gaussian
from onlinebayes.engines.streaming.priors import LOG_SD_BOUNDS, SD_PRIOR
from onlinebayes.engines.variances.marginal import block_smoothing
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_NUDGE = 1e-5
_MOST_EXACT = 300  # groups whose joint covariance is formed, for the law of their sd


class GroupPrior(NamedTuple):
    """`to_stored` and `to_reported` take standardised effects to those two forms."""

    names: list[str]
    to_stored: Floats
    to_reported: Floats
    laws: list[Law]
    log_scales: Floats

    @staticmethod
    def build(spec: coded.Spec, basis: Basis) -> "GroupPrior":
        layout, d = basis.layout, coded.n_effects(basis.layout)
        to_stored, to_reported, log_scales = np.eye(d), np.eye(d), np.zeros(d)
        if (grouping := layout.grouping) is None:
            return GroupPrior([], to_stored, to_reported, [], log_scales)
        group = basis.formula.groups[layout.eliminated]
        names = [f"sd({effect}|{group.factor.name})" for effect in group.effects]
        for j, slot in enumerate(grouping.slopes, grouping.intercept):
            mean, variance = mean_and_variance(layout, basis.gram, Block(numerics=(slot,)))
            raw_mean = mean + layout.origin[slot]
            square = variance if grouping.intercept else variance + raw_mean**2
            scale = np.sqrt(square) or abs(raw_mean) or 1.0
            to_stored[j, j] = to_reported[j, j] = 1 / scale
            log_scales[j] = np.log(scale) * (names[j] in spec.prior)
            if grouping.intercept:
                to_stored[0, j], to_reported[0, j] = -mean / scale, -raw_mean / scale
        laws = [spec.prior.get(name, SD_PRIOR) for name in names]
        pairs = itertools.combinations(group.effects, 2)
        names += [f"cor({first},{second}|{group.factor.name})" for first, second in pairs]
        return GroupPrior(names, to_stored, to_reported, laws, log_scales)

    def start(self) -> Floats:
        return np.where(np.arange(len(self.names)) < len(self.laws), -0.7, 0.0)

    def covariance(self, parameters: Floats, reported: bool = False) -> Floats:
        """Of one group's effects, for parameters with any leading axes."""
        if not (d := len(self.laws)):
            return self.to_stored
        root = np.zeros((*parameters.shape[:-1], d, d)) + np.eye(d)
        if d > 1:
            root[..., *np.tril_indices(d, -1)] = parameters[..., d:]
        root *= (np.exp(parameters[..., :d]) / np.sqrt((root**2).sum(axis=-1)))[..., None]
        root = (self.to_reported if reported else self.to_stored) @ root
        return root @ root.swapaxes(-1, -2)

    def report(self, parameters: Floats) -> Floats:
        """The values that `names` names, in the data's own units."""
        covariance = self.covariance(parameters, reported=True)
        sds = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
        first, second = np.triu_indices(len(self.laws), 1)
        correlations = covariance[..., first, second] / (sds[..., first] * sds[..., second])
        return np.concatenate([sds, correlations], axis=-1)

    def score(self, parameters: Floats, posterior: Gaussian) -> tuple[Floats, Floats]:
        """One step of Fisher scoring on the marginal posterior, and the information."""
        d, nudges = len(self.laws), _NUDGE * np.eye(len(parameters))
        slopes = self.covariance(parameters + nudges) - self.covariance(parameters - nudges)
        slopes /= 2 * _NUDGE
        inverse = np.linalg.inv(self.covariance(parameters))
        marginal = posterior.marginal_groups()[:-1]
        pull = marginal[:, :, -1] @ inverse
        own = marginal[:, :, -1 - d : -1].reshape(-1, d * d)
        informed = inverse.ravel() - own @ np.kron(inverse, inverse)
        excess = (pull.T @ pull).ravel() - informed.sum(axis=0)
        gradient = slopes.reshape(len(slopes), -1) @ excess / 2
        fourth = (informed.T @ informed).reshape(d, d, d, d)
        information = np.einsum("ijkl,ajk,bli->ab", fourth, slopes, slopes) / 2
        # The sds' extra curvature is that of the evidence near zero, which scoring misses.
        curvature = np.ones(len(parameters))
        gradient[d:] -= parameters[d:]
        for j, law in enumerate(self.laws):
            at = parameters[j] - self.log_scales[j] + np.array([-1e-3, 0, 1e-3])
            low, middle, high = law.log_density_of_log(at)
            curvature[j] = 2 * max(-gradient[j], 0) + max((2 * middle - low - high) / 1e-6, 0.5)
            gradient[j] += (high - low) / 2e-3
        information += np.diag(curvature)
        step = np.linalg.solve(information, gradient)
        moved = parameters + step / max(1, np.abs(step).max())
        return moved.clip(*LOG_SD_BOUNDS), information

    def lone_law(self, parameters: Floats, posterior: Gaussian, mean_field: bool) -> Grid:
        """The law of the sd in the data's units, where a group has one effect."""
        scale, p = self.to_stored[0, 0], len(posterior.mean)
        marginal = posterior.marginal_groups()[:-1, 0]
        variances, means = marginal[:, -2], marginal[:, -1]
        if len(means) <= _MOST_EXACT:
            conditional = posterior.groups[: len(means), 0]
            cov = np.diag(conditional[:, p]) - marginal[:, :p] @ conditional[:, :p].T
            variances, vectors = np.linalg.eigh(cov)
            means = means @ vectors
        unit = scale * np.exp(self.log_scales[0])  # that in which the prior is stated
        log_sd = parameters[0] - self.log_scales[0]
        law = block_smoothing(
            variances / unit**2, means / unit, log_sd, self.laws[0], mean_field
        ).law
        return Grid(law.logs + np.log(unit), law.probabilities)
