"""The rows of one output in order of their cells, where the sites only stand in for a likelihood.

A row's *excess* is its log likelihood less its site. Moves are shaped by the sites and judged with
the excess, so they are exact however poor the sites are.
"""

from typing import NamedTuple, Protocol

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.collapsed.sums import Sites, TierRows, unsigned
from onlinebayes.numerics.jit import inline, leaf, leaf_kernel


class RowLikelihood(Protocol):
    """A named tuple."""

    @property
    def data(self) -> Floats:
        """`(rows, columns)`."""

    @property
    def together(self) -> int:
        """So many of a cell's effects are near enough to Gaussian to be moved at once."""

    def log_density(self, data: Floats, i: int, shift: float) -> float:
        """Compiled. Of the row whose data are `data[:, i]`, with its predictor so shifted."""


class SortedRows(NamedTuple):
    """Cell g has the rows `starts[g]:starts[g + 1]`, along each array's last axis.

    `along` and `across` hold two directions in which the `shifts` may move.
    """

    starts: Ints
    shifts: Floats
    along: Floats
    across: Floats
    slopes: Floats
    curvatures: Floats
    data: Floats
    loadings: Floats


@leaf_kernel
def fill_sorted(
    order: Ints,
    sites: Sites,
    shifts: Floats,
    data: Floats,
    rows: TierRows,
    inner: TierRows,
    gains: Floats,
    out: SortedRows,
) -> None:
    """The effects of an `inner` tier fall by their `gains` as those of `rows` rise."""
    for place in range(len(order)):
        i = unsigned(order[place])
        out.shifts[place] = shifts[i, 0]
        out.slopes[place] = sites.slopes[i, 0]
        out.curvatures[place] = sites.weights[i]
        for column in range(data.shape[1]):
            out.data[column, place] = data[i, column]
        cell = unsigned(inner.cells[i])
        for j in range(len(rows.outputs)):
            loading = rows.loadings[i, j]
            for k in range(len(inner.outputs)):
                loading -= inner.loadings[i, k] * gains[cell, k, j]
            out.loadings[j, place] = loading


@inline
def cell_excess(
    likelihood: RowLikelihood, rows: SortedRows, cell: int, along: float, across: float
) -> float:
    """After moves of so much in the two directions."""
    total = 0.0
    for i in range(unsigned(rows.starts[cell]), unsigned(rows.starts[cell + 1])):
        shift = rows.shifts[i] + along * rows.along[i] + across * rows.across[i]
        site = shift * (rows.slopes[i] - 0.5 * rows.curvatures[i] * shift)
        total += likelihood.log_density(rows.data, i, shift) - site
    return total


@inline
def shift_cell(rows: SortedRows, cell: int, along: float, across: float) -> None:
    for i in range(unsigned(rows.starts[cell]), unsigned(rows.starts[cell + 1])):
        rows.shifts[i] += along * rows.along[i] + across * rows.across[i]


@inline
def fill_direction(rows: SortedRows, cell: int, effect: int, step: Floats, out: Floats) -> None:
    """out ← what a `step` of the cell's effects from `effect` on adds to its rows."""
    start = unsigned(rows.starts[cell])
    stop = unsigned(rows.starts[cell + 1])
    for i in range(start, stop):
        out[i] = step[0] * rows.loadings[unsigned(effect), i]
    for j in range(1, len(step)):
        for i in range(start, stop):
            out[i] += step[j] * rows.loadings[unsigned(effect + j), i]


@leaf
def fill_excesses(
    likelihood: RowLikelihood, rows: SortedRows, first: int, effect: int, steps: Floats, out: Floats
) -> float:
    """Of the cells from `first` on, after `steps` `(cells, effects)`. Returns their sum."""
    total = 0.0
    for g in range(len(steps)):
        fill_direction(rows, first + g, effect, steps[g], rows.along)
        out[g] = cell_excess(likelihood, rows, first + g, 1.0, 0.0)
        total += out[g]
    return total
