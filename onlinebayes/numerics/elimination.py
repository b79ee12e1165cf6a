"""The arrow-shaped Gaussian of `arrow`, from Python: levels in a kernel, the core by BLAS.

In *conditional form* a level is [K | V | a]: given the core's unknowns θ, its effects are
N(a − K θ, V).
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.arrow import factorise_levels
from onlinebayes.numerics.jit import kernel

_LEVELS_AT_ONCE = 128  # so that their three passes stay in the cache
_LEAST_LIFT = 1e-14  # of a diagonal: about what rounding takes from it


class Indefinite(FloatingPointError):
    """A precision matrix is not positive definite."""


class Reduced(NamedTuple):
    """A quadratic in θ with the levels integrated out, and those levels in conditional form.

    `levels` has one entry more than there are levels: the prior, for any level without rows.
    """

    precision: Floats
    linear: Floats
    levels: Floats


def reduce(precision: Floats, linear: Floats, levels: Floats, covariance: Floats) -> Reduced:
    """Integrate out effects that are N(0, `covariance`) a priori. No argument is changed.

    `levels` is `(G, d, p + d + 1)`: each level's border, block and linear term, side by side.
    """
    count, effects, width = levels.shape
    size = len(linear)
    conditional = np.empty((count + 1, effects, width))
    if not effects:
        return Reduced(precision, linear, conditional)
    levels = np.ascontiguousarray(levels)
    try:
        prior_precision = np.ascontiguousarray(np.linalg.inv(covariance))
    except np.linalg.LinAlgError:
        raise Indefinite("The groups' covariance is singular.") from None
    if not _condition(levels, prior_precision, conditional):
        raise Indefinite
    conditional[-1] = 0.0
    conditional[-1, :, size:-1] = covariance
    explained = levels.reshape(-1, width)[:, :size].T @ conditional[:-1].reshape(-1, width)
    return Reduced(precision - explained[:, :size], linear - explained[:, -1], conditional)


@kernel
def _condition(levels: Floats, prior: Floats, out: Floats) -> bool:
    """out ← (block + prior)⁻¹ [border | I | linear], for each level."""
    count, effects, width = levels.shape
    size = width - effects - 1
    blocks = np.empty((_LEVELS_AT_ONCE, effects, effects))
    for first in range(0, count, _LEVELS_AT_ONCE):
        rows = out[first : min(first + _LEVELS_AT_ONCE, count)]
        for g in range(len(rows)):
            for j in range(effects):
                for i in range(width):
                    rows[g, j, i] = levels[first + g, j, i]
                for k in range(effects):
                    blocks[g, j, k] = rows[g, j, size + k] + prior[j, k]
                    rows[g, j, size + k] = 1.0 if j == k else 0.0
        if not factorise_levels(blocks, rows):
            return False
        for g in range(len(rows)):
            for j in range(effects - 1, -1, -1):
                for k in range(j + 1, effects):
                    entry = blocks[g, k, j]
                    for i in range(width):
                        rows[g, j, i] -= entry * rows[g, k, i]
                inverse = 1.0 / blocks[g, j, j]
                for i in range(width):
                    rows[g, j, i] *= inverse
    return True


def level_factors(blocks: Floats) -> tuple[Floats, Floats]:
    """The factor L of each of many small precisions `(G, d, d)`, and each L⁻¹."""
    factors = blocks.copy()
    inverses = np.zeros(blocks.shape) + np.eye(blocks.shape[1])
    if blocks.size and not _factorise_levels(factors, inverses):
        raise Indefinite
    return factors, inverses


@kernel
def _factorise_levels(blocks: Floats, border: Floats) -> bool:
    return factorise_levels(blocks, border)


def solve(precision: Floats, linear: Floats) -> tuple[Floats, Floats]:
    """The mean of a dense Gaussian, and an upper-triangular root R of its covariance RR'."""
    root = _factor_and_inverse(precision, _LEAST_LIFT * precision.diagonal())[1].T
    mean = root @ (linear @ root)
    if not np.isfinite(mean).all():
        raise Indefinite
    return mean, root


def factorise(matrix: Floats) -> tuple[Floats, Floats]:
    """L and L⁻¹ with L L' = matrix, its diagonal lifted if rounding has made it singular."""
    lift: Floats | None = None
    share = _LEAST_LIFT
    while True:
        try:
            return _factor_and_inverse(matrix, lift)
        except Indefinite:
            if share > 1.0:
                raise
        lift = share * (np.abs(matrix.diagonal()) + 1e-16 * np.trace(matrix))
        share *= 100.0


def exceeds(matrix: Floats, floor: float) -> bool:
    """Whether every eigenvalue is above `floor`. Finding them would take ten times as long."""
    from scipy.linalg.lapack import dpotrf

    lowered = matrix - floor * np.eye(len(matrix))
    return not len(matrix) or not dpotrf(lowered.T, overwrite_a=True)[1]


def _factor_and_inverse(matrix: Floats, lift: Floats | None) -> tuple[Floats, Floats]:
    """From the lower triangle, with `lift` added to the diagonal. LAPACK sees the transposes."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    matrix = matrix.copy()
    if not len(matrix):
        return matrix, matrix
    if lift is not None:
        matrix.flat[:: len(matrix) + 1] += lift
    upper, failed = dpotrf(matrix.T, overwrite_a=True)
    if failed or not upper.trace() < np.inf:
        raise Indefinite("A precision matrix is not positive definite.")
    return upper.T, dtrtri(upper)[0].T
