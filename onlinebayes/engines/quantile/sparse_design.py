"""A design with many columns but few entries in a row, as factors of many levels make.

It is the product of sparse rows and a dense matrix, and is never multiplied out. It answers to
the array operations that the engine uses, at a cost that is not quadratic in columns for each row.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class SparseDesign:
    """Row i is Σ_j value[i, j] × transform[index[i, j]]. Its first value is the row's weight."""

    index: Ints
    value: Floats
    transform: Floats

    __array_ufunc__ = None  # so that `vector @ design` comes here

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.transform.shape[1]

    @functools.cached_property
    def stored(self) -> Any:
        """The sparse factor."""
        return sparse_rows(self.index, self.value, len(self.transform))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Ints | slice) -> "SparseDesign":
        return SparseDesign(self.index[rows], self.value[rows], self.transform)

    def take(self, rows: Ints, axis: int = 0) -> "SparseDesign":
        return SparseDesign(self.index.take(rows, 0), self.value.take(rows, 0), self.transform)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.stored @ self.transform

    def __matmul__(self, coefficients: Floats) -> Floats:
        return self.stored @ (self.transform @ coefficients)

    def __rmatmul__(self, multipliers: Floats) -> Floats:
        return (multipliers @ self.stored) @ self.transform

    def __mul__(self, column: Floats) -> "SparseDesign":
        return replace(self, value=self.value * column)

    def __truediv__(self, column: Floats) -> "SparseDesign":
        return replace(self, value=self.value / column)

    def cross(self, left: Any, weights: Floats) -> Floats:
        """left' diag(weights) design, for a sparse matrix with the same rows."""
        return (left.T @ (self * weights[:, None]).stored) @ self.transform

    def plus(self, index: Ints, value: Floats, transform: Floats) -> "SparseDesign":
        """The sum with another such product."""
        return SparseDesign(
            np.hstack([self.index, index + len(self.transform)]),
            np.hstack([self.value, value]),
            np.vstack([self.transform, transform]),
        )


Design = Floats | SparseDesign


def sparse_rows(index: Ints, value: Floats, columns: int) -> Any:
    """SciPy's matrix of some entries, `(rows, entries)`. It may not be changed in place."""
    from scipy.sparse import csr_array

    (rows, entries) = index.shape
    starts = entries * np.arange(rows + 1)
    return csr_array((value.ravel(), index.ravel(), starts), shape=(rows, columns))
