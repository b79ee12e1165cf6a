"""Count memories from different rows, brought to the same columns, nodes and age, and added."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.design.union import Codes, recoded
from onlinebayes.engines.streaming.fit import Fit, Problem, Tuning
from onlinebayes.engines.streaming.memory import (
    LEAST_WEIGHT,
    STREAM,
    Memory,
    converge,
    decay,
    prepare,
)
from onlinebayes.engines.streaming.regrouping import regrouped
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.engines.streaming.statistics import Statistics
from onlinebayes.engines.streaming.stream import CountStream
from onlinebayes.engines.streaming.thinning import capacity, thin
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian


class Shard(NamedTuple):
    """The part of a `Memory` that adds up, in columns and at an age that all shards share."""

    frozen: Statistics | None
    rows: Floats
    weights: Floats
    top: float

    def at(self, spec: Spec, layout: Layout, centre: int) -> "Shard":
        """With its nodes about this log kappa."""
        problem = Problem(spec, layout, self.frozen, self.rows, self.weights)
        return self._replace(frozen=problem.frozen_at(centre))


def add(shards: Sequence[Shard]) -> Shard:
    """Their nodes must be the same."""
    frozen = [each.frozen for each in shards if each.frozen is not None]
    total = frozen[0].scaled(1) if frozen else None
    for more in frozen[1:]:
        total.include(more)  # type: ignore[union-attr]
    rows, weights = (np.concatenate([each[part] for each in shards]) for part in (1, 2))
    return Shard(total, rows, weights, max(each.top for each in shards))


def flushed(spec: Spec, stream: CountStream) -> Memory:
    """The stream's memory, with the waiting rows live. It shares nothing that changes."""
    rows = stream.waiting[: stream.n_waiting]
    if not len(rows):
        return stream.memory
    memory, _, weights = prepare(spec, stream.memory, stream.current, rows)
    live = memory.problem(spec, rows, weights)
    return replace(memory, rows=live.rows, weights=live.weights)


def merge(
    spec: Spec, layout: Layout, memories: Sequence[Memory], codes: Sequence[Codes]
) -> CountStream:
    """Of all their rows. Where age counts rows, each memory's come after those before it."""
    clocks = np.array([each.now for each in memories])
    if spec.half_life is not None and "time" not in spec.encoder.extras:
        clocks = np.cumsum([each.layout.n_seen for each in memories]) - 1.0
    now = float(clocks.max())
    shards = [
        moved(memory, layout, own, decay(spec, now, clock))
        for memory, own, clock in zip(memories, codes, clocks.tolist(), strict=True)
    ]
    problem, found = fit_afresh(spec, layout, shards)
    return resumed(problem, found, now, max(each.top for each in shards))


def fit_afresh(spec: Spec, layout: Layout, shards: Sequence[Shard]) -> tuple[Problem, Fit]:
    """Each shard froze its sites about its own fit. So start from the live rows, which did not."""
    guess, tuning = None, Tuning.start(spec)
    if any(each.frozen for each in shards):
        alone = [each._replace(frozen=each.frozen and each.frozen.faded(0)) for each in shards]
        solution = fit_together(replace(spec, polya=False), layout, alone, None, tuning)[1].solution
        guess, tuning = solution.posterior, solution.tuning
    return fit_together(spec, layout, shards, guess, tuning)


def fit_together(
    spec: Spec,
    layout: Layout,
    shards: Sequence[Shard],
    guess: Gaussian | None,
    tuning: Tuning,
) -> tuple[Problem, Fit]:
    """With the nodes where the last shard has them, if they suit `tuning`."""
    centre = tuning.centre(shards[-1].frozen)
    frozen, rows, weights, _ = add([each.at(spec, layout, centre) for each in shards])
    memory = Memory(layout, frozen, rows, weights, None, tuning)
    return converge(spec, memory, guess, rows[:0], weights[:0])


def resumed(problem: Problem, found: Fit, now: float, top: float) -> CountStream:
    """A stream that goes on from this fit."""
    layout, tuning = problem.layout, found.solution.tuning
    if len(problem.rows) > capacity(layout):
        rng = np.random.default_rng([STREAM, layout.n_seen, 1])  # not the next refit's draws
        problem = thin(problem, tuning, found.points, rng)[0]
    empty = replace(Memory.start(problem.spec), layout=layout, now=now, top=top)
    return CountStream.after(problem.spec, empty.holding(problem, found))


def moved(memory: Memory, layout: Layout, codes: Codes, factor: float) -> Shard:
    """In the union's columns, and with its weight multiplied by `factor`."""
    weights = memory.weights * factor
    felt = (weights >= LEAST_WEIGHT) | (factor == 1)
    frozen, own = memory.frozen, memory.layout
    if frozen is not None and felt.any():
        if own.eliminated != layout.eliminated:
            own = replace(own, eliminated=layout.eliminated)
            frozen = regrouped(frozen, memory.layout, own)
        frozen = frozen.transferred(own.transfer(layout, codes))
        frozen = replace(frozen, groups=_moved_groups(frozen, own, layout, codes)).scaled(factor)
    rows = recoded(memory.rows[felt], codes)
    return Shard(frozen if felt.any() else None, rows, weights[felt], memory.top)


def _moved_groups(frozen: Statistics, old: Layout, new: Layout, codes: Codes) -> Floats:
    """Each group's sums at its new code, with the slopes' variables about the new origin."""
    if (grouping := new.grouping) is None:
        return frozen.groups
    groups = np.zeros((coded.n_groups(new), *frozen.groups.shape[1:]))
    groups[codes[grouping.factor][: len(frozen.groups)]] = frozen.groups
    if grouping.intercept:
        for j, slot in enumerate(grouping.slopes, 1):
            shift = old.origin[slot] - new.origin[slot]
            groups[:, j] += shift * groups[:, 0]
            groups[:, :, new.size + j] += shift * groups[:, :, new.size]
    return groups
