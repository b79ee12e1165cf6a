"""The whole state of a model with several predictors: its memory, and the rows that wait."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.limits import most_groups
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.journal.record import Journal
from onlinebayes.engines.streaming.ledger import Ledger
from onlinebayes.engines.streaming.parts import running
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.memory import PartMemory, prepare
from onlinebayes.engines.streaming.parts.refit import refit
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.thinning import capacity
from onlinebayes.engines.streaming.thinning import SEED
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.records import saved

_GROWTH = 0.5  # a refit comes when the rows have grown by this share, or by that of the live ones
_MOST_PATIENCE = 2048  # longer than the plain law's, as a refit costs more
_SPARE_GROUPS = 16  # places for new groups, beyond as many again as there are
_BATCH_SHARE = 1 / 16  # of the rows seen: a larger batch is quicker by a refit


@saved("part_stream")
@dataclass(frozen=True, eq=False)
class PartStream:
    """`current` and `buffer` change in place, in one call of `running.learn`."""

    memory: PartMemory
    current: Gaussian
    buffer: Buffer
    journal: Journal | None = None
    ledger: Ledger | None = None

    @staticmethod
    def after(spec: PartSpec, memory: PartMemory) -> "PartStream":
        assert memory.posterior is not None
        layouts = memory.layouts
        room = int(_GROWTH * min(layouts.n_seen, max(capacity(layouts), len(memory.rows))))
        limits: dict[int, float] = {}
        groups = layouts.n_groups
        if (slot := layouts.group_slot) is not None:
            groups = min(groups + min(room, groups + _SPARE_GROUPS), most_groups(*layouts.layouts))
            limits[slot] = groups
        buffer = Buffer.after_refit(
            spec,
            memory.rows[:0],
            room,
            limits | layouts.stored_counts,
            n_rows=layouts.n_seen,
            dispersion=1.0,
            now=0.0 if spec.half_life is None else memory.now,
            top=memory.top,
            most_patience=_MOST_PATIENCE,
        )
        return PartStream(memory, memory.posterior.with_groups(groups), buffer)

    @staticmethod
    def resumed(spec: PartSpec, memory: PartMemory, found: PartFit) -> "PartStream":
        """After a fit to that memory's rows which was no refit."""
        rng = np.random.default_rng([SEED, memory.layouts.n_seen, 1])  # not the next refit's draws
        return PartStream.after(spec, memory.holding(found, rng))

    @property
    def n_rows(self) -> int:
        return self.buffer.n_rows

    def arguments(self, spec: PartSpec) -> tuple[Any, ...]:
        """Those that the kernels in `running` share."""
        return *running.reading(spec, self.memory.layouts), self.current.dense, self.current.groups

    def extended(self, spec: PartSpec) -> "PartStream":
        """For formulas with more numeric columns."""
        memory = self.memory
        width = spec.encoder.width
        layouts = memory.layouts.extended(spec.encoder)
        rows = np.pad(memory.rows, ((0, 0), (0, width - memory.rows.shape[1])))
        current = replace(memory, posterior=self.current).in_columns(layouts).posterior
        assert current is not None
        memory = replace(memory.in_columns(layouts), rows=rows)
        return PartStream(memory, current, self.buffer.widened(width))

    def flushed(self, spec: PartSpec) -> PartMemory:
        """The memory, with the waiting rows live. It shares nothing that changes."""
        rows = self.buffer.held
        if not len(rows):
            return self.memory
        memory, weights = prepare(spec, self.memory, rows)
        return memory.with_live(rows, weights)


def absorb(spec: PartSpec, stream: PartStream | None, rows: Floats) -> PartStream:
    if stream is None:
        memory = PartMemory.start(spec)
        surprised = False
    else:
        memory, buffer = stream.memory, stream.buffer
        is_small = len(rows) == 1 or len(rows) <= _BATCH_SHARE * memory.layouts.n_seen
        if is_small and running.learn(*stream.arguments(spec), *buffer.arguments(), rows):  # type: ignore[call-arg]
            return stream
        spec = replace(spec, rough=len(rows) == 1)
        rows = np.concatenate([buffer.held, rows])
        surprised = buffer.progress.alarmed
    with one_blas_thread():
        return PartStream.after(spec, refit(spec, memory, rows, surprised))
