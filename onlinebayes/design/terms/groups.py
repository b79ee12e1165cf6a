"""Intercepts and slopes that vary by group."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.blocks import Block, Grouping
from onlinebayes.design.penalties import Penalty
from onlinebayes.design.syntax import Source
from onlinebayes.design.terms.arguments import read_factor
from onlinebayes.design.terms.products import INTERCEPT, Product
from onlinebayes.design.terms.protocol import Stored, Term
from onlinebayes.design.variables import Variable, combination

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.formula import Reader

MAX_SLOPES = 3


@dataclass(frozen=True)
class Group(Term):
    """`(1 + x | g)`: normal effects for each level of `factor`.

    A level's effects are `correlated`, unless there are several and the bar is doubled.
    """

    factor: Variable
    intercept: bool
    slopes: tuple[Variable, ...]
    correlated: bool = True

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Group]:
        source = reader.source
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr | ast.BitXor)):
            return []
        if node is source.right and not source.text.rstrip().endswith(")"):
            source.fail("a group term needs brackets, as in (1 | g)")
        effects = reader.terms(node.left)
        intercept = INTERCEPT in effects
        numbers = [each.variables[0] for each in effects if _is_slope(each)]
        slopes = tuple(replace(each, kind="number") for each in numbers)
        if intercept + len(slopes) != len(effects) or not 0 < len(effects) <= MAX_SLOPES + 1:
            source.fail(
                f"the left of the bar in ({source.typed(node)}) takes an intercept and up "
                f"to {MAX_SLOPES} numeric variables, as in (1 + x | g)"
            )
        correlated = isinstance(node.op, ast.BitOr) or len(effects) == 1
        return [cls(each, intercept, slopes, correlated) for each in _factors(source, node.right)]

    @property
    def effects(self) -> list[str]:
        return ["1"] * self.intercept + [slope.name for slope in self.slopes]

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({effect}|{self.factor.name})" for effect in self.effects]

    @property
    def name(self) -> str:
        return f"({'' if self.intercept else '0 + '}{' + '.join(self.effects)}|{self.factor.name})"

    @property
    def spellings(self) -> tuple[str, ...]:
        return (self.name[1:-1],)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.factor, *self.slopes

    def stored(self, encoder: Encoder, curves: tuple[int, ...]) -> Stored:
        """The layout gives the levels columns, unless it eliminates this grouping.

        Each slope's variable is stored too, since its mean and variance set the prior's scale.
        """
        slopes = tuple(map(encoder.slot, self.slopes))
        return Stored(
            blocks=tuple(Block(numerics=(slot,)) for slot in slopes),
            groupings=(Grouping(encoder.slot(self.factor), self.intercept, slopes),),
        )

    def penalties(self, basis: Basis) -> Iterator[Penalty]:
        position = basis.formula.groups.index(self)
        if position == basis.layout.eliminated:
            return
        grouping = basis.layout.groupings[position]
        levels = np.eye(basis.layout.counts[grouping.factor])
        for name, (slot, centre, unit) in zip(self.sd_names, basis.loadings(position), strict=True):
            block = Block((grouping.factor,), () if slot is None else (slot,))
            yield Penalty(name, "group", position, block, levels / unit, centre=centre)


def _is_slope(term: Term) -> bool:
    return isinstance(term, Product) and len(term.members) == 1 and term.members[0].kind != "factor"


def _factors(source: Source, node: ast.expr) -> list[Variable]:
    """The right of a bar: `g`, `a:b`, or `a/b` for b nested in a."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        outer = read_factor(source, node.left)
        inner = read_factor(source, node.right)
        return [outer, combination(outer.columns + inner.columns)]
    return [read_factor(source, node)]
