"""Which contrasts each term gets, so that the reported coefficients are those of R."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from onlinebayes.design.blocks import Block
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse
from onlinebayes.design.terms.protocol import Unpenalised
from onlinebayes.design.terms.transforms import Member, Scaling, Transform
from onlinebayes.design.variables import Variable

_Span = tuple[tuple[int, ...], frozenset[int]]  # the slots of some numbers, and of some factors
_Margin = dict[int, bool]  # for each factor's slot, whether its reference level is left out


class Part(NamedTuple):
    """One variable of a product. With a `scaling`, it is that polynomial of this `degree`."""

    slot: int
    name: str
    is_factor: bool
    scaling: Scaling | None = None
    degree: int = 1


@dataclass(frozen=True)
class Piece:
    """Unpenalised coefficients for a product of numbers, one in each cell of some factors.

    A factor in `reduced` leaves out its reference level. The product is also multiplied by a
    straight line along each curve in `lines`. It is written in the stored columns of `block`.
    """

    term: str
    parts: tuple[Part, ...]
    block: Block
    lines: tuple[int, ...] = ()
    reduced: frozenset[int] = frozenset()

    @functools.cached_property
    def factors(self) -> tuple[int, ...]:
        return tuple(part.slot for part in self.parts if part.is_factor)

    @property
    def degree(self) -> int:
        """As a polynomial in the numbers."""
        return len(self.block.numerics) + len(self.lines)

    @property
    def reported(self) -> bool:
        """Whether summaries list its coefficients."""
        return not self.lines


def pieces(encoder: Encoder, equation: int) -> tuple[Piece, ...]:
    """The unpenalised part of a formula, with nothing spanned twice. Reported pieces come first."""
    formula = encoder.formulas[equation]
    slots = tuple((each, encoder.slot(each)) for each in formula.features)
    return _pieces(formula.text, slots, frozenset(encoder.levels))


@functools.lru_cache(maxsize=256)
def _pieces(
    text: str, slots: tuple[tuple[Variable, int], ...], factors: frozenset[int]
) -> tuple[Piece, ...]:
    formula = parse(text)
    slot_of = dict(slots)
    splined = [each for term in formula.terms if term.axes for each in term.variables]
    grouping_keys = {each.key for each in splined if each.kind == "factor"}
    # A numeric column that also groups a smooth is spanned by the groups' own levels.
    absorbed = {
        Unpenalised((each,))
        for each, slot in slot_of.items()
        if each.key in grouping_keys and slot not in factors
    }
    wanted = []
    for term, curves in formula.curves.items():
        for variables, axes in (each for each in term.unpenalised() if each not in absorbed):
            lines = tuple(curves[axis] for axis in axes)
            for parts in _parts(variables, slot_of, factors):
                wanted.append(Piece(term.name, parts, _block(parts, curves if axes else ()), lines))
    wanted.sort(key=lambda piece: (not piece.reported, len(piece.parts) + len(piece.lines)))
    curve_slots = [slot_of[axis.x] for axis in formula.axes]
    spanned: set[_Span] = set()
    return tuple(piece for whole in wanted for piece in _code(whole, curve_slots, spanned))


def _parts(
    members: tuple[Member, ...], slot_of: Mapping[Variable, int], factors: frozenset[int]
) -> Iterator[tuple[Part, ...]]:
    """A product's variables, for each choice of degrees in its polynomials, first fastest."""
    choices: dict[int | Transform, list[Part]] = {}
    for member in members:
        if isinstance(member, Transform):
            choices[member] = [
                Part(slot_of[member.x], name, False, member.scaling, degree)
                for degree, name in enumerate(member.column_names, 1)
            ]
        else:
            slot = slot_of[member]
            choices[slot] = [Part(slot, member.name, slot in factors)]
    return (parts[::-1] for parts in itertools.product(*reversed(choices.values())))


def _block(parts: tuple[Part, ...], curves: tuple[int, ...]) -> Block:
    factors = sorted(part.slot for part in parts if part.is_factor)
    numerics = sorted(p.slot for p in parts if not p.is_factor for _ in range(p.degree))
    return Block(tuple(factors), tuple(numerics), curves)


def _code(whole: Piece, curve_slots: list[int], spanned: set[_Span]) -> Iterator[Piece]:
    """Take each margin of the product that no earlier one spans, then merge margins in pairs.

    A margin without a factor and the same margin with its contrasts make its full set of levels.
    """
    numbers = tuple(sorted([*whole.block.numerics, *(curve_slots[each] for each in whole.lines)]))
    margins: list[_Margin] = []
    for size in range(len(whole.factors) + 1):
        for subset in itertools.combinations(whole.factors, size):
            if (span := (numbers, frozenset(subset))) not in spanned:
                spanned.add(span)
                margins.append(dict.fromkeys(subset, True))
    while pair := _mergeable(margins):
        short, long = pair
        (added,) = long.keys() - short.keys()
        long[added] = False
        margins.remove(short)
    for margin in margins:
        parts = tuple(part for part in whole.parts if not part.is_factor or part.slot in margin)
        block = whole.block if whole.lines else _block(parts, ())
        reduced = frozenset(slot for slot in margin if margin[slot])
        yield replace(whole, parts=parts, block=block, reduced=reduced)


def _mergeable(margins: list[_Margin]) -> tuple[_Margin, _Margin] | None:
    """Two margins that differ only by one factor's contrasts."""
    for short, long in itertools.permutations(margins, 2):
        extra = long.items() - short.items()
        if len(long) == len(short) + 1 and len(extra) == 1 and extra.pop()[1]:
            return short, long
    return None
