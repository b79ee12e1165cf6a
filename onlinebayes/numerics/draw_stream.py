"""The random numbers behind users' draws, kept apart from those that a model learns with."""

import zlib
from typing import Any

import numpy as np

_TAG = 0x6472617773  # no generator that learns is seeded with this


class DrawStream:
    """Each generator is new, and follows from the seed and from how many were `made` before it."""

    def __init__(self, *seed: int, made: int = 0) -> None:
        self.seed, self.made = seed, made

    def generator(self, random_state: Any, about: np.ndarray) -> np.random.Generator:
        """The user's own `random_state` if there is one, or else the next generator.

        `about` describes the law, so that models which share a seed do not share their draws.
        """
        if random_state is not None:
            return np.random.default_rng(random_state)
        return np.random.default_rng([*self.branch().seed, zlib.crc32(about.tobytes())])

    def branch(self) -> "DrawStream":
        """A stream that repeats nothing of this one."""
        number = self.made
        self.made = number + 1
        return DrawStream(*self.seed, _TAG, number)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy cannot advance this counter, so it gets a branch of its own."""
        return DrawStream, self.branch().seed
