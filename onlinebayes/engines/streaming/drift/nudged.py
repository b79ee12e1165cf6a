"""The filter of `sweep`, run for eight nearly equal sets of scales at once.

The first lane has the scales themselves, and each other lane a nudge in one. The rows' scores are
the differences. So near to the first, a lane's Laplace step is a linear function of its moments.
"""

import math

import numpy as np

from onlinebayes.engines.streaming.drift.sweep import TIME, WEIGHT, Y, laplace_step
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.lanes import LANES, add_to, load, store
from onlinebayes.posterior.filtering import FLOOR, loading, locate, transition
from onlinebayes.posterior.levels import FIRST, SIZE, TIER, Levels

_SHORT = 1e-4  # of a row's sd or variance, for the Laplace step's derivatives
_KEEP, _NOISE, _SHIFT, _MOVES = range(4)  # the cells of a part's transition
_MEAN, _VARIANCE, _CURVATURE, _LOSS = range(4)  # and of a row's moments


def in_lanes(levels: Levels) -> Floats:
    """Each line as [a | K | V], so that a small block's padding comes last, and in every lane."""
    return np.repeat(np.roll(levels.lines, 1, axis=2)[..., None], LANES, axis=3)


@kernel
def filter_nudged(
    family: Family,
    tables: Floats,
    dispersions: Floats,
    lines: Floats,
    clocks: Floats,
    rows: Floats,
    given: Floats,
    static: Floats,
    probes: Floats,
    modes: Floats,
    responses: Floats,
    out: Floats,
) -> None:
    """Each row's log evidence in each lane, less the first lane's, averaged over theta.

    Row i's static part is `static[i] + probes[i] @ z`, with z standard normal. `lines` are from
    `in_lanes`, and change. Laplace's method starts from `modes`. Its `responses`, as in
    `_linearise`, are found where they are NaN, and serve again for further lanes.
    """
    table = tables[0]
    size, width = lines.shape[1], lines.shape[2]
    shared = width - size  # a and K, which all of a row's tiers have in common
    tiers = int(table[:, TIER].max()) + 1
    whole = (tiers - 1) * width
    pulls = np.empty((tiers * width, LANES))
    moves = np.zeros((len(table), _MOVES, LANES))
    gaps = np.full(len(table), np.nan)
    moments = np.empty((_LOSS + 1, LANES))
    other = dispersions[0] + (dispersions - dispersions[0]).sum()
    nudged = 1.0 * (dispersions != dispersions[0])
    for i in range(len(rows)):
        _project(tables, lines, clocks, rows[i], given[TIME, i], moves, gaps, pulls, moments)
        for tier in range(tiers - 1):
            for k in range(shared):
                add_to(pulls, whole + k, load(pulls, tier * width + k))
        squares = 0.0 * load(nudged, 0)
        for k in range(1, shared):
            innovation = load(pulls, whole + k) - probes[i, k - 1]
            store(pulls, whole + k, innovation)
            squares = squares + innovation * innovation

        m = static[i] + pulls[whole, 0]
        v = max(moments[_VARIANCE, 0], 0.0)
        y, weight = given[Y, i], given[WEIGHT, i]
        response = responses[i]
        if math.isnan(response[0, 0]):
            _linearise(family, y, weight, dispersions[0], other, m, v, modes[i], response)
        dm = load(pulls, whole) - pulls[whole, 0]
        dv = load(moments, _VARIANCE) - moments[_VARIANCE, 0]
        dk = load(nudged, 0)
        evidence = response[1, 0] * dm + response[2, 0] * dv + response[3, 0] * dk
        slope = response[0, 1] + response[1, 1] * dm + response[2, 1] * dv + response[3, 1] * dk
        curvature = response[0, 2] + response[1, 2] * dm + response[2, 2] * dv + response[3, 2] * dk

        store(moments, _LOSS, curvature * squares)
        loss = moments[_LOSS, 0]
        share = 0.5 / max(loss, 1.0)  # less than half, for a row that the prior decides
        store(out, i, evidence - share * (load(moments, _LOSS) - loss))
        store(moments, _MEAN, slope)
        store(moments, _CURVATURE, curvature)
        _correct(table, lines, rows[i], pulls, moments)


@inline
def _linearise(
    family: Family,
    y: float,
    weight: float,
    dispersion: float,
    other: float,
    m: float,
    v: float,
    at: float,
    out: Floats,
) -> None:
    """The evidence, its slope and its curvature in m; below them, their derivatives in m and v,
    and their change at the `other` dispersion. A first pass at each dispersion finds the mode."""
    dm = dv = 0.0
    for turn in range(6 if other != dispersion else 4):
        case = min(max(turn - 1, 0), 3)
        variance = v + dv * (case == 2)
        evidence, slope, w, _, mode = laplace_step(
            family,
            y,
            other if case == 3 else dispersion,
            weight,
            m + dm * (case == 1),
            variance,
            at,
        )
        out[case, 0], out[case, 1], out[case, 2] = evidence, slope, w / (1 + variance * w)
        if turn == 0 or case == 3:
            at = mode
        if turn == 0:
            spread = 1 / max(out[0, 2], 1.0)
            dm = (m + _SHORT * math.sqrt(spread)) - m
            dv = (v + _SHORT * spread) - v
    for k in range(3):
        out[1, k] = (out[1, k] - out[0, k]) / dm if dm else 0.0
        out[2, k] = (out[2, k] - out[0, k]) / dv if dv else 0.0
        out[3, k] = out[3, k] - out[0, k] if other != dispersion else 0.0


@leaf
def _project(
    tables: Floats,
    lines: Floats,
    clocks: Floats,
    row: Floats,
    time: float,
    moves: Floats,
    gaps: Floats,
    pulls: Floats,
    moments: Floats,
) -> None:
    """Advance the row's levels, and find each tier's pull and the row's variance.

    Each part's `moves` are those across its entry of `gaps`, which the next row often has too.
    """
    table = tables[0]
    size, width = lines.shape[1], lines.shape[2]
    shared = width - size
    for j in range(len(table)):
        block, level = locate(table, j, row)
        gap = abs(time - clocks[block, level])
        if gap != 0 and gap != gaps[j]:
            gaps[j] = gap
            for lane in range(LANES):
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


@leaf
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
                add_to(lines, line, spread * load(moments, _MEAN))
                gain = -1.0 * spread * load(moments, _CURVATURE)
                for k in range(1, shared):
                    add_to(lines, line + k, gain * load(pulls, whole + k))
                for k in range(shared, shared + int(table[j, SIZE])):
                    add_to(lines, line + k, gain * load(pulls, pull + k))
