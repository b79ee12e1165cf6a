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
_ROOT_TAU, _ROOT_TWO = math.sqrt(math.tau), math.sqrt(2.0)


class Seen(NamedTuple):
    """Each row's error plus a normal of variance `noise`: its `values`, for a row in no tie.

    A tied row's lies from there to its entry of `ends`, unless the row took its tie outright. The
    `odds` of that, against taking no tie outright, are zero for the other rows.
    """

    values: Floats
    ends: Floats
    odds: Floats
    noise: Floats


class Slopes(NamedTuple):
    """Of each row's log likelihood in its predictor, and the chance that it is tied `outright`."""

    first: Floats
    bends: Floats
    outright: Floats


class ErrorLaw(NamedTuple):
    shares: Floats
    means: Floats
    variances: Floats

    @classmethod
    def first(cls) -> "ErrorLaw":
        """Near a standard normal."""
        return cls(np.array(_FIRST_SHARES), np.array(_FIRST_MEANS), np.square(_FIRST_SDS))

    def stepped(self, seen: Seen, weights: Floats) -> tuple["ErrorLaw", Slopes]:
        """One step of EM."""
        (counts, pulls, excess, informed), by_row = _sums(*self, *seen, weights)
        counts = counts + 1e-300
        means = self.means + pulls / (informed + _PRIOR_ROWS / self.variances)
        variances = self.variances + self.variances**2 * excess / counts
        usual = np.exp(self.shares @ np.log(self.variances))
        variances = (counts * variances + _PRIOR_ROWS * usual) / (counts + _PRIOR_ROWS)
        shares = (counts + 1.0) / (counts + 1.0).sum()
        return ErrorLaw(shares, means, np.maximum(variances, _LEAST_VARIANCE)), Slopes(*by_row)

    def information_bounds(self) -> tuple[float, float]:
        """On the errors' location: a normal law's, and that with each error's part known."""
        variance = self.shares @ (self.variances + (self.means - self.shares @ self.means) ** 2)
        return float(1.0 / variance), float(self.shares @ (1.0 / self.variances))

    def ranks(self, values: Floats, noise: Floats) -> Floats:
        """The cdf of an error plus a normal of variance `noise`."""
        from scipy.special import ndtr

        sds = np.sqrt(self.variances[:, None] + noise)
        return self.shares @ ndtr((values - self.means[:, None]) / sds)

    def errors_at(self, ranks: Floats) -> Floats:
        from scipy.special import ndtri

        grid = np.sort(self.means + np.outer(_SCORES, np.sqrt(self.variances)), axis=None)
        chances = ranks, self.ranks(grid, np.zeros(len(grid)))
        wanted, known = (ndtri(each.clip(_LEAST_CHANCE, 1.0 - _LEAST_CHANCE)) for each in chances)
        return np.interp(wanted, known, grid)


@kernel
def _sums(
    shares: Floats,
    means: Floats,
    variances: Floats,
    values: Floats,
    ends: Floats,
    odds: Floats,
    noise: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """For each part, its rows, the slopes in its mean and variance, and its mean's information.

    Also the fields of `Slopes`.
    """
    parts = len(shares)
    sums = np.zeros((4, parts))
    by_row = np.empty((3, len(values)))
    precisions, pulls, excess, chances = np.empty((4, parts))
    for i in range(len(values)):
        least = math.inf
        for k in range(parts):
            precisions[k] = 1.0 / (variances[k] + noise[i])
            pulls[k] = (values[i] - means[k]) * precisions[k]
            chances[k] = 0.5 * pulls[k] * (values[i] - means[k])
            least = min(least, chances[k])
        total = odds[i]
        for k in range(parts):
            root = math.sqrt(precisions[k])
            if odds[i]:
                low = (values[i] - means[k]) * root
                high = (ends[i] - means[k]) * root
                at_low = math.exp(-0.5 * low * low) / _ROOT_TAU
                at_high = math.exp(-0.5 * high * high) / _ROOT_TAU
                mass = 0.5 * (math.erfc(low / _ROOT_TWO) - math.erfc(high / _ROOT_TWO)) + 1e-200
                pulls[k] = (at_low - at_high) * root / mass
                excess[k] = (low * at_low - high * at_high) * precisions[k] / mass
                chances[k] = shares[k] * mass
            else:
                excess[k] = pulls[k] * pulls[k] - precisions[k]
                chances[k] = shares[k] * root * math.exp(least - chances[k])
            total += chances[k]
        slope = second = 0.0
        for k in range(parts):
            chance = chances[k] / total
            slope += chance * pulls[k]
            second += chance * excess[k]
            chance *= weights[i]
            sums[0, k] += chance
            sums[1, k] += chance * pulls[k]
            sums[2, k] += chance * excess[k]
            sums[3, k] += chance * precisions[k]
        by_row[0, i] = slope
        by_row[1, i] = slope * slope - second
        by_row[2, i] = odds[i] / total
    return sums, by_row
