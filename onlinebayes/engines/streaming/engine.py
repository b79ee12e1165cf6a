"""What the static and the drifting count engines share: the path of one row, and the posterior."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import check_names
from onlinebayes.design.rows import RowReader
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening import fence as fences
from onlinebayes.engines.screening.gate import Forecast, Gate, next_doubling
from onlinebayes.engines.screening.review import Evidence
from onlinebayes.engines.screening.rules import Clock
from onlinebayes.engines.screening.screen import Believed
from onlinebayes.engines.shifts import SHIFT_WARNING
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.knot_lag import KnotLag
from onlinebayes.engines.streaming.postponing import PostponingEngine
from onlinebayes.engines.streaming.replay import replay
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import warn
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.counts import BEFORE_ANY_ROW, WIDEST_LAW, Counts
from onlinebayes.posterior.forecaster import Forecaster
from onlinebayes.posterior.posterior import Posterior
from onlinebayes.posterior.predictor import Part, Predictor
from onlinebayes.posterior.tables import Prior

_LONG_GAP = 2.0  # times the usual time between refits: the rows after it may change the scales
_FARTHEST_UPDATE = 1000  # ranges of a column: a row further out would ruin a rank-one update
_ONE_FLOAT = np.zeros(1)


class RowCalls(NamedTuple):
    """Kernels bound to a state and to the buffer of one coded row.

    `learn` changes nothing and returns False if a refit is due. `forecast` gives the point
    forecast, and eta's tempered mean and variance; `steady` is the same without reverting drifts.
    """

    learn: Callable[[], bool]
    forecast: Callable[[], tuple[float, float, float]]
    steady: Callable[[], tuple[float, float, float]]


@dataclass(frozen=True, slots=True)
class RowPath:
    """All that one row dict needs. It holds for as long as the engine's `state` is this one."""

    state: Any
    row: Floats
    read: RowReader
    read_features: RowReader
    learn: Callable[[], bool]
    forecast: Callable[[], tuple[float, float, float]]
    steady: Callable[[], tuple[float, float, float]]
    cells: memoryview  # of `row`, which a reader fills sooner than it does an array


class StreamingEngine(PostponingEngine):
    """Online variational Bayes: rank-one updates between refits, in bounded memory."""

    def __init__(self, recipe: Recipe, spec: Spec) -> None:
        super().__init__(recipe, spec.encoder)
        self.spec = spec
        self._path: RowPath | None = None
        self._lag: KnotLag | None = None
        self._latest: tuple[int, Approximation] | None = None
        self._posterior: Posterior | None = None

    @abstractmethod
    def _after(self, state: Any, rows: Floats) -> Any:
        """As `absorbed`."""

    @abstractmethod
    def _bind(self, state: Any, row: Floats) -> RowCalls: ...

    @abstractmethod
    def _predictor(self, state: Any) -> Predictor:
        """As the rank-one updates have left it."""

    @abstractmethod
    def _response(self, state: Any) -> Counts:
        """As of the last refit."""

    @abstractmethod
    def _converge(self, state: Any) -> Approximation:
        """The fit to every row. The state is left as it is."""

    @abstractmethod
    def _fitted(self, state: Any) -> tuple[Layout, Floats]:
        """The last refit's layout; and its live rows, if forecasts of them are fitted values."""

    def update(
        self, batch: Any, metadata: Any = None, formulas: Sequence[str] | None = None
    ) -> None:
        if metadata is None and formulas is None and type(batch) is dict:
            with self.lock:
                path = self._path
                if path is None or path.state is not self.state_or_backlog:
                    path = self.row_path()
                if path and path.read(batch, path.cells) and path.learn():
                    return
        self.atomically(self._take, metadata, batch, formulas)

    def row_path(self) -> RowPath | None:
        """The quick way for one ordinary row, once there are rows. Hold the lock."""
        path = self._path
        state = self.state
        if state is not None and (path is None or path.state is not state):
            row = np.zeros((1, self.encoder.width))
            read = self.encoder.reader(True)
            read_features = self.encoder.reader(False)
            lag = self._knot_lag(state)
            fence = fences.narrowed(self.fence(), lag.fence)
            buffer = lag.until_next_look(state.buffer).within(fence)
            calls = self._bind(replace(state, buffer=buffer), row)
            path = self._path = RowPath(state, row, read, read_features, *calls, row[0].data)
        return path

    def absorbed(self, state: Any, rows: Floats) -> Any:
        if state is not None and len(rows) <= len(state.buffer.rows):
            lag = self._knot_lag(state)
            if lag.has_gaps:
                self._path = None  # whose room may have run out
            if lag.calls_for_refit(state.buffer, rows):
                state = replace(state, buffer=state.buffer.branched(surprise=math.inf, patience=0))
        grown = self._after(state, rows)
        if state is None and self.prior:
            with one_blas_thread():
                self._check_prior(self._converge(grown))
        return grown

    def _check_prior(self, found: Approximation) -> None:
        names = [each.name for each in found.law.parameters if each.kind != "correlation"]
        check_names(self.prior, found.basis, names)

    def _knot_lag(self, state: Any) -> KnotLag:
        """A covariate past its outer fence brings a refit, and so does a long gap beside a drift.

        A constant covariate goes by its own size.
        """
        layout = self._fitted(state)[0]
        if self._lag is None or self._lag.layout is not layout:
            spans = layout.high - layout.low
            reach = _FARTHEST_UPDATE * np.where(spans, spans, np.maximum(abs(layout.high), 1))
            reach[self.rules().others] = np.inf
            lows, highs = layout.low - reach, layout.high + reach
            drifts = bool(self.encoder.formulas[0].drifts)
            if drifts and (clock := self._clock()) and spans[clock.slot]:
                usual = spans[clock.slot] * len(state.buffer.rows) / layout.n_seen
                highs[clock.slot] = layout.high[clock.slot] + _LONG_GAP * usual
            outer = fences.between(lows, highs)
            self._lag = KnotLag(layout, outer, state.buffer.progress.patience if drifts else 0)
        return self._lag

    def _clock(self) -> Clock | None:
        slot = self.encoder.extra_slot("time")
        drifts = bool(self.encoder.formulas[0].drifts)
        if slot is None or not (drifts or self.spec.half_life):
            return None
        return Clock(slot, self.spec.half_life, drifts=drifts)

    def now(self) -> float:
        return self.state.buffer.progress.now

    def _believed(self) -> Believed:
        return Believed.of(self.n_rows, self._fitted(self.state)[0], self.state.buffer.held)

    def _first_gate(self) -> Gate:
        """Until a review has learned the counts' spread, the model's own serves."""
        until = next_doubling(self.n_rows)
        return Gate(until, until, spread=self.state.buffer.progress.dispersion**-0.5)

    def _are_ordinary(self, gate: Gate, rows: Floats) -> bool:
        largest = self._fitted(self.state)[0].high[self.encoder.response_slot()]
        return gate.passes_counts(self.rules(), rows, self.forecast_by(self.state), largest)

    def evidence(self, state: Any, rows: Floats) -> tuple[Evidence, Any]:
        """Rows are judged by the fit before them; or, if they outnumber its rows, by their own."""
        if state is not None and len(rows) <= state.n_rows:
            layout, live = self._fitted(state)
            at_hand = np.concatenate([live, state.buffer.held, rows])
            n_rows = state.n_rows + len(rows)
            return Evidence([layout], at_hand, n_rows, self.forecast_by(state)), None
        state = self.absorbed(state, rows)  # by a refit, which leaves the old state as it is
        layout, live = self._fitted(state)
        return Evidence([layout], live, state.n_rows, self.forecast_by(state)), state

    def forecast_by(self, state: Any) -> Forecast:
        """Of the log mean, as the rank-one updates have left it."""

        def forecast(rows: Floats) -> tuple[Floats, Floats]:
            mean, variance, _ = self._predictor(state).at(rows).moments()
            return mean, np.abs(variance)

        return forecast

    def _widened(self, state: Any, encoder: Encoder) -> Any:
        return state.extended(replace(self.spec, encoder=encoder))

    def _forget(self) -> None:
        self.spec = replace(self.spec, encoder=self.encoder)
        self._path = self._latest = self._posterior = None

    def predict(self, batch: Any) -> Floats:
        with self.lock:
            if type(batch) is dict:  # as `_path_holding`, whose call would add a tenth
                path = self._path
                if path is None or path.state is not self.state_or_backlog:
                    path = self.row_path()
                if path and path.read_features(batch, path.cells):
                    point = _ONE_FLOAT.copy()  # in half the time of `np.array`
                    point[0] = path.forecast()[0]
                    return point
            if self.state is None:
                return np.ones(self._length(batch))
            features = self.encoder.read_long_features(batch)
            if isinstance(features, CodedColumns):
                return self._long_points(self.state, features)
            return self._points(self.state, features)

    def _long_points(self, state: Any, columns: CodedColumns) -> Floats:
        return self._points(state, columns.rows())

    def _points(self, state: Any, rows: Floats) -> Floats:
        return self._response(state).points(self._predictor(state), rows)

    def predictive(self, batch: Any, reverting: bool) -> CountLaw:
        with self.lock:
            if path := self._path_holding(batch):
                _, centre, variance = path.forecast() if reverting else path.steady()
                return self._response(path.state).shared_law(centre, variance, 1, self.stream)
            if self.state is None:
                return BEFORE_ANY_ROW.shared_law(0.0, WIDEST_LAW, self._length(batch), self.stream)
            forecaster = self.forecaster()
            return forecaster.response.predictive(forecaster, batch, reverting)

    def replay(self, rows: Floats) -> CountLaw:
        """The law of each coded row's count, from a new stream that has had only earlier rows."""
        return replay(self, rows)

    def _path_holding(self, batch: Any) -> RowPath | None:
        """The row path, if the batch is one ordinary row, which is then read into it."""
        path = self.row_path() if type(batch) is dict else None
        return path if path and path.read_features(batch, path.cells) else None

    def forecaster(self) -> Forecaster:
        state = self.require_rows()
        return Forecaster(
            self.encoder, [self._predictor(state)], self._response(state), self.stream
        )

    def _converged_predictor(self) -> Predictor:
        with one_blas_thread():
            found = self.approximation()
            return found.coefficients().predictor(found.basis)

    def approximation(self) -> Approximation:
        """The converged fit to every row, which is kept until more come."""
        state = self.require_rows()
        if self._latest is None or self._latest[0] != state.n_rows:
            self._latest = state.n_rows, self._converge(state)
        if not self._latest[1].converged:
            warn(
                "The fit has not converged. More rows, fewer terms or a prior= will help; so "
                'will approximation="gaussian", if it is not in use.'
            )
        return self._latest[1]

    def posterior(self) -> Posterior:
        found = self.approximation()
        if self._posterior is None or self._posterior.law is not found.law:
            self._posterior = self._posterior_of(found)
        return self._posterior

    def _other_parts(self, found: Any) -> dict[str, Part]:
        """Of a law with several linear predictors."""
        return {}

    def _posterior_of(self, found: Approximation) -> Posterior:
        bases = [found.basis]
        others = self._other_parts(found)

        order = self.order()
        is_static = not (self.spec.half_life or self.encoder.formulas[0].drifts)

        def cautions() -> Iterator[str]:
            every_basis = bases + [each.basis for each in others.values()]
            yield from self._design_cautions(every_basis, found.law.parameters)
            if is_static and found.has_shifted(order):
                yield SHIFT_WARNING
            yield from found.cautions()

        return Posterior(
            self.encoder,
            bases,
            [found.coefficients()],
            found.law,
            found.response,
            self.n_rows + self.row_offset,
            self.stream,
            self.lock,
            cautions=cautions,
            paths=found.paths,
            other_parts=others,
        )

    def priors(self) -> list[Prior]:
        laws = self.approximation().priors()
        return [Prior(name, law, name in self.prior) for name, law in laws.items()]
