"""The law of a positive parameter, as atoms on the log scale."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.records import saved

ATOMS = 48

EVEN_LEVELS = (np.arange(4000) + 0.5) / 4000
"""A law's quantiles at these stand for so many draws of it."""

GOLDEN = (5**0.5 - 1) / 2
"""The fractional parts of its multiples fill an interval evenly."""

_BINS = 512  # of a histogram: a long tail must leave the bulk enough of them
_NEGLIGIBLE = 12.0  # an atom this far below the peak's log density is pruned
_MOST_REFINEMENTS = 12  # each narrows the span at least twofold, and mostly twentyfold
_ROUNDING = 1e-9  # an end this near to a bound is on it
_STEPS = np.linspace(0, 1, ATOMS)

# Over this span, a polynomial of this degree through Chebyshev's points is right to six digits.
_MOST_SPAN = 4.0
_DEGREE = 11
_FEW_POINTS = (1 + chebyshev.chebpts2(_DEGREE + 1)) / 2
_TO_ATOMS = chebyshev.chebvander(2 * _STEPS - 1, _DEGREE) @ np.linalg.inv(
    chebyshev.chebvander(2 * _FEW_POINTS - 1, _DEGREE)
)


@saved("grid")
@dataclass(frozen=True, eq=False)
class Grid:
    """Unless it is `discrete`, the atoms are even and stand for a smooth density."""

    logs: Floats
    probabilities: Floats
    discrete: bool = False

    @staticmethod
    def weigh(logs: Floats, log_density: Floats, discrete: bool = False) -> "Grid":
        weights = np.exp(log_density - log_density.max())
        return Grid(logs, weights / weights.sum(), discrete)

    @staticmethod
    def normal(centre: float, spread: float) -> "Grid":
        """Of a parameter whose logarithm is normal."""
        scores = np.sqrt(2 * _NEGLIGIBLE) * (2 * _STEPS - 1)
        return Grid.weigh(centre + spread * scores, -(scores**2) / 2)

    @staticmethod
    def of_draws(logs: Floats) -> "Grid":
        """Their histogram."""
        counts, edges = np.histogram(logs, _BINS)
        return Grid((edges[1:] + edges[:-1]) / 2, counts / len(logs))

    @functools.cached_property
    def centre(self) -> float:
        """The mean of the logarithm."""
        return float(self.probabilities @ self.logs)

    @functools.cached_property
    def spread(self) -> float:
        """The sd of the logarithm."""
        return float(np.sqrt(self.probabilities @ (self.logs - self.centre) ** 2))

    @property
    def peak(self) -> float:
        """The mode of the logarithm, from a parabola through the best three atoms."""
        best = min(max(int(self.probabilities.argmax()), 1), len(self.logs) - 2)
        left, middle, right = np.log(self.probabilities[best - 1 : best + 2] + 1e-300)
        shift = np.clip((right - left) / max(2 * (2 * middle - left - right), 1e-300), -1, 1)
        return float(self.logs[best] + shift * (self.logs[1] - self.logs[0]))

    def quantiles(self, levels: Floats) -> Floats:
        below = np.cumsum(self.probabilities)
        if self.discrete:
            return np.exp(self.logs[np.minimum(np.searchsorted(below, levels), len(below) - 1)])
        half = (self.logs[1] - self.logs[0]) / 2
        edges = np.append(self.logs - half, self.logs[-1] + half)
        return np.exp(np.interp(levels, np.append(0, below), edges))

    def moments(self) -> tuple[float, float]:
        """The parameter's own mean and sd."""
        values = np.exp(self.logs)
        mean = float(self.probabilities @ values)
        return mean, float(np.sqrt(self.probabilities @ (values - mean) ** 2))


def locate(
    log_density: Callable[[Floats], Floats], bounds: tuple[float, float], near: Grid | None = None
) -> Grid:
    """Prune and refine atoms until they span a density's bulk. `near` is a first guess."""
    low, high = bounds if near is None else (near.logs[0], near.logs[-1])
    for _ in range(_MOST_REFINEMENTS):
        logs = low + (high - low) * _STEPS
        values = log_density(logs)
        alive = (values >= values.max() - _NEGLIGIBLE).nonzero()[0].tolist()
        if not alive:  # the density is NaN, as from a start that overflowed
            raise Indefinite
        cut_below = alive[0] == 0 and low > bounds[0] + _ROUNDING
        cut_above = alive[-1] == ATOMS - 1 and high < bounds[1] - _ROUNDING
        if near is not None and (cut_below or cut_above):
            return locate(log_density, bounds)
        if alive[-1] - alive[0] >= ATOMS // 2:
            break
        margin = 1 + (alive[-1] - alive[0]) // 8
        low, high = logs[max(alive[0] - margin, 0)], logs[min(alive[-1] + margin, ATOMS - 1)]
    return Grid.weigh(logs, values)


def pruned(logs: Floats, log_density: Floats) -> Grid:
    """From even atoms, those that span the density's bulk. They are thinned if they are many."""
    alive = np.flatnonzero(log_density >= log_density.max(initial=-np.inf) - _NEGLIGIBLE)
    if not len(alive):
        raise Indefinite
    kept = slice(max(alive[0] - 1, 0), alive[-1] + 2, max(len(alive) // ATOMS, 1))
    return Grid.weigh(logs[kept], log_density[kept])


def through_few_points(function: Callable[[Floats], Floats], logs: Floats) -> Floats:
    """A dear function at the atoms that `locate` lays, by interpolation if they are close.

    It must be analytic within pi of the real line, as a likelihood is in a log dispersion.
    """
    low, high = logs[0], logs[-1]
    if high - low > _MOST_SPAN:
        return function(logs)
    values = function(low + (high - low) * _FEW_POINTS)
    return _TO_ATOMS @ (values - values[0]) + values[0]
