"""A drifting count model's whole state: its past, the rows since, and a running posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.screening.fence import highs
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.drift import (
    closures,
    compound_running,
    few_events,
    retraction,
    running,
)
from onlinebayes.engines.streaming.drift.fit import FINE, ROUGH, DriftFit, Estimate
from onlinebayes.engines.streaming.drift.limits import count_levels
from onlinebayes.engines.streaming.drift.past import Past, in_order
from onlinebayes.engines.streaming.drift.scales import dispersion_of
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import levels as columns
from onlinebayes.posterior.drifting import Drifts
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_UNFITTED_SHARE = 0.3  # of the rows seen, so that refits follow a geometric schedule
_ENOUGH_ROWS = 100_000  # a refit between freezings would then take long, and change little
_REFITS_IN_A_STRIDE = 16  # the most that alarms may bring, as each costs a pass over the live rows


@saved("drift_stream")
@dataclass(frozen=True, eq=False)
class DriftStream:
    """`dense`, `levels` and `buffer` change in place, in one call of `running.learn`.

    `dense` is theta's covariance, with its mean as a last row. `estimate` is the last refit's.
    The buffer holds the rows since the last freezing. A burst in any of the `rare_parts` brings a
    refit, as it may change their sds severalfold.
    """

    past: Past
    layout: Layout
    estimate: Estimate
    dense: Floats
    levels: Levels
    table: Floats
    buffer: Buffer
    rare_parts: tuple[int, ...]

    @staticmethod
    def after(
        spec: Spec, past: Past, rows: Floats, present: Past, found: DriftFit
    ) -> "DriftStream":
        """`present` is the past with the recent `rows`, and `found` is its fit."""
        layout = present.layout
        table = found.table
        limits: dict[int, float] = {**layout.counts, **_other_counts(found.estimate)}
        clock = spec.encoder.extra_slot("time")
        if clock is not None and _timeless(spec, layout):  # the next time brings a refit
            table[table[:, columns.PACE] != columns.GIVEN, columns.RATE] = 0
            table[table[:, columns.RATE] == 0, columns.VARIANCE] = 0
            limits[clock] = math.nextafter(present.now, math.inf)
        room = past.stride(spec) - 1
        if layout.n_seen < _ENOUGH_ROWS:
            room = min(room, len(rows) + int(_UNFITTED_SHARE * layout.n_seen))
        rare = few_events.rare_parts(found)
        if rare and clock is not None:
            latest = present.rows[present.rows[:, clock] == present.now]
            if spec.response(latest).any():  # this time's later rows may show it was no burst
                room = min(room, len(rows) + int(_UNFITTED_SHARE * len(latest)))
        buffer = Buffer.after_refit(
            spec,
            rows,
            room,
            limits,
            n_rows=layout.n_seen,
            dispersion=dispersion_of(found.estimate.logs),
            now=present.now,
            top=present.top,
            most_patience=past.stride(spec) // _REFITS_IN_A_STRIDE,
        )
        dense = found.solution.posterior.dense.copy()
        dense[-1] = found.estimate.mean
        return DriftStream(past, layout, found.estimate, dense, found.levels, table, buffer, rare)

    @property
    def n_rows(self) -> int:
        return self.buffer.n_rows

    def arguments(self, spec: Spec, reverting: bool = True) -> tuple[Any, ...]:
        """Those that the kernels in `running` share."""
        table = self.table if reverting else self.drifts(spec).steady().table
        return *spec.reading(self.layout), self.dense, self.levels.lines, self.levels.clocks, table

    def learning(self, spec: Spec) -> tuple[Callable[..., bool], tuple[Any, ...]]:
        """The kernel that learns rows between refits, and all its arguments but the rows."""
        shared = self.estimate.design_effect, *self.arguments(spec), *self.buffer.arguments()
        if self.estimate.others is None:
            return running.learn, (spec.family, None, *shared)
        parts = compound_running.reading(spec, self.estimate.others)
        return compound_running.learn, (spec.family, parts, *shared)

    def for_lone_rows(self, spec: Spec) -> "DriftStream":
        """Its kernel declines any row that might be part of a burst."""
        if not self.rare_parts:
            return self
        fence = self.buffer.fence.copy()
        highs(fence)[spec.encoder.response_slot()] = 0
        return replace(self, buffer=self.buffer.within(fence))

    def bursts(self, spec: Spec, rows: Floats) -> bool:
        if not self.rare_parts:
            return False
        n_events = float(spec.response(rows) @ spec.frequencies(rows)) / self.estimate.design_effect
        state = self.levels, self.table, self.dense[-1]
        return any(few_events.is_burst(n_events, *state, part) for part in self.rare_parts)

    def drifts(self, spec: Spec) -> Drifts:
        clock = spec.encoder.extra_slot("time")
        return Drifts(self.levels, self.table, -1 if clock is None else clock, self.n_rows)

    def with_new_groups(self, spec: Spec, rows: Floats) -> "DriftStream":
        """With levels for the rows' new groups, if nothing but drifts has those."""
        slots, counts = count_levels(spec, self.layout, rows)
        counts = tuple(map(max, counts, self.levels.counts))
        stored = {slot for block in self.layout.columns for slot in block.factors}
        stored.update(_other_counts(self.estimate))
        if counts == self.levels.counts or not stored.isdisjoint(slots):
            return self
        levels = self.levels.grown(counts)
        table = self.table.copy()
        table[:, : columns.RATE] = levels.places()
        buffer = self.buffer.branched()
        for slot, count in zip(slots, counts, strict=True):
            if slot >= 0:
                buffer.limits[slot] = count
        return replace(self, dense=self.dense.copy(), levels=levels, table=table, buffer=buffer)

    def extended(self, spec: Spec) -> "DriftStream":
        """For a formula with more numeric columns."""
        held = self.buffer.widened(spec.encoder.width).held
        return self.after_past(spec, self.past.extended(spec), held)

    def after_past(self, spec: Spec, past: Past, held: Floats) -> "DriftStream":
        """With its past and its buffer's rows in other codes."""
        with one_blas_thread():
            return _refit(spec, replace(past, unfrozen=None), held, None)

    def without(self, spec: Spec, rows: Floats) -> "DriftStream":
        """Less these rows, which must be live."""
        past, recent = retraction.without(spec, self.past, self.buffer.held, rows)
        return _refit(spec, past, in_order(spec, recent), None)

    def without_frozen_values(self, spec: Spec, slot: int) -> "DriftStream":
        past = retraction.without_values(self.past, slot)
        return _refit(spec, past, in_order(spec, self.buffer.held), None)

    def view(self, spec: Spec) -> tuple[Past, DriftFit]:
        """The converged fit to every row. The stream itself is left as it is."""
        with one_blas_thread():
            present = self.past.with_rows(spec, in_order(spec, self.buffer.held))
            return present, present.fit_to_use(spec, present.estimate, FINE)


def absorb(spec: Spec, stream: DriftStream | None, rows: Floats) -> DriftStream:
    rows = in_order(spec, rows)
    if stream is None:
        past = Past.start(spec)
        count_levels(spec, past.layout, rows)  # refuses too many before any is stored
    else:
        stream, past = stream.with_new_groups(spec, rows), stream.past
        learn, arguments = stream.learning(spec)
        earlier = max(past.rows, stream.buffer.held, key=len)
        is_sudden = closures.closes(spec, earlier, rows, past.shared) or stream.bursts(spec, rows)
        if not is_sudden and learn(*arguments, rows):
            return stream
        rows = in_order(spec, np.concatenate([stream.buffer.held, rows]))
    with one_blas_thread():
        while len(rows) >= (stride := past.stride(spec)):
            present = past.with_rows(spec, rows[:stride])
            rows = rows[stride:]
            found = present.fit(spec, present.estimate, ROUGH)
            past = retraction.frozen(spec, present, found)
            stream = None
            if few_events.rare_parts(found):
                continue
            if not len(rows) or (present.is_large and len(rows) < past.stride(spec)):
                stream = DriftStream.after(spec, past, rows[:0], present, found)
                return absorb(spec, stream, rows) if len(rows) else stream
        return _refit(spec, past, rows, stream)


def _refit(spec: Spec, past: Past, rows: Floats, before: DriftStream | None) -> DriftStream:
    """Bring forecasts up to date, from those of `before` if it is given. Nothing is frozen."""
    present = past.with_rows(spec, rows)
    guess = present.estimate
    if before is not None and not _timeless(spec, before.layout):
        latest = replace(before.estimate, mean=before.dense[-1])
        guess = latest.carried(present.layout, before.layout)
    return DriftStream.after(spec, past, rows, present, present.fit_to_use(spec, guess, ROUGH))


def _other_counts(estimate: Estimate) -> dict[int, int]:
    """The levels of each factor in the law's other parts."""
    return estimate.others.layouts.stored_counts if estimate.others else {}


def _timeless(spec: Spec, layout: Layout) -> bool:
    """Whether all rows have had one time, so that a step in time has no scale yet."""
    slot = spec.encoder.extra_slot("time")
    return slot is not None and layout.low[slot] == layout.high[slot]
