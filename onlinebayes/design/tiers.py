"""Terms whose effects have no stored columns, but are held sparsely.

A *tier* is all the terms on some factors. Each *cell* of those factors has the same few effects,
which are independent between cells a priori. What multiplies them in a row, their *loadings*, is a
combination of the row's stored columns. Where several parts of a law have a tier on the same
factors, their effects share its cells, so that their covariance within a cell is exact.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from onlinebayes.design import fixed
from onlinebayes.design.coding import Piece
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import has_room_for_tiers
from onlinebayes.design.penalties import Penalty
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.pattern import LOADING, WIDTH, spans_of
from onlinebayes.records import saved

if TYPE_CHECKING:
    from onlinebayes.design.basis import Basis

# A factor has places for levels that are yet to come: so many, and this share of those it has.
_SPARE_LEVELS = 16
_SPARE_SHARE = 1 / 8


class Run(NamedTuple):
    """Effects of one cell that share a prior. Unless they are plain, `name` is its first sd's."""

    kind: Literal["plain", "group", "smooth"]
    term: str
    name: str
    effects: slice

    def sd_name(self, cell: str | None) -> str:
        """Of a smooth, in the cell with this label."""
        return f"{self.name[:-1]}[{cell}])"


class Tier(NamedTuple):
    """`own` takes the plain run, which comes first, to the coefficients of the `pieces`.

    `natural` has the stored columns that each of those multiplies. In a `TierDesign` it has a
    `place`, and may share its cells with other parts' effects, whose loadings are zero.
    """

    factors: tuple[int, ...]
    loadings: Floats
    runs: list[Run]
    pieces: list[Piece]
    own: Floats
    natural: Floats
    place: int = 0

    @property
    def plain(self) -> slice:
        return self.runs[0].effects if self.pieces else slice(0)

    @property
    def to_pieces(self) -> Floats:
        """`own`, with a column for each of a cell's effects."""
        found = np.zeros((len(self.own), self.loadings.shape[1]))
        found[:, self.plain] = self.own
        return found

    @property
    def constant(self) -> Floats:
        """The plain effects that add one to each of a cell's rows; or zeros, if none can."""
        found = np.zeros(self.loadings.shape[1])
        found[self.plain] = np.linalg.solve(self.own, [not p.degree for p in self.pieces])
        return found

    @property
    def as_intercept(self) -> Floats:
        """`constant`, if the tier stands in for the intercept; or else zeros."""
        return self.constant * any(not (each.degree or each.reduced) for each in self.pieces)


@saved("tier_design")
class TierDesign(NamedTuple):
    """As kernels take it. A row's cell is its codes times the tier's `strides`.

    A code counts as at most its slot's entry of `unseen`. `is_spread` marks the loadings of group
    terms, whose variance is real spread and not doubt. `owners` has the first stored column of each
    loading's part, or -1 in the design of another part. A tier of others alone has no strides.
    """

    spans: Ints
    strides: Ints
    unseen: Ints
    loadings: Floats
    is_spread: Floats
    owners: Ints

    @property
    def places(self) -> Ints:
        """Of its own tiers, in their order."""
        return np.flatnonzero(self.strides.any(axis=1))

    def of_part(self, columns: slice) -> TierDesign:
        """For the part that has these stored columns."""
        is_own = self.owners == columns.start
        strides = self.strides * np.logical_or.reduceat(is_own, self.spans[:, LOADING])[:, None]
        owners = np.where(is_own, 0, -1)
        return self._replace(strides=strides, loadings=self.loadings[columns], owners=owners)

    def factors(self, place: int) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.strides[place]).tolist())

    def own_effects(self, place: int) -> Ints:
        """Among those of a cell, in one part's design."""
        _, _, width, start = self.spans[place]
        return np.flatnonzero(self.owners[start : start + width] == 0)

    def placed(self, tiers: Sequence[Tier]) -> list[Tier]:
        """One part's, as they stand in its design."""
        places = {self.factors(place): place for place in self.places.tolist()}
        found = []
        for tier in tiers:
            place = places[tier.factors]
            width = self.spans[place, WIDTH]
            first = int(self.own_effects(place)[0])
            runs = [
                run._replace(effects=slice(first + run.effects.start, first + run.effects.stop))
                for run in tier.runs
            ]
            loadings = np.zeros((len(tier.loadings), width))
            loadings[:, first : first + tier.loadings.shape[1]] = tier.loadings
            found.append(tier._replace(loadings=loadings, runs=runs, place=place))
        return found

    def cells(self, rows: Floats, tier: int) -> Ints:
        found = np.zeros(len(rows), np.int64)
        for slot in np.flatnonzero(self.strides[tier]):
            codes = np.minimum(rows[:, slot], self.unseen[slot]).astype(np.int64)
            found += codes * self.strides[tier, slot]
        return found


def room(layout: Layout, slot: int) -> int:
    """The levels that have a place. One more place serves all others."""
    return int(layout.counts[slot] * (1 + _SPARE_SHARE)) + _SPARE_LEVELS


def admitted_levels(layout: Layout) -> dict[int, int]:
    """For each factor of a tier, the levels that have a place and would break no limit."""
    spare = {s: room(layout, s) - layout.counts[s] for tier in layout.sparse or () for s in tier}
    while True:
        counts = {slot: layout.counts[slot] + more for slot, more in spare.items()}
        if not any(spare.values()) or has_room_for_tiers(
            replace(layout, counts=layout.counts | counts)
        ):
            return counts
        spare = {slot: more // 2 for slot, more in spare.items()}


def places_of(layout: Layout, tiers: Sequence[tuple[int, ...]]) -> tuple[Ints, Ints]:
    """The `strides` and `unseen` of tiers with these factors."""
    strides = np.zeros((len(tiers), len(layout.origin)), np.int64)
    unseen = np.zeros(len(layout.origin), np.int64)
    for own, factors in zip(strides, tiers, strict=True):
        for place, slot in enumerate(factors):
            unseen[slot] = room(layout, slot)
            own[slot] = count_cells(layout, factors[place + 1 :])
    return strides, unseen


def design_of(layout: Layout, parts: Sequence[tuple[slice, Sequence[Tier]]]) -> TierDesign:
    """Of each part's stored columns and tiers. The `layout` has the levels of them all."""
    widths: Counter[tuple[int, ...]] = Counter()
    for tier in (tier for _, tiers in parts for tier in tiers):
        widths[tier.factors] += tier.loadings.shape[1]
    order = sorted(widths, key=lambda factors: count_cells(layout, factors) * widths[factors])
    spans = spans_of([count_cells(layout, each) for each in order], [widths[e] for e in order])
    loadings = np.zeros((parts[-1][0].stop, widths.total()))
    is_spread = np.zeros(widths.total())
    owners = np.zeros(widths.total(), np.int64)
    starts = dict(zip(order, spans[:, LOADING], strict=True))
    for columns, tiers in parts:
        for tier in tiers:
            own = slice(starts[tier.factors], starts[tier.factors] + tier.loadings.shape[1])
            starts[tier.factors] = own.stop
            loadings[columns, own] = tier.loadings
            owners[own] = columns.start
            for run in tier.runs:
                is_spread[own][run.effects] = run.kind == "group"
    return TierDesign(spans, *places_of(layout, order), loadings, is_spread, owners)


def count_cells(layout: Layout, factors: Sequence[int]) -> int:
    return math.prod([room(layout, slot) + 1 for slot in factors])


def known_cells(layout: Layout, factors: Sequence[int]) -> Ints:
    """Those of levels that rows have had, with the last factor varying fastest."""
    return cells_of([(np.arange(layout.counts[s]), room(layout, s) + 1) for s in factors])


def cells_of(factors: Sequence[tuple[Ints, int]]) -> Ints:
    """Of every choice of one code from each factor, which is given with its count of places."""
    cells = np.zeros(1, np.int64)
    for codes, n_places in factors:
        cells = (cells[:, None] * n_places + codes).ravel()
    return cells


def tiers_of(basis: Basis, penalties: Sequence[tuple[str, Penalty]]) -> list[Tier]:
    """From all the formula's penalties, with their terms. The largest comes last."""
    layout = basis.layout
    found = []
    for factors in layout.sparse or ():
        own = [piece for piece in basis.all_pieces if piece.block.factors == factors]
        plain = fixed.whiten(layout, basis.gram, tuple(map(_without_factors, own)), {})
        columns = [plain.transform]
        runs = [Run("plain", "", f"levels{factors}", slice(0, len(own)))] if own else []
        for term, penalty in (each for each in penalties if each[1].tier == factors):
            columns.append(np.zeros((layout.size, penalty.root.shape[1])))
            for stored, weight in layout.about_zero(penalty.block, penalty.centre):
                columns[-1][stored] = weight * penalty.root
            start = runs[-1].effects.stop if runs else 0
            stop = start + penalty.root.shape[1]
            if penalty.kind == "group" and runs and runs[-1].term == term:
                runs[-1] = runs[-1]._replace(effects=slice(runs[-1].effects.start, stop))
            else:
                runs.append(Run(penalty.kind, term, penalty.name, slice(start, stop)))
        found.append(Tier(factors, np.hstack(columns), runs, own, plain.own, plain.natural))
    return sorted(
        found, key=lambda tier: count_cells(layout, tier.factors) * tier.loadings.shape[1]
    )


def _without_factors(piece: Piece) -> Piece:
    numbers = tuple(part for part in piece.parts if not part.is_factor)
    return Piece(piece.term, numbers, piece.block._replace(factors=()), piece.lines)


def run_of(tiers: Sequence[Tier], term: str) -> tuple[int, Run] | None:
    """The place of the tier that holds a group term, and its run."""
    return next(
        ((tier.place, run) for tier in tiers for run in tier.runs if run.term == term), None
    )
