"""A Gaussian surrogate for θ given the hyperparameters. It only shapes the moves.

With precision H = LL' and linear term b, the *deviates* L'θ − L⁻¹b are nearly standard normal,
and nearly independent of the hyperparameters. H is an arrow, so the cost is linear in groups.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.engines.exact.target import Target
from onlinebayes.numerics import arrow
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.arrow import Arrow
from onlinebayes.numerics.components import add_precision
from onlinebayes.numerics.jit import leaf

_LIFT = 1e-13  # of the diagonal, so that rounding cannot make collinear columns indefinite


class Quadratic(NamedTuple):
    """H and b, or as a factor, L and L⁻¹b."""

    matrix: Arrow
    linear: Floats

    def blank(self) -> "Quadratic":
        return Quadratic(Arrow(*map(np.zeros_like, self.matrix)), np.zeros_like(self.linear))


class Surrogate(NamedTuple):
    """A log-likelihood quadratic in θ at one dispersion, and the target's prior for θ.

    `share` is the part of the rows' variance that goes as the dispersion's reciprocal.
    """

    likelihood: Quadratic
    dispersion: float
    share: float
    fixed_precision: Floats
    fixed_linear: Floats
    spans: Ints


def quadratic(target: Target, curvatures: Floats, slopes: Floats) -> Quadratic:
    """The sum over rows of slope · η − curvature · η²/2."""
    columns, values, transform = target.columns, target.values, target.transform
    members, groups = target.members, target.n_groups
    n_stored, n_gamma = transform.shape
    slopes = slopes - curvatures * target.offsets
    half = np.zeros((n_stored, n_stored))
    expansion.add_gram(columns, values, curvatures, half)
    linear: list[np.ndarray] = [
        np.bincount(columns.ravel(), (slopes[:, None] * values).ravel(), n_stored) @ transform
    ]
    matrix = Arrow.zeros(n_gamma, groups, len(target.loadings))
    matrix.core[:] = transform.T @ (half + half.T) @ transform
    matrix.core.flat[:: n_gamma + 1] *= 1.0 + _LIFT
    for j, loading in enumerate(target.loadings):
        weighted = curvatures * loading
        cells = members[:, None] * n_stored + columns
        sums = np.bincount(cells.ravel(), (weighted[:, None] * values).ravel(), groups * n_stored)
        matrix.border[:, j] = sums.reshape(groups, n_stored) @ transform
        linear.append(np.bincount(members, slopes * loading, groups))
        for k, other in enumerate(target.loadings):
            matrix.blocks[:, j, k] = np.bincount(members, weighted * other, groups)
    return Quadratic(matrix, np.concatenate(linear))


@leaf
def factorise(surrogate: Surrogate, position: Floats, scratch: Floats, factor: Quadratic) -> float:
    """Fill in L and L⁻¹b at the position's hyperparameters. Returns log |L|, or NaN."""
    source, source_linear = surrogate.likelihood
    matrix, linear = factor
    excess = surrogate.dispersion * math.exp(-position[-1]) - 1.0
    scale = 1.0 / (1.0 + surrogate.share * excess)
    for i in range(len(linear)):
        linear[i] = scale * source_linear[i]
    for i in range(len(matrix.core)):
        for j in range(i + 1):
            matrix.core[i, j] = scale * source.core[i, j]
    groups, effects, n_gamma = matrix.border.shape
    for group in range(groups):
        for j in range(effects):
            for k in range(j + 1):
                matrix.blocks[group, j, k] = scale * source.blocks[group, j, k]
            for i in range(n_gamma):
                matrix.border[group, j, i] = scale * source.border[group, j, i]
    for i in range(len(surrogate.fixed_linear)):
        linear[i] += surrogate.fixed_linear[i]
        for j in range(i + 1):
            matrix.core[i, j] += surrogate.fixed_precision[i, j]
    add_precision(matrix, surrogate.spans, position[len(linear) :], scratch)
    if not arrow.factorise(matrix):
        return math.nan
    arrow.whiten(matrix, linear)
    return arrow.half_log_determinant(matrix)


@leaf
def colour(factor: Quadratic, deviates: Floats, position: Floats) -> None:
    """Set θ from its deviates."""
    for i in range(len(deviates)):
        position[i] = deviates[i] + factor.linear[i]
    arrow.colour(factor.matrix, position)
