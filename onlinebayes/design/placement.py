"""Knots for a set of values: the first ones, more beyond those, and fewer."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats, Ints

OUTLIERS_TO_MOVE = 32  # values that the knots do not serve before they move: a few may be errors
CLOSEST = 1e-9  # of the span, between two knots: any closer, and the penalty is ill conditioned

_TREND_RATE = 0.1  # over this share of the rows they mean a trend; otherwise a tail
_FEWEST_TOGETHER = OUTLIERS_TO_MOVE // 4  # in one place, for a trend or a cluster
FEWEST_IN_TAIL = OUTLIERS_TO_MOVE // 8  # on one side, for the knots to reach them
_TREND_PERCENT = 90  # of a trend's outliers are covered, so that the wildest do not set the step
_TRIMMED = 20  # one in so many of the distinct values, at each end, lies outside their bulk
_WILD = 10  # spans of the bulk, past which a value is no part of it
_ROUNDING = 1e-14  # of their size, within which two values are one
_LONE_SPAN = 1e-9  # of its size, between the two knots of a value that has not yet varied
_NEW_KNOT_COST = 2  # above any old knot's, so that thinning takes old knots first
_SWEEPING = 0.9  # a correlation with time from which values are passing through, and will not stay
_DENSER = 0.6  # of an even step: a sweep that moves less has come to denser rows
_MARGIN = 4  # usual spacings of a few values: later ones will seldom lie further beyond them
_GAP = 1 / 4  # of the first rows' span: so wide a stretch with no value parts two clusters
_PARTING = 0.8  # the same for the few outliers, among which chance leaves wider gaps
_WIDER = 1.25  # than the median interval: clearly more, so that rounding does not part even ones
_GAP_KNOTS = np.array([1, 2]) / 3  # with three pieces in a gap, the two sides share no cubic


class Outliers(NamedTuple):
    """Values that the knots do not serve, and their positions in the stream.

    `even` is the number of intervals to aim for.
    """

    values: Floats
    positions: Ints
    even: int

    @property
    def rate(self) -> float:
        """Their share of the recent rows. The earlier half may have come long before."""
        recent = self.positions[len(self.positions) // 2 :]
        return (len(recent) - 1) / max(int(recent[-1] - recent[0]), 1)

    def within(self, low: float, high: float) -> "Outliers":
        inside = (self.values > low) & (self.values < high)
        return self._replace(values=self.values[inside], positions=self.positions[inside])

    def clusters(self) -> list["Outliers"]:
        """In rising order, parted wherever a gap is most of their range, and with no stragglers."""
        if len(self.values) < _FEWEST_TOGETHER:
            return []
        ordered = np.sort(self.values)
        gaps = np.diff(ordered)
        if gaps.max() <= _PARTING * gaps.sum():
            return [self]
        below, above = ordered[gaps.argmax() :][:2]
        return self.within(-np.inf, above).clusters() + self.within(below, np.inf).clusters()

    def mirrored(self) -> "Outliers":
        return self._replace(values=-self.values)

    def stride(self) -> float:
        """How far a sweep moves in an even share of the rows, with its sign; or else zero."""
        x = self.values - self.values.mean()
        t = self.positions - self.positions.mean()
        if (x @ t) ** 2 <= _SWEEPING**2 * (x @ x) * (t @ t):
            return 0.0
        return float(x @ t / (t @ t) * self.positions[-1] / self.even)

    def knots(self) -> Floats:
        """From the least of them to the greatest: as many as their share of recent rows merits."""
        distinct = bulk(self.values)
        if stride := self.stride():
            return np.array([distinct[0] + min(stride, 0), distinct[-1] + max(stride, 0)])
        count = 2 + int(self.even * self.rate)
        if len(distinct) <= min(count, len(self.values) // 2):
            return distinct
        margin = _MARGIN * (distinct[-1] - distinct[0]) / len(distinct)
        return np.linspace(distinct[0] - margin, distinct[-1] + margin, min(count, len(distinct)))


def bulk(values: Floats) -> Floats:
    """The distinct values, less any wild ones and those that differ only by rounding."""
    distinct = np.unique(values)
    if len(distinct) >= 4:
        trim = max(1, len(distinct) // _TRIMMED)
        low, high = distinct[trim], distinct[-1 - trim]
        margin = _WILD * (high - low)
        distinct = distinct[(distinct >= low - margin) & (distinct <= high + margin)]
    closest = max(CLOSEST * (distinct[-1] - distinct[0]), _ROUNDING * np.abs(distinct).max())
    return distinct[np.concatenate([[True], np.diff(distinct) > closest])]


def at_quantiles(distinct: Floats, count: int) -> Floats:
    """Of some distinct values. Two clusters share the knots, and have more in the gap between."""
    gaps = np.diff(distinct)[OUTLIERS_TO_MOVE:-OUTLIERS_TO_MOVE]
    if count >= _FEWEST_TOGETHER and len(gaps) and gaps.max() > _GAP * (distinct[-1] - distinct[0]):
        lower, upper = np.split(distinct, [OUTLIERS_TO_MOVE + 1 + gaps.argmax()])
        share = min(max(count * len(lower) // len(distinct), 2), count - 2)
        bridge = lower[-1] + gaps.max() * _GAP_KNOTS
        return np.concatenate(
            [at_quantiles(lower, share), bridge, at_quantiles(upper, count - share)]
        )
    places = np.linspace(0, len(distinct) - 1, min(len(distinct), count))
    knots = np.interp(places, np.arange(len(distinct)), distinct)
    if len(knots) == 1:
        return knots[0] + np.array([0, _LONE_SPAN * max(abs(knots[0]), 1)])
    return knots


def extended(knots: Floats, outliers: Outliers) -> Floats:
    """Upward, and then downward as in a mirror."""
    knots = _extended_upward(knots, outliers)
    return -_extended_upward(-knots[::-1], outliers.mirrored())[::-1]


def _extended_upward(knots: Floats, outliers: Outliers) -> Floats:
    """Across the gap to a cluster; with room to spare in a trend; and snugly in a tail."""
    end = knots[-1]
    span = end - knots[0]
    above = outliers.within(end, np.inf)
    clusters = above.clusters()
    if clusters and (len(clusters) > 1 or _is_apart(clusters[0].values, end, span)):
        for cluster in clusters:
            own = cluster.knots()
            gap = own[0] - knots[-1]
            bridge = knots[-1] + gap * _GAP_KNOTS if gap > np.ptp(own) else []
            knots = np.concatenate([knots, bridge, own[own > knots[-1]]])
        return knots
    distances = np.sort(above.values) - end
    near = distances[distances <= span]
    if len(distances) >= _FEWEST_TOGETHER and outliers.rate > _TREND_RATE:
        distance = distances[_TREND_PERCENT * (len(distances) - 1) // 100]
        step = (span + distance) / outliers.even  # as if even knots covered it all
        if 0 < (stride := above.stride()) < _DENSER * step:
            step = max(stride, distance / outliers.even)
        return np.append(knots, end + step * np.arange(1, np.ceil(distance / step + 0.5) + 1))
    if len(near) < FEWEST_IN_TAIL:
        return knots
    if near[-1] < (end - knots[-2]) / 2:
        return np.append(knots[:-1], end + near[-1])
    return np.append(knots, end + near[-1])


def _is_apart(values: Floats, end: float, span: float) -> bool:
    return bool(values.min() - end > max(span / 2, np.ptp(values)))


def unserved(knots: Floats, outliers: Outliers) -> Bools:
    """The intervals that are far wider than those of most outliers, or than a cluster in them.

    So are those wider than the usual interval that no outlier has reached.
    """
    widths = np.diff(knots)
    places = knots[1:-1].searchsorted(outliers.values)
    found = widths > 2 * np.median(widths[places])
    counts = np.bincount(places, minlength=len(widths))
    found |= (counts == 0) & (widths > _WIDER * np.median(widths))
    if not outliers.stride():
        for place in np.flatnonzero(counts >= _FEWEST_TOGETHER):
            found[place] |= 0 < np.ptp(outliers.values[places == place]) < widths[place] / 2
    return found


def thinned(knots: Floats, mass: Floats, old: Floats, most: int) -> Floats:
    """Less the old knots that span the fewest rows and the least of the range."""
    is_new = ~np.isin(knots, old)
    while len(knots) > 2:
        widths = np.diff(knots) / (knots[-1] - knots[0])
        share = mass / mass.sum() + widths / 2
        cost = _NEW_KNOT_COST * is_new[1:-1] + share[:-1] + share[1:]
        cost[np.minimum(widths[:-1], widths[1:]) < CLOSEST] = -1
        gone = int(cost.argmin())
        if len(knots) <= most and cost[gone] >= 0:
            break
        knots = np.delete(knots, gone + 1)
        is_new = np.delete(is_new, gone + 1)
        mass = np.concatenate([mass[:gone], [mass[gone] + mass[gone + 1]], mass[gone + 2 :]])
    return knots
