"""Where the rows were frozen that each live row stands for.

A live row whose weight was raised at some linear predictor answers for frozen sites that expand
about that point, its *anchor*. The further the fit has moved since, the more rests on the sample.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.sites import Points
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

_LARGE_ERROR = 0.1  # posterior sds, by a bound that calm streams stay well within
_LARGE_SHIFT = 5.0  # posterior sds: chance moves a calm stream's fit by about one
_TINY = 1e-300


@saved("anchors")
class Anchors(NamedTuple):
    """For each live row, `sums` has the weight it gained, times each of: one, its anchor,
    and the mean anchor of the rows that were frozen with it. It may be empty if none has gained.

    `error` is the sampling error that the last refit would have had with no calibration, and
    `shift` is how far it lay from the anchors. Both are in posterior sds. `is_calibrated` says
    that the sample was calibrated before that error grew large.
    """

    sums: Floats
    error: float = 0.0
    shift: float = 0.0
    is_calibrated: bool = False

    @staticmethod
    def none(count: int = 0) -> "Anchors":
        """Of rows that stand for themselves alone."""
        return Anchors(np.zeros((3, count)))

    @property
    def gained(self) -> Floats:
        return self.sums[0]

    @property
    def is_strained(self) -> bool:
        """Whether the fit has moved so far that the sample's own error counts."""
        return self.error > _LARGE_ERROR

    @property
    def has_moved(self) -> bool:
        """Whether the fit lies further from the anchors than chance would take it."""
        return self.shift > _LARGE_SHIFT

    @property
    def has_shifted(self) -> bool:
        """Whether the later rows plainly disagree with the earlier ones."""
        return self.is_strained or self.has_moved

    def allowing_for(self, overdispersion: float) -> "Anchors":
        """In the sds of rows that vary so many times more than their law allows."""
        shift = self.shift / math.sqrt(overdispersion)
        return self._replace(error=self.error / overdispersion, shift=shift)

    def means(self) -> Floats:
        """Each row's anchor, and the level of the whole fit at that time."""
        means = self.sums[1:] / np.where(self.gained > 0, self.gained, 1)
        return np.where(self.gained > 0, means, means[:, self.gained.argmax(), None])

    def padded(self, count: int) -> "Anchors":
        """For `count` rows in all, of which the later ones are new."""
        missing = count - len(self.gained)
        return self.followed_by(Anchors.none(missing)) if missing else self

    def followed_by(self, later: "Anchors") -> "Anchors":
        sums = np.concatenate([self.sums, later.sums], axis=1)
        return self._replace(sums=sums)

    def of(self, rows: np.ndarray, factor: Floats | float = 1.0) -> "Anchors":
        """Of the rows at an index, with their weights multiplied by `factor`."""
        if not self.sums.size:
            return self
        return self._replace(sums=np.ascontiguousarray(self.sums[:, rows] * factor))

    def raised(self, kept: np.ndarray, gains: Floats, eta: Floats) -> "Anchors":
        """Of the rows `kept`, which gain weight at `eta`. Those past our own rows are new."""
        gains = np.maximum(gains, 0)
        sums = np.empty((3, len(gains)))
        sums[0] = gains
        np.multiply(gains, eta, out=sums[1])
        np.multiply(gains, gains @ eta / (gains.sum() or 1), out=sums[2])
        old = kept[: kept.searchsorted(len(self.gained))]
        sums[:, : len(old)] += self.sums.take(old, axis=1)
        return self._replace(sums=sums)

    def calibrated(self, growth: Floats) -> "Anchors":
        """Once the weight that each row has gained is multiplied by `growth`."""
        in_time = self.is_calibrated or not self.is_strained
        return self._replace(sums=self.sums * growth, is_calibrated=in_time)

    def measured(self, weights: Floats, curvatures: Floats, points: Points) -> "Anchors":
        """With `error` and `shift`, for a fit under which the rows have these points."""
        eta, variance = points
        anchors = self.sums[1] / np.maximum(self.gained, _TINY)  # no other row counts below
        moved = (eta - anchors) ** 2
        leverage = weights * curvatures * variance
        freedom = leverage.sum() + _TINY
        shifts = self.gained * curvatures * moved
        # A slope's second derivative is no larger than the curvature.
        error = np.sqrt((leverage * moved) @ shifts / (4 * freedom))
        shift = np.sqrt(shifts.sum() / freedom)
        is_calibrated = self.is_calibrated and bool(error > _LARGE_ERROR)
        return Anchors(self.sums, float(error), float(shift), is_calibrated)


NO_ANCHORS = Anchors.none()
