"""The half of the quantile engine that keeps forecasts current while rows come one by one."""

import contextlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.quantile.catching_up import MOST_GROWTH
from onlinebayes.engines.quantile.engine import QuantileEngine, positions_of
from onlinebayes.engines.quantile.tracking import drift_of
from onlinebayes.engines.quantile.weighting import times_of
from onlinebayes.engines.screening.fence import encloses
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.forecaster import Forecaster

_HALF_LIVES_COUNTED = 3  # the rows of so many hold as much information as all, by their weights


class ServingEngine(QuantileEngine):
    def take_coded(self, row: Floats) -> None:
        """Learn one row whose levels are all known. `row` may be overwritten afterwards."""
        state = self.state
        stream = state.stream
        if not encloses(self.fence(), row, stream.latest):
            self.atomically(self.judge, None, row.copy())
        elif stream.rows.held < self._least_bound and (later := self.keeper.with_row(stream, row)):
            self.state = ChainState(state.n_rows + 1, later, state.ensemble, state.marks)
        else:
            self.state = self.absorbed(state, row.copy())

    def predict_row(self, x: dict[Any, Any]) -> Any:
        """Plain floats; None unless `x` is an ordinary row."""
        is_current = not (self.settings.drifts or self._is_past(self._due))
        forecaster = self._forecaster if is_current else self.forecaster()
        return forecaster.response.predict_row(forecaster, x)

    def renew_forecasts(self) -> None:
        """Once the model has forecast, do now any work that the next forecast would wait for."""
        ensemble = self.state and self.state.ensemble
        if ensemble and self._is_past(self._due) and ensemble.can_forecast:
            with contextlib.suppress(DataError):  # the row is learned; a forecast will say why not
                _ = self.forecaster().means

    def forecaster(self) -> Forecaster:
        if self._is_past(self._due):
            with one_blas_thread():
                self._catch_up()
        forecaster = super().forecaster()
        if self.settings.drifts:
            self._track(forecaster)
        return forecaster

    def _forecast_from(self, sample: Sample) -> None:
        super()._forecast_from(sample)
        self._tracked = sample.bases[0].layout.n_seen, sample.state.trackers

    def _track(self, forecaster: Forecaster) -> None:
        """Move the drift by the rows that have come since it last moved."""
        n_rows, trackers = self._tracked
        if n_rows == self.state.n_rows:
            return
        held = self.state.stream.rows
        rows = held.latest(held.seen - n_rows)
        if (slot := self.encoder.extra_slot("sampling_weights")) is not None:
            rows = rows[rows[:, slot] > 0]
        times = times_of(self.encoder, rows)
        responses = rows[:, self.encoder.response_slot()]
        fitted = forecaster.means.at_rows(rows.copy()).T.copy()
        trackers = [
            each.after(tau, own, responses - own, times)
            for each, tau, own in zip(trackers, self.settings.taus, fitted, strict=True)
        ]
        drift = drift_of(trackers, self.encoder.extra_slot("time"))
        forecaster.response = replace(forecaster.response, drift=drift)
        self._tracked = held.seen, trackers

    def _catch_up(self) -> None:
        """Renew the forecasts by a Newton step, if one will do. It is a function of the state."""
        state = self.require_rows()
        ensemble = state.ensemble
        if not (ensemble and ensemble.can_forecast and self._may_step(ensemble)):
            return
        fitted = ensemble.snapshot.n_rows
        stride = math.floor(self.options.refresh * fitted) + 1
        count = (state.n_rows - fitted) // stride * stride
        if not count:
            return
        bases = ensemble.snapshot.bases(self.encoder)
        sample = Sample.of(bases, ensemble.run.state, ensemble.draws())
        centres = positions_of(sample).mean(axis=0)
        rows = state.stream.rows.latest(state.n_rows - fitted)[:count]
        means = sample.state.steps.taken(bases[0], np.array(self.labels), centres[:, :-1], rows)
        if means is not None:
            centres[:, :-1] = means
            self._forecast_from(sample._replace(draws=centres.reshape(1, 1, -1)))
            self._due = fitted + count + stride - 1, math.inf

    def _may_step(self, ensemble: Ensemble) -> bool:
        """Whether every row since its fit is held, and has the same columns."""
        state = self.state
        snapshot = ensemble.snapshot
        then = snapshot.layouts[0]
        now = state.stream.layouts[0]
        return bool(
            ensemble.run.state.steps
            and self.options.refresh
            and not self.options.window
            and not self._skipped
            and state.stream.rows.dropped_until <= snapshot.n_rows
            and state.n_rows <= MOST_GROWTH * snapshot.n_rows
            and (then.terms, then.counts) == (now.terms, now.counts)
        )

    def _lag(self, ensemble: Ensemble) -> tuple[float, float]:
        """With a half-life, the window is far longer than the rows that count."""
        rows, latest = super()._lag(ensemble)
        if not (half_life := self.settings.half_life):
            return rows, latest
        snapshot = ensemble.snapshot
        lag = self.options.refresh * _HALF_LIVES_COUNTED * half_life
        if self.keeper.timed:
            return rows, min(latest, snapshot.latest + lag)
        return min(rows, snapshot.n_rows + lag), latest
