"""A count model's whole state: its memory, and the rows that wait for the next refit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.engines.streaming import running
from onlinebayes.engines.streaming.fit import Fit
from onlinebayes.engines.streaming.memory import (
    Memory,
    carry,
    check_groups,
    converge,
    most_groups,
    prepare,
    refit,
)
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.streaming.thinning import capacity
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

_WIDE = 128  # columns
_BATCH_SHARE = 1 / 16  # a larger batch always brings a refit


@saved("count_stream")
@dataclass(frozen=True, eq=False)
class CountStream:
    """`current`, `dials` and `waiting` change in place, in one call of `running.learn`."""

    memory: Memory
    current: Gaussian
    dials: Floats
    waiting: Floats

    @staticmethod
    def after(spec: Spec, memory: Memory) -> "CountStream":
        assert memory.posterior is not None
        layout, n = memory.layout, memory.layout.n_seen
        share = 0.5 if layout.curves or layout.groupings else 1  # so refits come geometrically
        room = min(int(share * n), 2048 + capacity(layout) // 2)
        groups = coded.n_groups(layout)
        if groups:  # with places for new ones
            groups = min(groups + min(room, groups + 16), most_groups(layout))
        dials = np.zeros(running.CODES + spec.encoder.width)
        dials[running.KAPPA], dials[running.POLYA] = (
            math.exp(memory.tuning.kappa.centre),
            spec.polya,
        )
        dials[running.SEEN], dials[running.TOP] = n, memory.top
        dials[running.PATIENCE] = min(max(n // 16, 32), 512)
        if spec.half_life is not None:
            dials[running.ANCHOR] = dials[running.NOW] = memory.now
            dials[running.RATE] = 1 / spec.half_life
        codes = dials[running.CODES :]
        codes[:] = np.inf
        if layout.grouping is not None:
            codes[layout.grouping.factor] = groups
        for slot in {slot for block in layout.columns for slot in block.factors}:
            codes[slot] = layout.counts[slot]
        current = memory.posterior.with_groups(groups)
        return CountStream(memory, current, dials, np.zeros((room, spec.encoder.width)))

    @property
    def n_waiting(self) -> int:
        return int(self.dials[running.WAITING])

    @property
    def n_rows(self) -> int:
        return self.memory.layout.n_seen + self.n_waiting

    def arguments(self, spec: Spec) -> tuple[Ints, Floats, Ints, Floats, Floats, Floats]:
        """The first six arguments of the kernels in `running`."""
        reading = spec.reading(self.memory.layout)
        return *reading, self.current.dense, self.current.groups, self.dials

    def extended(self, spec: Spec) -> "CountStream":
        """For a formula with more numeric columns. The next row brings a refit."""
        more = (0, 0), (0, spec.encoder.width - self.waiting.shape[1])
        before, rows = self.memory.layout, np.pad(self.memory.rows, more)
        memory = replace(self.memory, layout=before.extended(spec.encoder), rows=rows)
        dials = np.pad(self.dials, more[1], constant_values=np.inf)
        dials[running.SURPRISE] = np.inf
        waiting = np.pad(self.waiting[: self.n_waiting], more)
        return CountStream(*carry(memory, self.current, before), dials, waiting)

    def knows(self, row: Floats) -> bool:
        """Whether each of a coded row's levels has its columns."""
        return bool((row < self.dials[running.CODES :]).all())

    def putting_off(self, row: Floats) -> "CountStream | None":
        """With a row of a new level queued but not yet learned, if the model is wide.

        There a refit for each new level would cost the fourth power of their number.
        """
        layout, count, dials = self.memory.layout, self.n_waiting, self.dials.copy()
        allowed = layout.size // 16 if layout.size >= _WIDE else 0
        if dials[running.PUT_OFF] >= allowed or count == len(self.waiting) or self.knows(row):
            return None
        check_groups(layout.grow(np.concatenate([self.waiting[:count], row])))
        self.waiting[count] = row
        dials[[running.WAITING, running.PUT_OFF]] += 1
        return replace(self, dials=dials)

    def view(self, spec: Spec) -> Fit:
        """The converged fit to every row. The stream itself is left as it is."""
        memory, rows, weights = self.memory, self.waiting[: self.n_waiting], self.memory.weights[:0]
        guess: Gaussian | None = self.current
        with one_blas_thread():
            if len(rows):
                memory, guess, weights = prepare(spec, memory, guess, rows)
            return converge(spec, memory, guess, rows, weights)[1]


def absorb(spec: Spec, stream: CountStream | None, rows: Floats) -> CountStream:
    if stream is None:
        memory, guess, surprised = Memory.start(spec), None, False
    else:
        memory, guess, count = stream.memory, stream.current, stream.n_waiting
        few = len(rows) == 1 or len(rows) <= _BATCH_SHARE * memory.layout.n_seen
        if few and running.learn(spec.family, *stream.arguments(spec), stream.waiting, rows):
            return stream
        if len(rows) == 1 and (later := stream.putting_off(rows)):
            return later
        spec = replace(spec, rough=len(rows) == 1 and not spec.polya)
        rows = np.concatenate([stream.waiting[:count], rows]) if count else rows
        surprised = bool(stream.dials[running.SURPRISE] > running.ALARM)
    with one_blas_thread():
        return CountStream.after(spec, refit(spec, memory, guess, rows, surprised))
