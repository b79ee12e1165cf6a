"""A sealed memory's frozen sums, as a quadratic in the stored columns and the tiers' effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.blocks import Block
from onlinebayes.design.layout import Layout
from onlinebayes.design.part_layouts import PartLayouts
from onlinebayes.design.tiers import TierDesign, cells_of
from onlinebayes.design.union import recoded
from onlinebayes.engines.streaming.crossed.dense_forms import Sums, form_of
from onlinebayes.engines.streaming.crossed.held import Sealed
from onlinebayes.engines.streaming.regrouping import regrouping
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.pattern import FIRST, WIDTH, count_effects

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Unsealed(NamedTuple):
    """`frozen` is in the columns of `own`: the present knots and origin, and its own levels.

    So are the sums of its `plain` cross-products, and some that are zero only where all are, the
    `occupied`. `response` and `offset` are its totals. Its live `rows` are in the present codes.
    """

    own: PartLayouts
    codes: dict[int, Ints]
    frozen: Any
    plain: Sums
    occupied: Sums
    response: float
    offset: float
    rows: Floats
    weights: Floats

    @staticmethod
    def of(sealed: Sealed, layouts: PartLayouts) -> "Unsealed":
        form = form_of(sealed.memory)
        pairs = zip(layouts.layouts, form.layouts(sealed.memory).layouts, strict=True)
        each = (
            replace(new, sparse=(), counts=old.counts).eliminating_as(old) for new, old in pairs
        )
        own = replace(layouts, layouts=tuple(each))
        same = {slot: np.arange(len(codes)) for slot, codes in sealed.codes.items()}
        moved = form.moved(sealed.memory, own, same, sealed.weight)
        rows = recoded(moved.rows, sealed.codes)
        plain, occupied, response, offset = form.outline(moved.frozen)
        return Unsealed(
            own, sealed.codes, moved.frozen, plain, occupied, response, offset, rows, moved.weights
        )

    def quadratic(self, sums: Sums, move: "csr_array") -> tuple["csr_array", Floats]:
        """The precision and the linear term, where the old coefficients are `move` times new."""
        from scipy.sparse import block_array, bsr_array, csr_array

        dense, groups = sums
        size = len(dense)
        precision = csr_array(dense[:, :size] + dense[:, :size].T)
        linear = dense[:, size]
        if groups.size:
            border = csr_array(groups[:, :, :size].reshape(-1, size))
            cells = np.arange(len(groups) + 1)
            blocks = bsr_array((groups[:, :, size:-1].copy(), cells[:-1], cells))
            precision = block_array([[precision, border.T], [border, blocks]], format="csr")
            linear = np.append(linear, groups[:, :, -1])
        move = move[: len(linear)]
        return (move.T @ precision @ move).tocsr(), linear @ move

    def gram(self, layouts: PartLayouts) -> Floats:
        """Of the present stored columns."""
        from scipy.sparse import block_diag

        parts = map(self._from_columns, self._flat, layouts.layouts)
        return self.quadratic(self.plain, self._from_flat @ block_diag(list(parts)))[0].toarray()

    def from_all(self, bases: Sequence[Basis], designs: Sequence[TierDesign]) -> "csr_array":
        """Takes the present stored coefficients, and then the effects, to the old ones."""
        from scipy.sparse import block_diag, hstack, vstack

        columns = block_diag(list(map(self._from_columns, self._flat, [b.layout for b in bases])))
        effects = vstack(list(map(self._from_effects, self._flat, bases, designs)))
        return (self._from_flat @ hstack([columns, effects])).tocsr()

    @property
    def _flat(self) -> list[Layout]:
        """`own`, with a column for every effect."""
        return [replace(each, eliminated=-1, absorbed=-1) for each in self.own.layouts]

    @property
    def _from_flat(self) -> "csr_array":
        return regrouping(self.own.layouts, self._flat)

    def _from_columns(self, flat: Layout, layout: Layout) -> "csr_array":
        """Columns that only a tier's loadings read stand for the sum of that tier's old cells."""
        entries = []
        mapped = set(flat.columns)
        for block in flat.columns:
            stored = layout.stored(block)
            if stored == block or stored not in mapped:
                mapped.add(stored)
                old = _places(flat, block)
                cells = self._cells(block, layout.counts) * (stored == block)
                new = layout.columns[stored].start + cells[:, None] * old.shape[1]
                entries.append((1.0, old, new + np.arange(old.shape[1])))
        return _matrix(entries, (flat.size, layout.size))

    def _from_effects(self, flat: Layout, basis: Basis, design: TierDesign) -> "csr_array":
        layout = basis.layout
        n_places = dict(enumerate(design.unseen + 1))
        entries = []
        for tier in design.placed(basis.tiers):
            span = design.spans[tier.place]
            for block in (each for each in flat.columns if each.factors == tier.factors):
                loadings = tier.loadings[layout.columns[layout.stored(block)]]
                new = span[FIRST] + self._cells(block, n_places)[:, None, None] * span[WIDTH]
                old = _places(flat, block)[:, :, None]
                entries.append((loadings, old, new + np.arange(span[WIDTH])))
        return _matrix(entries, (flat.size, count_effects(design.spans)))

    def _cells(self, block: Block, counts: Mapping[int, int]) -> Ints:
        """The present cell of each old one, among so many levels of each factor."""
        return cells_of([(self.codes[slot], counts[slot]) for slot in block.factors])


def _places(layout: Layout, block: Block) -> Ints:
    """Of its coefficients, `(cells, width)`."""
    own = layout.columns[block]
    return np.arange(own.start, own.stop).reshape(-1, layout.shape(block)[-1])


def _matrix(entries: list[tuple[Any, Ints, Ints]], shape: tuple[int, int]) -> "csr_array":
    """From values, rows and columns that broadcast."""
    from scipy.sparse import csr_array

    found = csr_array(shape)
    for each in entries:
        values, rows, columns = (part.ravel() for part in np.broadcast_arrays(*each))
        found += csr_array((values, (rows, columns)), shape)
    return found
