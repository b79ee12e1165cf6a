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


def check_limits(layout: Layout) -> None:
    """Refuse more levels or columns than dense algebra can take."""
    for slot in layout.term_factors:
        if layout.counts[slot] > MAX_LEVELS and slot != layout.absorbed:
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
            f"for {names or 'one smooth'}. Use fewer levels, interactions or knots. Counts "
            "and quantiles take one (1 | g) of any size."
        )


def nominal_sizes(layout: Layout) -> dict[Block, int]:
    """Each block's columns, with k for a smooth: knots that grow must never break a limit."""
    return {
        block: math.prod([layout.counts[slot] for slot in block.factors])
        * math.prod([layout.curves[place].k for place in block.curves])
        for block in layout.blocks
    }
