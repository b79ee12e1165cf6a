"""The drifting levels, given the static coefficients theta, and where each is kept.

Levels in one *block* have a full covariance. While there are few, all are *linked* in one block
and the filter is exact. Otherwise each group of each `by` has a block, those of one `by` make a
*tier*, and blocks are taken as independent given theta. A row then costs the same however many
groups there are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.terms import MAX_SLOPES
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

# A *table* has a line for each part; see `design.parts`. First, where its levels are:
# the slot that names a row's group, or -1; how many groups there are; the tier, and its first
# block; 1 if each group has a block, and 0 if they are linked; the first level in a block; and
# how many levels such a block has.
BY, COUNT, TIER, BASE, APART, FIRST, SIZE = range(7)

# How it moves: the rate at which it reverts; its variance, which is for a unit of time if it is a
# walk or slow, and else stationary; the variance of a level that no row has touched; and its pace.
RATE, VARIANCE, START, PACE = range(7, 11)
GIVEN, FAST, SLOW = range(3)  # a rate is given, or is that of a learned drift's two parts

# What a row multiplies it by: a constant, plus weights times the numbers in some slots, or -1.
SLOPES = 11
LOADINGS = SLOPES + MAX_SLOPES
WIDTH = LOADINGS + 1 + MAX_SLOPES

MOST_LINKED = 48
"""Levels in one block, whose cost a row is their square."""


@saved("drift_levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """`lines[block]` is [K | V | a]: given theta, that block's levels are N(a - K theta, V).

    `slots` has each part's `by`, or -1, and `counts` its groups. `loadings` are those of the table
    under which the levels were filtered. A level is stepped only when a row touches it, so each
    has one of the `clocks`. Small blocks are padded with levels that nothing touches.
    """

    slots: tuple[int, ...]
    counts: tuple[int, ...]
    linked: bool
    lines: Floats
    clocks: Floats
    loadings: Floats

    @staticmethod
    def untouched(
        slots: tuple[int, ...], counts: tuple[int, ...], p: int, linked: bool = False
    ) -> "Levels":
        linked = linked or are_linked(slots, counts)
        blocks, size = shape(slots, counts, linked)
        lines = np.zeros((blocks, size, p + size + 1))
        clocks = np.full((blocks, size), -np.inf)
        loadings = np.zeros((len(slots), 1 + MAX_SLOPES))
        loadings[:, 0] = 1
        return Levels(slots, counts, linked, lines, clocks, loadings)

    @property
    def n_columns(self) -> int:
        return self.lines.shape[2] - self.lines.shape[1] - 1

    @property
    def is_exact(self) -> bool:
        """Whether each row touches one block."""
        return self.linked or len(set(self.slots)) == 1

    def places(self) -> Ints:
        """The table's columns before RATE."""
        found = []
        tiers = dict(zip(self.slots, self.counts, strict=True))
        for j, (slot, count) in enumerate(zip(self.slots, self.counts, strict=True)):
            if self.linked:
                found.append((slot, count, 0, 0, 0, sum(self.counts[:j]), sum(self.counts)))
                continue
            tier = list(tiers).index(slot)
            base = sum(list(tiers.values())[:tier])
            first = self.slots[:j].count(slot)
            found.append((slot, count, tier, base, 1, first, self.slots.count(slot)))
        return np.array(found)

    def of_parts(self, parts: list[int]) -> Floats:
        """[K | V | a] of each group, for some parts that have the same `by`."""
        blocks, levels = _positions(self.places()[parts])
        return self.lines[self._entries(blocks, levels)]

    def grown(self, counts: tuple[int, ...]) -> "Levels":
        """With more groups. If they are too many to stay linked, blocks part here."""
        if counts == self.counts:
            return self
        grown = Levels.untouched(self.slots, counts, self.n_columns)
        old = self.places()
        new = grown.places()
        new[:, COUNT] = self.counts
        for tier in np.unique(new[:, TIER]):
            own = new[:, TIER] == tier
            blocks, levels = _positions(old[own], together=grown.linked)
            new_blocks, new_levels = _positions(new[own], together=grown.linked)
            kept = self.lines[self._entries(blocks, levels)]
            grown.lines[grown._entries(new_blocks, new_levels)] = kept
            grown.clocks[new_blocks, new_levels] = self.clocks[blocks, levels]
        return replace(grown, loadings=self.loadings)

    def clocks_of(self, slot: int) -> Floats:
        """When a row last touched each group of this `by`."""
        return self.clocks[_positions(self.places()[np.array(self.slots) == slot])].max(axis=1)

    def keeping(self, kept: Mapping[int, Ints]) -> "Levels":
        """With only the groups that have these codes, by slot."""
        codes = [kept.get(slot, np.zeros(1, np.intp)) for slot in self.slots]
        counts = tuple(map(len, codes))
        fewer = Levels.untouched(self.slots, counts, self.n_columns, self.linked)
        old = self.places()
        new = fewer.places()
        for tier in np.unique(old[:, TIER]):
            own = np.flatnonzero(old[:, TIER] == tier)
            blocks, levels = _positions(old[own], self.linked, [codes[part] for part in own])
            new_blocks, new_levels = _positions(new[own], self.linked)
            entries = self.lines[self._entries(blocks, levels)]
            fewer.lines[fewer._entries(new_blocks, new_levels)] = entries
            fewer.clocks[new_blocks, new_levels] = self.clocks[blocks, levels]
        return replace(fewer, loadings=self.loadings)

    def about(self, origin: Floats, move: Floats | None = None) -> "Levels":
        """A copy for other coefficients, where theta = `origin + move @ those`."""
        p = self.n_columns
        gain = self.lines.reshape(-1, self.lines.shape[2])[:, :p]
        if move is None:
            lines = self.lines.copy()
        else:
            moved = (gain @ move).reshape(*self.clocks.shape, move.shape[1])
            lines = np.ascontiguousarray(np.concatenate([moved, self.lines[:, :, p:]], axis=2))
        lines[:, :, -1] -= (gain @ origin).reshape(self.clocks.shape)
        return replace(self, lines=lines, clocks=self.clocks.copy())

    def _entries(self, blocks: Ints, levels: Ints) -> tuple[Ints, Ints, Ints]:
        """The index of `lines` that gives [K | V | a] for each row of these positions."""
        p = self.n_columns
        gain = np.broadcast_to(np.arange(p), (len(levels), p))
        columns = np.column_stack([gain, p + levels, np.full(len(levels), -1)])
        return blocks[:, :, None], levels[:, :, None], columns[:, None, :]


def are_linked(slots: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    return len(set(slots)) > 1 and sum(counts) <= MOST_LINKED


def shape(slots: tuple[int, ...], counts: tuple[int, ...], linked: bool) -> tuple[int, int]:
    """The number of blocks, and of levels in the largest."""
    if linked:
        return 1, sum(counts)
    return sum(dict(zip(slots, counts, strict=True)).values()), max(map(slots.count, slots))


def _positions(
    places: Ints, together: bool = False, chosen: list[Ints] | None = None
) -> tuple[Ints, Ints]:
    """The block and the level of each group and part, `(groups, parts)`; or all in one row.

    `chosen` has the codes of each part's groups, if not all are wanted.
    """
    blocks = []
    levels = []
    for part, place in enumerate(places):
        codes = np.arange(place[COUNT]) if chosen is None else chosen[part]
        blocks.append(place[BASE] + codes * place[APART])
        levels.append(place[FIRST] + codes * (1 - place[APART]))
    if together:
        return np.concatenate(blocks)[None], np.concatenate(levels)[None]
    return np.column_stack(blocks), np.column_stack(levels)


def members(codes: Floats) -> list[Ints]:
    """The rows of each code, in rising order of codes."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []
