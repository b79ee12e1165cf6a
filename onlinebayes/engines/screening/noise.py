"""How far a response lies from its fit, in the sds that the rows themselves show.

Fits are on the model's linear scale, offsets included. A model's own dispersion plays no part.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.fence import LEAST_WILD_COUNT
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE
from onlinebayes.families.family import LARGEST_ETA
from onlinebayes.numerics.arrays import Floats

GENEROUS_SDS = 3.0
"""A count's forecast is moved so far toward it, so that a new level or group may be anything."""

FEWEST_FOR_SPREAD = 16
"""Fewer residuals say too little of their own spread."""

_TELLING_MEAN = 5.0  # smaller counts show little but their Poisson noise
_SURE_VARIANCE = 0.25  # of a log forecast: a vaguer one says little of the dispersion
_DISPERSION_STEPS = 3  # each weighs the rows by the last one's result


class NormalNoise(NamedTuple):
    """Of a real response. `sd` is that of a row."""

    sd: float

    def scores(self, y: Floats, fitted: Floats, variances: Floats | float = 0.0) -> Floats:
        """Given the `variances` of fits that do not rest on these rows."""
        return np.abs(y - fitted) / np.sqrt(self.sd**2 + variances)

    def rough_scores(self, y: Floats, fitted: Floats, variances: Floats | float = 0.0) -> Floats:
        """For ranking. No part of a real response's fit is taken from elsewhere."""
        gaps = y - fitted
        gaps /= self.sd
        return np.abs(gaps, out=gaps)

    def bounds(self, fitted: Floats, score: float) -> tuple[Floats, Floats]:
        return fitted - score * self.sd, fitted + score * self.sd


class CountNoise(NamedTuple):
    """A count's variance is 1 + mean + dispersion * mean². Only if it `falls` may it be too low."""

    dispersion: float
    falls: bool

    @staticmethod
    def learned(y: Floats, fitted: Floats, variances: Floats, falls: bool) -> "CountNoise":
        """From the larger counts' log ratios to their fits, but for the few farthest."""
        means = mean_of(fitted)
        tells = (means >= _TELLING_MEAN) & (variances < _SURE_VARIANCE)
        if tells.sum() < FEWEST_FOR_SPREAD:
            return CountNoise(1.0, falls)
        squares = log_ratios(y[tells], fitted[tells]) ** 2
        nearest = squares.argpartition(-ENOUGH_ALIKE)[: 1 - ENOUGH_ALIKE]
        poisson = 1 / (1 + means[tells][nearest])
        excess = squares[nearest] - poisson
        dispersion = 1.0
        for _ in range(_DISPERSION_STEPS):
            weights = (dispersion + poisson) ** -2
            dispersion = max(float(weights @ excess / weights.sum()), 0.0)
        return CountNoise(dispersion, falls)

    def log_variances(self, fitted: Floats) -> Floats:
        return self.dispersion + 1 / (1 + mean_of(fitted))

    def scores(self, y: Floats, fitted: Floats, variances: Floats | float = 0.0) -> Floats:
        """Pearson residuals, after the allowance for the fits' own `variances`."""
        means = mean_of(fitted)
        allowance = np.exp(np.minimum(GENEROUS_SDS * np.sqrt(variances), LARGEST_ETA))
        means = np.clip(y, means / allowance, means * allowance)
        gaps = np.abs(y - means) if self.falls else np.maximum(y - means, 0)
        return gaps / self._sds(means)

    def rough_scores(self, y: Floats, fitted: Floats, variances: Floats | float = 0.0) -> Floats:
        """For ranking: a count that is far too low shows only on the log scale."""
        sds = np.sqrt(self.log_variances(fitted) + variances)
        on_log_scale = np.abs(log_ratios(y, fitted)) / sds
        return np.maximum(self.scores(y, fitted, variances), self.falls * on_log_scale)

    def bounds(self, fitted: Floats, score: float) -> tuple[Floats, Floats]:
        means = mean_of(fitted)
        reach = score * self._sds(means)
        low = (means - reach) * (self.falls & (means >= LEAST_WILD_COUNT))
        return low, np.maximum(means + reach, LEAST_WILD_COUNT - 1)

    def _sds(self, means: Floats) -> Floats:
        return np.sqrt(1 + means + self.dispersion * means**2)


Noise = NormalNoise | CountNoise


def mean_of(fitted: Floats) -> Floats:
    return np.exp(np.minimum(fitted, LARGEST_ETA))


def log_ratios(y: Floats, fitted: Floats) -> Floats:
    """One is added to both, so that zeros have one too."""
    return np.log((1 + y) / (1 + mean_of(fitted)))
