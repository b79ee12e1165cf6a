"""Levels that move over time. They have no stored columns: the drift engine tracks them."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from onlinebayes.design.terms.arguments import call_of, read_factor, read_length, read_options
from onlinebayes.design.terms.protocol import Term
from onlinebayes.design.variables import Variable

if TYPE_CHECKING:
    from onlinebayes.design.reader import Reader


@dataclass(frozen=True)
class Drift(Term):
    """`drift()`: a level that walks at random. `half_life` is in rows, or in days if `timed`."""

    name: str = field(compare=False)
    by: Variable | None
    half_life: float | None
    timed: bool

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Drift]:
        source = reader.source
        if not (call := call_of(source, node, "drift")):
            return []
        options = read_options(source, call, 0, ("by", "half_life"))
        by = read_factor(source, options["by"]) if "by" in options else None
        half_life, timed = read_length(source, options.get("half_life"))
        return [cls(source.typed(call), by, half_life, timed)]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return () if self.by is None else (self.by,)
