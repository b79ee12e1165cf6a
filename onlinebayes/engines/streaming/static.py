"""The engine of a count model with no `drift()`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.streaming import dead_levels, new_slopes, retraction, running, stream
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.checks import check_stream
from onlinebayes.engines.streaming.engine import RowCalls
from onlinebayes.engines.streaming.journal.engine import JournalingEngine
from onlinebayes.engines.streaming.journal.zeros import Zeros
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.merger import SiteMerger
from onlinebayes.engines.streaming.refit import refit
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.jit import bound, uncompiled
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.gaussian import overflowed
from onlinebayes.posterior.normal import GaussianPredictor
from onlinebayes.posterior.predictor import Predictor


class StaticEngine(JournalingEngine):
    """Its state is a `StaticStream`."""

    stream_type = StaticStream
    merger_type = SiteMerger

    def __init__(self, recipe: Recipe, spec: Spec) -> None:
        super().__init__(recipe, spec)
        self.remembers = dead_levels.LIVE_HALF_LIVES * (spec.half_life or 0.0)
        self.postpones = not (spec.half_life or spec.family.lower_bound)

    def first_layouts(self) -> list[Layout]:
        return [self.spec.first_layout()]

    def history(self, in_order: bool) -> History:
        live = self.approximation().live
        assert live is not None
        replayed = self.replay if in_order or self.spec.half_life else None
        return History(
            self.n_rows,
            live.rows,
            weights=live.weights,
            replay=replayed,
            working_fit=self.approximation().working_fit,
        )

    def tree(self) -> dict[str, Any]:
        return super().tree() | {"state": self.state and self.state.for_file()}

    def restore(self, tree: Mapping[str, Any]) -> None:
        super().restore(tree)
        self.state = self.state and self.state.from_file()

    def _check_state(self, state: StaticStream, encoder: Encoder) -> None:
        check_stream(state, encoder, self.spec.family)

    def _absorb(self, state: StaticStream | None, rows: Floats) -> StaticStream:
        return stream.absorb(self.spec, state, rows)

    def layouts(self, memory: Memory) -> tuple[Layout, ...]:
        return (memory.layout,)

    def with_layouts(self, memory: Memory, layouts: tuple[Layout, ...]) -> Memory:
        return replace(memory, layout=layouts[0])

    def total_weight(self, memory: Any) -> float:
        return float(memory.weights.sum() + memory.frozen.plain_sums().gram[0, 0])

    def refitted(self, memory: Memory | None, rows: Floats) -> Memory:
        memory = memory or Memory.start(self.spec)
        return refit(self.spec, memory, memory.posterior, rows, surprised=True)

    def live_levels(self, state: StaticStream) -> dict[int, Bools]:
        return dead_levels.live_levels(self.spec, state)

    def _renumbered(self, state: StaticStream, renumbering: Renumbering) -> StaticStream:
        return dead_levels.renumbered(self.spec, state, renumbering)

    def subtracted(
        self,
        state: StaticStream,
        rows: Floats,
        share: float = 1.0,
        zeros: Zeros | None = None,
        positions: Ints | None = None,
    ) -> StaticStream:
        return retraction.without(self.spec, state, rows, share, positions)

    def _with_more_slopes(self, state: StaticStream) -> StaticStream | None:
        return new_slopes.with_more_slopes(self.spec, state)

    def _bind(self, state: StaticStream, row: Floats) -> RowCalls:
        shared = state.arguments(self.spec)
        learn = bound(running.learn, self.spec.family, *shared, *state.buffer.arguments(), row)
        known = bound(running.forecast_row, *shared, state.buffer.progress.record, row)

        def any_level() -> tuple[float, float, float]:
            if state.buffer.knows(row):
                return known()
            found = self._response(state).tempered(self._predictor(state), row)
            return found.point.item(), found.centre.item(), found.variance.item()

        forecast = any_level if state.buffer.progress.n_deferred else known
        return RowCalls(learn, forecast, forecast)

    def _predictor(self, state: StaticStream) -> Predictor:
        if overflowed(state.current.dense):
            return self._converged_predictor()
        progress = state.buffer.progress
        inflation = uncompiled(running.growth)(progress, progress.now)
        layout = state.memory.layout
        current = state.current
        if layout.absorbed >= 0:  # the places kept for new levels do not forecast unseen ones
            current = current.with_groups(len(self.encoder.levels[layout.absorbed]))
        return GaussianPredictor(layout, current, inflation)

    def _response(self, state: StaticStream) -> Counts:
        return Counts(state.memory.hyper.dispersion, state.buffer.progress.top)

    def _points(self, state: StaticStream, rows: Floats) -> Floats:
        if len(rows) != 1 or not state.buffer.knows(rows):
            return super()._points(state, rows)
        slot = state.memory.layout.absorbed
        if slot >= 0 and rows[0, slot] >= len(self.encoder.levels[slot]):
            rows = rows.copy()
            rows[0, slot] = len(state.current.groups)  # past the places kept for new levels
        arguments: Any = *state.arguments(self.spec), state.buffer.progress.record, rows
        return np.array(running.forecast_row(*arguments)[:1])

    def _long_points(self, state: StaticStream, columns: CodedColumns) -> Floats:
        return self._response(state).points(self._predictor(state), columns)

    def _converge(self, state: StaticStream) -> Approximation:
        fit = state.view(self.spec)
        top = state.buffer.progress.top
        return Approximation(
            fit.solver, fit.solution, fit.converged, top, fit.likelihood, widens=True
        )
