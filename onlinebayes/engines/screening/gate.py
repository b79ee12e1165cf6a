"""What lets ordinary rows by between two reviews. It is never saved, as a review makes it anew."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.screening import fence as fences
from onlinebayes.engines.screening.noise import CountNoise
from onlinebayes.engines.screening.pilots import Pilot
from onlinebayes.engines.screening.rules import Rules
from onlinebayes.numerics.arrays import Floats

Forecast = Callable[[Floats], tuple[Floats, Floats]]
"""An engine's own mean and variance of each coded row's log mean."""

_FREE_REVIEWS = 64  # that find nothing, as the rows double; each further one widens the gate
_AT_THE_ENDS = 1.8  # times a suspect score, which is half a wild one: few fits lie at the very ends
_BEYOND = 0.25  # of a covariate's range: farther out, a fit may leave the range of those so far


class Watch(NamedTuple):
    """A response brings a review if its score under the pilot passes `suspect`.

    Where rows are summed, so does one past `notable`, before it is lost in the sums.
    """

    slot: int
    pilot: Pilot | None
    suspect: float
    notable: float


@dataclass
class Gate:
    """A review is due once the state has `until` rows: at its `renewal`, or sooner if a verdict
    was close. Suspect rows have brought `n_reviews` since the last renewal.

    Counts with forecasts of their own are compared with those: their sd is `spread` times their
    mean, besides Poisson noise. Other responses have `watches`, and `bounds` is a fence within
    which those need no look. `n_checked` rows have been compared with `notable`.
    """

    until: float
    renewal: float
    n_reviews: int = 0
    spread: float = math.inf
    watches: tuple[Watch, ...] = ()
    bounds: Floats | None = None
    n_checked: int = 0

    @property
    def slack(self) -> float:
        return 2.0 ** max(self.n_reviews - _FREE_REVIEWS, 0)

    def recount(self, n_rows: int) -> None:
        """For a state that has so many rows, now that the review has changed their number."""
        self.until += n_rows - self.n_checked
        self.renewal += n_rows - self.n_checked
        self.n_checked = n_rows

    def around(self, fence: Floats) -> Floats:
        """A copy of a fence, which declines all rows that might not pass here."""
        fence = fence.copy() if self.bounds is None else fences.narrowed(fence, self.bounds)
        fence[fences.SPREAD] = self.spread
        return fence

    def passes(self, rows: Floats, summing: bool = False) -> bool:
        """By the watches."""
        if not summing and (self.bounds is None or fences.encloses(self.bounds, rows, 0.0)):
            return True
        if not self.watches:
            return False
        for slot, pilot, suspect, notable in self.watches:
            if pilot is None or (summing and pilot.fit.columns.known(rows) is not rows):
                if summing and self.slack == 1:
                    return False
                continue
            low, high = pilot.bounds(rows, self.slack * (notable if summing else suspect))
            if ((rows[:, slot] < low) | (rows[:, slot] > high)).any():
                return False
        return True

    def passes_counts(self, rules: Rules, rows: Floats, forecast: Forecast, largest: float) -> bool:
        """By their own forecasts. `largest` is the greatest count learned."""
        slot = rules.encoder.response_slot()
        may_fall = rules.falls and self.spread * fences.SUSPECT_SCORE < 1
        if not (may_fall and largest >= fences.LEAST_WILD_COUNT):
            rows = rows[rows[:, slot] >= fences.LEAST_WILD_COUNT]
        if not len(rows):
            return True
        scores = CountNoise(self.spread**2, rules.falls).scores(rows[:, slot], *forecast(rows))
        return bool(scores.max() <= self.slack * fences.SUSPECT_SCORE)

    def bound(self, rules: Rules, layout: Layout) -> None:
        """Set `bounds`. Fitted values lie within the range of the responses."""
        reach = _BEYOND * (layout.high - layout.low)
        reach[rules.others] = np.inf
        low = layout.low - reach
        high = layout.high + reach
        for slot, pilot, suspect, _ in self.watches:
            if pilot is not None:
                widening = _AT_THE_ENDS if suspect >= fences.SUSPECT_SCORE else 1.0
                ends = np.array([layout.low[slot], layout.high[slot]])
                ends = np.log(ends + 0.5) if rules.counts else ends
                lows, highs = pilot.noise.bounds(ends, self.slack * suspect * widening)
                low[slot] = lows.max()
                high[slot] = highs.min()
        self.bounds = fences.between(low, high)


def next_doubling(n_rows: int, most_between: float = math.inf) -> float:
    """The next power of two, so that reviews come at the same rows whatever the cuts."""
    return min(1 << n_rows.bit_length(), n_rows + most_between)
