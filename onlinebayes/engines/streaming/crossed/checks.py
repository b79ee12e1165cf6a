"""Whether a file's sparse count model is one that its formula and some rows could have made."""

import math

import numpy as np

from onlinebayes.design.checks import MOST_ROWS, check_layout, check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.rows import LARGEST_COUNT
from onlinebayes.engines.streaming.checks import (
    check_buffer,
    check_hyperparameters,
    check_memory,
    check_sds,
)
from onlinebayes.engines.streaming.crossed.dense_forms import form_of
from onlinebayes.engines.streaming.crossed.stream import CrossedStream
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts.checks import check_memory as check_part_memory
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.checks import LARGEST_LOG, expect, expect_within
from onlinebayes.posterior.tier_checks import check_shared, check_tiered, expect_moderate


def check_stream(stream: CrossedStream, encoder: Encoder, spec: Spec) -> None:
    held = stream.held
    layouts = held.layouts
    layout = held.layout
    _check_layouts(stream, encoder, spec)
    check_rows(held.rows, encoder, layout)
    expect(len(held.rows) <= layout.n_seen and (len(held.rows) or held.sealed), "counts of rows")
    most = LARGEST_COUNT * MOST_ROWS
    expect_within("weights", held.weights, -most if held.sealed else math.ulp(0), most)
    heaviest = np.maximum(spec.frequencies(held.rows), LEAST_WEIGHT)
    expect((held.weights >= -heaviest).all(), "retracted rows' weights")
    expect(held.now < math.inf and math.isfinite(held.top), "latest time and largest count")
    for memory, codes, weight in held.sealed:
        expect(form_of(memory) is form_of(spec), "frozen sums")
        if isinstance(spec, PartSpec):
            check_part_memory(memory, encoder, spec.compound)
        else:
            check_memory(memory, encoder, spec.family)
        expect(memory.frozen is not None and 0 < weight <= 1, "frozen sums")
        counts = form_of(spec).layouts(memory).counts
        expect({slot: len(own) for slot, own in codes.items()} == counts, "levels")
        for slot, own in codes.items():
            expect_within("level codes", own, 0, layouts.counts[slot] - 1)
    progress = stream.buffer.progress
    expect(progress.n_fitted == progress.n_deferred == 0, "counts of rows")
    expect(0 <= (progress.now - progress.refit_time) * progress.forgetting <= LARGEST_LOG, "times")
    for values in stream.parameters.values():
        expect_within("sds", values, -LARGEST_LOG, LARGEST_LOG)
    gaussian = stream.gaussian
    expect(len(gaussian.dense) == len(gaussian.design.loadings) == layouts.size, "columns")
    parts = list(map(gaussian.of_part, layouts.columns))
    for part, layout in zip(parts, layouts.layouts, strict=True):
        check_tiered(part, layout)
    check_shared(parts)
    n_noises = len(gaussian.effects.table) + gaussian.dense.shape[1] - 1
    expect(len(stream.learned) == n_noises, "effects")
    expect_moderate(stream.learned)


def _check_layouts(stream: CrossedStream, encoder: Encoder, spec: Spec) -> None:
    """With the buffer and the hyperparameters that go with each."""
    layouts = stream.held.layouts
    hyper = stream.hyper
    has_parts = isinstance(spec, PartSpec)
    expect(
        layouts.parts == (spec.compound.parts if isinstance(spec, PartSpec) else (MEAN,)), "parts"
    )
    expect(len(layouts.layouts) == len(layouts.parts) and layouts.is_sparse, "tiers")
    expect(isinstance(hyper, Hyperparameters) != has_parts, "sds")
    expect(not has_parts or len(hyper) == len(layouts.parts), "sds")
    for j, (layout, formula) in enumerate(zip(layouts.layouts, encoder.formulas, strict=True)):
        check_layout(layout, encoder, j, eliminate=not has_parts)
        expect(layout.grouping is None, "group terms")
        for name in ("origin", "low", "high", "n_seen"):
            first = getattr(stream.held.layout, name)
            expect(np.array_equal(getattr(layout, name), first), "layout's ranges")
        check_buffer(stream.buffer, layout, encoder)
        if has_parts:
            check_sds(hyper[j].log_sds, hyper[j].group, layout, formula)
        else:
            check_hyperparameters(hyper, layout, formula)
