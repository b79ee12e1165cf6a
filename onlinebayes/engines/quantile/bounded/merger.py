"""How bounded quantile models add up: their frozen terms are summed, and their live rows pooled.

A table in partitions takes three passes. The first draws a uniform sample, whose fit is rough. Each
later one freezes every row about the fit so far, and keeps a sample of those that it may misplace.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.rows import HeldRows, joined_rows
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.merger import Chunk, Merger, Shard, Statistic, Table
from onlinebayes.engines.quantile.bounded.bound import AUTO_ROWS, most_rows, pilot_of, unfrozen
from onlinebayes.engines.quantile.bounded.frozen import LiveRows
from onlinebayes.engines.quantile.bounded.spare import Pilots, with_spare
from onlinebayes.engines.quantile.bounded.thinning import Pilot, frozen_about, sampled
from onlinebayes.engines.quantile.weighting import Past, own_weights
from onlinebayes.engines.streaming.thinning import SEED
from onlinebayes.numerics.arrays import Floats

_GATHERED = 8  # times the bound: the rows that a pass brings back, to be thinned in one place
_CERTAIN = 1e100  # a rate at which every row that has any weight stays
_LAST_WIDENING = 1.0  # the second pass ends within about an sd of the answer


@dataclass
class _Freezing(Statistic):
    """A row's chance is `rates` @ its measures, with the pilot's sds times `widening`.

    `starts` has the place in the stream of each partition's first row.
    """

    pilot: Pilot | Pilots
    widening: float
    rates: Floats
    starts: dict[int, int]

    def measure(self, engine: Any, chunk: Chunk) -> Stream:
        rows = chunk.rows
        pilot = self.pilot
        start = self.starts[chunk.partition] + chunk.start
        positions = np.arange(len(rows))
        live = LiveRows.fresh(start + positions, len(pilot.taus))._replace(positions=positions)
        weights = own_weights(engine.encoder, rows, Past(positions, 0.0), None)
        residuals, measures = pilot.measured(rows, live, self.widening)
        chances = np.minimum(self.rates @ measures * (1.0 if weights is None else weights), 1.0)
        chances[pilot.layout.unsettled(rows)] = 1.0
        keep = sampled(pilot.layout, rows, residuals, chances, np.random.default_rng([SEED, start]))
        frozen = frozen_about(pilot, rows, residuals, weights, live, chances, keep, 0.0)
        held = HeldRows.empty(rows.shape[1]).appended(rows).keeping(keep)
        return Stream(held, (pilot.layout,), frozen=frozen)

    def join(self, engine: Any, found: Sequence[Stream], codes: Sequence[Codes]) -> Stream:
        return _joined(self.pilot.layout, found, codes, len(self.pilot.taus))


class QuantileMerger(Merger):
    """A shard keeps a `Stream`."""

    def shard(self) -> Shard:
        stream = self.engine.keeper.settled(self.engine.state.stream)
        return Shard(stream.layouts, stream._replace(rows=stream.rows.trimmed()))

    def check_limits(self, layouts: Sequence[Layout]) -> None:
        if layouts[0].n_seen > self._least_bound():
            most_rows(self.engine.max_rows, layouts[0])

    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> ChainState:
        """The chains start afresh."""
        stream = _joined(layouts[0], [each.kept for each in parts], codes, len(self.engine.labels))
        return self.engine.within_bound(ChainState(stream.rows.seen, stream, None, {}))

    def after_table(self, state: Any, shard: Shard | None, table: Table) -> ChainState | None:
        """The chains start afresh here too, as the rows that they knew may be gone."""
        survey = table.survey(shard, _GATHERED * self._least_bound())
        if survey is None:
            return None
        before = shard.kept if shard else None
        (layout,) = survey.layouts
        order = sorted(table.sizes)
        ends = np.cumsum([before.rows.seen if before else 0, *map(table.sizes.get, order)])
        starts = dict(zip(order, ends.tolist(), strict=False))
        stream = self._sample(survey, before)
        widenings = [_LAST_WIDENING]
        if len(survey.sample) < survey.stands_for.sum():
            widenings.insert(0, math.sqrt(survey.stands_for.mean()))
        for widening in widenings:
            fitted = stream, self.engine.encoder, self.engine.settings
            pilot = with_spare(pilot_of(*fitted), *fitted)
            rates = self._rates(pilot, stream, widening, layout)
            stream = table.next_pass(_Freezing(pilot, widening, rates, starts), before)
        marks = state.marks if state else {}
        return self.engine.within_bound(ChainState(stream.rows.seen, stream, None, marks))

    def _least_bound(self) -> int:
        return AUTO_ROWS if self.engine.max_rows == "auto" else self.engine.max_rows

    def _sample(self, survey: Survey, before: Stream | None) -> Stream:
        """The earlier rows, and the survey's sample standing for the table with nothing frozen."""
        (layout,) = survey.layouts
        n_quantiles = len(self.engine.labels)
        held = HeldRows.empty(survey.sample.shape[1]).appended(survey.sample)
        stream = Stream(held, (layout,))
        frozen = unfrozen(stream, 0.0, n_quantiles)
        gram = layout.gram(survey.sample, survey.stands_for - 1.0)
        live = frozen.live._replace(counts=survey.stands_for)
        stream = stream._replace(frozen=frozen._replace(gram=gram, live=live))
        if before is None:
            return stream
        same = {slot: np.arange(len(each)) for slot, each in self.engine.encoder.levels.items()}
        return _joined(layout, [before, stream], [same, same], n_quantiles)

    def _rates(
        self, pilot: Pilot | Pilots, stream: Stream, widening: float, layout: Layout
    ) -> Floats:
        """Such that each measure brings back its share of the rows, going by this sample."""
        rows = stream.rows.values
        live = unfrozen(stream, 0.0, len(pilot.taus)).live
        weights = own_weights(self.engine.encoder, rows, Past(live.positions, 0.0), None)
        counts = live.counts if weights is None else live.counts * weights
        totals = pilot.measured(rows, live, widening)[1] @ counts
        if layout.n_seen <= self._least_bound():
            return np.full(len(totals), _CERTAIN)
        return _GATHERED * most_rows(self.engine.max_rows, layout) * pilot.rates(totals)


def _joined(
    layout: Layout, streams: Sequence[Stream], codes: Sequence[Codes], n_quantiles: int
) -> Stream:
    """Of these streams, one after another."""
    rows = joined_rows([each.rows for each in streams], codes)
    total, *others = parts = [
        unfrozen(each, 0.0, n_quantiles).moved(layout, own)
        for each, own in zip(streams, codes, strict=True)
    ]
    for other in others:
        total = total.plus(other)
    live = LiveRows.joined([each.live for each in parts])._replace(positions=rows.positions)
    is_whole = rows.held == rows.seen and (live.counts == 1).all()
    return Stream(rows, (layout,), frozen=None if is_whole else total._replace(live=live))
