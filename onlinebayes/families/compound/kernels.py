"""Probabilities, quantiles and moments of a compound law, for many rows."""

import math

import numpy as np

from onlinebayes.families.compound.family import Form, shape_of
from onlinebayes.families.compound.integrals import MOMENTS, PROBABILITY, TAILS, integrate
from onlinebayes.families.counts.kernels import (
    CDF,
    ISF,
    LARGEST,
    LOGPMF,
    PPF,
    SMOOTH_PPF,
    needs_no_integral,
)
from onlinebayes.families.family import bounded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf

MEAN, SQUARE = SMOOTH_PPF + 1, SMOOTH_PPF + 2
"""With these, and any value inside (0, 1), `evaluate` gives the mean of the count or its square."""


@leaf
def _tails(form: Form, k: float, mean: Floats, cov: Floats) -> tuple[float, float]:
    """P(count <= k) and P(count > k). The larger is one less the smaller."""
    lower, upper = integrate(form, TAILS + 0 * form[0], k + 1, mean, cov)
    smaller = math.exp(min(lower, upper))
    return (smaller, 1 - smaller) if lower < upper else (1 - smaller, smaller)


@leaf
def _quantile(form: Form, what: int, q: float, mean: Floats, cov: Floats) -> float:
    """By strides that double from the count's centre, and then by bisection."""
    eta = bounded(mean[0])
    centre = math.exp(eta)
    spread = centre + centre**2 * (1 / shape_of(form, eta, mean[1]) + cov[0, 0])
    stride = np.ceil(math.sqrt(spread))
    low, high = -1.0, math.inf  # the quantile is above the one, and at most the other
    k = np.floor(centre)
    while high - low > max(1.0, 1e-15 * low) and low < LARGEST:
        lower, upper = _tails(form, k, mean, cov)
        if upper <= q if what == ISF else lower >= q:
            high = k
        else:
            low = k
        k = low + stride if high == math.inf else max(high - stride, np.floor((low + high) / 2))
        stride *= 2
    return high


@kernel
def evaluate(form: Form, what: int, values: Floats, means: Floats, covs: Floats) -> None:
    """Overwrite each value with that function of it. There is one for each row."""
    for i in range(len(values)):
        x = values[i]
        mean = means[i]
        cov = covs[i]
        is_known, known = needs_no_integral(what, x, mean[0], cov[0, 0])
        if is_known:
            values[i] = known
        elif what == LOGPMF or what >= MEAN:
            found = integrate(form, PROBABILITY if what == LOGPMF else MOMENTS, x, mean, cov)
            values[i] = (
                min(found[0], 0.0) if what == LOGPMF else math.exp(found[0 if what == MEAN else 1])
            )
        elif what >= PPF:
            values[i] = _quantile(form, what, x, mean, cov)
        else:
            values[i] = _tails(form, np.floor(x), mean, cov)[0 if what == CDF else 1]
