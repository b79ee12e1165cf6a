"""How count models add up when some of them, or their sum, hold terms sparsely."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes
from onlinebayes.engines.merger import Chunk, Shard, Statistic, Table
from onlinebayes.engines.streaming.crossed.held import Held, check_count
from onlinebayes.engines.streaming.crossed.stream import CrossedStream, refitted
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.merger import SiteMerger
from onlinebayes.numerics.arrays import Floats


class _Rows(Statistic):
    def measure(self, engine: Any, chunk: Chunk) -> Floats:
        return chunk.rows

    def join(self, engine: Any, found: Sequence[Floats], codes: Sequence[Codes]) -> Floats:
        return np.concatenate(found)


class CrossedMerger(SiteMerger):
    """A sparse model's shard keeps a `Held`."""

    def shard(self) -> Shard:
        if not isinstance(state := self.engine.state, CrossedStream):
            return super().shard()
        held = state.flushed(self.engine.spec)
        return Shard((held.layout,), held)

    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> Any:
        if not (layouts[0].sparse or any(isinstance(each.kept, Held) for each in parts)):
            return super().merged(layouts, parts, codes)
        spec = self.engine.spec
        return refitted(
            spec, Held.united(spec, layouts[0], [Held.of(p.kept) for p in parts], codes)
        )

    def after_survey(self, state: Any, shard: Shard | None, table: Table, survey: Survey) -> Any:
        """A sparse model keeps every row, so they are gathered."""
        spec = self.engine.spec
        layout = survey.layouts[0]
        held = Held.of(shard.kept if shard else Memory.start(spec))
        if layout.sparse:
            check_count(layout.n_seen - held.layout.n_seen)
            before = replace(held.layout, sparse=layout.sparse).eliminating_as(layout)
            return refitted(
                spec, replace(held, layout=before).grown(spec, table.next_pass(_Rows()))
            )
        if shard and shard.kept is held:
            before = replace(held.layout, sparse=()).eliminating_as(layout)
            shard = shard._replace(kept=replace(held, layout=before).as_dense(spec).memory)
        return super().after_survey(state, shard, table, survey)
