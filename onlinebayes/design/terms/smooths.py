"""Smooth curves."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onlinebayes.design.splines import Spline
from onlinebayes.design.terms.arguments import call_of, read_factor, read_options
from onlinebayes.design.terms.axes import Axis, read_axis
from onlinebayes.design.terms.tensor import TensorTerm
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.reader import Reader

DEFAULT_K = 26  # 24 knots: one for each hour of a day


@dataclass(frozen=True)
class Smooth(Axis, TensorTerm):
    """`s(x)`: a single axis, penalised by the integral of f''², for each level of `by`."""

    name: str = field(compare=False)
    by: Variable | None

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Smooth]:
        source = reader.source
        if not (call := call_of(source, node, "s")):
            return []
        options = read_options(source, call, 1, ("k", "by", "range", "period"))
        axis = read_axis(source, call, call.args[0], options, DEFAULT_K)
        by = read_factor(source, options["by"]) if "by" in options else None
        telling = [key for key in ("by", "period") if key in options]
        shown = [f"{key}={source.typed(options[key])}" for key in telling]
        name = f"s({', '.join([axis.x.name, *shown])})"
        return [cls(**vars(axis), name=name, by=by)]

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.text, f"s({self.x.name})"

    @property
    def finest(self) -> int | None:
        """Twice `k` for a single curve. With `by`, each knot costs a column for every level."""
        if self.k_given:
            return None
        return 2 * self.k if self.by is None else self.k

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self,)

    def wiggles(self, splines: Sequence[Spline]) -> dict[str, Floats]:
        return {self.name: splines[0].wiggles}
