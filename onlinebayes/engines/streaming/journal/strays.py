"""Rows whose covariates lie far from the others', as a sentinel or a wrong unit puts them."""

import itertools
from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.journal.pull import FEWEST_IN_RUN, LEAP, OUTLYING_SHARE, Standing
from onlinebayes.numerics.arrays import Bools, Floats

_STRAY = 1.0  # spans beyond the bulk of a covariate: 4.2 sds of a normal one
_HEAP = 3.0  # spans: even of Cauchy's strays, most are nearer
_EMPTY = 0.05  # of the strays, in the half span before them: even Cauchy's tail has half as many
_SLIGHT_TILT = 0.02  # of the log mean: millions of honest rows in small groups show a sure 0.005
_FEWEST_STRAYS = 5  # screening keeps fewer far ones out
_MOST_HEAPED = 0.3  # of the live rows, which favour a twentieth that fits badly
_NARROWING = 5.0  # a ratio of two runs' spans: half of the least change of units
_WIDENING = 2.0  # of a covariate's range: a lognormal one's next extreme is seldom so far


def covariates(encoder: Encoder) -> list[int]:
    """The slots of the numbers that have coefficients."""
    slots = {encoder.slot(each) for formula in encoder.formulas for each in formula.features}
    return sorted(slot for slot in slots if encoder.slots[slot].kind == "number")


class Spans(NamedTuple):
    """Of the covariates at some `slots`: the ranges that hold all but the outlying rows."""

    slots: list[int]
    low: Floats
    high: Floats

    @staticmethod
    def of(slots: list[int], rows: Floats, weights: Floats | None = None) -> "Spans":
        ends = np.empty((2, len(slots)))
        shares = np.array([OUTLYING_SHARE, 1 - OUTLYING_SHARE])
        for place, values in enumerate(rows.T[slots]):
            order = values.argsort()
            totals = np.arange(len(rows)) if weights is None else weights[order].cumsum()
            ends[:, place] = values[order[totals.searchsorted(shares * totals[-1])]]
        return Spans(slots, *ends)

    def distances(self, rows: Floats) -> Floats:
        """How many spans beyond them each value lies. A column that seldom varies has no strays."""
        values = rows[:, self.slots]
        widths = np.where(self.high > self.low, self.high - self.low, np.inf)
        return np.abs(values - values.clip(self.low, self.high)) / widths


def pulled_slots(slots: list[int], rows: Floats, standing: Standing) -> list[int]:
    """Those whose strays are a far heap, lie beyond a gap, or tilt the fit away from the others."""

    def is_pulled(slot: int, distances: Floats) -> bool:
        is_stray = distances > _STRAY
        if is_stray.sum() < _FEWEST_STRAYS:
            return False
        in_heap = np.average(distances[is_stray] > _HEAP, weights=standing.weights[is_stray])
        is_between = (distances > _STRAY / 2) & ~is_stray
        is_apart = standing.weights @ is_between < _EMPTY * (standing.weights @ is_stray)
        if in_heap > 1 / 2 or is_apart:
            return True
        return standing.of(~is_stray).tilt(rows[~is_stray, slot, None]) > _SLIGHT_TILT

    slots = list(itertools.compress(slots, _may_have_strays(rows.T[slots], standing.weights)))
    distances = Spans.of(slots, rows, standing.weights).distances(rows)
    return list(itertools.compress(slots, map(is_pulled, slots, distances.T)))


def _may_have_strays(columns: Floats, weights: Floats) -> Bools:
    """With no sorting. A bulk that covers the middle third of a range leaves no room for any."""
    low, high = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)
    third = (high - low) / 3
    in_ends = np.minimum((columns < low + third) @ weights, (columns > high - third) @ weights)
    return in_ends <= OUTLYING_SHARE * weights.sum()


def stuck_values(slots: list[int], rows: Floats, standing: Standing) -> dict[int, float]:
    """Of covariates that seldom repeat: a heaped value whose counts are unlike those next to it."""
    ordered = np.sort(rows.T[slots])
    is_heaped = ordered[:, FEWEST_IN_RUN:] == ordered[:, :-FEWEST_IN_RUN]
    n_heaped = is_heaped.sum(axis=1)
    counts = standing._replace(fitted=np.zeros(len(rows)))
    found = {}
    for place in np.flatnonzero((n_heaped > 0) & (n_heaped < _MOST_HEAPED * len(rows))):
        value = ordered[place, is_heaped[place].argmax()]
        gaps = np.abs(rows[:, slots[place]] - value)
        n_stuck = np.count_nonzero(gaps == 0)
        stuck, nearest = np.split(gaps.argsort()[: 2 * n_stuck], [n_stuck])
        if counts.of(stuck).leaps_from(counts.of(nearest), LEAP / 2):
            found[slots[place]] = float(value)
    return found


def began_apart(slots: list[int], first: Floats, latest: Floats) -> bool:
    """Whether a covariate of the `first` rows was in other units, far off, or stuck far off."""
    early, late = Spans.of(slots, first), Spans.of(slots, latest)
    narrower, wider = np.sort([early.high - early.low, late.high - late.low], axis=0)
    steps = np.diff(first[:, slots], axis=0)
    is_unsorted = (steps > 0).any(axis=0) & (steps < 0).any(axis=0) & (narrower > 0)
    is_stuck = ~steps.any(axis=0) & (late.distances(first[:1])[0] > _HEAP)
    gaps = np.maximum(early.low - late.high, late.low - early.high)
    is_other = (wider > _NARROWING * narrower) | (gaps > _STRAY * wider)
    return bool((is_stuck | (is_unsorted & is_other)).any())


def leapt_slots(slots: list[int], old: Layout, new: Layout) -> list[int]:
    """Those whose range has leapt since. A trend's may grow with the number of rows."""
    before, after = (each.high - each.low for each in (old, new))
    most = _WIDENING * new.n_seen / old.n_seen
    return [slot for slot in slots if after[slot] > most * before[slot]]


def have_come(slots: list[int], old: Layout, new: Layout, rows: Floats) -> bool:
    """With these rows. A covariate that was constant until now must have been far from them."""
    if not (slots := leapt_slots(slots, old, new)):
        return False
    is_new = (rows[:, slots] != old.low[slots]).any(axis=1)
    rows = rows[is_new] if is_new.any() else rows
    was_far = Spans.of(slots, rows).distances(old.low[None])[0] > _HEAP
    return bool((was_far | (old.high > old.low)[slots]).any())
