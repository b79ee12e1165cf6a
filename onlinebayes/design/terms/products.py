"""The intercept, main effects and interactions: products of numbers and factors."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.arguments import call_of, read_declared_factor
from onlinebayes.design.terms.protocol import Term, Unpenalised
from onlinebayes.design.variables import Variable, variable

if TYPE_CHECKING:
    from onlinebayes.design.formula import Reader

MAX_ORDER = 4


@dataclass(frozen=True)
class Product(Term):
    """`x`, `C(g)` or `x:g`. The product of no members is the intercept."""

    members: tuple[Variable, ...] = ()

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Product]:
        if call := call_of(reader.source, node, "C"):
            factor, reference = read_declared_factor(reader.source, call)
            if reference is not None:
                reader.references[factor.key] = reference
            return [cls((factor,))]
        if isinstance(node, ast.Name | ast.Call):
            return [cls((variable(reader.source, node, "auto"),))]
        return []

    @classmethod
    def cross(cls, source: Source, first: Term, second: Term) -> Product | None:
        if not (isinstance(first, Product) and isinstance(second, Product)):
            return None
        return cls.joined(source, first, second)

    @classmethod
    def joined(cls, source: Source, first: Product, second: Product) -> Product:
        members = tuple(dict.fromkeys(first.members + second.members))
        if len(members) > MAX_ORDER:
            source.fail(f"an interaction may join {MAX_ORDER} variables at most")
        return cls(members)

    @property
    def name(self) -> str:
        return ":".join(each.name for each in self.members) or "Intercept"

    @property
    def identity(self) -> frozenset[Variable]:
        return frozenset(self.members)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.members

    def unpenalised(self) -> list[Unpenalised]:
        return [Unpenalised(self.members)]


INTERCEPT = Product()
