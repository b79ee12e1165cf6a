"""How count models add up: by their frozen sites and their live rows."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes
from onlinebayes.engines.merger import Chunk, Shard, Statistic, Table
from onlinebayes.engines.streaming import passes, shards
from onlinebayes.engines.streaming.journal.merger import JournalingMerger
from onlinebayes.engines.streaming.memory import check_groups
from onlinebayes.engines.streaming.stream import StaticStream


@dataclass
class _Sites(Statistic):
    """Each part's sites about one posterior. `starts` has each partition's place in the stream."""

    expansion: passes.Expansion
    starts: dict[int, int]

    def measure(self, engine: Any, chunk: Chunk) -> passes.PartSites:
        start = self.starts.get(chunk.partition, 0) + chunk.start
        return self.expansion.sites(engine.spec, chunk.rows, start)

    def join(
        self, engine: Any, found: Sequence[passes.PartSites], codes: Sequence[Codes]
    ) -> passes.PartSites:
        return passes.add(found)


class SiteMerger(JournalingMerger):
    """A shard keeps a `Memory`."""

    def shard(self) -> Shard:
        memory = shards.flushed(self.engine.spec, self.engine.state)
        return Shard((memory.layout,), memory)

    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> StaticStream:
        return shards.merge(self.engine.spec, layouts[0], [each.kept for each in parts], codes)

    def after_table(self, state: Any, shard: Shard | None, table: Table) -> StaticStream | None:
        survey = table.survey(shard, passes.PILOT_ROWS)
        return None if survey is None else self.after_survey(state, shard, table, survey)

    def after_survey(
        self, state: Any, shard: Shard | None, table: Table, survey: Survey
    ) -> StaticStream:
        """As `after_table`, once its columns are known."""
        ends = itertools.accumulate(table.sizes.values(), initial=state.n_rows if shard else 0)
        starts = dict(zip(table.sizes, ends, strict=False))

        def expand(expansion: passes.Expansion) -> passes.PartSites:
            return table.next_pass(_Sites(expansion, starts))

        return passes.absorb(self.engine.spec, shard.kept if shard else None, survey, expand)

    def check_limits(self, layouts: Sequence[Layout]) -> None:
        check_groups(layouts[0])

    def united_options(self, options: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Lists of several atoms of kappa are united."""
        atoms = [each.get("kappa") or [] for each in options]
        return {"kappa": sorted(set().union(*atoms))} if min(map(len, atoms)) > 1 else {}
