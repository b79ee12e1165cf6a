"""Whether a file's streamed count model is one that its formula and some rows could have made."""

import math

from onlinebayes.design.checks import MOST_ROWS, check_layout, check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import Formula
from onlinebayes.design.layout import Layout
from onlinebayes.design.roles import n_effects, n_groups
from onlinebayes.design.rows import LARGEST_COUNT
from onlinebayes.engines.streaming.anchors import Anchors
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.memory import Memory, check_groups
from onlinebayes.engines.streaming.stream import MOST_SPARE, StaticStream
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import (
    LARGEST_LOG,
    expect,
    expect_finite,
    expect_within,
)
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.checks import check_gaussian, check_grid


def check_stream(stream: StaticStream, encoder: Encoder, family: Family) -> None:
    layout = stream.memory.layout
    buffer = stream.buffer
    check_memory(stream.memory, encoder, family)
    expect(stream.memory.posterior is not None, "posterior's moments")
    if stream.journal is not None:
        stream.journal.check(
            stream.memory, layout, encoder, lambda each: check_memory(each, encoder, family)
        )
    check_gaussian(stream.current, layout, running=True)
    check_buffer(buffer, layout, encoder)
    progress = buffer.progress
    expect(progress.n_fitted == 0 and stream.n_spare <= MOST_SPARE, "counts of rows")
    expect(0 <= (progress.now - progress.refit_time) * progress.forgetting <= LARGEST_LOG, "times")
    if layout.grouping is not None:
        listed = buffer.limits[layout.grouping.factor]
        expect(listed < len(stream.current.groups), "counts of groups")


def check_buffer(buffer: Buffer, layout: Layout, encoder: Encoder) -> None:
    """`layout` is the last refit's. A row goes straight to the kernels if it is within limits."""
    progress = buffer.progress
    expect(len(buffer.limits) == encoder.width, "counters")
    expect(progress.n_fitted + progress.n_deferred <= progress.n_held, "counts of rows")
    expect(progress.n_held <= len(buffer.rows), "counts of rows")
    expect(progress.n_before + progress.n_fitted == layout.n_seen > 0, "counts of rows")
    numbers = progress.refit_time, progress.now, progress.forgetting, progress.top
    expect(all(map(math.isfinite, numbers)) and progress.forgetting >= 0, "counters")
    expect(abs(math.log(progress.dispersion)) <= LARGEST_LOG, "values of kappa")
    stored = {slot for block in layout.columns for slot in block.factors}
    expect(all(buffer.limits[slot] == layout.counts[slot] for slot in stored), "counts of levels")
    check_rows(buffer.held, encoder)


def check_hyperparameters(hyper: Hyperparameters, layout: Layout, formula: Formula) -> None:
    check_grid(hyper.dispersion)
    check_sds(hyper.log_sds, hyper.group, layout, formula)


def check_sds(
    log_sds: dict[str, float], group: Floats | None, layout: Layout, formula: Formula
) -> None:
    expect(all(abs(log_sd) <= LARGEST_LOG for log_sd in log_sds.values()), "sds")
    if group is not None:
        terms = [] if layout.eliminated < 0 else [formula.groups[layout.eliminated]]
        effects = n_effects(layout) if terms else 0
        correlations = sum(effects * (effects - 1) // 2 for term in terms if term.correlated)
        expect(len(group) == effects + correlations, "groups' sds")
        expect_finite("groups' sds", group)
        expect_within("groups' sds", group[:effects], -LARGEST_LOG, LARGEST_LOG)


def check_anchors(anchors: Anchors, n_live: int) -> None:
    expect(anchors.sums.shape in ((3, 0), (3, n_live)), "anchors")
    expect_finite("anchors", anchors.sums)
    expect_within("anchors", anchors.gained, 0, math.inf)


def check_memory(memory: Memory, encoder: Encoder, family: Family) -> None:
    layout = memory.layout
    check_layout(layout, encoder, 0, eliminate=True)
    expect(not layout.sparse, "tiers")
    check_groups(layout)
    check_rows(memory.rows, encoder, layout)
    expect(0 < len(memory.rows) <= layout.n_seen, "counts of rows")
    expect_within("weights", memory.weights, math.ulp(0), LARGEST_COUNT * MOST_ROWS)
    check_anchors(memory.anchors, len(memory.rows))
    expect(memory.now < math.inf and math.isfinite(memory.top), "latest time and largest count")
    check_hyperparameters(memory.hyper, layout, encoder.formulas[0])
    if memory.posterior is not None:
        check_gaussian(memory.posterior, layout)
    if memory.frozen is not None:
        _check_frozen(memory.frozen, layout, family)


def _check_frozen(frozen: SiteSums, layout: Layout, family: Family) -> None:
    groups, effects, _, lanes = frozen.groups.shape
    expect(len(frozen.dense) == layout.size and lanes == LANES, "frozen sums' columns")
    expect(effects == n_effects(layout), "frozen sums' groups")
    expect(groups <= max(n_groups(layout), 1), "frozen sums' groups")
    expect(frozen.family_sums.shape == family.empty_sums().shape, "histograms")
    expect(abs(frozen.centre) <= LARGEST_LOG, "values of kappa")
    expect_finite("frozen sums", *frozen.arrays())
