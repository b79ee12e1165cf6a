"""Smooth functions of two variables."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Self

from onlinebayes.design import bending
from onlinebayes.design.splines import Spline
from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.arguments import call_of, read_factor, read_options
from onlinebayes.design.terms.axes import MIN_K, Axis, read_axis
from onlinebayes.design.terms.tensor import TensorTerm
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis
    from onlinebayes.design.reader import Reader

DEFAULT_SIDE = 8  # coefficients along each axis of te(): enough for two bumps either way
MOST_SIDE = 30  # growing ranges may double each side, and a dense solve of more takes seconds
DEFAULT_RANK = 100  # of s(x, y), whose sd shrinks the shapes that are not needed
_FINER = 1.4  # knots along a side, over the root of the rank: enough for a region twice as long
MOST_RANK = 400  # which takes the most coefficients along a side
_SUSPECT_RATIO = 50  # of two spans: a region this oblong is more likely in two units
_FEWEST_TO_SUSPECT = 30  # rows, before which a span says little


@dataclass(frozen=True)
class Surface(TensorTerm):
    """A product of two splines, for each level of `by`. Its kinds differ in their penalties.

    With a `rank`, only so many of its smoothest shapes are fitted.
    """

    function: ClassVar[str]
    name: str = field(compare=False)
    sides: tuple[Axis, Axis]
    by: Variable | None
    rank: int | None = field(compare=False)

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Self]:
        source = reader.source
        call = call_of(source, node, cls.function)
        if not call or (cls.function == "s" and len(call.args) < 2):
            return []
        options = read_options(source, call, 2, ("k", "by", "range", "period"))
        *sizes, rank = cls._read_k(source, options.get("k"))
        first, second = (
            read_axis(source, call, x, own, size)
            for x, own, size in zip(call.args, _by_axis(source, options), sizes, strict=True)
        )
        if first.x == second.x and first.period == second.period:
            source.fail(f"{first.text} needs two different variables. For a curve, write s(x)")
        by = read_factor(source, options["by"]) if "by" in options else None
        shown = [
            f"{key}={source.typed(options[key])}" for key in ("by", "period") if key in options
        ]
        name = f"{cls.function}({', '.join([first.x.name, second.x.name, *shown])})"
        return [cls(name, (first, second), by, rank)]

    @classmethod
    def _read_k(cls, source: Source, node: ast.expr | None) -> tuple[int, int, int | None]:
        """The coefficients along each axis, and the `rank`."""
        raise NotImplementedError

    @property
    def spellings(self) -> tuple[str, ...]:
        first, second = self.sides
        return first.text, f"{self.function}({first.x.name}, {second.x.name})"

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.sides


@dataclass(frozen=True)
class TensorSurface(Surface):
    """`te(x, z)`, in any units. The curve along each axis has an sd, and so has the interaction."""

    function = "te"

    @classmethod
    def _read_k(cls, source: Source, node: ast.expr | None) -> tuple[int, int, int | None]:
        if node is None:
            return DEFAULT_SIDE, DEFAULT_SIDE, None
        sides = _pair(source, "k", node)
        first, second = (_whole(source, each, MOST_SIDE, "along each axis") for each in sides)
        return first, second, None

    def wiggles(self, splines: Sequence[Spline]) -> dict[str, Floats]:
        x, z = (axis.x.name for axis in self.sides)
        parts = (x, z, f"{x}:{z}") if x != z else ("first", "second", "both")
        names = (f"{self.name}[{part}]" for part in parts)
        return dict(zip(names, bending.anova_parts(*splines), strict=True))

    @property
    def bending_axes(self) -> list[tuple[int, ...]]:
        return [(0,), (1,), (0, 1)]

    @property
    def larger_k(self) -> str:
        return str(tuple(min(2 * axis.k, MOST_SIDE) for axis in self.sides))


@dataclass(frozen=True)
class IsotropicSurface(Surface):
    """`s(x, y)`, in one unit, which bends as a thin plate does: alike in every direction."""

    function = "s"

    @classmethod
    def _read_k(cls, source: Source, node: ast.expr | None) -> tuple[int, int, int | None]:
        rank = DEFAULT_RANK if node is None else _whole(source, node, MOST_RANK, "in all")
        side = math.ceil(_FINER * math.sqrt(rank)) + 2
        return side, side, rank

    @property
    def lines(self) -> list[tuple[int, ...]]:
        """A plate pays for a twist, so the product of the two lines is not free."""
        return [axes for axes in super().lines if len(axes) == 1]

    def wiggles(self, splines: Sequence[Spline]) -> dict[str, Floats]:
        return {self.name: bending.smoothest_modes(*splines, self.rank)}

    @property
    def larger_k(self) -> str:
        return str(min(2 * (self.rank or 0), MOST_RANK))

    def cautions(self, basis: Basis) -> Iterator[str]:
        yield from super().cautions(basis)
        knots = [basis.layout.curves[place].spline.knots for place in basis.formula.curves[self]]
        narrow, wide = sorted(each[-1] - each[0] for each in knots)
        if wide > _SUSPECT_RATIO * narrow and basis.layout.n_seen >= _FEWEST_TO_SUSPECT:
            yield (
                f"{self.name} takes its variables to be in one unit, but one spans {narrow:.3g} "
                f"and the other {wide:.3g}. For different units, write te() in place of s()."
            )


def _whole(source: Source, node: ast.expr, most: int, where: str) -> int:
    k = None if source.items(node) else source.literal(node)
    if not isinstance(k, int) or not MIN_K <= k <= most:
        source.fail(
            f"k={source.typed(node)} counts this surface's coefficients {where}, and should be a "
            f"whole number from {MIN_K} to {most}"
        )
    return k


def _by_axis(source: Source, options: Mapping[str, ast.expr]) -> list[dict[str, ast.expr]]:
    """The `range` and the `period` of each axis."""
    by_axis: list[dict[str, ast.expr]] = [{}, {}]
    for key in (key for key in ("range", "period") if key in options):
        for own, value in zip(by_axis, _pair(source, key, options[key]), strict=True):
            if not _is_none(source, value):
                own[key] = value
    return by_axis


def _pair(source: Source, key: str, node: ast.expr) -> Sequence[ast.expr]:
    """An option's value for each axis. A single value, or a single range, serves both."""
    items = source.items(node)
    if items is None:
        return node, node
    if key == "range" and not any(source.items(each) or _is_none(source, each) for each in items):
        return node, node
    if len(items) != 2:
        source.fail(f"{key}={source.typed(node)} should have one value, or one for each variable")
    return items


def _is_none(source: Source, node: ast.expr) -> bool:
    return source.name(node) in ("None", "NULL", "NA")
