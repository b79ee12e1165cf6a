"""One pass of the levels' filter over rows, with the static part of each row given."""

import math

import numpy as np

from onlinebayes.families.family import Family
from onlinebayes.families.laplace import DISPERSION_NUDGE
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel
from onlinebayes.posterior.filtering import advance, correct_tiers, locate, project, workspace

# What a sweep reads of each row.
Y, WEIGHT, TIME = range(3)

# What it finds. The row's log evidence has a slope and a curvature at its eta's mean, which is
# CENTRE. SKEW and KURTOSIS are that curvature's first two derivatives, over itself. The row's site
# has a slope and a curvature there too. MODE is where the next sweep starts. From LEVELS on, if
# there is room, stands each part's level just after the row.
EVIDENCE, SLOPE, CURVATURE, SKEW, KURTOSIS = range(5)
CENTRE, SITE_SLOPE, SITE_CURVATURE, MODE, LEVELS = range(5, 10)

_COMMON_COUNTS = 256  # up to here, what depends on the count alone is worked out once


@kernel
def filter_levels(
    family: Family,
    table: Floats,
    lines: Floats,
    clocks: Floats,
    rows: Floats,
    given: Floats,
    dispersion: float,
    others: Floats | None,
    static: Floats,
    columns: Floats,
    innovations: Floats,
    found: Floats,
    responses: Floats,
) -> None:
    """Filter the levels in place. Row i's static part is `static[i] + columns[i] @ theta`.

    `innovations` gets each row of `columns` less what the levels have taken up of it. A row's log
    evidence, given the rows before it, then depends on theta through `innovations[i] @ theta`.
    `responses[i]` gets as many of that evidence's responses as it has room for.
    """
    work, pulls, latest = workspace(table, lines)
    pull = work[0]
    n_responses = responses.shape[1]
    for i in range(len(rows)):
        advance(table, lines, clocks, rows[i], given[TIME, i], latest)
        v = project(table, lines, clocks, rows[i], given[TIME, i], pulls, latest)
        for k in range(columns.shape[1]):
            pull[k] -= columns[i, k]
            innovations[i, k] = -pull[k]
        m = static[i] + pull[-1]
        start = m if math.isnan(found[MODE, i]) else found[MODE, i]
        law = family.row_law(dispersion, others, i)
        (evidence, slope, curvature, third, fourth, mode), first, second = family.evidence(
            given[Y, i], law, given[WEIGHT, i], m, v, start, n_responses > 0
        )
        kept = 1 / (1 + v * curvature)
        correct_tiers(table, lines, rows[i], pulls, slope, curvature * kept)
        found[EVIDENCE, i] = evidence
        found[SLOPE, i] = slope
        found[CURVATURE, i] = curvature * kept
        found[SKEW, i] = third * kept * kept
        found[KURTOSIS, i] = (fourth - 3 * third * third * (1 - kept)) * kept**3
        found[CENTRE, i] = m
        found[SITE_SLOPE, i] = slope * (1 + v * curvature)
        found[SITE_CURVATURE, i] = curvature
        found[MODE, i] = mode
        for k in range(n_responses):
            responses[i, k, 0], responses[i, k, 1], responses[i, k, 2] = second if k else first
        for j in range(len(found) - LEVELS):
            block, level = locate(table, j, rows[i])
            found[LEVELS + j, i] = lines[block, level, -1]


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
