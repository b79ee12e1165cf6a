"""The intercept, main effects and interactions: products of numbers and factors."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onlinebayes.design.syntax import Source, is_dot
from onlinebayes.design.terms.arguments import read_declared_factor
from onlinebayes.design.terms.protocol import Term, Unpenalised
from onlinebayes.design.terms.transforms import Member, Transform, read_transform
from onlinebayes.design.variables import Variable, column, variable

if TYPE_CHECKING:
    from onlinebayes.design.reader import Reader

MAX_ORDER = 4  # of a product, in variables and in degree: its squares then stay finite


@dataclass(frozen=True)
class Product(Term):
    """`x`, `C(g)`, `poly(x, 2)` or `x:g`. The product of no members is the intercept."""

    members: tuple[Member, ...] = ()

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Product]:
        source = reader.source
        if is_dot(node):
            reader.dots.append(node)
            return [cls((DOT,))]
        if declared := read_declared_factor(source, node):
            if declared.reference is not None:
                reader.references[declared.variable.key] = declared.reference
            return [cls((declared.variable,))]
        if transform := read_transform(source, node, MAX_ORDER):
            return [cls((transform,))]
        if isinstance(node, ast.Compare | ast.BoolOp) and not source.is_bracketed(node):
            source.fail("a comparison goes inside I(...), as in I(x > 0)")
        if isinstance(node, ast.Name | ast.Call | ast.Compare | ast.BoolOp):
            return [cls((variable(source, node, "auto"),))]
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
        degrees = [each.degree if isinstance(each, Transform) else 1 for each in members]
        product = cls(members)
        if sum(degrees) > MAX_ORDER:
            source.fail(
                f"{product.name} has a degree above {MAX_ORDER}, counting one for a factor. "
                "Write s(x, by=g), z:s(x) or te(x, z), which bend as much as the rows call for"
            )
        return product

    @property
    def name(self) -> str:
        return ":".join(each.name for each in self.members) or "Intercept"

    @property
    def identity(self) -> frozenset[Member]:
        return frozenset(self.members)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(each.x if isinstance(each, Transform) else each for each in self.members)

    def unpenalised(self) -> list[Unpenalised]:
        return [Unpenalised(self.members)]


INTERCEPT = Product()
DOT = column(".", "auto")
"""Stands in for the columns of `.`, until a batch says which they are."""
