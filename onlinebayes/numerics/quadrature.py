"""Gauss-Hermite rules for a mean over a normal law, with fewer points as it narrows."""

import math

import numpy as np

from onlinebayes.numerics.jit import inline

NARROW = 0.04
"""Up to this variance, a term of first order in it is as good as quadrature."""

# The largest variances at which 3 and 7 points average a logistic curve to within half a percent.
_THREE_SERVE = 0.3
_SEVEN_SERVE = 1.5

_RULES = [np.polynomial.hermite_e.hermegauss(size) for size in (1, 3, 7, 15)]
POINTS = np.concatenate([points for points, _ in _RULES])
SHARES = np.concatenate([weights / weights.sum() for _, weights in _RULES])


@inline
def rule_for(v: float) -> tuple[int, int, float, float]:
    """A range of `POINTS`, the sd that scales them, and the variance left around each."""
    if v <= NARROW:
        return 0, 1, 0.0, v
    start, stop = (1, 4) if v <= _THREE_SERVE else (4, 11) if v <= _SEVEN_SERVE else (11, 26)
    return start, stop, math.sqrt(v), 0.0
