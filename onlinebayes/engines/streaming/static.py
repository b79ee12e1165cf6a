"""The engine of a count model with no `drift()`."""

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.streaming import running, stream
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.checks import check_stream
from onlinebayes.engines.streaming.engine import RowCalls, StreamingEngine
from onlinebayes.engines.streaming.merger import SiteMerger
from onlinebayes.engines.streaming.stream import CountStream
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import bound, uncompiled
from onlinebayes.posterior.counts import Counts
from onlinebayes.posterior.normal import GaussianPredictor


class StaticEngine(StreamingEngine):
    """Its state is a `CountStream`."""

    eliminates = True

    def merger(self) -> SiteMerger:
        return SiteMerger(self)

    def _check_state(self, state: CountStream, encoder: Encoder) -> None:
        check_stream(state, encoder)

    def _after(self, state: CountStream | None, rows: Floats) -> CountStream:
        return stream.absorb(self.spec, state, rows)

    def _bind(self, state: CountStream, row: Floats) -> RowCalls:
        shared = state.arguments(self.spec)
        learn = bound(running.learn, self.spec.family, *shared, state.waiting, row)
        known = bound(running.forecast_row, *shared, row)

        def any_level() -> tuple[float, float, float]:
            if state.knows(row):
                return known()
            found = self._response(state).tempered(self._predictor(state), row)
            return found.point.item(), found.centre.item(), found.variance.item()

        forecast = any_level if state.dials[running.PUT_OFF] else known
        return RowCalls(learn, forecast, forecast)

    def _predictor(self, state: CountStream) -> GaussianPredictor:
        inflation = uncompiled(running.inflation)(state.dials)
        return GaussianPredictor(state.memory.layout, state.current, inflation)

    def _response(self, state: CountStream) -> Counts:
        return Counts(state.memory.tuning.kappa, state.dials[running.TOP])

    def _points(self, state: CountStream, rows: Floats) -> Floats:
        if len(rows) == 1 and state.knows(rows):  # as for a new group
            return np.array(running.forecast_row(*state.arguments(self.spec), rows)[:1])
        return super()._points(state, rows)

    def _converge(self, state: CountStream) -> Approximation:
        fit = state.view(self.spec)
        top = float(state.dials[running.TOP])
        return Approximation(fit.solver, fit.solution, fit.converged, top)
