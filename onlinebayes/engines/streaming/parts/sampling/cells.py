"""Effects that are a linear function of deviates at any prior, as those in small blocks are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.particles import CHAINS


class Shape(NamedTuple):
    """What each chain's `prior` makes of a tier: `roots` of its covariance, and their volume."""

    prior: Any
    roots: Floats
    log_volume: Floats


@dataclass(frozen=True, eq=False)
class Tier(ABC):
    """Each cell's sites have these `curvatures`, with any prior that is not sampled.

    Where its effects are zero, their slopes are `lines @ [γ; 1]`, less any sparse `cross` times the
    effects of the tiers before. Arrays of effects are `(cells × width, chains)`.
    """

    curvatures: Floats
    lines: Floats
    cross: Any

    @abstractmethod
    def shape(self, priors: Sequence[tuple[Any, Any]]) -> Shape:
        """From each of its terms, with that one's prior."""

    @abstractmethod
    def log_prior(self, shape: Shape, effects: Floats) -> tuple[Floats, Floats]:
        """Its quadratic, and that one's slopes."""

    @abstractmethod
    def rough_moments(self, term: Any) -> Floats:
        """The means and the sds of its parameters, to start from."""

    @abstractmethod
    def whitened(self, roots: Floats, values: Floats) -> Floats:
        """The transpose of `coloured`."""

    @abstractmethod
    def coloured(self, roots: Floats, values: Floats) -> Floats:
        """Deviates, as noise that has the effects' covariance."""

    def effects(self, roots: Floats, deviates: Floats, gamma: Floats, earlier: Floats) -> Floats:
        pulls = self.lines[:, :-1] @ gamma + self.lines[:, -1:]
        if self.cross is not None:
            pulls -= self.cross @ earlier
        return self.coloured(roots, self.whitened(roots, pulls) + deviates)

    def gradients(
        self, roots: Floats, slopes: Floats, in_gamma: Floats, in_earlier: Floats
    ) -> Floats:
        """In the deviates, from the effects' `slopes`. The other two are added to."""
        found = self.whitened(roots, slopes)
        in_pulls = self.coloured(roots, found)
        in_gamma += self.lines[:, :-1].T @ in_pulls
        if self.cross is not None:
            in_earlier -= self.cross.T @ in_pulls
        return found


class Cells(Tier):
    """They are independent a priori. Their roots are inverse Cholesky factors."""

    @staticmethod
    def of(precisions: Floats, sampled: Floats, means: Floats, cross: Any = None) -> "Cells":
        """From each cell's posterior precision, the share of that from priors that are `sampled`,
        and its `means`, `(cells, width, size of gamma + 1)`, where the tiers before are zero."""
        values, vectors = np.linalg.eigh(precisions - sampled)
        curvatures = (vectors * values.clip(0)[:, None]) @ vectors.mT
        return Cells(curvatures, (precisions @ means).reshape(-1, means.shape[2]), cross)

    def shape(self, priors: Sequence[tuple[Any, Floats]]) -> Shape:
        count, width, _ = self.curvatures.shape
        precision = np.zeros((CHAINS, width, width))
        for term, own in priors:
            precision[:, term.places[:, None], term.places] = own
        blocks = (self.curvatures[:, None] + precision).reshape(count * CHAINS, width, width)
        inverses = elimination.level_factors(blocks)[1].reshape(count, CHAINS, width, width)
        roots = np.ascontiguousarray(np.moveaxis(inverses, 1, -1))
        log_volume = np.log(np.einsum("giic->gic", roots)).sum(axis=(0, 1))
        return Shape(precision.T.copy(), roots, log_volume)

    def log_prior(self, shape: Shape, effects: Floats) -> tuple[Floats, Floats]:
        values, slopes = normal_quadratic(self._by_cell(effects), shape.prior)
        return values, slopes.reshape(effects.shape)

    def rough_moments(self, term: Any) -> Floats:
        variances = term.component.covariance(term.fitted, term.to_stored).diagonal()
        odds = self.curvatures[:, term.places, term.places] * variances
        return term.rough_moments(odds / (1 + odds))

    def whitened(self, roots: Floats, values: Floats) -> Floats:
        return np.einsum("gijc,gjc->gic", roots, self._by_cell(values)).reshape(values.shape)

    def coloured(self, roots: Floats, values: Floats) -> Floats:
        return np.einsum("gjic,gjc->gic", roots, self._by_cell(values)).reshape(values.shape)

    def _by_cell(self, values: Floats) -> Floats:
        return values.reshape(*self.curvatures.shape[:2], CHAINS)


def normal_quadratic(levels: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """That of a normal prior for each of the `levels`, and its slopes."""
    slopes = -np.einsum("ijc,gjc->gic", precision, levels)
    return np.einsum("gic,gic->c", levels, slopes) / 2, slopes


class HeldPrior(NamedTuple):
    """That of effects whose sds are not sampled: independent about `means @ [γ; 1]`."""

    precisions: Floats
    means: Floats

    def __call__(self, gamma: Floats, effects: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density, and its slopes in each of those."""
        gaps = self.means[:, :-1] @ gamma + self.means[:, -1:] - effects
        slopes = self.precisions[:, None] * gaps
        return -np.einsum("ic,ic->c", gaps, slopes) / 2, -self.means[:, :-1].T @ slopes, slopes
