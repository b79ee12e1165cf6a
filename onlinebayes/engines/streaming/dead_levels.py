"""The levels that a static count model has all but forgotten, and its state without them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.eliminating import absorbing
from onlinebayes.design.renumbering import Renumbering, level_weights, levels_in
from onlinebayes.engines.streaming import shards
from onlinebayes.engines.streaming.fit import converge
from onlinebayes.engines.streaming.memory import Memory, in_layout
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.summing import PLAIN
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.posterior.gaussian import Gaussian

_LEAST_INFORMATION = 0.01  # a precision of eta, beside 0.16 from a factor's prior

LIVE_HALF_LIVES = 6
"""For so long, one row is enough to keep its level."""


def least_weight(spec: Spec, rows: Floats, weights: Floats, dispersion: float) -> float:
    """Of a live level: rows that weigh less say next to nothing, even if they are its only ones."""
    mean = float(np.average(spec.response(rows), weights=weights))
    information = mean * mean / spec.family.variance(mean, dispersion) if mean else 0.0
    return _LEAST_INFORMATION / (1 + information)


def live_levels(spec: Spec, stream: StaticStream) -> dict[int, Bools]:
    dispersion = math.exp(stream.memory.hyper.dispersion.centre)
    return weighty_levels(spec, stream, dispersion, _frozen_weights)


def weighty_levels(
    spec: Spec, stream: Any, dispersion: float, frozen_weights: Callable[[Any, int], Floats]
) -> dict[int, Bools]:
    """Of either static engine's stream. `frozen_weights` are its memory's, for a factor's slot."""
    memory = stream.memory
    progress = stream.buffer.progress
    least = least_weight(spec, memory.rows, memory.weights, dispersion)
    least /= spec.decay(max(progress.now, memory.now), memory.now) or 1e-300
    live = levels_in(stream.buffer.held, spec.encoder)
    for slot, is_live in live.items():
        codes = memory.rows[:, slot].astype(np.intp)
        weights: np.ndarray = np.bincount(codes, memory.weights, len(is_live))
        frozen = frozen_weights(memory, slot)
        weights[: len(frozen)] += frozen
        is_live |= weights >= least
        is_live[codes[memory.weights.argmax()]] = True  # so that some row is always left
    return live


def _frozen_weights(memory: Memory, slot: int) -> Floats:
    """A group term with no intercept keeps none, so its live rows speak for it."""
    frozen, layout = memory.frozen, memory.layout
    if frozen is None or slot not in layout.counts:
        return np.empty(0)
    if (grouping := layout.grouping) and grouping.factor == slot and grouping.intercept:
        return frozen.groups[:, 0, layout.size, PLAIN]
    sums = frozen.dense[0, :-1, PLAIN] + frozen.dense[:, 0, PLAIN]
    found = level_weights(layout, sums, slot)
    return np.empty(0) if found is None else found


def of_groups(posterior: Gaussian, kept: Ints) -> Gaussian:
    """With only these groups listed, in this order."""
    places = np.append(np.minimum(kept, len(posterior.groups) - 1), -1)
    return Gaussian(posterior.dense, posterior.groups[places])


def renumbered(spec: Spec, stream: StaticStream, renumbering: Renumbering) -> StaticStream:
    """`spec` has the new codes."""
    memory = shards.flushed(spec, stream)
    old = memory.layout
    layout = renumbering.layout(memory.layout)
    back = renumbering.transfer(old, layout)
    groups = np.empty(0, np.intp) if old.grouping is None else renumbering.kept[old.grouping.factor]
    frozen = memory.frozen
    if frozen is not None:
        if coded.n_groups(old):
            frozen = replace(frozen, groups=frozen.groups[groups[groups < len(frozen.groups)]])
        frozen = frozen.transferred(back)
    start = None
    if (guess := memory.posterior) is not None:
        start = of_groups(guess, groups).moved(layout.transfer(old, renumbering.kept), back)
    rows, survives = renumbering.rows(memory.rows)
    weights = memory.weights[survives]
    anchors = memory.anchors.of(survives)
    memory = replace(memory, frozen=frozen, rows=rows, weights=weights, anchors=anchors)
    memory = replace(memory, layout=layout, posterior=start)
    memory, start = in_layout(memory, absorbing(layout), start)
    rough = replace(spec, rough=not spec.family.lower_bound)
    fit = converge(memory.likelihood(rough, rows[:0], weights[:0]), start, memory.hyper)
    return shards.resumed(fit, memory.now, memory.top)
