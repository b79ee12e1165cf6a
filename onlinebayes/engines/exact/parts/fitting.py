"""The Gaussian surrogate of a law with several predictors, whose rows may curve upward."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.exact.moves import place
from onlinebayes.engines.exact.parts.target import PartTarget
from onlinebayes.engines.exact.surrogate import Quadratic, Surrogate
from onlinebayes.engines.streaming.parts.sums import site_sums
from onlinebayes.families.compound.sites import first_sites, row_sites
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.arrow import Arrow
from onlinebayes.records import saved

UNUSED = Family()
"""The moves pass a family on to the target, and this kind of target knows its own."""

_MOST_STEPS = 50
_NEAR_IN_SQUARED_SDS = 0.1  # the mode only starts the warm-up
KAPPA_PRIOR_CURVATURE = 0.1  # about the mean of the default prior's, over its bulk
_RIDGE = 1e-9  # of each diagonal and of a unit, so that rounding leaves no matrix indefinite


@saved("exact_part_sites")
class PartSites(NamedTuple):
    """Each row's mean predictors, slopes and curvatures, and the mean of gamma."""

    means: Floats
    slopes: Floats
    curvatures: Floats
    gamma: Floats

    def surrogate(self, target: PartTarget) -> Surrogate:
        """It has a maximum whatever the sds. Where curvature is added, the slopes are kept."""
        transform = target.transform
        p = len(transform)
        dense, groups = self._sums(target, self._mended_curvatures(target))
        core = transform.T @ (dense[:, :p] + dense[:, :p].T) @ transform
        border = groups[:, :, :p] @ transform
        blocks = groups[:, :, p:-1] * (1 + _RIDGE * np.eye(target.n_effects))
        blocks += _RIDGE * np.eye(target.n_effects)
        explained = np.tensordot(border, np.linalg.solve(blocks, border), ((0, 1), (0, 1)))
        values, vectors = np.linalg.eigh(core - explained)
        lift = (vectors * 2 * np.maximum(-values, 0)) @ vectors.T
        lift += _RIDGE * np.diag(1 + np.abs(core.diagonal()))
        if target.kappa_column >= 0:
            own = transform[target.kappa_column]
            lift += KAPPA_PRIOR_CURVATURE * np.outer(own, own)
        linear = np.append(dense[:, p] @ transform + lift @ self.gamma, groups[:, :, -1].T)
        matrix = Arrow(core + lift, *map(np.ascontiguousarray, (blocks, border)))
        prior = target.fixed_precision, target.fixed_linear, target.components.spans
        return Surrogate(Quadratic(matrix, linear), 1.0, 0.0, *prior)

    def _sums(self, target: PartTarget, curvatures: Floats) -> tuple[Floats, Floats]:
        weights = np.ones(len(self.means))
        sizes = (len(target.transform), target.n_groups)
        return site_sums(target.design, weights, self.means, (self.slopes, curvatures), *sizes)

    def _mended_curvatures(self, target: PartTarget) -> Floats:
        """Rows lose their upward curvature in the groups where it cancels half of the rest."""
        if not target.n_effects:
            return self.curvatures
        values, vectors = np.linalg.eigh(self.curvatures)
        downward = (vectors * values.clip(0)[:, None]) @ vectors.swapaxes(1, 2)
        margins = self._sums(target, self.curvatures - downward / 2)[1]
        is_weak = np.linalg.eigvalsh(margins[:, :, len(target.transform) : -1])[:, 0] <= 0
        return np.where(is_weak[target.design.members, None, None], downward, self.curvatures)


def fit_sites(target: PartTarget, positions: Sequence[Floats] | Floats) -> PartSites:
    """From the log-likelihood's slopes and curvatures, averaged over these positions."""
    certain = np.zeros((len(target.counts), N_PARTS, N_PARTS))
    sums: list[Floats] = [0 * certain[:, 0], 0 * certain[:, 0], 0 * certain]
    for position in positions:
        at = target.linear_predictor(position)
        found = at, *row_sites(target.form, target.counts, target.censored, at, certain)
        sums = [total + each / len(positions) for total, each in zip(sums, found, strict=True)]
    gamma = np.mean(positions, axis=0)[: target.transform.shape[1]]
    return PartSites(sums[0], sums[1], sums[2], gamma)


def find_mode(target: PartTarget, position: Floats, afresh: bool) -> PartSites:
    """Move theta, in place, to its mode at the position's hyperparameters, and fit sites there."""
    zeros = np.zeros(target.size)
    if afresh:
        guesses = first_sites(target.form, target.design.offsets, target.counts)
        first = PartSites(*guesses, np.zeros(target.transform.shape[1]))
        place(UNUSED, target, first.surrogate(target), position, zeros)
    for _ in range(_MOST_STEPS):
        sites = fit_sites(target, [position])
        newton = position.copy()
        distance = place(UNUSED, target, sites.surrogate(target), newton, zeros)
        longest = np.abs(target.linear_predictor(newton) - sites.means).max() + 1e-300
        position += (newton - position) * (math.log1p(longest) / longest)
        if distance @ distance < _NEAR_IN_SQUARED_SDS:
            break
    return sites
