"""Kernels that read a tiered posterior at coded rows."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import TILE, expand, unsigned
from onlinebayes.design.tiers import TierDesign
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf_kernel
from onlinebayes.numerics.lanes import LANES, load, store
from onlinebayes.numerics.tiered.pattern import FIRST, LOADING, WIDTH
from onlinebayes.numerics.tiered.sparse import SparseRows, place_of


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
    """For one row. `noises` are its weights on the noises at `places`: local ones, then shared."""

    columns: Ints
    value: Floats
    firsts: Ints
    loadings: Floats
    gains: Floats
    total: Floats
    noises: Floats
    places: Ints


def workspace(n_entries: int, design: TierDesign, n_shared: int, n_columns: int) -> Workspace:
    n_loadings = design.loadings.shape[1]
    return Workspace(
        np.empty((TILE, n_entries), np.uint16),
        np.empty((TILE, n_entries)),
        np.empty(len(design.spans), np.int64),
        np.empty(n_loadings),
        np.empty(n_loadings),
        np.empty(n_columns),
        np.empty(n_loadings + n_shared - 1),
        np.empty(n_loadings + n_shared - 1, np.int64),
    )


@inline
def locate(design: TierDesign, row: Floats, index: Ints, value: Floats, work: Workspace) -> None:
    """Find the first effect of the row's cell in each tier, and its loadings."""
    spans, strides, unseen, loadings, _ = design
    for tier in range(len(spans)):
        cell = 0
        for slot in range(len(row)):
            if strides[tier, slot]:
                cell += min(int(row[slot]), unseen[slot]) * strides[tier, slot]
        work.firsts[tier] = spans[tier, FIRST] + cell * spans[tier, WIDTH]
    for j in range(loadings.shape[1]):
        total = 0.0
        for a in range(len(index)):
            total += value[a] * loadings[index[a], j]
        work.loadings[j] = total


@inline
def _whitened(roots: SparseRows, effect: int, values: Floats, start: int) -> float:
    """One row of a cell's root, times that cell's values from `start` on."""
    first = unsigned(roots.starts[effect])
    total = 0.0
    for j in range(roots.starts[effect + 1] - roots.starts[effect]):
        total += roots.values[first + unsigned(j)] * values[unsigned(start + j)]
    return total


@inline
def _local_noises(spans: Ints, tables: Tables, work: Workspace) -> float:
    """Fill them in, and return the local variance from cells that the row is not in."""
    starts, columns, values = tables.cross
    noises = work.noises
    last = len(spans) - 1
    first = work.firsts[last]
    width = spans[last, WIDTH]
    own = spans[last, LOADING]
    cell = (first - spans[last, FIRST]) // width if width > 1 else first - spans[last, FIRST]
    variance = 0.0
    for j in range(width):
        noises[own + j] = _whitened(tables.roots, first + j, work.loadings, own)
        work.places[own + j] = first + j
        for k in range(j + 1):
            variance += (
                (2 - (j == k)) * noises[own + j] * noises[own + k] * tables.passed[cell, j, k]
            )
    for tier in range(last):
        start = spans[tier, LOADING]
        place = place_of(starts, columns, first, work.firsts[tier])
        for k in range(spans[tier, WIDTH]):
            gain = 0.0
            for j in range(width if place >= 0 else 0):
                gain += noises[own + j] * values[starts[first + j] + place + k]
            work.gains[start + k] = gain
            effect = work.firsts[tier] + k
            through_last = _whitened(tables.roots, effect, work.gains, start)
            noises[start + k] = _whitened(tables.roots, effect, work.loadings, start) - through_last
            work.places[start + k] = effect
            variance -= through_last * through_last
    return variance


@inline
def row_moments(
    design: TierDesign, tables: Tables, row: Floats, index: Ints, value: Floats, work: Workspace
) -> tuple[float, float, float]:
    """Eta's mean without the offset, its variance, and the part of that which is real spread."""
    spans = design.spans
    total = work.total
    n_loadings = len(work.loadings)
    n_shared = len(work.noises) - n_loadings + 1
    first_probe = tables.dense.shape[1]
    n_probes = (len(total) - first_probe) // 2
    n_cells = len(total) // LANES
    n_shared_cells = first_probe // LANES
    locate(design, row, index, value, work)
    for cell in range(n_cells):
        found = 0.0 * load(tables.effects, 0)
        for tier in range(len(spans)):
            for j in range(spans[tier, WIDTH]):
                own = load(tables.effects, (work.firsts[tier] + j) * n_cells + cell)
                found = found + work.loadings[unsigned(spans[tier, LOADING] + j)] * own
        for a in range(len(index) if cell < n_shared_cells else 0):
            found = found + value[a] * load(tables.dense, index[a] * n_shared_cells + cell)
        store(total, cell, found)
    rest = 0.0
    for k in range(n_probes):
        rest += total[unsigned(first_probe + k)] * total[unsigned(first_probe + n_probes + k)]
    variance = rest / max(n_probes, 1) + _local_noises(spans, tables, work)
    for k in range(1, n_shared):
        work.noises[n_loadings + k - 1] = total[k]
        work.places[n_loadings + k - 1] = len(tables.effects) + k - 1
    mean = total[0]
    spread = 0.0
    for j in range(len(work.noises)):
        noise = work.noises[j]
        square = noise * noise
        if len(tables.learned):
            mean += noise * tables.learned[work.places[j], 0]
            square *= tables.learned[work.places[j], 1]
        variance += square
        spread += square * design.is_spread[j] if j < n_loadings else 0.0
    variance = max(variance, 0.0)
    return mean, variance, min(spread, variance)


@leaf_kernel
def fill_moments(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    design: TierDesign,
    tables: Tables,
    work: Workspace,
    rows: Floats,
    out: Floats,
) -> None:
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        expand(plan, numbers, tile, work.columns, work.value)
        for i in range(len(tile)):
            m, v, spread = row_moments(
                design, tables, tile[i], work.columns[i], work.value[i], work
            )
            out[0, start + i] = m + coded.read_extras(numbers, roles, tile[i], work.gains)[1]
            out[1, start + i] = v
            out[2, start + i] = spread
