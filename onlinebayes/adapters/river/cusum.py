"""Page's cumulative sum of normal scores, with each row's part limited."""

import math
from dataclasses import dataclass


@dataclass
class Cusum:
    """Evidence that scores have shifted toward `sign`, which is 1 or -1.

    A row adds what its score has beyond `allowance`, or takes away what it lacks, but never more
    than `largest_step`. The alarm begins at `threshold`, where the total stops. It ends, and the
    total starts again from zero, once that has fallen by `release` or to zero.
    """

    sign: int
    allowance: float
    largest_step: float
    threshold: float
    total: float = 0.0
    alarmed: bool = False
    release: float = math.inf

    def total_after(self, score: float) -> float:
        step = min(max(self.sign * score - self.allowance, -self.largest_step), self.largest_step)
        total = min(max(self.total + step, 0.0), self.threshold)
        return 0.0 if self.alarmed and total <= self.threshold - self.release else total

    def add(self, score: float) -> bool:
        """Whether this score raises the alarm."""
        self.total = self.total_after(score)
        was_alarmed = self.alarmed
        self.alarmed = self.total > 0 if was_alarmed else self.total >= self.threshold
        return self.alarmed and not was_alarmed
