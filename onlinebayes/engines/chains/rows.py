"""The coded rows that a chain model holds, and the running hash that identifies its data.

The hash is a sum over rows of a mix of each row's values with its position in the stream. So it
ignores batch cuts, and a row need not be hashed until it is dropped or a checkpoint asks.
"""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.levels import Levels
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.design.union import Codes, recoded
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.numerics.jit import kernel
from onlinebayes.records import saved

_OCTAVES = 48  # sum k covers the positions of k bits, so that 2^k rows can always be checked
_FIRST_BUFFER = 64  # rows, so that a stream's first few are not copied again and again
_SPLITMIX = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
_SHIFTS = np.array([30, 27, 31], np.uint64)  # these and the multipliers are SplitMix64's


@saved("held_rows")
class HeldRows(NamedTuple):
    """`head`, then the first `filled` rows of `buffer`.

    The head is a first batch or a loaded file's rows, taken as they are. Appending writes past
    `filled`, so that older values stay valid.
    """

    head: Floats
    buffer: Floats
    filled: int
    seen: int
    early_positions: Ints  # of the first rows held; the rest are the stream's latest
    dropped_hashes: Ints
    dropped_until: int  # no row from this position on was dropped
    level_ids: dict[int, Ints]  # by slot: hashed in place of codes, where those may change

    @classmethod
    def empty(cls, width: int) -> "HeldRows":
        none = np.empty((0, width))
        return cls(none, none, 0, 0, np.empty(0, np.int64), np.zeros(_OCTAVES, np.uint64), 0, {})

    @property
    def held(self) -> int:
        return len(self.head) + self.filled

    @property
    def values(self) -> Floats:
        """A copy, unless `merged`."""
        if len(self.head) and self.filled:
            return np.concatenate([self.head, self.buffer[: self.filled]])
        return self.buffer[: self.filled] if self.filled else self.head

    @property
    def positions(self) -> Ints:
        """Each held row's place in the stream, from zero."""
        early = self.early_positions
        latest = np.arange(self.seen - self.held + len(early), self.seen)
        return np.concatenate([early, latest]) if len(early) else latest

    def latest(self, count: int) -> Floats:
        if count <= self.filled:
            return self.buffer[self.filled - count : self.filled]
        earlier = self.head[self.filled - count :]
        return np.concatenate([earlier, self.buffer[: self.filled]]) if self.filled else earlier

    def appended(self, rows: Floats) -> "HeldRows":
        """`rows` may be kept, so they must not change afterwards."""
        head, buffer, filled, seen, early, hashes, until, ids = self
        if not filled and not len(head):
            return HeldRows(rows, buffer, 0, seen + len(rows), early, hashes, until, ids)
        end = filled + len(rows)
        if end > len(buffer):
            buffer = np.empty((max(end, 2 * filled, _FIRST_BUFFER), buffer.shape[1]))
            buffer[:filled] = self.buffer[:filled]
        buffer[filled:end] = rows
        return HeldRows(head, buffer, end, seen + len(rows), early, hashes, until, ids)

    def merged(self) -> "HeldRows":
        """With the rows in one piece."""
        if not (len(self.head) and self.filled):
            return self
        buffer = np.empty((2 * self.held, self.head.shape[1]))
        np.concatenate([self.head, self.buffer[: self.filled]], out=buffer[: self.held])
        return self._replace(head=self.head[:0].copy(), buffer=buffer, filled=self.held)

    def keeping(self, keep: Bools) -> "HeldRows":
        """Without the other rows, of which only the hash remains."""
        if keep.all():
            return self
        whole = self.merged()
        positions = self.positions
        dropped = np.flatnonzero(~keep)
        return whole._holding(whole.values[keep])._replace(
            early_positions=positions[keep],
            dropped_hashes=whole._hashes(positions, dropped),
            dropped_until=max(self.dropped_until, int(positions[dropped[-1]]) + 1),
        )

    def rehashed(self, retracted: Floats) -> "HeldRows":
        """So that no checkpoint from before these rows were retracted passes for the same data."""
        hashes = self.dropped_hashes.copy()
        hashes[:1] -= HeldRows.empty(retracted.shape[1]).appended(retracted).hash(len(retracted))
        return self._replace(dropped_hashes=hashes)

    def widened(self, width: int) -> "HeldRows":
        """With zeros in some more slots."""
        return self._holding(np.pad(self.values, ((0, 0), (0, width - self.head.shape[1]))))

    def naming(self, levels: Mapping[int, Levels]) -> "HeldRows":
        """With an id for each of these levels, if it keeps any."""
        ids = dict(self.level_ids)
        for slot, known in self.level_ids.items():
            if new := levels[slot].labels[len(known) :]:
                ids[slot] = np.append(known, [zlib.crc32(ascii(each).encode()) for each in new])
        return self._replace(level_ids=ids) if ids else self

    def renumbered(self, renumbering: Renumbering) -> "HeldRows":
        """No row may have a dead level."""
        ids = {slot: each[renumbering.kept[slot]] for slot, each in self.level_ids.items()}
        return self._holding(renumbering.rows(self.values)[0])._replace(level_ids=ids)

    def trimmed(self) -> "HeldRows":
        """Without the buffer's spare room."""
        return self._holding(self.values)

    def _holding(self, values: Floats) -> "HeldRows":
        return self._replace(head=values, buffer=values[:0].copy(), filled=0)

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
        values = recoded(self.values, self.level_ids) if self.level_ids else self.values
        _add_hashes(values.view(np.uint64), positions, which, hashes)
        return hashes


def joined_rows(parts: Sequence[HeldRows], codes: Sequence[Codes]) -> HeldRows:
    """Of several streams one after another, in the codes of their union."""
    starts = np.cumsum([0, *(each.seen for each in parts)]).tolist()
    hashes = parts[0].dropped_hashes.copy()
    for each, own, start in zip(parts[1:], codes[1:], starts[1:], strict=False):
        hashes[start.bit_length() :][:1] += _fingerprint(each, own, start)
    values = [recoded(each.values, own) for each, own in zip(parts, codes, strict=True)]
    positions = [each.positions + start for each, start in zip(parts, starts, strict=False)]
    return HeldRows.empty(values[0].shape[1])._replace(
        head=np.concatenate(values),
        seen=starts[-1],
        early_positions=np.concatenate(positions),
        dropped_hashes=hashes,
        dropped_until=starts[-1],
    )


def _fingerprint(rows: HeldRows, codes: Codes, start: int) -> np.uint64:
    """Stands for a later shard's rows in the hash by which a checkpoint knows its data."""
    digest = hashlib.sha256(np.uint64(start).tobytes() + rows.dropped_hashes.tobytes())
    for each in codes.values():
        digest.update(each.tobytes())
    return np.frombuffer(digest.digest(), np.uint64)[0]


def scrambled(positions: Ints) -> Ints:
    """Sixty-four random bits for each position, the same at every call."""
    mixed = (positions + 1).astype(np.uint64) * _SPLITMIX[0]
    for shift, multiplier in zip(_SHIFTS, _SPLITMIX[1:], strict=False):
        mixed = (mixed ^ (mixed >> shift)) * multiplier
    return mixed ^ (mixed >> _SHIFTS[2])


@kernel
def _add_hashes(bits: Ints, positions: Ints, which: Ints, hashes: Ints) -> None:
    octave = 0
    for row in which:
        while positions[row] >> octave:
            octave += 1
        mixed = np.uint64(positions[row] + 1) * _SPLITMIX[0]
        for column in range(bits.shape[1]):
            mixed ^= bits[row, column]
            mixed = (mixed ^ (mixed >> _SHIFTS[0])) * _SPLITMIX[1]
            mixed = (mixed ^ (mixed >> _SHIFTS[1])) * _SPLITMIX[2]
            mixed ^= mixed >> _SHIFTS[2]
        hashes[octave] += mixed
