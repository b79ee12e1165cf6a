"""The half of the quantile engine that keeps forecasts current while rows come one by one."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.runner import DUE_NOW
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.quantile.bounded.thinning import Pilot
from onlinebayes.engines.quantile.engine import QuantileEngine, positions_of
from onlinebayes.engines.quantile.row_path import RowPath
from onlinebayes.engines.quantile.tracking import drift_of
from onlinebayes.engines.quantile.weighting import times_of
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.forecaster import Forecaster

_HALF_LIVES_COUNTED = 3  # the rows of so many hold as much information as all, by their weights


class ServingEngine(QuantileEngine):
    @property
    def due(self) -> tuple[float, float]:
        """The row count and the time past which forecasts are renewed."""
        return self._due

    def row_path(self) -> RowPath:
        """For the present state. It stops short of the row that would outdate the forecasts."""
        stream = self.state.stream
        most = self._most_rows(stream) if self.max_rows == "auto" else self._least_bound
        room = min(self.keeper.room(stream), most - stream.rows.held)
        if self._is_past(self._due):
            return RowPath(self, 0 if self._has_forecast() else room, math.inf, None)
        last_row, until = self._due
        forecaster = self._forecaster if self.screen.first is None else None
        return RowPath(self, min(room, math.floor(last_row) - self.n_rows), until, forecaster)

    def renew_forecasts(self) -> None:
        """Once the model has forecast, do now any work that the next forecast would wait for."""
        if self._is_past(self._due) and self._has_forecast():
            with contextlib.suppress(DataError):  # the row is learned; a forecast will say why not
                forecaster = self.forecaster()
                if forecaster.bases[0].layout.groupings:  # their table may be long in the making
                    _ = forecaster.means

    def _has_forecast(self) -> bool:
        return bool(self.state and self.state.ensemble and self.state.ensemble.can_forecast)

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
        """Renew the forecasts by a Newton step, if one will do."""
        if not (self._has_forecast() and self.state.ensemble.run.state.steps):
            return
        is_due = self._is_past(self._last_served(self.state.ensemble))
        if found := self._stepped(self.state, is_due):
            self.state, sample = found
            self._forecast_from(sample)
            self._due = self._last_served(self.state.ensemble)

    def _last_served(self, ensemble: Ensemble) -> tuple[float, float]:
        """The row count and the time up to which its latest step may serve."""
        steps = ensemble.run.state.steps
        if not steps.n_rows:
            return self._lag(ensemble)
        (_, window, refresh) = self.options
        latest = steps.latest + refresh * window if window and self.keeper.timed else math.inf
        return ensemble.snapshot.n_rows + steps.n_rows + refresh * steps.size, latest

    def _before_thinning(self, state: ChainState) -> tuple[ChainState, Pilot]:
        """While it only forecasts, a step stands for the fit, and goes on without the rows."""
        ensemble = state.ensemble
        if ensemble and ensemble.refreshed and not ensemble.run.shown and ensemble.run.state.steps:
            layout = state.stream.layouts[0]
            is_alike = layout.same_columns(ensemble.snapshot.layouts[0])
            if is_alike and (found := self._stepped(state, True)):
                state, sample = found
                self._due = DUE_NOW
                step = np.array(self.labels), positions_of(sample)[0], sample.state.steps
                return state, Pilot.of_step(sample.bases[0], layout, *step)
        return super()._before_thinning(state)

    def _stepped(self, state: ChainState, sums_rest: bool) -> tuple[ChainState, Sample] | None:
        """The step from the rows summed so far, or from all, as one draw; or None, to refit."""
        ensemble = state.ensemble
        assert ensemble is not None
        run = ensemble.run
        steps = run.state.steps
        if not (self._may_step(state) if sums_rest else steps.n_rows):
            return None
        snapshot = ensemble.snapshot
        bases = snapshot.bases(self.encoder)
        positions = positions_of(Sample.of(bases, run.state, ensemble.draws())).mean(axis=0)
        taus = np.array(self.labels)
        if sums_rest:
            fit = bases[0], taus, positions[:, :-1]
            n_new = state.n_rows - snapshot.n_rows
            window = self._window(state.stream)
            if window is None or len(window) == snapshot.size + n_new:
                steps = steps.after(*fit, state.stream.rows.latest(n_new - steps.n_rows))
            elif not (steps := steps.over(*fit, window)):
                return None
            steps = steps._replace(n_rows=n_new, latest=state.stream.latest)
            run = replace(run, state=replace(run.state, steps=steps))
            state = state._replace(ensemble=replace(ensemble, run=run))
        if (moves := steps.moves(taus, snapshot.size)) is None:
            return None
        positions[:, :-1] += moves
        return state, Sample(bases, run.state, positions.reshape(1, 1, -1), None)

    def _window(self, stream: Stream) -> Floats | None:
        """The rows in it, if there is one. Counting them off is quicker than settling."""
        if not (window := self.options.window):
            return None
        if self.keeper.timed:
            return self.keeper.settled(stream).rows.values
        return stream.rows.latest(min(int(window), stream.rows.held))

    def _may_step(self, state: ChainState) -> bool:
        """Whether every row that counts is summed or held, and has the same columns."""
        assert state.ensemble is not None
        snapshot = state.ensemble.snapshot
        summed = snapshot.n_rows + state.ensemble.run.state.steps.n_rows
        then = snapshot.layouts[0]
        now = state.stream.layouts[0]
        return bool(
            self.options.refresh
            and not self._skipped
            and (self.options.window or state.stream.rows.dropped_until <= summed)
            and (then.terms, then.counts) == (now.terms, now.counts)
            and not self._is_renumbered(state.ensemble)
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
