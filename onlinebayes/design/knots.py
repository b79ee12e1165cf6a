"""Where the knots of a smooth with no declared range go.

They depend on the sequence of values alone, never on batch cuts or units. The first rows set them
at quantiles. After that they only move outward or thin out, and both changes carry statistics over
exactly.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from onlinebayes.design.splines import Spline
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.records import saved

FIRST_ROWS = 1024  # enough for steady quantiles, and few enough to keep as rows
OUTLIERS_TO_MOVE = 32  # values outside the knots before the knots move: a few may be errors
_TREND_ROWS = 10 * OUTLIERS_TO_MOVE  # within this many rows they mean a trend; otherwise a tail
_FEWEST_IN_TREND = OUTLIERS_TO_MOVE // 4  # on one side, for the knots to run ahead there
_FEWEST_IN_TAIL = OUTLIERS_TO_MOVE // 8  # on one side, for the knots to reach them
_TREND_PERCENT = 90  # of a trend's outliers are covered, so that the wildest do not set the step
_TRIMMED = 20  # one in so many of the first distinct values, at each end, lies outside their bulk
_WILD = 10  # spans of the bulk, past which a value among the first rows places no knot
_CLOSEST = 1e-7  # of the span, between two knots: any closer, and the penalty is ill conditioned
_ROUNDING = 1e-14  # of their size, within which two values are one
_LONE_SPAN = 1e-9  # of its size, between the two knots of a value that has not yet varied
_NEW_KNOT_COST = 2  # above any old knot's, so that thinning takes old knots first
_STRIDE = 16  # every so many rows are counted, to know where the data lie
_WINDOW = 1 << 16  # values searched at once, so that each move of the knots rereads few


@saved("curve")
@dataclass(frozen=True, eq=False)
class Curve:
    """The spline along one axis of a term, and the little that is kept to move its knots.

    `on_every_value` says that each distinct value has a knot, so that more would not help. `first`
    has all values until there are `FIRST_ROWS`. After that, `mass` counts a sample of them between
    each pair of knots, and `outliers` has those that fell outside, at positions `outlier_rows`.
    """

    slot: int
    k: int
    spline: Spline
    fixed: bool = False
    on_every_value: bool = False
    first: Floats = field(default_factory=lambda: np.empty(0))
    mass: Floats = field(default_factory=lambda: np.empty(0))
    outliers: Floats = field(default_factory=lambda: np.empty(0))
    outlier_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def grow(self, x: Floats, n_seen: int) -> "Curve":
        """After the values `x`, which follow `n_seen` others."""
        curve = self
        done = 0
        while done < len(x) and not self.fixed:
            if n_seen + done < FIRST_ROWS:
                done = min(len(x), FIRST_ROWS - n_seen)
                curve = curve._placed(np.concatenate([curve.first, x[:done]]))
            else:
                curve, taken = curve._take(x[done : done + _WINDOW], n_seen + done)
                done += taken
        return curve

    def settled(self) -> "Curve":
        """With knots that move no more, and so with none of the rows' values."""
        return Curve(self.slot, self.k, self.spline, True, self.on_every_value)

    def outside(self, x: Floats) -> Bools:
        return (x < self.spline.knots[0]) | (x > self.spline.knots[-1])

    def _placed(self, first: Floats) -> "Curve":
        """With knots at quantiles of the distinct values among the first rows."""
        distinct = _without_near_ties(_without_wild(np.unique(first)))
        places = np.linspace(0, len(distinct) - 1, min(len(distinct), self.k - 2))
        knots = np.interp(places, np.arange(len(distinct)), distinct)
        if len(knots) == 1:
            knots = knots[0] + np.array([0, _LONE_SPAN * max(abs(knots[0]), 1)])
        spline = self.spline if np.array_equal(knots, self.spline.knots) else Spline(knots)
        placed = replace(self, spline=spline, on_every_value=len(distinct) <= self.k - 2)
        if len(first) < FIRST_ROWS:
            return replace(placed, first=first)
        return replace(placed, first=np.empty(0), mass=_count(knots, first) / _STRIDE)

    def _take(self, x: Floats, n_seen: int) -> tuple["Curve", int]:
        """Take values up to the one that makes the knots move, and say how many."""
        outside = np.flatnonzero(self.outside(x))[: OUTLIERS_TO_MOVE - len(self.outliers)]
        moves = len(self.outliers) + len(outside) == OUTLIERS_TO_MOVE
        taken = int(outside[-1]) + 1 if moves else len(x)
        curve = replace(
            self,
            mass=self.mass + _count(self.spline.knots, x[-n_seen % _STRIDE : taken : _STRIDE]),
            outliers=np.concatenate([self.outliers, x[outside]]),
            outlier_rows=np.concatenate([self.outlier_rows, n_seen + outside]),
        )
        return (curve._moved() if moves else curve), taken

    def _moved(self) -> "Curve":
        """With knots extended upward, then downward as in a mirror, then thinned to size 2k."""
        old = self.spline.knots
        is_trend = bool(self.outlier_rows[-1] - self.outlier_rows[0] < _TREND_ROWS)
        knots, mass = _extend(old, self.mass, self.outliers, self.k, is_trend)
        mirrored, mass = _extend(-knots[::-1], mass[::-1], -self.outliers, self.k, is_trend)
        knots, mass = _thin(-mirrored[::-1], mass[::-1], old, 2 * self.k - 2)
        spline = self.spline if np.array_equal(knots, old) else Spline(knots)
        every = self.on_every_value and spline is self.spline
        return Curve(self.slot, self.k, spline, on_every_value=every, mass=mass.copy())


def _without_wild(distinct: Floats) -> Floats:
    if len(distinct) < 4:
        return distinct
    trim = max(1, len(distinct) // _TRIMMED)
    low, high = distinct[trim], distinct[-1 - trim]
    margin = _WILD * (high - low)
    return distinct[(distinct >= low - margin) & (distinct <= high + margin)]


def _without_near_ties(values: Floats) -> Floats:
    """Less those that differ from the one before by little more than rounding."""
    closest = max(_CLOSEST * (values[-1] - values[0]), _ROUNDING * np.abs(values).max())
    return values[np.concatenate([[True], np.diff(values) > closest])]


def _count(knots: Floats, x: Floats) -> Floats:
    """The values between each pair of knots. Those outside go to the nearest pair."""
    return np.bincount(np.searchsorted(knots[1:-1], x), minlength=len(knots) - 1).astype(float)


def _extend(
    knots: Floats, mass: Floats, outliers: Floats, k: int, is_trend: bool
) -> tuple[Floats, Floats]:
    """Cover the outliers above the last knot: with room to spare in a trend, snugly in a tail."""
    end = knots[-1]
    span = end - knots[0]
    distances = np.sort(outliers[outliers > end]) - end
    near = distances[distances <= span]
    if is_trend and len(distances) >= _FEWEST_IN_TREND:
        distance = distances[_TREND_PERCENT * (len(distances) - 1) // 100]
        step = (span + distance) / (k - 3)  # as if k - 2 even knots covered it all
        added = end + step * np.arange(1, np.ceil(distance / step + 0.5) + 1)
    elif len(near) < _FEWEST_IN_TAIL:
        return knots, mass
    elif near[-1] < (end - knots[-2]) / 2:
        return np.append(knots[:-1], end + near[-1]), mass
    else:
        added = end + near[-1:]
    return np.concatenate([knots, added]), np.concatenate([mass, np.zeros(len(added))])


def _thin(knots: Floats, mass: Floats, old: Floats, most: int) -> tuple[Floats, Floats]:
    """Remove old knots where they span the fewest rows and the least of the range."""
    while len(knots) > 2:
        widths = np.diff(knots) / (knots[-1] - knots[0])
        share = mass / mass.sum() + widths / 2
        cost = np.where(np.isin(knots[1:-1], old), 0, _NEW_KNOT_COST) + share[:-1] + share[1:]
        cost[np.minimum(widths[:-1], widths[1:]) < _CLOSEST] = -1
        gone = int(cost.argmin())
        if len(knots) <= most and cost[gone] >= 0:
            break
        knots = np.delete(knots, gone + 1)
        mass = np.concatenate([mass[:gone], [mass[gone] + mass[gone + 1]], mass[gone + 2 :]])
    return knots, mass
