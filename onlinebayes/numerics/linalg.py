"""Small dense linear algebra for kernels: in place, with no allocation and no LAPACK call.

A *factor* is a lower-triangular L with L L' equal to some positive definite matrix.
"""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, leaf

_BAND = 4  # rows that are factored together: the sums of more would not stay in registers


@inline
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@leaf
def copy_vector(source: Floats, out: Floats) -> None:
    """Like `out[: len(source)] = source`, which takes numba seconds to compile."""
    for i in range(len(source)):
        out[i] = source[i]


@leaf
def cholesky(matrix: Floats) -> bool:
    """Overwrite a matrix with its factor, reading only the lower triangle.

    Returns False, and leaves the matrix spoiled, if it is not positive definite.
    """
    size = len(matrix)
    for i in range(size):
        top = i - i % _BAND
        first = top if top + _BAND <= size else 0  # a last, short band goes entry by entry
        if i == first:
            for j in range(0, i, 2):
                _factor_tile(matrix, i, j)
        for j in range(first, i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = rest / matrix[j, j]
            elif 0.0 < rest < math.inf:
                matrix[i, i] = math.sqrt(rest)
            else:
                return False
        for j in range(i + 1, size):
            matrix[i, j] = 0.0
    return True


@inline
def _factor_tile(matrix: Floats, i: int, j: int) -> None:
    """Columns j and j + 1 of the band from row i. Its eight sums share their loads."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
    for k in range(np.uint64(j)):
        left = matrix[j, k]
        right = matrix[j + 1, k]
        a0 += matrix[i, k] * left
        b0 += matrix[i, k] * right
        a1 += matrix[i + 1, k] * left
        b1 += matrix[i + 1, k] * right
        a2 += matrix[i + 2, k] * left
        b2 += matrix[i + 2, k] * right
        a3 += matrix[i + 3, k] * left
        b3 += matrix[i + 3, k] * right
    over_left = 1.0 / matrix[j, j]
    over_right = 1.0 / matrix[j + 1, j + 1]
    for row, a, b in ((i, a0, b0), (i + 1, a1, b1), (i + 2, a2, b2), (i + 3, a3, b3)):
        entry = (matrix[row, j] - a) * over_left
        matrix[row, j] = entry
        matrix[row, j + 1] = (matrix[row, j + 1] - b - entry * matrix[j + 1, j]) * over_right


@leaf
def solve_lower(factor: Floats, vector: Floats) -> None:
    """vector ← L⁻¹ vector."""
    for i in range(len(factor)):
        rest = vector[i]
        for k in range(i):
            rest -= factor[i, k] * vector[k]
        vector[i] = rest / factor[i, i]


@leaf
def solve_transposed(factor: Floats, vector: Floats) -> None:
    """vector ← L'⁻¹ vector."""
    for i in range(len(factor) - 1, -1, -1):
        value = vector[i] / factor[i, i]
        vector[i] = value
        for k in range(i):
            vector[k] -= factor[i, k] * value


@leaf
def multiply_transposed(factor: Floats, vector: Floats, out: Floats) -> None:
    """out ← L' vector. `out` may be `vector`."""
    for i in range(len(factor)):
        value = vector[i]
        out[i] = factor[i, i] * value
        for k in range(i):
            out[k] += factor[i, k] * value


@leaf
def draw_gaussian(rng: np.random.Generator, factor: Floats, linear: Floats) -> None:
    """Overwrite the linear term h with a draw from N(A⁻¹h, A⁻¹), given the factor of A."""
    solve_lower(factor, linear)
    for i in range(len(factor)):
        linear[i] += rng.standard_normal()
    solve_transposed(factor, linear)


@leaf
def invert(factor: Floats, inverse: Floats) -> None:
    """Fill `inverse` with (L L')⁻¹."""
    for i in range(len(factor)):
        for j in range(len(factor)):
            inverse[i, j] = 1.0 if i == j else 0.0
        solve_lower(factor, inverse[i])
        solve_transposed(factor, inverse[i])


@inline
def half_log_determinant(factor: Floats) -> float:
    """½ log |L L'|."""
    total = 0.0
    for i in range(len(factor)):
        total += math.log(factor[i, i])
    return total
