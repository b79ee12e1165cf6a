"""The engines of static count models, which turn to sparse algebra when they have large terms."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.design.tiering import may_have_tiers
from onlinebayes.engines.streaming import dead_levels
from onlinebayes.engines.streaming.crossed.checks import check_stream
from onlinebayes.engines.streaming.crossed.dense_forms import form_of
from onlinebayes.engines.streaming.crossed.held import Held
from onlinebayes.engines.streaming.crossed.stream import CrossedStream, refitted, tiered, tiered_for
from onlinebayes.engines.streaming.engine import RowCalls, StreamingEngine
from onlinebayes.engines.streaming.retraction_checks import check_negative_rows
from onlinebayes.engines.streaming.running import growth
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import bound, uncompiled
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.predictor import Predictor


def if_sparse(method: Callable[..., Any]) -> Any:
    """The method is for a sparse state. For any other, the `dense` engine's serves."""

    @functools.wraps(method)
    def chosen(self: Any, state: Any, *others: Any) -> Any:
        own = method if isinstance(state, CrossedStream) else getattr(self.dense, method.__name__)
        return own(self, state, *others)

    return chosen


class TieringEngine(StreamingEngine):
    """Its state is a `CrossedStream` while it has tiers, and else that of the `dense` engine.

    `running` has the kernels for single rows.
    """

    dense: Any
    running: Any

    @abstractmethod
    def _arguments(self, state: CrossedStream) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The first ones of the kernels `learn` and `forecast_row`."""

    def first_layouts(self) -> list[Layout]:
        return list(Held.start(self.spec).layouts.layouts)

    def _after(self, state: Any, rows: Floats) -> Any:
        spec = self.spec
        if isinstance(state, CrossedStream):
            if self.running.learn(*self._arguments(state)[0], *state.buffer.arguments(), rows):
                return state
            held, guess = state.held, state.guess
        elif self._may_outgrow(state):
            held, guess = self._held_by(state) if state else Held.start(spec), None
        else:
            return self.dense._after(self, state, rows)
        waiting = np.concatenate([state.buffer.held, rows]) if state else rows
        held = replace(held, layouts=tiered_for(spec, held.layouts, waiting))
        if not (held.is_sparse or guess):
            return self.dense._after(self, state, rows)
        held = held.grown(spec, waiting)
        later = refitted(spec, held, guess)
        if isinstance(later, CrossedStream) or held.sealed:
            return later
        return self.dense.with_journal_of(self, later, held.rows)

    def _held_by(self, dense: Any) -> Held:
        """Where there is a journal, the sums that gross counts have pulled are left behind."""
        held = Held.of(dense.memory)
        if (journal := dense.journal) is None:
            return held
        weights = self.spec.weights(journal.held, np.empty(0), held.now)
        parts = [replace(held, rows=journal.held, weights=weights, sealed=())]
        parts += map(Held.of, journal.memories)
        same = {slot: np.arange(count) for slot, count in held.layouts.counts.items()}
        return Held.united(self.spec, held.layouts, parts, [same] * len(parts))

    def _may_outgrow(self, state: Any) -> bool:
        """Whether a dense model that could have tiers meets levels for which it has no place."""
        if state is None:
            return may_have_tiers(self.encoder) and not self.spec.family.lower_bound
        limits = state.buffer.limits
        if all(len(each) <= limits[slot] for slot, each in self.encoder.levels.items()):
            return False
        return form_of(self.spec).layouts(state.memory).layouts[0].sparse is not None

    def has_let_rows_go(self, before: Any) -> bool:
        if type(before) is not type(self.state):
            return True
        if isinstance(before, CrossedStream):
            return self.state.held is not before.held
        return self.dense.has_let_rows_go(self, before)

    def every_row(self) -> Floats | None:
        if not isinstance(state := self.state, CrossedStream):
            return self.dense.every_row(self)
        is_whole = not state.held.sealed and len(state.held.rows) == state.held.layout.n_seen
        return np.concatenate([state.held.rows, state.buffer.held]) if is_whole else None

    def history(self, in_order: bool) -> History:
        if not isinstance(self.state, CrossedStream):
            return self.dense.history(self, in_order)
        found: Any = self.approximation()
        rows = found.fit.rows
        replayed = self.replay if in_order or self.spec.half_life else None
        held = self.n_rows, rows.rows
        return History(*held, weights=rows.weights, replay=replayed, working_fit=found.working_fit)

    @if_sparse
    def _check_state(self, state: CrossedStream, encoder: Encoder) -> None:
        check_stream(state, encoder, self.spec)

    @if_sparse
    def _widened(self, state: CrossedStream, encoder: Encoder) -> Any:
        spec = replace(self.spec, encoder=encoder)
        return refitted(spec, state.held.widened(spec, state.buffer.held))

    @if_sparse
    def with_more_slopes(self, state: CrossedStream) -> Any:
        return refitted(self.spec, state.held.widened(self.spec, state.buffer.held))

    def _with_more_slopes(self, stream: Any) -> Any:
        if (found := self.dense._with_more_slopes(self, stream)) is not None:
            return found
        return refitted(self.spec, Held.of(stream.memory).widened(self.spec, stream.buffer.held))

    @if_sparse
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

    @if_sparse
    def renumbered(self, state: CrossedStream, renumbering: Renumbering) -> Any:
        held = state.flushed(self.spec)
        rows, survives = renumbering.rows(held.rows)
        layouts = replace(
            held.layouts, layouts=tuple(map(renumbering.layout, held.layouts.layouts))
        )
        held = replace(held, layouts=tiered(self.spec, layouts))
        return refitted(self.spec, replace(held, rows=rows, weights=held.weights[survives]))

    @if_sparse
    def _fitted(self, state: CrossedStream) -> tuple[Layout, Floats]:
        return state.held.layout, state.held.rows

    @if_sparse
    def without(self, state: CrossedStream, rows: Floats) -> Any:
        before = state.flushed(self.spec)
        held = before.without(self.spec, rows)
        later = refitted(self.spec, held, state.guess)
        if (held.weights < 0).sum() > (before.weights < 0).sum():
            summed = held.rows[held.weights < 0]
            check_negative_rows(*(self.forecast_by(each)(summed) for each in (state, later)))
        return later

    @if_sparse
    def _bind(self, state: CrossedStream, row: Floats) -> RowCalls:
        to_learn, to_forecast = self._arguments(state)
        learn = bound(self.running.learn, *to_learn, *state.buffer.arguments(), row)
        forecast = bound(self.running.forecast_row, *to_forecast, state.buffer.progress.record, row)
        return RowCalls(learn, forecast, forecast)

    @if_sparse
    def _predictor(self, state: CrossedStream, part: int = 0) -> Predictor:
        progress = state.buffer.progress
        return state.predictor(part, uncompiled(growth)(progress, progress.now))

    @if_sparse
    def _long_points(self, state: CrossedStream, columns: CodedColumns) -> Floats:
        return StreamingEngine._long_points(self, state, columns)
