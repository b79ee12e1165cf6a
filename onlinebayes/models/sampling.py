"""The half of a chain model that learns: updates, runs, checkpoints and refreshes."""

import contextlib
import math
import signal
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from onlinebayes.checkpoint import atomic
from onlinebayes.checkpoint.format import loads, pieces
from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder, Extra
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import check_names
from onlinebayes.design.variables import Kind
from onlinebayes.engines.chains import ensemble as ensembles
from onlinebayes.engines.chains.driver import Request, drive, has_converged
from onlinebayes.engines.chains.ensemble import Data, Ensemble, Snapshot
from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.chains.resume import ChainState, Marks, check_file
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.engines.chains.saver import Saver
from onlinebayes.engines.chains.signals import held_signals
from onlinebayes.engines.chains.stream import Keeper
from onlinebayes.errors import CheckpointError, FormulaError, OptionError, warn
from onlinebayes.models import options as check
from onlinebayes.models.base import Model
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread

_FEWEST_ROWS_FOR_A_RUN = 10  # a first forecast from fewer rows is not worth running to convergence
_MOST_CHAINS = 1000


class SampledModel(Model):
    """`_state` is a `ChainState`. With `keeps_rows=False` and no window, rows become statistics."""

    _eliminates = False  # whether the sampler treats the largest grouping apart; see `Layout`
    _built: tuple[Data, Sampler[Any]] | None
    _fit: Fit | None
    _due: tuple[float, float]  # the `_lag` of the forecast last worked out

    def __init__(
        self,
        formula: Any,
        texts: Sequence[str],
        options: Mapping[str, Any],
        *,
        chains: int,
        time: str | None,
        window: Any,
        refresh: float,
        prior: Any,
        seed: int | None,
        missing: str,
        extras: Mapping[str, Extra] | None = None,
        response_kind: Kind = "number",
        keeps_rows: bool = True,
    ) -> None:
        self._chains = check.whole("chains", chains, 1)
        if self._chains > _MOST_CHAINS:
            raise OptionError(f"chains= may be {_MOST_CHAINS:,} at most, not {chains:,}.")
        self._refresh = 0.0 if refresh == 0 else check.positive("refresh", refresh)
        length, kind = check.length("window", window, time)
        if length is not None and time is None and length % 1:
            raise OptionError(f"window= counts rows, so it should be whole, not {window!r}.")
        if length is not None and not isinstance(window, str):
            window = length if kind == "number" else f"{length * 86_400:.6f}s"
        clock = check.extra("time", time, kind)
        shared = {"chains": self._chains, "time": time, "window": window, "refresh": self._refresh}
        super().__init__(
            formula,
            texts,
            {**options, **shared},
            prior=prior,
            seed=seed,
            missing=missing,
            extras={**(extras or {}), **(clock if length else {})},
            response_kind=response_kind,
        )
        if any(each.drifts for each in self._encoder.formulas):
            raise FormulaError("drift() is for NegativeBinomialRegression. Here, use window=.")
        summarises = not keeps_rows and length is None
        self._keeper = Keeper(self._encoder, length, self._accumulate if summarises else None)
        self._known: Marks = {}
        self._skipped: tuple[int, Request] | None = None  # a call that a checkpoint was ahead of
        self._forget()

    @abstractmethod
    def _sampler(self, data: Data) -> Sampler[Any]:
        """For the present rows."""

    @abstractmethod
    def _names(self, fit: Fit) -> Any:
        """The index of `summary()`."""

    @abstractmethod
    def _parameters(self, fit: Fit, draws: Floats) -> Floats:
        """From recorded draws `(chains, draws, width)` to `(chains, draws, names)`."""

    def _adjust(self, fit: Fit) -> Floats:
        """`fit.raw` as outputs should use it. Convergence is judged before, and the mean stays."""
        return fit.raw

    def _check_prior(self, bases: list[Basis]) -> None:
        """At the first update, refuse names in `prior=` that the model cannot have."""
        check_names(self._prior, bases[0])

    def _accumulate(self, statistics: Any, layouts: Sequence[Layout], rows: Floats) -> Any:
        """New statistics, with the rows added, in these layouts. They are None at first."""
        raise NotImplementedError

    def _grams(self, statistics: Any, layouts: Sequence[Layout]) -> list[Floats]:
        """Each layout's `gram`, taken from the statistics."""
        raise NotImplementedError

    def sample(
        self,
        total_draws: int | None = None,
        *,
        checkpoint: atomic.PathLike | None = None,
        checkpoint_every: float = 30,
        max_seconds: float | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Run each chain to `total_draws` on the present rows; by default, to convergence.

        With `checkpoint`, resume from that file, and save to it every `checkpoint_every` seconds,
        at the end, on Ctrl-C and on SIGTERM. `max_seconds` pauses the run; call again to go on.
        """
        request = Request(total_draws, checkpoint_every, max_seconds, threads, progress)
        with self._lock:
            self._require_rows()
            if checkpoint is None:
                self._run(request)
            elif not self._run_with_file(request, checkpoint):
                return self
            if not self._has_draws():
                warn("The chains paused before their first draw. Call sample() again to go on.")
            elif doubt := self._judged().doubt():
                warn(doubt)
        return self

    @property
    def converged(self) -> bool:
        """Whether draws on the present rows give every `r_hat` <= 1.01 and `ess` >= 1,000."""
        with self._lock:
            self._make_up_skipped()
            return self._has_draws() and has_converged(self._judged().diagnostics)

    def save(self, path: atomic.PathLike) -> None:
        with self._lock:
            atomic.write(path, *pieces(self._tree()))
            self._remember_data()

    def _absorb(self, state: ChainState | None, rows: Floats) -> ChainState:
        if state is not None:
            stream = self._keeper.absorb(state.stream, rows)
            return ChainState(state.n_rows + len(rows), stream, state.ensemble, state.marks)
        stream = self._keeper.absorb(self._keeper.start(self._eliminates), rows)
        state = ChainState(len(rows), stream, None, {})
        if self._prior:
            with one_blas_thread():
                self._check_prior(self._describe(state).bases)
        return state

    def _extend(self, formula: Any, texts: Sequence[str]) -> None:
        with self._lock:
            super()._extend(formula, texts)
            self._keeper = replace(self._keeper, encoder=self._encoder)
            self._forget()

    def _widen(self, state: ChainState, encoder: Encoder) -> ChainState:
        """The chains stay as they are, and forecasts ignore the new columns until a refresh."""
        return state._replace(stream=self._keeper.widened(state.stream, encoder))

    def _describe(self, state: ChainState) -> Data:
        stream = self._keeper.settled(state.stream)
        rows, layouts = stream.rows.values, stream.layouts
        statistics = self._keeper.statistics(stream)
        if current := state.current:
            snapshot = current.snapshot
        elif statistics is None:
            earlier = None if self._keeper.drops_rows else state.ensemble
            snapshot = Snapshot.of(stream, ensembles.grams(layouts, rows, earlier), self._encoder)
        else:
            snapshot = Snapshot.of(stream, self._grams(statistics, layouts), self._encoder)
        bases = snapshot.bases(self._encoder)
        return Data(rows, snapshot.positions, layouts, bases, statistics, self._seed, snapshot)

    def _present(self) -> tuple[Data, Sampler[Any]]:
        """Every row, and their sampler. Both are kept until more rows come."""
        state = self._require_rows()
        if self._built is None or self._built[0].snapshot.n_rows != state.n_rows:
            self._built = self._fit = None
            state = self._state = state._replace(stream=self._keeper.settled(state.stream))
            with one_blas_thread():
                data = self._describe(state)
                self._built = data, self._sampler(data)
        return self._built

    def _moved_on(self) -> Ensemble:
        """The chains, brought to the present rows."""
        (data, sampler), old = self._present(), self._state.ensemble
        if old is None:
            return ensembles.started(sampler, data, self._chains)
        return self._state.current or ensembles.carried(old, sampler, data, self._encoder)

    def _run(self, request: Request, saver: Saver | None = None) -> None:
        def begin() -> tuple[Sampler[Any], Run]:
            ensemble = self._moved_on()
            self._state, self._due = self._state._replace(ensemble=ensemble), (-1.0, -1.0)
            return self._present()[1], ensemble.run

        with one_blas_thread():
            drive(begin, lambda: self._judged().diagnostics, request, saver)

    def _run_with_file(self, request: Request, path: atomic.PathLike) -> bool:
        """False if the file is ahead of the model. The call then waits until draws are read."""
        with atomic.claim(path) as write:
            theirs = self._read_checkpoint(path)
            if theirs is not None and theirs["state"].n_rows > self.n_rows:
                self._skipped = self.n_rows, request
                return False
            if theirs is not None:
                self._resume(theirs)
            self._skipped = None
            self._state = self._state._replace(marks=self._state.marked(self._state.marks))
            with contextlib.closing(Saver(self._tree, write)) as saver:
                self._run(request, saver)
        return True

    def _read_checkpoint(self, path: atomic.PathLike) -> Any:
        data = atomic.read(path, missing_ok=True)
        if not data:
            return None
        try:
            theirs = loads(data)
        except CheckpointError as error:
            raise CheckpointError(f"{path} is left as it is. {error}") from error
        check_file(path, self._tree(), theirs, self._known)
        if self._state.ensemble is None:
            self._seed, self._built = theirs["seed"], None
        return None if theirs["state"] is None else theirs

    def _resume(self, theirs: Mapping[str, Any]) -> None:
        """Take the file's chains, unless ours are the same ones further along."""
        ours, state = self._state, theirs["state"]
        astray = self._skipped or (theirs["seed"] != self._seed and state.n_rows == ours.n_rows)
        if state.ensemble is not None and (astray or state.progress > ours.progress):
            stream = state.stream if state.n_rows == ours.n_rows else ours.stream
            self._state = ChainState(ours.n_rows, stream, state.ensemble, state.marks)
            self._seed, self.metadata = theirs["seed"], theirs["metadata"] | self.metadata
            self._forget()

    def _make_up_skipped(self) -> None:
        if self._skipped is not None and self._skipped[0] == self.n_rows and not self._has_draws():
            self._run(self._skipped[1])

    def _has_draws(self) -> bool:
        current = self._state and self._state.current
        return bool(current and current.run.shown)

    def _judged(self) -> Fit:
        (data, sampler), run = self._present(), self._state.ensemble.run
        fit = self._fit
        if fit is None or (fit.sweeps, fit.thin) != (run.shown, run.draws.thin):
            fit = self._fit = Fit(data, sampler, run, self._names, self._parameters, self._adjust)
        return fit

    def _refreshed(self) -> Ensemble:
        """Chains with draws that lag by no more than `refresh`."""
        self._require_rows()
        self._make_up_skipped()
        old = self._state.ensemble
        if not (old.can_forecast if old else self.n_rows < _FEWEST_ROWS_FOR_A_RUN):
            self.sample()
        elif old is None or self._is_past(self._lag(old)):
            new_rows = self.n_rows - (old.snapshot.n_rows if old else 0)
            with held_signals(signal.SIGINT):
                ensemble = ensembles.refreshed(self._moved_on(), self._present()[1], new_rows)
                self._state = self._state._replace(ensemble=ensemble)
        return self._state.ensemble

    def _lag(self, ensemble: Ensemble) -> tuple[float, float]:
        """The row count and the event time up to which its draws may serve."""
        snapshot, keeper = ensemble.snapshot, self._keeper
        latest = math.inf
        if keeper.window and keeper.timed:
            latest = snapshot.latest + self._refresh * keeper.window
        return snapshot.n_rows + self._refresh * snapshot.size, latest

    def _is_past(self, due: tuple[float, float]) -> bool:
        state = self._state
        return state is None or state.n_rows > due[0] or state.stream.latest > due[1]

    def _forget(self) -> None:
        """Drop all that was worked out from the state."""
        self._built = self._fit = None
        self._due = (-1.0, -1.0)

    def _remember_data(self) -> None:
        if self._state is not None and self._keeper.drops_rows:
            self._known = self._state.marked(self._known)

    def _tree(self) -> dict[str, Any]:
        tree = super()._tree()
        if self._state is not None:
            stream = self._keeper.settled(self._state.stream)
            tree["state"] = self._state._replace(stream=stream._replace(rows=stream.rows.trimmed()))
        return tree

    def _restore(self, tree: Mapping[str, Any]) -> None:
        super()._restore(tree)
        self._remember_data()
