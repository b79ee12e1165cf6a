"""The filter of `sweep`, run for eight nearly equal sets of parameters at once.

The first lane has the parameters themselves, and each other lane a nudge in one. The rows' scores
are the differences. So near to a sweep, a row's evidence follows from the derivatives that the
sweep found, and no family is asked again. As for any normal average, the log evidence's slope in
eta's variance is half the sum of its second derivative and its squared slope in eta's mean.
"""

import numpy as np

from onlinebayes.engines.streaming.drift.sweep import (
    CENTRE,
    KURTOSIS,
    SITE_CURVATURE,
    SITE_SLOPE,
    SKEW,
    TIME,
)
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import LANES, add_to, load, store
from onlinebayes.posterior.filtering import FLOOR, loading, locate, transition
from onlinebayes.posterior.levels import FIRST, RATE, SIZE, START, TIER, Levels

_MOST_BEND = 0.5  # the share by which a row's curvature may change, as theta moves after the sweep
_KEEP, _NOISE, _SHIFT, _MOVES = range(4)  # the cells of a part's transition
_EVIDENCE, _SLOPE, _VARIANCE, _CURVATURE, _LOSS = range(5)  # and of a row's moments


def in_lanes(levels: Levels) -> Floats:
    """Each line as [a | K | V], so that a small block's padding comes last, and in every lane."""
    lines = np.empty((*levels.lines.shape, LANES))
    lines[:, :, 0] = levels.lines[:, :, -1, None]
    lines[:, :, 1:] = levels.lines[:, :, :-1, None]
    return lines


@kernel
def filter_nudged(
    tables: Floats,
    lines: Floats,
    clocks: Floats,
    rows: Floats,
    given: Floats,
    static: Floats,
    probes: Floats,
    swept: Floats,
    responses: Floats,
    changes: Floats,
    nudges: Floats,
    out: Floats,
    first: int,
) -> None:
    """From `first` on, `out[0]` gets the rows' scores for these `nudges`, averaged over theta.

    If there is room, `out[1]` gets their slopes in eta. Row i's static part is `static[i] +
    probes[i] @ z`, with z standard normal. `lines` are from `in_lanes`, and change. `swept` and
    `responses` are from a sweep. `changes[i]` are the lanes' in what those respond to, and one
    such row may serve for all.
    """
    table = tables[0]
    size, width = lines.shape[1], lines.shape[2]
    shared = width - size  # a and K, which all of a row's tiers have in common
    tiers = 1
    differs = np.zeros((len(table), LANES), np.bool_)
    for j in range(len(table)):
        tiers = max(tiers, int(table[j, TIER]) + 1)
        for lane in range(LANES):
            for column in range(RATE, START + 1):
                differs[j, lane] |= tables[lane, j, column] != table[j, column]
    whole = (tiers - 1) * width
    pulls = np.empty((tiers * width, LANES))
    moves = np.zeros((len(table), _MOVES, LANES))
    gaps = np.full(len(table), np.nan)
    moments = np.zeros((_LOSS + 1, LANES))
    zero = load(moments, _LOSS)
    per_unit = np.empty(len(nudges))
    for lane in range(len(nudges)):
        per_unit[lane] = 1 / nudges[lane]
    for i in range(len(rows)):
        _project(
            tables, lines, clocks, rows[i], given[TIME, i], differs, moves, gaps, pulls, moments
        )
        for tier in range(tiers - 1):
            for k in range(shared):
                add_to(pulls, whole + k, load(pulls, tier * width + k))
        squares = zero
        for k in range(1, shared):
            innovation = load(pulls, whole + k) - probes[i, k - 1]
            store(pulls, whole + k, innovation)
            squares = squares + innovation * innovation

        # The first lane's slope, curvature and third derivative, where theta now puts the row.
        moved = static[i] + pulls[whole, 0] - swept[CENTRE, i]
        bend = min(max(swept[SKEW, i] * moved, -_MOST_BEND), _MOST_BEND)
        site = swept[SITE_CURVATURE, i]
        kept = 1 / (1 + max(moments[_VARIANCE, 0], 0.0) * site)
        g = kept * (swept[SITE_SLOPE, i] - site * moved * (1 + bend / 2))
        c = kept * site * (1 + bend)
        third = -c * swept[SKEW, i]

        dm = load(pulls, whole) - pulls[whole, 0]
        dv = load(moments, _VARIANCE) - moments[_VARIANCE, 0]
        evidence = g * dm + 0.5 * (g * g - c) * dv
        slope = g - c * dm + 0.5 * third * dv
        curvature = c - third * (dm + g * dv) + 0.5 * c * swept[KURTOSIS, i] * dv
        for k in range(responses.shape[1]):
            change = load(changes, min(i, len(changes) - 1) * changes.shape[1] + k)
            rise, tilt, flattening = responses[i, k, 0], responses[i, k, 1], responses[i, k, 2]
            evidence = evidence + (rise + moved * (tilt + moved * flattening / 2)) * change
            slope = slope + (tilt + moved * flattening) * change
            curvature = curvature - flattening * change
        widened = 1 / (1 + c * dv)
        store(moments, _SLOPE, slope * widened)
        store(moments, _CURVATURE, curvature * widened)

        store(moments, _LOSS, curvature * widened * squares)
        share = 0.5 / max(moments[_LOSS, 0], 1.0)  # less than half, for a row the prior decides
        store(moments, _EVIDENCE, evidence - share * load(moments, _LOSS))
        for kind in range(len(out)):
            for lane in range(len(nudges)):
                difference = moments[kind, lane + 1] - moments[kind, 0]
                out[kind, first + lane, i] = difference * per_unit[lane]
        _correct(table, lines, rows[i], pulls, moments)


@inline
def _project(
    tables: Floats,
    lines: Floats,
    clocks: Floats,
    row: Floats,
    time: float,
    differs: Bools,
    moves: Floats,
    gaps: Floats,
    pulls: Floats,
    moments: Floats,
) -> None:
    """Advance the row's levels, and find each tier's pull and the row's variance.

    Each part's `moves` are those across its entry of `gaps`, which the next row often has too.
    `differs` says in which lanes a part does not move as in the first.
    """
    table = tables[0]
    size, width = lines.shape[1], lines.shape[2]
    shared = width - size
    for j in range(len(table)):
        block, level = locate(table, j, row)
        gap = abs(time - clocks[block, level])
        if gap != 0 and gap != gaps[j]:
            gaps[j] = gap
            first = transition(table, j, gap)
            for lane in range(LANES):
                keep, noise, shift = first
                if differs[j, lane]:
                    keep, noise, shift = transition(tables[lane], j, gap)
                moves[j, _KEEP, lane] = keep
                moves[j, _NOISE, lane] = noise
                moves[j, _SHIFT, lane] = shift
        if time > clocks[block, level]:
            clocks[block, level] = time
            line = (block * size + level) * width
            keeps = load(moves, j * _MOVES + _KEEP)
            if moves[j, _KEEP, 0] != 1:
                for k in range(line, line + shared + int(table[j, SIZE])):
                    store(lines, k, keeps * load(lines, k))
                for k in range(int(table[j, SIZE])):
                    cell = (block * size + k) * width + shared + level
                    store(lines, cell, keeps * load(lines, cell))
            add_to(lines, line + shared + level, load(moves, j * _MOVES + _NOISE))
            add_to(lines, line, load(moves, j * _MOVES + _SHIFT))

    variance = zero = 0.0 * load(moves, _KEEP)
    for k in range(len(pulls)):
        store(pulls, k, zero + FLOOR)
    for j in range(len(table)):
        block, level = locate(table, j, row)
        line = (block * size + level) * width
        pull = int(table[j, TIER]) * width
        weight = zero + loading(table, j, row)
        if time < clocks[block, level]:  # a late row
            variance = variance + weight * weight * load(moves, j * _MOVES + _NOISE)
            add_to(pulls, pull, load(moves, j * _MOVES + _SHIFT))
            weight = weight * load(moves, j * _MOVES + _KEEP)
        own = shared + level
        variance = variance + weight * (
            2 * load(pulls, pull + own) + weight * load(lines, line + own)
        )
        for k in range(shared + int(table[j, SIZE])):
            add_to(pulls, pull + k, weight * load(lines, line + k))
    store(moments, _VARIANCE, variance)


@inline
def _correct(table: Floats, lines: Floats, row: Floats, pulls: Floats, moments: Floats) -> None:
    """`moments` now has the slope and the curvature of the row's evidence."""
    size, width = lines.shape[1], lines.shape[2]
    shared = width - size
    whole = len(pulls) - width
    for j in range(len(table)):
        if table[j, FIRST] == 0:
            block, _ = locate(table, j, row)
            pull = int(table[j, TIER]) * width
            for level in range(int(table[j, SIZE])):
                line = (block * size + level) * width
                spread = load(pulls, pull + shared + level)
                add_to(lines, line, spread * load(moments, _SLOPE))
                gain = -1.0 * spread * load(moments, _CURVATURE)
                for k in range(1, shared):
                    add_to(lines, line + k, gain * load(pulls, whole + k))
                for k in range(shared, shared + int(table[j, SIZE])):
                    add_to(lines, line + k, gain * load(pulls, pull + k))
