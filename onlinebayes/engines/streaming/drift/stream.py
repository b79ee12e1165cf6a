"""A drifting count model's whole state: its past, the rows since, and a running posterior."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import running
from onlinebayes.engines.streaming.drift.fit import DriftFit, Estimate
from onlinebayes.engines.streaming.drift.past import FINE, ROUGH, Past, groups, in_order
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import levels as columns
from onlinebayes.posterior.drifting import Drifts
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_UNFITTED_SHARE = 0.3  # of the rows seen, so that refits follow a geometric schedule


@saved("drift_stream")
@dataclass(frozen=True, eq=False)
class DriftStream:
    """`dense`, `levels`, `dials` and `recent` change in place, in one call of `running.learn`.

    `dense` is theta's covariance, with its mean as a last row. `estimate` is the last refit's.
    """

    past: Past
    layout: Layout
    estimate: Estimate
    dense: Floats
    levels: Levels
    table: Floats
    dials: Floats
    recent: Floats

    @staticmethod
    def after(spec: Spec, past: Past, rows: Floats, met: Past, found: DriftFit) -> "DriftStream":
        """`met` is the past with the recent `rows`, and `found` is its fit."""
        layout, n = met.layout, met.layout.n_seen
        room = min(len(rows) + int(_UNFITTED_SHARE * n), past.stride - 1)
        recent, dials = np.zeros((room, rows.shape[1])), np.zeros(running.CODES + rows.shape[1])
        recent[: len(rows)] = rows
        dials[running.KAPPA] = math.exp(-2 * found.estimate.logs[0])
        dials[running.SEEN], dials[running.TOP] = past.layout.n_seen, met.top
        dials[running.RECENT] = dials[running.FITTED] = len(rows)
        dials[running.ANCHOR] = dials[running.NOW] = met.now
        dials[running.RATE] = 1 / (spec.half_life or math.inf)
        dials[running.PATIENCE] = min(max(n // 16, 32), 128)
        dials[running.CODES :] = np.inf
        for slot, count in layout.counts.items():
            dials[running.CODES + slot] = count
        table, clock = found.table, spec.encoder.extra_slot("time")
        if clock is not None and _timeless(spec, layout):  # the next time brings a refit
            table[table[:, columns.RATE] == 0, columns.VARIANCE] = 0
            dials[running.CODES + clock] = math.nextafter(met.now, math.inf)
        dense = found.solution.posterior.dense.copy()
        dense[-1] = found.estimate.mean
        parts = found.estimate, dense, found.levels, table, dials, recent
        return DriftStream(past, layout, *parts)

    @property
    def rows(self) -> Floats:
        """Those since the last freezing."""
        return self.recent[: int(self.dials[running.RECENT])]

    @property
    def n_rows(self) -> int:
        return self.past.layout.n_seen + int(self.dials[running.RECENT])

    def arguments(self, spec: Spec, reverting: bool = True) -> tuple[Any, ...]:
        """The first arguments of the kernels in `running`."""
        state = self.dense, self.levels.lines, self.levels.clocks
        table = self.table if reverting else self.drifts(spec).steady().table
        return *spec.reading(self.layout), *state, table, self.dials

    def drifts(self, spec: Spec) -> Drifts:
        clock = spec.encoder.extra_slot("time")
        return Drifts(self.levels, self.table, -1 if clock is None else clock, self.n_rows)

    def welcoming(self, spec: Spec, rows: Floats) -> "DriftStream":
        """With levels for the rows' new groups, if nothing but drifts has those."""
        slots, counts = groups(spec, self.layout, rows)
        stored = {slot for block in self.layout.columns for slot in block.factors}
        if all(n <= m for n, m in zip(counts, self.levels.counts, strict=True)) or stored & {
            *slots
        }:
            return self
        counts = tuple(map(max, counts, self.levels.counts))
        levels, table, dials = self.levels.grown(counts), self.table.copy(), self.dials.copy()
        table[:, : columns.RATE] = levels.places()
        for slot, count in zip(slots, counts, strict=True):
            if slot >= 0:
                dials[running.CODES + slot] = count
        return replace(self, dense=self.dense.copy(), levels=levels, table=table, dials=dials)

    def extended(self, spec: Spec) -> "DriftStream":
        """For a formula with more numeric columns."""
        more, past = ((0, 0), (0, spec.encoder.width - self.recent.shape[1])), self.past
        if past.layout.n_seen:
            wider = past.layout.extended(spec.encoder)
            past = replace(past.in_layout(wider), rows=np.pad(past.rows, more))
        else:
            past = Past.start(spec)
        with one_blas_thread():
            return _refit(spec, past, np.pad(self.rows, more), None)

    def view(self, spec: Spec) -> tuple[Past, DriftFit]:
        """The converged fit to every row. The stream itself is left as it is."""
        with one_blas_thread():
            met = self.past.meeting(spec, in_order(spec, self.rows))
            return met, met.fit(spec, met.estimate, FINE)


def absorb(spec: Spec, stream: DriftStream | None, rows: Floats) -> DriftStream:
    rows = in_order(spec, rows)
    if stream is None:
        past = Past.start(spec)
        groups(spec, past.layout, rows)
    else:
        stream, past = stream.welcoming(spec, rows), stream.past
        arguments: tuple[Any, ...] = (spec.family, *stream.arguments(spec), stream.recent, rows)
        if running.learn(*arguments):
            return stream
        rows = in_order(spec, np.concatenate([stream.rows, rows]))
    with one_blas_thread():
        while len(rows) >= past.stride:
            met, rows = past.meeting(spec, rows[: past.stride]), rows[past.stride :]
            found = met.fit(spec, met.estimate, ROUGH)
            past, stream = met.frozen(spec, found), None
            if not len(rows):
                return DriftStream.after(spec, past, rows, met, found)
        return _refit(spec, past, rows, stream)


def _refit(spec: Spec, past: Past, rows: Floats, before: DriftStream | None) -> DriftStream:
    """Bring forecasts up to date, from those of `before` if it is given. Nothing is frozen."""
    met = past.meeting(spec, rows)
    guess = met.estimate
    if before is not None and not _timeless(spec, before.layout):
        guess = replace(before.estimate, mean=before.dense[-1]).carried(met.layout, before.layout)
    return DriftStream.after(spec, past, rows, met, met.fit(spec, guess, ROUGH))


def _timeless(spec: Spec, layout: Layout) -> bool:
    """Whether all rows have had one time, so that a walk's sd has no scale yet."""
    slot = spec.encoder.extra_slot("time")
    return slot is not None and layout.low[slot] == layout.high[slot]
