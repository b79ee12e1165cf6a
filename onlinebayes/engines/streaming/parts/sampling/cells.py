"""Effects that come in small blocks, as a linear function of deviates at any prior."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.particles import CHAINS


class Cells(NamedTuple):
    """A tier's. Each cell's sites have these `curvatures`, with any prior that is not sampled.

    Where its effects are zero, their slopes are `lines @ [γ; 1]`, less any sparse `cross` times the
    effects of the tiers before. Arrays of effects are `(cells × width, chains)`.
    """

    curvatures: Floats
    lines: Floats
    cross: Any = None

    @staticmethod
    def of(precisions: Floats, sampled: Floats, means: Floats, cross: Any = None) -> "Cells":
        """From each cell's posterior precision, the share of that from priors that are `sampled`,
        and its `means`, `(cells, width, size of gamma + 1)`, where the tiers before are zero."""
        values, vectors = np.linalg.eigh(precisions - sampled)
        curvatures = (vectors * values.clip(0)[:, None]) @ vectors.mT
        return Cells(curvatures, (precisions @ means).reshape(-1, means.shape[2]), cross)

    @property
    def width(self) -> int:
        return self.curvatures.shape[1]

    def by_cell(self, values: Floats) -> Floats:
        return values.reshape(*self.curvatures.shape[:2], CHAINS)

    def roots(self, precision: Floats) -> Floats:
        """`(cells, width, width, chains)`: inverse Cholesky factors, under each chain's prior."""
        count, width, _ = self.curvatures.shape
        blocks = (self.curvatures[:, None] + precision).reshape(count * CHAINS, width, width)
        inverses = elimination.level_factors(blocks)[1].reshape(count, CHAINS, width, width)
        return np.ascontiguousarray(np.moveaxis(inverses, 1, -1))

    def effects(self, roots: Floats, deviates: Floats, gamma: Floats, earlier: Floats) -> Floats:
        pulls = self.lines[:, :-1] @ gamma + self.lines[:, -1:]
        if self.cross is not None:
            pulls -= self.cross @ earlier
        return self._coloured(roots, self._whitened(roots, pulls) + deviates)

    def gradients(
        self, roots: Floats, slopes: Floats, in_gamma: Floats, in_earlier: Floats
    ) -> Floats:
        """In the deviates, from the effects' `slopes`. The other two are added to."""
        found = self._whitened(roots, slopes)
        in_pulls = self._coloured(roots, found)
        in_gamma += self.lines[:, :-1].T @ in_pulls
        if self.cross is not None:
            in_earlier -= self.cross.T @ in_pulls
        return found

    def _whitened(self, roots: Floats, values: Floats) -> Floats:
        return np.einsum("gijc,gjc->gic", roots, self.by_cell(values)).reshape(values.shape)

    def _coloured(self, roots: Floats, values: Floats) -> Floats:
        return np.einsum("gjic,gjc->gic", roots, self.by_cell(values)).reshape(values.shape)


class HeldPrior(NamedTuple):
    """That of effects whose sds are not sampled: independent about `means @ [γ; 1]`."""

    precisions: Floats
    means: Floats

    def __call__(self, gamma: Floats, effects: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density, and its slopes in each of those."""
        gaps = self.means[:, :-1] @ gamma + self.means[:, -1:] - effects
        slopes = self.precisions[:, None] * gaps
        return -np.einsum("ic,ic->c", gaps, slopes) / 2, -self.means[:, :-1].T @ slopes, slopes
