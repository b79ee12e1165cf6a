"""Sparse matrices by compressed rows, and their products with eight columns at a time."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.numerics.lanes import LANES, add_to, load
from onlinebayes.records import saved

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@saved("sparse_rows")
class SparseRows(NamedTuple):
    """Row i has the entries `starts[i]:starts[i + 1]`, in ascending `columns`."""

    starts: Ints
    columns: Ints
    values: Floats

    def rows(self, run: slice) -> "SparseRows":
        """They share their entries with it."""
        start, stop, _ = run.indices(len(self.starts) - 1)
        return self._replace(starts=self.starts[start : stop + 1])

    def zeroed(self) -> "SparseRows":
        return self._replace(values=np.zeros(len(self.columns)))

    def add(self, rows: Ints, columns: Ints, values: Floats) -> None:
        """In place. Those that have no entry here are left out."""
        _add(*self, rows.astype(np.int64), columns.astype(np.int64), values)

    def times(self, matrix: Floats) -> Floats:
        """The width of `matrix` must be a multiple of `LANES`, here and in `transposed_times`."""
        out = np.zeros((len(self.starts) - 1, matrix.shape[1]))
        _gather(*self, np.ascontiguousarray(matrix), out)
        return out

    def transposed_times(self, matrix: Floats, n_columns: int) -> Floats:
        out = np.zeros((n_columns, matrix.shape[1]))
        _scatter(*self, np.ascontiguousarray(matrix), out)
        return out

    def for_scipy(self, n_columns: int) -> "csr_array":
        from scipy.sparse import csr_array

        own = slice(self.starts[0], self.starts[-1])
        entries = self.values[own], self.columns[own], self.starts - self.starts[0]
        return csr_array(entries, (len(self.starts) - 1, n_columns))


def padded(*parts: Floats) -> Floats:
    """Side by side, with columns of zeros up to a multiple of `LANES`."""
    missing = -sum(each.shape[1] for each in parts) % LANES
    return np.hstack([*parts, np.zeros((len(parts[0]), missing))])


@inline
def place_of(starts: Ints, columns: Ints, row: int, column: int) -> int:
    """Of an entry among those of its row, or -1."""
    place = starts[row]
    count = starts[row + 1] - place
    if not count:
        return -1
    while count > 1:
        half = count >> 1
        place += half * (columns[np.uint64(place + half)] <= column)
        count -= half
    return place - starts[row] if columns[place] == column else -1


@kernel
def _gather(starts: Ints, columns: Ints, values: Floats, matrix: Floats, out: Floats) -> None:
    cells = matrix.shape[1] // LANES
    for i in range(len(out)):
        for cell in range(cells):
            total = load(out, i * cells + cell)
            for place in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                total = total + values[place] * load(matrix, columns[place] * cells + cell)
            add_to(out, i * cells + cell, total)


@kernel
def _scatter(starts: Ints, columns: Ints, values: Floats, matrix: Floats, out: Floats) -> None:
    cells = matrix.shape[1] // LANES
    for i in range(len(matrix)):
        for cell in range(cells):
            own = load(matrix, i * cells + cell)
            for place in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                add_to(out, columns[place] * cells + cell, values[place] * own)


@kernel
def _add(
    starts: Ints, columns: Ints, values: Floats, at_rows: Ints, at_columns: Ints, added: Floats
) -> None:
    for i in range(len(at_rows)):
        row = at_rows[i]
        place = place_of(starts, columns, row, at_columns[i])
        if place >= 0:
            values[starts[row] + place] += added[i]
