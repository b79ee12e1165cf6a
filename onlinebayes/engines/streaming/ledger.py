"""Where a half-life counts rows, hashes of the latest ones give a retracted row its age."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.matching import latest_places, never_learned
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

_MOST_ROWS = 1 << 18  # or 1 MB
_HALF_LIVES_KEPT = 20
_HALF_LIVES_FELT = 14  # an older row has too little weight left to be worth subtracting
_BLOCK = 1 << 14  # hashes: a refit copies no more than these
_HALF = np.uint64(32)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_GONE = 0  # stands for a retracted row, which no hash does


@saved("ledger")
class Ledger(NamedTuple):
    """Of a memory's latest rows, in order."""

    blocks: tuple[np.ndarray, ...] = ()

    def followed_by(self, rows: Floats, spec: Spec) -> "Ledger":
        assert spec.half_life is not None
        most = min(math.ceil(_HALF_LIVES_KEPT * spec.half_life), _MOST_ROWS)
        blocks = [*self.blocks, _hashes(rows[-most:], spec.encoder)]
        if len(blocks) > 1 and len(blocks[-2]) < _BLOCK:
            blocks[-2:] = [np.concatenate(blocks[-2:])]
        while (surplus := sum(map(len, blocks)) - most) >= len(blocks[0]):
            del blocks[0]
        blocks[0] = blocks[0][max(surplus, 0) :]
        return Ledger(tuple(blocks))

    def without(self, rows: Floats, spec: Spec, n_seen: int, is_last: bool) -> "Withdrawal":
        """Of a memory that has seen so many rows. It `is_last` if none have come since."""
        assert spec.half_life is not None
        hashes = np.concatenate([np.empty(0, np.uint32), *self.blocks])
        n_known = len(hashes)
        places = latest_places(hashes, _hashes(rows, spec.encoder))
        is_found = places >= 0
        hashes[places[is_found]] = _GONE
        if is_last:
            hashes = np.trim_zeros(hashes, "b")
        if (n_missing := int((~is_found).sum())) and n_known >= n_seen:
            raise never_learned(n_missing)
        if n_missing and len(hashes) < _HALF_LIVES_FELT * spec.half_life:
            raise DataError(
                f"half_life= counts rows, and the model knows the age of only its latest "
                f"{n_known:,}. {n_missing:,} of the rows to retract are not among those. To "
                "retract older rows, give the model a time= column."
            )
        positions = n_seen - n_known + places[is_found]
        return Withdrawal(Ledger((hashes,)), rows[is_found], positions, n_known - len(hashes))


class Withdrawal(NamedTuple):
    """The `rows` that still count, at their `positions`. The stream is `n_undone` rows shorter."""

    ledger: Ledger
    rows: Floats
    positions: Ints
    n_undone: int


def _hashes(rows: Floats, encoder: Encoder) -> np.ndarray:
    """A level goes by its label, as codes change. A later column, which was zero, adds nothing."""
    bits = (rows + 0.0).view(np.uint64)  # -0.0 becomes 0.0
    for slot, levels in encoder.levels.items():
        codes = rows[:, slot].astype(np.intp)
        keys = np.zeros(codes.max(initial=0) + 1, np.uint64)
        used = np.flatnonzero(np.bincount(codes)[: len(levels)]).tolist()
        keys[used] = [zlib.crc32(ascii(levels.labels[code]).encode()) + 1 for code in used]
        bits[:, slot] = keys[codes]
    bits ^= bits >> _HALF
    multipliers = np.full(rows.shape[1], _MIXER).cumprod()
    return np.maximum((bits @ multipliers >> _HALF).astype(np.uint32), _GONE + 1)
