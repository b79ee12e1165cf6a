"""Probabilities, quantiles and moments of a compound law, for many rows."""

import math

import numpy as np

from onlinebayes.families.compound.family import QUADRATIC, Form, shape_of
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

_LOG_ODDS_AN_SD = 2.0  # about the slope of a normal law's log odds, in its bulk
_FIRST_STRIDE = 2.0  # sds
_SECANT_STEPS = 12  # a search that needs more has met a flat stretch


@leaf
def _tails(form: Form, k: float, mean: Floats, cov: Floats) -> tuple[float, float]:
    """P(count <= k) and P(count > k). The larger is one less the smaller."""
    lower, upper = integrate(form, TAILS + 0 * form[0], k + 1, mean, cov)
    smaller = math.exp(min(lower, upper))
    return (smaller, 1 - smaller) if lower < upper else (1 - smaller, smaller)


@leaf
def _search(
    form: Form, what: int, q: float, mean: Floats, cov: Floats, k: float, spread: float
) -> float:
    """From the count k, by secant steps in the log odds of a tail. `spread` is about the law's sd.

    Where those fail, strides double until the quantile is bracketed, and then it bisects.
    """
    target = math.log(q / (1 - q)) * (-1.0 if what == ISF else 1.0)
    low, high = -1.0, math.inf  # the quantile is above the one, and at most the other
    last = last_gap = math.nan
    slope = _LOG_ODDS_AN_SD / spread
    stride = _FIRST_STRIDE * spread
    attempts = 0
    while True:
        lower, upper = _tails(form, k, mean, cov)
        if upper <= q if what == ISF else lower >= q:
            high = k
        else:
            low = k
        if not (high - low > max(1.0, 1e-15 * low) and low < LARGEST):
            return high
        gap = np.log(lower / upper) - target
        slope = (gap - last_gap) / (k - last) if attempts else slope
        last = k
        last_gap = gap
        attempts += 1
        k -= gap / slope
        if attempts > _SECANT_STEPS or not (abs(k - last) < stride and low <= k <= high):
            k = low + stride if high == math.inf else max(high - stride, (low + high) / 2)
            stride *= 2
        k = min(max(np.ceil(k), low + 1), high - 1)


@leaf
def _quantile(form: Form, what: int, q: float, mean: Floats, cov: Floats, work: Floats) -> float:
    """The search starts from that of a law with the same variance, which needs no integral."""
    eta = bounded(mean[0] + cov[0, 0] / 2)
    centre = math.exp(eta)
    excess = 1 / shape_of(form, eta, mean[1]) + math.expm1(cov[0, 0])
    spread = math.sqrt(centre + centre**2 * excess + 1)
    start = np.floor(centre)
    if cov[0, 0] or cov[1, 1]:
        known, certain = work[0], work[1:]
        known[0], known[1], known[2] = eta, -math.log(excess), mean[2]
        certain[2, 2] = cov[2, 2]
        alike = QUADRATIC + 0 * form[0], form[1]
        start = min(_search(alike, what, q, known, certain, start, spread), LARGEST)
    return _search(form, what, q, mean, cov, start, spread)


@kernel
def evaluate(form: Form, what: int, values: Floats, means: Floats, covs: Floats) -> None:
    """Overwrite each value with that function of it. There is one for each row."""
    work = np.zeros((4, 3))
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
            values[i] = _quantile(form, what, x, mean, cov, work)
        else:
            values[i] = _tails(form, np.floor(x), mean, cov)[0 if what == CDF else 1]
