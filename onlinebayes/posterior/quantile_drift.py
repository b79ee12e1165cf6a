"""What a quantile model's `drift()` does to a forecast, at any distance in time."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite, expect_within
from onlinebayes.records import saved


@saved("quantile_drift")
class QuantileDrift(NamedTuple):
    """A forecast is a level, plus a scale times the other terms.

    At the time `now`, the level and the scale's excess over one are sums of `parts`, each of which
    fades at its own rate. With no time column, and so no `slot`, every forecast is for `now`.
    """

    slot: int | None
    now: float
    rates: Floats
    parts: Floats  # (level and scale, rates, quantiles)

    def present(self) -> Floats:
        """Each quantile's level and scale."""
        return self.parts.sum(axis=1).T + np.array([0.0, 1.0])

    def apply(self, rows: Floats, means: Floats) -> None:
        """To the other terms' `means` `(rows, quantiles)`, in place."""
        if self.slot is None:
            levels, excesses = self.parts.sum(axis=1)
        else:
            distances = np.abs(rows[:, self.slot, None] - self.now)
            levels, excesses = np.exp(-distances * self.rates) @ self.parts
        means *= 1.0 + excesses
        means += levels

    def check(self, time_slot: int | None, n_quantiles: int) -> None:
        """Of a file."""
        expect(self.slot == time_slot and self.parts.shape[2] == n_quantiles, "drift terms")
        expect_finite("drifts' levels", np.append(self.parts, self.now))
        expect_within("drifts' rates", self.rates, 0, np.finfo(float).max)
