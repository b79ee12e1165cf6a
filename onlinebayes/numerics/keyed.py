"""Random numbers that can be looked up in any order."""

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints


def keyed_normals(seed: list[int], keys: Ints, counters: Ints) -> Floats:
    """Standard normals `(*keys.shape, counters)`, each a function of its key and counter alone.

    Each key has a SplitMix64 stream, of which any entries can be had without the others.
    """
    from scipy.special import ndtri

    start = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    streams = _split_mix(start, keys.astype(np.uint64))
    bits = _split_mix(streams[..., None], counters.astype(np.uint64))
    return ndtri(((bits >> 12) + 0.5) / 2**52)


def _split_mix(state: np.ndarray, steps: np.ndarray) -> np.ndarray:
    bits = state + (steps + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)
