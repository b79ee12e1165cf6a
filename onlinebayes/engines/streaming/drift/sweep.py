"""One pass of the levels' filter over rows, with the static part of each row given."""

import math

import numpy as np

from onlinebayes.engines.streaming.drift import stacks
from onlinebayes.families.family import Family
from onlinebayes.families.laplace import DISPERSION_NUDGE, Evidence
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.posterior.filtering import (
    advance,
    block_start,
    correct_tiers,
    locate,
    project,
    to_gains,
    workspace,
)
from onlinebayes.posterior.tiers import PART, SIZE

# What a sweep reads of each row.
Y, WEIGHT, TIME = range(3)

# What it finds. The row's log evidence has a slope and a curvature at its eta's mean, which is
# CENTRE. SKEW and KURTOSIS are that curvature's first two derivatives, over itself. The row's site
# has a slope and a curvature there too. MODE is where the next sweep starts. From LEVELS on, if
# there is room, stands each part's level just after the row, or its run.
EVIDENCE, SLOPE, CURVATURE, SKEW, KURTOSIS = range(5)
CENTRE, SITE_SLOPE, SITE_CURVATURE, MODE, LEVELS = range(5, 10)

_COMMON_COUNTS = 256  # up to here, what depends on the count alone is worked out once
_LEAST_LEFT = 1e-12  # of a run's variance: a smaller share is rounding error


@kernel
def filter_levels(
    family: Family,
    table: Floats,
    n_shared: int,
    lines: Floats,
    clocks: Floats,
    rows: Floats,
    given: Floats,
    runs: Ints,
    shocks: Floats,
    dispersion: float,
    others: Floats | None,
    static: Floats,
    columns: Floats,
    innovations: Floats,
    found: Floats,
    responses: Floats,
    run_sites: Floats,
    cavities: Floats,
) -> None:
    """Filter the levels in place. Row i's static part is `static[i] + columns[i] @ theta`.

    `innovations` gets each row of `columns` less what the levels have taken up of it. A row's log
    evidence, given the rows before it, then depends on theta through `innovations[i] @ theta`.
    `responses[i]` gets as many of that evidence's responses as it has room for.

    The table's first parts are shared by the rows of each of the `runs`. `run_sites` gets what a
    run says of their sum, as `cell_history` lays that out. Each run has a shock of its own, with
    a variance in `shocks`. `stacks` lays out `cavities`.
    """
    p = columns.shape[1]
    shared = table[:n_shared]
    own = table[n_shared:]
    work, spreads, latest = workspace(table, p)
    own_latest = latest[n_shared:]
    pull = work[0]
    run_pull = work[1]
    run_gains = np.empty(p + 1)
    n_responses = responses.shape[1]
    stack_stop = 0
    for run in range(len(runs) - 1):
        start, stop = runs[run], runs[run + 1]
        run_variance = _open_run(
            shared, lines, clocks, rows[start], given[TIME, start], run_pull, spreads, latest
        )
        run_variance += shocks[run]
        left = 1.0  # the share of that variance which the run's rows have not yet explained
        run_curvature = 0.0
        for k in range(p + 1):
            run_gains[k] = 0.0
        for i in range(start, stop):
            advance(own, lines, clocks, rows[i], given[TIME, i], p, own_latest)
            v = project(own, lines, clocks, rows[i], given[TIME, i], pull, spreads, own_latest)
            v += left * run_variance
            for k in range(p):
                pull[k] += run_pull[k] - columns[i, k]
                innovations[i, k] = -pull[k]
            m = static[i] + pull[p] + run_pull[p]
            if len(cavities) and cavities[i, stacks.SIZE]:
                stack = given[Y], given[WEIGHT], static, i, m, v
                stack_stop = stacks.settle(family, dispersion, others, *stack, cavities)
            mean, variance = m, v
            if i < stack_stop:
                mean, variance = cavities[i, stacks.MEAN], cavities[i, stacks.VARIANCE]
            mode = mean if math.isnan(found[MODE, i]) else found[MODE, i]
            law = family.row_law(dispersion, others, i)
            weighed = family.evidence(
                given[Y, i], law, given[WEIGHT, i], mean, variance, mode, n_responses > 0
            )
            if i < stack_stop:
                weighed = stacks.carried(weighed, cavities[i], m, v)
            evidence, first, second = weighed
            _record(found, i, evidence, m, v)
            for k in range(n_responses):
                responses[i, k, 0], responses[i, k, 1], responses[i, k, 2] = second if k else first

            curvature = found[CURVATURE, i]
            to_gains(pull, found[SLOPE, i], curvature)
            correct_tiers(own, lines, rows[i], pull, spreads, curvature)
            for k in range(p + 1):
                run_gains[k] += left * pull[k]
                run_pull[k] += run_variance * left * pull[k]
            run_curvature += curvature * left * left
            left *= max(1 - curvature * left * run_variance, 0.0)
            if len(found) > LEVELS:
                _record_levels(found, i, i + 1, own, lines, rows[i], p)
        correct_tiers(shared, lines, rows[start], run_gains, spreads, run_curvature)
        if len(found) > LEVELS:
            _record_levels(found, start, stop, shared, lines, rows[start], p)
        precision = run_curvature / max(left + shocks[run] * run_curvature, _LEAST_LEFT)
        for k in range(p + 1):
            run_sites[run, k] = (
                precision * (run_pull[k] - shocks[run] * run_gains[k]) + run_gains[k]
            )
        run_sites[run, p + 1] = precision


@leaf
def _open_run(
    table: Floats,
    lines: Floats,
    clocks: Floats,
    row: Floats,
    time: float,
    pull: Floats,
    spreads: Floats,
    latest: Floats,
) -> float:
    advance(table, lines, clocks, row, time, len(pull) - 1, latest)
    return project(table, lines, clocks, row, time, pull, spreads, latest)


@inline
def _record(found: Floats, i: int, of_row: Evidence, m: float, v: float) -> None:
    evidence, slope, curvature, third, fourth, mode = of_row
    kept = 1 / (1 + v * curvature)
    found[EVIDENCE, i] = evidence
    found[SLOPE, i] = slope
    found[CURVATURE, i] = curvature * kept
    found[SKEW, i] = third * kept * kept
    found[KURTOSIS, i] = (fourth - 3 * third * third * (1 - kept)) * kept**3
    found[CENTRE, i] = m
    found[SITE_SLOPE, i] = slope * (1 + v * curvature)
    found[SITE_CURVATURE, i] = curvature
    found[MODE, i] = mode


@leaf
def _record_levels(
    found: Floats, start: int, stop: int, table: Floats, lines: Floats, row: Floats, p: int
) -> None:
    for j in range(len(table)):
        block, level = locate(table, j, row)
        width = p + int(table[j, SIZE]) + 1
        mean = lines[block_start(table, j, block, p) + (level + 1) * width - 1]
        for i in range(start, stop):
            found[LEVELS + int(table[j, PART]), i] = mean


@kernel
def saturated_scores(family: Family, counts: Floats, dispersion: float) -> Floats:
    """The slope in the log dispersion of what each row's log evidence leaves out."""
    found = np.empty(len(counts))
    common = np.full(_COMMON_COUNTS, np.nan)
    tally = np.ones((2, 1))
    nudged = dispersion * math.exp(DISPERSION_NUDGE)
    for i in range(len(counts)):
        y = tally[0, 0] = counts[i]
        is_common = y < _COMMON_COUNTS and y == int(y)
        if is_common and not math.isnan(common[int(y)]):
            found[i] = common[int(y)]
            continue
        rise = family.log_saturated(tally, nudged) - family.log_saturated(tally, dispersion)
        found[i] = rise / DISPERSION_NUDGE
        if is_common:
            common[int(y)] = found[i]
    return found
