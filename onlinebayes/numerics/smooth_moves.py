"""The MCMC update of a smooth's sd under a Gaussian likelihood, with its curve integrated out.

A smooth's columns are strongly correlated, so a move that only rescales them mixes slowly. This one
factorises their precision at each sd that it tries, and then draws the curve afresh.
"""

import math

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import log_law
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import (
    cholesky,
    dot,
    half_log_determinant,
    solve_lower,
    solve_transposed,
)
from onlinebayes.numerics.variance_moves import SLICE_WIDTH, SpanLikelihood

_MOST_COEFFICIENTS = 200  # with more, the factorisations cost more than the mixing gains
_CORRELATED = 0.25  # the squared correlation of neighbouring columns: groups' have far less
_NARROWEST = 1e-12  # a slice that shrinks this far has met rounding error, or NaN


@leaf
def is_smooth(likelihood: SpanLikelihood) -> bool:
    """Whether this move suits a span with one sd. That depends on neither it nor its values."""
    _, _, blocks, coupling, offset = likelihood
    for j in range(1, len(coupling) if len(coupling) <= _MOST_COEFFICIENTS else 0):
        if coupling[j, offset + j - 1] ** 2 > _CORRELATED * blocks[j, 0, 0] * blocks[j - 1, 0, 0]:
            return True
    return False


@subroutine
def move_smooth(
    rng: np.random.Generator,
    likelihood: SpanLikelihood,
    law: Floats,
    parameters: Floats,
    slices: int,
) -> None:
    """Move the log sd in `parameters` by so many `slices`, and then the span's values, in place."""
    values = likelihood.values
    factor = np.zeros((len(values), len(values)))
    step = np.zeros(len(values))
    new = parameters[0]
    height = _evidence(likelihood, new, factor, step) + log_law(law, new)
    for _ in range(slices):
        old = new
        level = height - rng.standard_exponential()
        lower = -SLICE_WIDTH * rng.random()
        upper = lower + SLICE_WIDTH
        while True:
            if not (level > -math.inf and upper - lower > _NARROWEST):
                return
            new = old + lower + (upper - lower) * rng.random()
            height = _evidence(likelihood, new, factor, step) + log_law(law, new)
            if height > level:
                break
            lower, upper = (new - old, upper) if new < old else (lower, new - old)
    parameters[0] = new
    for j in range(len(values)):
        step[j] += rng.standard_normal()
    solve_transposed(factor, step)
    for j in range(len(values)):
        values[j] += step[j]


@leaf
def _evidence(likelihood: SpanLikelihood, log_sd: float, factor: Floats, step: Floats) -> float:
    """The log density of a log sd, less its prior and up to a constant.

    It leaves the `factor` of the values' conditional precision, and the whitened `step` to their
    conditional mean.
    """
    values, gradient, _, coupling, offset = likelihood
    precision = math.exp(-2.0 * log_sd)
    for j in range(len(values)):
        for k in range(j + 1):
            factor[j, k] = coupling[j, np.uint64(offset + k)]
        factor[j, j] += precision
        step[j] = gradient[j] - precision * values[j]
    if not cholesky(factor):
        return -math.inf
    solve_lower(factor, step)
    total = 0.5 * (dot(step, step) - precision * dot(values, values)) - len(values) * log_sd
    return total - half_log_determinant(factor)
