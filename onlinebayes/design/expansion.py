"""Kernels that turn coded rows into sparse design rows, and use them.

A *plan* is a table of integers with a row for each block of stored columns, and an array of
numbers that it points into. Every design row has the same count of entries: one for each block,
or four for a spline.
"""

from typing import Any

import numpy as np

from onlinebayes.design.terms import MAX_ORDER
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.lanes import LANES, count_up_to, load

# The columns of a plan. The numbers start with each slot's origin. A `spline_table` starts at
# TABLE.
START, WIDTH, N_FACTORS, N_NUMERICS, N_PIECES, TABLE, FACTORS = range(7)
STRIDES = FACTORS + MAX_ORDER
NUMERICS = STRIDES + MAX_ORDER
PLAN_WIDTH = NUMERICS + MAX_ORDER


unsigned = np.uint64
"""An index of this type skips the check for counting from the end."""

TILE = 64
"""Kernels expand this many rows at a time: few enough to stay in cache."""


@leaf
def expand(plan: Ints, numbers: Floats, rows: Floats, index: Ints, value: Floats) -> None:
    """Write the first `len(rows)` rows of `index` and `value`, one block at a time."""
    entry = unsigned(0)
    for block in range(plan.shape[0]):
        for i in range(len(rows)):
            index[i, entry], value[i, entry] = plan[block, START], 1.0
        for j in range(plan[block, N_FACTORS]):
            slot, stride = unsigned(plan[block, FACTORS + j]), plan[block, STRIDES + j]
            for i in range(len(rows)):
                index[i, entry] += int(rows[i, slot]) * stride
        if plan[block, N_PIECES]:
            _expand_spline(plan[block], numbers[plan[block, TABLE] :], rows, index, value, entry)
            entry += unsigned(4)
            continue
        for j in range(plan[block, N_NUMERICS]):
            slot = unsigned(plan[block, NUMERICS + j])
            origin = numbers[slot]
            for i in range(len(rows)):
                value[i, entry] *= rows[i, slot] - origin
        entry += unsigned(1)


@inline
def _expand_spline(
    block: Ints, table: Floats, rows: Floats, index: Ints, value: Floats, entry: Any
) -> None:
    slot, n_pieces, width = unsigned(block[NUMERICS]), block[N_PIECES], block[WIDTH]
    cells = (n_pieces + LANES - 2) // LANES
    period, lowest, highest, inner = table[0], table[1], table[2], table[3:]
    pieces = table[3 + LANES * cells :]
    for i in range(len(rows)):
        x = rows[i, slot]
        if period:
            x = min(max(x - period * np.floor(x / period), 0.0), period * (1 - 2e-16))
        x, piece = min(max(x, lowest), highest), 0
        for cell in range(cells):  # counting beats a search, whose branches cannot be foreseen
            piece += count_up_to(load(inner, cell), x)
        own, start = pieces[unsigned(18 * piece) :], index[i, entry]
        u, first = (x - own[0]) * own[1], min(max(piece - 1, 0), n_pieces - 3)
        for j in range(4):
            cubic = own[10 + j] + u * own[14 + j]
            value[i, entry + unsigned(j)] = own[2 + j] + u * (own[6 + j] + u * cubic)
        for j in range(4):
            index[i, entry + unsigned(j)] = start + first + j
        if first + 4 > width:  # a periodic spline comes round again
            for j in range(width - first, 4):
                index[i, entry + unsigned(j)] -= width


def spline_table(edges: Floats, powers: Floats, period: float) -> Floats:
    """A spline's part of a plan's numbers.

    It is the period or zero; the outer edges; the inner ones, padded to whole lanes; and for each
    piece its first edge, its inverse width and 16 powers.
    """
    inner = np.full(-(-(len(powers) - 1) // LANES) * LANES, np.inf)
    inner[: len(powers) - 1] = edges[1:-1]
    pieces = np.column_stack([edges[:-1], 1 / np.diff(edges), powers.reshape(-1, 16)])
    return np.concatenate([[period, edges[0], edges[-1]], inner, pieces.ravel()])


@kernel
def expand_rows(plan: Ints, numbers: Floats, rows: Floats, index: Ints, value: Floats) -> None:
    for start in range(0, len(rows), TILE):
        expand(plan, numbers, rows[start : start + TILE], index[start:], value[start:])


@kernel
def evaluate_row(
    plan: Ints, numbers: Floats, row: Floats, index: Ints, value: Floats, theta: Floats, out: Floats
) -> None:
    """`out` = one design row times `theta`, of shape (stored columns, outputs)."""
    expand(plan, numbers, row.reshape(1, -1), index.reshape(1, -1), value.reshape(1, -1))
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
