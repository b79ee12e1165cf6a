"""A formula as a list of terms."""

import ast
import functools
import itertools
from collections.abc import Hashable
from dataclasses import dataclass

from onlinebayes.design.syntax import Source, colon_operands
from onlinebayes.design.terms import KINDS, Drift, Group, Offset, Product, Term
from onlinebayes.design.terms.axes import Axis
from onlinebayes.design.terms.products import INTERCEPT
from onlinebayes.design.terms.tensor import TensorTerm
from onlinebayes.design.variables import Variable, variable
from onlinebayes.errors import FormulaError

MAX_TERMS = 500

_Terms = dict[Hashable, Term | None]  # by identity, in order. None records a removed intercept.


@dataclass(frozen=True)
class Formula:
    """`terms` are in the order of `KINDS`. `references` has each `ref=`, by its variable's key."""

    text: str
    response: Variable
    terms: tuple[Term, ...]
    references: dict[str, str | float]

    @functools.cached_property
    def products(self) -> tuple[tuple[Variable, ...], ...]:
        """The variables of each main effect and interaction. The intercept has none."""
        return tuple(term.members for term in self.terms if isinstance(term, Product))

    @functools.cached_property
    def smooths(self) -> tuple[TensorTerm, ...]:
        """The terms with splines."""
        return tuple(term for term in self.terms if isinstance(term, TensorTerm))

    @functools.cached_property
    def groups(self) -> tuple[Group, ...]:
        return tuple(term for term in self.terms if isinstance(term, Group))

    @functools.cached_property
    def drifts(self) -> tuple[Drift, ...]:
        return tuple(term for term in self.terms if isinstance(term, Drift))

    @functools.cached_property
    def offsets(self) -> tuple[Variable, ...]:
        return tuple(term.value for term in self.terms if isinstance(term, Offset))

    @functools.cached_property
    def estimated(self) -> tuple[Term, ...]:
        """Every term but the offsets."""
        return tuple(term for term in self.terms if not isinstance(term, Offset))

    @functools.cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Every term's splines, in the order of a layout's curves."""
        return tuple(axis for term in self.terms for axis in term.axes)

    @functools.cached_property
    def curves(self) -> dict[Term, tuple[int, ...]]:
        """The positions of each term's axes among them."""
        places = itertools.count()
        return {term: tuple(next(places) for _ in term.axes) for term in self.terms}

    @property
    def intercept(self) -> bool:
        return () in self.products

    @functools.cached_property
    def features(self) -> list[Variable]:
        """Every variable of the right side."""
        return list(dict.fromkeys(each for term in self.terms for each in term.variables))


def parse(text: str) -> Formula:
    """Read a formula. Nothing in it is run."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text such as 'y ~ x', not {type(text).__name__}.")
    return _parse(text)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    source = Source(text)
    reader = Reader(source)
    try:
        terms = sorted(reader.terms(source.right), key=_rank)
    except RecursionError:
        source.fail("it is too deeply nested")
    if isinstance(source.left, ast.BinOp):
        source.fail("arithmetic in the response goes inside I(...)")
    response = variable(source, source.left, "number")
    formula = Formula(text, response, tuple(terms), reader.references)
    if not formula.estimated:
        source.fail("it has no term to estimate")
    if sum(bool(group.slopes) for group in formula.groups) > 1:
        source.fail("only one group term may have slopes")
    if response.key in {each.key for each in formula.features}:
        source.fail(f"the response {response.name} is also on the right side")
    return formula


def _rank(term: Term) -> tuple[int, int]:
    """By kind, and as in R, products by their order."""
    return KINDS.index(type(term)), len(term.members) if isinstance(term, Product) else 0


class Reader:
    """Expands `+`, `-`, `*` and `:`, and leaves what stands between them to the kinds of term."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.references: dict[str, str | float] = {}

    def terms(self, node: ast.expr) -> list[Term]:
        """The terms of a sum, with an intercept unless the sum removes it."""
        found = self._sum(node, {INTERCEPT.identity: INTERCEPT})
        return [term for term in found.values() if term is not None]

    def _sum(self, node: ast.expr, found: _Terms) -> _Terms:
        for added, part in _signed_parts(node):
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
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            return self._sum(node, {})
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            left, right = self._operand(node.left), self._operand(node.right)
            return left | right | self._cross(left, right, node)
        if isinstance(node, ast.Constant) and node.value in (0, 1):
            return {INTERCEPT.identity: INTERCEPT if node.value else None}
        for kind in reversed(KINDS):
            if terms := kind.read(self, node):
                return {term.identity: term for term in terms}
        shown = self.source.typed(node)
        self.source.fail(f"{shown} is not a term. For arithmetic, write I({shown})")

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
            f"{self.source.typed(node)} crosses a term that cannot be crossed. "
            "Only numbers and factors multiply a smooth, as in z:s(x)"
        )

    def _check_size(self, count: int) -> None:
        if count > MAX_TERMS + 1:  # the intercept is not counted
            self.source.fail(f"it expands to more than {MAX_TERMS} terms")


def _signed_parts(node: ast.expr) -> list[tuple[bool, ast.expr]]:
    """The parts of a sum from left to right, each with whether it is added or removed."""
    parts: list[tuple[bool, ast.expr]] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        parts.append((isinstance(node.op, ast.Add), node.right))
        node = node.left
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        parts.append((False, node.operand))
    else:
        parts.append((True, node))
    return parts[::-1]
