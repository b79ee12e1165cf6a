"""The journal of a model that was merged from shards, or that took a table in partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from onlinebayes.design.union import Codes
from onlinebayes.engines.merger import Chunk, Merger, Statistic, Table
from onlinebayes.engines.streaming.journal.keeper import MOST_CELLS, Keeper
from onlinebayes.engines.streaming.journal.record import Journal


@dataclass
class _Journals(Statistic):
    """Beside the `state` of the whole table. A list has one journal, or none if it was given up."""

    state: Any

    def measure(self, engine: Any, chunk: Chunk) -> list[Journal]:
        found = Keeper(engine, self.state).folded(Journal.of(chunk.rows))
        return [found] if found else []

    def join(
        self, engine: Any, found: Sequence[list[Journal]], codes: Sequence[Codes]
    ) -> list[Journal]:
        if not all(found):
            return []
        joined = Keeper(engine, self.state).joined([each[0] for each in found], codes)
        return [joined] if joined else []


class JournalingMerger(Merger):
    """Of a `JournalingEngine`. A state of another type keeps its rows, and needs no journal."""

    def journal(self, state: Any) -> Journal | None:
        return self.engine.journal_of(state) if self._may_have_one(state) else self._whole()

    def with_journals(self, state: Any, journals: Sequence[Any], codes: Sequence[Codes]) -> Any:
        if not (self._may_want_one(state) and all(journals)):
            return state
        keeper = Keeper(self.engine, state)
        if keeper.may_move_far() or keeper.levels_of(journals, codes)[1:]:
            return replace(state, journal=keeper.joined(journals, codes))
        return state

    def with_journal_of_table(self, state: Any, earlier: Any, table: Table) -> Any:
        if not (self._may_want_one(state) and earlier):
            return state
        keeper = Keeper(self.engine, state)
        now = keeper.of_memory(state.memory)
        has_leapt = any(now.leaps_from(keeper.of_memory(each)) for each in earlier.runs)
        is_short = state.n_rows * state.memory.rows.shape[1] <= MOST_CELLS
        may_serve = is_short or self.engine.has_zero_part
        if not (has_leapt or keeper.is_pulled() or (may_serve and keeper.may_move_far())):
            return state
        has_rows = earlier.n_cells or earlier.memories
        found = table.next_pass(_Journals(state), [earlier] if has_rows else None)
        return replace(state, journal=found[0] if found else None)

    def _whole(self) -> Journal | None:
        rows = self.engine.every_row()
        return None if rows is None else Journal.of(rows)

    def _may_have_one(self, state: Any) -> bool:
        return state is None or isinstance(state, self.engine.stream_type)

    def _may_want_one(self, state: Any) -> bool:
        return self._may_have_one(state) and self.engine.may_journal and bool(state.memory.frozen)
