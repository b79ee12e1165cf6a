"""The law of a count as a few negative binomials, whose probabilities follow by recurrence."""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.jit import kernel


class Rule(NamedTuple):
    """Nodes and shares of the standard normal law, that give four digits up to some `width`."""

    points: Floats
    shares: Floats
    width: float


def _hermite(size: int, width: float) -> Rule:
    points, shares = np.polynomial.hermite_e.hermegauss(size)
    return Rule(points, shares / shares.sum(), width)


def _even(size: int, width: float) -> Rule:
    points = np.linspace(-4.5, 4.5, size)
    shares = np.exp(-(points**2) / 2)
    return Rule(points, shares / shares.sum(), width)


RULES = (
    (_hermite(5, 0.3), _hermite(3, 0.2)),
    (_even(15, 3.0), _hermite(7, 2.0)),
    (_even(45, 40.0), _hermite(11, 4.0)),
)
"""Finer and finer: for the log mean, whose width is its variance over the count's own; and for any
other predictor, whose width is its variance."""

SHARP_RULES = RULES[1:]
"""These give five digits."""

_DOUBT = 3e-5  # ten times the largest error that was found in their cdfs
_FELT = 1e-4  # a component with less weight sets neither a law's width nor its range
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

    def serves(self, variances: Floats, rule: Rule) -> Bools:
        """Whether it stands for each row's law, given the variance of its log mean."""
        is_felt = self.weights > _FELT * self.weights.sum(axis=1, keepdims=True)
        mean = self.means.max(axis=1, where=is_felt, initial=0)
        least_shape = self.shapes.min(axis=1, where=is_felt, initial=np.inf)
        most_shape = self.shapes.max(axis=1, where=is_felt, initial=0)
        is_narrow = variances * (1 + np.minimum(mean, most_shape)) < rule.width
        is_short = (mean < _LARGEST_MEAN) & (mean * (1 + _TAIL_SCALES / least_shape) < _MOST_COUNTS)
        return is_narrow & is_short & is_felt.any(axis=1)

    def chances_of_zero(self) -> Floats:
        """Under each component."""
        return np.exp(-self.shapes * np.log1p(self.means / self.shapes))

    def crps(self, y: Floats) -> Floats:
        """Of values that are not negative."""
        return _crps(*self._recurrence(), self.zeros, y)

    def quantiles(self, levels: Floats, doubt: float = _DOUBT) -> Floats:
        """`(levels, rows)`, under one of the `SHARP_RULES`. NaN where its error leaves a doubt."""
        order = levels.argsort()
        return _quantiles(*self._recurrence(), self.zeros, levels[order], doubt)[order.argsort()]

    def _recurrence(self) -> tuple[Floats, Floats, Floats]:
        ratios = self.means / (self.means + self.shapes)
        return self.weights * self.chances_of_zero(), ratios, ratios * self.shapes


@kernel
def _quantiles(
    chances: Floats, ratios: Floats, rates: Floats, zeros: Floats, levels: Floats, doubt: float
) -> Floats:
    """As `_crps`. The levels rise."""
    found = np.empty((len(levels), len(zeros)))
    for i in range(len(zeros)):
        before = -1.0
        through = zeros[i] + chances[i].sum()
        k = 0.0
        for place, level in enumerate(levels):
            while through < level and k < _MOST_COUNTS:
                before = through
                step = 1.0 / (k + 1.0)
                for j in range(chances.shape[1]):
                    chances[i, j] *= (k * ratios[i, j] + rates[i, j]) * step
                    through += chances[i, j]
                k += 1.0
            found[place, i] = k if before + doubt < level < through - doubt else np.nan
    return found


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
            below_y = min(max(y[i] - k, 0.0), 1.0)  # of the step from k to k + 1
            total += below_y * (1.0 - above) ** 2 + (1.0 - below_y) * above * above
            step = 1.0 / (k + 1.0)
            for j in range(chances.shape[1]):
                chances[i, j] *= (k * ratios[i, j] + rates[i, j]) * step
                above -= chances[i, j]
            k += 1.0
            if k > 10 * _MOST_COUNTS:
                break
        found[i] = total + max(y[i] - k, 0.0)
    return found
