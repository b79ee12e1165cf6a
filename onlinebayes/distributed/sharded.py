"""An update from a table in partitions: which passes each model needs, and their commit."""

import itertools
import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import survey as surveys
from onlinebayes.design.layout import Layout
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes, warn_of_twins
from onlinebayes.distributed.merging import Learned, blank, join_streams, united_layouts
from onlinebayes.distributed.partitions import CHANGED, Chunk, Job, Tally
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.rows import HeldRows
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.streaming import passes
from onlinebayes.engines.streaming.memory import STREAM, check_groups
from onlinebayes.errors import DataError
from onlinebayes.models import options as check
from onlinebayes.models.sur import SUR
from onlinebayes.numerics.threads import one_blas_thread


class Pass(NamedTuple):
    """For a scheduler: `summarise` every partition, and `combine` all after the tally `first`.

    Any tree will do that keeps their order. With `in_turn`, each is combined with all before it.
    """

    message: bytes
    first: bytes
    in_turn: bool
    columns: list[str] | None  # those that are read, or None for all


@dataclass
class Surveying(Job):
    """A partition gives `quota` rows for a first fit."""

    quota: int

    def measure(self, chunk: Chunk) -> Survey:
        rng = np.random.default_rng([STREAM, chunk.start, 3, chunk.partition])
        size = min(math.ceil(self.quota * chunk.share), len(chunk.rows))
        sampled = rng.choice(len(chunk.rows), size, replace=False)
        eliminate = not isinstance(self.model, SUR)
        found = Survey.of_rows(self.model._encoder, chunk.rows, eliminate, sampled)
        check_groups(found.layouts[0])
        return found

    def join(self, found: Sequence[Survey], codes: Sequence[Codes]) -> Survey:
        joined = surveys.join(found, codes)
        check_groups(joined.layouts[0])
        return joined

    def leading(self, found: Survey) -> Survey:
        return found.placed()


@dataclass
class Expanding(Job):
    """`starts` has each partition's position in the stream."""

    expansion: passes.Expansion
    starts: dict[int, int]

    def measure(self, chunk: Chunk) -> passes.Sites:
        start = self.starts.get(chunk.partition, 0) + chunk.start
        return self.expansion.sites(self.model._spec, chunk.rows, start)

    def join(self, found: Sequence[passes.Sites], codes: Sequence[Codes]) -> passes.Sites:
        return passes.add(found)


@dataclass
class Summing(Job):
    """Normal SUR's cross-products, in the `layouts` that a survey found if one was needed."""

    layouts: tuple[Layout, ...] | None

    def measure(self, chunk: Chunk) -> Stream:
        rows = chunk.rows
        layouts = self.layouts or surveys.outline(self.model._encoder, rows, False)
        unsettled = np.logical_or.reduce([layout.unsettled(rows) for layout in layouts])
        ready = rows[~unsettled] if unsettled.any() else rows
        sums = self.model._accumulate(None, layouts, ready) if len(ready) else None
        return Stream(
            HeldRows.empty(rows.shape[1]).appended(rows).keeping(unsettled), layouts, sums
        )

    def join(self, found: Sequence[Stream], codes: Sequence[Codes]) -> Stream:
        own = [each.layouts for each in found]
        layouts = self.layouts or united_layouts(self.model._encoder, own, codes)
        return join_streams(layouts, found, codes)


def update(
    model: Any,
    n_partitions: int,
    run: Callable[[Pass], bytes],
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Absorb the table over which `run` makes a pass: wholly, or on any error not at all."""
    added = {} if metadata is None else check.as_json(metadata)
    with model._lock:
        before = model._state, model.n_dropped, model.metadata
        with one_blas_thread():
            learned = Learned.by(model)
            work = _Update(blank(model), learned, n_partitions, run)
            state = work.system(model._state) if isinstance(model, SUR) else work.counts()
        try:
            model._encoder.restore(work.vocabulary)
            model._state = model._state if state is None else state
            model.n_dropped, model.metadata = (
                model.n_dropped + work.n_dropped,
                model.metadata | added,
            )
        except BaseException:
            model._encoder.restore(learned.vocabulary)
            model._state, model.n_dropped, model.metadata = before
            raise


class _Update:
    """Works on `model`, a copy with no rows. Its two methods return None for an empty table."""

    def __init__(
        self, model: Any, learned: Learned, n_partitions: int, run: Callable[[Pass], bytes]
    ) -> None:
        self.model, self.learned, self.n_partitions, self.run = model, learned, n_partitions, run
        self.vocabulary, self.n_dropped = learned.vocabulary, 0
        self.sizes: dict[int, int] = {}
        encoder = model._encoder
        variables = [each for formula in encoder.formulas for each in formula.features]
        variables += [*encoder.responses, *(extra.variable for extra in encoder.extras.values())]
        names = dict.fromkeys(name for each in variables for name in each.columns)
        self.columns: list[str] | None = list(names)
        self.places_knots = any(a.follows_rows for each in encoder.formulas for a in each.axes)

    def counts(self) -> Any:
        survey = self._survey(math.ceil(passes.PILOT_ROWS / self.n_partitions))
        if survey is None:
            return None
        memory = self.learned.kept
        ends = itertools.accumulate(
            self.sizes.values(), initial=memory.layout.n_seen if memory else 0
        )
        starts = dict(zip(self.sizes, ends, strict=False))

        def expand(expansion: passes.Expansion) -> passes.Sites:
            return self._again(
                Expanding(blank(self.model), self.vocabulary, True, expansion, starts)
            )

        return passes.absorb(self.model._spec, memory, survey, expand)

    def system(self, state: ChainState | None) -> ChainState | None:
        """The chains stay, to go on from their last state."""
        if self.places_knots:
            survey = self._survey(0)
            if survey is None:
                return None
            job = Summing(blank(self.model), self.vocabulary, True, survey.layouts)
            stream = self._again(job, self.learned.kept)
        else:
            job = Summing(blank(self.model), self.vocabulary, False, None)
            if (stream := self._first(job, self.learned.kept)) is None:
                return None
        ensemble, marks = (state.ensemble, state.marks) if state else (None, {})
        return ChainState(stream.rows.seen, stream, ensemble, marks)

    def _survey(self, quota: int) -> Survey | None:
        layouts = self.learned.layouts
        job = Surveying(blank(self.model), self.vocabulary, False, quota)
        return self._first(job, Survey.of_layouts(layouts) if layouts else None, self.places_knots)

    def _first(self, job: Job, before: Any, in_turn: bool = False) -> Any:
        """The pass that learns the levels and counts the rows."""
        tally = self._pass(job, before, in_turn)
        if tally.n_blank and self.columns:  # only a row that is blank in every column is skipped
            self.columns = None
            tally = self._pass(job, before, in_turn)
        self.sizes, self.n_dropped = tally.sizes, tally.n_dropped
        if not tally.sizes or tally.vocabulary is None:
            return None
        warn_of_twins(tally.vocabulary, self.vocabulary)
        self.vocabulary = tally.vocabulary
        self.model._encoder.restore(self.vocabulary)
        if before is None:  # a first row brings the checks of prior= and constraints=
            self.model._absorb(None, tally.found.layouts[0].origin[None].copy())
        return tally.found

    def _again(self, job: Job, before: Any = None) -> Any:
        tally = self._pass(job, before, False)
        if tally.sizes != self.sizes:
            raise DataError(CHANGED)
        return tally.found

    def _pass(self, job: Job, before: Any, in_turn: bool) -> Tally:
        first = Tally({}, 0, 0, self.vocabulary, before, "the model", leads=True)
        plan = Pass(pickle.dumps(job), pickle.dumps(first), in_turn, self.columns)
        return pickle.loads(self.run(plan))
