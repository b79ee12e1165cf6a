"""From a converged sparse fit of several parts to their named parameters."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.crossed.approximation import approximations
from onlinebayes.engines.streaming.crossed.part_fit import PartsFit
from onlinebayes.engines.streaming.parts.approximation import JoinedParts
from onlinebayes.engines.streaming.parts.cautions import weak_parts
from onlinebayes.engines.streaming.parts.sampling.normality import is_nearly_normal
from onlinebayes.engines.streaming.parts.sampling.static import MOST_WHOLE_WITH_SDS
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.parameters import GaussianParameters, OwnNoise
from onlinebayes.posterior.part_predictors import diagonals
from onlinebayes.posterior.tier_parts import joint_moments


class TieredPartsApproximation(JoinedParts):
    def __init__(self, fit: PartsFit, top: float) -> None:
        self.fit = fit
        family = fit.live.spec.family
        super().__init__(family, [*approximations(fit, top)], CompoundCounts(family.compound, top))

    @functools.cached_property
    def law(self) -> GaussianParameters:
        """A part with contrasts of effects has further noises, and some of its own."""
        width = max(each.law.root.shape[1] for each in self.parts)
        for each in self.parts:
            each.law = replace(each.law, root=_padded(each.law.root, width))
        laws = [each.law for _, each in self._with_terms()]
        if all(each.own is None for each in laws):
            return super().law
        width = max(each.own.keys.shape[1] for each in laws if each.own is not None)
        own = [each.own or np.zeros((2, len(each.mean), 0), np.int64) for each in laws]
        keys, weights = (np.vstack([_padded(each[k], width) for each in own]) for k in range(2))
        return replace(super().law, own=OwnNoise(keys, weights))

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        live = self.fit.live
        stored = self.fit.stored
        yield from weak_parts(live.spec, self.basis, live.layouts, stored, live.rows, live.weights)


def is_normal(fit: PartsFit) -> bool:
    """Whether a normal law can stand for the posterior, as the dense fit would judge."""
    if any(basis.shocks for basis in fit.rows.bases):  # it would not be sampled
        return True
    live = fit.live
    covs = fit.points[1]
    if len(live.rows) > MOST_WHOLE_WITH_SDS:
        gaussian = fit.solution.gaussian.with_few_probes(0)
        constants = live.spec.compound.constants
        shared = gaussian.shared_only()
        covs = joint_moments(live.layouts, gaussian, constants, live.rows, learned=shared)[1]
    informations = np.abs(diagonals(fit.weighted_sites[1]))
    return is_nearly_normal(live.spec.compound.form, diagonals(covs), informations)


def _padded(matrix: np.ndarray, width: int) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])))
