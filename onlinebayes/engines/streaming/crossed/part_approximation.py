"""From a converged sparse fit of several parts to their named parameters."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onlinebayes.engines.shifts import Order
from onlinebayes.engines.streaming.crossed.approximation import approximations
from onlinebayes.engines.streaming.crossed.part_fit import PartsFit
from onlinebayes.engines.streaming.crossed.part_sampling import sampled
from onlinebayes.engines.streaming.parts.approximation import JoinedParts
from onlinebayes.engines.streaming.parts.cautions import weak_parts
from onlinebayes.engines.streaming.parts.sampling.sampled import Sampled
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.parameters import GaussianParameters, OwnNoise


class TieredPartsApproximation(JoinedParts):
    def __init__(self, fit: PartsFit, top: float) -> None:
        self.fit = fit
        family = fit.live.spec.family
        parts = approximations(fit, top)
        self._widened = parts[0].widened_solution
        self._fitted = tuple(each.coefficients().gaussian for each in parts)
        super().__init__(family, [*parts], CompoundCounts(family.compound, top))

    @functools.cached_property
    def sampled(self) -> Sampled | None:
        with one_blas_thread():
            if (found := sampled(self.fit, self._widened)) is None:
                return None
        pairs = zip(self._parts, self.fit.found.solver.gammas, strict=True)
        shares = [part.restate(found.solution, own) for part, own in pairs]  # type: ignore[attr-defined]
        return Sampled(shares, found.scores, found.sds)

    @property
    def response(self) -> CompoundCounts:
        return replace(self._response, tiered=self._fitted if self.sampled else ())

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

    def has_shifted(self, order: Order) -> bool:
        return order.means_time and order.has_step(self.fit.scores())

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        live = self.fit.live
        stored = self.fit.stored
        yield from weak_parts(live.spec, self.basis, live.layouts, stored, live.rows, live.weights)


def _padded(matrix: np.ndarray, width: int) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (0, width - matrix.shape[1])))
