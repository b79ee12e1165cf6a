"""Sums and quadratic forms of design rows that have many dense columns.

Both go through a *table*, with a line and a column for each stored column. Those that most rows
fill come first, and are multiplied a tile of rows at a time. A row's other entries are *scattered*,
and each adds one line. So do the effects of its eliminated group, whose lines come last. The first
cell of each line is not for a pair of columns: it has a linear term's lanes, or a mean.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.blocks import Block
from onlinebayes.design.dense_kernels import TILE, add_products, fill_moments
from onlinebayes.design.layout import Layout
from onlinebayes.design.plans import n_entries, write_plan
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.lanes import LANES
from onlinebayes.numerics.panels import PANEL, aligned_zeros, padded_width
from onlinebayes.numerics.runs import parts
from onlinebayes.numerics.threads import ordered_map

_LEAST_ENTRIES = 14  # with fewer dense ones in a row, its products cost less than making the tile
_MOST_COLUMNS_AN_ENTRY = 3  # in a dense block: a tile must multiply the zeros too
_LEAST_ROWS = 48  # fewer do not repay making the table
_ROWS_A_THREAD = 16_384  # fewer take less time than starting the thread


class Products(NamedTuple):
    """Sums over rows, with c a design row and z its group covariates.

    `half + half.T` is the sum of w cc', and `groups[g]` that of w z [c | z]'. The linear terms are
    the sums of c and of z, each times the rows' lanes.
    """

    half: Floats
    linear: Floats
    groups: Floats
    group_linear: Floats


class _Order(NamedTuple):
    """Where a layout's columns stand in a table. The dense ones end before `width`."""

    places: Ints  # of each stored column
    columns: Ints  # at each place, or any where there is none
    width: int
    shares: Floats  # of each dense pair in a half: the blocks on the diagonal have each pair twice
    reading: tuple[Any, ...]  # as the kernels take it
    n_entries: int  # that its plan makes


def suits_tiles(layout: Layout, n_rows: int, least_entries: int = 0) -> bool:
    least_entries = max(least_entries, _LEAST_ENTRIES)
    if n_rows < _LEAST_ROWS or layout.n_entries < least_entries:
        return False
    return _n_dense_entries(layout) >= least_entries


def products(layout: Layout, rows: Floats, lanes: Floats, weights: Floats | None) -> Products:
    """With no `weights`, only the linear terms are worth reading."""
    order = _order(layout)
    size = len(order.columns)
    shape = coded.n_groups(layout), coded.n_effects(layout)
    table_shape = size + math.prod(shape), padded_width(size + shape[1])
    width = PANEL if weights is None else order.width
    weights = np.zeros(len(rows)) if weights is None else weights

    def one(part: slice) -> Floats:
        table, work = _room(order, shape[1], table_shape)
        own = np.ascontiguousarray(rows[part]), lanes[part], weights[part]
        add_products(order.reading, work, *own, width, table)
        return table

    each = ordered_map(one, parts(len(rows), _ROWS_A_THREAD + math.prod(table_shape) // size))
    table = functools.reduce(np.add, each)
    table[: order.width, : order.width] *= order.shares
    stored = table.take(order.places, axis=0)
    effects = table[size:].reshape(*shape, table.shape[1])
    own = effects[:, :, size : size + shape[1]]
    groups = np.concatenate([effects.take(order.places, axis=2), own + own.mT], axis=2)
    half = stored.take(order.places, axis=1)
    return Products(half, stored[:, :LANES], groups, effects[:, :, :LANES])


def moments(
    layout: Layout, rows: Floats, mean: Floats, cov: Floats | None, groups: Floats
) -> tuple[Floats, Floats]:
    """Each row's mean, with no offset; and its variance, if there is a `cov`.

    `groups` are as from `Gaussian.marginal_groups`.
    """
    order = _order(layout)
    size = len(order.columns)
    n_effects = groups.shape[1]
    lines = groups.reshape(-1, groups.shape[2])
    (table,) = aligned_zeros([(size + len(lines), padded_width(size + n_effects))])
    if cov is not None:
        table[:size, :size] = cov.take(order.columns, axis=0).take(order.columns, axis=1)
        table[: order.width, : order.width] *= order.shares
        table[size:, :size] = lines.take(order.columns, axis=1)
        table[size:, size : size + n_effects] = lines[:, len(mean) : -1]
    table[:size, 0] = mean.take(order.columns)
    table[size:, 0] = lines[:, -1]
    width = PANEL if cov is None else order.width
    m, v = np.empty((2, len(rows)))

    def one(part: slice) -> None:
        work = _room(order, n_effects, (0,))[1]
        own = np.ascontiguousarray(rows[part])
        fill_moments(order.reading, work, own, width, table, m[part], v[part])

    list(ordered_map(one, parts(len(rows), _ROWS_A_THREAD)))
    return m, v


def _room(order: _Order, n_effects: int, shape: tuple[int, ...]) -> tuple[Floats, tuple[Any, ...]]:
    """A table of this shape, and the kernels' `Work`."""
    tile_shape = TILE, padded_width(order.width)
    table, tile, second = aligned_zeros([shape, tile_shape, tile_shape])
    entries = TILE, order.n_entries + n_effects
    scattered = np.empty(entries, np.uint16), np.empty(entries, np.uint32), np.empty(entries)
    return table, (tile, second, *scattered)


def _is_dense(block: Block, columns: slice) -> bool:
    return columns.stop - columns.start <= _MOST_COLUMNS_AN_ENTRY * n_entries(block)


@functools.lru_cache(maxsize=8)
def _n_dense_entries(layout: Layout) -> int:
    return sum(n_entries(block) for block, own in layout.columns.items() if _is_dense(block, own))


@functools.lru_cache(maxsize=8)
def _order(layout: Layout) -> _Order:
    """Plain numbers come first. They are copied from coded rows, in runs of neighbouring slots."""
    plain: list[Block] = []
    filled: list[Block] = []
    scattered: list[Block] = []
    for block, own in layout.columns.items():
        if len(block.numerics) == 1 and not block.factors and not block.curves:
            plain.append(block)
        else:
            (filled if _is_dense(block, own) else scattered).append(block)
    runs: list[list[int]] = []
    for place, (slot,) in enumerate((block.numerics for block in plain), LANES):
        if not runs or runs[-1][1] + runs[-1][2] != slot:
            runs.append([place, slot, 0])
        runs[-1][2] += 1

    stored = range(layout.size)
    dense = [column for block in plain + filled for column in stored[layout.columns[block]]]
    others = [column for block in scattered for column in stored[layout.columns[block]]]
    end = LANES + len(dense)
    width = PANEL * math.ceil(end / PANEL)
    columns = np.array([0] * LANES + dense + [0] * (width - end) + others)
    places = np.empty(layout.size, np.uint16)
    places[dense + others] = [*range(LANES, end), *range(width, len(columns))]
    panels = np.arange(width) // PANEL
    shares = (1 + np.sign(panels[:, None] - panels)) / 2
    shares[:, :LANES] = 1.0

    n_filled = sum(map(n_entries, filled))
    sizes = LANES + len(plain), end, len(columns), n_filled
    plan = *write_plan(layout, filled + scattered), coded.reading(layout)[2]
    reading = *plan, np.array(runs, np.uint32).reshape(-1, 3), places, sizes
    return _Order(places, columns, width, shares, reading, layout.n_entries - len(plain))
