"""The part of a chain engine that runs the chains on the rows held, and resumes them."""

import contextlib
import copy
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onlinebayes.checkpoint import atomic
from onlinebayes.checkpoint.format import loads
from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.sampled_tiering import has_tiers
from onlinebayes.engines import dead_levels
from onlinebayes.engines.chains import ensemble as ensembles
from onlinebayes.engines.chains.checks import check_state
from onlinebayes.engines.chains.digest import Reader
from onlinebayes.engines.chains.driver import Request, drive
from onlinebayes.engines.chains.ensemble import Data, Ensemble
from onlinebayes.engines.chains.holder import ChainOptions, RowHolder
from onlinebayes.engines.chains.resume import ChainState, Marks, check_file, is_same_model
from onlinebayes.engines.chains.run import Run
from onlinebayes.engines.chains.sampler import Sampler
from onlinebayes.engines.chains.saver import Saver
from onlinebayes.engines.recipe import Recipe
from onlinebayes.errors import CheckpointError
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.diagnostics import Diagnostics

DUE_NOW = (-math.inf, -math.inf)
_SPARE_SECONDS = 0.02  # for more draws than convergence needs: too short to notice


class ChainRunner(RowHolder):
    spares_from = 0  # the fewest rows on which a run makes more draws than convergence needs

    _built: tuple[Data, Any] | None
    _due: tuple[float, float]  # the row count and the time past which forecasts are refreshed

    def __init__(self, recipe: Recipe, encoder: Encoder, options: ChainOptions) -> None:
        super().__init__(recipe, encoder, options)
        self._known: Marks = {}
        self._skipped: tuple[int, Request] | None = None  # a call that a checkpoint was ahead of

    @abstractmethod
    def _sampler(self, data: Data) -> Sampler[Any]:
        """For the present rows."""

    @abstractmethod
    def _reader(self, run: Run) -> Reader:
        """Of a run on the present rows."""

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

    def start_over(self) -> None:
        super().start_over()
        self._known = {}
        self._skipped = None

    def _forget(self) -> None:
        super()._forget()
        self._built = None
        self._due = DUE_NOW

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
        """The chains, brought to the present rows. With tiers they start afresh, from a fit."""
        data, sampler = self.present()
        if self.state.current:
            return self.state.current
        if self.state.ensemble is None or has_tiers(data.layouts):
            return ensembles.started(sampler, data, self.options.chains)
        return ensembles.carried(self.state.ensemble, sampler, data, self.encoder)

    def _run(self, request: Request, saver: Saver | None = None) -> None:
        def begin() -> tuple[Sampler[Any], Run, Reader]:
            ensemble = self._carried_on()
            self.state = self.state._replace(ensemble=ensemble)
            self._due = DUE_NOW
            return self.present()[1], ensemble.run, self._reader(ensemble.run)

        spare_seconds = _SPARE_SECONDS if self.n_rows >= self.spares_from else 0.0
        with one_blas_thread():
            drive(begin, self.diagnostics, request, spare_seconds, saver)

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
