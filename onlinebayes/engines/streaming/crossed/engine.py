"""The engine of a static count model, which turns to sparse algebra when it has large terms."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.design.tiering import may_have_tiers, tiered
from onlinebayes.engines.streaming import dead_levels
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.crossed import running
from onlinebayes.engines.streaming.crossed.approximation import TieredApproximation
from onlinebayes.engines.streaming.crossed.checks import check_stream
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.merger import CrossedMerger
from onlinebayes.engines.streaming.crossed.stream import CrossedStream, refitted, tiered_for
from onlinebayes.engines.streaming.engine import RowCalls, StreamingEngine
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.running import growth
from onlinebayes.engines.streaming.static import StaticEngine
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import bound, uncompiled
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.predictor import Predictor


def _if_sparse(method: Callable[..., Any]) -> Any:
    """The method is for a sparse state. For any other, the dense engine's serves."""
    dense = getattr(StaticEngine, method.__name__)

    @functools.wraps(method)
    def chosen(self: Any, state: Any, *others: Any) -> Any:
        return (method if isinstance(state, CrossedStream) else dense)(self, state, *others)

    return chosen


class CrossedEngine(StaticEngine):
    """Its state is a `CrossedStream` while its layout has tiers, and else a `StaticStream`."""

    def merger(self) -> CrossedMerger:
        return CrossedMerger(self)

    def _after(self, state: Any, rows: Floats) -> Any:
        spec = self.spec
        if isinstance(state, CrossedStream):
            arguments: tuple[Any, ...] = *state.arguments(spec), *state.buffer.arguments(), rows
            if running.learn(spec.family, *arguments):
                return state
            held, guess = state.held, state.guess
        elif self._may_outgrow(state):
            held, guess = Held.of(state.memory if state else Memory.start(spec)), None
        else:
            return super()._after(state, rows)
        waiting = np.concatenate([state.buffer.held, rows]) if state else rows
        layout = tiered_for(held.layout, waiting)
        if not (layout.sparse or guess):
            return super()._after(state, rows)
        return refitted(spec, replace(held, layout=layout).grown(spec, waiting), guess)

    def _may_outgrow(self, state: Any) -> bool:
        """Whether a dense model that could have tiers meets levels for which it has no place."""
        levels = self.encoder.levels
        if state is None:
            return may_have_tiers(self.encoder) and not self.spec.family.lower_bound
        limits = state.buffer.limits
        is_full = any(len(each) > limits[slot] for slot, each in levels.items())
        return is_full and state.memory.layout.sparse is not None

    def has_let_rows_go(self, before: Any) -> bool:
        if type(before) is not type(self.state):
            return True
        if isinstance(before, CrossedStream):
            return self.state.held is not before.held
        return super().has_let_rows_go(before)

    def every_row(self) -> Floats | None:
        if not isinstance(state := self.state, CrossedStream):
            return super().every_row()
        is_whole = not state.held.sealed and len(state.held.rows) == state.held.layout.n_seen
        return np.concatenate([state.held.rows, state.buffer.held]) if is_whole else None

    @_if_sparse
    def _check_state(self, state: CrossedStream, encoder: Encoder) -> None:
        check_stream(state, encoder, self.spec.family)

    @_if_sparse
    def _widened(self, state: CrossedStream, encoder: Encoder) -> Any:
        spec = replace(self.spec, encoder=encoder)
        return refitted(spec, state.flushed(self.spec).widened(spec))

    @_if_sparse
    def with_more_slopes(self, state: CrossedStream) -> None:
        return None

    @_if_sparse
    def live_levels(self, state: CrossedStream) -> dict[int, Bools]:
        """None dies while there are sealed sums, which a half-life soon removes."""
        held = state.flushed(self.spec)
        least = 0.0
        if not held.sealed:
            dispersion = state.buffer.progress.dispersion
            least = dead_levels.least_weight(self.spec, held.rows, held.weights, dispersion)
            least = min(least, held.weights.max())
        return {
            slot: np.bincount(held.rows[:, slot].astype(np.intp), held.weights, len(levels))
            >= least
            for slot, levels in self.encoder.levels.items()
        }

    @_if_sparse
    def renumbered(self, state: CrossedStream, renumbering: Renumbering) -> Any:
        held = state.flushed(self.spec)
        rows, survives = renumbering.rows(held.rows)
        layout = tiered(renumbering.layout(held.layout))
        return refitted(
            self.spec, replace(held, layout=layout, rows=rows, weights=held.weights[survives])
        )

    @_if_sparse
    def _fitted(self, state: CrossedStream) -> tuple[Layout, Floats]:
        return state.held.layout, state.held.rows

    @_if_sparse
    def without(self, state: CrossedStream, rows: Floats) -> Any:
        return refitted(self.spec, state.flushed(self.spec).without(self.spec, rows), state.guess)

    @_if_sparse
    def _bind(self, state: CrossedStream, row: Floats) -> RowCalls:
        shared = state.arguments(self.spec)
        learn = bound(running.learn, self.spec.family, *shared, *state.buffer.arguments(), row)
        forecast = bound(running.forecast_row, *shared, state.buffer.progress.record, row)
        return RowCalls(learn, forecast, forecast)

    @_if_sparse
    def _predictor(self, state: CrossedStream) -> Predictor:
        progress = state.buffer.progress
        return state.predictor(uncompiled(growth)(progress, progress.now))

    @_if_sparse
    def _response(self, state: CrossedStream) -> Counts:
        return Counts(state.hyper.dispersion, state.buffer.progress.top)

    @_if_sparse
    def _points(self, state: CrossedStream, rows: Floats) -> Floats:
        return StreamingEngine._points(self, state, rows)

    @_if_sparse
    def _long_points(self, state: CrossedStream, columns: CodedColumns) -> Floats:
        return StreamingEngine._long_points(self, state, columns)

    @_if_sparse
    def _converge(self, state: CrossedStream) -> Approximation:
        return TieredApproximation(state.view(self.spec), state.buffer.progress.top)
