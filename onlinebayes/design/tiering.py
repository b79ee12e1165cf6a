"""When a layout holds some terms sparsely, and which."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from onlinebayes.design.eliminating import absorbing, largest_of
from onlinebayes.design.limits import (
    MAX_COLUMNS,
    MAX_LEVELS,
    most_groups,
    nominal_sizes,
    stored_factors,
)

if TYPE_CHECKING:
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.layout import Layout

_MANY_LEVELS = 128  # with fewer, stored columns take a batch as quickly
_CHEAP_GAINS = 4_000_000  # levels times stored columns: each column costs a solve of all effects
_FEWEST_CELLS = 16  # a term with fewer is wide by its knots, and would gain nothing
_FEWEST_GROUPS = 32  # with fewer, their sds are poorly known, which stored columns allow for best

# Sparse algebra keeps every row, and dense algebra has a sum for each column and effect. So with
# many rows for each such sum, the dense is smaller and quicker. The gap stops them alternating.
_ROWS_A_SUM_TO_START = 2
_ROWS_A_SUM_TO_STOP = 4


def tiered(layout: Layout) -> Layout:
    """With the tiers that suit its counts, if it may have any."""
    if layout.sparse is None:
        return layout
    dense = dense_form(layout)
    plain = {*layout.absorbable, *(each.factor for each in layout.groupings)}
    plain -= {slot for slot in layout.term_factors if slot not in layout.absorbable}
    many = {slot for slot in plain if layout.counts[slot] >= _MANY_LEVELS}
    is_forced = not is_within_limits(dense)
    apart = {dense.grouping.factor} if dense.grouping else set()
    if not is_forced:
        rows_a_sum = _ROWS_A_SUM_TO_STOP if layout.sparse else _ROWS_A_SUM_TO_START
        if not many - apart or layout.n_seen > rows_a_sum * count_sums(dense):
            return dense
    sloped = {each.factor for each in layout.groupings if each.slopes}
    many |= {slot for slot in sloped | apart if layout.counts[slot] >= _FEWEST_GROUPS}
    tiers: list[tuple[int, ...]] = sorted((slot,) for slot in many if _may_be_tier(layout, (slot,)))
    found = replace(layout, sparse=tuple(tiers), eliminated=-1, absorbed=-1)
    most = MAX_COLUMNS
    if is_forced:
        most = min(most, _MANY_LEVELS, _CHEAP_GAINS // max(layout.counts.values()))
    while (widest := _widest(found, most)) and _may_be_tier(layout, widest):
        tiers.append(widest)
        found = replace(found, sparse=tuple(sorted(tiers)))
    return found if tiers else dense


def may_have_tiers(encoder: Encoder) -> bool:
    """Not if even all the factors together have too few cells for one."""
    return math.prod(map(len, encoder.levels.values())) >= _FEWEST_CELLS


def dense_form(layout: Layout) -> Layout:
    """With no tiers, whether or not that is within the limits."""
    if layout.sparse:
        layout = replace(layout, sparse=(), eliminated=largest_of(layout, layout.counts))
    return absorbing(layout)


def count_sums(layout: Layout) -> int:
    """About how many a layout with no tiers has, for each node."""
    columns = sum(nominal_sizes(layout).values())
    return columns * (columns + _count_apart(layout))


def is_within_limits(layout: Layout) -> bool:
    """Whether dense algebra can take it."""
    return _count_apart(layout) <= most_groups(layout) and _widest(layout, MAX_COLUMNS) is None


def _count_apart(layout: Layout) -> int:
    return layout.counts[layout.grouping.factor] if layout.grouping else 0


def _widest(layout: Layout, most: int) -> tuple[int, ...] | None:
    """The factors with most stored columns, if there are too many columns or levels."""
    sizes: Counter[tuple[int, ...]] = Counter()
    for block, size in nominal_sizes(layout).items():
        sizes[block.factors] += size
    plain = set(stored_factors(layout))
    for factors, _ in sizes.most_common():
        if any(layout.counts[slot] > MAX_LEVELS for slot in plain.intersection(factors)):
            return factors
    return max(sizes, key=lambda each: sizes[each] * bool(each)) if sizes.total() > most else None


def _may_be_tier(layout: Layout, factors: tuple[int, ...]) -> bool:
    """A curve that multiplies a number may not be in one, as it is centred in another way."""
    cells = math.prod([layout.counts[slot] for slot in factors])
    blocks = [block for block in layout.terms if block.factors == factors]
    return cells >= _FEWEST_CELLS and not any(each.curves and each.numerics for each in blocks)
