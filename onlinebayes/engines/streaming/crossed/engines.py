"""The tiering engine of each kind of count law."""

from typing import Any

import numpy as np

from onlinebayes.engines.streaming.crossed import part_running, running
from onlinebayes.engines.streaming.crossed.approximation import approximations
from onlinebayes.engines.streaming.crossed.engine import TieringEngine, if_sparse
from onlinebayes.engines.streaming.crossed.merger import CrossedMerger, CrossedPartMerger
from onlinebayes.engines.streaming.crossed.part_approximation import (
    TieredPartsApproximation,
)
from onlinebayes.engines.streaming.crossed.stream import CrossedStream
from onlinebayes.engines.streaming.engine import StreamingEngine
from onlinebayes.engines.streaming.parts.engine import PartEngine
from onlinebayes.engines.streaming.static import StaticEngine
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.tier_parts import Reading
from onlinebayes.posterior.tier_rows import Located


class CrossedEngine(TieringEngine, StaticEngine):
    """Of a plain law."""

    dense = StaticEngine
    running = running

    def merger(self) -> CrossedMerger:
        return CrossedMerger(self)

    def _arguments(self, state: CrossedStream) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        layout = state.held.layout
        shape = 1, layout.n_entries
        at = Located.empty(state.gaussian.design, np.empty(shape, np.uint16), np.empty(shape))
        posterior = state.gaussian.arguments(state.learned)
        reading = running.Reading(*self.spec.reading(layout), *posterior, at)
        return (self.spec.family, reading), (reading,)

    @if_sparse
    def _response(self, state: CrossedStream) -> Counts:
        return Counts(state.hyper.dispersion, state.buffer.progress.top)

    @if_sparse
    def _points(self, state: CrossedStream, rows: Floats) -> Floats:
        return StreamingEngine._points(self, state, rows)

    @if_sparse
    def _converge(self, state: CrossedStream) -> Any:
        with one_blas_thread():
            return approximations(state.view(self.spec), state.buffer.progress.top)[0]


class CrossedPartEngine(TieringEngine, PartEngine):
    """Of a law with several predictors."""

    dense = PartEngine
    running = part_running

    def merger(self) -> CrossedPartMerger:
        return CrossedPartMerger(self)

    def _arguments(self, state: CrossedStream) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        layouts = state.held.layouts
        law = part_running.RowLaw.of(self.spec, layouts, *self.moments)
        shared = law, Reading.of(layouts, state.gaussian, state.learned)
        return shared, shared

    @if_sparse
    def _response(self, state: CrossedStream) -> CompoundCounts:
        return CompoundCounts(self.spec.compound, state.buffer.progress.top)

    @if_sparse
    def _points(self, state: CrossedStream, rows: Floats) -> Floats:
        response = self._response(state)
        return response.points(*self._at(state, response, rows))

    @if_sparse
    def _at(self, state: CrossedStream, response: CompoundCounts, rows: Floats) -> Any:
        predictors = [self._predictor(state, j) for j in range(len(response.family.parts))]
        return response.joined(predictors, rows), state.held.layout.offset(rows)

    @if_sparse
    def _converge(self, state: CrossedStream) -> Any:
        with one_blas_thread():
            return TieredPartsApproximation(state.view(self.spec), state.buffer.progress.top)
