"""The posterior density under Student-t errors, with the rows' weights integrated out.

A *point* holds θ, the lower triangle of the whitener F of Ω row by row, and log ν. With many rows
the posterior is close to normal in these.
"""

import math

from onlinebayes.engines.sur.inputs import CovariancePrior, StackedRows, StackedTerms
from onlinebayes.engines.sur.passes import BLOCK, find_distances, find_residuals
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import dot

LOWEST_NU = 0.5  # with fewer degrees of freedom, ties could make the likelihood unbounded
_FACTORS = 64  # that share one logarithm: their product overflows only beside a wild row


@leaf
def log_density_of_nu(distances: Floats, size: int, nu: float, prior: CovariancePrior) -> float:
    """Of log ν, up to terms without ν, given the rows' squared Mahalanobis distances."""
    logs = 0.0
    for start in range(0, len(distances), _FACTORS):
        some = distances[start : start + _FACTORS]
        product = 1.0
        for i in range(len(some)):
            product *= 1.0 + some[i] / nu
        if product < math.inf:
            logs += math.log(product)
        else:
            for i in range(len(some)):
                logs += math.log(1.0 + some[i] / nu)
    half = 0.5 * (nu + size)
    constant = math.lgamma(half) - math.lgamma(0.5 * nu) - 0.5 * size * math.log(nu)
    likelihood = len(distances) * constant - half * logs
    return likelihood + prior.nu_shape * math.log(nu) - prior.nu_rate * nu


@leaf
def unpack_whitener(point: Floats, whitener: Floats) -> None:
    size = len(whitener)
    place = len(point) - 1 - size * (size + 1) // 2
    for j in range(size):
        for k in range(j + 1):
            whitener[j, k] = point[place]
            place += 1


@kernel
def log_density(
    rows: StackedRows,
    terms: StackedTerms,
    prior: CovariancePrior,
    point: Floats,
    whitener: Floats,
    work: Floats,
) -> float:
    """Up to a constant, for a model with no variance components.

    It leaves F in `whitener`, and in `work`, which is (m + 2, n), the residuals and the distances.
    """
    size, count = rows.responses.shape
    dense = len(rows.dense)
    nu = math.exp(point[-1])
    if prior.nu_shape > 0.0 and nu < LOWEST_NU:
        return -math.inf
    unpack_whitener(point, whitener)
    total = 0.0
    for j in range(size):
        if whitener[j, j] <= 0.0:
            return -math.inf
        total += (count + prior.df - size + j) * math.log(whitener[j, j])
        for k in range(j + 1):
            total -= 0.5 * whitener[j, k] * dot(prior.scale[k], whitener[j])
    for a in range(dense):
        total += point[a] * (terms.linear[a] - 0.5 * dot(terms.precision[a], point))
    residuals, distances = work[:size], work[size]
    find_residuals(rows, terms.equations, point, residuals)
    for start in range(0, count, BLOCK):
        find_distances(residuals, start, whitener, None, work[-1], distances[start : start + BLOCK])
    return total + log_density_of_nu(distances, size, nu, prior)
