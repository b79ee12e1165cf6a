"""Long moves along a curved ridge of a law, which ends in a plateau.

One linear function of the point, its *height*, is a log odds. As it falls, the law stops caring.
The ridge's course is learned from draws, as a regression on functions that level off there.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats

# Steps have sds from a little under the heights' own to this many times more, to find the plateau.
_SHORTEST_STEP = 0.7
_STEP_RANGE = 8.0
_LEAST_SINGULAR_VALUE = 1e-4  # of the regression: a lesser one would fit noise, and extrapolate it


class Ridge(NamedTuple):
    """The height is `origin + reading @ point`. A step of `direction` raises it by one."""

    origin: float
    reading: Floats
    direction: Floats

    def heights(self, points: Floats) -> Floats:
        return self.origin + self.reading @ points


class Course:
    """Of a ridge, as these draws `(coordinates, draws)` show it."""

    def __init__(self, ridge: Ridge, draws: Floats) -> None:
        self._ridge = ridge
        heights = ridge.heights(draws)
        self._spread = heights.std()
        bends = _bends(heights)
        bends -= bends.mean(axis=1, keepdims=True)
        across = draws - np.outer(ridge.direction, heights)
        self._regression = np.linalg.lstsq(bends.T, across.T, _LEAST_SINGULAR_VALUE)[0].T

    def moves(self, points: Floats, rng: np.random.Generator) -> Floats:
        """A symmetric proposal for each. It is a shear, so it keeps volumes."""
        heights = self._ridge.heights(points)
        steps = random_steps(rng, self._spread, len(heights))
        following = self._regression @ (_bends(heights + steps) - _bends(heights))
        return np.outer(self._ridge.direction, steps) + following


def random_steps(rng: np.random.Generator, spread: float, count: int) -> Floats:
    """In heights that have this sd."""
    return rng.normal(0, spread * _SHORTEST_STEP * _STEP_RANGE ** rng.random(count))


def _bends(heights: Floats) -> Floats:
    chances = (1 + np.tanh(heights / 2)) / 2
    return np.array([np.logaddexp(0, heights), chances, chances**2])
