"""An update from a table in partitions: the passes that an engine asks for, and their commit."""

import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import survey as surveys
from onlinebayes.design.batches import Table
from onlinebayes.design.encoder import Vocabulary
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes, warn_of_twins
from onlinebayes.distributed.merging import Learned
from onlinebayes.distributed.partitions import CHANGED, Job, Tally
from onlinebayes.engines.merger import Chunk, Shard, Statistic
from onlinebayes.engines.screening.screen import Screen, Wild
from onlinebayes.errors import DataError
from onlinebayes.numerics.threads import one_blas_thread

_SAMPLING = 0x9E3779B97F4A7C15  # keeps the survey's sample apart from a seed that simulated data


class Pass(NamedTuple):
    """For a scheduler: `summarise` every partition, and `combine` all after the tally `first`.

    Any tree will do that keeps their order. With `in_turn`, each is combined with all before it.
    """

    message: bytes
    first: bytes
    in_turn: bool
    columns: list[str] | None  # those that are read, or None for all


def update(
    model: Any,
    n_partitions: int,
    run: Callable[[Pass], bytes],
    metadata: Mapping[str, Any] | None = None,
    outline: Table | None = None,
) -> None:
    """Absorb the table over which `run` makes a pass: wholly, or on any error not at all.

    `outline` has its columns' names and levels, for a formula that leaves those open.
    """
    engine = model.engine

    def absorb() -> None:
        if outline:
            engine.complete(outline)
        learned = Learned.by(engine)
        table = _Partitioned(model, learned.vocabulary, n_partitions, run)
        with one_blas_thread():
            merger = table.engine.merger()
            state = merger.after_table(engine.state, learned.shard, table)
            if state and engine.screens and (wild := merger.wild_rows(state, table)).slots:
                table.wild = wild
                state = merger.after_table(engine.state, learned.shard, table)
            state = state and merger.with_journal_of_table(state, learned.journal, table)
        engine.n_dropped += table.n_dropped
        engine.n_unexposed += table.n_unexposed
        if state is not None:
            screens = [learned.screen] if learned.shard else []
            screens += [table.screen] if table.screen else []
            engine.screen = Screen.united(screens or [Screen.start()], [learned.n_taken])
            engine.adopt(engine.recipe, table.engine.encoder, state)
            engine.settle_parts()

    engine.atomically(absorb, metadata)


@dataclass
class _Surveying(Statistic):
    """A partition gives `quota` rows for a first fit."""

    quota: int

    def measure(self, engine: Any, chunk: Chunk) -> Survey:
        rng = np.random.default_rng([_SAMPLING, chunk.start, 3, chunk.partition])
        size = min(math.ceil(self.quota * chunk.share), len(chunk.rows))
        sampled = rng.choice(len(chunk.rows), size, replace=False)
        found = Survey.of_rows(engine.first_layouts(), chunk.rows, sampled)
        engine.merger().check_limits(found.layouts)
        return found

    def join(self, engine: Any, found: Sequence[Survey], codes: Sequence[Codes]) -> Survey:
        joined = surveys.join(found, codes)
        engine.merger().check_limits(joined.layouts)
        return joined

    def leading(self, found: Survey) -> Survey:
        return found.placed()


class _Partitioned:
    """A `Table` for the engines. Its own `engine` has no rows, and learns the table's codes."""

    def __init__(
        self, model: Any, vocabulary: Vocabulary, n_partitions: int, run: Callable[[Pass], bytes]
    ) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self._run = run
        self.engine = model.blank().engine
        self.n_partitions = n_partitions
        self.sizes: dict[int, int] = {}
        self.n_dropped = 0
        self.n_unexposed = 0
        self.screen: Screen | None = None
        self.wild: Wild | None = None  # to be set aside, in the codes that a first fit learned
        encoder = self.engine.encoder
        learned = [*encoder.responses, *(extra.variable for extra in encoder.extras.values())]
        names = [*self.engine.feature_columns(), *(n for each in learned for n in each.columns)]
        self._columns: list[str] | None = list(dict.fromkeys(names))
        self.places_knots = any(a.follows_rows for each in encoder.formulas for a in each.axes)

    def survey(self, shard: Shard | None, sampled: int) -> Survey | None:
        before = Survey.of_layouts(shard.layouts) if shard else None
        quota = math.ceil(sampled / self.n_partitions)
        return self.first_pass(_Surveying(quota), before, self.places_knots)

    def first_pass(self, statistic: Statistic, before: Any = None, in_turn: bool = False) -> Any:
        tally = self._pass(statistic, before, in_turn, closed=False)
        if tally.n_blank and self._columns:  # only a row that is blank in every column is skipped
            self._columns = None
            tally = self._pass(statistic, before, in_turn, closed=False)
        self.sizes = tally.sizes
        self.n_dropped = tally.n_dropped
        self.n_unexposed = tally.n_unexposed
        self.screen = tally.screen
        if not tally.sizes or tally.vocabulary is None:
            return None
        warn_of_twins(tally.vocabulary, self._vocabulary)
        self._vocabulary = tally.vocabulary
        self.engine.encoder.restore(self._vocabulary)
        if before is None:  # a first row brings the checks of prior= and constraints=
            self.engine.absorbed(None, tally.found.layouts[0].origin[None].copy())
        return tally.found

    def next_pass(self, statistic: Statistic, before: Any = None) -> Any:
        tally = self._pass(statistic, before, in_turn=False, closed=True)
        if tally.sizes != self.sizes:
            raise DataError(CHANGED)
        return tally.found

    def _pass(self, statistic: Statistic, before: Any, in_turn: bool, closed: bool) -> Tally:
        job = Job(self._model.blank(), self._vocabulary, closed, statistic, self.wild)
        first = Tally({}, 0, 0, self._vocabulary, before, "the model", leads=True)
        plan = Pass(pickle.dumps(job), pickle.dumps(first), in_turn, self._columns)
        return pickle.loads(self._run(plan))
