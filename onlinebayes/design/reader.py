"""The algebra of terms: `+`, `-`, `:`, `*`, `/` and `^`, as in R."""

import ast
import itertools
from collections.abc import Hashable

from onlinebayes.design.syntax import Source, colon_operands, signed_parts
from onlinebayes.design.terms import KINDS, Product, Term
from onlinebayes.design.terms.groups import OpenSlope
from onlinebayes.design.terms.products import DOT, INTERCEPT

MAX_TERMS = 500

_Terms = dict[Hashable, Term | None]  # by identity, in order. None records a removed intercept.


class Reader:
    """Expands the operators, and leaves what stands between them to the kinds of term.

    Those note here each `ref=`, and the `dots` and `open_slopes` that only a batch can spell out.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.references: dict[str, str | float] = {}
        self.dots: list[ast.expr] = []
        self.open_slopes: dict[ast.expr, OpenSlope] = {}

    def terms(self, node: ast.expr) -> list[Term]:
        """The terms of a sum, with an intercept unless the sum removes it."""
        found = self._sum(node, {INTERCEPT.identity: INTERCEPT})
        return [term for term in found.values() if term is not None]

    def _sum(self, node: ast.expr, found: _Terms) -> _Terms:
        for added, part in signed_parts(node):
            for identity, term in self._operand(part).items():
                if identity == INTERCEPT.identity:
                    is_one = term is not None
                    found[identity] = INTERCEPT if added == is_one else None  # by + 1, or by - 0
                elif added:
                    found.setdefault(identity, term)
                else:
                    found.pop(identity, None)
            self._check_size(len(found))
        return found

    def _operand(self, node: ast.expr) -> _Terms:
        if pair := colon_operands(node):
            return self._cross(self._operand(pair[0]), self._operand(pair[1]), node)
        match node:
            case ast.BinOp(_, ast.Add() | ast.Sub(), _):
                return self._sum(node, {})
            case ast.BinOp(first, ast.Mult(), second) if not _scales(node):
                left = self._operand(first)
                right = self._operand(second)
                return left | right | self._cross(left, right, node)
            case ast.BinOp(outer, ast.Div(), inner) if not _scales(node):
                return self._nested(self._operand(outer), self._operand(inner), node)
            case ast.BinOp(base, ast.Pow(), exponent):
                if powers := self._power(self._operand(base), exponent, node):
                    return powers
            case ast.Constant(0 | 1):
                return {INTERCEPT.identity: INTERCEPT if node.value else None}
        for kind in reversed(KINDS):
            if terms := kind.read(self, node):
                return {term.identity: term for term in terms}
        shown = self.source.typed(node)
        if isinstance(node, ast.Subscript):
            self.source.fail(f"{shown} is not a term. Put backticks around a name with brackets")
        self.source.fail(f"{shown} is not a term. For arithmetic, write I({shown})")

    def _nested(self, outer: _Terms, inner: _Terms, node: ast.expr) -> _Terms:
        """`(a + b)/c` is `a + b + a:b:c`."""
        joint: Term | None = INTERCEPT
        for term in outer.values():
            joint = self._interaction(joint, term, node)
        return outer | self._cross({None: joint}, inner, node)

    def _power(self, base: _Terms, exponent: ast.expr, node: ast.expr) -> _Terms:
        """Interactions up to an order. None for `x^2`, which is surely meant as a square."""
        if pair := colon_operands(exponent):  # Python reads `(a + b)^2:c` from the right
            powers = self._power(base, pair[0], node)
            return powers and self._cross(powers, self._operand(pair[1]), node)
        order = exponent.value if isinstance(exponent, ast.Constant) else None
        is_sum = len(base) > 1 or Product((DOT,)) in base.values()
        if not (is_sum and isinstance(order, int) and order > 0):
            return {}
        found = dict(base)
        for size in range(2, min(order, len(base)) + 1):
            for first, *others in itertools.combinations(base.values(), size):
                for other in others:
                    first = self._interaction(first, other, node)
                found.setdefault(first and first.identity, first)
                self._check_size(len(found))
        return found

    def _cross(self, left: _Terms, right: _Terms, node: ast.expr) -> _Terms:
        self._check_size(len(left) * len(right))
        crossed: _Terms = {}
        for first, second in itertools.product(left.values(), right.values()):
            term = self._interaction(first, second, node)
            crossed.setdefault(term.identity, term)
        return crossed

    def _interaction(self, first: Term | None, second: Term | None, node: ast.expr) -> Term:
        if first is not None and second is not None:
            for kind in reversed(KINDS):
                if term := kind.cross(self.source, first, second):
                    return term
        self.source.fail(
            f"{self.source.typed(node)} crosses a term that cannot be crossed. Only numbers and "
            "factors multiply a smooth, as in z:s(x). For two smooths together, write te(x, z)"
        )

    def _check_size(self, count: int) -> None:
        if count > MAX_TERMS + 1:  # the intercept is not counted
            self.source.fail(f"it expands to more than {MAX_TERMS} terms")


def _scales(node: ast.BinOp) -> bool:
    """Whether it is `x / 100` or `2 * x`: arithmetic, which was surely not meant as terms."""
    numbers = [side.value for side in (node.left, node.right) if isinstance(side, ast.Constant)]
    return any(number != 1 or isinstance(node.op, ast.Div) for number in numbers)
