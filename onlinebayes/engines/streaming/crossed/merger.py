"""How count models add up when some of them, or their sum, hold terms sparsely."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import check_held
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes
from onlinebayes.engines.merger import Chunk, Merger, Shard, Statistic, Table
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.stream import CrossedStream, refitted, tiered
from onlinebayes.engines.streaming.merger import SiteMerger
from onlinebayes.engines.streaming.parts.merger import PartMerger
from onlinebayes.numerics.arrays import Floats


class _Rows(Statistic):
    def measure(self, engine: Any, chunk: Chunk) -> Floats:
        return chunk.rows

    def join(self, engine: Any, found: Sequence[Floats], codes: Sequence[Codes]) -> Floats:
        return np.concatenate(found)


class _TieringMerger(Merger):
    """A sparse model's shard keeps a `Held`. All else is left to the `dense` merger."""

    dense: Any

    def shard(self) -> Shard:
        if not isinstance(state := self.engine.state, CrossedStream):
            return self.dense.shard(self)
        held = state.flushed(self.engine.spec)
        return Shard(held.layouts.layouts, held)

    def check_limits(self, layouts: Sequence[Layout]) -> None:
        self.dense.check_limits(self, self._tiered(layouts).layouts)

    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> Any:
        spec = self.engine.spec
        joined = self._tiered(layouts)
        if not (joined.is_sparse or any(isinstance(each.kept, Held) for each in parts)):
            return self.dense.merged(self, joined.layouts, parts, codes)
        return refitted(spec, Held.united(spec, joined, [Held.of(p.kept) for p in parts], codes))

    def after_survey(self, state: Any, shard: Shard | None, table: Table, survey: Survey) -> Any:
        """A sparse model keeps every row, so they are gathered."""
        spec = self.engine.spec
        layouts = self._tiered(survey.layouts)
        held = Held.of(shard.kept) if shard else Held.start(spec)
        held = replace(held, layouts=held.layouts.tiered_as(layouts))
        if layouts.is_sparse:
            check_held(layouts.layouts, layouts.n_seen - held.layout.n_seen)
            return refitted(spec, held.grown(spec, table.next_pass(_Rows())))
        if shard and isinstance(shard.kept, Held):
            shard = Shard(held.layouts.layouts, held.as_dense(spec).memory)
        survey = survey._replace(layouts=layouts.layouts)
        return self.dense.after_survey(self, state, shard, table, survey)

    def _tiered(self, layouts: Sequence[Layout]) -> PartLayouts:
        """Each was given tiers as if it stood alone."""
        spec = self.engine.spec
        return tiered(spec, replace(Held.start(spec).layouts, layouts=tuple(layouts)))


class CrossedMerger(_TieringMerger, SiteMerger):
    dense = SiteMerger


class CrossedPartMerger(_TieringMerger, PartMerger):
    dense = PartMerger
