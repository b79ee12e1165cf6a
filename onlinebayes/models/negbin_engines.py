"""The count model's two engines behind one face: for formulas without `drift()`, and with it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.streaming import running, stream
from onlinebayes.engines.streaming.drift import running as drift_running
from onlinebayes.engines.streaming.drift import stream as drift_stream
from onlinebayes.engines.streaming.drift.forecast import DriftAtRows
from onlinebayes.engines.streaming.drift.report import DriftReport
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.forecast import WIDEST_LAW, AtRows
from onlinebayes.engines.streaming.report import Report
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.streaming.stream import CountStream
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.jit import bound


class RowCalls(NamedTuple):
    """Kernels bound to a state and to the buffer of one coded row.

    `learn` changes nothing and returns False if a refit is due. `forecast` gives the point
    forecast, and eta's mean and variance; `steady` is the same without the reverting drifts.
    """

    learn: Callable[[], bool]
    forecast: Callable[[], tuple[float, float, float]]
    steady: Callable[[], tuple[float, float, float]]


class Static:
    absorb = staticmethod(stream.absorb)

    def bind(self, spec: Spec, state: CountStream, row: Floats) -> RowCalls:
        shared = state.arguments(spec)
        learn = bound(running.learn, spec.family, *shared, state.waiting, row)
        known = bound(running.forecast_row, *shared, row)

        def any_level() -> tuple[float, float, float]:
            if state.knows(row):
                return known()
            at_row = AtRows.build(spec, state.memory.layout, state.current, row.copy())
            point, m, v = np.concatenate(at_row.forecasts(state.dials)).tolist()
            return point, m, v

        forecast = any_level if state.dials[running.PUT_OFF] else known
        return RowCalls(learn, forecast, forecast)

    def kappa(self, state: CountStream) -> Grid:
        return state.memory.tuning.kappa

    def report(self, spec: Spec, state: CountStream) -> Report:
        return Report(state.view(spec))

    def points(self, spec: Spec, state: CountStream, rows: Floats) -> Floats:
        if len(rows) == 1 and state.knows(rows):  # as for a new group
            return np.array(running.forecast_row(*state.arguments(spec), rows)[:1])
        at_rows = AtRows.build(spec, state.memory.layout, state.current, rows)
        return at_rows.forecasts(state.dials)[0]

    def law(
        self,
        spec: Spec,
        state: CountStream,
        rows: Floats,
        rng: np.random.Generator,
        reverting: bool,
    ) -> CountLaw:
        at_rows = AtRows.build(spec, state.memory.layout, state.current, rows)
        return at_rows.law(state.dials, self.kappa(state), rng)


class Drifting:
    absorb = staticmethod(drift_stream.absorb)

    def bind(self, spec: Spec, state: DriftStream, row: Floats) -> RowCalls:
        shared = state.arguments(spec)
        learn = bound(drift_running.learn, spec.family, *shared, state.recent, row)
        out = np.empty((4, 1))
        steady = bound(drift_running.forecast, *state.arguments(spec, False), out, row)
        return RowCalls(learn, bound(drift_running.forecast, *shared, out, row), steady)

    def kappa(self, state: DriftStream) -> Grid:
        return state.estimate.tuning.kappa

    def report(self, spec: Spec, state: DriftStream) -> Report:
        return DriftReport(spec, state)

    def points(self, spec: Spec, state: DriftStream, rows: Floats) -> Floats:
        return DriftAtRows.build(spec, state, rows).forecasts()[0]

    def law(
        self,
        spec: Spec,
        state: DriftStream,
        rows: Floats,
        rng: np.random.Generator,
        reverting: bool,
    ) -> CountLaw:
        return DriftAtRows.build(spec, state, rows, reverting).law(self.kappa(state), rng)


def lone_law(m: float, v: float, kappa: Grid, seed: Any) -> CountLaw:
    """The law of one row, whose draws need no joint posterior."""
    v, atoms = min(v, WIDEST_LAW), np.exp(kappa.logs)

    def simulate(rng: np.random.Generator, size: int) -> tuple[Floats, Floats]:
        return rng.normal(m, v**0.5, (size, 1)), rng.choice(atoms, size, p=kappa.probabilities)

    return CountLaw(np.array([m]), np.array([v]), atoms, kappa.probabilities, simulate, rng=seed)
