"""The likelihood of all rows so far: frozen matrix sites, and weighted live rows."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartLayouts, PartRows, diagonal
from onlinebayes.engines.streaming.parts.anchors import NO_ANCHORS, PartAnchors
from onlinebayes.engines.streaming.parts.dense_rows import DenseRows
from onlinebayes.engines.streaming.parts.mixing import Mixer
from onlinebayes.engines.streaming.parts.solver import PartSolver
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.sums import PartSums, Sites, site_sums
from onlinebayes.families.compound.family import LINEAR
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.families.family import LARGEST_ETA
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
    anchors: PartAnchors = NO_ANCHORS  # of the first rows; any others stand for themselves alone

    def check(self, means: Floats | None = None) -> None:
        """That it is within the family's limits, at the live rows' predictors if there are any."""
        if any(each.groupings for each in self.layouts.layouts):
            log_shape = -math.inf if means is None else self._log_shape(means)
            self.spec.family.check_grouped(self.observed[0], self.weights, log_shape)

    def solver(self) -> PartSolver:
        return PartSolver(self.spec, self.layouts, *self.plain_total())

    def mixer(self) -> Mixer:
        return Mixer()

    def _log_shape(self, means: Floats) -> float:
        """The negative binomial's, in the average row."""
        average = self.weights @ means / self.weights.sum()
        is_linear = self.spec.compound.variance == LINEAR
        return min(average[LOG_KAPPA] + is_linear * average[MEAN], LARGEST_ETA)

    @functools.cached_property
    def design(self) -> PartRows:
        return self.layouts.expand(self.rows, self.spec.compound.constants)

    @functools.cached_property
    def _dense(self) -> DenseRows | None:
        return DenseRows.of(self.layouts, self.rows, self.spec.compound.constants)

    @property
    def offsets(self) -> Floats:
        return (self._dense or self.design).offsets

    @functools.cached_property
    def observed(self) -> tuple[Floats, Floats]:
        """The counts, and whether each is censored."""
        return self.spec.response(self.rows), self.spec.censored(self.rows)

    def points(self, posterior: Gaussian) -> Points:
        if self._dense:
            return self._dense.points(posterior)
        return points(self.design, posterior.dense, posterior.marginal_groups())

    def sites(self, at: Points) -> Sites:
        """Before the rows' weights."""
        return self.spec.family.matrix_sites(*self.observed, *at)

    def plain_sums(self, weights: Floats) -> tuple[Floats, Floats]:
        """The `gram` and the `totals` of the live rows, with these weights."""
        if self._dense:
            gram = self._dense.gram(weights)
        else:
            gram = diagonal([each.gram(self.rows, weights) for each in self.layouts.layouts])
        totals = np.empty(N_PARTS + 1)
        totals[:-1] = weights @ self.offsets
        totals[-1] = weights @ self.observed[0]
        return gram, totals

    def site_sums(self, weights: Floats, means: Floats, sites: Sites) -> tuple[Floats, Floats]:
        if self._dense:
            return self._dense.site_sums(weights, means, sites)
        sizes = self.layouts.size, self.layouts.n_groups
        return site_sums(self.design, weights, means, sites, *sizes)

    def group_sizes(self, weights: Floats) -> Floats:
        if not (count := self.layouts.n_groups):
            return np.empty(0)
        return np.bincount(self.design.members, weights, count).astype(float)

    def sums(self, weights: Floats, means: Floats, sites: Sites) -> PartSums:
        """Of the live rows with these weights, to be frozen."""
        plain = *self.plain_sums(weights), self.group_sizes(weights)
        return PartSums(*self.site_sums(weights, means, sites), *plain)

    def measured(self, at: Points, curvatures: Floats) -> "PartLikelihood":
        """With anchors that say how far from them these points lie.

        `curvatures` are the sizes of each row's own in each predictor.
        """
        return replace(self, anchors=self.anchors.measured(self.weights, curvatures, at))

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
