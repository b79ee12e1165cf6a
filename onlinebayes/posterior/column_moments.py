"""What `Gaussian.points` gives, for long columns: quicker to run, and slower to compile.

The variance is a sum over pairs of a design row's entries. Rows go a tile at a time, and each entry
is a line across the tile. So a pair of fixed entries takes eight rows in one instruction, and a
band takes its four B-splines in one. `TilePlan` says what those are.
"""

from typing import Any

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import ENTRY, SLOT, SUPPORT, TABLE, unsigned
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.lanes import LANES, load, load_four, store
from onlinebayes.numerics.panels import total_of_four

TILE = 136
"""Rows. They stay in cache, where lines whose length is a power of two would evict each other."""

_CELLS = TILE // LANES

Entries = tuple[Ints, Floats]
"""Each line's columns and values. A band has its first column, and a cell of lanes for each row."""


@kernel
def fill_moments(
    steps: Ints,
    band_steps: Ints,
    numbers: Floats,
    n_fixed: int,
    n_single: int,
    roles: Ints,
    columns: Floats,
    dense: Floats,
    marginal: Floats,
    groups: Floats,
    inflation: float,
    means: Floats,
    variances: Floats,
    own: Floats,
) -> None:
    """Fill the fields of `Moments` for coded rows, which `columns` has slot by slot.

    `dense` and `groups` are a Gaussian's, and `marginal` is its `marginal_groups()`. With no
    `groups`, no variance is a row's own. `half` has each pair of entries once: half the variance.
    """
    slots = np.zeros((len(columns), TILE))
    index = np.empty((roles[coded.N_ENTRIES], TILE), np.uint16)
    value = np.empty((roles[coded.N_ENTRIES], TILE))
    singles = index[:n_single], value[:n_single]
    bands = np.empty((len(band_steps), TILE), np.uint16), np.empty((len(band_steps), TILE * LANES))
    effects = np.empty((roles[coded.N_EFFECTS], TILE))
    codes = np.empty(TILE, np.uint32)
    sums = np.empty((3, TILE))
    for start in range(0, len(means), TILE):
        count = min(TILE, len(means) - start)
        m, half, within = sums[0, :count], sums[1, :count], sums[2, :count]
        for slot in range(len(slots)):
            for i in range(count):
                slots[slot, i] = columns[slot, unsigned(start + i)]
        expansion.expand(steps, numbers, slots.T, index.T, value.T)
        _start_with_fixed(singles, n_fixed, dense, count, sums[0], sums[1])
        for entry in range(n_fixed, n_single):
            _add_scattered(singles, entry, dense, m, half)
        for band in range(len(band_steps)):
            _make_band(band_steps[band], numbers, slots, (index, value), bands, band, count)
            _add_band(singles, bands, band, dense, m, half)
        if len(effects) or len(roles) > coded.OFFSETS:
            for i in range(count):
                group, offset = coded.read_extras(numbers, roles, slots[:, i], effects[:, i])
                codes[i] = min(group, len(marginal) - 1)
                m[i] += offset
        for j in range(len(effects)):
            _add_effect(singles, bands, codes, effects[j], j, marginal, m, half)
        _add_group_pairs(codes, effects, marginal, 0.5, half)
        for i in range(count):
            within[i] = 0.0
        if len(groups):
            _add_group_pairs(codes, effects, groups, 1.0, within)
        for i in range(count):
            at = unsigned(start + i)
            means[at] = m[i]
            variances[at] = within[i] + inflation * max(2 * half[i] - within[i], 0.0)
            own[at] = within[i]


@inline
def _start_with_fixed(
    singles: Entries, n_fixed: int, dense: Floats, count: int, m: Floats, half: Floats
) -> None:
    """The fixed entries' part of the mean, and their pairs. It fills whole cells of lanes."""
    index, value = singles
    mean = dense[len(dense) - 1]
    for cell in range((count + LANES - 1) // LANES):
        constant = load(value, cell)  # the first entry, in column 0
        own_mean = mean[0] * constant
        own_half = 0.5 * dense[0, 0] * constant
        for entry in range(1, n_fixed):
            column = index[unsigned(entry), 0]
            x = load(value, entry * _CELLS + cell)
            inner = 0.5 * dense[column, column] * x
            for other in range(entry):
                inner = inner + dense[column, index[other, 0]] * load(value, other * _CELLS + cell)
            own_mean = own_mean + mean[column] * x
            own_half = own_half + inner * x
        store(m, cell, own_mean)
        store(half, cell, own_half)


@inline
def _add_scattered(singles: Entries, entry: int, dense: Floats, m: Floats, half: Floats) -> None:
    """An entry's part of the mean, and its pairs with itself and with all entries before it."""
    index, value = singles
    columns = index[entry]
    own = value[entry]
    mean = dense[len(dense) - 1]
    for i in range(len(m)):
        m[i] += own[i] * mean[columns[i]]
    for other in range(entry + 1):
        share = 0.5 if other == entry else 1.0
        for i in range(len(m)):
            half[i] += share * own[i] * value[other, i] * dense[index[other, i], columns[i]]


@inline
def _make_band(
    step: Ints,
    numbers: Floats,
    slots: Floats,
    entries: Entries,
    bands: Entries,
    band: int,
    count: int,
) -> None:
    spline = expansion.read_spline(step, numbers[step[TABLE] :])
    x = slots[step[SLOT]]
    columns = entries[0][step[ENTRY]]
    scales = entries[1][step[ENTRY]]
    firsts = bands[0][band]
    cells = bands[1][band]
    for i in range(count):
        piece, splines = expansion.splines_at(spline, x[i])
        store(cells, i, scales[i] * splines)
        firsts[i] = columns[i] + expansion.move_of(spline, piece, 0)


@inline
def _add_band(
    singles: Entries, bands: Entries, band: int, dense: Floats, m: Floats, half: Floats
) -> None:
    """The same for a band."""
    index, value = singles
    firsts, cells = bands
    own = unsigned(band)
    p = dense.shape[1]
    for i in range(len(m)):
        column = np.int64(firsts[own, i])
        inner = 0.5 * _with_band(cells[own], i, dense, column * p + column)
        for other in range(own):
            inner = inner + _with_band(cells[other], i, dense, firsts[other, i] * p + column)
        for entry in range(len(index)):
            inner = inner + value[entry, i] * load_four(dense, index[entry, i] * p + column)
        splines = load(cells[own], i)
        m[i] += total_of_four(splines * load_four(dense, p * p + column))
        half[i] += total_of_four(splines * inner)


@inline
def _with_band(cells: Floats, i: int, dense: Floats, corner: int) -> Any:
    """Row i's B-splines times the square of covariances that has this corner."""
    p = dense.shape[1]
    found = cells[unsigned(LANES * i)] * load_four(dense, corner)
    for j in range(1, SUPPORT):
        found = found + cells[unsigned(LANES * i + j)] * load_four(dense, corner + j * p)
    return found


@inline
def _add_effect(
    singles: Entries,
    bands: Entries,
    codes: Ints,
    own: Floats,
    j: int,
    marginal: Floats,
    m: Floats,
    half: Floats,
) -> None:
    """The part of the mean from effect j of each row's group, and its pairs with the entries."""
    index, value = singles
    firsts, cells = bands
    _, d, width = marginal.shape
    for i in range(len(m)):
        m[i] += own[i] * marginal[codes[i], j, unsigned(width - 1)]
    for entry in range(len(index)):
        for i in range(len(m)):
            half[i] += own[i] * value[entry, i] * marginal[codes[i], j, index[entry, i]]
    for band in range(len(firsts)):
        for i in range(len(m)):
            covariances = load_four(marginal, (codes[i] * d + j) * width + firsts[band, i])
            half[i] += own[i] * total_of_four(load(cells[band], i) * covariances)


@leaf
def _add_group_pairs(
    codes: Ints, effects: Floats, groups: Floats, share: float, out: Floats
) -> None:
    """A share of the variance from each row's group's effects alone."""
    d = len(effects)
    for j in range(d):
        for k in range(d):
            place = unsigned(groups.shape[2] - 1 - d + k)
            for i in range(len(out)):
                out[i] += share * effects[j, i] * effects[k, i] * groups[codes[i], j, place]
