"""The drifting levels, given the static coefficients theta. `tiers` says where each is kept."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.terms import MAX_SLOPES
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.posterior.tiers import (
    APART,
    COUNT,
    FIRST,
    N_PLACES,
    Numbers,
    Tier,
    linkable,
    part_places,
    positions,
    tiers_of,
)
from onlinebayes.records import saved

# A *table* has a line for each part, which starts with its places. Then how it moves: the rate at
# which it reverts; its variance, which is for a unit of time if it is a walk or slow, and else
# stationary; the variance of a level that no row has touched; and its pace.
RATE, VARIANCE, START, PACE = range(N_PLACES, N_PLACES + 4)
GIVEN, FAST, SLOW = range(3)  # a rate is given, or is that of a learned drift's two parts

# What a row multiplies it by: a constant, plus weights times the numbers in some slots, or -1.
SLOPES = PACE + 1
LOADINGS = SLOPES + MAX_SLOPES
WIDTH = LOADINGS + 1 + MAX_SLOPES


@saved("drift_levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """`lines` has each block's [K | V | a] in turn: given theta, its levels are N(a - K theta, V).

    `slots` has each part's `by`, or -1, and `counts` its groups. Some slots may be `linked`.
    `loadings` are those of the table under which the levels were filtered. A level is stepped only
    when a row touches it, so each has one of the `clocks`.
    """

    slots: tuple[int, ...]
    counts: tuple[int, ...]
    linked: tuple[int, ...]
    n_columns: int
    lines: Floats
    clocks: Floats
    loadings: Floats

    @staticmethod
    def untouched(
        slots: Numbers, counts: Numbers, p: int, linked: Numbers | None = None
    ) -> "Levels":
        linked = linkable(slots, counts, slots) if linked is None else linked
        lines = np.zeros(tiers_of(slots, counts, linked)[-1].cells(p).stop)
        clocks = np.full(sum(counts), -np.inf)
        loadings = np.zeros((len(slots), 1 + MAX_SLOPES))
        loadings[:, 0] = 1
        return Levels(slots, counts, linked, p, lines, clocks, loadings)

    @property
    def tiers(self) -> tuple[Tier, ...]:
        return tiers_of(self.slots, self.counts, self.linked)

    def tier_of(self, part: int) -> Tier:
        return next(tier for tier in self.tiers if part in tier.parts)

    def places(self) -> Ints:
        """The table's columns before RATE."""
        return part_places(self.slots, self.counts, self.linked)

    def blocks(self, tier: Tier) -> Floats:
        """A view of its lines, `(blocks, levels, columns)`."""
        p = self.n_columns
        return self.lines[tier.cells(p)].reshape(tier.n_blocks, tier.size, p + tier.size + 1)

    def block_clocks(self, tier: Tier) -> Floats:
        return self.clocks[tier.levels].reshape(tier.n_blocks, tier.size)

    def of_parts(self, parts: list[int]) -> Floats:
        """[K | V | a] of each group, for some parts that have the same `by`."""
        return self.blocks(self.tier_of(parts[0]))[self._entries(*self._positions(parts))]

    def span_of(self, parts: list[int]) -> tuple[slice, int]:
        """Of some consecutive parts' levels in a block, and how many groups a block has."""
        place = self.places()[parts[0]]
        repeats = 1 if place[APART] else place[COUNT]
        return slice(place[FIRST], place[FIRST] + len(parts) * repeats), repeats

    def clocks_of(self, slot: int) -> Floats:
        """When a row last touched each group of this `by`."""
        parts = [part for part, own in enumerate(self.slots) if own == slot]
        return self.block_clocks(self.tier_of(parts[0]))[self._positions(parts)].max(axis=1)

    def grown(self, counts: Numbers) -> "Levels":
        """With more groups. A `by` with too many to stay linked parts from the others here."""
        if counts == self.counts:
            return self
        linked = linkable(self.slots, counts, self.linked)
        grown = Levels.untouched(self.slots, counts, self.n_columns, linked)
        return self._copied_to(grown, [np.arange(count) for count in self.counts])

    def keeping(self, kept: Mapping[int, Ints]) -> "Levels":
        """With only the groups that have these codes, in the slots that are named."""
        pairs = zip(self.slots, self.counts, strict=True)
        codes = [kept[slot] if slot in kept else np.arange(count) for slot, count in pairs]
        fewer = Levels.untouched(self.slots, tuple(map(len, codes)), self.n_columns, self.linked)
        return self._copied_to(fewer, codes)

    def with_parts(self, slots: Numbers, kept: Mapping[int, int]) -> "Levels":
        """With more parts, in the same `by`s. `kept` has the old place of each that is not new.

        A new part's levels are standard normal, in every group that a row has touched.
        """
        counts = tuple(self.counts[self.slots.index(slot)] for slot in slots)
        linked = linkable(slots, counts, self.linked)
        wider = Levels.untouched(slots, counts, self.n_columns, linked)
        for tier in wider.tiers:
            parts = [part for part in tier.parts if part in kept]
            codes: list[Ints] = [np.arange(counts[part]) for part in parts]
            self._copy_parts([kept[part] for part in parts], codes, wider, parts)
            for part in (part for part in tier.parts if part not in kept):
                blocks, levels = wider._positions([part])
                clocks = self.clocks_of(slots[part])[:, None]
                wider.block_clocks(tier)[blocks, levels] = clocks
                wider.blocks(tier)[blocks, levels, self.n_columns + levels] = clocks > -np.inf
        return wider

    def about(self, origin: Floats, move: Floats | None = None) -> "Levels":
        """A copy for other coefficients, where theta = `origin + move @ those`."""
        p = self.n_columns
        q = p if move is None else move.shape[1]
        lines = self.lines.copy() if move is None else np.empty(self.tiers[-1].cells(q).stop)
        for tier in self.tiers:
            old = self.lines[tier.cells(p)].reshape(-1, p + tier.size + 1)
            new = lines[tier.cells(q)].reshape(-1, q + tier.size + 1)
            if move is not None:
                new[:, :q] = old[:, :p] @ move
                new[:, q:] = old[:, p:]
            new[:, -1] -= old[:, :p] @ origin
        clocks = self.clocks.copy()
        return Levels(self.slots, self.counts, self.linked, q, lines, clocks, self.loadings)

    def _copied_to(self, target: "Levels", codes: list[Ints]) -> "Levels":
        """Each part's groups with these codes become the target's first."""
        for tier in target.tiers:
            source = self.tier_of(tier.parts[0])
            own = [codes[part] for part in tier.parts]
            if source.is_apart:
                target.blocks(tier)[: len(own[0])] = self.blocks(source)[own[0]]
                target.block_clocks(tier)[: len(own[0])] = self.block_clocks(source)[own[0]]
            else:
                self._copy_parts(list(tier.parts), own, target, list(tier.parts))
        return replace(target, loadings=self.loadings)

    def _copy_parts(
        self, parts: list[int], codes: list[Ints], target: "Levels", places: list[int]
    ) -> None:
        """These parts' groups become the first of the parts at those `places`, all in one tier."""
        source = self.tier_of(parts[0])
        tier = target.tier_of(places[0])
        first: list[Ints] = [np.arange(len(each)) for each in codes]
        old = positions(self.places()[parts], codes, together=not tier.is_apart)
        new = positions(target.places()[places], first, together=not tier.is_apart)
        target.blocks(tier)[target._entries(*new)] = self.blocks(source)[self._entries(*old)]
        target.block_clocks(tier)[new] = self.block_clocks(source)[old]

    def _positions(self, parts: list[int]) -> tuple[Ints, Ints]:
        return positions(self.places()[parts], [np.arange(self.counts[part]) for part in parts])

    def _entries(self, blocks: Ints, levels: Ints) -> tuple[Ints, Ints, Ints]:
        """The index of a tier's blocks that gives [K | V | a] for each row of these positions."""
        p = self.n_columns
        gain = np.broadcast_to(np.arange(p), (len(levels), p))
        columns = np.column_stack([gain, p + levels, np.full(len(levels), -1)])
        return blocks[:, :, None], levels[:, :, None], columns[:, None, :]


def members(codes: Floats) -> list[Ints]:
    """The rows of each code, in rising order of codes."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []
