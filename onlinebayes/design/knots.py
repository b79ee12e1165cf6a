"""Where the knots of a smooth with no declared range go.

They depend on the sequence of values alone, never on batch cuts or units. The first rows set them
at quantiles. After that they only move outward or thin out, and both changes carry statistics over
exactly.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from onlinebayes.design.splines import Spline
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

FIRST_ROWS = 1024
_ENOUGH = 32  # values outside the knots before the knots respond
_RUSH = 10 * _ENOUGH  # within this many rows they mean a moving range; otherwise a tail
_WILD = 10  # spans of the bulk, past which a value among the first rows places no knot
_CLOSEST = 1e-7  # of the span, between two knots
_STRIDE = 16  # every so many rows are counted, to know where the data lie
_WINDOW = 1 << 16


@saved("curve")
@dataclass(frozen=True, eq=False)
class Curve:
    """The spline of one smooth, and the little that is kept to move its knots."""

    slot: int
    k: int
    spline: Spline
    fixed: bool = False
    on_every_value: bool = False
    first: Floats = field(default_factory=lambda: np.empty(0))
    mass: Floats = field(default_factory=lambda: np.empty(0))
    strays: Floats = field(default_factory=lambda: np.empty(0))
    stray_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def grow(self, x: Floats, n_seen: int) -> "Curve":
        """After the values `x`, which follow `n_seen` others."""
        curve, done = self, 0
        while done < len(x) and not self.fixed:
            if n_seen + done < FIRST_ROWS:
                done = min(len(x), FIRST_ROWS - n_seen)
                curve = curve._place(np.concatenate([curve.first, x[:done]]))
            else:
                curve, taken = curve._watch(x[done : done + _WINDOW], n_seen + done)
                done += taken
        return curve

    def outside(self, x: Floats) -> np.ndarray:
        return (x < self.spline.knots[0]) | (x > self.spline.knots[-1])

    def _place(self, first: Floats) -> "Curve":
        distinct = _spaced(_tame(np.unique(first)))
        places = np.linspace(0, len(distinct) - 1, min(len(distinct), self.k - 2))
        knots = np.interp(places, np.arange(len(distinct)), distinct)
        if len(knots) == 1:
            knots = knots[0] + np.array([0, 1e-9 * max(abs(knots[0]), 1)])
        spline = self.spline if np.array_equal(knots, self.spline.knots) else Spline(knots)
        placed = replace(self, spline=spline, on_every_value=len(distinct) <= self.k - 2)
        if len(first) < FIRST_ROWS:
            return replace(placed, first=first)
        return replace(placed, first=np.empty(0), mass=_count(knots, first) / _STRIDE)

    def _watch(self, x: Floats, n_seen: int) -> tuple["Curve", int]:
        """Take values up to the one that makes the knots respond, and say how many."""
        outside = np.flatnonzero(self.outside(x))[: _ENOUGH - len(self.strays)]
        responds = len(self.strays) + len(outside) == _ENOUGH
        taken = int(outside[-1]) + 1 if responds else len(x)
        curve = replace(
            self,
            mass=self.mass + _count(self.spline.knots, x[-n_seen % _STRIDE : taken : _STRIDE]),
            strays=np.concatenate([self.strays, x[outside]]),
            stray_rows=np.concatenate([self.stray_rows, n_seen + outside]),
        )
        return (curve._respond() if responds else curve), taken

    def _respond(self) -> "Curve":
        old = self.spline.knots
        rush = bool(self.stray_rows[-1] - self.stray_rows[0] < _RUSH)
        knots, mass = _extend(old, self.mass, self.strays, self.k, rush)
        mirrored, mass = _extend(-knots[::-1], mass[::-1], -self.strays, self.k, rush)
        knots, mass = _thin(-mirrored[::-1], mass[::-1], old, 2 * self.k - 2)
        spline = self.spline if np.array_equal(knots, old) else Spline(knots)
        every = self.on_every_value and spline is self.spline
        return Curve(self.slot, self.k, spline, on_every_value=every, mass=mass.copy())


def _tame(distinct: Floats) -> Floats:
    if len(distinct) < 4:
        return distinct
    trim = max(1, len(distinct) // 20)
    low, high = distinct[trim], distinct[-1 - trim]
    margin = _WILD * (high - low)
    return distinct[(distinct >= low - margin) & (distinct <= high + margin)]


def _spaced(values: Floats) -> Floats:
    """Less those that differ from the one before by little more than rounding."""
    closest = max(_CLOSEST * (values[-1] - values[0]), 1e-14 * np.abs(values).max())
    return values[np.concatenate([[True], np.diff(values) > closest])]


def _count(knots: Floats, x: Floats) -> Floats:
    return np.bincount(np.searchsorted(knots[1:-1], x), minlength=len(knots) - 1).astype(float)


def _extend(
    knots: Floats, mass: Floats, strays: Floats, k: int, rush: bool
) -> tuple[Floats, Floats]:
    """Cover the strays above the last knot: with room to spare in a rush, snugly in a tail."""
    end, span = knots[-1], knots[-1] - knots[0]
    distances = np.sort(strays[strays > end]) - end
    near = distances[distances <= span]
    if rush and len(distances) >= _ENOUGH // 4:
        distance = distances[9 * (len(distances) - 1) // 10]
        step = (span + distance) / (k - 3)
        added = end + step * np.arange(1, np.ceil(distance / step + 0.5) + 1)
    elif len(near) < _ENOUGH // 8:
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
        cost = np.where(np.isin(knots[1:-1], old), 0, 2) + share[:-1] + share[1:]
        cost[np.minimum(widths[:-1], widths[1:]) < _CLOSEST] = -1
        gone = int(cost.argmin())
        if len(knots) <= most and cost[gone] >= 0:
            break
        knots = np.delete(knots, gone + 1)
        mass = np.concatenate([mass[:gone], [mass[gone] + mass[gone + 1]], mass[gone + 2 :]])
    return knots, mass
