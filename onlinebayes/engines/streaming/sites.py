"""Sites: the quadratic in eta that stands in for one row's log-likelihood.

A site is given by its slope and its curvature at m, where eta ~ N(m, v). The family has the rule.
"""

from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf

Points = tuple[Floats, Floats]
"""Each row's m and v."""

WIDEST = 8.0
"""Sites never average over a larger variance than this."""

LONGEST_STEP = 1.5
"""In the search for one row's eta. A full Newton step can overshoot by hundreds."""

_FARTHEST_START = 30.0  # of eta, where its exponential is far from overflow
_FIRST_VARIANCE = 0.25  # until the row has narrowed eta, a wide site would mislead the search
_LAST_VARIANCE = 1.0
_MOST_STEPS = 60  # enough to cross every eta that is allowed
_SHORT_STEP = 0.1  # it leaves an error of half its square, which must be small in sds too


@leaf
def settled_site(
    family: Family, y: float, dispersion: float, m: float, v: float, weight: float
) -> tuple[float, float]:
    """A weighted row's site about its own posterior, given the prior N(m, v), as slope at m."""
    at = min(max(m, -_FARTHEST_START), _FARTHEST_START)
    narrow = min(v, _FIRST_VARIANCE)
    slope = curvature = 0.0
    for _ in range(_MOST_STEPS):
        slope, curvature = family.site(y, at, narrow, dispersion)
        slope = weight * slope
        curvature = weight * curvature
        step = (m - at + v * slope) / (1 + v * curvature)
        if abs(step) < _SHORT_STEP and curvature * (step * step) ** 2 < _SHORT_STEP:
            break
        narrow = min(v / (1 + v * curvature), _LAST_VARIANCE)
        at += min(max(step, -LONGEST_STEP), LONGEST_STEP)
    return slope + curvature * (at - m), curvature


@kernel
def fill_sites(
    family: Family,
    y: Floats,
    dispersion: float,
    m: Floats,
    v: Floats,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    for i in range(len(y)):
        slopes[i], curvatures[i] = family.site(y[i], m[i], v[i], dispersion)
