"""A static model's whole state: its memory, and the rows that wait for the next refit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import most_groups
from onlinebayes.engines.streaming import absorbing, running
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.fit import StaticFit, converge
from onlinebayes.engines.streaming.journal.record import Journal
from onlinebayes.engines.streaming.ledger import Ledger
from onlinebayes.engines.streaming.memory import Memory, carry, check_groups, prepare
from onlinebayes.engines.streaming.pacing import Pace, is_rough
from onlinebayes.engines.streaming.refit import refit
from onlinebayes.engines.streaming.sampling_error import with_sampling_error
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.thinning import capacity
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

MOST_SPARE = 4096
"""It bounds the memory that a file can ask for beyond its own size."""

_MOST_PATIENCE = 512  # rows that must wait before surprise brings a refit
_SPARE_GROUPS = 16  # places for new groups, beyond as many again as there are

# In a wide model, a refit for each new level would cost the fourth power of their number.
_WIDE = 128  # columns
_COLUMNS_A_DEFERRAL = 16


@saved("count_stream")
@dataclass(frozen=True, eq=False)
class StaticStream:
    """`current` and `buffer` change in place, in one call of `running.learn`.

    A file leaves out `n_spare` rows of the buffer's empty room.
    """

    memory: Memory
    current: Gaussian
    buffer: Buffer
    n_spare: int = 0
    journal: Journal | None = None
    ledger: Ledger | None = None

    @staticmethod
    def after(spec: Spec, memory: Memory) -> "StaticStream":
        assert memory.posterior is not None
        layout = memory.layout
        room = _pace(layout).room(layout.n_seen, capacity(layout))
        limits: dict[int, float] = {}
        groups = coded.n_groups(layout)
        if layout.grouping is not None:
            groups = min(groups + min(room, groups + _SPARE_GROUPS), most_groups(layout))
            limits[layout.grouping.factor] = groups
        limits |= {slot: layout.counts[slot] for block in layout.columns for slot in block.factors}
        buffer = Buffer.after_refit(
            spec,
            memory.rows[:0],
            room,
            limits,
            n_rows=layout.n_seen,
            dispersion=math.exp(memory.hyper.dispersion.centre),
            now=0.0 if spec.half_life is None else memory.now,
            top=memory.top,
            most_patience=_MOST_PATIENCE,
        )
        with_room = absorbing.with_room if layout.absorbed >= 0 else Gaussian.with_groups
        return StaticStream(memory, with_room(memory.posterior, groups), buffer)

    @property
    def n_rows(self) -> int:
        return self.buffer.n_rows

    def arguments(self, spec: Spec) -> tuple[Any, ...]:
        """Those that the kernels in `running` share."""
        layout = self.memory.layout
        workspace = running.workspace(layout.n_entries, self.current.groups)
        return *spec.reading(layout), self.current.dense, self.current.groups, *workspace

    def for_file(self) -> "StaticStream":
        room = len(self.buffer.rows)
        n_spare = min(room - self.buffer.progress.n_held, MOST_SPARE)
        return replace(self, buffer=self.buffer.resized(room - n_spare), n_spare=n_spare)

    def from_file(self) -> "StaticStream":
        room = len(self.buffer.rows) + self.n_spare
        return replace(self, buffer=self.buffer.resized(room), n_spare=0)

    def extended(self, spec: Spec) -> "StaticStream":
        """For a formula with more numeric columns."""
        before = self.memory.layout
        width = spec.encoder.width
        rows = np.pad(self.memory.rows, ((0, 0), (0, width - self.memory.rows.shape[1])))
        memory = replace(self.memory, layout=before.extended(spec.encoder), rows=rows)
        return StaticStream(*carry(memory, self.current, before), self.buffer.widened(width))

    def with_deferred(self, row: Floats) -> "StaticStream | None":
        """With a row of a new level held but not yet learned, if the model is wide."""
        layout = self.memory.layout
        buffer = self.buffer
        progress = self.buffer.progress
        allowed = layout.size // _COLUMNS_A_DEFERRAL if layout.size >= _WIDE else 0
        full = progress.n_held == len(buffer.rows)
        if progress.n_deferred >= allowed or full or buffer.knows(row):
            return None
        check_groups(layout.grow(np.concatenate([buffer.held, row])))
        buffer.rows[progress.n_held] = row
        buffer = buffer.branched(n_held=progress.n_held + 1, n_deferred=progress.n_deferred + 1)
        return replace(self, buffer=buffer)

    def view(self, spec: Spec) -> StaticFit:
        """The converged fit to every row. The stream itself is left as it is."""
        memory = self.memory
        rows = self.buffer.held
        weights = self.memory.weights[:0]
        guess: Gaussian | None = self.current
        with one_blas_thread():
            if len(rows):
                memory, guess, weights = prepare(spec, memory, guess, rows)
            fit = converge(memory.likelihood(spec, rows, weights), guess, memory.hyper)
            return with_sampling_error(fit)


def _pace(layout: Layout) -> Pace:
    return Pace.of(bool(layout.curves or layout.groupings))


def _row_by_row(spec: Spec, stream: StaticStream, rows: Floats) -> StaticStream | None:
    """None if a refit is due. A batch that is not small is tried on a copy of the stream."""
    layout = stream.memory.layout
    pace = _pace(layout)
    has_room = stream.buffer.progress.n_held + len(rows) <= len(stream.buffer.rows)
    if not (has_room and pace.may_wait(len(rows), layout.n_seen)):
        return None
    is_small = pace.is_small(len(rows), layout.n_seen)
    if not is_small:
        current = stream.current.with_groups(len(stream.current.groups) - 1)
        stream = replace(stream, current=current, buffer=stream.buffer.branched())
    arguments: tuple[Any, ...] = *stream.arguments(spec), *stream.buffer.arguments(), rows
    is_learned = running.learn(spec.family, *arguments)
    return stream if is_learned and (is_small or not stream.buffer.progress.alarmed) else None


def absorb(spec: Spec, stream: StaticStream | None, rows: Floats) -> StaticStream:
    if stream is None:
        memory = Memory.start(spec)
        guess = None
        surprised = False
        if len(rows) < spec.encoder.width:  # so few leave the dispersion creeping for many steps
            spec = replace(spec, rough=not spec.family.lower_bound)
    else:
        memory, guess, buffer = stream.memory, stream.current, stream.buffer
        if later := _row_by_row(spec, stream, rows):
            return later
        if len(rows) == 1 and (later := stream.with_deferred(rows)):
            return later
        is_small = is_rough(len(rows), stream.n_rows)
        spec = replace(spec, rough=is_small and not spec.family.lower_bound)
        rows = np.concatenate([buffer.held, rows]) if len(buffer.held) else rows
        surprised = buffer.progress.alarmed
    with one_blas_thread():
        return StaticStream.after(spec, refit(spec, memory, guess, rows, surprised))
