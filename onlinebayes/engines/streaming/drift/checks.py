"""Whether a file's drifting count model is one that its formula and some rows could have made."""

import math
from dataclasses import replace

import numpy as np

from onlinebayes.design.checks import check_layout, check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.checks import check_buffer, check_hyperparameters, check_sds
from onlinebayes.engines.streaming.drift.cell_history import PRECISION, CellHistory
from onlinebayes.engines.streaming.drift.fit import Estimate
from onlinebayes.engines.streaming.drift.other_parts import OtherEstimate, OtherSums
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.engines.streaming.drift.scale_evidence import ScaleEvidence
from onlinebayes.engines.streaming.drift.scales import drift_scales
from onlinebayes.engines.streaming.drift.stream import DriftStream
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.family import Family
from onlinebayes.numerics.checks import (
    LARGEST_LOG,
    expect,
    expect_covariance,
    expect_finite,
    expect_positive,
    expect_within,
)
from onlinebayes.numerics.lanes import LANES
from onlinebayes.posterior.checks import check_drift_levels, check_drift_table, check_moments
from onlinebayes.posterior.gaussian import overflowed
from onlinebayes.posterior.levels import Levels


def check_stream(stream: DriftStream, encoder: Encoder, family: Family) -> None:
    layout, buffer = stream.layout, stream.buffer
    check_layout(layout, encoder, 0, eliminate=False)
    _check_past(stream.past, encoder, family)
    _check_estimate(stream.estimate, layout, encoder, family)
    check_drift_levels(stream.levels, layout, encoder)
    expect(stream.dense.shape[1] == layout.size, "posterior's columns")
    if not overflowed(stream.dense):
        expect_finite("posterior's moments", stream.levels.lines)
        expect_covariance("posterior's moments", stream.dense[:-1])
    check_drift_table(stream.table, stream.levels, encoder)
    expect(set(stream.rare_parts) <= set(range(len(stream.table))), "drift terms")

    others = stream.estimate.others
    for each in (layout, *(others.layouts.layouts if others else ())):
        check_buffer(buffer, each, encoder)
    expect(buffer.progress.n_before == stream.past.layout.n_seen, "counts of rows")
    for slot, count in zip(stream.levels.slots, stream.levels.counts, strict=True):
        expect(slot < 0 or buffer.limits[slot] == count, "counts of levels")


def _check_past(past: Past, encoder: Encoder, family: Family) -> None:
    layout = past.layout
    check_layout(layout, encoder, 0, eliminate=False)
    check_rows(past.rows, encoder, layout)
    expect(len(past.rows) <= layout.n_seen, "counts of rows")
    if past.levels is None or past.sums is None or past.estimate is None:
        expect(past.levels is past.sums is past.estimate and not layout.n_seen, "frozen rows")
        expect(past.sample is None, "sample of series")
        expect(past.now == past.top == -math.inf, "latest time and largest count")
        return
    if past.unfrozen is not None:
        expect(past.unfrozen.unfrozen is None and past.unfrozen.now == past.now, "frozen rows")
        _check_past(replace(past.unfrozen, rows=past.rows), encoder, family)
        check_rows(past.unfrozen.rows, encoder, past.unfrozen.layout)
    clock = encoder.extra_slot("time")
    expect(past.now == (layout.n_seen - 1 if clock is None else layout.high[clock]), "times")
    expect(math.isfinite(past.top), "largest counts")
    _check_estimate(past.estimate, layout, encoder, family)
    check_drift_levels(past.levels, layout, encoder)
    sums = past.sums
    expect(len(sums.linear) == layout.size, "frozen sums' columns")
    expect_finite("frozen sums", past.levels.lines, sums.precision, sums.linear, sums.totals)
    expect_covariance("frozen sums", sums.gram)
    expect(set(past.shared) <= set(past.levels.slots), "drift terms")
    if past.sample is not None:
        check_rows(past.sample.rows, encoder, layout)
        expect(past.sample.slot >= 0 and past.sample.slot in past.levels.slots, "drift terms")
        expect(0 < past.sample.share <= 1, "sample of series")
        expect(len(past.sample.positions) == len(past.sample.rows), "sample of series")
        expect_finite("sample of series", past.sample.positions)
    if sums.cells is not None:
        _check_cells(sums.cells, past.levels, encoder)
    if (carried := sums.sensitivities) is not None:
        n_lines = past.levels.tiers[-1].cells(carried.n_columns).stop
        expect(carried.lanes.shape == (n_lines, LANES), "drifts' levels")
        expect_finite("drifts' levels", carried.lanes)
    _check_other_layouts(sums.others, layout, encoder, family)
    n_coefficients = len(past.estimate.coefficients)
    if sums.others is not None:
        expect(sums.others.layouts.size == n_coefficients, "frozen sums' columns")
        expect(sums.others.cross.shape == (layout.size, n_coefficients), "frozen sums' columns")
        expect_finite("frozen sums", sums.others.cross)
        expect_covariance("frozen sums", sums.others.gram)
    if sums.scales is not None:
        _check_evidence(sums.scales, len(past.estimate.logs), n_coefficients)


def _check_evidence(evidence: ScaleEvidence, n_scales: int, n_coefficients: int) -> None:
    expect(len(evidence.coefficients) == n_coefficients, "frozen sums' columns")
    expect(len(evidence.gradient) == n_scales + n_coefficients, "frozen sums")
    expect(len(evidence.logs) == n_scales, "drifts' sds")
    expect_within("drifts' sds", evidence.logs, -LARGEST_LOG, LARGEST_LOG)
    expect_finite("frozen sums", *evidence)


def _check_cells(cells: CellHistory, levels: Levels, encoder: Encoder) -> None:
    counts = dict(zip(levels.slots, levels.counts, strict=True))
    expect(encoder.extra_slot("time") is not None, "frozen cells")
    expect(set(cells.shared) <= set(counts), "drift terms")
    expect(cells.rows.shape[1] == encoder.width, "frozen cells")
    expect(cells.sites.shape[1] == levels.n_columns + 2, "frozen cells")
    expect_finite("frozen cells", cells.rows, cells.sites)
    expect_positive("frozen cells", cells.sites[:, PRECISION])
    for slot in (slot for slot in cells.shared if slot >= 0):
        expect(np.isin(cells.rows[:, slot], np.arange(counts[slot])).all(), "frozen cells")


def _check_estimate(estimate: Estimate, layout: Layout, encoder: Encoder, family: Family) -> None:
    formula = encoder.formulas[0]
    expect(len(estimate.logs) == 1 + len(drift_scales(formula)), "drifts' sds")
    widths = [(len(each.effects), each.correlated) for each in formula.groups if each.filtered]
    count = sum(width * (width + 1) // 2 if correlated else width for width, correlated in widths)
    expect(len(estimate.groups) in (0, count), "groups' sds")
    expect_within("groups' sds", estimate.groups, -LARGEST_LOG, LARGEST_LOG)
    expect_within("drifts' sds", estimate.logs, -LARGEST_LOG, LARGEST_LOG)
    expect(len(estimate.mean) == layout.size and estimate.probes.size, "posterior's columns")
    expect_finite("posterior's moments", estimate.mean, estimate.probes)
    expect(estimate.design_effect >= 1, "weights")
    check_hyperparameters(estimate.hyper, layout, formula)
    others = estimate.others
    _check_other_layouts(others, layout, encoder, family)
    if others is not None:
        check_moments(others.gaussian, others.layouts.size, 0)
        expect(len(others.sds) == len(others.layouts.parts), "sds")
        for j, (own, sds) in enumerate(zip(others.layouts.layouts, others.sds, strict=True), 1):
            check_sds(*sds, own, encoder.formulas[j])


def _check_other_layouts(
    kept: OtherSums | OtherEstimate | None, layout: Layout, encoder: Encoder, family: Family
) -> None:
    """They have seen the same rows as the mean's `layout`."""
    expect((kept is not None) == isinstance(family, CompoundFamily), "parts")
    if kept is None:
        return
    others = kept.layouts
    expect(others.parts == family.parts[1:] and len(others.layouts) == len(others.parts), "parts")
    for j, each in enumerate(others.layouts, 1):
        check_layout(each, encoder, j, eliminate=False)
        for name in ("origin", "low", "high", "n_seen"):
            expect(np.array_equal(getattr(each, name), getattr(layout, name)), "layout's ranges")
