"""Terms whose coefficient is known to be one."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onlinebayes.design.terms.arguments import call_of, read_options
from onlinebayes.design.terms.protocol import Stored, Term
from onlinebayes.design.variables import Variable, variable

if TYPE_CHECKING:
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.reader import Reader


@dataclass(frozen=True)
class Offset(Term):
    """`offset(log(x))`: added to the linear predictor as it stands."""

    value: Variable

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Offset]:
        if not (call := call_of(reader.source, node, "offset")):
            return []
        read_options(reader.source, call, 1, ())
        return [cls(variable(reader.source, call.args[0], "offset"))]

    @property
    def name(self) -> str:
        return f"offset({self.value.name})"

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.value,)

    def stored(self, encoder: Encoder, curves: tuple[int, ...]) -> Stored:
        return Stored(offsets=(encoder.slot(self.value),))
