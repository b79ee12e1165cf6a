"""Whether a file's sparse count model is one that its formula and some rows could have made."""

import math

from onlinebayes.design.checks import MOST_ROWS, check_layout, check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.rows import LARGEST_COUNT
from onlinebayes.engines.streaming.checks import check_buffer, check_hyperparameters, check_memory
from onlinebayes.engines.streaming.crossed.stream import CrossedStream
from onlinebayes.families.family import Family
from onlinebayes.numerics.checks import LARGEST_LOG, expect, expect_within
from onlinebayes.posterior.tier_checks import check_tiered, expect_moderate


def check_stream(stream: CrossedStream, encoder: Encoder, family: Family) -> None:
    held = stream.held
    layout = held.layout
    check_layout(layout, encoder, 0, eliminate=True)
    expect(layout.sparse, "tiers")
    check_rows(held.rows, encoder, layout)
    expect(len(held.rows) <= layout.n_seen and (len(held.rows) or held.sealed), "counts of rows")
    most = LARGEST_COUNT * MOST_ROWS
    expect_within("weights", held.weights, -most if held.sealed else math.ulp(0), most)
    expect(held.now < math.inf and math.isfinite(held.top), "latest time and largest count")
    for memory, codes, weight in held.sealed:
        check_memory(memory, encoder, family)
        expect(memory.frozen is not None and 0 < weight <= 1, "frozen sums")
        expect({slot: len(own) for slot, own in codes.items()} == memory.layout.counts, "levels")
        for slot, own in codes.items():
            expect_within("level codes", own, 0, layout.counts[slot] - 1)
    check_buffer(stream.buffer, layout, encoder)
    progress = stream.buffer.progress
    expect(progress.n_fitted == progress.n_deferred == 0, "counts of rows")
    expect(0 <= (progress.now - progress.refit_time) * progress.forgetting <= LARGEST_LOG, "times")
    check_hyperparameters(stream.hyper, layout, encoder.formulas[0])
    for values in stream.parameters.values():
        expect_within("sds", values, -LARGEST_LOG, LARGEST_LOG)
    gaussian = stream.gaussian
    check_tiered(gaussian, layout)
    n_noises = len(gaussian.effects.table) + gaussian.dense.shape[1] - 1
    expect(len(stream.learned) == n_noises, "effects")
    expect_moderate(stream.learned)
