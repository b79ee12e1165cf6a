"""Which of the drifting levels keep their covariances, and where each is stored.

Levels in one *block* have a full covariance, and blocks are taken as independent given the static
coefficients. The levels of the whole and of every small `by` are *linked* in one block. Each group
of any other `by` has a block of its own, so a row costs the same however many groups there are.
The linked block is a *tier*, and so are the blocks of each other `by`.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Ints

# The *places* of a part; see `design.parts`. Its own position among the parts; the slot that names
# a row's group, or -1; how many groups there are; the tier, with its `base` and `squares`; 1 if
# each group has a block, and 0 if they are linked; the first level in a block; and how many levels
# such a block has.
PART, BY, COUNT, TIER, BASE, SQUARES, APART, FIRST, SIZE = range(9)
N_PLACES = SIZE + 1

MOST_LINKED = 64
"""Levels in the linked block, whose update costs their square. That holds the whole and 20 groups,
and more groups than that tell the whole's moves from their own with no covariance."""

Numbers = tuple[int, ...]


class Tier(NamedTuple):
    """Its `parts` fill `n_blocks` blocks of `size` levels. Earlier tiers have `base` levels, and
    `squares` entries of covariance."""

    parts: Numbers
    is_apart: bool
    n_blocks: int
    size: int
    base: int
    squares: int

    @property
    def levels(self) -> slice:
        return slice(self.base, self.base + self.n_blocks * self.size)

    def cells(self, p: int) -> slice:
        """Where its lines are, if they have p columns for the static coefficients."""
        start = self.base * (p + 1) + self.squares
        return slice(start, start + self.n_blocks * self.size * (p + self.size + 1))


def linkable(slots: Numbers, counts: Numbers, among: Iterable[int]) -> Numbers:
    """Those of these slots that have the fewest levels, as many as fit. One alone needs no link."""
    sizes = {slot: slots.count(slot) * counts[slots.index(slot)] for slot in sorted(set(among))}
    rising = sorted(sizes, key=sizes.__getitem__)
    n_linked = int((np.cumsum([sizes[slot] for slot in rising]) <= MOST_LINKED).sum())
    return tuple(sorted(rising[:n_linked])) if n_linked > 1 else ()


@functools.lru_cache(64)
def tiers_of(slots: Numbers, counts: Numbers, linked: Numbers) -> tuple[Tier, ...]:
    """For parts with these slots and counts of groups. A linked tier comes first."""
    members = [linked] if linked else []
    members += [(slot,) for slot in dict.fromkeys(slots) if slot not in linked]
    found = []
    base = squares = 0
    for own in members:
        parts = tuple(part for part, slot in enumerate(slots) if slot in own)
        is_apart = own != linked
        n_blocks = counts[parts[0]] if is_apart else 1
        size = len(parts) if is_apart else sum(counts[part] for part in parts)
        found.append(Tier(parts, is_apart, n_blocks, size, base, squares))
        base += n_blocks * size
        squares += n_blocks * size * size
    return tuple(found)


def part_places(slots: Numbers, counts: Numbers, linked: Numbers) -> Ints:
    found = {}
    for number, tier in enumerate(tiers_of(slots, counts, linked)):
        first = 0
        for part in tier.parts:
            where = number, tier.base, tier.squares, int(tier.is_apart), first, tier.size
            found[part] = part, slots[part], counts[part], *where
            first += 1 if tier.is_apart else counts[part]
    return np.array([found[part] for part in range(len(slots))])


def positions(places: Ints, codes: list[Ints], together: bool = False) -> tuple[Ints, Ints]:
    """The block within the tier, and the level, of these groups of each part: `(groups, parts)`,
    or all `together` in one row."""
    blocks = [own * place[APART] for place, own in zip(places, codes, strict=True)]
    levels = [
        place[FIRST] + own * (1 - place[APART]) for place, own in zip(places, codes, strict=True)
    ]
    if together:
        return np.concatenate(blocks)[None], np.concatenate(levels)[None]
    return np.column_stack(blocks), np.column_stack(levels)
