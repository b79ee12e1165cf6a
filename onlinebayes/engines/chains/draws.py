"""The draws of all chains, thinned so that they stay within a bound on memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.chains.sampler import Ragged
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

MOST_BYTES = 128 * 2**20  # summaries need a few times this, which a laptop still has
FEWEST_KEPT = 2000  # over all chains: thinning stops here, or wide models could never converge
MOST_WIDE_BYTES = 512 * 2**20  # past this it goes on, and a `Digest` makes up for what is dropped,
FEWEST_WIDE = 100  # down to so many, which give a forecast's sd to 7%
_FEWEST_A_CHAIN = 2  # for it to have a variance


@saved("draw_block")
class DrawBlock(NamedTuple):
    """Consecutive draws `(chains, draws, width)`, and each chain's ragged records if it has any."""

    values: Floats
    records: tuple[Ragged, ...]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + sum(part.nbytes for pair in self.records for part in pair)

    def select(self, which: slice) -> "DrawBlock":
        records = tuple(_select_records(pair, which) for pair in self.records)
        return DrawBlock(np.ascontiguousarray(self.values[:, which]), records)


@saved("draws")
@dataclass(frozen=True)
class Draws:
    """Holds the sweeps numbered `thin`, 2 `thin`, ... of each chain."""

    blocks: tuple[DrawBlock, ...] = ()
    sweeps: int = 0
    thin: int = 1
    nbytes: int = 0

    def extended(self, block: DrawBlock) -> "Draws":
        """With one more block of consecutive sweeps."""
        sweeps = self.sweeps + block.values.shape[1]
        if self.thin > 1:
            first_kept = (-self.sweeps - 1) % self.thin
            block = block.select(slice(first_kept, None, self.thin))
        blocks = (*self.blocks, block) if block.values.size else self.blocks
        return Draws(blocks, sweeps, self.thin, self.nbytes + block.nbytes)

    def bounded(self) -> "Draws":
        """With every other draw dropped, if they have outgrown `MOST_BYTES`."""
        if self.nbytes <= MOST_BYTES or not self._could_keep(FEWEST_KEPT):
            return self
        halved = self.halved()
        return replace(halved, blocks=(_join(halved.blocks),))

    @property
    def are_too_wide(self) -> bool:
        """Whether they must be `halved`, though few are then left."""
        return self.nbytes > MOST_WIDE_BYTES and self._could_keep(FEWEST_WIDE)

    def _could_keep(self, fewest: int) -> bool:
        left = self.sweeps // (2 * self.thin)
        return left >= _FEWEST_A_CHAIN and len(self.blocks[0].values) * left >= fewest

    def halved(self) -> "Draws":
        halves = []
        seen = 0
        for block in self.blocks:
            halves.append(block.select(slice((seen + 1) % 2, None, 2)))
            seen += block.values.shape[1]
        blocks = tuple(each for each in halves if each.values.size)
        return Draws(blocks, self.sweeps, 2 * self.thin, sum(each.nbytes for each in blocks))

    def narrowed(self) -> "Draws":
        return self.halved() if self.are_too_wide else self

    def first(self, sweeps: int) -> DrawBlock:
        """What is kept of each chain's first `sweeps` sweeps, as a copy."""
        whole = _join(self.blocks)
        return whole if sweeps >= self.sweeps else whole.select(slice(sweeps // self.thin))


def join_records(parts: Sequence[Ragged]) -> Ragged:
    """Ragged records, end to end."""
    counts, rows = zip(*parts, strict=True)
    return np.concatenate(counts), np.concatenate(rows)


def _join(blocks: Sequence[DrawBlock]) -> DrawBlock:
    by_chain = zip(*(block.records for block in blocks), strict=True)
    values = np.concatenate([block.values for block in blocks], axis=1)
    return DrawBlock(values, tuple(map(join_records, by_chain)))


def _select_records(records: Ragged, which: slice) -> Ragged:
    counts, rows = records
    chosen = np.zeros(len(counts), dtype=bool)
    chosen[which] = True
    return counts[chosen], rows[np.repeat(chosen, counts)]
