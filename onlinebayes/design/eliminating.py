"""Which grouping or factor a layout treats apart, with no stored columns for its effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design.formula import Formula
from onlinebayes.design.knots import FIRST_ROWS
from onlinebayes.design.limits import MAX_LEVELS
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.design.layout import Layout

_FEWEST_TO_OVERTAKE = 200  # a grouping with fewer effects is cheap enough in stored columns
_FEWEST_TO_ABSORB = 32  # with fewer, stored columns are quicker, though each brings a refit
_FEWEST_TO_DISPLACE = 128  # a grouping, whose effects then need stored columns


def may_eliminate(formulas: Sequence[Formula], equation: int) -> bool:
    """Formulas that are solved together can eliminate the groups of only one factor.

    So the first with a group term may, and so may those whose only one is on its only factor.
    """
    factors = [[group.factor.key for group in each.groups] for each in formulas]
    if not (own := factors[equation]):
        return False
    earlier = [each for each in factors[:equation] if each]
    return not earlier or (len(own) == 1 and own == earlier[0])


def largest_of(layout: Layout, levels: Mapping[int, float] | Floats) -> int:
    """The grouping with most effects, given each slot's levels; one with slopes, if any has."""
    sizes = [(bool(g.slopes), len(g.blocks) * levels[g.factor]) for g in layout.groupings]
    return sizes.index(max(sizes)) if sizes else -1


def largest_grouping(layout: Layout, rows: Floats, high: Floats) -> int:
    """The largest in the first rows, until another far outgrows it."""
    if layout.eliminated < 0 or len(layout.groupings) == 1:
        return layout.eliminated
    chosen = layout.eliminated
    first = rows[: max(FIRST_ROWS - layout.n_seen, 0)]
    if len(first):
        chosen = largest_of(layout, np.maximum(layout.high, first.max(axis=0)))
    rival = largest_of(layout, high)
    effects = [len(each.blocks) * high[each.factor] for each in layout.groupings]
    return rival if effects[rival] > max(2 * effects[chosen], _FEWEST_TO_OVERTAKE) else chosen


def absorbing(layout: Layout) -> Layout:
    """With the largest absorbable factor absorbed, if it has many levels and no grouping more.

    Sizes are compared by powers of two, so that factors of one size seldom change places.
    """
    if layout.sparse or not layout.absorbable:
        return layout

    def rank(slot: int) -> tuple[bool, int]:
        return layout.counts[slot] > MAX_LEVELS, layout.counts[slot].bit_length()

    factor = max(layout.absorbable, key=rank)
    rivals = [(len(each.slopes), rank(each.factor)) for each in layout.groupings]
    is_largest = (0, rank(factor)) >= max(rivals, default=())
    fewest = max(_FEWEST_TO_ABSORB, _FEWEST_TO_DISPLACE * bool(rivals))
    if is_largest and layout.counts[factor] >= fewest:
        return replace(layout, absorbed=factor, eliminated=-1)
    if layout.absorbed < 0:
        return layout
    return replace(layout, absorbed=-1, eliminated=largest_of(layout, layout.counts))
