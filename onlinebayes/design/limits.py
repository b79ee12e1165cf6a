"""The most levels and stored columns that dense algebra can take."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from onlinebayes.design.blocks import Block
from onlinebayes.errors import DataError

if TYPE_CHECKING:
    from onlinebayes.design.layout import Layout

MAX_LEVELS = 1000
MAX_COLUMNS = 2000  # a dense solve of more takes seconds
MOST_GROUP_CELLS = 10_000_000  # groups times effects times columns: 640 MB of sums
MOST_HELD_ROWS = 30_000_000  # of a model with tiers: a refit of so many takes 8 GB

# In tiers. Each effect has a number for each stored column, and for each other effect of its cell.
_MOST_EFFECTS = 1_500_000
_MOST_EFFECT_NUMBERS = 40_000_000


def check_limits(layout: Layout) -> None:
    """Refuse more levels or columns than dense algebra can take."""
    for slot in stored_factors(layout):
        if layout.counts[slot] > MAX_LEVELS:
            name = layout.factor_names[slot]
            raise DataError(
                f"Column {name!r} has {layout.counts[slot]:,} levels, and a factor may have "
                f"{MAX_LEVELS:,}. For many levels, use (1 | {name})."
            )
    sizes = nominal_sizes(layout)
    if sum(sizes.values()) > MAX_COLUMNS:
        widest = max(sizes, key=sizes.__getitem__)
        names = " and ".join(repr(layout.factor_names[slot]) for slot in widest.factors)
        raise DataError(
            f"The model needs more than {MAX_COLUMNS:,} columns, of which {sizes[widest]:,} "
            f"for {names or 'one smooth'}. Use fewer levels, interactions or knots. In "
            "counts and quantiles, the largest (1 | g) takes no columns."
        )
    if layout.sparse:
        _check_tiers(layout)


def most_groups(*layouts: Layout) -> int:
    """Of the grouping that has no stored columns, in layouts that are solved together."""
    groupings = [each.grouping for each in layouts if each.grouping]
    n_effects = sum(each.intercept + len(each.slopes) for each in groupings)
    n_columns = sum(sum(nominal_sizes(each).values()) for each in layouts)
    return MOST_GROUP_CELLS // max(n_effects * (n_columns + 2), 1)


def stored_factors(layout: Layout) -> list[int]:
    """The factors of products and smooths that have a stored column for each level."""
    blocks = (each for each in layout.terms if not layout.is_tier(each.factors))
    return sorted({slot for block in blocks for slot in block.factors} - {layout.absorbed})


def has_room_for_tiers(layout: Layout) -> bool:
    sizes, most = _tier_sizes(layout)
    return sum(sizes.values()) <= most


def _tier_sizes(layout: Layout) -> tuple[dict[tuple[int, ...], int], int]:
    """The effects of each tier, and the most that there may be in all."""
    n_columns = sum(nominal_sizes(layout).values())
    cells = {
        factors: math.prod(map(layout.counts.__getitem__, factors))
        for factors in layout.sparse or ()
    }
    widths = dict.fromkeys(cells, 0)
    for block in (each for each in layout.terms if each.factors in cells):
        widths[block.factors] += math.prod([layout.curves[place].k for place in block.curves])
    for each in (each for each in layout.groupings if (each.factor,) in cells):
        widths[(each.factor,)] += each.intercept + len(each.slopes)
    sizes = {factors: cells[factors] * widths[factors] for factors in cells}
    return sizes, min(_MOST_EFFECTS, _MOST_EFFECT_NUMBERS // (n_columns + max(widths.values())))


def _check_tiers(layout: Layout) -> None:
    sizes, most = _tier_sizes(layout)
    if sum(sizes.values()) > most:
        widest = max(sizes, key=sizes.__getitem__)
        names = " and ".join(repr(layout.factor_names[slot]) for slot in widest)
        advice = "Use fewer terms, or keep one model for each part of the levels."
        if len(widest) > 1:
            advice = "If most cells are empty, write (1 | a:b), which has only those that occur."
        raise DataError(
            f"The model has {sum(sizes.values()):,} effects of levels, of which {sizes[widest]:,} "
            f"for {names}, and beside its other terms it may have {most:,}. {advice}"
        )


def nominal_sizes(layout: Layout) -> dict[Block, int]:
    """Each block's columns, with k for a smooth: knots that grow must never break a limit."""
    return {
        block: math.prod([layout.counts[slot] for slot in block.factors])
        * math.prod([layout.curves[place].k for place in block.curves])
        for block in layout.blocks
    }
