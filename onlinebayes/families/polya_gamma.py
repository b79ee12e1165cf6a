"""The negative binomial, through its Pólya-Gamma augmentation.

Given a Pólya-Gamma variate, a row's log-likelihood is quadratic in eta. The variate's mean gives
the bound of Murru and Wand, and a draw gives the Gibbs step of Polson, Scott and Windle.
"""

import math
from typing import Any

import numpy as np

from onlinebayes.families.counts.polya_draws import draw_polya_gamma
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.lanes import LANES, load, with_lane
from onlinebayes.numerics.methods import compiled

_LEAST_TILT = 1e-8  # below it, tanh(c / 2) / c is its limit


class PolyaGamma(NegativeBinomial):
    lower_bound = True

    @compiled
    def site(self, y: float, m: float, v: float, kappa: Any) -> tuple[Any, Any]:
        logit = m - math.log(kappa)
        tilt = max(math.sqrt(logit * logit + v), _LEAST_TILT)
        curvature = (y + kappa) * math.tanh(tilt / 2) / (2 * tilt)
        return (y - kappa) / 2 - curvature * logit, curvature

    @compiled
    def node_sites(self, y: float, m: float, v: float, nodes: Floats) -> tuple[Any, Any, Any]:
        slopes, unbounded = self.averaged_site(y, m, v, load(nodes, 0))
        curvatures = unbounded
        for lane in range(LANES):
            slope, curvature = self.site(y, m, v, nodes[lane])
            slopes = with_lane(slopes, lane, slope)
            curvatures = with_lane(curvatures, lane, curvature)
        return slopes, curvatures, 0.5 * v * (curvatures - unbounded)

    def without_bound(self) -> NegativeBinomial:
        return NegativeBinomial(self.atoms, self.law)

    def draw_sites(
        self, rng: np.random.Generator, y: Floats, eta: Floats, log_kappa: float
    ) -> tuple[Floats, Floats]:
        """Each row's curvature, and its slope at eta = 0, given which eta is exactly Gaussian."""
        kappa = np.exp(log_kappa)
        curvatures = draw_polya_gamma(rng, y + kappa, eta - log_kappa)
        return curvatures, (y - kappa) / 2 + curvatures * log_kappa
