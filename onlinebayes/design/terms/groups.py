"""Intercepts and slopes that vary by group."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.blocks import Block, Grouping
from onlinebayes.design.penalties import Penalty
from onlinebayes.design.syntax import Source, signed_parts
from onlinebayes.design.terms.arguments import read_declared_factor, read_factor
from onlinebayes.design.terms.products import DOT, INTERCEPT, Product
from onlinebayes.design.terms.protocol import Stored, Term
from onlinebayes.design.terms.transforms import Transform
from onlinebayes.design.variables import Variable, combination, indicator

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.reader import Reader

MAX_SLOPES = 3


class OpenSlope(NamedTuple):
    """A column left of a bar that is `declared` a factor, or may be one, and whose `levels` so far
    are not all. `reference` is the one that `ref=` names.
    """

    column: str
    declared: bool
    reference: str | float | None = None
    levels: tuple[str | float, ...] = ()


@dataclass(frozen=True)
class Group(Term):
    """`(1 + x | g)`: normal effects for each level of `factor`.

    A level's effects are `correlated`, unless there are several and the bar is doubled. They are
    then independent at zero, as in lme4, or at the mean of a slope that is `centred`. Correlated
    effects are the same model about any centre, so beside an intercept all theirs are centred.
    Beside a drift they are `filtered` with its levels.

    A factor whose levels may grow has its reference level's indicator among the `references`. That
    has no effect, but is read from each row, so that a new level is noticed and may take its place.
    """

    factor: Variable
    intercept: bool
    slopes: tuple[Variable, ...]
    correlated: bool
    centred: tuple[bool, ...]
    left_of_bar: str = field(compare=False)
    references: tuple[Variable, ...] = field(compare=False)
    filtered: bool = False

    @classmethod
    def read(cls, reader: Reader, node: ast.expr) -> list[Group]:
        source = reader.source
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr | ast.BitXor)):
            return []
        if not source.is_bracketed(node):
            source.fail("a group term needs brackets, as in (1 | g)")
        outer_references = dict(reader.references)
        effects = reader.terms(node.left)
        reader.references = outer_references  # one named left of the bar holds there alone
        intercept = INTERCEPT in effects
        varying = [each for each in effects if each != INTERCEPT]
        if not effects or not all(_is_slope(each, intercept) for each in varying):
            source.fail(
                f"the left of the bar in ({source.typed(node)}) takes an intercept, numbers and "
                "factors, as in (1 + x | g). Write a product as I(x * z), a square as I(x**2), "
                "and a curve for each group as s(x, by=g)"
            )
        plain = [each.variables[0] for each in varying]
        slopes, references = _slopes(reader, node.left, plain, intercept)
        if intercept + len(slopes) > MAX_SLOPES + 1:
            source.fail(
                f"({source.typed(node):.200}) may have {MAX_SLOPES + 1} effects at most, counting "
                "one for each level of a factor. For a larger factor f, write (1 | g) + (1 | g:f)"
            )
        correlated = isinstance(node.op, ast.BitOr) or intercept + len(slopes) == 1
        moved = [each.variables[0] for each in varying if _is_centred(each)]
        centred = tuple(intercept and (correlated or each in moved) for each in slopes)
        left = " + ".join(each.name if each.arithmetic else each.columns[0] for each in plain)
        return [
            cls(each, intercept, slopes, correlated, centred, left, references)
            for each in _factors(source, node.right)
        ]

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
        starts = ("1 + ", "") if self.intercept else ("0 + ",)
        left = self.left_of_bar
        typed = [f"{start}{left}|{self.factor.name}" for start in starts if left]
        return self.name[1:-1], *typed, *(f"({each})" for each in typed)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.factor, *self.slopes, *self.references

    def stored(self, encoder: Encoder, curves: tuple[int, ...]) -> Stored:
        """The layout gives the levels columns, unless it eliminates this grouping.

        Each slope's variable is stored too, since its mean and variance set the prior's scale.
        """
        slopes = tuple(map(encoder.slot, self.slopes))
        return Stored(
            blocks=tuple(Block(numerics=(slot,)) for slot in slopes),
            groupings=(Grouping(encoder.slot(self.factor), self.intercept, slopes, self.filtered),),
        )

    def penalties(self, basis: Basis) -> Iterator[Penalty]:
        position = basis.formula.groups.index(self)
        if position == basis.layout.eliminated or self.filtered:
            return
        grouping = basis.layout.groupings[position]
        stored = basis.layout.stored(Block((grouping.factor,)))
        tier = () if stored.factors else (grouping.factor,)
        levels = np.eye(1 if tier else basis.layout.counts[grouping.factor])
        for name, (slot, centre, unit) in zip(self.sd_names, basis.loadings(position), strict=True):
            block = Block(stored.factors, () if slot is None else (slot,))
            yield Penalty(name, "group", position, block, levels / unit, centre=centre, tier=tier)


def _is_slope(term: Term, intercept: bool) -> bool:
    """Beside an intercept, `scale(x)` is read as `x` about its mean."""
    if not isinstance(term, Product) or len(term.members) != 1 or DOT in term.members:
        return False
    (member,) = term.members
    return not isinstance(member, Transform) or (intercept and member.degree == 1)


def _is_centred(term: Term) -> bool:
    members = term.members if isinstance(term, Product) else ()
    return any(isinstance(each, Transform) and each.scaling != "raw" for each in members)


def _slopes(
    reader: Reader, left: ast.expr, variables: list[Variable], intercept: bool
) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    """A group's `slopes` and `references`.

    A factor with listed levels has a slope for each, less its reference beside an intercept. The
    reader is told of each bare column and each factor whose levels a batch may add to.
    """
    source = reader.source
    indicators: dict[str, list[Variable]] = {}
    references: list[Variable] = []
    for node in (part for added, part in signed_parts(left) if added):
        declared = read_declared_factor(source, node)
        if declared is None:
            if name := source.name(node):
                reader.open_slopes[node] = OpenSlope(name, declared=False)
            continue
        factor, reference, levels, is_open, has_ref = declared
        name = factor.columns[0]
        if is_open:
            reader.open_slopes[node] = OpenSlope(name, True, reference if has_ref else None, levels)
        if not levels:
            continue
        if reference not in levels or (len(levels) < 2 and not is_open):
            source.fail(f"{source.typed(node)} should list two levels or more, with its reference")
        reduced = intercept or bool(indicators)
        indicators[factor.key] = [
            indicator(name, level, levels, f"{name}[{'T.' * reduced}{level}]", is_open)
            for level in levels
            if not (reduced and level == reference)
        ]
        if reduced and is_open:
            references.append(indicator(name, reference, levels, f"{name}[{reference}]", is_open))
    each_own = (indicators.get(each.key, [replace(each, kind="number")]) for each in variables)
    return tuple(slope for own in each_own for slope in own), tuple(references)


def _factors(source: Source, node: ast.expr) -> list[Variable]:
    """The right of a bar: `g`, `a:b`, or `a/b` for b nested in a."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        outer = _factors(source, node.left)
        inner = read_factor(source, node.right)
        return [*outer, combination(outer[-1].columns + inner.columns)]
    return [read_factor(source, node)]
