"""The coded rows that a chain model holds, and the running hash that identifies its data.

The hash is a sum over rows of a mix of each row's values with its position in the stream. So it
ignores batch cuts, and a row need not be hashed until it is dropped or a checkpoint asks.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.jit import kernel
from onlinebayes.records import saved

_OCTAVES = 48  # sum k covers the positions of k bits, so that 2^k rows can always be checked


@saved
class HeldRows(NamedTuple):
    """The first `held` rows of `buffer`. Appending writes past them, so older values stay valid."""

    buffer: Floats
    held: int
    seen: int
    early_positions: Ints  # of the first rows held; the rest are the stream's latest
    dropped_hashes: Ints
    dropped_until: int  # no row from this position on was dropped

    @classmethod
    def empty(cls, width: int) -> "HeldRows":
        return cls(
            np.empty((0, width)), 0, 0, np.empty(0, np.int64), np.zeros(_OCTAVES, np.uint64), 0
        )

    @property
    def values(self) -> Floats:
        return self.buffer[: self.held]

    @property
    def positions(self) -> Ints:
        """Each held row's place in the stream, from zero."""
        latest = np.arange(self.seen - self.held + len(self.early_positions), self.seen)
        return np.concatenate([self.early_positions, latest])

    def appended(self, rows: Floats) -> "HeldRows":
        buffer, held, seen, early, hashes, until = self
        end = held + len(rows)
        if end > len(buffer):
            buffer = np.empty((max(end, 2 * held, 64), buffer.shape[1]))
            buffer[:held] = self.values
        buffer[held:end] = rows
        return HeldRows(buffer, end, seen + len(rows), early, hashes, until)

    def keeping(self, keep: Bools) -> "HeldRows":
        """Without the other rows, of which only the hash remains."""
        if keep.all():
            return self
        positions = self.positions
        dropped = np.flatnonzero(~keep)
        hashes = self._hashes(positions, dropped)
        until = max(self.dropped_until, int(positions[dropped[-1]]) + 1)
        values = self.values[keep]
        return HeldRows(values, len(values), self.seen, positions[keep], hashes, until)

    def trimmed(self) -> "HeldRows":
        """Without the buffer's spare room."""
        return self._replace(buffer=self.values)

    def can_hash(self, count: int) -> bool:
        """Whether the hash of the stream's first `count` rows is still known."""
        return count <= self.seen and (count >= self.dropped_until or count.bit_count() == 1)

    def hash(self, count: int) -> int:
        """Of the stream's first `count` rows, where `can_hash`."""
        positions = self.positions
        hashes = self._hashes(positions, np.flatnonzero(positions < count))
        return int(hashes[: (count - 1).bit_length() + 1].sum())

    def _hashes(self, positions: Ints, which: Ints) -> Ints:
        hashes = self.dropped_hashes.copy()
        _add_hashes(self.values.view(np.uint64), positions, which, hashes)
        return hashes


@kernel
def _add_hashes(bits: Ints, positions: Ints, which: Ints, hashes: Ints) -> None:
    octave = 0
    for row in which:
        while positions[row] >> octave:
            octave += 1
        mixed = np.uint64(positions[row] + 1) * np.uint64(0x9E3779B97F4A7C15)
        for column in range(bits.shape[1]):  # SplitMix64's finaliser
            mixed ^= bits[row, column]
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            mixed ^= mixed >> np.uint64(31)
        hashes[octave] += mixed
