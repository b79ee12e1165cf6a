"""How the knots of a smooth with no declared range follow the rows.

They depend on the sequence of rows alone, never on batch cuts, units or the model. The first rows
set them at quantiles. Later, values beyond them, in an empty interval or in a crowded one are
*outliers*, whose rows are kept as rows until knots have been placed for them. With no `k` given,
intervals are also halved where the response bends too fast.
"""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design import gaps, placement
from onlinebayes.design.placement import OUTLIERS_TO_MOVE, Outliers
from onlinebayes.design.scanning import scan
from onlinebayes.design.splines import Spline
from onlinebayes.design.tally import Tally
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.records import saved

FIRST_ROWS = 1024  # enough for steady quantiles, and few enough to keep as rows
STRIDE = 16  # every so many rows are tallied
_YOUNG, _YOUNG_STRIDE = 16_384, 4  # more in a young stream, where a late knot costs most
_CLOSE_STRIDE = 2  # and so many while the response may be asking for knots

# The z scores of `Tally.bends` that halve an interval. Chance passes the first once in a million.
_SIGNIFICANT = 5.0
_BIASED = 12.0  # over whole intervals, where the spline's bias comes to about one posterior sd
_SUSPECT = 3.5  # over halves: enough for a closer look
_REVIEW_GROWTH = 3  # of the rows, from one review to the next
_CLOSE_GROWTH = 1.5  # the same, during a closer look


@saved("knot_response")
class KnotResponse(NamedTuple):
    """What may ask a curve for more knots: its slot, less `offsets`, and logged if it is a count.

    The curve's `resolution` may grow to `finest`.
    """

    slot: int
    is_count: bool
    offsets: tuple[int, ...]
    finest: int


@saved("curve")
@dataclass(frozen=True, eq=False)
class Curve:
    """The spline along one axis of a term, and the little that is kept to move its knots.

    `on_every_value` says that each distinct value has a knot, so that more would not help. `first`
    has all values and responses until there are `FIRST_ROWS`, and after that there is a `tally`.
    `shares` has each interval's usual share of the rows, or zero if its values are to be
    `outliers`. Those came at the positions `outlier_rows`.

    The curve aims for `k + extra` coefficients, and has at most twice as many. The response is
    reviewed at row `next_review`, and `swept` says that knots have run ahead since it last was.
    """

    slot: int
    k: int
    spline: Spline
    fixed: bool = False
    on_every_value: bool = False
    response: KnotResponse | None = None
    first: Floats = field(default_factory=lambda: np.empty((2, 0)))
    tally: Tally | None = None
    shares: Floats = field(default_factory=lambda: np.empty(0))
    outliers: Floats = field(default_factory=lambda: np.empty(0))
    outlier_rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    extra: int = 0
    stride: int = STRIDE
    next_review: int = 0
    swept: bool = False

    @property
    def slots(self) -> list[int]:
        """Those that `grow` reads."""
        if self.fixed or self.response is None:
            return [] if self.fixed else [self.slot]
        return [self.slot, self.response.slot, *self.response.offsets]

    @property
    def resolution(self) -> int:
        return self.k + self.extra

    @property
    def is_limited_by_k(self) -> bool:
        """Whether more knots could help, and the response cannot be left to bring them."""
        if self.response is None or self.response.finest == self.k:
            return not self.on_every_value
        return self.spline.size >= 2 * self.response.finest

    def grow(self, rows: Floats, n_seen: int) -> "Curve":
        """After these coded rows, which follow `n_seen` others."""
        is_count = self.response is not None and self.response.is_count
        return self._grown(rows, self.slots, is_count, n_seen)

    def joined(self, other: "Curve", n_seen: int) -> "Curve":
        """After the values whose rows another curve still keeps for the sake of its knots."""
        if other.tally is None:
            return self._grown(other.first.T, [0, 1], False, n_seen)
        return self._grown(other.outliers[:, None], [0], False, n_seen)

    def settled(self) -> "Curve":
        """With knots that move no more, and so with none of the rows' values."""
        return Curve(self.slot, self.k, self.spline, True, self.on_every_value)

    def outside(self, x: Floats) -> Bools:
        return (x < self.spline.knots[0]) | (x > self.spline.knots[-1])

    def is_outlier(self, x: Floats) -> Bools:
        found = self.outside(x)
        for knots in self._waiting():
            found |= (x > knots[0]) & (x < knots[-1])
        return found

    def _waiting(self) -> list[Floats]:
        """The knots of each run of intervals whose values are outliers."""
        if self.shares.all():
            return []
        return [self.spline.knots[first : last + 1] for first, last in self._runs]

    @functools.cached_property
    def _runs(self) -> Ints:
        """The positions among the knots of each such run's first and last."""
        is_waiting = np.concatenate([[False], self.shares == 0, [False]])
        return np.flatnonzero(is_waiting[1:] != is_waiting[:-1]).reshape(-1, 2)

    def transfer(self, source: "Curve") -> Floats:
        """Takes coefficients on `source` to those of the nearest curve here, over our rows."""
        ours = self.spline.knots
        theirs = source.spline.knots
        if self.tally is None or self.spline.equals(source.spline):
            return self.spline.transfer(source.spline)
        if np.isin(theirs[~self.outside(theirs)], ours).all():
            return self.spline.transfer(source.spline)
        x, weights = self.tally.points((self.shares > 0) & (not self.on_every_value))
        return self.spline.projection(source.spline, x.ravel(), weights.ravel())

    def _grown(self, rows: Floats, slots: list[int], is_count: bool, n_seen: int) -> "Curve":
        """`slots` are those of x, and of any response and its offsets."""
        curve = self
        rows = rows[:0] if self.fixed else np.ascontiguousarray(rows)
        done = 0
        if self.tally is None and len(rows):
            done = min(len(rows), FIRST_ROWS - self.first.shape[1])
            x, *others = rows[:done, slots].T
            y = others[0] if others else np.zeros(done)
            y = (np.log1p(y) if is_count else y) - sum(others[1:])
            curve = self._placed(np.concatenate([self.first, [x, y]], axis=1))
        while done < len(rows):
            curve, taken = curve._take(rows[done:], np.array(slots), is_count, n_seen + done)
            done += taken
        return curve

    def _placed(self, first: Floats) -> "Curve":
        """With knots at quantiles of the distinct values among the first rows."""
        x, y = first
        distinct = placement.bulk(x)
        knots = placement.at_quantiles(distinct, self.k - 2)
        knots = gaps.marked(knots, distinct, 2 * self.k - 2)
        wild = np.flatnonzero((x < knots[0]) | (x > knots[-1]))
        if len(wild):
            knots = placement.extended(knots, Outliers(x[wild], wild, self.k - 3))
            knots = placement.thinned(knots, np.ones(len(knots) - 1), knots, 2 * self.k - 2)
        placed = replace(self._on(knots), on_every_value=len(distinct) <= self.k - 2, first=first)
        if len(x) < FIRST_ROWS:
            return placed
        wild = np.flatnonzero(placed.outside(x))[1 - OUTLIERS_TO_MOVE :]
        served = np.delete(x, wild), 1.0, np.delete(y, wild)
        while True:  # every row is still at hand, so knots that will be wanted later cost nothing
            tally = Tally.empty(placed.spline.knots, float(y[0])).added(*served)
            is_gap = (tally.mass <= 1) & (not placed.on_every_value)  # but for its last knot's row
            shares = np.where(is_gap, 0, np.maximum(tally.mass, 1) / FIRST_ROWS)
            placed = replace(placed, tally=tally, shares=shares)
            before = placed
            placed = placed._reviewed(FIRST_ROWS, _SIGNIFICANT)
            if placed.spline is before.spline:
                return replace(placed, first=first[:, :0], outliers=x[wild], outlier_rows=wild)

    def _take(self, rows: Floats, slots: Ints, is_count: bool, n_seen: int) -> tuple["Curve", int]:
        """Take rows up to one that calls for a change, and say how many."""
        assert self.tally is not None
        if self.response is not None:
            rows = rows[: max(self.next_review - n_seen, 1)]
        edges, centre = self.tally.edges, self.tally.centre
        sums = self.tally.places.copy(), self.tally.responses.copy()
        shares = self.shares.copy()
        found = np.empty(OUTLIERS_TO_MOVE - len(self.outliers), np.int64)
        even_share = 0.0 if self.on_every_value else 1 / (self.k - 3)
        waiting = np.array([(knots[0], knots[-1]) for knots in self._waiting()], float).ravel()
        sampling = n_seen, self.stride, even_share, waiting
        taken, n_found, crowded = scan(
            rows, slots, is_count, *sampling, edges, centre, *sums, shares, found
        )
        curve = replace(
            self,
            tally=Tally(edges, *sums, centre),
            shares=shares,
            on_every_value=self.on_every_value and not crowded,
            outliers=np.concatenate([self.outliers, rows[found[:n_found], slots[0]]]),
            outlier_rows=np.concatenate([self.outlier_rows, n_seen + found[:n_found]]),
        )
        if len(curve.outliers) == OUTLIERS_TO_MOVE:
            curve = curve._moved()
        if self.response is not None and n_seen + taken >= self.next_review:
            curve = curve._reviewed(n_seen + taken, _BIASED)
        return curve, taken

    def _moved(self) -> "Curve":
        """With knots for the outliers, and then thinned to size."""
        assert self.tally is not None
        old = self.spline.knots
        x = self.outliers
        rows = self.outlier_rows
        outliers = Outliers(x, rows, self.resolution - 3)
        entered = gaps.entered(old, self.tally.mass, self._runs, outliers)
        inner = [gap.filled() for gap in entered]
        knots = np.unique(np.concatenate([placement.extended(old, outliers), *inner]))
        tally = self.tally.on(knots).added(x, 1.0)
        spare = np.delete(old, self._runs.ravel())  # a gap's ends keep summed rows out of it
        knots = placement.thinned(knots, tally.mass, spare, 2 * self.resolution - 2)
        moved = self._on(knots)
        if len(knots) <= len(tally.mass):
            tally = tally.on(knots)

        # What the outliers have leapt over, or only begun to fill, waits for knots of its own.
        middles = tally.edges[1::2]
        was_empty = np.pad(self.shares, 1)[old.searchsorted(middles)] == 0
        skipped = (middles > min(old[0], x.min())) & (middles < max(old[-1], x.max()))
        waits = was_empty & skipped & placement.unserved(knots, outliers)
        for gap in entered:
            waits = gap.revised(waits, middles)
        return replace(
            moved,
            on_every_value=self.on_every_value and moved.spline is self.spline,
            tally=tally,
            shares=np.where(waits, 0, np.maximum(tally.mass, 1) / (rows[-1] + 1)),
            outliers=x[:0],
            outlier_rows=rows[:0],
            swept=self.swept or bool(outliers.stride()),
        )

    def _reviewed(self, n_seen: int, biased: float) -> "Curve":
        """With more knots if the response asks for them."""
        assert self.tally is not None
        if self.response is None:
            return self
        wholes, halves = self.tally.bends()
        knots = self.spline.knots
        middles = self.tally.edges[1::2]
        urgency = np.maximum(
            wholes / (_SIGNIFICANT if self.swept else biased), halves / _SIGNIFICANT
        )
        urgency[np.diff(knots) < 2 * placement.CLOSEST * (knots[-1] - knots[0])] = 0
        room = 0 if self.on_every_value else 2 * self.response.finest - self.spline.size
        chosen = np.argsort(-urgency, kind="stable")[: min(room, int((urgency > 1).sum()))]
        curve = self
        if len(chosen) and self.swept:  # no more rows will come there, so serve those ahead
            curve = replace(self, extra=self.response.finest - self.k)
        elif len(chosen):
            knots = np.sort(np.concatenate([knots, middles[chosen]]))
            tally = self.tally.on(knots)
            shares = self.shares[self.spline.knots.searchsorted(tally.edges[1::2]) - 1]
            extra = min(self.extra + len(chosen), self.response.finest - self.k)
            curve = replace(self._on(knots), tally=tally, shares=shares, extra=extra)
        is_suspect = room and not self.swept and (len(chosen) or halves.max() > _SUSPECT)
        stride = STRIDE if n_seen >= _YOUNG else _YOUNG_STRIDE
        growth: float = _REVIEW_GROWTH
        if is_suspect or self.swept:
            stride, growth = _CLOSE_STRIDE, _CLOSE_GROWTH
        return replace(curve, stride=stride, next_review=int(growth * n_seen), swept=False)

    def _on(self, knots: Floats) -> "Curve":
        same = np.array_equal(knots, self.spline.knots)
        return self if same else replace(self, spline=Spline(knots))
