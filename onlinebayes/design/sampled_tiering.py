"""When a chain model holds some terms in tiers, and which. A term that is in one stays there."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.eliminating import largest_grouping
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import MAX_COLUMNS, nominal_sizes, tier_sizes
from onlinebayes.design.named_laws import names_many_levels
from onlinebayes.design.tiering import may_be_tier, widest_term
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

MOST_DRAWN = 1_500_000  # coefficients and effects, over all outputs: each takes up to 8 kB
_FEW_CROSSED = 256  # effects beside the largest grouping's: with no more, dense algebra is quicker
_FEW_COLUMNS = 64  # beside tiers: each costs a pass over the rows for every tier


class Tiering(NamedTuple):
    """Tiers begin where dense algebra would refuse a formula, or where it is much the slower.

    Attributes:
        most_crossed: Effects of the groupings other than the largest. Past that, group terms go
            into tiers if few columns are then left.
        most_grouped: Effects of the largest grouping, that the dense sampler takes.
        most_columns: Stored columns over all the formulas, likewise.
        keeps_plain: Whether plain terms keep their columns for as long as the limits allow.
        named: The keys of `prior=`. Plain terms do so if those may cover many of a factor's levels.
        suits_groups: Whether they do so beside tiers that hold only group terms.
        n_outputs: Of each formula.
    """

    most_crossed: float = _FEW_CROSSED
    most_grouped: float = math.inf
    most_columns: float = math.inf
    keeps_plain: bool = False
    suits_groups: bool = False
    n_outputs: int = 1
    named: tuple[Any, ...] = ()

    def ready_for(self, layouts: Sequence[Layout], rows: Floats) -> Sequence[Layout]:
        """The layouts with any tiers that they need before they `grow` by these rows."""
        counted = [_counting(each, rows) for each in layouts]
        if all(new is old for new, old in zip(counted, layouts, strict=True)):
            return layouts
        if not (has_tiers(layouts) or self._is_due(counted)):
            return layouts
        found = [self._tiered(each, len(layouts)) for each in counted]
        if not has_tiers(found):
            return layouts
        self._check(found)
        return [
            replace(old, sparse=new.sparse, eliminated=-1) if new.sparse else old
            for new, old in zip(found, layouts, strict=True)
        ]

    def _check(self, layouts: Sequence[Layout]) -> None:
        """A plain effect counts twice, as its contrast is drawn too."""
        drawn = self.n_outputs * sum(map(_count_drawn, layouts))
        if drawn > MOST_DRAWN:
            raise DataError(
                f"Each draw would hold {drawn:,} coefficients and effects, over all quantiles or "
                f"equations, and the limit is {MOST_DRAWN:,}. A level of a plain factor counts "
                "twice. Share the outputs or the levels among several models. If most cells of "
                "an interaction are empty, write (1 | a:b), which has only those that occur."
            )

    def _is_due(self, layouts: Sequence[Layout]) -> bool:
        effects: Counter[int] = Counter()
        for layout in layouts:
            for each in layout.groupings:
                effects[each.factor] += len(each.blocks) * layout.counts[each.factor]
        largest = max(effects.values(), default=0)
        if largest > self.most_grouped or sum(map(_count_columns, layouts)) > self.most_columns:
            return True
        if any(widest_term(each, MAX_COLUMNS) is not None for each in layouts):
            return True
        if effects.total() - largest <= self.most_crossed:
            return False
        return sum(_count_columns(_with_group_tiers(each)) for each in layouts) <= _FEW_COLUMNS

    def _tiered(self, layout: Layout, n_formulas: int) -> Layout:
        """Group terms go first, and then the widest of the others."""
        most = int(min(MAX_COLUMNS, self.most_columns / n_formulas))
        found = _narrowed(_with_group_tiers(layout), most)
        has_plain = any(found.is_tier(block.factors) for block in found.terms)
        columns = (layout.factor_names[slot].split(":") for slot in layout.term_factors)
        has_priors = any(names_many_levels(self.named, each) for each in columns)
        if self.keeps_plain or has_priors or (self.suits_groups and not has_plain):
            return found
        return _narrowed(found, _FEW_COLUMNS)


def _with_tiers(layout: Layout, more: Iterable[tuple[int, ...]]) -> Layout:
    return replace(layout, sparse=tuple(sorted({*(layout.sparse or ()), *more})), eliminated=-1)


def _with_group_tiers(layout: Layout) -> Layout:
    """But not where another term is on the same factor, as that would go with it."""
    alone = {(each.factor,) for each in layout.groupings} - {b.factors for b in layout.terms}
    return _with_tiers(layout, (each for each in alone if may_be_tier(layout, each)))


def _narrowed(layout: Layout, most: int) -> Layout:
    while (widest := widest_term(layout, most)) and may_be_tier(layout, widest):
        layout = _with_tiers(layout, [widest])
    return layout


def has_tiers(layouts: Sequence[Layout]) -> bool:
    return any(each.sparse for each in layouts)


def same_tiers(some: Sequence[Layout], others: Sequence[Layout]) -> bool:
    return some is others or [each.sparse for each in some] == [each.sparse for each in others]


def _counting(layout: Layout, rows: Floats) -> Layout:
    """With the levels of these rows too. It is the same object if they have no new one."""
    high = layout.high.copy()
    for slot in layout.counts:
        high[slot] = max(high[slot], rows[:, slot].max())
    if np.array_equal(high, layout.high):
        return layout
    counts = {slot: int(high[slot]) + 1 for slot in layout.counts}
    return replace(layout, counts=counts, eliminated=largest_grouping(layout, rows, high))


def _count_columns(layout: Layout) -> int:
    return sum(nominal_sizes(layout).values())


def _count_drawn(layout: Layout) -> int:
    blocks = (each for each in layout.terms if layout.is_tier(each.factors) and not each.curves)
    named = sum(math.prod([layout.counts[slot] for slot in each.factors]) for each in blocks)
    in_tiers = sum(tier_sizes(layout)[0].values()) if layout.sparse else 0
    return _count_columns(layout) + in_tiers + named
