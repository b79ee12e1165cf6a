"""A plain factor with many levels, eliminated as a grouping is, at a cost linear in its levels.

The model is the same as with a column for each level. Each level has an effect of its own beside
the constant, and the contrasts that summaries list are worked out from those effects.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.coding import Piece, pieces
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.named_laws import mentioning
from onlinebayes.numerics.arrays import Floats, Ints

_INTERCEPT = "Intercept"


def absorbable(layout: Layout, encoder: Encoder, named: Collection[str] = ()) -> tuple[int, ...]:
    """The slots of the factors that are main effects and nothing else.

    A factor is left out if one of the `named` priors may tie its levels together.
    """
    coded = pieces(encoder, 0)
    has_intercept = any(piece.block == Block() for piece in coded)
    involved = [slot for block in layout.terms for slot in block.factors]
    involved += [grouping.factor for grouping in layout.groupings]
    found = []
    for piece in coded:
        if len(piece.factors) != 1 or piece.block != Block(piece.factors):
            continue
        (slot,) = piece.factors
        is_alone = involved.count(slot) == 1 and (has_intercept or not piece.reduced)
        if is_alone and not mentioning(named, [_INTERCEPT, *encoder.slots[slot].columns]):
            found.append(slot)
    return tuple(found)


@dataclass(frozen=True, eq=False)
class AbsorbedFactor:
    """`order` has the levels' codes, with the reference first.

    Among the other named coefficients, the constant's stands at `constant`, and the factor's own
    belong at `place`. With no intercept in the formula, they take the constant's place.
    """

    piece: Piece
    order: Ints
    constant: int
    place: int

    @property
    def listed(self) -> Ints:
        """The codes of the levels that have a coefficient."""
        return self.order[len(self.piece.reduced) :]

    def shares(self, term: str | None) -> tuple[int, int]:
        """What multiplies a row's own level's effect, and the reference level's, in this term.

        None stands for the whole linear predictor.
        """
        if term == self.piece.term:
            return 1, -len(self.piece.reduced)
        return int(term is None), int(term == _INTERCEPT)

    def inserted(self, others: Floats, own: Floats) -> Floats:
        """Values for the other coefficients and for its own, in the order of summaries."""
        resume = self.place + (not self.piece.reduced)
        return np.concatenate([others[: self.place], own, others[resume:]])

    def reported(self, others: Floats, effects: Floats) -> Floats:
        """All the named coefficients, from the others and from the effects by level code."""
        others = others.copy()
        if self.piece.reduced:
            others[self.constant] += effects[self.order[0]]
            own = effects[self.listed] - effects[self.order[0]]
        else:
            own = effects[self.listed] + others[self.constant]
        return self.inserted(others, own)


def without_factor(coded: Sequence[Piece], slot: int) -> tuple[tuple[Piece, ...], int]:
    """The pieces that keep their columns, and the position that the factor's piece had."""
    position = next(j for j, piece in enumerate(coded) if piece.block == Block((slot,)))
    piece = coded[position]
    stand_in = [] if piece.reduced else [Piece(piece.term, (), Block())]
    return (*coded[:position], *stand_in, *coded[position + 1 :]), position
