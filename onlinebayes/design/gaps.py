"""Knots at the ends of a gap between values, and for the values that later come into it."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.placement import FEWEST_IN_TAIL, Outliers
from onlinebayes.numerics.arrays import Bools, Floats, Ints

_AT_END = 1 / 4  # of a step: values that begin so near a gap's end are spreading from it
_STRAGGLING = _AT_END / 2  # a few values that stay so near it are not yet worth a knot
_OPEN = 2  # steps: what is left of a gap is too wide to serve as an interval

_BESIDE = 16  # values on each side of a gap: chance leaves none twice as wide as these span
_NARROWEST = 1 / 2  # of an even interval: one cubic can cross a narrower gap


class Gap(NamedTuple):
    """A run of intervals, between these `knots`, whose values are outliers.

    `steps` are the spacings that suit the rows below it and above it, or zero. Values that spread
    in from an end get knots at its step: `rising` from the first knot, and `falling` from the last.
    There may be many such fronts at once, each with too few outliers to show its own pace.
    The `rest` of the outliers lie between the two.
    """

    knots: Floats
    steps: Floats
    rising: Floats
    falling: Floats
    rest: Outliers

    @staticmethod
    def entered(knots: Floats, steps: Floats, outliers: Outliers) -> "Gap":
        inside = outliers.within(knots[0], knots[-1])
        rising = knots[0] + _front(inside.values - knots[0], steps[0])
        falling = knots[-1] - _front(knots[-1] - inside.values, steps[1])[::-1]
        return Gap(knots, steps, rising, falling, inside.within(rising[-1], falling[0]))

    def filled(self) -> Floats:
        """Its knots, with more for the outliers, and none close to an earlier one."""
        knots = self.knots
        for own in self.rising, self.falling, *(each.knots() for each in self.rest.clusters()):
            margin = np.diff(own).min() / 2 if len(own) > 1 else 0
            is_apart = np.abs(own[:, None] - knots).min(axis=1) > margin
            knots = np.union1d(knots, own[is_apart & (own > knots[0]) & (own < knots[-1])])
        return knots

    def revised(self, waits: Bools, middles: Floats) -> Bools:
        """No interval waits that a front has reached, and all do in a wide rest with no cluster."""
        low = self.rising[-1]
        high = self.falling[0]
        inside = (middles > self.knots[0]) & (middles < self.knots[-1])
        is_open = not self.rest.clusters() and 0 < _OPEN * self.steps.max() < high - low
        return np.where(inside, (waits | is_open) & (middles > low) & (middles < high), waits)


def entered(knots: Floats, mass: Floats, runs: Ints, outliers: Outliers) -> list[Gap]:
    """`runs` has the positions among the knots of each gap's first and last.

    A stretch between gaps, cut into its share of the intervals, gives the step at its two ends.
    A run that waits because it is crowded has no steps.
    """
    if not len(runs):
        return []
    stretches = np.concatenate([[0], runs.ravel(), [len(mass)]]).reshape(-1, 2)
    merited = np.concatenate([[0], mass.cumsum()]) * outliers.even / max(mass.sum(), 1)
    spacings = np.diff(knots[stretches]) / np.diff(merited[stretches]).clip(1)
    steps = np.hstack([spacings[:-1], spacings[1:]]) * (np.diff(merited[runs]) < 1)
    return [
        Gap.entered(knots[first : last + 1], own, outliers)
        for (first, last), own in zip(runs, steps, strict=True)
    ]


def marked(knots: Floats, distinct: Floats, most: int) -> Floats:
    """With a knot at each end of the gaps in these values, the widest first, up to `most` knots.

    Otherwise an interval across a gap would hold rows, which are summed before others fill it.
    """
    widths = np.diff(distinct)
    places = np.flatnonzero(widths > _NARROWEST * np.ptp(distinct) / len(knots))
    places = places[(places >= _BESIDE) & (places < len(widths) - _BESIDE)]
    kept = knots[[0, -1]]
    for place in places[np.argsort(-widths[places], kind="stable")]:
        below = distinct[place - _BESIDE : place + 1]
        above = distinct[place + 1 : place + _BESIDE + 2]
        if widths[place] <= 2 * max(np.ptp(below), np.ptp(above)) or len(knots) + 2 > most:
            continue
        ends = distinct[place : place + 2]
        kept = np.append(kept, ends)
        if not np.isin(ends, knots).all():
            knots = np.union1d(knots[(knots < below[0]) | (knots > above[-1])], kept)
    return knots


def _front(distances: Floats, step: float) -> Floats:
    """Even steps from zero, for as long as each holds one of the distances."""
    near = distances[distances < _AT_END * step]
    if len(near) < FEWEST_IN_TAIL and (near < _STRAGGLING * step).all():
        return np.zeros(1)
    held = np.unique(distances // step)
    return step * np.arange(1 + (held == np.arange(len(held))).sum())
