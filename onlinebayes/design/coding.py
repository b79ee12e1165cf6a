"""Which contrasts each term gets, so that the reported coefficients are those of R."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.formula import parse, product_name
from onlinebayes.design.variables import Variable


class Part(NamedTuple):
    slot: int
    name: str
    is_factor: bool


@dataclass(frozen=True)
class Piece:
    """Coefficients for a product of numbers, in each cell of some factors.

    A factor in `reduced` leaves out its reference level. `smooth` marks that smooth's straight
    line, which is not reported.
    """

    term: str
    parts: tuple[Part, ...]
    reduced: frozenset[int]
    smooth: int = -1

    @functools.cached_property
    def factors(self) -> tuple[int, ...]:
        return tuple(part.slot for part in self.parts if part.is_factor)

    @functools.cached_property
    def numerics(self) -> tuple[int, ...]:
        return tuple(sorted(part.slot for part in self.parts if not part.is_factor))


def pieces(encoder: Encoder, equation: int) -> tuple[Piece, ...]:
    """The unpenalised part of a formula, with nothing spanned twice."""
    formula = encoder.formulas[equation]
    slots = tuple((each, encoder.slot(each)) for each in formula.features)
    return _pieces(formula.text, slots, frozenset(encoder.levels))


@functools.lru_cache(maxsize=256)
def _pieces(
    text: str, slots: tuple[tuple[Variable, int], ...], factors: frozenset[int]
) -> tuple[Piece, ...]:
    formula, slot_of = parse(text), dict(slots)

    def parts(*variables: Variable | None) -> tuple[Part, ...]:
        named = {slot_of[each]: each.name for each in variables if each is not None}
        return tuple(Part(slot, name, slot in factors) for slot, name in named.items())

    # A numeric column that also groups a smooth is spanned by the groups' own levels.
    grouping = {smooth.by.key for smooth in formula.smooths if smooth.by}
    terms = [
        (product_name(product), parts(*product), -1)
        for product in formula.products
        if len(product) != 1 or product[0].key not in grouping or parts(*product)[0].is_factor
    ]
    terms += [(smooth.name, parts(smooth.by), -1) for smooth in formula.smooths if smooth.by]
    terms.sort(key=lambda term: len(term[1]))
    lines = [
        (smooth.name, parts(smooth.x, smooth.by), place)
        for place, smooth in enumerate(formula.smooths)
        if smooth.period is None
    ]
    spanned: set[frozenset[int]] = set()
    return tuple(
        piece
        for name, members, smooth in terms + sorted(lines, key=lambda term: len(term[1]))
        for piece in _code(name, members, smooth, spanned)
    )


def _code(
    term: str, parts: tuple[Part, ...], smooth: int, spanned: set[frozenset[int]]
) -> Iterator[Piece]:
    """Take each margin of the term that no earlier term spans, then merge margins in pairs.

    A margin without a factor and the same margin with its contrasts make its full set of levels.
    """
    numerics = frozenset(part.slot for part in parts if not part.is_factor)
    factors = [part.slot for part in parts if part.is_factor]
    margins: list[dict[int, bool]] = []
    for size in range(len(factors) + 1):
        for subset in itertools.combinations(factors, size):
            if numerics.union(subset) not in spanned:
                spanned.add(numerics.union(subset))
                margins.append(dict.fromkeys(subset, True))
    while pair := _mergeable(margins):
        short, long = pair
        long[(long.keys() - short.keys()).pop()] = False
        margins.remove(short)
    for margin in margins:
        members = tuple(part for part in parts if not part.is_factor or part.slot in margin)
        yield Piece(term, members, frozenset(slot for slot in margin if margin[slot]), smooth)


def _mergeable(margins: list[dict[int, bool]]) -> tuple[dict[int, bool], dict[int, bool]] | None:
    for short, long in itertools.permutations(margins, 2):
        extra = long.items() - short.items()
        if len(long) == len(short) + 1 and len(extra) == 1 and extra.pop()[1]:
            return short, long
    return None
