"""Counts whose variance is their mean, exp(eta)."""

import math
from typing import Any

import numpy as np

from onlinebayes.families.family import Family, bounded
from onlinebayes.numerics.methods import compiled

_NO_MIXING = 1e40  # a kappa that adds less than a rounding error to any count's variance


class Poisson(Family):
    """Its predictive law is the negative binomial's, at a kappa that is as good as infinite."""

    atoms = np.array([_NO_MIXING])

    @compiled
    def log_ratio(self, y: float, log_y: float, eta: float, dispersion: float) -> float:
        excess = eta - log_y
        return y * (excess - math.expm1(excess)) if y else -math.exp(eta)

    @compiled
    def derivatives(self, y: Any, mean: Any, dispersion: Any) -> tuple[Any, Any, Any, Any]:
        return y - mean, mean, 1.0, 1.0

    @compiled
    def variance(self, mean: Any, dispersion: float) -> Any:
        return mean

    @compiled
    def site(self, y: float, m: float, v: float, dispersion: Any) -> tuple[Any, Any]:
        mean = math.exp(bounded(m + v / 2))
        return y - mean, mean
