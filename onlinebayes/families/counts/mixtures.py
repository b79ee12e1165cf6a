"""A narrow law of a count as a few negative binomials, whose probabilities follow by recurrence."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import kernel

POINTS, SHARES = np.polynomial.hermite_e.hermegauss(5)
"""Gauss and Hermite's, for the log mean."""
SHARES /= SHARES.sum()

_NARROW = 0.3  # the log mean's variance over the count's own: five points then give four digits
_MOST_COUNTS = 2000  # in a law's range: among more, strides through its cdf are quicker
_LARGEST_MEAN = 300  # the chance of a zero, where the recurrence starts, must not underflow
_TAIL_SCALES = 8.0  # so many lie between the mean and a negligible tail
_LAST_TAIL = 3e-4  # its square is negligible, and relative to the chance of a positive count
_NO_TAIL = 1e-6


class Mixture(NamedTuple):
    """For each row, `(rows, components)`, and the chance of a zero beside them.

    Under a hurdle that chance may be negative, as it takes away the components' own zeros.
    """

    weights: Floats
    means: Floats
    shapes: Floats
    zeros: Floats

    def serves(self, variances: Floats) -> Bools:
        """Whether it stands for each row's law, given the variance of its log mean."""
        mean = self.means.max(axis=1)
        shape = self.shapes.min(axis=1)
        is_narrow = variances * (1 + np.minimum(mean, self.shapes.max(axis=1))) < _NARROW
        is_short = (mean < _LARGEST_MEAN) & (mean * (1 + _TAIL_SCALES / shape) < _MOST_COUNTS)
        return is_narrow & is_short

    def chances_of_zero(self) -> Floats:
        """Under each component."""
        return np.exp(-self.shapes * np.log1p(self.means / self.shapes))

    def crps(self, y: Floats) -> Floats:
        """Of whole counts."""
        ratios = self.means / (self.means + self.shapes)
        first = self.weights * self.chances_of_zero()
        return _crps(first, ratios, ratios * self.shapes, self.zeros, y)


@kernel
def _crps(chances: Floats, ratios: Floats, rates: Floats, zeros: Floats, y: Floats) -> Floats:
    """`chances` start as those of a zero, and P(k + 1) = P(k) (k ratio + rate) / (k + 1)."""
    found = np.empty(len(y))
    for i in range(len(y)):
        above = 1.0 - zeros[i] - chances[i].sum()
        last_tail = max(_LAST_TAIL * above, 1e-12)
        total = 0.0
        k = 0.0
        while above > (_NO_TAIL if k < y[i] else last_tail):
            total += (1.0 - above) ** 2 if k < y[i] else above * above
            step = 1.0 / (k + 1.0)
            for j in range(chances.shape[1]):
                chances[i, j] *= (k * ratios[i, j] + rates[i, j]) * step
                above -= chances[i, j]
            k += 1.0
            if k > 10 * _MOST_COUNTS:
                break
        found[i] = total + max(y[i] - k, 0.0)
    return found
