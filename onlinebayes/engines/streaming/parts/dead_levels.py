"""What `streaming.dead_levels` needs of a model with several predictors."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.part_layouts import diagonal
from onlinebayes.design.renumbering import Renumbering, level_weights
from onlinebayes.engines.streaming.dead_levels import of_groups, weighty_levels
from onlinebayes.engines.streaming.parts.fit import converge
from onlinebayes.engines.streaming.parts.memory import PartMemory
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.numerics.arrays import Bools, Floats


def live_levels(spec: PartSpec, stream: PartStream) -> dict[int, Bools]:
    return weighty_levels(spec, stream, stream.buffer.progress.dispersion, _frozen_weights)


def _frozen_weights(memory: PartMemory, slot: int) -> Floats:
    frozen, layouts = memory.frozen, memory.layouts
    if frozen is None:
        return np.empty(0)
    if slot == layouts.group_slot:
        return frozen.sizes
    for layout, own in zip(layouts.layouts, layouts.columns, strict=True):
        if (found := level_weights(layout, frozen.gram[own.start, own], slot)) is not None:
            return found
    return np.empty(0)


def renumbered(spec: PartSpec, stream: PartStream, renumbering: Renumbering) -> PartStream:
    """`spec` has the new codes."""
    memory = stream.flushed(spec)
    old = memory.layouts
    layouts = replace(old, layouts=tuple(map(renumbering.layout, old.layouts)))
    back = diagonal(list(map(renumbering.transfer, old.layouts, layouts.layouts)))
    groups = np.empty(0, np.intp) if old.group_slot is None else renumbering.kept[old.group_slot]
    frozen = memory.frozen and memory.frozen.of_groups(groups).transferred(back)
    forward = layouts.transfer(old, renumbering.kept)
    guess = memory.posterior and of_groups(memory.posterior, groups).moved(forward, back)
    rows, survives = renumbering.rows(memory.rows)
    weights = memory.weights[survives]
    anchors = memory.anchors.padded(len(survives)).of(survives)
    memory = PartMemory(
        layouts, frozen, rows, weights, anchors, guess, memory.sds, memory.now, memory.top
    )
    found = converge(memory.likelihood(replace(spec, rough=True)), guess, memory.sds)
    return PartStream.resumed(spec, memory, found)
