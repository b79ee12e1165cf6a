"""Which entries of the effects' precision may differ from zero.

A *tier* has some cells, with so many effects in each, and a row lies in one cell of every tier.
The precision's lower triangle is held in two parts: *blocks* within a cell, and *cross* entries
between a cell and those of earlier tiers. The last tier is the largest.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.sparse import SparseRows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Meetings = tuple[int, int, Ints, Ints]
"""An earlier tier, a later one, and the cells of each that have met."""

FIRST, CELLS, WIDTH, LOADING = range(4)
"""The columns of `spans`: a tier's first effect, cells, effects a cell, and first loading."""


_lower = functools.cache(np.tril_indices)


def spans_of(cells: Sequence[int], widths: Sequence[int] | Ints) -> Ints:
    sizes = np.multiply(cells, widths)
    return np.column_stack([sizes.cumsum() - sizes, cells, widths, np.cumsum(widths) - widths])


def effects_of(span: Ints) -> slice:
    return slice(int(span[FIRST]), int(span[FIRST] + span[CELLS] * span[WIDTH]))


def count_effects(spans: Ints) -> int:
    return effects_of(spans[-1]).stop


def by_cell(values: np.ndarray, span: Ints) -> np.ndarray:
    """A tier's part of an array with a row for each effect, as a view `(cells, width, ...)`."""
    return values[effects_of(span)].reshape(span[CELLS], span[WIDTH], *values.shape[1:])


def empty_blocks(spans: Ints) -> SparseRows:
    lengths = np.concatenate([np.tile(np.arange(width) + 1, cells) for _, cells, width, _ in spans])
    starts = np.append(0, lengths.cumsum())
    offsets = np.repeat(np.arange(len(lengths)) + 1 - starts[1:], lengths)
    return SparseRows(starts, (np.arange(starts[-1]) + offsets).astype(np.int32), np.zeros(0))


def read_blocks(blocks: SparseRows, span: Ints) -> Floats:
    """A tier's lower triangles, `(cells, width, width)`."""
    found = np.zeros((span[CELLS], span[WIDTH], span[WIDTH]))
    found[:, *_lower(span[WIDTH])] = _packed(blocks, span)
    return found


def write_blocks(blocks: SparseRows, span: Ints, matrices: Floats) -> None:
    _packed(blocks, span)[:] = matrices[..., *_lower(span[WIDTH])]


def _packed(blocks: SparseRows, span: Ints) -> Floats:
    run = effects_of(span)
    return blocks.values[blocks.starts[run.start] : blocks.starts[run.stop]].reshape(
        span[CELLS], -1
    )


def cells_in(matrix: "csr_array", spans: Ints, earlier: int, later: int) -> Meetings:
    """Those that have entries in a matrix of all the effects."""
    rows, columns = matrix[effects_of(spans[later]), effects_of(spans[earlier])].nonzero()
    return earlier, later, columns // spans[earlier, WIDTH], rows // spans[later, WIDTH]


def empty_cross(spans: Ints, meetings: Iterable[Meetings]) -> SparseRows:
    size = count_effects(spans)
    keys = [np.empty(0, np.int64)]
    for earlier, later, columns, rows in meetings:
        rows = spans[later, FIRST] + rows * spans[later, WIDTH]
        corners = _distinct(rows * size + (spans[earlier, FIRST] + columns * spans[earlier, WIDTH]))
        within = np.arange(spans[later, WIDTH])[:, None] * size + np.arange(spans[earlier, WIDTH])
        keys.append((corners[:, None] + within.ravel()).ravel())
    entries = _distinct(np.concatenate(keys))
    starts = np.searchsorted(entries, np.arange(size + 1) * size)
    return SparseRows(starts, (entries % size).astype(np.int32), np.zeros(0))


def _distinct(keys: Ints) -> Ints:
    """As `np.unique`, which hashes them first and so takes ten times as long."""
    keys.sort()
    return keys[np.diff(keys, prepend=-1) > 0]
