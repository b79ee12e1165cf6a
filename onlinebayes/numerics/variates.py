"""Random variates for kernels. Nothing here allocates."""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.jit import leaf
from onlinebayes.numerics.linalg import solve_transposed


@leaf
def truncated_gamma(rng: np.random.Generator, shape: float, lowest: float) -> float:
    """A draw from Gamma(shape, 1), given that it is at least `lowest`."""
    # Up to one sd past the mean, plain draws are accepted often enough.
    while lowest <= shape + math.sqrt(shape):
        value = rng.standard_gamma(shape)
        if value >= lowest:
            return value
    # Further out, propose from an exponential tail.
    slope = max(shape - 1.0, 0.0) / lowest  # of (shape − 1) log x, whose tangent bounds it
    while True:
        excess = rng.standard_exponential() / (1.0 - slope)
        slack = slope * excess - (shape - 1.0) * math.log1p(excess / lowest)
        if not rng.standard_exponential() < slack:
            return lowest + excess


@leaf
def draw_whitener(rng: np.random.Generator, df: float, factor: Floats, out: Floats) -> None:
    """Fill `out` with a lower-triangular F such that F'F ~ Wishart(df, (L L')⁻¹), L = `factor`.

    So (F'F)⁻¹ is an inverse-Wishart covariance with scale matrix L L', and F whitens it.
    """
    size = len(factor)
    for i in range(size):
        for j in range(size):
            out[i, j] = rng.standard_normal() if j < i else 0.0
        out[i, i] = math.sqrt(2.0 * rng.standard_gamma(0.5 * (df - (size - 1 - i))))
        solve_transposed(factor, out[i])


@leaf
def draw_wishart(
    rng: np.random.Generator, df: float, factor: Floats, floors: Floats, out: Floats
) -> None:
    """Fill `out` with the factor C of a draw from Wishart(df, L L'), L = `factor`.

    The draw is conditioned on C_jj² >= `floors[j]`. These pivots are independent, by Bartlett's
    decomposition, so the conditioning is exact and needs no retries.
    """
    size = len(factor)
    for j in range(size):
        pivot = truncated_gamma(rng, 0.5 * (df - j), 0.5 * floors[j] / factor[j, j] ** 2)
        for i in range(size):
            out[i, j] = factor[i, j] * math.sqrt(2.0 * pivot) if i >= j else 0.0
        for k in range(j + 1, size):
            normal = rng.standard_normal()
            for i in range(k, size):
                out[i, j] += factor[i, k] * normal
