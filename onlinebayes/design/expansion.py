"""Kernels that turn coded rows into sparse design rows, and use them.

A *plan* is a table of integers with a row for each block of stored columns, and an array of
numbers that it points into. Every design row has the same count of entries: one for each block,
or four for a spline.
"""

import numpy as np

from onlinebayes.design.terms import MAX_ORDER
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel

# The columns of a plan. The numbers start with each slot's origin. At TABLE stand a spline's
# period (or zero), its edges, and for each piece its inverse width and 16 powers.
START, WIDTH, N_FACTORS, N_NUMERICS, N_PIECES, TABLE, FACTORS = range(7)
STRIDES = FACTORS + MAX_ORDER
NUMERICS = STRIDES + MAX_ORDER
PLAN_WIDTH = NUMERICS + MAX_ORDER


@inline
def expand_row(plan: Ints, numbers: Floats, row: Floats, index: Ints, value: Floats) -> None:
    entry = 0
    for block in range(plan.shape[0]):
        start = plan[block, START]
        for j in range(plan[block, N_FACTORS]):
            start += int(row[plan[block, FACTORS + j]]) * plan[block, STRIDES + j]
        if plan[block, N_PIECES]:
            x = row[plan[block, NUMERICS]]
            first = _spline(numbers, plan[block, TABLE], plan[block, N_PIECES], x, value, entry)
            width = plan[block, WIDTH]
            for j in range(4):
                index[entry + j] = start + (first + j if first + j < width else first + j - width)
            entry += 4
        else:
            product = 1.0
            for j in range(plan[block, N_NUMERICS]):
                slot = plan[block, NUMERICS + j]
                product *= row[slot] - numbers[slot]
            index[entry], value[entry] = start, product
            entry += 1


@inline
def _spline(numbers: Floats, at: int, n_pieces: int, x: float, value: Floats, entry: int) -> int:
    """Write the four values that are not zero, and return the first one's position."""
    period, edges = numbers[at], at + 1
    if period:
        x = min(max(x - period * np.floor(x / period), 0.0), period * (1 - 2e-16))
    x = min(max(x, numbers[edges]), numbers[edges + n_pieces])
    piece, remaining = 0, n_pieces
    while remaining > 1:  # a search with no branch to mispredict
        half = remaining >> 1
        piece += half * (numbers[np.uint64(edges + piece + half)] <= x)
        remaining -= half
    powers = numbers[edges + n_pieces + 1 + 17 * piece :]
    u = (x - numbers[edges + piece]) * powers[0]
    for j in range(4):
        cubic = powers[9 + j] + u * powers[13 + j]
        value[entry + j] = powers[1 + j] + u * (powers[5 + j] + u * cubic)
    return min(max(piece - 1, 0), n_pieces - 3)


@kernel
def expand_rows(plan: Ints, numbers: Floats, rows: Floats, index: Ints, value: Floats) -> None:
    for i in range(rows.shape[0]):
        expand_row(plan, numbers, rows[i], index[i], value[i])


@kernel
def evaluate_row(
    plan: Ints, numbers: Floats, row: Floats, index: Ints, value: Floats, theta: Floats, out: Floats
) -> None:
    """`out` = one design row times `theta`, of shape (stored columns, outputs)."""
    expand_row(plan, numbers, row, index, value)
    for k in range(theta.shape[1]):
        total = 0.0
        for a in range(len(index)):
            total += value[a] * theta[index[a], k]
        out[k] = total


@kernel
def multiply(index: Ints, value: Floats, matrix: Floats, out: Floats) -> None:
    """`out` += design rows times `matrix`."""
    for i in range(index.shape[0]):
        for a in range(index.shape[1]):
            column, scale = index[i, a], value[i, a]
            for k in range(matrix.shape[1]):
                out[i, k] += scale * matrix[column, k]


@inline
def add_outer(index: Ints, value: Floats, weight: float, half: Floats) -> None:
    """Add half of a row's weighted outer product: the whole is `half + half.T`."""
    for a in range(len(index)):
        row, scaled = half[index[a]], weight * value[a]
        row[index[a]] += 0.5 * scaled * value[a]
        for b in range(a + 1, len(index)):
            row[index[b]] += scaled * value[b]


@kernel
def add_gram(index: Ints, value: Floats, weights: Floats, half: Floats) -> None:
    for i in range(index.shape[0]):
        add_outer(index[i], value[i], weights[i], half)


@kernel
def widen_range(rows: Floats, low: Floats, high: Floats) -> None:
    for i in range(rows.shape[0]):
        for j in range(len(low)):
            low[j], high[j] = min(low[j], rows[i, j]), max(high[j], rows[i, j])
