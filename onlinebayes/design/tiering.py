"""When a layout holds some terms sparsely, and which."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from onlinebayes.design import roles as coded
from onlinebayes.design.eliminating import absorbing, largest_of
from onlinebayes.design.limits import (
    MAX_COLUMNS,
    MAX_LEVELS,
    can_hold,
    most_groups,
    nominal_sizes,
    stored_factors,
)
from onlinebayes.design.named_laws import names_many_levels
from onlinebayes.design.time_columns import days_in_unit

if TYPE_CHECKING:
    from onlinebayes.design.encoder import Encoder
    from onlinebayes.design.layout import Layout

Factors = tuple[int, ...]
"""The slots of a term's factors."""

_MANY_LEVELS = 128  # with fewer, stored columns take a batch as quickly
_MOST_WORK = 200**3  # in a dense solve for one term: with more, a tier is several times as quick
_CHEAP_GAINS = 4_000_000  # levels times stored columns: each column costs a solve of all effects
_FEWEST_CELLS = 16  # a term with fewer is wide by its knots, and would gain nothing
_FEWEST_GROUPS = 32  # with fewer, their sds are poorly known, which stored columns allow for best

# Sparse algebra keeps every row, and dense algebra has a sum for each column and effect. So with
# many rows for each such sum, the dense is smaller and quicker. The gap stops them alternating.
_ROWS_A_SUM_TO_START = 2
_ROWS_A_SUM_TO_STOP = 4


def movable(layout: Layout, encoder: Encoder, named: Collection[str] = ()) -> tuple[int, ...]:
    """The slots of the factors whose terms lose nothing in a tier.

    A tier has no shocks for a smooth of time, and takes few of the `named` priors.
    """
    of_time = {
        slot
        for block in layout.terms
        for place in block.curves
        if days_in_unit(encoder, encoder.slots[layout.curves[place].slot], -math.inf, math.inf)
        for slot in block.factors
    }
    return tuple(
        slot
        for slot in layout.term_factors
        if slot not in of_time and not names_many_levels(named, encoder.slots[slot].columns)
    )


def has_curves_by_level(layout: Layout) -> bool:
    return any(block.factors and block.curves for block in layout.terms)


def tiered(layout: Layout) -> Layout:
    """With the tiers that suit its counts, if it may have any."""
    eliminates = bool(layout.sparse) or layout.eliminated >= 0
    return tiered_together([layout], [eliminates], layout.movable)[0]


def tiered_together(
    layouts: Sequence[Layout], eliminates: Sequence[bool], plain: Collection[int]
) -> tuple[Layout, ...]:
    """The same for layouts that are solved together. If any has tiers, none eliminates a term.

    Each `eliminates` a grouping when there are no tiers, or does not. The first one's `plain`
    factors may be tiers even where dense algebra could take them.
    """
    if layouts[0].sparse is None:
        return tuple(layouts)
    dense = tuple(map(_dense_form, layouts, eliminates))
    n_columns = _count_columns(dense)
    n_groups = max(map(coded.n_groups, dense))
    large = [_large_terms(each, () if j else plain, n_groups) for j, each in enumerate(dense)]
    apart = list(map(_terms_apart, dense))
    is_forced = not _are_within_limits(dense)
    if not is_forced:
        was_sparse = any(each.sparse for each in layouts)
        rows_a_sum = _ROWS_A_SUM_TO_STOP if was_sparse else _ROWS_A_SUM_TO_START
        has_many_rows = layouts[0].n_seen > rows_a_sum * n_columns * (n_columns + n_groups)
        if has_many_rows or all(map(set.issubset, large, apart)):
            return dense
    found = tuple(map(_with_tiers, layouts, large, apart, itertools.repeat(is_forced)))
    is_too_large = not is_forced and not can_hold(found, layouts[0].n_seen)
    return dense if is_too_large or not any(each.sparse for each in found) else found


def _count_columns(layouts: Sequence[Layout]) -> int:
    return sum(sum(nominal_sizes(each).values()) for each in layouts)


def _are_within_limits(dense: Sequence[Layout]) -> bool:
    has_room = max(map(coded.n_groups, dense)) <= most_groups(*dense)
    return has_room and all(widest_term(each, MAX_COLUMNS) is None for each in dense)


def _terms_apart(dense: Layout) -> set[Factors]:
    return {(dense.grouping.factor,)} if dense.grouping else set()


def _large_terms(dense: Layout, plain: Collection[int], n_groups: int) -> set[Factors]:
    """Those with many levels, or with many columns beside so many eliminated groups.

    They are on the `plain` factors, or on those that only group effects.
    """
    free = {*plain, *({each.factor for each in dense.groupings} - set(dense.term_factors))}
    terms = {block.factors for block in dense.terms} | {(g.factor,) for g in dense.groupings}
    large = terms & {(slot,) for slot in free if dense.counts[slot] >= _MANY_LEVELS}
    for factors, size in _term_sizes(dense).items():
        work = size**2 * (size + n_groups)
        is_wide = size >= _MANY_LEVELS / 2 and work >= _MOST_WORK  # narrower ones gain nothing
        if is_wide and factors and free.issuperset(factors) and _loses_nothing(dense, factors):
            large.add(factors)
    return large


def _loses_nothing(layout: Layout, factors: Factors) -> bool:
    """Whether a tier would serve as well as stored columns, going by the rows so far."""
    if not may_be_tier(layout, factors):
        return False
    if any((each.factor,) == factors for each in layout.groupings):
        return layout.counts[factors[0]] >= _FEWEST_GROUPS
    blocks = (block for block in layout.terms if block.factors == factors)
    slots = {layout.curves[place].slot for block in blocks for place in block.curves}
    return not any(layout.ties[slot].may_be_times for slot in slots & layout.ties.keys())


def _with_tiers(
    layout: Layout, large: set[Factors], apart: set[Factors], is_forced: bool
) -> Layout:
    """For its `large` terms, the one that it treated `apart`, and its widest terms."""
    sloped = {(each.factor,) for each in layout.groupings if each.slopes}
    others = {each for each in sloped | apart if layout.counts[each[0]] >= _FEWEST_GROUPS}
    tiers = [each for each in large | others if may_be_tier(layout, each)]
    found = replace(layout, sparse=tuple(sorted(tiers)), eliminated=-1, absorbed=-1)
    most = MAX_COLUMNS
    if is_forced:
        most = min(most, _MANY_LEVELS, _CHEAP_GAINS // max(layout.counts.values(), default=1))
    while (widest := widest_term(found, most)) and may_be_tier(layout, widest):
        tiers.append(widest)
        found = replace(found, sparse=tuple(sorted(tiers)))
    return found


def may_have_tiers(encoder: Encoder) -> bool:
    """Not if even all the factors together have too few cells for one."""
    return math.prod(map(len, encoder.levels.values())) >= _FEWEST_CELLS


def _dense_form(layout: Layout, eliminates: bool) -> Layout:
    """With no tiers, whether or not that is within the limits."""
    if not eliminates:
        layout = replace(layout, eliminated=-1)
    elif layout.grouping is None:
        layout = replace(layout, eliminated=largest_of(layout, layout.counts))
    return absorbing(replace(layout, sparse=()))


def _term_sizes(layout: Layout) -> Counter[Factors]:
    sizes: Counter[Factors] = Counter()
    for block, size in nominal_sizes(layout).items():
        sizes[block.factors] += size
    return sizes


def widest_term(layout: Layout, most: int) -> Factors | None:
    """The factors with most stored columns, if there are too many columns or levels."""
    sizes = _term_sizes(layout)
    plain = set(stored_factors(layout))
    for factors, _ in sizes.most_common():
        if any(layout.counts[slot] > MAX_LEVELS for slot in plain.intersection(factors)):
            return factors
    return max(sizes, key=lambda each: sizes[each] * bool(each)) if sizes.total() > most else None


def may_be_tier(layout: Layout, factors: Factors) -> bool:
    """A curve that multiplies a number may not be in one, as it is centred in another way."""
    cells = math.prod([layout.counts[slot] for slot in factors])
    blocks = [block for block in layout.terms if block.factors == factors]
    return cells >= _FEWEST_CELLS and not any(each.curves and each.numerics for each in blocks)
