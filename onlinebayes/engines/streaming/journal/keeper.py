"""Which of a journal's memories a row belongs to, and how rows go into them and come out."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.union import Codes, recoded
from onlinebayes.engines.matching import matched, never_learned
from onlinebayes.engines.merger import Shard
from onlinebayes.engines.streaming.journal import strays
from onlinebayes.engines.streaming.journal.pull import LEAP, Standing
from onlinebayes.engines.streaming.journal.record import Journal
from onlinebayes.engines.streaming.journal.strays import Spans
from onlinebayes.engines.streaming.journal.zeros import Zeros
from onlinebayes.engines.streaming.retraction import present_weights
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.runs import runs as cut

if TYPE_CHECKING:
    from onlinebayes.engines.streaming.journal.engine import JournalingEngine

MOST_CELLS = 1 << 20
"""Of a journal's rows, or 8 MB."""

_MOST_KEPT = 0.75  # of those after a fold, so that there is room for new rows
_LEAST_SAMPLE, _MOST_SAMPLE = 0.1, 0.5  # of them, for positive counts: well over the live rows
_MOST_RUNS = 3  # the right level and two wrong ones: a stream on more is wandering
_BLOCK = 512  # successive rows that are taken to be on one level
_OUTLYING_SCORE = 3.0  # sds: the counts within it pull no fit, and leave out few honest ones
_OUTLYING_SPANS = 0.2  # beyond a covariate's bulk: a smooth's knots would follow rows further out
_FAR_SCORE = 6.5  # no honest count reaches it, even where its run's spread is a fifth too small
_FORGOTTEN = 2.0**-30  # of a run's weight: what is left then pulls nothing
_MOST_SURPLUS = 0.2  # times the root of all rows: so few, left in other sums, hardly move the fit
_LEAST_SHARE = 0.5  # of a memory's weight, by its live sample, in the rows that empty it


class Keeper:
    """Of the journal beside one state, against whose fit rows have their levels."""

    def __init__(self, engine: "JournalingEngine", state: Any) -> None:
        self.engine = engine
        self.state = state
        self.spec = engine.spec

    def standing(self, rows: Floats, weights: Floats | None = None) -> Standing:
        fitted, doubt = self.engine.forecast_by(self.state)(rows)
        weights = np.ones(len(rows)) if weights is None else weights
        counts = self.spec.response(rows)
        return Standing(counts, fitted, doubt, weights, self.engine.explains_zeros)

    def of_memory(self, memory: Any) -> Standing:
        return self.standing(memory.rows, memory.weights)

    @cached_property
    def _live(self) -> Standing:
        return self.of_memory(self.state.memory)

    def is_pulled(self) -> bool:
        standing = self._live
        if self.engine.freezes_kappa and standing.has_stray_zeros():
            return True
        if standing.has_followed_a_few(is_plain=not self.engine.freezes_kappa):
            return True
        covariates = self.state.memory.rows[:, strays.covariates(self.spec.encoder)]
        return standing.is_pulled(covariates) or bool(self._stray_slots or self._stuck)

    def _stray_scores(self, rows: Floats, run: Any) -> Floats:
        """On the scale of counts' scores, against a run's covariates, or with none their own."""
        if run is None:
            spans = Spans.of(self._stray_slots, rows)
        else:
            layouts = (self.engine.layouts(each)[0] for each in (run, self.state.memory))
            leapt = strays.leapt_slots(strays.covariates(self.spec.encoder), *layouts)
            spans = Spans.of(self._stray_slots + leapt, run.rows, run.weights)
        scores = _OUTLYING_SCORE / _OUTLYING_SPANS * spans.distances(rows).max(axis=1, initial=0)
        for slot, value in self._stuck.items():
            scores[rows[:, slot] == value] = 2 * _FAR_SCORE
        return scores

    @cached_property
    def _stuck(self) -> dict[int, float]:
        slots = strays.covariates(self.spec.encoder)
        return strays.stuck_values(slots, self.state.memory.rows, self._live)

    @cached_property
    def _stray_slots(self) -> list[int]:
        slots = strays.covariates(self.spec.encoder)
        return strays.pulled_slots(slots, self.state.memory.rows, self._live)

    def may_move_far(self) -> bool:
        """Once some rows are retracted that are, or may come to be, a twentieth of all."""
        is_mixed = self.is_pulled() or self._live.has_two_modes()
        return is_mixed or self.engine.has_frail_parts(self.state)

    # Keeping it small

    def bounded(self, journal: Journal) -> Journal | None:
        """Within its room; or None, if it no longer has anything to keep apart."""
        if journal.n_cells <= MOST_CELLS:
            return journal
        journal = journal.with_memories(self._if_remembered)
        has_leapt = len(self._levels(journal)) > 1
        if has_leapt or self.is_pulled():
            return self.folded(journal)
        if (zeros := self._zeros(journal, journal.held)) is None:
            return None
        return Journal.of(journal.rows[:0], self.state.memory)._replace(zeros=zeros)

    def folded(self, journal: Journal) -> Journal | None:
        """With most of its rows summed. Those stay that are hardest to tell from honest ones."""
        if journal.n_cells <= MOST_CELLS:
            return journal
        levels = self._levels(journal)
        if not 0 < len(levels) <= _MOST_RUNS:
            return None
        homes = self.standing(journal.rows).nearest(levels, _BLOCK)
        runs: list[Any] = [*journal.runs, *[None] * (len(levels) - len(journal.runs))]
        is_left = np.ones(len(homes), bool)
        for home in np.unique(homes):
            own = np.flatnonzero(homes == home)
            own = own[self._ordinary(journal.rows[own], runs[home])]
            runs[home] = self._learned(runs[home], journal.rows[own])
            is_left[own] = False

        rows = np.concatenate([journal.outliers, journal.rows[is_left]])
        places = np.cumsum([each is not None for each in runs]) - 1  # a new level may have no rows
        runs = list(filter(None, runs))
        largest = np.argmax([each.weights.sum() for each in runs])
        homes = np.concatenate([np.full(len(journal.outliers), largest), places[homes[is_left]]])
        homes, scores = self._owners(runs, rows, homes)
        outlying = np.flatnonzero(scores > _OUTLYING_SCORE)
        by_doubt = np.abs(np.log(scores[outlying] / _FAR_SCORE)).argsort(kind="stable")
        kept = np.sort(outlying[by_doubt[: int(_MOST_KEPT * MOST_CELLS) // rows.shape[1]]])
        homes[kept] = -1
        *runs, far = (
            self._learned(memory, rows[homes == home])
            for home, memory in enumerate([*runs, journal.far])
        )
        summed = np.concatenate([journal.rows[~is_left], rows[homes >= 0]])
        zeros = self._zeros(journal, summed, len(kept))
        return Journal(rows[:0], rows[kept], tuple(runs), far, zeros)

    def _ordinary(self, rows: Floats, run: Any) -> Bools:
        """Of some rows for a run. A fit that strays have flattened cannot judge the others."""
        is_near = self._stray_scores(rows, run) <= _OUTLYING_SCORE
        found = is_near & self.standing(rows).ordinary(_OUTLYING_SCORE)
        if is_near.all() or not found.any():
            return found
        judge = self._beside(run or self._learned(None, rows[found]))
        found[is_near] = judge.standing(rows[is_near]).ordinary(_OUTLYING_SCORE)
        return found

    def _beside(self, memory: Any) -> "Keeper":
        return Keeper(self.engine, self.engine.resumed(memory))

    def _zeros(self, journal: Journal, summed: Floats, n_outliers: int = 0) -> Zeros | None:
        """Its own, and those of some rows that are now summed. None if they are too many."""
        if journal.zeros is None or not self.engine.has_zero_part:
            return None
        is_zero = self.spec.response(summed) == 0
        parts = [journal.zeros, Zeros(summed[is_zero], summed[~is_zero])]
        parts = [each.with_rows(self._unforgotten) for each in parts]
        n_rows = n_outliers + sum(len(each.rows) for each in parts)
        room = _MOST_KEPT - n_rows * summed.shape[1] / MOST_CELLS
        if room < _LEAST_SAMPLE:
            return None
        return Zeros.joined(parts, int(min(room, _MOST_SAMPLE) * MOST_CELLS) // summed.shape[1])

    def _unforgotten(self, rows: Floats) -> Floats:
        if not self.spec.half_life:
            return rows
        return rows[present_weights(self.spec, rows, self.state.memory.now) > _FORGOTTEN]

    def _if_remembered(self, memory: Any) -> Any:
        return memory if self.spec.decay(self.state.memory.now, memory.now) > _FORGOTTEN else None

    def _learned(self, memory: Any, rows: Floats) -> Any:
        return self.engine.refitted(memory, rows) if len(rows) else memory

    def _levels(self, journal: Journal) -> list[float]:
        """Those of its runs, and then any other that two successive blocks of its rows are on."""
        levels = [self.of_memory(each).central_level() for each in journal.runs]
        standing = self.standing(journal.rows)
        blocks = [standing.of(each).central_level() for each in cut(len(journal.rows), _BLOCK)]
        for level, following in itertools.pairwise(blocks):
            if abs(level - following) < LEAP / 2:
                _placed(levels, level)
        return levels

    def _owners(self, runs: Sequence[Any], rows: Floats, homes: Ints) -> tuple[Ints, Floats]:
        """Each row's place among the memories, where `far` follows the runs; and its score at home.

        One that is far from its home goes to the run that it fits best, if it is near to any.
        A zero does not, as it is the same in any units.
        """
        scores = np.array([self._scores(each, rows) for each in runs])
        at_home = scores[homes, np.arange(len(rows))]
        others = np.where(scores.min(axis=0) > _FAR_SCORE, len(runs), scores.argmin(axis=0))
        stays = (at_home <= _FAR_SCORE) | ((self.spec.response(rows) == 0) & (others < len(runs)))
        return np.where(stays, homes, others), at_home

    def _scores(self, run: Any, rows: Floats) -> Floats:
        """Against the run's own fit, or against its covariates if they are further."""
        own = self._beside(run)
        scores = own.standing(rows).scores(own.of_memory(run).bulk().moments().dispersion)
        return np.maximum(scores, self._stray_scores(rows, run))

    # Merging

    def joined(self, journals: Sequence[Journal], codes: Sequence[Codes]) -> Journal | None:
        """Of shards whose codes become these in the state. Runs on one level become one."""
        pairs = list(zip(journals, codes, strict=True))
        groups = self.levels_of(journals, codes)
        if len(groups) > _MOST_RUNS:
            return None
        far = [(each.far, own) for each, own in pairs if each.far]
        rows = np.concatenate([recoded(each.rows, own) for each, own in pairs])
        outliers = np.concatenate([recoded(each.outliers, own) for each, own in pairs])
        runs = tuple(self._merged(each).memory for each in groups)
        zeros = [
            each.zeros.with_rows(partial(recoded, codes=own)) for each, own in pairs if each.zeros
        ]
        journal = Journal(rows, outliers, runs, self._merged(far).memory if far else None)
        if len(zeros) == len(pairs):
            journal = journal._replace(
                zeros=Zeros.joined(zeros, int(_MOST_SAMPLE * MOST_CELLS) // rows.shape[1])
            )
        return self.folded(journal)

    def levels_of(
        self, journals: Sequence[Journal], codes: Sequence[Codes]
    ) -> list[list[tuple[Any, Codes]]]:
        """Their runs, each with its codes, in a list for each level."""
        levels: list[float] = []
        groups: dict[int, list[tuple[Any, Codes]]] = {}
        for journal, own in zip(journals, codes, strict=True):
            for run in journal.runs:
                level = self.standing(recoded(run.rows, own), run.weights).central_level()
                groups.setdefault(_placed(levels, level), []).append((run, own))
        return list(groups.values())

    def same_codes(self) -> Codes:
        return {slot: np.arange(len(each)) for slot, each in self.spec.encoder.levels.items()}

    def _merged(self, parts: Sequence[tuple[Any, Codes]]) -> Any:
        """A stream of these memories, in the state's columns."""
        shards = [Shard(self.engine.layouts(memory), memory) for memory, _ in parts]
        codes = []
        for shard, (_, own) in zip(shards, parts, strict=True):
            counts = {slot: n for each in shard.layouts for slot, n in each.counts.items()}
            codes.append({slot: own[slot][:count] for slot, count in counts.items()})
        n_seen = sum(each.layouts[0].n_seen for each in shards)
        layouts = (replace(each, n_seen=n_seen) for each in self.engine.layouts(self.state.memory))
        return self.engine.merger_type(self.engine).merged(tuple(layouts), shards, codes)

    # Retracting

    def without(self, journal: Journal, rows: Floats) -> Any:
        """A new state, of all the journal's rows but these."""
        gone, found = matched(journal.held, rows)
        of_outliers, of_rows = np.split(~gone, [len(journal.outliers)])
        journal = journal._replace(
            outliers=journal.outliers[of_outliers], rows=journal.rows[of_rows]
        )
        rows = self._remembered(journal, rows[~found])
        if len(rows) and not journal.memories:
            raise never_learned(len(rows))
        owners = self._summed_in(journal, rows)
        total = self.state.n_rows - len(found)
        journal = journal._replace(zeros=journal.zeros and journal.zeros.without(rows))
        zeros = None if journal.memories[1:] else journal.zeros
        left = {
            id(memory): self._less(memory, rows[owners == place], total, zeros)
            for place, memory in enumerate(journal.memories)
        }
        journal = journal.with_memories(lambda memory: left[id(memory)])
        memories = journal.memories
        if memories[1:]:
            memories = (self._merged([(each, self.same_codes()) for each in memories]).memory,)
        state = self.engine.resumed(self._learned(next(iter(memories), None), journal.held))
        is_wanted = journal.memories[1:] or Keeper(self.engine, state).may_move_far()
        return replace(state, journal=journal if is_wanted and state.memory.frozen else None)

    def _remembered(self, journal: Journal, rows: Floats) -> Floats:
        """With a half-life, old rows may have gone with their levels, or with their whole run."""
        if self.spec.half_life is None:
            return rows
        slot = self.spec.encoder.extra_slot("time")
        starts = [self.engine.layouts(each)[0].low[slot] for each in journal.memories]
        return rows[rows[:, slot] >= min([self.state.memory.now - self.engine.remembers, *starts])]

    def _summed_in(self, journal: Journal, rows: Floats) -> Ints:
        """Each row's place among the memories, by the rule that put it there."""
        if not (len(rows) and journal.runs and journal.memories[1:]):
            return np.zeros(len(rows), np.int64)
        levels = [self.of_memory(each).central_level() for each in journal.runs]
        homes = self.standing(rows).nearest(levels, _BLOCK)
        owners, _ = self._owners(journal.runs, rows, homes)
        for home, run in enumerate(journal.runs):  # the rows that it had before the journal began
            moved = np.flatnonzero((homes == home) & (owners != home))
            owners[moved[matched(run.rows, rows[moved])[1]]] = home
        owners = np.where(owners < len(journal.memories), owners, homes)
        largest = np.argmax([each.weights.sum() for each in journal.runs])
        for place, memory in enumerate(journal.memories):
            own = np.flatnonzero(owners == place)
            owners[own[~self._may_hold(memory, rows[own])]] = largest
        return owners

    def _may_hold(self, memory: Any, rows: Floats) -> Bools:
        if memory.frozen is None:
            return matched(memory.rows, rows)[1]
        layout = self.engine.layouts(memory)[0]
        return np.logical_and.reduce((layout.low <= rows) & (rows <= layout.high), axis=1)

    def _less(self, memory: Any, rows: Floats, total: int, zeros: Zeros | None) -> Any:
        """None if they are all of its rows, as far as its live sample shows."""
        if not len(rows):
            return memory
        weights = present_weights(self.spec, rows, memory.now)
        is_most = weights.sum() > _LEAST_SHARE * memory.weights.sum()
        if is_most and matched(memory.rows, rows)[0].all():
            had = self.engine.total_weight(memory) if memory.frozen else memory.weights.sum()
            if weights.sum() / had - 1 > _MOST_SURPLUS * math.sqrt(total) / len(rows):
                raise never_learned()  # here: some came before the journal began
            return None
        stream = self.engine.resumed(memory)
        share = (stream.n_rows - len(rows)) / total
        return self.engine.subtracted(stream, rows, share, zeros).memory


def _placed(levels: list[float], level: float) -> int:
    """The place of the nearest of the `levels`. If none is near, this one is added."""
    gaps = np.abs(np.subtract(levels, level))
    if gaps.min(initial=np.inf) >= LEAP:
        levels.append(level)
        return len(levels) - 1
    return int(gaps.argmin())
