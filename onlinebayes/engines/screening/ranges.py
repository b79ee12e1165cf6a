"""The range of a column that is believed, and the lone values beyond it.

The range starts from the bulk of the values, and takes in any value within its reach, or any that
enough others lie beyond. Both steps only widen it, and a wider range reaches further. So it ends
the same in whatever order and batches the values come.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.rules import Rules
from onlinebayes.numerics.arrays import Floats

ENOUGH_ALIKE = 5
"""So many rows beyond the reach are believed. Fewer may be one fault that was repeated."""

_LEAST_COUNT_SPAN = 10.0  # a run of small counts says little about how large the next may be
_SPARSE_FACTOR = 10.0  # on the gap, while a column has so seldom varied that its range is unknown


class Range(NamedTuple):
    """It reaches `gap` times its span beyond each end. It is empty while `low` exceeds `high`."""

    low: float
    high: float
    gap: float
    least_span: float = 0.0

    @staticmethod
    def of(rules: Rules, slot: int, low: float, high: float, sparse: bool) -> "Range":
        gap = rules.gaps[slot] * (_SPARSE_FACTOR if sparse else 1)
        return Range(low, high, gap, _LEAST_COUNT_SPAN if slot == rules.count_slot else 0.0)

    @property
    def reach(self) -> float:
        """A column that has never varied has no scale, so any next value is believed."""
        span = max(self.high - self.low, self.least_span)
        return self.gap * span if span else math.inf

    def distance(self, value: float) -> float:
        return max(value - self.high, self.low - value)

    def excludes(self, values: Floats) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def covering(self, low: float, high: float) -> "Range":
        return Range(min(self.low, low), max(self.high, high), self.gap, self.least_span)

    def covering_all(self, values: Floats) -> "Range":
        return self.covering(values.min().item(), values.max().item()) if len(values) else self

    def _with_crowds(self, values: Floats) -> "Range":
        """As far as enough values lie. An empty range needs twice `ENOUGH_ALIKE`."""
        values = values[self.excludes(values)]
        if len(values) < ENOUGH_ALIKE:
            return self
        places = [ENOUGH_ALIKE - 1, len(values) - ENOUGH_ALIKE]
        return self.covering(*np.partition(values, places)[places].tolist())

    def confirmed(self, values: Floats) -> "Range":
        """As `grown`, but that no value is believed for want of a scale."""
        found = self._with_crowds(values)
        return found if found.reach == math.inf else found.grown(values)

    def grown(self, values: Floats) -> "Range":
        """With all the values that can be believed."""
        found = self._with_crowds(values)
        left = values[found.excludes(values)].tolist()
        while left and found.distance(nearest := min(left, key=found.distance)) <= found.reach:
            found = found.covering(nearest, nearest)
            left.remove(nearest)
        return found

    def margin(self, lone: list[float]) -> float:
        """How far beyond each end values may come, and none of the `lone` ones be within reach."""
        if self.reach == math.inf:
            return 0.0
        spare = [(self.distance(value) - self.reach) / (1 + 2 * self.gap) for value in lone]
        return min([self.reach, *spare])
