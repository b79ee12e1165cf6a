"""Whether a file's model with several predictors is one that its formulas could have made."""

import functools
import math

import numpy as np

from onlinebayes.design.checks import MOST_ROWS, check_layout, check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.design.rows import LARGEST_COUNT
from onlinebayes.engines.streaming.checks import check_anchors, check_buffer, check_sds
from onlinebayes.engines.streaming.parts.memory import PartMemory, check_groups
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.families.compound.family import Compound
from onlinebayes.numerics.checks import LARGEST_LOG, expect, expect_finite, expect_within
from onlinebayes.posterior.checks import check_moments


def check_stream(stream: PartStream, encoder: Encoder, compound: Compound) -> None:
    expect(isinstance(stream, PartStream), "state")
    layouts = stream.memory.layouts
    buffer = stream.buffer
    check_memory(stream.memory, encoder, compound)
    expect(stream.memory.posterior is not None, "posterior's moments")
    if stream.journal is not None:
        check = functools.partial(check_memory, encoder=encoder, compound=compound)
        stream.journal.check(stream.memory, layouts.layouts[0], encoder, check)
    check_moments(stream.current, layouts.size, layouts.n_effects, running=True)
    for layout in layouts.layouts:
        check_buffer(buffer, layout, encoder)
    progress = buffer.progress
    expect(progress.n_fitted == progress.n_deferred == 0, "counts of rows")
    expect(0 <= (progress.now - progress.refit_time) * progress.forgetting <= LARGEST_LOG, "times")
    if (slot := layouts.group_slot) is not None:
        expect(buffer.limits[slot] < len(stream.current.groups), "counts of groups")


def check_memory(memory: PartMemory, encoder: Encoder, compound: Compound) -> None:
    layouts = memory.layouts
    expect(layouts.parts == compound.parts and len(layouts.layouts) == len(layouts.parts), "parts")
    expect(not layouts.is_sparse, "tiers")
    first = memory.layouts.layouts[0]
    expect(memory.sds is not None and len(memory.sds) == len(layouts.parts), "sds")
    for j, (layout, sds) in enumerate(zip(layouts.layouts, memory.sds or (), strict=True)):
        check_layout(layout, encoder, j, eliminate=True)
        for name in ("origin", "low", "high", "n_seen"):
            expect(np.array_equal(getattr(layout, name), getattr(first, name)), "layout's ranges")
        check_sds(*sds, layout, encoder.formulas[j])
    check_groups(layouts)
    check_rows(memory.rows, encoder, first)
    expect(0 < len(memory.rows) <= first.n_seen, "counts of rows")
    expect_within("weights", memory.weights, math.ulp(0), LARGEST_COUNT * MOST_ROWS)
    expect(len(memory.anchors.each) == N_PARTS, "anchors")
    for anchors in memory.anchors.each:
        check_anchors(anchors, len(memory.rows))
        expect(np.array_equal(anchors.gained, memory.anchors.gained), "anchors")
    expect(memory.now < math.inf and math.isfinite(memory.top), "latest time and largest count")
    if memory.posterior is not None:
        check_moments(memory.posterior, layouts.size, layouts.n_effects)
    if (frozen := memory.frozen) is not None:
        groups, effects, _ = frozen.groups.shape
        expect(len(frozen.dense) == layouts.size, "frozen sums' columns")
        expect(effects == layouts.n_effects and groups <= layouts.n_groups, "frozen sums' groups")
        expect_finite("frozen sums", *frozen.arrays())
