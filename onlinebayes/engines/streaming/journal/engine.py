"""What the static engines of all count laws share: a journal or a ledger follows each change."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines.streaming.engine import StreamingEngine
from onlinebayes.engines.streaming.journal import strays
from onlinebayes.engines.streaming.journal.keeper import Keeper
from onlinebayes.engines.streaming.journal.record import Journal
from onlinebayes.engines.streaming.journal.zeros import Zeros
from onlinebayes.engines.streaming.ledger import Ledger
from onlinebayes.engines.streaming.retraction import less_held
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.threads import one_blas_thread

_CHECKS_A_DOUBLING = 4  # of the rows; and more often after a sudden change
_ENOUGH = 512  # rows, to tell the level of many
_LONG_BATCH = 20 * _ENOUGH  # rows: its ends are too few to pull the fit about which it is summed
_SUDDEN_CHANGE = 0.1  # in log kappa, from one refit to the next


class JournalingEngine(StreamingEngine):
    """Its state is a `stream_type`, with a `memory`, a `buffer`, a `journal` and a `ledger`."""

    eliminates = True
    has_zero_part = False
    explains_zeros = False  # whether its law allows a zero at any mean
    freezes_kappa = False  # whether its sites are summed at one kappa alone
    stream_type: Any
    merger_type: Any

    @abstractmethod
    def layouts(self, memory: Any) -> tuple[Layout, ...]:
        """One for each formula."""

    @abstractmethod
    def with_layouts(self, memory: Any, layouts: tuple[Layout, ...]) -> Any:
        """In the same columns."""

    @abstractmethod
    def total_weight(self, memory: Any) -> float:
        """Exactly, of a memory with frozen rows."""

    @abstractmethod
    def refitted(self, memory: Any, rows: Floats) -> Any:
        """A memory, or None, with these rows too."""

    @abstractmethod
    def subtracted(
        self,
        stream: Any,
        rows: Floats,
        share: float = 1.0,
        zeros: Zeros | None = None,
        positions: Ints | None = None,
    ) -> Any:
        """Less the sites of some rows. What is left will be this `share` of the model's rows.

        `zeros` are of the stream's rows that will be left, if they are known. The rows'
        `positions` in the stream are needed where a half-life counts rows.
        """

    @abstractmethod
    def _absorb(self, stream: Any, rows: Floats) -> Any:
        """As `absorbed`. This and the next two leave the journal to their caller."""

    @abstractmethod
    def _renumbered(self, stream: Any, renumbering: Renumbering) -> Any: ...

    def _with_more_slopes(self, stream: Any) -> Any:
        return None

    def has_frail_parts(self, stream: Any) -> bool:
        """Whether a few rows may move another part of the law too far for their sites to undo."""
        return False

    def resumed(self, memory: Any) -> Any:
        return self.stream_type.after(self.spec, memory)

    def merger(self) -> Any:
        return self.merger_type(self)

    def has_let_rows_go(self, before: Any) -> bool:
        return before is None or self.state.memory is not before.memory

    def _fitted(self, state: Any) -> tuple[Layout, Floats]:
        return self.layouts(state.memory)[0], state.memory.rows

    def every_row(self) -> Floats | None:
        memory = self.state.memory
        if not self._is_whole(memory):
            return None
        return np.concatenate([memory.rows, self.state.buffer.held])

    def _is_whole(self, memory: Any) -> bool:
        return memory.frozen is None and len(memory.rows) == self.layouts(memory)[0].n_seen

    @property
    def may_journal(self) -> bool:
        """Where a half-life counts rows, those in a journal would lose their ages."""
        return not self.spec.counts_rows

    def journal_of(self, stream: Any) -> Journal:
        """Of all its rows, those in its buffer too, whether or not it keeps one."""
        if stream is None:
            return Journal.of(np.empty((0, self.encoder.width)))
        memory = stream.memory
        journal = stream.journal or Journal.of(memory.rows[:0], memory)
        if self._is_whole(memory):
            journal = Journal.of(memory.rows)
        return journal.followed_by(stream.buffer.held)

    def _after(self, state: Any, rows: Floats) -> Any:
        later = self._absorb(state, rows)
        if state is not None and later.memory is state.memory:
            return later
        if self.spec.counts_rows:
            held = state.buffer.held if state else rows[:0]
            return self._with_ledger(later, state and state.ledger, held, rows)
        with one_blas_thread():
            if not ((state and state.journal) or self._wants_journal(state, later, rows)):
                return later
            journal = self.journal_of(state).followed_by(rows)
            return replace(later, journal=Keeper(self, later).bounded(journal))

    def with_journal_of(self, stream: Any, rows: Floats) -> Any:
        """A stream that has just summed these rows, which are all that it has."""
        with one_blas_thread():
            if not self._wants_journal(None, stream, rows):
                return stream
            return replace(stream, journal=Keeper(self, stream).bounded(Journal.of(rows)))

    def _with_ledger(self, later: Any, ledger: Ledger | None, *batches: Floats) -> Any:
        """Of a stream whose memory has taken these batches since that ledger."""
        if not (self.spec.counts_rows and isinstance(later, self.stream_type)):
            return later
        ledger = ledger or Ledger()
        for rows in filter(len, batches):
            ledger = ledger.followed_by(rows, self.spec)
        return replace(later, ledger=ledger)

    def _wants_journal(self, before: Any, after: Any, rows: Floats) -> bool:
        if after.memory.frozen is None or not self.may_journal:
            return False
        keeper = Keeper(self, after)
        was_whole = before is None or self._is_whole(before.memory)
        if was_whole and (keeper.may_move_far() or self._began_apart(keeper, before, rows)):
            return True
        if before is None:
            return False
        old, new = (self.layouts(each.memory)[0] for each in (before, after))
        latest = np.concatenate([before.buffer.held, rows[_sampled(rows)]])
        if strays.have_come(strays.covariates(self.encoder), old, new, latest):
            return True
        change = math.log(after.buffer.progress.dispersion / before.buffer.progress.dispersion)
        is_sudden = after.memory.anchors.has_shifted or abs(change) > _SUDDEN_CHANGE
        is_sudden |= before.memory.frozen is None
        if is_sudden or len(rows) > len(before.buffer.rows):  # so many were not watched row by row
            own = _sampled(before.memory.rows)
            earlier = keeper.standing(before.memory.rows[own], before.memory.weights[own])
            if keeper.standing(latest).leaps_from(earlier) or (is_sudden and keeper.is_pulled()):
                return True
        stages = np.floor(_CHECKS_A_DOUBLING * np.log2([old.n_seen, new.n_seen]))
        return bool(stages[1] > stages[0] and keeper.is_pulled())

    def _began_apart(self, keeper: Keeper, before: Any, rows: Floats) -> bool:
        """Of a stream that held every row until these."""
        held = [] if before is None else [before.memory.rows, before.buffer.held]
        first = np.concatenate([*held, rows[:_ENOUGH]])[:_ENOUGH]
        latest = np.concatenate([*held, rows[-_ENOUGH:]])[-_ENOUGH:]
        slots = strays.covariates(self.encoder)
        if strays.began_apart(slots, first, latest):
            return True
        ends = (first, latest) if held or len(rows) < _LONG_BATCH else ()
        return any(keeper.standing(each).is_tilted(each[:, slots]) for each in ends)

    def without(self, state: Any, rows: Floats) -> Any:
        if self.spec.counts_rows:
            return self._without_by_ledger(state, rows)
        if state.journal is None:
            return self.subtracted(state, rows)
        try:
            return Keeper(self, state).without(self.journal_of(state), rows)
        except DataError:
            if not state.journal.memories[1:]:
                raise
        return self.subtracted(state, rows)  # as a row may have been looked for in the wrong one

    def _without_by_ledger(self, state: Any, rows: Floats) -> Any:
        """The other rows keep their ages, unless these were the last of all."""
        buffer, rows = less_held(state.buffer, rows)
        n_seen = self.layouts(state.memory)[0].n_seen
        found = (state.ledger or Ledger()).without(rows, self.spec, n_seen, not len(buffer.held))
        stream = replace(state, buffer=buffer)
        if found.n_undone:
            stream = self.resumed(self._younger(state.memory, found.n_undone))
        later = self.subtracted(stream, found.rows, positions=found.positions)
        return self._with_ledger(later, found.ledger, buffer.held)

    def _younger(self, memory: Any, n_rows: int) -> Any:
        """As if so many rows fewer had come."""
        growth = self.spec.decay(0, n_rows)
        layouts = tuple(replace(each, n_seen=each.n_seen - n_rows) for each in self.layouts(memory))
        return replace(
            self.with_layouts(memory, layouts),
            frozen=memory.frozen and memory.frozen.scaled(growth),
            weights=memory.weights * growth,
            anchors=memory.anchors.of(slice(None), growth),
            now=memory.now - n_rows,
        )

    def renumbered(self, state: Any, renumbering: Renumbering) -> Any:
        def of_memory(memory: Any) -> Any:
            high = self.layouts(memory)[0].high
            own = Renumbering({slot: c[c <= high[slot]] for slot, c in renumbering.kept.items()})
            if not own.rows(memory.rows)[1].any():
                return None
            return self._renumbered(self.resumed(memory), own).memory

        with one_blas_thread():
            later = self._renumbered(state, renumbering)
            if state.journal is None:
                held = renumbering.rows(state.buffer.held)[0]
                is_whole = len(held) == len(state.buffer.held)
                return self._with_ledger(later, state.ledger, held) if is_whole else later
            journal = self.journal_of(state).with_rows(lambda rows: renumbering.rows(rows)[0])
            return replace(later, journal=journal.with_memories(of_memory))

    def _widened(self, state: Any, encoder: Encoder) -> Any:
        spec = replace(self.spec, encoder=encoder)
        return self._in_wider_rows(state, lambda stream: stream.extended(spec))

    def with_more_slopes(self, state: Any) -> Any:
        return self._in_wider_rows(state, self._with_more_slopes)

    def _in_wider_rows(self, state: Any, widened: Callable[[Any], Any]) -> Any:
        """`widened` may take the buffer's rows into the memory, or give another type of state."""
        later = widened(state)
        if not isinstance(later, self.stream_type):
            return later
        if state.journal is None:
            taken = state.buffer.held[len(later.buffer.held) :]
            return self._with_ledger(later, state.ledger, taken)
        journal = state.journal if len(later.buffer.held) else self.journal_of(state)
        more = later.memory.rows.shape[1] - state.memory.rows.shape[1]
        wider = journal.with_rows(lambda rows: np.pad(rows, ((0, 0), (0, more))))

        def of_memory(memory: Any) -> Any:
            empty = state.buffer.branched(n_held=0)
            stream = widened(replace(state, memory=memory, current=memory.posterior, buffer=empty))
            return stream.memory if isinstance(stream, self.stream_type) else None

        wider = wider.with_memories(of_memory)
        is_whole = len(wider.memories) == len(journal.memories)
        return replace(later, journal=wider if is_whole else None)


def _sampled(rows: Floats) -> slice:
    return slice(None, None, len(rows) // _ENOUGH + 1)
