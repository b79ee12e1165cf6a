"""One row's update of a Gaussian: of theta, and of the effects that are held given theta.

Those effects are a group's or the drifts' levels. Their block is [K | V | a], and the row's *pull*
is the sum of its lines, each times the row's value for that effect, less the design row.
"""

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline
from onlinebayes.posterior.filtering import add, correct


@inline
def condition(
    dense: Floats,
    block: Floats,
    work: Floats,
    site: tuple[float, float],
    moments: tuple[float, float, float],
    inflation: float,
    share: float,
) -> tuple[float, float]:
    """Multiply by a site, given as its slope at the row's prior mean and its curvature.

    `work` is as `row_moments` leaves it. `moments` are the part of eta's mean that comes from
    theta, eta's variance from theta, and that from the block. To forget, theta's covariance is
    first multiplied by `inflation`, and only `share` of the site counts for theta.
    Returns the slope and the curvature with which the block was corrected.
    """
    pull, spread = work[0], work[1]
    p = dense.shape[1]
    from_theta, v, own = moments
    kept = 1 / (1 + site[1] * own)
    slope, curvature = site[0] * kept, site[1] * kept  # with the block integrated out
    correct(block, pull, slope + curvature * from_theta, curvature)
    gain = share * inflation / (1 + share * curvature * v * inflation)
    add(dense[p], -gain * slope, spread, p)
    for j in range(p):
        scale = gain * inflation * curvature * spread[j]
        for k in range(p):
            dense[j, k] = inflation * dense[j, k] - scale * spread[k]
    return slope + curvature * from_theta, curvature
