"""Memories of different rows, brought to the same columns, nodes and age, and added."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.design.union import Codes, recoded
from onlinebayes.engines.streaming.anchors import NO_ANCHORS, Anchors
from onlinebayes.engines.streaming.calibration import calibrated
from onlinebayes.engines.streaming.fit import StaticFit, converge
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.memory import Memory, prepare
from onlinebayes.engines.streaming.regrouping import regrouped
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.engines.streaming.thinning import SEED, capacity, thin
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian


class Summand(NamedTuple):
    """The part of a `Memory` that adds up, in columns and at an age that all shards share."""

    frozen: SiteSums | None
    rows: Floats
    weights: Floats
    top: float
    anchors: Anchors = NO_ANCHORS

    def likelihood(self, spec: Spec, layout: Layout) -> Likelihood:
        return Likelihood(spec, layout, self.frozen, self.rows, self.weights, self.anchors)


def add(summands: Sequence[Summand]) -> Summand:
    """Their nodes must be the same."""
    frozen = [each.frozen for each in summands if each.frozen is not None]
    total = None
    if frozen:
        total = frozen[0].scaled(1)
        for more in frozen[1:]:
            total.include(more)
    rows = np.concatenate([each.rows for each in summands])
    weights = np.concatenate([each.weights for each in summands])
    own = [each.anchors.padded(len(each.rows)) for each in summands]
    is_calibrated = all(each.is_calibrated or not each.gained.any() for each in own)
    anchors = Anchors(np.hstack([each.sums for each in own]), is_calibrated=is_calibrated)
    return Summand(total, rows, weights, max(each.top for each in summands), anchors)


def flushed(spec: Spec, stream: StaticStream) -> Memory:
    """The stream's memory, with the waiting rows live. It shares nothing that changes."""
    rows = stream.buffer.held
    if not len(rows):
        return stream.memory
    memory, _, weights = prepare(spec, stream.memory, stream.current, rows)
    live = memory.likelihood(spec, rows, weights)
    anchors = memory.anchors.padded(len(live.rows))
    return replace(memory, rows=live.rows, weights=live.weights, anchors=anchors)


def merge(
    spec: Spec, layout: Layout, memories: Sequence[Memory], codes: Sequence[Codes]
) -> StaticStream:
    """Of all their rows. Where age counts rows, each memory's come after those before it."""
    clocks = spec.clocks([each.now for each in memories], [m.layout.n_seen for m in memories])
    now = max(clocks)
    factors = [spec.decay(now, clock) for clock in clocks]

    def fit(parts: Sequence[Memory]) -> StaticFit:
        return fit_afresh(spec, layout, list(map(moved, parts, repeat(layout), codes, factors)))

    found = fit(memories)
    if found.likelihood.measured(found.solution.hyper, found.points).anchors.is_strained:
        found = fit([calibrated(spec, each) for each in memories])
    return resumed(found, now, max(each.top for each in memories))


def fit_afresh(spec: Spec, layout: Layout, summands: Sequence[Summand]) -> StaticFit:
    """Each shard froze its sites about its own fit. So start from the live rows, which did not."""
    guess = None
    hyper = Hyperparameters.start(spec.family)
    if any(each.frozen for each in summands):
        alone = [each._replace(frozen=each.frozen and each.frozen.faded(0)) for each in summands]
        solution = fit_together(spec.without_bound(), layout, alone, None, hyper).solution
        guess, hyper = solution.posterior, solution.hyper
    return fit_together(spec, layout, summands, guess, hyper)


def fit_together(
    spec: Spec,
    layout: Layout,
    summands: Sequence[Summand],
    guess: Gaussian | None,
    hyper: Hyperparameters,
) -> StaticFit:
    """With the nodes where the last summand has them, if they suit `hyper`."""
    return converge(
        aligned(spec, layout, summands, hyper.centre(summands[-1].frozen)), guess, hyper
    )


def aligned(spec: Spec, layout: Layout, summands: Sequence[Summand], centre: int) -> Likelihood:
    """Their sum, with its nodes about this centre."""
    own = [
        each._replace(frozen=each.likelihood(spec, layout).frozen_at(centre)) for each in summands
    ]
    return add(own).likelihood(spec, layout)


def resumed(found: StaticFit, now: float, top: float) -> StaticStream:
    """A stream that goes on from this fit."""
    likelihood = found.likelihood.measured(found.solution.hyper, found.points)
    spec, layout = likelihood.spec, likelihood.layout
    if len(likelihood.rows) > capacity(layout):
        rng = np.random.default_rng([SEED, layout.n_seen, 1])  # not the next refit's draws
        likelihood = thin(likelihood, found.solution.hyper, found.points, rng).likelihood
    empty = replace(Memory.start(spec), layout=layout, now=now, top=top)
    return StaticStream.after(spec, empty.holding(likelihood, found.solution))


def moved(memory: Memory, layout: Layout, codes: Codes, factor: float) -> Summand:
    """In the union's columns, and with its weight multiplied by `factor`."""
    weights = memory.weights * factor
    kept = (weights >= LEAST_WEIGHT) | (factor == 1)
    frozen = memory.frozen if kept.any() else None
    own = memory.layout
    if frozen is not None:
        if own.grouping != layout.grouping:
            own = own.eliminating_as(layout)
            frozen = regrouped(frozen, memory.layout, own)
        frozen = frozen.transferred(own.transfer(layout, codes))
        frozen = replace(frozen, groups=_moved_groups(frozen, own, layout, codes)).scaled(factor)
    rows = recoded(memory.rows[kept], codes)
    return Summand(frozen, rows, weights[kept], memory.top, memory.anchors.of(kept, factor))


def _moved_groups(frozen: SiteSums, old: Layout, new: Layout, codes: Codes) -> Floats:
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
