"""Special functions for kernels."""

import math

from onlinebayes.numerics.jit import leaf

LOG_TWO_PI = math.log(2.0 * math.pi)
_SERIES_FROM = 12.0  # from here four terms of Stirling's series are right to 2e-13


@leaf
def stirling_error(x: float) -> float:
    """log Γ(x) less Stirling's formula. Differences of it lose nothing when x is huge."""
    if x < _SERIES_FROM:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * LOG_TWO_PI
    s = 1.0 / (x * x)
    return (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))) / x
