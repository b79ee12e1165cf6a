"""The half of a chain engine that learns: it holds rows, runs the chains, and resumes them."""

import contextlib
import copy
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.checkpoint import atomic
from onlinebayes.checkpoint.format import loads
from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import check_names
from onlinebayes.design.renumbering import Renumbering, levels_in
from onlinebayes.engines import dead_levels
from onlinebayes.engines.chains import ensemble as ensembles
from onlinebayes.engines.chains.checks import check_state
from onlinebayes.engines.chains.driver import Request, drive
from onlinebayes.engines.chains.ensemble import Data, Ensemble, Snapshot
from onlinebayes.engines.chains.resume import ChainState, Marks, check_file, is_same_model
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.engines.chains.saver import Saver
from onlinebayes.engines.chains.stream import Keeper, Stream, next_sum
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening.fence import encloses
from onlinebayes.engines.screening.gate import Gate
from onlinebayes.engines.screening.pilots import Summed
from onlinebayes.engines.screening.review import Evidence
from onlinebayes.engines.screening.rules import Clock
from onlinebayes.engines.screening.screen import Believed
from onlinebayes.errors import CheckpointError
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.diagnostics import Diagnostics

DUE_NOW = (-math.inf, -math.inf)
_FEWEST_BETWEEN_REVIEWS = 1024  # rows, so that a short window is not reviewed all the time
_RECENT_ROWS = 1024  # enough to show how the clock usually moves


class ChainOptions(NamedTuple):
    """`window` is in rows, or in the units of the time column. Forecasts may lag by `refresh`."""

    chains: int
    window: float | None
    refresh: float


class ChainRunner(Engine):
    """Its state is a `ChainState`."""

    summarises = False  # whether rows become statistics, and are not kept
    keeps_level_order = False  # so that chains carry on from the same groups' effects
    thins = False  # whether it lets rows go by a rule of its own
    counts_rows = False  # whether the window does, though there be a time column
    spare_seconds = 0.02  # for more draws than convergence needs: too short to notice

    keeper: Keeper
    _built: tuple[Data, Any] | None
    _due: tuple[float, float]  # the row count and the time past which forecasts are refreshed

    def __init__(self, recipe: Recipe, encoder: Encoder, options: ChainOptions) -> None:
        super().__init__(recipe, encoder)
        self.options = options
        self.remembers = options.window or 0.0
        self._known: Marks = {}
        self._skipped: tuple[int, Request] | None = None  # a call that a checkpoint was ahead of
        self._forget()

    @abstractmethod
    def _sampler(self, data: Data) -> Sampler[Any]:
        """For the present rows."""

    @abstractmethod
    def diagnostics(self) -> Diagnostics:
        """Of the draws on the present rows."""

    @abstractmethod
    def _check_chains(self, ensemble: Ensemble, bases: list[Basis]) -> None:
        """Of a file: the sampler's state and its draws suit these bases."""

    def _check_state(self, state: ChainState, encoder: Encoder) -> None:
        keeper = replace(self.keeper, encoder=encoder)
        with one_blas_thread():
            check_state(state, keeper, self.options.chains, self.eliminates, self._check_chains)

    def _check_prior(self, bases: list[Basis]) -> None:
        """At the first update, refuse names in `prior=` that the model cannot have."""
        check_names(self.prior, bases[0])

    def accumulate(self, statistics: Any, layouts: Sequence[Layout], rows: Floats) -> Any:
        """New statistics, with the rows added, in these layouts. They are None at first."""
        raise NotImplementedError

    def _grams(self, statistics: Any, layouts: Sequence[Layout]) -> list[Floats]:
        """Each layout's `gram`, taken from the statistics."""
        raise NotImplementedError

    def _sums_by_response(self, statistics: Any, layouts: Sequence[Layout]) -> list[Summed]:
        """The same, with each layout's response as one more column."""
        raise NotImplementedError

    def _row_grams(self, stream: Stream, ensemble: Ensemble | None) -> list[Floats]:
        """The same, where there are no statistics."""
        earlier = None if self.keeper.drops_rows else ensemble
        return ensembles.grams(stream.layouts, stream.rows.values, earlier)

    # Rows

    def update(
        self, batch: Any, metadata: Any = None, formulas: Sequence[str] | None = None
    ) -> None:
        """An ordinary row dict teaches the encoder nothing, so there is nothing to roll back."""
        if metadata is None and formulas is None and type(batch) is dict:
            with self.lock:
                if (state := self.state) is not None:
                    row = np.empty((1, len(self.encoder.slots)))
                    is_read = self.encoder.reader(True)(batch, row)
                    if is_read and encloses(self.fence(), row, state.stream.latest):
                        self.state = self.absorbed(state, row)
                        return
        super().update(batch, metadata, formulas)

    def absorbed(self, state: ChainState | None, rows: Floats) -> ChainState:
        if state is not None:
            stream = self.keeper.absorb(state.stream, rows)
            return ChainState(state.n_rows + len(rows), stream, state.ensemble, state.marks)
        stream = self.keeper.absorb(self.keeper.start(self.eliminates), rows)
        state = ChainState(len(rows), stream, None, {})
        if self.prior:
            with one_blas_thread():
                self._check_prior(self._describe(state).bases)
        return state

    def every_row(self) -> Floats | None:
        stream = self.keeper.settled(self.state.stream)
        return stream.rows.values if stream.statistics is None and not stream.frozen else None

    def have_left(self, rows: Floats) -> bool:
        window = self.options.window
        stream = self.keeper.settled(self.state.stream)
        if window is None or len(rows) > self.n_rows + self.row_offset - stream.rows.held:
            return False
        slot = self.encoder.extra_slot("time") if self.keeper.timed else None
        return slot is None or bool(rows[:, slot].max() < stream.rows.values[:, slot].min())

    def has_let_rows_go(self, before: ChainState | None) -> bool:
        earlier = before.stream.rows.dropped_until if before else 0
        return self.state.stream.rows.dropped_until > earlier

    def live_levels(self, state: ChainState) -> dict[int, Bools]:
        return levels_in(self.keeper.settled(state.stream).rows.values, self.encoder)

    def renumbered(self, state: ChainState, renumbering: Renumbering) -> ChainState:
        """The chains keep the vocabulary of their own time, and forecast no more until carried."""
        stream = self.keeper.settled(state.stream)
        return state._replace(stream=self.keeper.renumbered(stream, renumbering))

    def start_over(self) -> None:
        super().start_over()
        self._known = {}
        self._skipped = None

    def _clock(self) -> Clock | None:
        slot = self.encoder.extra_slot("time")
        return None if slot is None else Clock(slot, self.options.window, self.options.window)

    def _now(self) -> float:
        return self.state.stream.latest

    def rows_between_reviews(self) -> float:
        if self.options.window is None or self.state is None:
            return math.inf
        return max(self.state.stream.rows.held, _FEWEST_BETWEEN_REVIEWS)

    def _next_check(self) -> float:
        return next_sum(self.n_rows) if self.summarises else math.inf

    def _are_ordinary(self, gate: Gate, rows: Floats) -> bool:
        """Rows that came singly are checked more closely together, before they are summed."""
        if not self.summarises:
            return not len(rows) or gate.passes(rows)
        stream = self.state.stream
        if n_unchecked := max(self.n_rows - gate.n_checked, 0):
            rows = np.concatenate([stream.rows.latest(n_unchecked), rows])
        if len(rows) and not gate.passes(rows, summing=True):
            return False
        gate.n_checked = self.n_rows + len(rows) - n_unchecked
        return True

    def evidence(self, state: ChainState | None, rows: Floats) -> tuple[Evidence, ChainState]:
        state = self.absorbed(state, rows) if state is None or len(rows) else state
        stream = self.keeper.settled(state.stream)
        layouts = stream.layouts[: 1 if self.rules().counts else None]
        if (statistics := self.keeper.statistics(stream)) is not None:
            sums = self._sums_by_response(statistics, layouts)
            return Evidence(layouts, rows, round(sums[0].matrix[0, 0]), sums=sums), state
        n_rows = state.n_rows if stream.frozen or self.summarises else stream.rows.held
        return Evidence(layouts, stream.rows.values, n_rows), state

    def unsummed_rows(self) -> Floats:
        return self.state.stream.rows.values

    def _believed(self) -> Believed:
        held = self.state.stream.rows
        layout = self.state.stream.layouts[0]
        recent = held.latest(max(held.seen - layout.n_seen, _RECENT_ROWS))
        return Believed.of(held.seen, layout, recent)

    def _widened(self, state: ChainState, encoder: Encoder) -> ChainState:
        """The chains stay as they are, and forecasts ignore the new columns until a refresh."""
        return state._replace(stream=self.keeper.widened(state.stream, encoder))

    def with_more_slopes(self, state: ChainState) -> ChainState | None:
        """The chains start afresh."""
        if state.stream.frozen:
            return None
        return self._widened(state, self.encoder)._replace(ensemble=None)

    def _forget(self) -> None:
        accumulate = self.accumulate if self.summarises else None
        window = self.options.window
        self.keeper = Keeper(self.encoder, window, accumulate, self.thins, self.counts_rows)
        self._built = None
        self._due = DUE_NOW

    def _describe(self, state: ChainState) -> Data:
        stream = self.keeper.settled(state.stream)
        rows = stream.rows.values
        layouts = stream.layouts
        statistics = self.keeper.statistics(stream)
        if current := state.current:
            snapshot = current.snapshot
        elif statistics is None:
            snapshot = Snapshot.of(stream, self._row_grams(stream, state.ensemble), self.encoder)
        else:
            snapshot = Snapshot.of(stream, self._grams(statistics, layouts), self.encoder)
        bases = snapshot.bases(self.encoder)
        return Data(rows, snapshot.positions, layouts, bases, statistics, self.seed, snapshot)

    def present(self) -> tuple[Data, Any]:
        """Every row, and their sampler. Both are kept until more rows come."""
        state = self.require_rows()
        if self._built is None or self._built[0].snapshot.n_rows != state.n_rows:
            self._built = None  # so that its memory is free for the next
            state = self.state = state._replace(stream=self.keeper.settled(state.stream))
            if self.remembers and self.encoder.levels and not state.current:
                dead_levels.drop(self)
            with one_blas_thread():
                data = self._describe(self.state)
                self._built = data, self._sampler(data)
        return self._built

    # Runs

    def has_draws(self) -> bool:
        """On the present rows."""
        current = self.state and self.state.current
        return bool(current and current.run.shown)

    def _carried_on(self) -> Ensemble:
        """The chains, brought to the present rows."""
        data, sampler = self.present()
        if self.state.ensemble is None:
            return ensembles.started(sampler, data, self.options.chains)
        return self.state.current or ensembles.carried(
            self.state.ensemble, sampler, data, self.encoder
        )

    def _run(self, request: Request, saver: Saver | None = None) -> None:
        def begin() -> tuple[Sampler[Any], Run]:
            ensemble = self._carried_on()
            self.state = self.state._replace(ensemble=ensemble)
            self._due = DUE_NOW
            return self.present()[1], ensemble.run

        with one_blas_thread():
            drive(begin, self.diagnostics, request, self.spare_seconds, saver)

    def _make_up_skipped(self) -> None:
        if self._skipped is not None and self._skipped[0] == self.n_rows and not self.has_draws():
            self._run(self._skipped[1])

    # Checkpoints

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
            self.state = self.state._replace(marks=self.state.marked(self.state.marks))
            with contextlib.closing(Saver(self.tree, write)) as saver:
                self._run(request, saver)
        return True

    def _read_checkpoint(self, path: atomic.PathLike) -> Any:
        data = atomic.read(path, missing_ok=True)
        if not data:
            return None
        ours = self.tree()
        try:
            theirs = loads(data)
            if is_same_model(ours, theirs):
                self.check(theirs)
        except CheckpointError as error:
            raise CheckpointError(f"{path} is left as it is. {error}") from error
        check_file(path, ours, theirs, self._known)
        if self.state.ensemble is None:
            self.seed = theirs["seed"]
            self._built = None
        return None if theirs["state"] is None else theirs

    def _resume(self, theirs: Mapping[str, Any]) -> None:
        """Take the file's chains, unless ours are the same ones further along."""
        ours = self.state
        state = theirs["state"]
        same_rows = state.n_rows == ours.n_rows
        diverged = self._skipped or (same_rows and theirs["seed"] != self.seed)
        if state.ensemble is not None and (diverged or state.progress > ours.progress):
            stream = state.stream if same_rows else ours.stream
            if same_rows and self.remembers:  # each may have dropped dead levels at other times
                self.encoder = copy.copy(self.encoder)
                self.encoder.restore(theirs["vocabulary"])
                self.screen = theirs["screen"]
                self.gate = None
            self.state = ChainState(ours.n_rows, stream, state.ensemble, state.marks)
            self.seed = theirs["seed"]
            self.metadata = theirs["metadata"] | self.metadata
            self._forget()

    def tree(self) -> dict[str, Any]:
        tree = super().tree()
        if self.state is not None:
            stream = self.keeper.settled(self.state.stream)
            tree["state"] = self.state._replace(stream=stream._replace(rows=stream.rows.trimmed()))
        return tree

    def restore(self, tree: Mapping[str, Any]) -> None:
        super().restore(tree)
        self._remember_data()

    def save(self, path: atomic.PathLike) -> None:
        with self.lock:
            super().save(path)
            self._remember_data()

    def _remember_data(self) -> None:
        """So that this moment's file can be vouched for once its rows are dropped."""
        if self.state is not None and self.keeper.drops_rows:
            self._known = self.state.marked(self._known)
