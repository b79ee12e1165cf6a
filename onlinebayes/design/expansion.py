"""Kernels that turn coded rows into sparse design rows, and use them.

Every design row has the same count of entries, each a column's index and its value. A *plan* makes
them: it is a table of integers with a line for each step, and an array of numbers that it points
into. The numbers start with each slot's origin. The module `plans` writes both.
"""

from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.lanes import LANES, count_up_to, lane, load, load_four

# The fields of a step.
ACTION, ENTRY, SLOT, COLUMNS, TARGET, N_LOADS, TABLE = range(7)

# What a step does to its ENTRY, given the row's value in SLOT.
OPEN = 0  # sets it to one, in column COLUMNS
FACTOR = 1  # moves it on by COLUMNS for each level
NUMBER = 2  # multiplies it by the value, less its origin
SPLINE = 3  # splits it into four entries from TARGET on, one for each B-spline at the value

SUPPORT = 4
"""So many cubic B-splines are not zero at any point."""

# A spline's TABLE starts with these. The inner edges of its pieces fill N_LOADS whole vectors.
PERIOD, LOWEST, HIGHEST, INNER_EDGES = range(4)
# Then each piece has its first edge and its inverse width. For each of its B-splines it has the
# columns by which that moves an entry, and the terms of its cubic. The columns are kept as an
# integer's bits, since converting floats would make the step a tenth slower.
EDGE, INVERSE_WIDTH = range(2)
MOVE, CONSTANT, LINEAR, SQUARE, CUBE, PIECE_WIDTH = range(2, 3 + 5 * SUPPORT, SUPPORT)

SplineTable = tuple[Floats, Floats, int, float, float, float]
"""Its pieces, its inner edges, N_LOADS, PERIOD, LOWEST and HIGHEST."""

_JUST_UNDER_ONE = 1 - 2e-16  # keeps a value that rounds up to the period within the last piece

unsigned = np.uint64
"""An index of this type skips the check for counting from the end."""

TILE = 64
"""Kernels expand this many rows at a time: few enough to stay in cache."""


@leaf
def expand(plan: Ints, numbers: Floats, rows: Floats, index: Ints, value: Floats) -> None:
    """Write the first `len(rows)` rows of `index` and `value`, one step at a time."""
    for step in range(plan.shape[0]):
        action = plan[step, ACTION]
        entry = unsigned(plan[step, ENTRY])
        slot = unsigned(plan[step, SLOT])
        columns = plan[step, COLUMNS]
        if action == OPEN:
            for i in range(len(rows)):
                index[i, entry], value[i, entry] = columns, 1.0
        elif action == NUMBER:
            origin = numbers[slot]
            for i in range(len(rows)):
                value[i, entry] *= rows[i, slot] - origin
        elif action == FACTOR:
            for i in range(len(rows)):
                index[i, entry] += int(rows[i, slot]) * columns
        else:
            _split_by_spline(plan[step], numbers[plan[step, TABLE] :], rows, index, value)


@inline
def _split_by_spline(step: Ints, table: Floats, rows: Floats, index: Ints, value: Floats) -> None:
    entry = unsigned(step[ENTRY])
    target = unsigned(step[TARGET])
    slot = unsigned(step[SLOT])
    spline = read_spline(step, table)
    for i in range(len(rows)):
        piece, splines = splines_at(spline, rows[i, slot])
        splines = value[i, entry] * splines
        column = index[i, entry]
        for j in range(SUPPORT):
            value[i, target + unsigned(j)] = lane(splines, j)
        for j in range(SUPPORT):
            index[i, target + unsigned(j)] = column + move_of(spline, piece, j)


@inline
def read_spline(step: Ints, table: Floats) -> SplineTable:
    n_loads = step[N_LOADS]
    pieces = table[INNER_EDGES + LANES * n_loads :]
    return pieces, table[INNER_EDGES:], n_loads, table[PERIOD], table[LOWEST], table[HIGHEST]


@inline
def splines_at(spline: SplineTable, x: float) -> tuple[int, Any]:
    """Where the piece that holds x stands among the pieces, and its B-splines at x, in lanes."""
    pieces, inner, n_loads, period, lowest, highest = spline
    if period:
        x = min(max(x - period * np.floor(x / period), 0.0), period * _JUST_UNDER_ONE)
    count = 0
    for lanes in range(n_loads):  # counting beats a search, whose branches cannot be foreseen
        count += count_up_to(load(inner, lanes), x)
    piece = PIECE_WIDTH * count
    u = min(max(x, lowest), highest) - pieces[unsigned(piece + EDGE)]
    u *= pieces[unsigned(piece + INVERSE_WIDTH)]
    upper = load_four(pieces, piece + SQUARE) + u * load_four(pieces, piece + CUBE)
    rise = load_four(pieces, piece + LINEAR) + u * upper
    return piece, load_four(pieces, piece + CONSTANT) + u * rise


@inline
def move_of(spline: SplineTable, piece: int, j: int) -> int:
    """The columns by which a piece's B-spline j moves an entry."""
    return np.float64(spline[0][unsigned(piece + MOVE + j)]).view(np.int64)  # type: ignore[return-value]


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
            column = index[i, a]
            scale = value[i, a]
            for k in range(matrix.shape[1]):
                out[i, k] += scale * matrix[column, k]


@inline
def add_outer(index: Ints, value: Floats, weight: float, half: Floats) -> None:
    """Add half of a row's weighted outer product: the whole is `half + half.T`."""
    for a in range(len(index)):
        row = half[index[a]]
        scaled = weight * value[a]
        row[index[a]] += 0.5 * scaled * value[a]
        for b in range(a + 1, len(index)):
            row[index[b]] += scaled * value[b]


@kernel
def add_gram(index: Ints, value: Floats, weights: Floats, half: Floats) -> None:
    """`add_outer` for each design row."""
    for i in range(index.shape[0]):
        add_outer(index[i], value[i], weights[i], half)


@kernel
def widen_range(rows: Floats, low: Floats, high: Floats) -> None:
    """Move each slot's bounds out to cover the rows. Wide ones go a vector of slots at a time."""
    if len(low) >= 2 * LANES:
        for i in range(len(rows)):
            for j in range(len(low)):
                low[j] = rows[i, j] if rows[i, j] < low[j] else low[j]
                high[j] = rows[i, j] if rows[i, j] > high[j] else high[j]
        return
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        for j in range(len(low)):
            least = low[j]
            greatest = high[j]
            for i in range(len(tile)):
                least = min(least, tile[i, j])
                greatest = max(greatest, tile[i, j])
            low[j] = least
            high[j] = greatest
