"""The errors' law in the location model: a mixture of a few normals, seen through added noise."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel

_FIRST_SHARES = 0.3, 0.38, 0.3, 0.02  # the last part is for outliers
_FIRST_MEANS = -0.7, 0.0, 0.7, 0.0
_FIRST_SDS = 0.7, 0.7, 0.7, 4.0
_PRIOR_ROWS = 4.0  # that each part keeps at the mean variance within parts, so that none collapses
_LEAST_VARIANCE = 1e-4  # of the first law's: ties would shrink every part
_SCORES = np.linspace(-6.0, 6.0, 97)  # of each part, at which the cdf is tabulated
_LEAST_CHANCE = 1e-12  # rounding hides a smaller tail


class ErrorLaw(NamedTuple):
    shares: Floats
    means: Floats
    variances: Floats

    @classmethod
    def first(cls) -> "ErrorLaw":
        """Near a standard normal."""
        return cls(np.array(_FIRST_SHARES), np.array(_FIRST_MEANS), np.square(_FIRST_SDS))

    def stepped(
        self, values: Floats, noise: Floats, weights: Floats
    ) -> tuple["ErrorLaw", Floats, float]:
        """One step of EM, for errors plus normals of variance `noise`.

        Also minus the slope of each value's log density, and their total information.
        """
        (counts, pulls, excess, informed), slopes, bend = _sums(*self, values, noise, weights)
        counts = counts + 1e-300
        means = self.means + pulls / (informed + _PRIOR_ROWS / self.variances)
        variances = self.variances + self.variances**2 * excess / counts
        usual = np.exp(self.shares @ np.log(self.variances))
        variances = (counts * variances + _PRIOR_ROWS * usual) / (counts + _PRIOR_ROWS)
        shares = (counts + 1.0) / (counts + 1.0).sum()
        return ErrorLaw(shares, means, np.maximum(variances, _LEAST_VARIANCE)), slopes, bend

    def information_bounds(self) -> tuple[float, float]:
        """On the errors' location: a normal law's, and that with each error's part known."""
        variance = self.shares @ (self.variances + (self.means - self.shares @ self.means) ** 2)
        return float(1.0 / variance), float(self.shares @ (1.0 / self.variances))

    def without_noise(self, values: Floats, noise: Floats) -> Floats:
        """The errors that have the same ranks in this law as the `values` have with the noise."""
        grid = np.sort(self.means + np.outer(_SCORES, np.sqrt(self.variances)), axis=None)
        moves = self._scores(values, noise), self._scores(grid, np.zeros(len(grid)))
        return np.interp(*moves, grid)

    def _scores(self, values: Floats, noise: Floats) -> Floats:
        from scipy.special import ndtr, ndtri

        sds = np.sqrt(self.variances[:, None] + noise)
        chances = self.shares @ ndtr((values - self.means[:, None]) / sds)
        return ndtri(chances.clip(_LEAST_CHANCE, 1.0 - _LEAST_CHANCE))


@kernel
def _sums(
    shares: Floats, means: Floats, variances: Floats, values: Floats, noise: Floats, weights: Floats
) -> tuple[Floats, Floats, float]:
    """For each part, its rows, the slopes in its mean and variance, and its mean's information."""
    parts = len(shares)
    sums = np.zeros((4, parts))
    slopes = np.empty(len(values))
    bend = 0.0
    precisions, pulls, chances = np.empty(parts), np.empty(parts), np.empty(parts)
    for i in range(len(values)):
        least = math.inf
        for k in range(parts):
            precisions[k] = 1.0 / (variances[k] + noise[i])
            pulls[k] = (values[i] - means[k]) * precisions[k]
            chances[k] = 0.5 * pulls[k] * (values[i] - means[k])
            least = min(least, chances[k])
        total = 0.0
        for k in range(parts):
            chances[k] = shares[k] * math.sqrt(precisions[k]) * math.exp(least - chances[k])
            total += chances[k]
        slope = second = 0.0
        for k in range(parts):
            chance = chances[k] / total
            excess = pulls[k] * pulls[k] - precisions[k]
            slope += chance * pulls[k]
            second += chance * excess
            chance *= weights[i]
            sums[0, k] += chance
            sums[1, k] += chance * pulls[k]
            sums[2, k] += chance * excess
            sums[3, k] += chance * precisions[k]
        slopes[i] = slope
        bend += weights[i] * (slope * slope - second)
    return sums, slopes, bend
