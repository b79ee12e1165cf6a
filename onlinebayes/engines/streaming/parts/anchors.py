"""The live rows' anchors in each of their predictors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.streaming.anchors import Anchors
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import Points
from onlinebayes.records import saved


@saved("part_anchors")
class PartAnchors(NamedTuple):
    """It answers as `Anchors` does, where each row has three predictors."""

    each: tuple[Anchors, ...]

    @staticmethod
    def joined(runs: Sequence["PartAnchors"]) -> "PartAnchors":
        by_part = zip(*(run.each for run in runs), strict=True)
        return PartAnchors(tuple(functools.reduce(Anchors.followed_by, own) for own in by_part))

    @property
    def gained(self) -> Floats:
        return self.each[MEAN].gained

    @property
    def is_strained(self) -> bool:
        """A vague logit or log kappa wanders far on a calm stream, and more rows then stay live."""
        others = (own.is_strained and own.has_moved for own in self.each)
        return self.each[MEAN].is_strained or any(others)

    @property
    def has_shifted(self) -> bool:
        return self.is_strained or any(own.has_moved for own in self.each)

    @property
    def is_calibrated(self) -> bool:
        return all(own.is_calibrated for own in self.each if own.is_strained)

    def allowing_for(self, overdispersion: float) -> "PartAnchors":
        return PartAnchors(tuple(own.allowing_for(overdispersion) for own in self.each))

    def padded(self, count: int) -> "PartAnchors":
        return PartAnchors(tuple(own.padded(count) for own in self.each))

    def of(self, rows: np.ndarray, factor: Floats | float = 1.0) -> "PartAnchors":
        return PartAnchors(tuple(own.of(rows, factor) for own in self.each))

    def raised(self, kept: np.ndarray, gains: Floats, means: Floats) -> "PartAnchors":
        pairs = zip(self.each, means.T, strict=True)
        return PartAnchors(tuple(own.raised(kept, gains, at) for own, at in pairs))

    def calibrated(self, growth: Floats) -> "PartAnchors":
        return PartAnchors(tuple(own.calibrated(growth) for own in self.each))

    def measured(self, weights: Floats, curvatures: Floats, points: Points) -> "PartAnchors":
        if not self.gained.any():
            return NO_ANCHORS
        means, covs = points
        return PartAnchors(
            tuple(
                own.measured(weights, curvatures[:, k], (means[:, k], covs[:, k, k]))
                for k, own in enumerate(self.padded(len(weights)).each)
            )
        )


NO_ANCHORS = PartAnchors((Anchors.none(),) * N_PARTS)
