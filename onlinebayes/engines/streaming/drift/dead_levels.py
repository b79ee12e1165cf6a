"""The levels that a drifting count model has all but forgotten, and its past without them."""

import math
from dataclasses import replace

import numpy as np

from onlinebayes.design.part_layouts import diagonal
from onlinebayes.design.renumbering import Renumbering, level_weights, levels_in
from onlinebayes.engines.streaming.dead_levels import least_weight
from onlinebayes.engines.streaming.drift.past import DEAD_HALF_LIVES, Past
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Bools


def live_levels(spec: Spec, stream: DriftStream) -> dict[int, Bools]:
    """Those of the rows not yet frozen, those that the sums still weigh, and recent groups."""
    past = stream.past
    progress = stream.buffer.progress
    rows = np.concatenate([past.rows, stream.buffer.held])
    live = levels_in(rows, spec.encoder)
    if past.levels is None or past.sums is None:
        return live
    least = least_weight(spec, rows, np.ones(len(rows)), progress.dispersion)
    least /= spec.decay(progress.now, past.now) or 1e-300
    totals = [(past.layout, past.sums.gram[0])]
    if others := past.sums.others:
        spans = zip(others.layouts.layouts, others.layouts.columns, strict=True)
        totals += [(layout, others.gram[own.start, own]) for layout, own in spans]
    since = progress.now - DEAD_HALF_LIVES * (spec.half_life or math.inf)
    for slot, is_live in live.items():
        for layout, sums in totals:
            if (weights := level_weights(layout, sums, slot)) is not None:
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
        old = sums.others.layouts
        new = replace(old, layouts=tuple(map(renumbering.layout, old.layouts)))
        from_new = diagonal(list(map(renumbering.transfer, old.layouts, new.layouts)))
        from_old = new.transfer(old, renumbering.kept)
        sums = sums.others_moved(new, from_new, from_old)
        estimate = replace(estimate, others=estimate.others.carried(old).moved(new, from_old))
    return replace(
        past,
        layout=layout,
        levels=past.levels.keeping(renumbering.kept).about(np.zeros(len(back)), back),
        sums=sums,
        rows=renumbering.rows(past.rows)[0],
        sample=past.sample and past.sample.renumbered(renumbering),
        estimate=replace(estimate, mean=forward @ estimate.mean, probes=forward @ estimate.probes),
    )
