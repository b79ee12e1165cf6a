"""The law of a shared kappa whose dispersion a drift could supply too, from fits that hold it.

How far the rows draw a held kappa gives the slope of its profile likelihood there.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onlinebayes.design.priors import LogNormal
from onlinebayes.engines.streaming.drift.compound_joint import JointFit
from onlinebayes.engines.streaming.drift.past import Past
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid, locate

_NODES = (-0.8, -1.7, -3.0), (0.0, 0.8, 1.8, 4.0)  # in sds of log kappa, outward on each side
_HOLD = 0.1  # of that sd
_TOLERANCE = 0.05  # of each fit, in posterior sds


def kappa_law(fit: JointFit, present: Past, own_share: float) -> Grid:
    """Kappa has its `own_share` of the dispersion at the fit.

    The likelihood levels off as kappa grows, but is smooth in the log of the whole dispersion.
    """
    from scipy.interpolate import CubicSpline

    plain = fit.others.spec.family.plain
    centre = fit.others.coefficients[0]
    nodes, slopes = np.array(sorted(_slopes(fit, present), reverse=True)).T

    def dispersions(logs: Floats) -> Floats:
        return np.log1p(own_share * np.expm1(centre - logs))

    at = dispersions(nodes)
    shares = own_share * np.exp(centre - nodes - at)
    curve = CubicSpline(at, -slopes / shares, bc_type="natural")
    likelihood = curve.antiderivative()

    def log_density(logs: Floats) -> Floats:
        wanted = dispersions(logs)
        within = wanted.clip(max=at[-1])
        beyond = curve(within).clip(max=0) * (wanted - at[-1]).clip(0)
        return plain.log_prior(logs) + likelihood(within) + beyond

    return locate(log_density, plain.log_bounds)


def _slopes(fit: JointFit, present: Past) -> Iterator[tuple[float, float]]:
    """Values of log kappa, the first of the other parts' coefficients, and the slope at each."""
    spec = fit.others.spec
    centre = fit.others.coefficients[0]
    sd = np.sqrt(fit.others.estimate().dense[0, 0])
    for side in _NODES:
        estimate = fit.drift.estimate
        for held in centre + sd * np.array(side):
            plain = NegativeBinomial(law=LogNormal(held, _HOLD * sd))
            own = replace(spec, family=CompoundFamily(spec.compound, plain))
            estimate = present.fit(own, estimate, _TOLERANCE).estimate
            found = estimate.coefficients[0]
            yield found, (found - held) / (_HOLD * sd) ** 2
