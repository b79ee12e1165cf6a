"""The most levels and stored columns that dense algebra can take."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onlinebayes.design.blocks import Block
from onlinebayes.errors import DataError

if TYPE_CHECKING:
    from onlinebayes.design.layout import Layout

MAX_LEVELS = 1000
MAX_COLUMNS = 2000  # a dense solve of more takes seconds
MOST_GROUP_CELLS = 10_000_000  # groups times effects times columns: 640 MB of sums

# In tiers. Each effect has a number for each stored column, and for each other effect of its cell.
_MOST_EFFECTS = 1_500_000
_MOST_EFFECT_NUMBERS = 40_000_000
MOST_NAMED = 50  # of their coefficients, by priors or constraints: each then costs a column

# The floats that a refit with tiers holds at its peak, as measured.
_MOST_REFIT_NUMBERS = 1_250_000_000  # 10 GB
_ROW_COPIES = 3  # of each coded row
_ROW_NUMBERS = 20, 280  # for each row's sites, with one predictor and with several
_EFFECT_COPIES = 8  # of each effect's line of gains and probes
_PROBE_COLUMNS = 24  # in such a line
_CROSSING_COPIES = 7  # of each entry between two tiers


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
    sizes, most = tier_sizes(layout)
    return sum(sizes.values()) <= most


def can_hold(layouts: Sequence[Layout], n_rows: int) -> bool:
    """Whether a refit of so many rows stays within its memory, for these layouts with tiers."""
    shapes: dict[tuple[int, ...], tuple[int, int]] = {}
    for layout in layouts:
        for factors, (cells, width) in _tier_shapes(layout).items():
            shapes[factors] = cells, width + shapes.get(factors, (0, 0))[1]
    n_columns = sum(sum(nominal_sizes(each).values()) for each in layouts)
    numbers = n_rows * (_ROW_COPIES * len(layouts[0].origin) + _ROW_NUMBERS[len(layouts) > 1])
    for cells, width in shapes.values():
        numbers += _EFFECT_COPIES * cells * width * (n_columns + width + _PROBE_COLUMNS)
    for (cells, width), (others, other_width) in itertools.combinations(shapes.values(), 2):
        numbers += _CROSSING_COPIES * min(n_rows, cells * others) * width * other_width
    return numbers <= _MOST_REFIT_NUMBERS


def check_held(layouts: Sequence[Layout], n_rows: int) -> None:
    if not can_hold(layouts, n_rows):
        most = bisect.bisect(range(1, n_rows), False, key=lambda n: not can_hold(layouts, n))
        raise DataError(
            f"A model with several large terms keeps its rows, and with these terms and levels it "
            f"may have {most:,}, which take 10 GB to fit. Set half_life=, give rows that are alike "
            "once with weights=, or use fewer terms or knots."
        )


def _tier_shapes(layout: Layout) -> dict[tuple[int, ...], tuple[int, int]]:
    """The cells of each tier, and the effects in a cell."""
    widths = dict.fromkeys(layout.sparse or (), 0)
    for block in (each for each in layout.terms if each.factors in widths):
        widths[block.factors] += math.prod([layout.curves[place].k for place in block.curves])
    for each in (each for each in layout.groupings if (each.factor,) in widths):
        widths[(each.factor,)] += each.intercept + len(each.slopes)
    return {
        factors: (math.prod([layout.counts[slot] for slot in factors]), width)
        for factors, width in widths.items()
    }


def tier_sizes(layout: Layout) -> tuple[dict[tuple[int, ...], int], int]:
    """The effects of each tier, and the most that there may be in all."""
    shapes = _tier_shapes(layout)
    numbers = sum(nominal_sizes(layout).values()) + max(width for _, width in shapes.values())
    sizes = {factors: cells * width for factors, (cells, width) in shapes.items()}
    return sizes, min(_MOST_EFFECTS, _MOST_EFFECT_NUMBERS // numbers)


def _check_tiers(layout: Layout) -> None:
    sizes, most = tier_sizes(layout)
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
