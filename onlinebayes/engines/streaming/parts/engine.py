"""The engine of a streamed count model whose law has several linear predictors."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.streaming.dead_levels import LIVE_HALF_LIVES
from onlinebayes.engines.streaming.engine import RowCalls
from onlinebayes.engines.streaming.journal.engine import JournalingEngine
from onlinebayes.engines.streaming.journal.zeros import Zeros
from onlinebayes.engines.streaming.parts import dead_levels, retraction, running, stream
from onlinebayes.engines.streaming.parts.approximation import PartApproximation
from onlinebayes.engines.streaming.parts.checks import check_stream
from onlinebayes.engines.streaming.parts.fit import converge
from onlinebayes.engines.streaming.parts.memory import PartMemory
from onlinebayes.engines.streaming.parts.merger import PartMerger
from onlinebayes.engines.streaming.parts.priors import check_part_names
from onlinebayes.engines.streaming.parts.refit import refit
from onlinebayes.engines.streaming.parts.row_laws import CompoundEngine
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.engines.streaming.running import growth
from onlinebayes.families.compound.family import INFLATED
from onlinebayes.families.compound.law import CompoundLaw
from onlinebayes.families.compound.taylor import LOG_KAPPA, ZERO
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.jit import bound, uncompiled
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.forecaster import Forecaster
from onlinebayes.posterior.gaussian import Gaussian, overflowed
from onlinebayes.posterior.normal import GaussianPredictor
from onlinebayes.posterior.part_predictors import GaussianPartsAtRows, marginal
from onlinebayes.posterior.predictor import Part

_FEW_ZEROS = 0.25  # of the rows: a burst of false ones may be most of so few


class PartEngine(CompoundEngine, JournalingEngine):
    """Its state is a `PartStream`."""

    stream_type = PartStream
    merger_type = PartMerger
    freezes_kappa = True
    spec: PartSpec

    def __init__(self, recipe: Recipe, spec: PartSpec) -> None:
        super().__init__(recipe, spec)
        self.remembers = LIVE_HALF_LIVES * (spec.half_life or 0.0)
        self.has_zero_part = ZERO in spec.compound.parts
        self.explains_zeros = self.has_zero_part or "censored" in spec.encoder.extras

    def history(self, in_order: bool) -> History:
        found: Any = self.approximation()
        live = found.found.likelihood
        replayed = self.replay if in_order or self.spec.half_life else None
        held = self.n_rows, live.rows
        return History(*held, weights=live.weights, replay=replayed, working_fit=found.working_fit)

    def layouts(self, memory: PartMemory) -> tuple[Layout, ...]:
        return memory.layouts.layouts

    def with_layouts(self, memory: PartMemory, layouts: tuple[Layout, ...]) -> PartMemory:
        return replace(memory, layouts=replace(memory.layouts, layouts=layouts))

    def total_weight(self, memory: Any) -> float:
        return float(memory.weights.sum() + memory.frozen.gram[0, 0])

    def refitted(self, memory: PartMemory | None, rows: Floats) -> PartMemory:
        return refit(self.spec, memory or PartMemory.start(self.spec), rows, surprised=True)

    def subtracted(
        self,
        state: PartStream,
        rows: Floats,
        share: float = 1.0,
        zeros: Zeros | None = None,
        positions: Ints | None = None,
    ) -> PartStream:
        return retraction.without(self.spec, state, rows, share, zeros, positions)

    def has_frail_parts(self, stream: PartStream) -> bool:
        parts = self.spec.compound.parts
        if ZERO not in parts:
            return False
        has_kappa_terms = LOG_KAPPA in parts and not self.spec.compound.shared_kappa
        if self.spec.compound.zeros == INFLATED and has_kappa_terms:
            return True  # each can stand in for the other, so both move far
        logits = self._predictor(stream, parts.index(ZERO)).at(stream.memory.rows).moments()[0]
        chances = (1 + np.tanh(logits / 2)) / 2
        return bool(np.average(chances, weights=stream.memory.weights) < _FEW_ZEROS)

    def live_levels(self, state: PartStream) -> dict[int, Bools]:
        return dead_levels.live_levels(self.spec, state)

    def _renumbered(self, state: PartStream, renumbering: Renumbering) -> PartStream:
        return dead_levels.renumbered(self.spec, state, renumbering)

    def _check_state(self, state: PartStream, encoder: Encoder) -> None:
        check_stream(state, encoder, self.spec.compound)

    def _absorb(self, state: PartStream | None, rows: Floats) -> PartStream:
        return stream.absorb(self.spec, state, rows)

    def _check_prior(self, found: Any) -> None:
        check_part_names(self.spec.compound, self.prior, found.bases)

    def _bind(self, state: PartStream, row: Floats) -> RowCalls:
        shared = state.arguments(self.spec)
        learn = bound(running.learn, *shared, *state.buffer.arguments(), row)
        forecast = bound(
            running.forecast_row, *shared, state.buffer.progress.record, row, *self.moments
        )
        return RowCalls(learn, forecast, forecast)

    def _converge(self, state: PartStream) -> Any:
        with one_blas_thread():
            memory = state.flushed(self.spec)
            found = converge(memory.likelihood(self.spec), memory.posterior, memory.sds)
            return PartApproximation(found, state.buffer.progress.top)

    def _other_parts(self, found: Any) -> dict[str, Part]:
        return found.other_parts()

    # Forecasts, from the Gaussian as the rank-one updates have left it.

    def _joint(self, state: PartStream) -> Gaussian:
        """To forget, theta's covariance is inflated."""
        current = state.current
        progress = state.buffer.progress
        if overflowed(current.dense):
            current = state.memory.posterior or current
        inflation = uncompiled(growth)(progress, progress.now)
        dense = np.vstack([inflation * current.cov, current.mean])
        return replace(current, dense=dense)

    def _response(self, state: PartStream) -> Any:
        return CompoundCounts(self.spec.compound, state.buffer.progress.top, self._joint(state))

    def _predictor(self, state: PartStream, j: int = 0) -> GaussianPredictor:
        layouts = state.memory.layouts
        with one_blas_thread():
            own = marginal(self._joint(state), layouts.columns[j], layouts.effects[j])
        return GaussianPredictor(layouts.layouts[j], own)

    def forecaster(self) -> Forecaster:
        state = self.require_rows()
        others = [self._predictor(state, j) for j in range(1, len(self.spec.compound.parts))]
        return replace(super().forecaster(), other_parts=others)

    def _points(self, state: PartStream, rows: Floats) -> Floats:
        if len(rows) == 1 and state.buffer.knows(rows):  # as for a new group
            record = state.buffer.progress.record
            arguments: Any = *state.arguments(self.spec), record, rows, *self.moments
            if math.isfinite(point := running.forecast_row(*arguments)[0]):
                return np.array([point])
        with one_blas_thread():
            response = self._response(state)
            return response.points(*self._at(state, response, rows))

    def law_at(self, state: PartStream, rows: Floats, reverting: bool = True) -> CompoundLaw:
        response = self._response(state)
        with one_blas_thread():
            return response.law(*self._at(state, response, rows), self.stream)

    def _at(
        self, state: PartStream, response: Any, rows: Floats
    ) -> tuple[GaussianPartsAtRows, Floats]:
        """The predictors at the rows, and the mean's offsets."""
        layouts = state.memory.layouts
        at_rows = GaussianPartsAtRows.of(layouts, response.joint, response.family.constants, rows)
        return at_rows, layouts.layouts[0].offset(rows)
