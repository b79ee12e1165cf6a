"""A formula as lists of terms."""

import ast
import functools
from dataclasses import dataclass, replace

from onlinebayes.design import terms as special
from onlinebayes.design.syntax import Source, colon_operands
from onlinebayes.design.terms import MAX_ORDER, Drift, Group, Offset, Smooth
from onlinebayes.design.variables import Variable, variable
from onlinebayes.errors import FormulaError

MAX_TERMS = 500

Product = tuple[Variable, ...]
"""A main effect or an interaction. The empty product is the intercept."""

Term = Product | Smooth | Group | Drift | Offset
_Terms = dict[object, Term | None]  # by identity, in order. None records a removed intercept.
_INTERCEPT: frozenset[Variable] = frozenset()


@dataclass(frozen=True)
class Formula:
    text: str
    response: Variable
    products: tuple[Product, ...]
    smooths: tuple[Smooth, ...]
    groups: tuple[Group, ...]
    drifts: tuple[Drift, ...]
    offsets: tuple[Variable, ...]
    references: dict[str, str | float]

    @property
    def intercept(self) -> bool:
        return () in self.products

    @property
    def features(self) -> list[Variable]:
        """Every variable of the right side."""
        found = [
            *(each for product in self.products for each in product),
            *(each for smooth in self.smooths for each in (smooth.x, smooth.by)),
            *(each for group in self.groups for each in (group.factor, *group.slopes)),
            *(drift.by for drift in self.drifts),
            *self.offsets,
        ]
        return [each for each in dict.fromkeys(found) if each is not None]


def product_name(product: Product) -> str:
    return ":".join(each.name for each in product) or "Intercept"


def parse(text: str) -> Formula:
    """Read a formula. Nothing in it is run."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text such as 'y ~ x', not {type(text).__name__}.")
    return _parse(text)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    source = Source(text)
    reader = _Reader(source)
    try:
        found = list(reader.sum(source.right, {_INTERCEPT: ()}).values())
    except RecursionError:
        source.fail("it is too deeply nested")
    if isinstance(source.left, ast.BinOp):
        source.fail("arithmetic in the response goes inside I(...)")
    formula = Formula(
        text,
        variable(source, source.left, "number"),
        tuple(sorted((term for term in found if isinstance(term, tuple)), key=len)),
        tuple(term for term in found if isinstance(term, Smooth)),
        tuple(term for term in found if isinstance(term, Group)),
        tuple(term for term in found if isinstance(term, Drift)),
        tuple(term.value for term in found if isinstance(term, Offset)),
        reader.references,
    )
    if not (formula.products or formula.smooths or formula.groups or formula.drifts):
        source.fail("it has no term to estimate")
    if sum(bool(group.slopes) for group in formula.groups) > 1:
        source.fail("only one group term may have slopes")
    if formula.response.key in {each.key for each in formula.features}:
        source.fail(f"the response {formula.response.name} is also on the right side")
    return formula


class _Reader:
    """Expands `+`, `-`, `*` and `:`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.references: dict[str, str | float] = {}

    def sum(self, node: ast.expr, found: _Terms) -> _Terms:
        signed: list[tuple[bool, ast.expr]] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            signed.append((isinstance(node.op, ast.Add), node.right))
            node = node.left
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            signed.append((False, node.operand))
        else:
            signed.append((True, node))
        for added, part in reversed(signed):
            for key, term in self._operand(part).items():
                if key == _INTERCEPT:
                    found[key] = () if added == (term is not None) else None
                elif added:
                    found.setdefault(key, term)
                else:
                    found.pop(key, None)
            self._check_size(len(found))
        return found

    def _operand(self, node: ast.expr) -> _Terms:
        if pair := colon_operands(node):
            return self._cross(self._operand(pair[0]), self._operand(pair[1]), node)
        if isinstance(node, ast.BinOp):
            if isinstance(node.op, ast.Add | ast.Sub):
                return self.sum(node, {})
            if isinstance(node.op, ast.Mult):
                left, right = self._operand(node.left), self._operand(node.right)
                return left | right | self._cross(left, right, node)
            if isinstance(node.op, ast.BitOr | ast.BitXor):
                return {group: group for group in self._groups(node)}
        if isinstance(node, ast.Constant) and node.value in (0, 1):
            return {_INTERCEPT: () if node.value else None}
        if not isinstance(node, ast.Name | ast.Call):
            shown = self.source.typed(node)
            self.source.fail(f"{shown} is not a term. For arithmetic, write I({shown})")
        term = self._single(node)
        return {frozenset(term) if isinstance(term, tuple) else term: term}

    def _single(self, node: ast.Name | ast.Call) -> Term:
        if isinstance(node, ast.Call):
            function = self.source.name(node.func)
            if function == "s":
                return special.read_smooth(self.source, node)
            if function == "drift":
                return special.read_drift(self.source, node)
            if function == "offset":
                return special.read_offset(self.source, node)
            if function == "C":
                factor, reference = special.read_factor(self.source, node)
                if reference is not None:
                    self.references[factor.key] = reference
                return (factor,)
        return (variable(self.source, node, "auto"),)

    def _cross(self, left: _Terms, right: _Terms, node: ast.expr) -> _Terms:
        self._check_size(len(left) * len(right))
        crossed: _Terms = {}
        for first in left.values():
            for second in right.values():
                if not (isinstance(first, tuple) and isinstance(second, tuple)):
                    self.source.fail(
                        f"{self.source.typed(node)} crosses a term that cannot be crossed. "
                        "For a curve in each group, write s(x, by=g)"
                    )
                product = tuple(dict.fromkeys(first + second))
                if len(product) > MAX_ORDER:
                    self.source.fail(f"an interaction may join {MAX_ORDER} variables at most")
                crossed.setdefault(frozenset(product), product)
        return crossed

    def _groups(self, node: ast.BinOp) -> list[Group]:
        if node is self.source.right and not self.source.text.rstrip().endswith(")"):
            self.source.fail("a group term needs brackets, as in (1 | g)")
        found = self.sum(node.left, {_INTERCEPT: ()})
        effects = [term for term in found.values() if term]
        slopes = tuple(
            replace(term[0], kind="number")
            for term in effects
            if isinstance(term, tuple) and len(term) == 1 and term[0].kind != "factor"
        )
        intercept = found[_INTERCEPT] is not None
        if len(slopes) != len(effects) or not 0 < intercept + len(slopes) <= special.MAX_SLOPES + 1:
            self.source.fail(
                f"the left of the bar in ({self.source.typed(node)}) takes an intercept and up "
                f"to {special.MAX_SLOPES} numeric variables, as in (1 + x | g)"
            )
        factors = special.read_group_factors(self.source, node.right)
        correlated = isinstance(node.op, ast.BitOr) or intercept + len(slopes) == 1
        return [Group(factor, intercept, slopes, correlated) for factor in factors]

    def _check_size(self, count: int) -> None:
        if count > MAX_TERMS + 1:
            self.source.fail(f"it expands to more than {MAX_TERMS} terms")
