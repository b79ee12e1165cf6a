"""A formula as a list of terms."""

import ast
import functools
import itertools
from dataclasses import dataclass, field, replace

from onlinebayes.design.reader import MAX_TERMS, Reader
from onlinebayes.design.syntax import Source
from onlinebayes.design.terms import KINDS, Drift, Group, Offset, Product, Term
from onlinebayes.design.terms.axes import Axis
from onlinebayes.design.terms.drifts import beside_drifts
from onlinebayes.design.terms.tensor import TensorTerm
from onlinebayes.design.variables import Variable, variable
from onlinebayes.errors import FormulaError

__all__ = ["MAX_TERMS", "Formula", "parse"]


@dataclass(frozen=True)
class Formula:
    """`terms` are in the order of `KINDS`. `references` has each `ref=`, by its variable's key.

    `reader` knows what is left for the first batch to say; see `completion`.
    """

    text: str
    response: Variable
    terms: tuple[Term, ...]
    references: dict[str, str | float]
    reader: Reader = field(compare=False, repr=False)

    @functools.cached_property
    def products(self) -> tuple[tuple[Variable, ...], ...]:
        """The variables of each main effect and interaction. The intercept has none."""
        return tuple(term.variables for term in self.terms if isinstance(term, Product))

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

    @functools.cached_property
    def has_open_levels(self) -> bool:
        """Whether a factor left of a bar has a list of levels that may grow."""
        return any(each.levels for each in self.reader.open_slopes.values())

    def filtered(self, time: str | None) -> "Formula":
        """With its group terms as they stand beside any drifts, which follow the column `time`."""
        if self.drifts and time not in self._filtered:
            self._filtered[time] = replace(self, terms=beside_drifts(self.terms, time))
        return self._filtered.get(time, self)

    @functools.cached_property
    def _filtered(self) -> dict[str | None, "Formula"]:
        """Kept, since a stream processor may load a model for every event."""
        return {}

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
    if isinstance(source.left, ast.BinOp | ast.Compare | ast.BoolOp):
        source.fail("arithmetic in the response goes inside I(...)")
    response = variable(source, source.left, "number")
    formula = Formula(text, response, tuple(terms), reader.references, reader)
    if not formula.estimated:
        source.fail("it has no term to estimate")
    if response.key in {each.key for each in formula.features}:
        source.fail(f"the response {response.name} is also on the right side")
    return formula


def _rank(term: Term) -> tuple[int, int]:
    """By kind, and as in R, products by their order."""
    return KINDS.index(type(term)), len(term.members) if isinstance(term, Product) else 0
