"""What all terms with splines share: a tensor product of them, times numbers and factors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.penalties import Penalty, spline_penalties
from onlinebayes.design.splines import Spline, line_products
from onlinebayes.design.terms.axes import MAX_K
from onlinebayes.design.terms.protocol import PlotGrid, Stored, Term, Unpenalised
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis
    from onlinebayes.design.encoder import Encoder

_POINTS_ON_A_CURVE = 200  # smooth to the eye
_POINTS_ON_A_SIDE = 40  # of a surface: enough for contours
_MOST_LEVELS_DRAWN = 20  # more could not be told apart


class TensorTerm(Term):
    """A function of its `axes` for each cell of the factors among its `multipliers`, times the
    numbers among them. A kind says how it is read, and gives those two and its `wiggles`.
    """

    if TYPE_CHECKING:  # a field in some kinds and a property in others

        @property
        def by(self) -> Variable | None:
            """The factor that `by=` names."""

    @property
    def multipliers(self) -> tuple[Variable, ...]:
        return () if self.by is None else (self.by,)

    def wiggles(self, splines: Sequence[Spline]) -> dict[str, Floats]:
        """For each penalised part, by name, Z such that coefficients Z u cost a multiple of |u|².

        With the constant and the `lines`, the parts should span the splines' product once.
        """
        raise NotImplementedError

    @property
    def bending_axes(self) -> list[tuple[int, ...]]:
        """The axes along which each of `wiggles` bends. A single entry serves them all."""
        return [tuple(range(len(self.axes)))]

    @property
    def larger_k(self) -> str:
        """The `k=` to try if the term uses nearly all its coefficients."""
        axis = self.axes[0]
        grown = axis.finest if axis.follows_rows else None
        return str(min(2 * axis.k if grown is None else 4 * grown, MAX_K))

    @property
    def lines(self) -> list[tuple[int, ...]]:
        """The sets of axes whose straight lines, multiplied together, go unpenalised."""
        straight = [place for place, axis in enumerate(self.axes) if axis.period is None]
        sizes = range(1, len(straight) + 1)
        return [subset for size in sizes for subset in itertools.combinations(straight, size)]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return *(axis.x for axis in self.axes), *self.multipliers

    def stored(self, encoder: Encoder, curves: tuple[int, ...]) -> Stored:
        return Stored(blocks=(self._block(encoder, curves),))

    def unpenalised(self) -> Iterator[Unpenalised]:
        if self.multipliers:
            yield Unpenalised(self.multipliers)
        for axes in self.lines:
            yield Unpenalised(self.multipliers, axes)

    def penalties(self, basis: Basis) -> Iterator[Penalty]:
        whole = self._block(basis.encoder, basis.formula.curves[self])
        block = basis.layout.stored(whole)
        tier = () if block == whole else whole.factors
        splines = basis.layout.splines(block)
        free = line_products(splines, ((), *self.lines))
        penalties = spline_penalties(basis, block, free, self.wiggles(splines))
        for penalty, axes in zip(penalties, itertools.cycle(self.bending_axes)):
            places = [block.curves[axis] for axis in axes]
            coarsest = min(places, key=lambda place: basis.layout.curves[place].on_every_value)
            yield penalty._replace(position=coarsest, tier=tier)

    def cautions(self, basis: Basis) -> Iterator[str]:
        for axis, place in zip(self.axes, basis.formula.curves[self], strict=True):
            yield from axis.range_cautions(basis.layout, basis.layout.curves[place])

    def grid(self, basis: Basis) -> PlotGrid:
        """The numbers that multiply the term are one on it."""
        layout, encoder = basis.layout, basis.encoder
        block = self._block(encoder, basis.formula.curves[self])
        curves = [layout.curves[place] for place in block.curves]
        count = _POINTS_ON_A_CURVE if len(curves) == 1 else _POINTS_ON_A_SIDE
        points = [
            axis.points(encoder, layout, curve, count)
            for axis, curve in zip(self.axes, curves, strict=True)
        ]
        rows = np.zeros((count ** len(curves), encoder.width))
        rows[:, block.numerics] = 1
        mesh = np.meshgrid(*(each.coded for each in points), indexing="ij")
        for curve, values in zip(curves, mesh, strict=True):
            rows[:, curve.slot] = values.ravel()
        by_level = {}
        for label, codes in itertools.islice(basis.cells(block), _MOST_LEVELS_DRAWN):
            rows[:, block.factors] = codes
            by_level[label] = rows.copy()
        return PlotGrid([each.shown for each in points], [each.label for each in points], by_level)

    def _block(self, encoder: Encoder, curves: tuple[int, ...]) -> Block:
        slots = set(map(encoder.slot, self.multipliers))
        factors = slots & encoder.levels.keys()
        return Block(tuple(sorted(factors)), tuple(sorted(slots - factors)), curves)
