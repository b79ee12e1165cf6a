"""The count model's two engines behind one face: for formulas without `drift()`, and with it."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from onlinebayes.inference.negbin import running, stream
from onlinebayes.inference.negbin.drift import running as drift_running
from onlinebayes.inference.negbin.drift import stream as drift_stream
from onlinebayes.inference.negbin.drift.forecast import DriftAtRows
from onlinebayes.inference.negbin.drift.report import DriftReport
from onlinebayes.inference.negbin.drift.stream import DriftStream
from onlinebayes.inference.negbin.forecast import AtRows
from onlinebayes.inference.negbin.law import CountLaw
from onlinebayes.inference.negbin.report import Report
from onlinebayes.inference.negbin.rows import Spec
from onlinebayes.inference.negbin.stream import CountStream
from onlinebayes.numerics.arrays import Floats

Learn = Callable[[], bool]
"""Learns the bound row; or changes nothing and returns False, if a refit is due."""

Forecast = Callable[[], tuple[float, float, float]]
"""The bound row's point forecast, and its eta's mean and variance."""


class Static:
    absorb = staticmethod(stream.absorb)

    def bind(self, spec: Spec, state: CountStream, row: Floats) -> tuple[Learn, Forecast]:
        shared = state.arguments(spec)
        learn = _bound(running.learn, *shared, state.waiting, row)
        return learn, _bound(running.forecast_row, *shared, row)

    def report(self, spec: Spec, state: CountStream) -> Report:
        return Report(state.view(spec))

    def points(self, spec: Spec, state: CountStream, rows: Floats) -> Floats:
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
        return at_rows.law(state.dials, state.memory.tuning.kappa, rng)


class Drifting:
    absorb = staticmethod(drift_stream.absorb)

    def bind(self, spec: Spec, state: DriftStream, row: Floats) -> tuple[Learn, Forecast]:
        shared = state.arguments(spec)
        learn = _bound(drift_running.learn, *shared, state.recent, row)
        return learn, _bound(drift_running.forecast, *shared, np.empty((4, 1)), row)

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
        return DriftAtRows.build(spec, state, rows, reverting).law(state.estimate.tuning.kappa, rng)


def _bound(kernel: Any, *arguments: np.ndarray) -> Callable[[], Any]:
    """A call that skips Numba's dispatch on types."""
    return functools.partial(kernel.compile(tuple(map(numba.typeof, arguments))), *arguments)
