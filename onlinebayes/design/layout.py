"""Stored columns: what statistics are kept about, and how they grow with the stream.

Every level of a factor has a column, and numbers are stored less the first row's value. A product
comes with all its margins, so that a change of origin or of contrasts stays within these columns.
They span more than the model does; `Basis` picks the model out of them.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.design.coding import pieces
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.knots import FIRST_ROWS, Curve
from onlinebayes.design.splines import Spline
from onlinebayes.design.terms import Smooth
from onlinebayes.errors import DataError, FormulaError
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.records import saved

MAX_LEVELS = 1000
MAX_COLUMNS = 2000
CHUNK = 8192
_FEWEST_TO_OVERTAKE = 200
_ENTRIES_AT_ONCE = 32_768


@saved("column_block")
class Block(NamedTuple):
    """For each cell of some factors: a product of numbers, or a curve's splines."""

    factors: tuple[int, ...] = ()
    numerics: tuple[int, ...] = ()
    curve: int = -1

    def margins(self) -> Iterator["Block"]:
        for size in range(len(self.numerics) + 1):
            for subset in itertools.combinations(self.numerics, size):
                yield Block(self.factors, subset)


@saved("grouping")
class Grouping(NamedTuple):
    factor: int
    intercept: bool
    slopes: tuple[int, ...]


class DesignRows(NamedTuple):
    columns: Ints
    value: Floats
    offset: Floats


@saved("layout")
@dataclass(frozen=True, eq=False)
class Layout:
    """Immutable. Factors and numbers are known by their slots in coded rows.

    `eliminated` is the position in `groupings` of the one whose effects get no stored columns,
    because the model treats them apart at a cost linear in groups; or -1.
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

    @staticmethod
    def start(encoder: Encoder, equation: int = 0, eliminate: bool = False) -> "Layout":
        """The layout of no rows, once the encoder has read some. `grow` it before any other use."""
        formula, slot = encoder.formulas[equation], encoder.slot
        terms = [Block()]
        for piece in pieces(encoder, equation):
            if piece.smooth < 0:
                terms += Block(tuple(sorted(piece.factors)), piece.numerics).margins()
        for place, smooth in enumerate(formula.smooths):
            terms.append(Block((slot(smooth.by),) if smooth.by else (), curve=place))
        groupings = tuple(
            Grouping(slot(group.factor), group.intercept, tuple(map(slot, group.slopes)))
            for group in formula.groups
        )
        slopes = [Block(numerics=(each,)) for grouping in groupings for each in grouping.slopes]
        if slopes and not eliminate:
            raise FormulaError("This model takes (1 | g), but no slopes that vary by group.")
        factors = {slot(each): each for each in formula.features if slot(each) in encoder.levels}
        zeros = np.zeros(encoder.width)
        return Layout(
            tuple(dict.fromkeys(terms + slopes)),
            tuple(_first_curve(smooth, encoder) for smooth in formula.smooths),
            groupings,
            0 if eliminate and groupings else -1,
            tuple(map(slot, formula.offsets)),
            {place: ":".join(each.columns) for place, each in factors.items()},
            dict.fromkeys(factors, 0),
            zeros,
            zeros + np.inf,
            zeros - np.inf,
        )

    def grow(self, rows: Floats) -> "Layout":
        """The layout after these further rows. The same whatever the cuts."""
        if not len(rows):
            return self
        low, high = self.low.copy(), self.high.copy()
        expansion.widen_range(rows, low, high)
        each: Any = ordered_map if len(rows) > 16 * CHUNK else map
        grown = replace(
            self,
            curves=tuple(each(lambda c: c.grow(rows[:, c.slot], self.n_seen), self.curves)),
            eliminated=self._largest_grouping(rows, high),
            counts={slot: int(high[slot]) + 1 for slot in self.counts},
            origin=self.origin if self.n_seen else rows[0].copy(),
            low=low,
            high=high,
            n_seen=self.n_seen + len(rows),
        )
        if not self.same_columns(grown):
            grown.check_limits()
        elif "plan" in self.__dict__:
            grown.__dict__.update(plan=self.plan, columns=self.columns)
        return grown

    def extended(self, encoder: Encoder, equation: int = 0) -> "Layout":
        """For a formula with more numeric columns, which were zero in every row so far."""
        terms = Layout.start(encoder, equation, self.eliminated >= 0).terms
        origin, low, high = (
            np.pad(each, (0, encoder.width - len(each)))
            for each in (self.origin, self.low, self.high)
        )
        return replace(self, terms=terms, origin=origin, low=low, high=high)

    def _largest_grouping(self, rows: Floats, high: Floats) -> int:
        """The one with slopes, or with most levels in the first rows, until one far outgrows it."""
        if self.eliminated < 0:
            return self.eliminated
        chosen, first = self.eliminated, rows[: max(FIRST_ROWS - self.n_seen, 0)]
        if len(first):
            sizes = [
                (len(each.slopes), max(self.high[each.factor], first[:, each.factor].max()))
                for each in self.groupings
            ]
            chosen = sizes.index(max(sizes))
        levels = [high[each.factor] for each in self.groupings]
        outgrown = max(levels) > max(2 * levels[chosen], _FEWEST_TO_OVERTAKE)
        return (
            levels.index(max(levels)) if outgrown and not self.groupings[chosen].slopes else chosen
        )

    def check_limits(self) -> None:
        for slot in {slot for block in self.terms for slot in block.factors}:
            if self.counts[slot] > MAX_LEVELS:
                name = self.factor_names[slot]
                raise DataError(
                    f"Column {name!r} has {self.counts[slot]:,} levels, and a factor may have "
                    f"{MAX_LEVELS:,}. For many levels, use (1 | {name})."
                )
        sizes = self.nominal_sizes()
        if sum(sizes.values()) > MAX_COLUMNS:
            widest = max(sizes, key=sizes.__getitem__)
            names = " and ".join(repr(self.factor_names[slot]) for slot in widest.factors)
            raise DataError(
                f"The model needs more than {MAX_COLUMNS:,} columns, of which {sizes[widest]:,} "
                f"for {names or 'one smooth'}. Use fewer levels, interactions or knots. Counts "
                "and quantiles take one (1 | g) of any size."
            )

    def nominal_sizes(self) -> dict[Block, int]:
        """Each block's columns, with k for a smooth: knots that grow must never break a limit."""
        return {
            block: math.prod(self.shape(block)[:-1])
            * (self.curves[block.curve].k if block.curve >= 0 else 1)
            for block in self.blocks
        }

    def same_columns(self, other: "Layout") -> bool:
        """Whether design rows are the same in both, so that statistics need no transfer."""
        return (
            self.terms == other.terms
            and self.eliminated == other.eliminated
            and min(self.n_seen, 1) == min(other.n_seen, 1)
            and np.array_equal(self.origin, other.origin)
            and all(self.counts[s] == other.counts[s] for b in self.blocks for s in b.factors)
            and all(
                a.spline.equals(b.spline) for a, b in zip(self.curves, other.curves, strict=True)
            )
        )

    def unsettled(self, rows: Floats) -> Bools:
        """Rows to keep as rows for now: knots may yet change so that they cannot be transferred."""
        moving = [curve for curve in self.curves if not curve.fixed]
        found = np.full(len(rows), bool(moving) and self.n_seen < FIRST_ROWS)
        for curve in (each for each in moving if len(each.strays)):
            outside = np.flatnonzero(curve.outside(rows[:, curve.slot]))
            found[outside] |= (rows[outside, curve.slot, None] == curve.strays).any(axis=1)
        return found

    @property
    def grouping(self) -> Grouping | None:
        """The eliminated grouping."""
        return self.groupings[self.eliminated] if self.eliminated >= 0 else None

    @property
    def blocks(self) -> list[Block]:
        dense = [each for place, each in enumerate(self.groupings) if place != self.eliminated]
        return list(dict.fromkeys([*self.terms, *(Block((each.factor,)) for each in dense)]))

    def shape(self, block: Block) -> tuple[int, ...]:
        width = self.curves[block.curve].spline.size if block.curve >= 0 else 1
        return *(self.counts[slot] for slot in block.factors), width

    @functools.cached_property
    def columns(self) -> dict[Block, slice]:
        """Where each block stands. Column 0 is the constant."""
        ends = list(itertools.accumulate(math.prod(self.shape(block)) for block in self.blocks))
        return dict(zip(self.blocks, map(slice, [0, *ends], ends), strict=False))

    @property
    def size(self) -> int:
        return next(reversed(self.columns.values())).stop

    @property
    def n_entries(self) -> int:
        return len(self.columns) + 3 * len(self.curves)

    @functools.cached_property
    def plan(self) -> tuple[Ints, Floats]:
        """The first two arguments of the kernels in `expansion`."""
        plan = np.zeros((len(self.columns), expansion.PLAN_WIDTH), np.int64)
        numbers = [self.origin]
        for line, (block, columns) in zip(plan, self.columns.items(), strict=True):
            shape, numerics, n_pieces = self.shape(block), block.numerics, 0
            at = sum(map(len, numbers)) if block.curve >= 0 else 0
            if block.curve >= 0:
                curve = self.curves[block.curve]
                edges, powers = curve.spline.pieces
                numerics, n_pieces = (curve.slot,), len(powers)
                period = edges[-2] * curve.spline.periodic
                numbers.append(expansion.spline_table(edges, powers, period))
            line[:6] = columns.start, shape[-1], len(block.factors), len(numerics), n_pieces, at
            for j, slot in enumerate(block.factors):
                line[expansion.FACTORS + j] = slot
                line[expansion.STRIDES + j] = math.prod(shape[j + 1 :])
            line[expansion.NUMERICS : expansion.NUMERICS + len(numerics)] = numerics
        return plan, np.concatenate(numbers)

    def offset(self, rows: Floats) -> Floats:
        return sum((rows[:, slot] for slot in self.offsets), np.zeros(len(rows)))

    def expand(self, rows: Floats) -> DesignRows:
        """Every level in the rows must be known here; see `unseen` for others."""
        index = np.empty((len(rows), self.n_entries), np.uint16)
        value = np.empty(index.shape)
        expansion.expand_rows(*self.plan, np.ascontiguousarray(rows), index, value)
        return DesignRows(index, value, self.offset(rows))

    def multiply(self, rows: Floats, matrix: Floats) -> Floats:
        """Design rows times a matrix with a row for each stored column. No offset is added."""
        out, matrix = np.zeros((len(rows), matrix.shape[1])), np.ascontiguousarray(matrix)
        for part, index, value in self._chunks(rows):
            if self._is_dense:
                np.matmul(value, matrix, out=out[part])
            else:
                expansion.multiply(index, value, matrix, out[part])
        return out

    def gram(self, rows: Floats, weights: Floats | None = None) -> Floats:
        """The weighted cross-products of the stored columns."""
        half = np.zeros((self.size, self.size))
        for part, index, value in self._chunks(rows):
            own = np.ones(len(value)) if weights is None else np.ascontiguousarray(weights[part])
            if self._is_dense:
                half += (value if weights is None else value * own[:, None]).T @ value / 2
            else:
                expansion.add_gram(index, value, own, half)
        return half + half.T

    @property
    def _is_dense(self) -> bool:
        """Whether every row's entries are all the columns, in order."""
        return self.size == self.n_entries and not self.curves

    def _chunks(self, rows: Floats) -> Iterator[tuple[slice, Ints, Floats]]:
        step = max(_ENTRIES_AT_ONCE // self.n_entries, 256)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, *self.expand(rows[part])[:2]

    def transfer(self, source: "Layout", codes: Mapping[int, Ints] | None = None) -> Floats:
        """The matrix M that takes coefficients in `source` to those of the same function here.

        A level that `source` lacks gets the average of its levels. Statistics go the other way:
        with M = old.transfer(new), cross-products A become M'AM. `codes` gives, for a factor's
        levels here, their codes in `source`, if those differ.
        """
        matrix = np.zeros((self.size, source.size))
        origin = np.zeros(len(source.origin))  # a number that rows here lack was zero in them
        origin[: len(self.origin)] = self.origin[: len(origin)]
        shift = origin - source.origin
        for block, columns in source.columns.items():
            if any(slot not in self.counts for slot in block.factors):
                continue
            cells: Floats = np.ones((1, 1))
            for slot in block.factors:
                here = np.arange(self.counts[slot]) if codes is None else codes[slot]
                known = here[:, None] == np.arange(source.counts[slot])
                cells = np.kron(cells, np.where(known.any(1)[:, None], known, 1 / known.shape[1]))
            if block.curve >= 0:
                spline = self.curves[block.curve].spline
                cells = np.kron(cells, spline.transfer(source.curves[block.curve].spline))
            for margin in block.margins() if block.numerics else [block]:
                if margin in self.columns:
                    moved = [shift[slot] for slot in block.numerics if slot not in margin.numerics]
                    matrix[self.columns[margin], columns] += math.prod(moved) * cells
        return matrix


def _first_curve(smooth: Smooth, encoder: Encoder) -> Curve:
    slot = encoder.slot(smooth.x)
    if smooth.needs_dates and all(encoder.holds[name] != "dates" for name in smooth.x.columns):
        raise DataError(
            f"{smooth.text} is stated in time, but {smooth.x.name!r} holds plain numbers. "
            "Convert the column to dates, or give a number in the column's own units."
        )
    if smooth.period is not None:
        return Curve(
            slot, smooth.k, Spline(np.linspace(0, smooth.period, smooth.k + 1), True), True
        )
    low, high = smooth.span or (0.0, 1.0)
    knots = np.linspace(low, high, smooth.k - 2)
    return Curve(slot, smooth.k, Spline(knots), fixed=smooth.span is not None)
