"""The steps of `posterior.filtering` in eight lanes, each of which has its own table.

A step is for a `span` of the parts. A *motion* has, for each part, the lanes in which it does not
move as in the first; the last gap that it crossed; and its transitions across that gap.
"""

from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import inline, subroutine
from onlinebayes.numerics.lanes import LANES, add_to, load, store
from onlinebayes.posterior.filtering import (
    FLOOR,
    block_start,
    loading,
    locate,
    spreads_shape,
    transition,
)
from onlinebayes.posterior.levels import RATE, START
from onlinebayes.posterior.tiers import FIRST, SIZE, TIER

_KEEP, _NOISE, _SHIFT, _MOVES = range(4)  # the cells of a part's transition

_Motion = tuple[Bools, Floats, Floats]
_Span = tuple[int, int]


@subroutine
def workspace(tables: Floats) -> tuple[_Motion, Floats]:
    """A motion, and room for `spreads`."""
    table = tables[0]
    differs = np.zeros((len(table), LANES), np.bool_)
    gaps = np.empty(len(table))
    for j in range(len(table)):
        gaps[j] = np.nan
        for lane in range(LANES):
            for column in range(RATE, START + 1):
                differs[j, lane] |= tables[lane, j, column] != table[j, column]
    n_tiers, size = spreads_shape(table)
    moves = np.zeros((len(table), _MOVES, LANES))
    return (differs, gaps, moves), np.zeros((n_tiers, size, LANES))


@inline
def _recall(tables: Floats, j: int, gap: float, motion: _Motion) -> None:
    """Make the part's transitions those across this gap."""
    differs, gaps, moves = motion
    if gap != 0 and gap != gaps[j]:
        gaps[j] = gap
        first = transition(tables[0], j, gap)
        for lane in range(LANES):
            keep, noise, shift = first
            if differs[j, lane]:
                keep, noise, shift = transition(tables[lane], j, gap)
            moves[j, _KEEP, lane] = keep
            moves[j, _NOISE, lane] = noise
            moves[j, _SHIFT, lane] = shift


@inline
def project(
    tables: Floats,
    span: _Span,
    lines: Floats,
    clocks: Floats,
    row: Floats,
    time: float,
    motion: _Motion,
    pull: Floats,
    spreads: Floats,
) -> Any:
    """It also advances the row's levels first."""
    table = tables[0]
    moves = motion[2]
    p = len(pull) - 1
    variance = zero = 0.0 * load(moves, _KEEP)
    for j in range(span[0], span[1]):
        block, level = locate(table, j, row)
        size = int(table[j, SIZE])
        if table[j, FIRST] == 0:
            for k in range(size):
                store(spreads, int(table[j, TIER]) * spreads.shape[1] + k, zero + FLOOR)
        _recall(tables, j, abs(time - clocks[block + level]), motion)
        if time > clocks[block + level]:
            clocks[block + level] = time
            start = block_start(table, j, block, p)
            width = p + size + 1
            line = start + level * width
            keeps = load(moves, j * _MOVES + _KEEP)
            if moves[j, _KEEP, 0] != 1:
                for k in range(line, line + width):
                    store(lines, k, keeps * load(lines, k))
                for k in range(size):
                    cell = start + k * width + p + level
                    store(lines, cell, keeps * load(lines, cell))
            add_to(lines, line + p + level, load(moves, j * _MOVES + _NOISE))
            add_to(lines, line + p + size, load(moves, j * _MOVES + _SHIFT))

    for k in range(p + 1):
        store(pull, k, zero + FLOOR)
    for j in range(span[0], span[1]):
        block, level = locate(table, j, row)
        size = int(table[j, SIZE])
        line = block_start(table, j, block, p) + level * (p + size + 1)
        spread = int(table[j, TIER]) * spreads.shape[1]
        weight = zero + loading(table, j, row)
        if time < clocks[block + level]:  # a late row
            variance = variance + weight * weight * load(moves, j * _MOVES + _NOISE)
            add_to(pull, p, load(moves, j * _MOVES + _SHIFT))
            weight = weight * load(moves, j * _MOVES + _KEEP)
        variance = variance + weight * (
            2 * load(spreads, spread + level) + weight * load(lines, line + p + level)
        )
        for k in range(p):
            add_to(pull, k, weight * load(lines, line + k))
        for k in range(size):
            add_to(spreads, spread + k, weight * load(lines, line + p + k))
        add_to(pull, p, weight * load(lines, line + p + size))
    return variance


@inline
def correct(
    table: Floats,
    span: _Span,
    lines: Floats,
    row: Floats,
    gains: Floats,
    spreads: Floats,
    curvature: Any,
) -> None:
    p = len(gains) - 1
    for j in range(span[0], span[1]):
        if table[j, FIRST] == 0:
            block, _ = locate(table, j, row)
            size = int(table[j, SIZE])
            spread = int(table[j, TIER]) * spreads.shape[1]
            line = block_start(table, j, block, p)
            for level in range(size):
                own = load(spreads, spread + level)
                for k in range(p):
                    add_to(lines, line + k, own * load(gains, k))
                shrinking = -1.0 * own * curvature
                for k in range(size):
                    add_to(lines, line + p + k, shrinking * load(spreads, spread + k))
                add_to(lines, line + p + size, own * load(gains, p))
                line += p + size + 1
