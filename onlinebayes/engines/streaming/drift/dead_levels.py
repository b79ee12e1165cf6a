"""The levels that a drifting count model has all but forgotten, and its past without them."""

import math
from dataclasses import replace

import numpy as np

from onlinebayes.design.renumbering import Renumbering, level_weights, levels_in
from onlinebayes.engines.streaming.dead_levels import least_weight
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Bools

_DEAD_HALF_LIVES = 12  # since a group's last row: a thousand such rows weigh less than one


def live_levels(spec: Spec, stream: DriftStream) -> dict[int, Bools]:
    """Those of the rows not yet frozen, those that the sums still weigh, and recent groups."""
    past = stream.past
    progress = stream.buffer.progress
    rows = np.concatenate([past.rows, stream.buffer.held])
    live = levels_in(rows, spec.encoder)
    if past.levels is None or past.sums is None:
        return live
    if past.sums.others:
        for slot in past.sums.others.layouts.stored_counts:  # the other parts keep every level
            live[slot][:] = True
    least = least_weight(spec, rows, np.ones(len(rows)), progress.dispersion)
    sums = past.sums.gram[0] * spec.decay(progress.now, past.now)
    since = progress.now - _DEAD_HALF_LIVES * (spec.half_life or math.inf)
    for slot, is_live in live.items():
        if (weights := level_weights(past.layout, sums, slot)) is not None:
            is_live[: len(weights)] |= weights >= least
        if slot in past.levels.slots:
            clocks = past.levels.clocks_of(slot)
            is_live[: len(clocks)] |= clocks > since
    return live


def renumbered(spec: Spec, past: Past, renumbering: Renumbering) -> Past:
    """`spec` has the new codes."""
    if past.levels is None or past.sums is None or past.estimate is None:
        return Past.start(spec)
    others = past.sums.others
    counts = past.layout.counts | (others.layouts.stored_counts if others else {})
    renumbering = renumbering.within(replace(past.layout, counts=counts))
    layout = renumbering.layout(past.layout)
    back = renumbering.transfer(past.layout, layout)
    forward = layout.transfer(past.layout, renumbering.kept)
    estimate = past.estimate
    sums = past.sums.transferred(back)
    cells = sums.cells and sums.cells.renumbered(renumbering)
    sums = replace(sums, cells=cells, sensitivities=None)
    if sums.others and estimate.others:
        layouts = sums.others.layouts
        layouts = replace(layouts, layouts=tuple(map(renumbering.layout, layouts.layouts)))
        sums = replace(sums, others=replace(sums.others, layouts=layouts))
        estimate = replace(estimate, others=replace(estimate.others, layouts=layouts))
    return replace(
        past,
        layout=layout,
        levels=past.levels.keeping(renumbering.kept).about(np.zeros(len(back)), back),
        sums=sums,
        rows=renumbering.rows(past.rows)[0],
        estimate=replace(estimate, mean=forward @ estimate.mean, probes=forward @ estimate.probes),
    )
