"""One ordinary row's forecast and learning, each in one kernel call, while no other work is due."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinebayes.design.expansion import expand
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.rows import HeldRows
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.screening.fence import TIME_SLOT, crosses
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import bound, entry_point, leaf_kernel
from onlinebayes.posterior.forecaster import Forecaster

_record: Any = tuple.__new__  # a named tuple in half the time of its own constructor


class RowPath:
    """Its calls are for the coded `row`, and only while the engine's state is this one's `state`.

    `forecast` answers as the model would for one row, in plain floats. It is None where that takes
    more than the stored columns. `learn` declines a row that needs judging or brings work with it.
    """

    def __init__(self, engine: Any, room: float, until: float, forecaster: Forecaster | None):
        """It may append so many rows, up to that time. The `forecaster` serves until then."""
        self._engine = engine
        self._due = engine.due
        self.state: ChainState = engine.state
        self.row = np.zeros((1, engine.encoder.width))
        self.forecast = forecaster and self._forecasting(forecaster)
        self.learn = self._learning(engine, room, until)

    def is_current(self) -> bool:
        """Also false once forecasts have been renewed that were not when it was made."""
        return self._engine.state is self.state and self._engine.due == self._due

    def _forecasting(self, forecaster: Forecaster) -> Callable[[], Any] | None:
        layout = forecaster.bases[0].layout
        levels = forecaster.encoder.levels
        knows_all = all(count == len(levels[slot]) for slot, count in layout.counts.items())
        is_stored = not (layout.groupings or layout.sparse or layout.offsets)
        if forecaster.response.drift or not (is_stored and knows_all):
            return None
        predictors: Any = forecaster.predictors
        stored = np.array([each.stored.sum(axis=0) / len(each.stored) for each in predictors])
        scratch = np.empty((1, layout.n_entries), np.uint16), np.empty((1, layout.n_entries))
        found = np.empty(len(stored))
        first = bound(_forecast, *layout.plan, self.row, *scratch, stored, found)
        if not forecaster.response.listed:
            return first
        uncrossed = forecaster.response.uncrossed

        def every() -> list[float]:
            first()
            return uncrossed(found.tolist())

        return every

    def _learning(self, engine: Any, room: float, until: float) -> Callable[[], bool]:
        """A closure, because attribute look-ups would add a third to the time."""
        _, stream, ensemble, marks = self.state
        rows, layouts, _, latest, trim_at, levels, frozen = stream
        head, buffer, filled, seen, early, hashes, dropped_until, ids = rows
        end = filled + room
        fence = engine.fence()
        row = self.row
        append = entry_point(_append, fence, row, buffer, filled, latest)

        def learn() -> bool:
            nonlocal filled, seen, latest
            if filled >= end or not (now := append(fence, row, buffer, filled, latest)) <= until:
                return False
            held = (head, buffer, filled + 1, seen + 1, early, hashes, dropped_until, ids)
            stream = (_record(HeldRows, held), layouts, None, now, trim_at, levels, frozen)
            later = _record(ChainState, (seen + 1, _record(Stream, stream), ensemble, marks))
            engine.state = later
            filled += 1
            seen += 1
            latest = now
            self.state = later  # last, so that Ctrl-C can only leave this path out of date
            return True

        return learn


@leaf_kernel
def _forecast(
    plan: Ints,
    numbers: Floats,
    row: Floats,
    index: Ints,
    value: Floats,
    stored: Floats,
    out: Floats,
) -> float:
    expand(plan, numbers, row, index, value)
    for k in range(len(out)):
        total = 0.0
        for a in range(index.shape[1]):
            total += value[0, a] * stored[k, index[0, a]]
        out[k] = total
    return out[0]


@leaf_kernel
def _append(fence: Floats, row: Floats, buffer: Floats, filled: int, latest: float) -> float:
    """Write the row after those filled. Returns the latest time then; NaN if it needs judging."""
    if crosses(fence, row, latest):
        return math.nan
    for j in range(row.shape[1]):
        buffer[filled, j] = row[0, j]
    slot = int(fence[TIME_SLOT])
    return latest if slot < 0 else max(latest, row[0, slot])
