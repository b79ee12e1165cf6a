"""Design rows as dense tiles, for designs so wide that BLAS beats the sparse kernels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.blas import one_blas_thread
from onlinebayes.numerics.jit import kernel

_LEAST_ENTRIES = 24  # with fewer in a row, its products cost less than making the tile
_MOST_COLUMNS_AN_ENTRY = 3  # BLAS multiplies ten times as fast, but must multiply the zeros too
_LEAST_ROWS = 64  # fewer do not repay the calls
_TILE_ROWS = 512  # enough for BLAS's full speed, and few enough to stay in cache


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
        for start in range(0, len(rows), _TILE_ROWS):
            run = slice(start, start + _TILE_ROWS)
            own = rows[run]
            groups = np.zeros(len(own), np.intp)
            effects = np.empty((len(own), coded.n_effects(layout)))
            if effects.size:
                _read_groups(numbers, roles, own, groups, effects)
            yield Tile(run, _columns(layout, own), groups, effects)


def _columns(layout: Layout, rows: Floats) -> Floats:
    index, value, _ = layout.expand(rows)
    if layout.is_dense:
        return value
    columns = np.zeros((len(rows), layout.size))
    _scatter(index, value, columns)
    return columns


@kernel
def _scatter(index: Ints, value: Floats, columns: Floats) -> None:
    for i in range(index.shape[0]):
        for a in range(index.shape[1]):
            columns[i, index[i, a]] += value[i, a]


@kernel
def _read_groups(numbers: Floats, roles: Ints, rows: Floats, groups: Ints, effects: Floats) -> None:
    for i in range(len(rows)):
        groups[i] = coded.read_extras(numbers, roles, rows[i], effects[i])[0]
