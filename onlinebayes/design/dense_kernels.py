"""The kernels behind `dense`, which says what a table is."""

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import expand, unsigned
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import leaf, leaf_kernel
from onlinebayes.numerics.lanes import LANES, load, store
from onlinebayes.numerics.panels import LINES, PANEL, add_block, add_line, total

TILE = 48
"""Rows: enough to repay loading a block of the table, and few enough to stay in cache."""

Reading = tuple[Ints, Floats, Ints, Ints, Ints, tuple[int, int, int, int]]
"""A plan for all but the plain numbers, with its numbers and roles; the runs of plain numbers, each
a place, a slot and a length; each stored column's place; and the four sizes below."""

PLAIN_END, DENSE_END, FIRST_EFFECT, FIRST_SCATTERED = range(4)  # three places, and an entry

Work = tuple[Floats, Floats, Ints, Ints, Floats]
"""A tile of dense columns, and a second one; and each entry's column, line and value."""


@leaf
def _read_tile(reading: Reading, work: Work, rows: Floats, n_lines: int) -> None:
    """A group that the table's `n_lines` do not reach takes the last one's."""
    plan, numbers, roles, runs, places, sizes = reading
    tile, _, columns, lines, values = work
    n_effects = roles[coded.N_EFFECTS]
    n_entries = values.shape[1] - n_effects
    expand(plan, numbers, rows, columns, values)
    for i in range(len(rows)):
        for run in range(len(runs)):
            place, slot = runs[run, 0], runs[run, 1]
            for k in range(runs[run, 2]):
                tile[i, place + k] = rows[i, slot + k] - numbers[slot + k]
        for place in range(sizes[PLAIN_END], sizes[DENSE_END]):
            tile[i, unsigned(place)] = 0.0
        for a in range(sizes[FIRST_SCATTERED]):
            tile[i, places[columns[i, a]]] += values[i, a]
        for a in range(unsigned(sizes[FIRST_SCATTERED]), unsigned(n_entries)):
            lines[i, a] = columns[i, a] = places[columns[i, a]]
        if n_effects:
            group = coded.read_extras(numbers, roles, rows[i], values[i, n_entries:])[0]
            first = min(sizes[FIRST_EFFECT] + group * n_effects, n_lines - n_effects)
            for j in range(n_effects):
                columns[i, n_entries + j] = sizes[FIRST_EFFECT] + j
                lines[i, n_entries + j] = first + j


@leaf_kernel
def add_products(
    reading: Reading,
    work: Work,
    rows: Floats,
    lanes: Floats,
    weights: Floats,
    width: int,
    table: Floats,
) -> None:
    """Of the dense columns, only those before `width` are added to."""
    tile, weighted, columns, lines, values = work
    sizes = reading[-1]
    first = unsigned(sizes[FIRST_SCATTERED])
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        _read_tile(reading, work, rows[start : start + count], len(table))
        for i in range(count):
            weight = weights[start + i]
            store(weighted[i], 0, load(lanes, start + i))
            for cell in range(1, width // LANES):
                store(weighted[i], cell, weight * load(tile[i], cell))
            for a in range(first, unsigned(values.shape[1])):
                line = table[lines[i, a]]
                add_line(weighted[i], values[i, a], width, line)
                scaled = weight * values[i, a]
                line[columns[i, a]] += 0.5 * scaled * values[i, a]
                for b in range(first, a):
                    line[columns[i, b]] += scaled * values[i, b]
        for top in range(LANES, sizes[DENSE_END], LINES):
            for column in range(0, min(width, top + 1), PANEL):
                add_block(tile.T, weighted, (0, count), top, column, table)


@leaf_kernel
def fill_moments(
    reading: Reading,
    work: Work,
    rows: Floats,
    width: int,
    table: Floats,
    means: Floats,
    variances: Floats,
) -> None:
    """`sums` has each row times the table: its mean, and then what makes half of its variance."""
    tile, sums, columns, lines, values = work
    sizes = reading[-1]
    first = unsigned(sizes[FIRST_SCATTERED])
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        _read_tile(reading, work, rows[start : start + count], len(table))
        for i in range(count):
            for cell in range(width // LANES):
                store(sums[i], cell, load(tile, 0))  # which is zeros
        for column in range(0, width, PANEL):
            for top in range(0, count, LINES):
                add_block(tile, table, (max(column, LANES), sizes[DENSE_END]), top, column, sums)
        for i in range(count):
            half = 0.0
            for a in range(first, unsigned(values.shape[1])):
                line = table[lines[i, a]]
                add_line(line, values[i, a], width, sums[i])
                inner = 0.5 * values[i, a] * line[columns[i, a]]
                for b in range(first, a):
                    inner += values[i, b] * line[columns[i, b]]
                half += values[i, a] * inner
            pairs = load(tile, 0)
            for cell in range(1, width // LANES):
                pairs = pairs + load(tile[i], cell) * load(sums[i], cell)
            means[start + i] = sums[i, 0]
            variances[start + i] = max(2 * (half + total(pairs)), 0.0)
