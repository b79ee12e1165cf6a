"""The likelihood of all rows so far, in bounded memory."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.dense import suits_tiles
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.anchors import NO_ANCHORS, Anchors
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.sites import WIDEST, Points, fill_sites
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.sums import SiteSums, UnsummedSites, accumulate
from onlinebayes.engines.streaming.tiled_summing import row_sites
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian

_BOUND_STEPS = 10  # a bound's steps are short, so about so many like the last are still to come
_LASTING_ANCHORS = np.array([0.0, -0.5])  # steps in its log: two give its slope, and no more


class Likelihood(NamedTuple):
    """Frozen sites, and weighted live rows whose sites follow the posterior."""

    spec: Spec
    layout: Layout
    frozen: SiteSums | None
    rows: Floats
    weights: Floats
    anchors: Anchors = NO_ANCHORS  # of the first rows; any others stand for themselves alone

    def check(self, hyper: Hyperparameters) -> None:
        """That it is within the family's limits. The live rows stand for all."""
        if self.layout.groupings or self.layout.grouping:
            y = self.spec.response(self.rows)
            self.spec.family.check_grouped(y, self.weights, hyper.dispersion.centre)

    def points(self, posterior: Gaussian) -> Points:
        m, v = posterior.points(self.layout, self.rows)
        return m, np.minimum(v, WIDEST, out=v)

    def sites(self, hyper: Hyperparameters, points: Points) -> tuple[Floats, Floats]:
        """Each live row's slope and curvature, before its weight."""
        slopes, curvatures = np.empty((2, len(self.rows)))
        y = self.spec.response(self.rows)
        dispersion = math.exp(hyper.dispersion.centre)
        fill_sites(self.spec.family, y, dispersion, *points, slopes, curvatures)
        return slopes, curvatures

    def measured(
        self, hyper: Hyperparameters, points: Points, curvatures: Floats | None = None
    ) -> "Likelihood":
        """With anchors that say how far from them these points lie, if any row has one."""
        if not self.anchors.gained.any():
            return self._replace(anchors=NO_ANCHORS)
        anchors = self.anchors.padded(len(self.rows))
        curvatures = self.sites(hyper, points)[1] if curvatures is None else curvatures
        return self._replace(anchors=anchors.measured(self.weights, curvatures, points))

    def frozen_at(self, centre: int) -> SiteSums | None:
        """The frozen sites, with their nodes about this centre."""
        if self.frozen is None or self.frozen.centre == centre:
            return self.frozen
        y = self.spec.response(self.rows)
        mixes = self.spec.family.moved_nodes(self.frozen.centre, centre, y, self.weights)
        return self.frozen.from_lanes(centre, mixes)

    def sums(
        self, weights: Floats, hyper: Hyperparameters, points: Points, lasting: bool = True
    ) -> SiteSums:
        """Of the live rows' sites with these weights, at the nodes that suit `hyper`.

        Sums that are `lasting` must also serve once the dispersion has moved.
        """
        centre = hyper.centre(self.frozen)
        anchors = hyper.dispersion.centre + (_LASTING_ANCHORS if lasting else np.zeros(1))
        return accumulate(self.spec, self.layout, self.rows, weights, points, centre, anchors)

    def total(self, hyper: Hyperparameters, points: Points) -> tuple[SiteSums, SiteSums | None]:
        """All the sites, and the frozen ones alone, at the nodes that suit `hyper`."""
        total = self.sums(self.weights, hyper, points, lasting=False)
        if (frozen := self.frozen_at(total.centre)) is not None:
            total.include(frozen)
        return total, frozen

    def for_step(
        self, hyper: Hyperparameters, points: Points
    ) -> tuple[SiteSums | UnsummedSites, SiteSums | None]:
        """As `total`, for a caller that wants the sums at one dispersion."""
        if not suits_tiles(self.layout, len(self.rows)):
            return self.total(hyper, points)
        centre = hyper.centre(self.frozen)
        nodes = self.spec.family.nodes(centre)
        live = row_sites(self.spec, self.layout, self.rows, self.weights, points, nodes)
        frozen = self.frozen_at(centre)
        return UnsummedSites(centre, live, frozen), frozen

    def remainder(self, before: Points, after: Points) -> Floats:
        """The error in each row's slope, per unit of curvature, from expanding at `before`."""
        moved = after[0] - before[0]
        if self.spec.family.lower_bound:
            return _BOUND_STEPS * np.abs(moved)
        return (moved * moved + np.abs(after[1] - before[1])) / 2
