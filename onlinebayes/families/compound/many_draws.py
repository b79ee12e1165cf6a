"""One row's log-likelihood and its slopes, at many draws of its predictors at once.

It is `family.log_likelihood` up to a constant, in loops with no branches, and some twenty times as
quick. A row that those loops cannot take goes to that function.
"""

from typing import Any

import numpy as np

from onlinebayes.families.compound.dispersed import POISSON_SHAPE
from onlinebayes.families.compound.family import (
    HURDLE,
    INFLATED,
    LINEAR,
    NO_EXTRA_ZEROS,
    POISSON,
    Form,
    log_likelihood,
)
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.families.family import bounded
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.elementary import exp, expm1, log, log1p
from onlinebayes.numerics.jit import inline, leaf
from onlinebayes.numerics.particles import CHAINS

_BY_DRAW = ["value", "shapes", "inverse_shape", "rise", "rise_slope", "log_zero", "pull"]
_BY_DRAW += ["mass", "below", "in_shape", "digammas"]

WORK = np.dtype(
    [(name, float, (3, CHAINS)) for name in ("at", "slopes")]
    + [(name, float, CHAINS) for name in _BY_DRAW]
)
"""The predictors `at` each draw give its `value` and its `slopes`. The rest is scratch space."""

_LARGEST_COUNT = 1e7  # past it, terms that cancel would leave errors of over 1e-5
_LARGEST_CENSORED = 64  # the probabilities of all smaller counts are added up
_LEAST_TAIL = 1e-7  # one less that sum has lost half of its digits
_SHIFT = 4  # of the gamma function's argument: Stirling's series is then right to 1e-7


def are_slow(y: Floats, censored: Floats) -> Bools:
    """Which rows take the long way."""
    return np.where(censored > 0, (y > _LARGEST_CENSORED) | (y % 1 > 0), y > _LARGEST_COUNT)


@leaf
def evaluate(
    form: Form, y: float, censored: bool, is_slow: bool, same_shape: bool, same_y: bool, work: Any
) -> None:
    """The flags say whether the negative binomial's shape and y are those of the last call."""
    if not same_shape:
        _set_shapes(form, work)
    if is_slow:
        for c in range(CHAINS):
            _the_long_way(form, y, censored, work, c)
        return
    if not y and (censored or form[1] == HURDLE):
        for c in range(CHAINS):
            work.value[c] = work.slopes[MEAN, c] = work.slopes[LOG_KAPPA, c] = 0.0
    else:
        if not (same_shape and same_y):
            _set_rises(y, work)
        _count(y, work)
        if censored:
            _at_least(y, work)
        if form[1] == HURDLE:
            _truncate(work)
        if form[0] == LINEAR:
            for c in range(CHAINS):
                work.slopes[MEAN, c] += work.slopes[LOG_KAPPA, c]
    if form[1] == NO_EXTRA_ZEROS or (censored and not y):
        for c in range(CHAINS):
            work.slopes[ZERO, c] = 0.0
    elif form[1] == INFLATED and not y:
        _inflate(work)
    else:
        _add_zero_part(-1.0 if y else 1.0, work)
    for c in range(CHAINS if censored and y else 0):
        if work.below[c] > 1 - _LEAST_TAIL:
            _the_long_way(form, y, censored, work, c)


@leaf
def _the_long_way(form: Form, y: float, censored: bool, work: Any, c: int) -> None:
    at = work.at[MEAN, c], work.at[LOG_KAPPA, c], work.at[ZERO, c]
    found = log_likelihood(form, y, censored, at, y >= 0)
    work.value[c] = found.value
    work.slopes[MEAN, c] = found.m
    work.slopes[LOG_KAPPA, c] = found.k
    work.slopes[ZERO, c] = found.z


@inline
def _set_shapes(form: Form, work: Any) -> None:
    is_linear = 1.0 * (form[0] == LINEAR)
    for c in range(CHAINS):
        shape = exp(bounded(work.at[LOG_KAPPA, c]) + is_linear * bounded(work.at[MEAN, c]))
        work.shapes[c] = POISSON_SHAPE if form[0] == POISSON else shape
        work.inverse_shape[c] = 1 / work.shapes[c]


@inline
def _set_rises(y: float, work: Any) -> None:
    """log Γ(shape + y) − log Γ(shape) − y log shape, and the first two's slope in the log shape."""
    if y in (0.0, 1.0):
        for c in range(CHAINS):
            work.rise[c] = 0.0
            work.rise_slope[c] = y
        return
    for c in range(CHAINS):
        shape = work.shapes[c]
        lower, lower_slope = _rising_product(shape)
        upper, upper_slope = _rising_product(shape + y)
        near = 1 / (shape + _SHIFT)
        far = 1 / (shape + _SHIFT + y)
        growth = log1p(y * near)
        rise = (shape + _SHIFT + y - 0.5) * growth + y * (log1p(_SHIFT * work.inverse_shape[c]) - 1)
        work.rise[c] = rise + log(lower / upper) + _stirling(far) - _stirling(near)
        digammas = growth + lower_slope / lower - upper_slope / upper
        work.rise_slope[c] = shape * (digammas + _digamma_gap(near) - _digamma_gap(far))


@inline
def _rising_product(x: float) -> tuple[float, float]:
    """Of `_SHIFT` factors from x up, and its slope."""
    ends = x * (x + 3)
    return ends * (ends + 2), (2 * ends + 2) * (2 * x + 3)


@inline
def _stirling(inverse: float) -> float:
    s = inverse * inverse
    return inverse * (1 / 12 - s * (1 / 360 - s / 1260))


@inline
def _digamma_gap(inverse: float) -> float:
    """The logarithm less the digamma function."""
    s = inverse * inverse
    return inverse / 2 + s * (1 / 12 - s * (1 / 120 - s / 252))


@inline
def _count(y: float, work: Any) -> None:
    """It leaves `log_zero` too, whose slope in the log mean is minus the `pull`."""
    for c in range(CHAINS):
        eta = bounded(work.at[MEAN, c])
        mean = exp(eta)
        ratio = mean * work.inverse_shape[c]
        log_spread = log1p(ratio)
        share = 1 / (1 + ratio)
        log_zero = -work.shapes[c] * log_spread
        slope = (y - mean) * share
        work.log_zero[c] = log_zero
        work.pull[c] = mean * share
        work.value[c] = log_zero + y * (eta - log_spread) + work.rise[c]
        work.slopes[MEAN, c] = slope
        work.slopes[LOG_KAPPA, c] = log_zero - slope + work.rise_slope[c]


@inline
def _at_least(y: float, work: Any) -> None:
    """One less the probability `below` y. That has the slope `in_shape` in the log shape."""
    for c in range(CHAINS):
        work.mass[c] = exp(work.log_zero[c])
        work.below[c] = work.in_shape[c] = work.digammas[c] = 0.0
    for count in range(int(y)):
        for c in range(CHAINS):
            mass = work.mass[c]
            pull = work.pull[c]
            inverse = work.inverse_shape[c]
            slope = count * (1 - pull * inverse) - pull
            work.below[c] += mass
            work.in_shape[c] += mass * (work.log_zero[c] - slope + work.digammas[c])
            work.digammas[c] += 1 / (1 + count * inverse)
            work.mass[c] = mass * pull * (1 + count * inverse) / (count + 1)
    for c in range(CHAINS):
        tail = max(1 - work.below[c], _LEAST_TAIL)
        work.value[c] = log(tail)
        work.slopes[MEAN, c] = y * work.mass[c] / tail
        work.slopes[LOG_KAPPA, c] = -work.in_shape[c] / tail


@inline
def _truncate(work: Any) -> None:
    for c in range(CHAINS):
        positive = -expm1(work.log_zero[c])
        odds = (1 - positive) / positive
        work.value[c] -= log(positive)
        work.slopes[MEAN, c] -= odds * work.pull[c]
        work.slopes[LOG_KAPPA, c] += odds * (work.log_zero[c] + work.pull[c])


@inline
def _add_zero_part(sign: float, work: Any) -> None:
    """The sign is positive where that part gave the zero, and negative where it gave none."""
    for c in range(CHAINS):
        against = exp(-sign * work.at[ZERO, c])
        work.value[c] -= log1p(against)
        work.slopes[ZERO, c] = sign * against / (1 + against)


@inline
def _inflate(work: Any) -> None:
    """Of a zero, which may be an extra one or the count's own."""
    for c in range(CHAINS):
        odds = exp(work.at[ZERO, c])
        chance = exp(work.value[c])
        own = chance / (odds + chance)
        counted = 1 / (1 + odds)
        work.value[c] = log((odds + chance) * counted)
        work.slopes[MEAN, c] *= own
        work.slopes[LOG_KAPPA, c] *= own
        work.slopes[ZERO, c] = counted - own
