"""The lines along which the sweep moves, and what a step along each does to the residuals.

Every penalised coefficient is a line, and so is every level of a plain factor. Rows are sorted by
level, so all the levels of one term together read each row once. What those lines reach only
slowly, or not at all, gets lines that move every row; see `directions`.
"""

import itertools
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, smooth_loss
from onlinebayes.engines.quantile.limits import check_entries
from onlinebayes.engines.quantile.products import spread_over_rows
from onlinebayes.engines.quantile.slicing.directions import (
    Cells,
    Spans,
    factor_levels,
    nests_among,
    penalised_spans,
    remaining_directions,
)
from onlinebayes.engines.quantile.target import (
    QuantileTarget,
    linear_predictor,
    penalties,
    take_rows,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import COUNT, START, WIDTH
from onlinebayes.numerics.runs import runs

ENTRY, ROW, LENGTH, ORDER = range(4)
_ROWS_AT_ONCE = 1024  # so that their products stay in the processor's cache
_EVERY_ROW = slice(0, None)
_FARTHEST = 1e30  # in units: a residual that single precision can still hold


class Lines(NamedTuple):
    """The penalised coefficients' lines come first, and then the *directions*.

    A line moves `LENGTH` rows from `ROW`, in one of the `orders`, by its `entries` from `ENTRY`.
    Along it, the surrogate's loss falls at the rate `pulls` + Σ entry × density × residual.
    """

    entries: Floats  # in single precision
    extents: Ints
    orders: Ints  # each lists places in the first
    densities: Floats  # in each order, in single precision
    pulls: Floats
    curvatures: Floats
    within_levels: Floats  # for a penalised line, its curvature with each effect of its level
    by_size: Ints  # each span's levels, in an order that lets the processor foresee their lengths
    tilts: Floats  # the slope of the prior's linear term, and of the frozen rows' log likelihood
    fixed: Floats  # each direction's unpenalised coefficients
    stiffness: Floats  # those, times their prior precision
    couplings: Floats  # the product of the last two, for steps in units, in single precision
    penalised: Floats  # the other coefficients, for the last few directions
    nests: Ints  # a parent span, a child span, and the child's block that the parent is summed from
    parents: Ints  # for each nest, each child level's parent
    tau: float
    unit: float


class LineCoordinates(NamedTuple):
    """As `Lines` have them: rows in this `order`, and the coefficients `rotated` along `axes`."""

    order: Ints
    rotated: slice
    axes: Floats
    inverse: Floats

    def residuals(self, target: QuantileTarget, coefficients: Floats, unit: float) -> Floats:
        return in_units(target.response - linear_predictor(target, coefficients), unit)[self.order]


def in_units(residuals: Floats, unit: float) -> Floats:
    """In single precision."""
    return (residuals / unit).clip(-_FARTHEST, _FARTHEST).astype(np.float32)


def lines_of(target: QuantileTarget, approximation: Approximation) -> tuple[Lines, LineCoordinates]:
    prior = target.prior
    dense = target.design.shape[1]
    spans = prior.components.spans
    n_fixed = int(spans[0, START]) if len(spans) else dense
    unit = approximation.scale
    densities, intercepts = _surrogate_by_row(approximation, target.tau)
    axes, span_cells, curves = found = penalised_spans(target, densities)
    levels = factor_levels(target.design, n_fixed, densities)

    partitions = [curves] if curves.max() >= 0 else []
    partitions += [cells.members for cells in itertools.chain(*span_cells)]
    partitions += [cells.members for cells, _ in levels]
    table = _Table(partitions, densities, intercepts)
    within_levels, by_size = _add_spans(table, target, found)
    for cells, _ in levels:
        table.add_cells(cells)
    level_directions = np.vstack([axes[:0], *(directions for _, directions in levels)])
    sparse_lines = slice(dense - n_fixed, len(by_size))
    information = np.delete(np.concatenate([[], *table.curvatures]), sparse_lines) / unit**2
    penalty = penalties(target, approximation.parameters).split(dense)[0]
    cheap = np.vstack([axes.T[n_fixed:], level_directions])
    wide = remaining_directions(
        approximation.curvature, cheap, information, penalty.added_to(prior.precision)
    )
    wide /= unit
    table.add_dense(target, wide.T)

    rotated = slice(n_fixed, dense)
    inverse = np.linalg.inv(axes[rotated, rotated])
    fixed = np.vstack([level_directions[:, :n_fixed], wide[:, :n_fixed]])
    penalised = np.hstack([wide[:, rotated] @ inverse.T, wide[:, dense:]])
    stiffness = fixed @ prior.precision[:n_fixed, :n_fixed]
    linear = np.zeros(len(approximation.mean)) if target.tilt is None else target.tilt / unit
    linear[:dense] = prior.linear @ axes
    tilts = np.concatenate([linear[n_fixed:], fixed @ linear[:n_fixed]])
    tilts[len(tilts) - len(wide) :] += penalised @ linear[n_fixed:]
    lines = Lines(
        *table.arrays(),
        within_levels,
        by_size,
        tilts,
        np.ascontiguousarray(fixed),
        stiffness,
        (unit * stiffness @ (unit * fixed).T).astype(np.float32),
        np.ascontiguousarray(penalised),
        *nests_among(span_cells),
        target.tau,
        unit,
    )
    return lines, LineCoordinates(table.orders[0], rotated, axes[rotated, rotated], inverse)


def _surrogate_by_row(approximation: Approximation, tau: float) -> tuple[Floats, Floats]:
    """The `densities` and `intercepts` of a `_Table`."""
    residuals = approximation.residuals
    _, scores, near, near_densities = smooth_loss(residuals, approximation.spreads, tau)
    densities = np.zeros(len(residuals))
    densities[near] = near_densities
    return densities * approximation.scale, scores - densities * residuals


def _add_spans(table: "_Table", target: QuantileTarget, found: Spans) -> tuple[Floats, Ints]:
    """A line for each penalised coefficient. Returns `within_levels` and `by_size` of `Lines`."""
    spans = target.prior.components.spans
    size = int((spans[:, COUNT] * spans[:, WIDTH]).sum())
    within_levels = np.zeros((size, spans[:, WIDTH].max(initial=1)))
    by_size = np.zeros(size, np.int64)
    ends = found.curves[table.orders[0]].searchsorted(np.arange(len(spans) + 1))
    for span, blocks in enumerate(found.cells):
        start, count, width, _ = spans[span]
        first = start - spans[0, START]
        own = within_levels[first : first + count * width]
        if not blocks:
            moved = slice(*ends[span : span + 2]) if ends[span] < ends[span + 1] else _EVERY_ROW
            table.add_dense(target, found.axes[:, start : start + count], moved)
            own[:, 0] = table.curvatures[-1]
            by_size[first : first + count] = np.arange(count)
            continue
        for j, cells in enumerate(blocks):
            table.add_cells(cells)
            for k, other in enumerate(blocks):
                own[j * count : (j + 1) * count, k] = cells.sums(table.densities * other.values)
        by_size[first : first + count] = np.argsort(blocks[0].lengths(), kind="stable")
    return within_levels, by_size


class _Table:
    """The first fields of `Lines`, as they are gathered.

    The surrogate's loss has the slope `intercepts` + `densities` × residual in each row's residual.
    """

    def __init__(self, partitions: list[Ints], densities: Floats, intercepts: Floats) -> None:
        self.densities = densities
        self._intercepts = intercepts
        self._members: list[Ints] = []
        for members in partitions:
            if self._order_of(members) is None:
                self._members.append(members)
        self.orders = [np.argsort(each, kind="stable") for each in self._members]
        self.orders = self.orders or [np.arange(len(densities))]
        self.curvatures: list[Floats] = []
        self._pulls: list[Floats] = []
        self._entries: list[Floats] = []
        self._extents: list[Ints] = []

    def _order_of(self, members: Ints) -> int | None:
        known = enumerate(self._members)
        return next((k for k, each in known if np.array_equal(each, members)), None)

    def add_cells(self, cells: Cells) -> None:
        """A line for each cell that is `listed`."""
        order = self._order_of(cells.members) or 0
        lengths = cells.lengths()
        firsts = (lengths.cumsum() - lengths)[cells.listed]
        self._add_extents(firsts, firsts, lengths[cells.listed], order)
        self._entries.append(cells.values[self.orders[order]].astype(np.float32))
        self._pulls.append(cells.sums(self._intercepts))
        self.curvatures.append(cells.sums(self.densities * cells.values))

    def add_dense(
        self, target: QuantileTarget, directions: Floats, moved: slice = _EVERY_ROW
    ) -> None:
        """A line for each column of coefficients, which may leave out the sparse ones.

        They move only these rows of the first order.
        """
        count = directions.shape[1]
        order = self.orders[0][moved]
        check_entries(len(order), count)
        entries = np.empty((count, len(order)), np.float32)
        pulls = np.zeros(count)
        curvatures = np.zeros(count)
        dense = target.design.shape[1]
        directions = np.ascontiguousarray(directions)
        for run in runs(len(order), _ROWS_AT_ONCE):
            rows = order[run]
            some = take_rows(target, rows)
            moves = some.design @ directions[:dense]
            if len(directions) > dense:
                moves += spread_over_rows(some.groups, directions[dense:])
            entries[:, run] = moves.T
            pulls += self._intercepts[rows] @ moves
            curvatures += self.densities[rows] @ np.square(moves, out=moves)
        self._add_extents(len(order) * np.arange(count), moved.start, len(order), 0)
        self._entries.append(entries.ravel())
        self._pulls.append(pulls)
        self.curvatures.append(curvatures)

    def _add_extents(
        self, entries: Ints, rows: Ints | int, lengths: Ints | int, order: int
    ) -> None:
        entries = entries + sum(map(len, self._entries))
        self._extents.append(np.column_stack(np.broadcast_arrays(entries, rows, lengths, order)))

    def arrays(self) -> tuple[Floats, Ints, Ints, Floats, Floats, Floats]:
        places = np.empty(len(self.densities), np.uint32)
        places[self.orders[0]] = np.arange(len(places))
        return (
            np.concatenate(self._entries),
            np.concatenate(self._extents),
            np.array([places[order] for order in self.orders]),
            np.array([self.densities[order] for order in self.orders], np.float32),
            np.concatenate(self._pulls),
            np.concatenate(self.curvatures),
        )
