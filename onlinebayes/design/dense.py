"""Design rows as dense tiles, for designs so wide that BLAS beats the sparse kernels."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import expand_rows
from onlinebayes.design.layout import Layout
from onlinebayes.design.plans import n_entries, write_plan
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.blas import one_blas_thread
from onlinebayes.numerics.jit import kernel
from onlinebayes.numerics.runs import runs

_LEAST_ENTRIES = 24  # with fewer in a row, its products cost less than making the tile
_MOST_COLUMNS_AN_ENTRY = 3  # BLAS multiplies ten times as fast, but must multiply the zeros too
_LEAST_ROWS = 64  # fewer do not repay the calls
_TILE_ROWS = 512  # enough for BLAS's full speed, and few enough to stay in cache
_ROWS_A_COLUMN = 3  # more in a very wide tile, so that adding up its products costs little


class Tile(NamedTuple):
    """A `run` of rows: their stored columns, and their eliminated groups and those covariates."""

    run: slice
    columns: Floats
    groups: Ints
    effects: Floats


def suits_tiles(layout: Layout, n_rows: int) -> bool:
    if n_rows < _LEAST_ROWS or layout.n_entries < _LEAST_ENTRIES:
        return False
    return layout.size <= _MOST_COLUMNS_AN_ENTRY * layout.n_entries


def tiles(layout: Layout, rows: Floats) -> Iterator[Tile]:
    """BLAS keeps to one thread until the last has been used."""
    _, numbers, roles = coded.reading(layout)
    with one_blas_thread():
        for run in runs(len(rows), max(_TILE_ROWS, _ROWS_A_COLUMN * layout.size)):
            own = np.ascontiguousarray(rows[run])
            groups = np.zeros(len(own), np.intp)
            effects = np.empty((len(own), coded.n_effects(layout)))
            if effects.size:
                _read_groups(numbers, roles, own, groups, effects)
            yield Tile(run, _columns(layout, own), groups, effects)


@functools.lru_cache(maxsize=8)
def _plans(layout: Layout) -> tuple[Ints, tuple[Ints, Floats], int]:
    """The column and the slot of each plain number; a plan for the rest, and its entries."""
    plain = []
    others = []
    for block, columns in layout.columns.items():
        if len(block.numerics) == 1 and not block.factors and not block.curves:
            plain.append((columns.start, *block.numerics))
        else:
            others.append(block)
    places = np.array(plain, np.uint32).reshape(-1, 2)
    return places, write_plan(layout, others), sum(map(n_entries, others))


def _columns(layout: Layout, rows: Floats) -> Floats:
    plain, plan, n_others = _plans(layout)
    index = np.empty((len(rows), n_others), np.uint16)
    value = np.empty(index.shape)
    expand_rows(*plan, rows, index, value)
    columns = np.zeros((len(rows), layout.size))
    _scatter(rows, plan[1], plain, index, value, columns)
    return columns


@kernel
def _scatter(
    rows: Floats, origin: Floats, plain: Ints, index: Ints, value: Floats, columns: Floats
) -> None:
    for i in range(len(rows)):
        for k in range(len(plain)):
            columns[i, plain[k, 0]] = rows[i, plain[k, 1]] - origin[plain[k, 1]]
        for a in range(index.shape[1]):
            columns[i, index[i, a]] += value[i, a]


@kernel
def _read_groups(numbers: Floats, roles: Ints, rows: Floats, groups: Ints, effects: Floats) -> None:
    for i in range(len(rows)):
        groups[i] = coded.read_extras(numbers, roles, rows[i], effects[i])[0]
