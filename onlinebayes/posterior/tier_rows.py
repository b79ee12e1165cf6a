"""Kernels that read a tiered posterior at coded rows."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.expansion import unsigned
from onlinebayes.design.tiers import TierDesign
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf_kernel
from onlinebayes.numerics.lanes import LANES, lane, load, store
from onlinebayes.numerics.tiered.pattern import FIRST, LOADING, WIDTH
from onlinebayes.numerics.tiered.sparse import SparseRows, place_of

ROWS_AT_ONCE = 16_384
"""So many located rows stay in the cache."""


class Located(NamedTuple):
    """Sparse design rows, with the first effect of their cell in each tier and their `loadings`.

    For each tier and each earlier one, `places` has where the two cells' entry stands in its row
    of `cross`, or -1 if they have never met.
    """

    columns: Ints
    values: Floats
    firsts: Ints
    loadings: Floats
    places: Ints

    @staticmethod
    def empty(design: TierDesign, columns: Ints, values: Floats) -> "Located":
        count = len(columns)
        n_tiers = len(design.spans)
        return Located(
            columns,
            values,
            np.empty((count, n_tiers), np.int32),
            np.empty((count, design.loadings.shape[1])),
            np.empty((count, n_tiers * (n_tiers - 1) // 2), np.int32),
        )

    @staticmethod
    def of(
        design: TierDesign, cross: SparseRows, rows: Floats, columns: Ints, values: Floats
    ) -> "Located":
        """From coded rows and their design rows."""
        found = Located.empty(design, columns, values)
        _locate_rows(design, cross, np.ascontiguousarray(rows), found)
        return found


class Tables(NamedTuple):
    """`dense` is to the stored columns what `effects` is to those: means and then gains, in lanes.

    The rest is as in `Schur`. `learned` has the mean and the variance that rows since the fit have
    given each standard normal noise: those of the effects, and then those that the gains multiply.
    """

    dense: Floats
    effects: Floats
    cross: SparseRows
    roots: SparseRows
    passed: Floats
    learned: Floats


class Workspace(NamedTuple):
    """A line for each of a row's predictors. Its `totals` are as a row of the effects' table.

    `noises` are its weights on the noises at `places`: local ones, and then shared. Of the local
    weights, those in `through` come by way of the last tier.
    """

    gains: Floats
    through: Floats
    totals: Floats
    noises: Floats
    places: Ints

    @staticmethod
    def of(design: TierDesign, n_shared: int, n_columns: int, n_lines: int) -> "Workspace":
        n_loadings = design.loadings.shape[1]
        n_noises = n_loadings + n_shared - 1
        return Workspace(
            np.empty(n_loadings),
            np.zeros((n_lines, n_loadings)),
            np.empty((n_lines, n_columns)),
            np.empty((n_lines, n_noises)),
            np.empty(n_noises, np.int64),
        )


@inline
def pair_of(tier: int, earlier: int) -> int:
    """Their column of `Located.places`."""
    return tier * (tier - 1) // 2 + earlier


@inline
def are_single(spans: Ints, at: Located) -> bool:
    """Whether every cell has one effect.

    Steps take this as `single`. Where it is a constant, their loops over effects are unrolled.
    """
    return len(spans) == at.loadings.shape[1]


@inline
def width_of(spans: Ints, tier: int, single: bool) -> int:
    return 1 if single else spans[tier, WIDTH]


@inline
def locate(design: TierDesign, cross: SparseRows, row: Floats, at: Located, i: int) -> None:
    """Fill in row i, which has its columns and values."""
    spans, strides, unseen, loadings, _, _ = design
    for tier in range(len(spans)):
        cell = 0
        for slot in range(len(row)):
            if strides[tier, slot]:
                cell += min(int(row[slot]), unseen[slot]) * strides[tier, slot]
        first = spans[tier, FIRST] + cell * spans[tier, WIDTH]
        at.firsts[i, tier] = first
        for earlier in range(tier):
            place = place_of(cross.starts, cross.columns, first, at.firsts[i, earlier])
            at.places[i, pair_of(tier, earlier)] = place
    for j in range(loadings.shape[1]):
        total = 0.0
        for a in range(at.columns.shape[1]):
            total += at.values[i, a] * loadings[at.columns[i, a], j]
        at.loadings[i, j] = total


@leaf_kernel
def _locate_rows(design: TierDesign, cross: SparseRows, rows: Floats, at: Located) -> None:
    for i in range(len(rows)):
        locate(design, cross, rows[i], at, i)


@inline
def _whitened(roots: SparseRows, effect: int, length: int, values: Floats, start: int) -> float:
    """One row of a cell's root, times that cell's values from `start` on."""
    first = unsigned(roots.starts[unsigned(effect)])
    total = 0.0
    for j in range(length):
        total += roots.values[first + unsigned(j)] * values[unsigned(start + j)]
    return total


@inline
def _local_noises(
    spans: Ints, tables: Tables, at: Located, i: int, work: Workspace, line: int, single: bool
) -> float:
    """Fill them in, and return the local variance from cells that the row is not in."""
    starts, _, values = tables.cross
    noises = work.noises[unsigned(line)]
    loadings = at.loadings[unsigned(i)]
    firsts = at.firsts[unsigned(i)]
    last = len(spans) - 1
    first = firsts[unsigned(last)]
    width = width_of(spans, last, single)
    own = spans[last, LOADING]
    passed = tables.passed[unsigned((first - spans[last, FIRST]) // width)]
    variance = 0.0
    for j in range(width):
        noise = noises[unsigned(own + j)] = _whitened(tables.roots, first + j, j + 1, loadings, own)
        work.places[unsigned(own + j)] = first + j
        for k in range(j + 1):
            variance += (2 - (j == k)) * noise * noises[unsigned(own + k)] * passed[j, k]
    for tier in range(last):
        start = spans[tier, LOADING]
        place = at.places[unsigned(i), unsigned(pair_of(last, tier))]
        for k in range(width_of(spans, tier, single)):
            gain = 0.0
            for j in range(width if place >= 0 else 0):
                entry = unsigned(starts[unsigned(first + j)] + place + k)
                gain += noises[unsigned(own + j)] * values[entry]
            work.gains[unsigned(start + k)] = gain
            effect = firsts[tier] + k
            through_last = _whitened(tables.roots, effect, k + 1, work.gains, start)
            direct = _whitened(tables.roots, effect, k + 1, loadings, start)
            noises[unsigned(start + k)] = direct - through_last
            work.places[unsigned(start + k)] = effect
            work.through[unsigned(line), unsigned(start + k)] = through_last
            variance -= through_last * through_last
    return variance


@inline
def _add_up(spans: Ints, tables: Tables, at: Located, i: int, total: Floats, single: bool) -> None:
    """The rows of the tables that row i weighs."""
    n_cells = len(total) // LANES
    n_shared_cells = tables.dense.shape[1] // LANES
    row = unsigned(i)
    for cell in range(n_cells):
        found = 0.0 * load(tables.effects, 0)
        for tier in range(len(spans)):
            for j in range(width_of(spans, tier, single)):
                own = load(tables.effects, (at.firsts[row, tier] + j) * n_cells + cell)
                found = found + at.loadings[row, unsigned(spans[tier, LOADING] + j)] * own
        for a in range(at.columns.shape[1] if cell < n_shared_cells else 0):
            own = load(tables.dense, at.columns[row, a] * n_shared_cells + cell)
            found = found + at.values[row, a] * own
        store(total, cell, found)


@inline
def probed(tables: Tables, one: Floats, other: Floats) -> float:
    """The mean over the probes of b in one line of `totals`, times e in another."""
    first = tables.dense.shape[1] // LANES
    count = (len(one) // LANES - first) // 2
    products = 0.0 * load(one, 0)
    for cell in range(first, first + count):
        products = products + load(one, cell) * load(other, cell + count)
    total = 0.0
    for k in range(LANES):
        total += lane(products, k)
    return total / max(count * LANES, 1)


@inline
def row_moments(
    design: TierDesign,
    tables: Tables,
    at: Located,
    i: int,
    work: Workspace,
    line: int,
    single: bool,
) -> tuple[float, float, float]:
    """Eta's mean without the offset, its variance, and the part of that which is real spread."""
    total = work.totals[unsigned(line)]
    noises = work.noises[unsigned(line)]
    n_loadings = at.loadings.shape[1]
    _add_up(design.spans, tables, at, i, total, single)
    variance = probed(tables, total, total)
    variance += _local_noises(design.spans, tables, at, i, work, line, single)
    mean = total[0]
    spread = 0.0
    for j in range(len(noises)):
        if j >= n_loadings:
            noises[j] = total[unsigned(1 + j - n_loadings)]
            work.places[j] = len(tables.effects) + j - n_loadings
        square = noises[j] * noises[j]
        if len(tables.learned):
            mean += noises[j] * tables.learned[work.places[j], 0]
            square *= tables.learned[work.places[j], 1]
        variance += square
        spread += square * design.is_spread[j] if j < n_loadings else 0.0
    variance = max(variance, 0.0)
    return mean, variance, min(spread, variance)


@leaf_kernel
def fill_moments(
    design: TierDesign, tables: Tables, work: Workspace, at: Located, out: Floats, start: int
) -> None:
    """In the columns of `out` from `start` on."""
    single = are_single(design.spans, at)
    for i in range(len(at.columns)):
        if single:
            found = row_moments(design, tables, at, i, work, 0, True)
        else:
            found = row_moments(design, tables, at, i, work, 0, False)
        out[0, unsigned(start + i)], out[1, unsigned(start + i)] = found[:2]
        out[2, unsigned(start + i)] = found[2]
