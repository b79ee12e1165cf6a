"""Small matrix steps that the three samplers share. A *whitener* of V is a lower F, F'F = V⁻¹."""

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import cholesky, solve_lower, solve_transposed

# One wild row can make a matrix singular to rounding. So much more diagonal mends that.
INFLATION = 1.0 + 1e-13


@leaf
def factorise(matrix: Floats) -> None:
    """Overwrite a matrix that is positive definite, up to rounding, with its Cholesky factor."""
    for i in range(len(matrix)):
        matrix[i, i] *= INFLATION
    if not cholesky(matrix):
        raise FloatingPointError


@leaf
def copy(source: Floats, target: Floats) -> None:
    """Copy a matrix to the top left of another."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@subroutine
def doubled(matrix: Floats) -> Floats:
    """A copy with as many rows again, of zeros."""
    larger = np.zeros((2 * len(matrix), matrix.shape[1]))
    copy(matrix, larger)
    return larger


@leaf
def precision_of(whitener: Floats, out: Floats) -> None:
    """out ← F'F."""
    for i in range(len(out)):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, len(out)):
                total += whitener[k, i] * whitener[k, j]
            out[i, j] = out[j, i] = total


@leaf
def square_of(factor: Floats, out: Floats) -> None:
    """out ← L L'."""
    for i in range(len(out)):
        for j in range(i + 1):
            total = 0.0
            for k in range(j + 1):
                total += factor[i, k] * factor[j, k]
            out[i, j] = out[j, i] = total


@leaf
def covariance_of(whitener: Floats, out: Floats) -> None:
    """out ← (F'F)⁻¹."""
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = 1.0 if i == j else 0.0
        solve_transposed(whitener, out[i])
        solve_lower(whitener, out[i])


@leaf
def pack(matrix: Floats, out: Floats) -> None:
    """Write a lower triangle, row by row, at the start of a vector."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            out[i * (i + 1) // 2 + j] = matrix[i, j]
