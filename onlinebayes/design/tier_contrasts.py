"""What the effects of tiers add to rows, terms and named coefficients, as weights on them.

Every cell has effects of its own, and no level is left out. A coefficient is found from those as R
defines it: by differences from the reference levels, with all other factors held at theirs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from onlinebayes.design.coding import Piece
from onlinebayes.design.layout import Layout
from onlinebayes.design.tiers import Tier, TierDesign
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.pattern import FIRST, LOADING, WIDTH, by_cell, count_effects

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from onlinebayes.design.basis import Basis


class Entries(NamedTuple):
    """For each of some rows, a cell of the tier and weights on its effects."""

    tier: int
    cells: Ints
    weights: Floats


def row_entries(layout: Layout, design: TierDesign, rows: Floats) -> list[Entries]:
    """Of the whole linear predictor at coded rows."""
    loadings = layout.multiply(rows, design.loadings)
    return [
        Entries(tier, design.cells(rows, tier), loadings[:, span[LOADING] :][:, : span[WIDTH]])
        for tier, span in zip(design.places.tolist(), design.spans[design.places], strict=True)
    ]


def summed(design: TierDesign, entries: Iterable[Entries], n_rows: int) -> csr_array:
    """With a column for each effect."""
    from scipy.sparse import csr_array

    found = csr_array((n_rows, count_effects(design.spans)))
    for tier, cells, weights in entries:
        first, width = design.spans[tier, [FIRST, WIDTH]]
        columns = first + cells[:, None] * width + np.arange(width)
        starts = np.arange(n_rows + 1) * width
        found += csr_array((weights.ravel(), columns.ravel(), starts), found.shape)
    return found


class Contrasts(NamedTuple):
    """`centres` has each effect's mean loading in its cell, by which smooths are centred there."""

    basis: Basis
    design: TierDesign
    centres: Floats

    def named(self) -> csr_array:
        """A row for each of `basis.all_names`."""
        from scipy.sparse import vstack

        found = [summed(self.design, [], 0)]
        for piece in (each for each in self.basis.all_pieces if each.reported):
            levels = [self.basis.orders[slot][slot in piece.reduced :] for slot in piece.factors]
            grids = [grid.ravel() for grid in np.meshgrid(*levels[::-1], indexing="ij")][::-1]
            count = len(grids[0]) if grids else 1
            entries = self._of_piece(piece, dict(zip(piece.factors, grids, strict=True)), count)
            found.append(summed(self.design, (each for each, _ in entries), count))
        return vstack(found, format="csr")

    def of_term(self, term: str, rows: Floats) -> Iterator[Entries]:
        """At coded rows."""
        layout = self.basis.layout
        for piece in (p for p in self.basis.all_pieces if p.term == term and p.reported):
            codes = {slot: rows[:, slot] for slot in piece.factors}
            for entries, numbers in self._of_piece(piece, codes, len(rows)):
                yield entries._replace(weights=entries.weights * layout.multiply(rows, numbers))
        tiers = {tier.place: tier for tier in self.design.placed(self.basis.tiers)}
        for place, cells, loadings in row_entries(layout, self.design, rows):
            tier = tiers[place]
            weights = (loadings - self._centres(place, cells)) @ _smooth_part(tier, term)
            for run in (each for each in tier.runs if (each.kind, each.term) == ("group", term)):
                weights[:, run.effects] = loadings[:, run.effects]
            if weights.any():
                yield Entries(place, cells, weights)

    def _of_piece(
        self, piece: Piece, codes: Mapping[int, np.ndarray], count: int
    ) -> Iterator[tuple[Entries, Floats]]:
        """Its coefficient at some choices of levels, with the stored columns that it multiplies."""
        for tier in self.design.placed(self.basis.tiers):
            place = tier.place
            if not (alike := _adding_to(tier, piece)):
                continue
            own = tier.to_pieces[alike[0]]
            smooths = _smooth_part(tier) * (not piece.degree)
            for size in range(len(piece.reduced) + 1):
                for at_reference in itertools.combinations(sorted(piece.reduced), size):
                    rows = np.zeros((count, len(self.design.unseen)))
                    for slot in tier.factors:
                        is_given = slot in codes and slot not in at_reference
                        rows[:, slot] = codes[slot] if is_given else self.basis.orders[slot][0]
                    cells = self.design.cells(rows, place)
                    weights = (-1) ** size * (own + self._centres(place, cells) @ smooths)
                    yield Entries(place, cells, weights), tier.natural[:, alike[:1]]

    def _centres(self, tier: int, cells: Ints) -> Floats:
        return by_cell(self.centres, self.design.spans[tier])[cells]


def is_in_tiers(basis: Basis, piece: Piece) -> bool:
    """Whether their effects add to its coefficients."""
    return any(_adding_to(tier, piece) for tier in basis.tiers)


def _adding_to(tier: Tier, piece: Piece) -> list[int]:
    """The places of those among the tier's pieces that do."""
    if not piece.reduced <= set(tier.factors):
        return []
    return [j for j, each in enumerate(tier.pieces) if _numbers(each) == _numbers(piece)]


def _numbers(piece: Piece) -> tuple[frozenset[object], tuple[int, ...]]:
    return frozenset(part for part in piece.parts if not part.is_factor), piece.lines


def _smooth_part(tier: Tier, term: str | None = None) -> Floats:
    """Takes a row's loadings to those of one smooth, or of them all."""
    found = np.zeros((tier.loadings.shape[1],) * 2)
    lines = [j for j, each in enumerate(tier.pieces) if each.lines and term in (None, each.term)]
    found[tier.plain, tier.plain] = np.linalg.inv(tier.own)[:, lines] @ tier.own[lines]
    for run in (each for each in tier.runs if each.kind == "smooth" and term in (None, each.term)):
        np.fill_diagonal(found[run.effects, run.effects], 1)
    return found
