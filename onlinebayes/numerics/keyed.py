"""Random numbers that can be looked up in any order."""

from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, uncompiled

# The constants of SplitMix64, as unsigned numbers so that kernels do not turn to floats.
_ONE, _GOLDEN = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)


def keyed_normals(seed: list[int], keys: Ints, counters: Ints) -> Floats:
    """Standard normals `(*keys.shape, counters)`, each a function of its key and counter alone.

    Each key has a SplitMix64 stream, of which any entries can be had without the others.
    """
    from scipy.special import ndtri

    start = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    streams = uncompiled(split_mix)(start, keys.astype(np.uint64))
    bits = uncompiled(split_mix)(streams[..., None], counters.astype(np.uint64))
    return ndtri(((bits >> 12) + 0.5) / 2**52)


@inline
def split_mix(state: Any, steps: Any) -> Any:
    """The entry of a stream, for unsigned 64-bit numbers or arrays of them."""
    bits = state + (steps + _ONE) * _GOLDEN
    bits = (bits ^ (bits >> _SHIFTS[0])) * _MIXERS[0]
    bits = (bits ^ (bits >> _SHIFTS[1])) * _MIXERS[1]
    return bits ^ (bits >> _SHIFTS[2])
