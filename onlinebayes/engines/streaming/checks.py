"""Whether a file's streamed count model is one that its formula and some rows could have made."""

import math

from onlinebayes.design.checks import check_layout, check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import Formula
from onlinebayes.design.layout import Layout
from onlinebayes.design.roles import n_effects, n_groups
from onlinebayes.engines.streaming import running
from onlinebayes.engines.streaming.fit import Tuning
from onlinebayes.engines.streaming.memory import Memory, check_groups
from onlinebayes.engines.streaming.statistics import Statistics
from onlinebayes.engines.streaming.stream import CountStream
from onlinebayes.families.counts import histograms
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import (
    LARGEST_LOG,
    expect,
    expect_finite,
    expect_positive,
    expect_within,
    is_count,
)
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.checks import check_gaussian, check_grid


def check_stream(stream: CountStream, encoder: Encoder) -> None:
    layout, dials = stream.memory.layout, stream.dials
    _check_memory(stream.memory, encoder)
    check_gaussian(stream.current, layout)
    expect(len(dials) == running.CODES + encoder.width, "counters")
    expect(dials[running.SEEN] == layout.n_seen, "counts of rows")
    expect(is_count(dials[running.WAITING], len(stream.waiting)), "counts of rows")
    expect(is_count(dials[running.PUT_OFF], dials[running.WAITING]), "counts of rows")
    expect_finite("counters", dials[[running.ANCHOR, running.NOW, running.RATE, running.TOP]])
    half_lives = (dials[running.NOW] - dials[running.ANCHOR]) * dials[running.RATE]
    expect(0 <= half_lives <= LARGEST_LOG and dials[running.RATE] >= 0, "times")
    expect(abs(math.log(dials[running.KAPPA])) <= LARGEST_LOG, "values of kappa")
    check_level_limits(dials[running.CODES :], layout)
    if layout.grouping is not None:
        listed = dials[running.CODES + layout.grouping.factor]
        expect(listed < len(stream.current.groups), "counts of groups")
    check_rows(stream.waiting[: stream.n_waiting], encoder)


def check_level_limits(limits: Floats, layout: Layout) -> None:
    """A row goes straight to the kernels if its codes are below these limits."""
    stored = {slot for block in layout.columns for slot in block.factors}
    expect(all(limits[slot] == layout.counts[slot] for slot in stored), "counts of levels")


def check_tuning(tuning: Tuning, layout: Layout, formula: Formula) -> None:
    check_grid(tuning.kappa)
    expect(all(abs(log_sd) <= LARGEST_LOG for log_sd in tuning.log_sds.values()), "sds")
    if tuning.group is not None:
        terms = [] if layout.grouping is None else [formula.groups[layout.eliminated]]
        effects = n_effects(layout)
        correlations = sum(effects * (effects - 1) // 2 for term in terms if term.correlated)
        expect(len(tuning.group) == effects + correlations, "groups' sds")
        expect_finite("groups' sds", tuning.group)
        expect_within("groups' sds", tuning.group[:effects], -LARGEST_LOG, LARGEST_LOG)


def _check_memory(memory: Memory, encoder: Encoder) -> None:
    layout = memory.layout
    check_layout(layout, encoder, 0, eliminate=True)
    check_groups(layout)
    check_rows(memory.rows, encoder, layout.counts)
    expect(0 < len(memory.rows) <= layout.n_seen, "counts of rows")
    expect_positive("weights", memory.weights)
    expect(memory.now < math.inf and math.isfinite(memory.top), "latest time and largest count")
    check_tuning(memory.tuning, layout, encoder.formulas[0])
    expect(memory.posterior is not None, "posterior's moments")
    if memory.posterior is not None:
        check_gaussian(memory.posterior, layout)
    if memory.frozen is not None:
        _check_frozen(memory.frozen, layout)


def _check_frozen(frozen: Statistics, layout: Layout) -> None:
    groups, effects, _, lanes = frozen.groups.shape
    expect(len(frozen.dense) == layout.size and lanes == LANES, "frozen sums' columns")
    expect(effects == n_effects(layout), "frozen sums' groups")
    expect(groups <= max(n_groups(layout), 1), "frozen sums' groups")
    expect(frozen.histograms.shape[1] == histograms.BINS, "histograms")
    expect(abs(frozen.centre) <= LARGEST_LOG, "values of kappa")
    expect_finite("frozen sums", frozen.dense, frozen.groups, frozen.scalars, frozen.histograms)
