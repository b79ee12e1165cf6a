"""A sealed memory's frozen sums, as a quadratic in the stored columns and the tiers' effects."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.blocks import Block
from onlinebayes.design.layout import Layout
from onlinebayes.design.tiers import TierDesign
from onlinebayes.design.union import recoded
from onlinebayes.engines.streaming.crossed.held import Sealed
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.families.family import NODES
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.tiered.pattern import FIRST, WIDTH, count_effects
from onlinebayes.posterior.gaussian import Gaussian

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Unsealed(NamedTuple):
    """`frozen` is in the columns of `own`: the present knots and origin, and its own levels.

    Its live `rows` are in the present codes.
    """

    own: Layout
    codes: dict[int, Ints]
    frozen: SiteSums
    rows: Floats
    weights: Floats

    @staticmethod
    def of(sealed: Sealed, layout: Layout) -> "Unsealed":
        old = sealed.memory.layout
        own = replace(layout, sparse=(), counts=old.counts).eliminating_as(old)
        summand = sealed.moved(own, {slot: np.arange(n) for slot, n in old.counts.items()})
        assert summand.frozen is not None
        rows = recoded(summand.rows, sealed.codes)
        return Unsealed(own, sealed.codes, summand.frozen, rows, summand.weights)

    def quadratic(self, lanes: Floats, move: "csr_array") -> tuple["csr_array", Floats]:
        """The precision and the linear term, where the old coefficients are `move` times new."""
        from scipy.sparse import block_array, bsr_array, csr_array

        dense, groups = self.frozen.at(lanes)
        size = len(dense)
        precision = csr_array(dense[:, :size] + dense[:, :size].T)
        linear = dense[:, size]
        if groups.size:
            border = csr_array(groups[:, :, :size].reshape(-1, size))
            cells = np.arange(len(groups) + 1)
            blocks = bsr_array((groups[:, :, size:-1].copy(), cells[:-1], cells))
            precision = block_array([[precision, border.T], [border, blocks]], format="csr")
            linear = np.append(linear, groups[:, :, -1])
        return (move.T @ precision @ move).tocsr(), linear @ move

    def change(self, means: Floats) -> Floats:
        """In each lane, how the frozen sites' log-likelihood differs at these old coefficients."""
        size = self.own.size
        dense = np.vstack([np.zeros((size, size)), means[:size]])
        groups = np.zeros((len(self.frozen.groups) + 1, *self.frozen.groups.shape[1:3]))
        groups[:-1, :, -1] = means[size:].reshape(groups[:-1].shape[:2])
        found = self.frozen.expected(Gaussian(dense, groups))
        return found - found[NODES // 2]

    def from_columns(self, layout: Layout) -> "csr_array":
        """Takes the present stored coefficients to the old ones.

        Columns that only a tier's loadings read stand for the sum of that tier's old cells.
        """
        entries = []
        mapped = set(self.own.columns)
        for block, old, _ in self._old_blocks():
            stored = layout.stored(block)
            if stored == block or stored not in mapped:
                mapped.add(stored)
                cells = self._cells(block, layout.counts) if stored == block else 0 * old[:, 0]
                new = layout.columns[stored].start + cells[:, None] * old.shape[1]
                entries.append((1.0, old, new + np.arange(old.shape[1])))
        return self._matrix(entries, layout.size)

    def from_all(self, basis: Basis, design: TierDesign) -> "csr_array":
        """The same, from the stored coefficients and then the effects."""
        from scipy.sparse import hstack

        layout = basis.layout
        eliminated = (
            "" if self.own.eliminated < 0 else basis.formula.groups[self.own.eliminated].name
        )
        places = dict(enumerate(design.unseen + 1))
        entries = []
        for tier, span in zip(basis.tiers, design.spans, strict=True):
            was_apart = np.zeros(span[WIDTH], bool)
            if self.own.grouping is not None and (self.own.grouping.factor,) == tier.factors:
                for run in (each for each in tier.runs if each.term == eliminated):
                    was_apart[run.effects] = True
            for block, old, is_apart in self._old_blocks():
                if block.factors == tier.factors:
                    loadings = tier.loadings[layout.columns[layout.stored(block)]]
                    new = span[FIRST] + self._cells(block, places)[:, None, None] * span[WIDTH]
                    own = loadings * (was_apart == is_apart)
                    entries.append((own, old[:, :, None], new + np.arange(span[WIDTH])))
        from_effects = self._matrix(entries, count_effects(design.spans))
        return hstack([self.from_columns(layout), from_effects], format="csr")

    def _old_blocks(self) -> Iterator[tuple[Block, Ints, bool]]:
        """Each with its coefficients' places `(cells, width)`, and whether they were eliminated."""
        own = self.own
        for block, columns in own.columns.items():
            places = np.arange(columns.start, columns.stop)
            yield block, places.reshape(-1, own.shape(block)[-1]), False
        if (grouping := own.grouping) is not None:
            count, width = self.frozen.groups.shape[:2]
            for j, block in enumerate(grouping.blocks):
                yield block, own.size + j + width * np.arange(count)[:, None], True

    def _cells(self, block: Block, counts: Mapping[int, int]) -> Ints:
        """The present cell of each old one, among so many levels of each factor."""
        cells = np.zeros(1, np.int64)
        for slot in block.factors:
            cells = (cells[:, None] * counts[slot] + self.codes[slot]).ravel()
        return cells

    def _matrix(self, entries: list[tuple[Any, Ints, Ints]], n_columns: int) -> "csr_array":
        """From values, rows and columns that broadcast."""
        from scipy.sparse import csr_array

        found = csr_array((self.own.size + math.prod(self.frozen.groups.shape[:2]), n_columns))
        for each in entries:
            values, rows, columns = (part.ravel() for part in np.broadcast_arrays(*each))
            found += csr_array((values, (rows, columns)), found.shape)
        return found
