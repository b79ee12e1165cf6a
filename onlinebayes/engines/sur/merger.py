"""How systems with normal errors add up: by their cross-products, exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlinebayes.design import survey
from onlinebayes.design.layout import Layout
from onlinebayes.design.sampled_tiering import has_tiers
from onlinebayes.design.union import Codes
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.rows import HeldRows, joined_rows
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.merger import Chunk, Merger, Shard, Statistic, Table, united_layouts
from onlinebayes.engines.sur import shards
from onlinebayes.errors import OptionError


@dataclass
class _Sums(Statistic):
    """In the `layouts` that a survey found, if one was needed."""

    layouts: tuple[Layout, ...] | None

    def measure(self, engine: Any, chunk: Chunk) -> Stream:
        rows = chunk.rows
        layouts = self.layouts or survey.outline(engine.first_layouts(), rows)
        unsettled = np.logical_or.reduce([layout.unsettled(rows) for layout in layouts])
        ready = rows[~unsettled] if unsettled.any() else rows
        sums = engine.accumulate(None, layouts, ready) if len(ready) else None
        held = HeldRows.empty(rows.shape[1]).appended(rows).keeping(unsettled)
        return Stream(held, layouts, sums)

    def join(self, engine: Any, found: Sequence[Stream], codes: Sequence[Codes]) -> Stream:
        own = [each.layouts for each in found]
        return _joined(self.layouts or united_layouts(engine.encoder, own, codes), found, codes)


class CrossProductMerger(Merger):
    """A shard keeps a `Stream`."""

    def shard(self) -> Shard:
        stream = self.engine.keeper.settled(self.engine.state.stream)
        if has_tiers(stream.layouts):
            raise OptionError(
                "This SUR has so many levels that it keeps its rows, and so it has no statistics "
                "to combine. Give all the rows to one model's update."
            )
        return Shard(stream.layouts, stream)

    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> ChainState:
        """The chains start afresh."""
        stream = _joined(layouts, [each.kept for each in parts], codes)
        stream = self.engine.keeper.absorb(stream, stream.rows.values[:0])  # sums waiting rows
        return ChainState(stream.rows.seen, stream, None, {})

    def after_table(self, state: Any, shard: Shard | None, table: Table) -> ChainState | None:
        """The chains stay, to go on from their last state."""
        before = shard.kept if shard else None
        if table.places_knots:
            found = table.survey(shard, 0)
            stream = found and table.next_pass(_Sums(found.layouts), before)
        else:
            stream = table.first_pass(_Sums(None), before)
        if stream is None:
            return None
        ensemble, marks = (state.ensemble, state.marks) if state else (None, {})
        return ChainState(stream.rows.seen, stream, ensemble, marks)


def _joined(
    layouts: tuple[Layout, ...], streams: Sequence[Stream], codes: Sequence[Codes]
) -> Stream:
    """Of these streams, one after another."""
    pairs = list(zip(streams, codes, strict=True))
    sums = [(each.statistics, own) for each, own in pairs if each.statistics is not None]
    rows = joined_rows([each.rows for each in streams], codes)
    return Stream(rows, layouts, shards.merge(layouts, sums) if sums else None)
