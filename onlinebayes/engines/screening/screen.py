"""What a model keeps in order to screen its rows, and what its engine has learned so far."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.expansion import widen_range
from onlinebayes.design.layout import Layout
from onlinebayes.engines.screening import fence as fences
from onlinebayes.engines.screening.clock import CONFIRMING_RUN
from onlinebayes.engines.screening.probation import Probation
from onlinebayes.engines.screening.ranges import Range
from onlinebayes.engines.screening.rules import Rules
from onlinebayes.engines.screening.waiting import WaitingRow, coded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

FIRST_ROWS = 32
"""Until so many have come they are all kept, since any of them may yet prove to be wild."""

FEWEST_JUDGED = 16
"""Fewer rows leave wide gaps by chance."""


class Believed(NamedTuple):
    """An engine's rows: their number, each slot's range, and some of the latest."""

    n_rows: int
    low: Floats
    high: Floats
    recent: Floats

    @staticmethod
    def of(n_rows: int, layout: Layout, recent: Floats) -> "Believed":
        """`recent` must have every row that the layout has not seen."""
        return Believed(n_rows, layout.low, layout.high, recent).with_rows(recent)

    def with_rows(self, rows: Floats) -> "Believed":
        """The ranges take them in."""
        low = self.low.copy()
        high = self.high.copy()
        widen_range(rows, low, high)
        return self._replace(low=low, high=high)

    @staticmethod
    def nothing(width: int) -> "Believed":
        return Believed(0, np.full(width, np.inf), np.full(width, -np.inf), np.empty((0, width)))


class Wild(NamedTuple):
    """Coded rows, and the slot at fault in each."""

    rows: Floats
    slots: list[int]


@saved("screen")
class Screen(NamedTuple):
    """`first` has every row so far, until there are `FIRST_ROWS`.

    `sparse` has each slot that has seldom varied: its usual value, and how often it had another.
    One row may move the clock by `step`. Where rows are summed, a few learned ones are `watched`:
    they may yet prove wild, or show that another is not.
    """

    waiting: tuple[WaitingRow, ...]
    first: Floats | None
    sparse: dict[int, tuple[float, int]]
    step: float
    watched: tuple[WaitingRow, ...] = ()
    probation: Probation = Probation({})

    @staticmethod
    def start() -> "Screen":
        return Screen((), None, {}, 0.0)

    @staticmethod
    def united(screens: Sequence["Screen"], sizes: Sequence[int]) -> "Screen":
        """Of streams with so many rows each, one after another."""
        starts = np.cumsum([0, *sizes]).tolist()

        def in_turn(parts: Iterable[tuple[WaitingRow, ...]]) -> tuple[WaitingRow, ...]:
            return tuple(
                row.after(start) for rows, start in zip(parts, starts, strict=False) for row in rows
            )

        waiting = in_turn(each.waiting for each in screens)
        watched = in_turn(each.watched for each in screens)
        sparse = {
            slot: (usual, max(each.sparse[slot][1] for each in screens))
            for slot, (usual, _) in screens[0].sparse.items()
            if all(slot in each.sparse for each in screens)
        }
        doubted = in_turn(each.probation.rows for each in screens)
        probation = Probation.united([each.probation for each in screens], doubted)
        return Screen(waiting, None, sparse, max(each.step for each in screens), watched, probation)

    def as_part(self, rules: Rules, learned: Believed) -> "Screen":
        """Ready to be `united`, after which the first rows are no longer judged together."""
        waiting = {each.position for each in self.waiting}
        watched = (
            WaitingRow.of(rules.encoder, row, position, 0, "forecast")
            for position, row in enumerate(() if self.first is None else self.first)
            if position not in waiting
        )
        probation = self.probation.completed(rules, learned.low, learned.high)
        return self._replace(watched=(*self.watched, *watched), probation=probation)

    def widened(self, before: int, width: int) -> "Screen":
        """With more numeric slots, which were zero in every row so far."""
        first = None if self.first is None else np.pad(self.first, ((0, 0), (0, width - before)))
        new = dict.fromkeys(range(before, width), (0.0, 0))
        proven = self.probation.proven | dict.fromkeys(new, (0.0, 0.0))
        probation = self.probation._replace(proven=proven)
        return self._replace(first=first, sparse=self.sparse | new, probation=probation)

    def announced(self, n_taken: int) -> tuple["Screen", list[WaitingRow]]:
        """And the rows to warn of now: a leap in time, only once it has not been confirmed."""
        news = [
            each
            for each in self.waiting
            if not each.announced
            and (each.reason != "time" or each.position + CONFIRMING_RUN <= n_taken)
        ]
        marked = (each._replace(announced=True) if each in news else each for each in self.waiting)
        return self._replace(waiting=tuple(marked)), news

    def range(self, rules: Rules, slot: int, learned: Believed) -> Range:
        low = learned.low[slot].item()
        high = learned.high[slot].item()
        return Range.of(rules, slot, low, high, slot in self.sparse)

    def fence(self, rules: Rules, learned: Believed) -> Floats:
        """Rows inside it would all be believed, and would change nothing here.

        It stays sound as they are learned, for the ranges only grow.
        """
        fence = fences.open_fence(rules.encoder.width)
        low = fences.lows(fence)
        high = fences.highs(fence)
        if clock := rules.clock:
            fence[fences.TIME_SLOT] = clock.slot
            fence[fences.MOST_BEHIND] = clock.window or math.inf
        if not rules.screens:
            return fence
        is_young = self.first is not None or learned.n_rows < FEWEST_JUDGED
        if is_young or not all(each.announced for each in self.waiting):
            low[:] = math.inf
            return fence
        waiting = coded(rules.encoder, [each for each in self.waiting if each.reason == "range"])
        for slot in rules.gaps:
            believed = self.range(rules, slot, learned)
            lone = []
            if len(waiting):
                believed = believed.grown(waiting[:, slot])
                lone = waiting[believed.excludes(waiting[:, slot]), slot].tolist()
            margin = believed.margin(lone)
            ends = believed.low - margin, believed.high + margin
            low[slot], high[slot] = self.probation.proven.get(slot, ends)
        for slot, (usual, _) in self.sparse.items():
            low[slot] = high[slot] = usual
        if clock:
            ahead = [each.values[clock.slot] for each in self.waiting if each.reason == "time"]
            high[clock.slot] = math.nextafter(min(ahead, default=math.inf) - self.step, -math.inf)
            fence[fences.MOST_AHEAD] = self.step
        return fence
