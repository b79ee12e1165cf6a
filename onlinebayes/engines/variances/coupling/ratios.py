"""The law of a variance, on the scale of the total to which it adds.

A group's variance adds to the noise in its rows' mean, and one over the dispersion adds to a
count's Poisson noise. The likelihood is then nearly a gamma kernel in one over that total, and
levels off as the variance vanishes. A *ratio* is the fit's own total over another.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid, pruned

MOST_MISSING = 0.85  # of the information: past it, the curvature at the peak says little
_MOST_UNDONE = 0.9  # of a log-likelihood's fall: so a normal law's correction is never cut short
_ROOM = 1.0  # in a log density, for a law that is not quite normal
_FARTHEST = 3.0  # in sds: a law that lies further from the fit is not what that responds for
_CUBIC = 0.03  # so narrow a law may move past its atoms, and is a cubic away from its kernel
_LEAST_SHARE = 1e-6  # of a total, for either of its parts: less would be lost in rounding


@dataclass(frozen=True, eq=False)
class Variance:
    """A parameter to this `power`. At its `fitted` logarithm, it makes this `share` of the total.

    The `law`, the `log_prior` and the `bounds` are of the parameter's logarithm.
    """

    law: Grid
    log_prior: Callable[[Floats], Floats]
    bounds: tuple[float, float]
    fitted: float
    power: int
    share: float

    def ratios(self, logs: Floats) -> Floats:
        return 1 / (1 + self.share * np.expm1(self.power * (logs - self.fitted)))

    @property
    def sd(self) -> float:
        """Of the ratio. It is the unit of all that follows."""
        return self._own_moments[1]

    @property
    def offset(self) -> float:
        """The ratio's mean, less one."""
        return self._own_moments[0] / self.sd

    @property
    def step(self) -> float:
        """The change in the variance's logarithm for each unit, at the fit."""
        return -self.sd / self.share

    def moments(self, law: Grid) -> tuple[float, float]:
        """The offset and the sd under another law."""
        mean, sd = self._moments(law)
        return mean / self.sd, sd / self.sd

    def corrections(self, logs: Floats) -> Floats:
        """To the log density, from a unit of slope and from one of missing information."""
        ratios = self.ratios(logs)
        return np.array([(ratios - 1) / self.sd, (ratios - 1 - np.log(ratios)) / self.sd**2])

    def corrected(self, slope: float, missing: float) -> Grid:
        """Its law with this further slope at the fit, and with so much information missing there.

        Beyond the atoms that it has, a gamma kernel carries it on.
        """
        law = self.law
        missing = min(missing, MOST_MISSING)
        count = 0 if law.discrete else self._further_atoms(slope, missing)
        spacing = law.logs[1] - law.logs[0]
        beyond = spacing * np.arange(1, count + 1)
        logs = np.concatenate([law.logs[0] - beyond[::-1], law.logs, law.logs[-1] + beyond])
        ratios = self.ratios(logs)
        mean = 1 + self.sd * self.offset
        prior = self.log_prior(logs)
        kernel = (mean * np.log(ratios) - ratios) * mean / self.sd**2
        own = slice(count, len(logs) - count)
        rest = np.log(law.probabilities + 1e-300) - (prior + kernel)[own]
        if count and law.spread < _CUBIC:
            likelihood = kernel + Polynomial.fit(ratios[own], rest, 3)(ratios)
        else:
            likelihood = kernel + np.interp(logs, law.logs, rest)
        added = np.array([slope, missing]) @ self.corrections(logs)

        # Far from the fit the expansion fails, and must not outweigh what the rows do say.
        fall = np.interp(self.fitted, logs, likelihood) - likelihood
        room = _ROOM + (slope - _MOST_UNDONE * self.offset) ** 2 / (2 * (_MOST_UNDONE - missing))
        log_density = prior + likelihood + np.minimum(added, _MOST_UNDONE * fall.clip(0) + room)
        if law.discrete:
            return Grid.weigh(logs, log_density, discrete=True)
        low, high = self.bounds
        is_within = (logs > low - spacing / 2) & (logs < high + spacing / 2)
        return pruned(logs[is_within], log_density[is_within])

    def _further_atoms(self, slope: float, missing: float) -> int:
        """At each end, to hold a normal law that grows and moves so much."""
        logs = self.law.logs
        growth = 1 / (1 - missing)
        reach = (logs[-1] - logs[0]) / 2 * max(math.sqrt(growth) - 1, 0)
        reach += abs(slope) * growth * self.law.spread
        return math.ceil(min(reach, self.bounds[1] - self.bounds[0]) / (logs[1] - logs[0]))

    @functools.cached_property
    def _own_moments(self) -> tuple[float, float]:
        mean, sd = self._moments(self.law)
        if not abs(mean) < _FARTHEST * sd:
            raise Indefinite
        return mean, sd

    def _moments(self, law: Grid) -> tuple[float, float]:
        changes = self.ratios(law.logs) - 1
        mean = float(law.probabilities @ changes)
        return mean, math.sqrt(law.probabilities @ (changes - mean) ** 2)


def typical_share(shares: Floats, weights: Floats | float = 1.0) -> float:
    """Each counts by its size, since where a variance is a small share it is hardly felt."""
    weighted = weights * shares
    found = weighted @ shares / max(weighted.sum(), 1e-300)
    return min(max(float(found), _LEAST_SHARE), 1 - _LEAST_SHARE)
