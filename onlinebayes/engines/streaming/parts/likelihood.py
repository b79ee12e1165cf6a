"""The likelihood of all rows so far: frozen matrix sites, and weighted live rows."""

import functools
from dataclasses import dataclass

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartLayouts, PartRows, diagonal
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.sums import PartSums, Sites, site_sums
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.part_predictors import Points, points


@dataclass(frozen=True, eq=False)
class PartLikelihood:
    spec: PartSpec
    layouts: PartLayouts
    frozen: PartSums | None
    rows: Floats
    weights: Floats

    @functools.cached_property
    def design(self) -> PartRows:
        return self.layouts.expand(self.rows, self.spec.compound.constants)

    @functools.cached_property
    def observed(self) -> tuple[Floats, Floats]:
        """The counts, and whether each is censored."""
        return self.spec.response(self.rows), self.spec.censored(self.rows)

    def points(self, posterior: Gaussian) -> Points:
        return points(self.design, posterior.dense, posterior.marginal_groups())

    def sites(self, at: Points) -> Sites:
        """Before the rows' weights."""
        return self.spec.family.matrix_sites(*self.observed, *at)

    def plain_sums(self, weights: Floats) -> tuple[Floats, Floats]:
        """The `gram` and the `totals` of the live rows, with these weights."""
        gram = diagonal([each.gram(self.rows, weights) for each in self.layouts.layouts])
        totals = np.empty(N_PARTS + 1)
        totals[:-1] = weights @ self.design.offsets
        totals[-1] = weights @ self.observed[0]
        return gram, totals

    def site_sums(self, weights: Floats, means: Floats, sites: Sites) -> tuple[Floats, Floats]:
        sizes = self.layouts.size, self.layouts.n_groups
        return site_sums(self.design, weights, means, sites, *sizes)

    def total(self, means: Floats, sites: Sites) -> tuple[Floats, Floats]:
        """The `site_sums` of the live rows and the frozen ones together."""
        dense, groups = self.site_sums(self.weights, means, sites)
        if self.frozen is not None:
            dense += self.frozen.dense
            groups[: len(self.frozen.groups)] += self.frozen.groups
        return dense, groups

    def plain_total(self) -> tuple[Floats, Floats]:
        """Likewise their `plain_sums`."""
        gram, totals = self.plain_sums(self.weights)
        if self.frozen is None:
            return gram, totals
        return gram + self.frozen.gram, totals + self.frozen.totals
