"""Stored columns: what statistics are kept about, and how they grow with the stream.

Every level of a factor has a column, and numbers are stored less the first row's value. A product
comes with all its margins, so that a change of origin or of contrasts stays within these columns.
They span more than the model does; `Basis` picks the model out of them.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.design.blocks import Block, Grouping
from onlinebayes.design.coding import pieces
from onlinebayes.design.eliminating import absorbing, largest_grouping, may_eliminate
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.knots import FIRST_ROWS, Curve
from onlinebayes.design.limits import check_limits
from onlinebayes.design.plans import n_entries, write_plan
from onlinebayes.design.splines import Spline
from onlinebayes.design.ties import Ties
from onlinebayes.design.time_columns import first_ties
from onlinebayes.design.transfer import transfer_matrix
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.records import saved

__all__ = ["CHUNK", "Block", "DesignRows", "Grouping", "Layout"]

CHUNK = 8192  # rows expanded at once, whose entries stay in the cache
_ROWS_WORTH_THREADS = 16 * CHUNK  # with fewer, knots grow sooner than threads start
_ENTRIES_AT_ONCE = 32_768  # design rows of this size stay in cache
_FEWEST_ROWS_AT_ONCE = 256  # however wide they are, so that calls cost little


class DesignRows(NamedTuple):
    """Sparse rows: `columns` and `value` are both (rows, entries)."""

    columns: Ints
    value: Floats
    offset: Floats


@saved("layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """Immutable. Factors and numbers are known by their slots in coded rows.

    `terms` are the blocks that the formula asks for, and `counts` each factor's levels. `origin`,
    `low` and `high` have each slot's first, least and greatest value in the `n_seen` rows.
    `eliminated` is the position in `groupings` of the one whose effects get no stored columns,
    because the model treats them apart at a cost linear in groups; or -1. Instead, one
    of the `absorbable` plain factors may be treated so: its slot is `absorbed`, or else that is -1.
    Or the terms on several sets of factors may be `sparse`, as `tiers` lays out. That is None for a
    model that can have no tiers. Terms on the `movable` factors may be tiers before dense algebra
    must give them up. `ties` are by the slot of a smooth that may be one of time.
    """

    terms: tuple[Block, ...]
    curves: tuple[Curve, ...]
    groupings: tuple[Grouping, ...]
    eliminated: int
    offsets: tuple[int, ...]
    factor_names: dict[int, str]
    counts: dict[int, int]
    origin: Floats
    low: Floats
    high: Floats
    n_seen: int = 0
    absorbable: tuple[int, ...] = ()
    absorbed: int = -1
    movable: tuple[int, ...] = ()
    sparse: tuple[tuple[int, ...], ...] | None = None
    ties: dict[int, Ties] = field(default_factory=dict)

    @staticmethod
    def start(encoder: Encoder, equation: int = 0, eliminate: bool = False) -> "Layout":
        """The layout of no rows, once the encoder has read some. `grow` it before any other use."""
        formula = encoder.formulas[equation]
        stored = [term.stored(encoder, curves) for term, curves in formula.curves.items()]
        groupings = tuple(grouping for each in stored for grouping in each.groupings)
        blocks = [Block()]
        blocks += [piece.block for piece in pieces(encoder, equation) if piece.reported]
        blocks += [block for each in stored for block in each.blocks]
        factor_names = {
            slot: ":".join(each.columns)
            for each in formula.features
            if (slot := encoder.slot(each)) in encoder.levels
        }
        offsets = tuple(slot for each in stored for slot in each.offsets)
        return Layout(
            terms=tuple(dict.fromkeys(margin for block in blocks for margin in block.margins())),
            curves=tuple(axis.first_curve(encoder, equation, offsets) for axis in formula.axes),
            groupings=groupings,
            eliminated=0 if eliminate and may_eliminate(encoder.formulas, equation) else -1,
            offsets=offsets,
            factor_names=factor_names,
            counts=dict.fromkeys(factor_names, 0),
            origin=np.zeros(encoder.width),
            low=np.full(encoder.width, np.inf),
            high=np.full(encoder.width, -np.inf),
            ties=first_ties(encoder, equation),
        )

    def grow(self, rows: Floats) -> "Layout":
        """The layout after these further rows. The same whatever the cuts."""
        if not len(rows):
            return self
        low = self.low.copy()
        high = self.high.copy()
        expansion.widen_range(rows, low, high)
        map_curves: Any = ordered_map if len(rows) > _ROWS_WORTH_THREADS else map
        grown = replace(
            self,
            curves=tuple(map_curves(lambda c: c.grow(rows, self.n_seen), self.curves)),
            eliminated=largest_grouping(self, rows, high),
            counts={slot: int(high[slot]) + 1 for slot in self.counts},
            origin=self.origin if self.n_seen else rows[0].copy(),
            low=low,
            high=high,
            n_seen=self.n_seen + len(rows),
            ties=self.ties_after(rows),
        )
        grown = absorbing(grown)
        if self.sparse or not self.same_columns(grown):
            check_limits(grown)
        elif "plan" in self.__dict__:
            grown.__dict__.update(plan=self.plan, columns=self.columns, n_entries=self.n_entries)
        return grown

    def ties_after(self, rows: Floats) -> dict[int, Ties]:
        group = self.groupings[0].factor if self.groupings else None
        grown = {slot: own.grow(rows, slot, self.offsets, group) for slot, own in self.ties.items()}
        return {slot: own for slot, own in grown.items() if own}

    def extended(self, encoder: Encoder, equation: int = 0) -> "Layout":
        """For a formula with more numeric columns, which were zero in every row so far."""
        start = Layout.start(encoder, equation, self.eliminated >= 0)
        origin, low, high = (
            np.pad(each, (0, encoder.width - len(each)))
            for each in (self.origin, self.low, self.high)
        )
        return replace(
            self, terms=start.terms, groupings=start.groupings, origin=origin, low=low, high=high
        )

    def eliminating_as(self, other: "Layout") -> "Layout":
        return replace(self, eliminated=other.eliminated, absorbed=other.absorbed)

    def same_columns(self, other: "Layout") -> bool:
        """Whether design rows are the same in both, so that statistics need no transfer."""
        return (
            self.terms == other.terms
            and self.grouping == other.grouping
            and bool(self.n_seen) == bool(other.n_seen)
            and (self.origin is other.origin or np.array_equal(self.origin, other.origin))
            and all(self.counts[s] == other.counts[s] for b in self.blocks for s in b.factors)
            and all(
                a.spline.equals(b.spline) for a, b in zip(self.curves, other.curves, strict=True)
            )
        )

    def unsettled(self, rows: Floats) -> Bools:
        """Rows to keep as rows for now: knots may yet change so that they cannot be transferred."""
        moving = [curve for curve in self.curves if not curve.fixed]
        found = np.full(len(rows), bool(moving) and self.n_seen < FIRST_ROWS)
        for curve in (each for each in moving if len(each.outliers)):
            outside = np.flatnonzero(curve.is_outlier(rows[:, curve.slot]))
            found[outside] |= (rows[outside, curve.slot, None] == curve.outliers).any(axis=1)
        return found

    @property
    def grouping(self) -> Grouping | None:
        """The eliminated grouping, or the absorbed factor as one."""
        if self.absorbed >= 0:
            return Grouping(self.absorbed, True, ())
        return self.groupings[self.eliminated] if self.eliminated >= 0 else None

    @property
    def term_factors(self) -> list[int]:
        """The factors of products and smooths, as against those that only group effects."""
        return sorted({slot for block in self.terms for slot in block.factors})

    @functools.cached_property
    def blocks(self) -> list[Block]:
        """The terms' blocks, then the levels and slopes of each grouping that is not eliminated."""
        blocks = [self.stored(each) for each in self.terms if self.absorbed not in each.factors]
        for place, (factor, _, slopes, filtered) in enumerate(self.groupings):
            if place != self.eliminated and not (filtered or self.is_tier((factor,))):
                blocks += [Block((factor,)), *(Block((factor,), (slot,)) for slot in slopes)]
        return list(dict.fromkeys(blocks))

    def is_tier(self, factors: tuple[int, ...]) -> bool:
        return bool(self.sparse) and factors in (self.sparse or ())

    def stored(self, block: Block) -> Block:
        """The block that has stored columns for this one: in a tier, that of one cell."""
        return block._replace(factors=()) if self.is_tier(block.factors) else block

    def splines(self, block: Block) -> tuple[Spline, ...]:
        return tuple([self.curves[place].spline for place in block.curves])

    def shape(self, block: Block) -> tuple[int, ...]:
        """The levels of each factor, then the columns in one cell."""
        width = 1
        for place in block.curves:
            width *= self.curves[place].spline.size
        return *[self.counts[slot] for slot in block.factors], width

    def cell(self, block: Block, codes: Sequence[int]) -> int:
        """Which of the block's cells has these levels of its factors."""
        cell = 0
        for slot, code in zip(block.factors, codes, strict=True):
            cell = cell * self.counts[slot] + code
        return cell

    def about_zero(self, block: Block, centre: float = 0.0) -> list[tuple[slice, float]]:
        """Stored columns and weights that sum to the block with its numbers taken about zero.

        With a `centre`, they are taken about that.
        """
        if not block.numerics:
            return [(self.columns[block], 1.0)]
        return [
            (
                self.columns[margin],
                math.prod([self.origin[s] - centre for s in block.numbers_beyond(margin)]),
            )
            for margin in block.margins()
        ]

    @functools.cached_property
    def columns(self) -> dict[Block, slice]:
        """Where each block stands. Column 0 is the constant."""
        blocks = self.blocks
        ends = list(itertools.accumulate(math.prod(self.shape(block)) for block in blocks))
        return dict(zip(blocks, map(slice, [0, *ends], ends), strict=False))

    @property
    def size(self) -> int:
        return next(reversed(self.columns.values())).stop

    @functools.cached_property
    def n_entries(self) -> int:
        """In each sparse design row."""
        return sum(map(n_entries, self.columns))

    @functools.cached_property
    def plan(self) -> tuple[Ints, Floats]:
        """The first two arguments of the kernels in `expansion`."""
        return write_plan(self)

    def offset(self, rows: Floats) -> Floats:
        """The sum of each row's offsets."""
        return sum((rows[:, slot] for slot in self.offsets), np.zeros(len(rows)))

    def expand(self, rows: Floats) -> DesignRows:
        """Every level in the rows must be known here; see `unseen` for others."""
        index = np.empty((len(rows), self.n_entries), np.uint16)
        value = np.empty(index.shape)
        expansion.expand_rows(*self.plan, np.ascontiguousarray(rows), index, value)
        return DesignRows(index, value, self.offset(rows))

    def multiply(self, rows: Floats, matrix: Floats) -> Floats:
        """Design rows times a matrix with a row for each stored column. No offset is added."""
        matrix = np.ascontiguousarray(matrix)
        out = np.zeros((len(rows), matrix.shape[1]))
        for part, index, value in self._chunks(rows):
            if self.is_dense:
                np.matmul(value, matrix, out=out[part])
            else:
                expansion.multiply(index, value, matrix, out[part])
        return out

    def sums(self, rows: Floats, weights: Floats) -> Floats:
        """The sum of the design rows under each row of `weights`."""
        out = np.zeros((len(weights), self.size))
        for part, index, value in self._chunks(rows):
            if self.is_dense:
                out += weights[:, part] @ value
                continue
            for total, own in zip(out, weights[:, part], strict=True):
                total += np.bincount(index.ravel(), (value * own[:, None]).ravel(), self.size)
        return out

    def gram(self, rows: Floats, weights: Floats | None = None) -> Floats:
        """The weighted cross-products of the stored columns."""
        half = np.zeros((self.size, self.size))
        for part, index, value in self._chunks(rows):
            own = np.ones(len(value)) if weights is None else np.ascontiguousarray(weights[part])
            if self.is_dense:
                half += (value if weights is None else value * own[:, None]).T @ value / 2
            else:
                expansion.add_gram(index, value, own, half)
        return half + half.T

    @property
    def is_dense(self) -> bool:
        """Whether every row's entries are all the columns, in order."""
        return self.size == self.n_entries and not self.curves

    def _chunks(self, rows: Floats) -> Iterator[tuple[slice, Ints, Floats]]:
        step = max(_ENTRIES_AT_ONCE // self.n_entries, _FEWEST_ROWS_AT_ONCE)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, *self.expand(rows[part])[:2]

    def transfer(self, source: "Layout", codes: Mapping[int, Ints] | None = None) -> Floats:
        """The matrix M that takes coefficients in `source` to those of the same function here.

        A level that `source` lacks gets the average of its levels. Statistics go the other way:
        with M = old.transfer(new), cross-products A become M'AM. `codes` gives, for a factor's
        levels here, their codes in `source`, if those differ.
        """
        return transfer_matrix(self, source, codes)
