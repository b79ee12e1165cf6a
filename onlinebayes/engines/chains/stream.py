"""What a chain model keeps of its stream: the rows in the window, or else their statistics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import check_limits
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.design.sampled_tiering import Tiering, has_tiers
from onlinebayes.engines.chains.rows import HeldRows
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

_FEWEST_TRIMMED = 256  # rows: trimming a window more often would cost more than holding them
_TIME_ROUNDING = 1e-15  # relative, in a time held as days
_ROWS_A_SUM = 64  # lone rows go into statistics together

Accumulate = Callable[[Any, Sequence[Layout], Floats], Any]


@saved("chain_stream")
class Stream(NamedTuple):
    """Rows are only appended. The layouts and the window catch up when they must."""

    rows: HeldRows
    layouts: tuple[Layout, ...]
    statistics: Any = None
    latest: float = -math.inf  # event time
    trim_at: int = _FEWEST_TRIMMED
    levels: int = -1  # a lone row need not grow the layouts while the encoder has this many
    frozen: Any = None  # what an engine that thins its rows keeps of those that are gone


@dataclass
class Keeper:
    """Applies one model's rules to a stream. With `accumulate`, rows go into statistics.

    But if the first rows need tiers, all rows are kept.
    Statistics have the methods `extended` and `renumbered`.
    """

    encoder: Encoder
    window: float | None
    accumulate: Accumulate | None
    thins: bool = False  # whether the engine lets rows go by a rule of its own
    counts_rows: bool = False  # whether the window does, though there be a time column
    tiering: Tiering | None = None  # of an engine that can sample tiers

    def __post_init__(self) -> None:
        self.drops_rows = self.window is not None or self.accumulate is not None or self.thins
        self.has_clock = "time" in self.encoder.extras
        self.timed = self.window is not None and self.has_clock and not self.counts_rows

    def start(self, eliminate: bool) -> Stream:
        encoder = self.encoder
        places = range(len(encoder.formulas))
        layouts = tuple(Layout.start(encoder, place, eliminate) for place in places)
        rows = HeldRows.empty(encoder.width)
        if self.window is not None:
            rows = rows._replace(level_ids=dict.fromkeys(encoder.levels, np.empty(0, np.int64)))
        return Stream(rows, layouts)

    def absorb(self, stream: Stream, rows: Floats) -> Stream:
        """At an amortised cost proportional to the new rows."""
        held, layouts, statistics, latest, trim_at, levels, frozen = stream
        if self.has_clock:
            times = rows[:, self.encoder.extra_slot("time")]
            latest = max(latest, float(times[0] if len(rows) == 1 else times.max()))
        held = held.appended(rows)
        stream = Stream(held, layouts, statistics, latest, trim_at, levels, frozen)
        may_wait = len(rows) == 1 and levels == self._levels()
        if self.accumulate is not None and not (may_wait and held.seen % _ROWS_A_SUM):
            return self._summarised(stream, self.accumulate)
        if self.window is not None and held.held >= trim_at:
            return self.settled(stream)
        return stream if may_wait else self._laid_out(stream)

    def room(self, stream: Stream) -> int:
        """How many lone rows of known levels `absorb` would only write into the buffer."""
        rows = stream.rows
        if self.accumulate or not rows.filled or stream.levels != self._levels():
            return 0
        spare = len(rows.buffer) - rows.filled
        return spare if self.window is None else min(spare, stream.trim_at - rows.held - 1)

    def settled(self, stream: Stream) -> Stream:
        """With the layouts up to date, and no row outside the window."""
        stream = self._laid_out(stream)
        rows = stream.rows.merged()
        if self.window is None:
            return stream._replace(rows=rows)
        if self.timed:
            edge = stream.latest - self.window
            rounding = min(_TIME_ROUNDING * abs(edge), self.window / 2)
            keep = rows.values[:, self.encoder.extra_slot("time")] > edge + rounding
        else:
            keep = np.arange(rows.held) >= rows.held - self.window
        rows = rows.keeping(keep)
        return stream._replace(rows=rows, trim_at=max(2 * rows.held, _FEWEST_TRIMMED))

    def widened(self, stream: Stream, encoder: Encoder) -> Stream:
        """For formulas with more numeric columns, which were zero in every row so far."""
        stream = self.settled(stream)
        layouts = tuple(each.extended(encoder, place) for place, each in enumerate(stream.layouts))
        for layout in layouts:
            check_limits(layout)
        rows = stream.rows.widened(encoder.width)
        statistics = stream.statistics and stream.statistics.extended(layouts)
        return stream._replace(rows=rows, layouts=layouts, statistics=statistics, levels=-1)

    def renumbered(self, stream: Stream, renumbering: Renumbering) -> Stream:
        """A settled stream, in the codes of our encoder."""
        layouts = tuple(map(renumbering.layout, stream.layouts))
        rows = stream.rows.renumbered(renumbering)
        statistics = stream.statistics and stream.statistics.renumbered(stream.layouts, renumbering)
        stream = stream._replace(rows=rows, layouts=layouts, statistics=statistics)
        return stream._replace(levels=self._levels())

    def statistics(self, stream: Stream) -> Any:
        """Of every row, those held back included. None if the model keeps rows instead."""
        if self.accumulate is None or not stream.rows.held or has_tiers(stream.layouts):
            return stream.statistics
        return self.accumulate(stream.statistics, stream.layouts, stream.rows.values)

    def _levels(self) -> int:
        return sum(map(len, self.encoder.levels.values()))

    def _laid_out(self, stream: Stream) -> Stream:
        waiting = stream.rows.seen - stream.layouts[0].n_seen
        if not waiting:
            return stream
        new_rows = stream.rows.latest(waiting)
        ready: Sequence[Layout] = stream.layouts
        if self.tiering is not None and stream.statistics is None and self.encoder.levels:
            ready = self.tiering.ready_for(ready, new_rows)
        layouts = tuple(layout.grow(new_rows) for layout in ready)
        rows = stream.rows.naming(self.encoder.levels)
        return stream._replace(rows=rows, layouts=layouts, levels=self._levels())

    def _summarised(self, stream: Stream, accumulate: Accumulate) -> Stream:
        """Rows are held back while the knots may move in a way that statistics cannot."""
        grown = self._laid_out(stream)
        if has_tiers(grown.layouts):
            return grown
        values = grown.rows.values
        unsettled = np.logical_or.reduce([layout.unsettled(values) for layout in grown.layouts])
        statistics = stream.statistics
        if statistics is not None or not unsettled.all():
            ready = values[~unsettled] if unsettled.any() else values
            statistics = accumulate(statistics, grown.layouts, ready)
        return grown._replace(rows=grown.rows.keeping(unsettled), statistics=statistics)


def next_sum(n_rows: int) -> int:
    """The next number of rows at which those that came singly go into statistics."""
    return n_rows + _ROWS_A_SUM - n_rows % _ROWS_A_SUM
