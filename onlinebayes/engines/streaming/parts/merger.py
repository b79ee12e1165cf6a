"""How models with several predictors add up: as shards, or by passes over a table in parts.

The method is that of `streaming.shards` and `streaming.passes`.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.survey import Survey
from onlinebayes.design.union import Codes, recoded
from onlinebayes.engines.merger import Chunk, Shard, Statistic, Table
from onlinebayes.engines.streaming.journal.merger import JournalingMerger
from onlinebayes.engines.streaming.parts.anchors import PartAnchors
from onlinebayes.engines.streaming.parts.fit import PartFit, converge
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.memory import PartMemory, check_groups
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.steps import remainder
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.engines.streaming.parts.thinning import thin
from onlinebayes.engines.streaming.parts.transfer import moved_sums
from onlinebayes.engines.streaming.passes import LEAST_PILOT_WEIGHT, MOST_PASSES, PILOT_ROWS
from onlinebayes.engines.streaming.thinning import MOST_ERROR, SEED
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.part_predictors import diagonals

Measured = tuple[PartMemory, Floats]
"""Of some rows; and for each live one, the weight of the frozen rows that it stands for."""


class PartMerger(JournalingMerger):
    """A shard keeps a `PartMemory`."""

    def shard(self) -> Shard:
        memory = self.engine.state.flushed(self.engine.spec)
        return Shard(memory.layouts.layouts, memory)

    def check_limits(self, layouts: Sequence[Layout]) -> None:
        check_groups(self._joined(layouts))

    def merged(
        self, layouts: tuple[Layout, ...], parts: Sequence[Shard], codes: Sequence[Codes]
    ) -> PartStream:
        spec = self.engine.spec
        memories = [each.kept for each in parts]
        clocks = spec.clocks([each.now for each in memories], [m.layouts.n_seen for m in memories])
        shards = [
            moved(memory, self._joined(layouts), own, spec.decay(max(clocks), clock))
            for memory, own, clock in zip(memories, codes, clocks, strict=True)
        ]
        total = replace(added(shards), now=max(clocks))
        return PartStream.resumed(spec, total, fit_afresh(spec, total))

    def after_table(self, state: Any, shard: Shard | None, table: Table) -> PartStream | None:
        survey = table.survey(shard, PILOT_ROWS)
        return None if survey is None else self.after_survey(state, shard, table, survey)

    def after_survey(
        self, state: Any, shard: Shard | None, table: Table, survey: Survey
    ) -> PartStream:
        """As `after_table`, once its columns are known."""
        spec = self.engine.spec
        layouts = self._joined(survey.layouts)
        now = -math.inf if spec.half_life is None else spec.latest_time(survey.layouts[0])
        before = []
        if shard is not None:
            counts = (each.counts.items() for each in shard.layouts)
            codes = {slot: np.arange(count) for slot, count in itertools.chain(*counts)}
            before = [moved(shard.kept, layouts, codes, spec.decay(now, shard.kept.now))]
        ends = itertools.accumulate(table.sizes.values(), initial=state.n_rows if shard else 0)
        starts = dict(zip(table.sizes, ends, strict=False))
        weights = survey.stands_for * spec.weights(survey.sample, survey.positions, now)
        weights = np.maximum(weights / survey.stands_for.mean(), LEAST_PILOT_WEIGHT)
        total = added([*before, PartMemory(layouts, None, survey.sample, weights)])
        found = fit_afresh(spec, total)
        for _ in range(MOST_PASSES):
            posterior, sds, *_ = found.solution
            sites = _Sites(layouts, posterior, now, sum(table.sizes.values()), starts)
            latest, stands_for = table.next_pass(sites)
            total = replace(added([*before, latest]), now=now)
            found = converge(total.likelihood(spec), posterior, sds)
            if _has_converged(latest.likelihood(spec), stands_for, posterior, found):
                break
        else:
            warn(
                f"The fit was still moving after {MOST_PASSES} passes over the table. Fewer terms "
                "or a prior= will help."
            )
        return PartStream.resumed(spec, total, found)

    def _joined(self, layouts: Sequence[Layout]) -> PartLayouts:
        return PartLayouts(tuple(layouts), self.engine.spec.compound.parts)


@dataclass
class _Sites(Statistic):
    """Each part's sites about one posterior. `starts` has each partition's place in the stream."""

    layouts: PartLayouts
    posterior: Gaussian
    now: float
    n_rows: int
    starts: dict[int, int]

    def measure(self, engine: Any, chunk: Chunk) -> Measured:
        spec = engine.spec
        rows = chunk.rows
        start = self.starts.get(chunk.partition, 0) + chunk.start
        weights = spec.weights(rows, start + np.arange(len(rows)), self.now)
        part = PartLikelihood(spec, self.layouts, None, rows, weights)
        rng = np.random.default_rng([SEED, start, 2])
        live, stands_for, _, _ = thin(part, self.posterior, rng, len(rows) / self.n_rows)
        top = spec.top(self.layouts.layouts[0], rows)
        kept = live.frozen, live.rows, live.weights, live.anchors
        return PartMemory(self.layouts, *kept, top=top), stands_for

    def join(self, engine: Any, found: Sequence[Measured], codes: Sequence[Codes]) -> Measured:
        return added([memory for memory, _ in found]), np.concatenate([each for _, each in found])


def moved(memory: PartMemory, layouts: PartLayouts, codes: Codes, factor: float) -> PartMemory:
    """In the union's columns, and with its weight multiplied by `factor`."""
    memory = memory.faded(factor)
    frozen = memory.frozen and moved_sums(memory.frozen, memory.layouts, layouts, codes)
    rows = recoded(memory.rows, codes)
    return PartMemory(layouts, frozen, rows, memory.weights, memory.anchors, top=memory.top)


def added(memories: Sequence[PartMemory]) -> PartMemory:
    frozen = None
    for each in memories:
        frozen = frozen if each.frozen is None else each.frozen.plus(frozen)
    rows = np.concatenate([each.rows for each in memories])
    weights = np.concatenate([each.weights for each in memories])
    top = max(each.top for each in memories)
    anchors = PartAnchors.joined([each.anchors.padded(len(each.rows)) for each in memories])
    return PartMemory(memories[0].layouts, frozen, rows, weights, anchors, top=top)


def fit_afresh(spec: PartSpec, memory: PartMemory) -> PartFit:
    """Each shard froze its sites about its own fit. So start from the live rows, which did not."""
    likelihood = memory.likelihood(spec)
    found = converge(
        replace(likelihood, frozen=memory.frozen and memory.frozen.faded(0)), None, None
    )
    return converge(likelihood, *found.solution[:2]) if memory.frozen else found


def _has_converged(
    live: PartLikelihood, stands_for: Floats, expanded_about: Gaussian, found: PartFit
) -> bool:
    """Whether frozen sites would be off by little at the new fit, even with no live row's help."""
    before = live.points(expanded_about)
    after = live.points(found.solution.posterior)
    curvatures = np.abs(diagonals(live.sites(after)[1]))
    error = (stands_for * curvatures.sum(axis=1)) @ remainder(before, after) ** 2
    freedom = live.weights @ (curvatures * diagonals(after[1])).sum(axis=1)
    return bool(error < MOST_ERROR**2 * math.sqrt(1 + freedom))
