"""A row's site: the mean slopes and curvatures of its log-likelihood in its three predictors.

The predictors are jointly normal. The mean is taken along each column of their covariance's
Cholesky factor in turn, and the changes from the centre are added up.
"""

import math

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.families.compound.family import INFLATED, Form, of_counting, with_zeros
from onlinebayes.families.compound.taylor import MEAN, ZERO, Taylor, plus
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.quadrature import NARROW, POINTS, SHARES, rule_for

WIDEST = 8.0
"""Sites never average over a larger variance than this."""

_FIRST_CURVATURE = 0.2  # about what one row tells of a logit, or of log kappa
_NEGLIGIBLE = 4e-4  # to ignore such a variance moves a coefficient by a hundredth of its sd


@inline
def cholesky_columns(cov: Floats) -> tuple[tuple[float, float, float], ...]:
    """Of a 3 × 3 covariance, which may be singular."""
    first = math.sqrt(max(cov[0, 0], 1e-300))
    a = cov[0, 1] / first
    b = cov[0, 2] / first
    second = math.sqrt(max(cov[1, 1] - a * a, 1e-12 * cov[1, 1], 1e-300))
    c = (cov[1, 2] - a * b) / second
    third = math.sqrt(max(cov[2, 2] - b * b - c * c, 0.0))
    return (first, a, b), (0.0, second, c), (0.0, 0.0, third)


@leaf
def site(form: Form, y: float, censored: bool, mean: Floats, cov: Floats) -> Taylor:
    valued = y < 0  # a literal False would compile each callee a second time
    counting = of_counting(form, y, censored, mean[0], mean[1], valued)
    centre = with_zeros(form, y, censored, counting, mean[2], valued)
    found = centre
    columns = cholesky_columns(cov)
    for part in range(N_PARTS):
        a, b, c = columns[part]
        variance = max(a * a, b * b, c * c)
        if not variance > _NEGLIGIBLE:
            continue
        start, stop, _, _ = rule_for(max(variance, 2 * NARROW))
        narrowing = math.sqrt(min(WIDEST / variance, 1.0))
        for j in range(start, stop):
            step = narrowing * POINTS[j]
            if abs(step) < 1e-9:
                continue
            moved = counting
            if part != ZERO:
                eta = mean[0] + step * a
                moved = of_counting(form, y, censored, eta, mean[1] + step * b, valued)
            moved = with_zeros(form, y, censored, moved, mean[2] + step * c, valued)
            found = plus(plus(found, SHARES[j], moved), -SHARES[j], centre)
    return found


def row_sites(
    form: Form, y: Floats, censored: Floats, means: Floats, covs: Floats
) -> tuple[Floats, Floats]:
    """Slopes `(rows, 3)`, and curvatures `(rows, 3, 3)` that are positive at a peak."""
    slopes = np.empty_like(means)
    curvatures = np.empty_like(covs)
    _fill_sites(form, y, censored, means, covs, slopes, curvatures)
    return slopes, curvatures


def first_sites(form: Form, offsets: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Means, slopes and curvatures that start a fit: least squares on each row's own guess."""
    is_zero = y == 0
    means = offsets.copy()
    means[:, MEAN] = np.log(y + min(y.mean(), 1.0) / 2 + 0.5 / len(y))
    means[:, ZERO] = np.where(is_zero, 1.0, -1.0) - (form[1] == INFLATED)
    curvatures = np.zeros((len(y), N_PARTS, N_PARTS)) + _FIRST_CURVATURE * np.eye(N_PARTS)
    curvatures[:, MEAN, MEAN] = np.where(is_zero, _FIRST_CURVATURE, 1.0)
    return means, np.zeros_like(means), curvatures


@kernel
def _fill_sites(
    form: Form,
    y: Floats,
    censored: Floats,
    means: Floats,
    covs: Floats,
    slopes: Floats,
    curvatures: Floats,
) -> None:
    for i in range(len(y)):
        found = site(form, y[i], censored[i] > 0, means[i], covs[i])
        slopes[i, 0], slopes[i, 1], slopes[i, 2] = found.m, found.k, found.z
        own = curvatures[i]
        own[0, 0], own[1, 1], own[2, 2] = -found.mm, -found.kk, -found.zz
        own[0, 1] = own[1, 0] = -found.mk
        own[0, 2] = own[2, 0] = -found.mz
        own[1, 2] = own[2, 1] = -found.kz
