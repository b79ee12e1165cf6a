"""The MCMC update of an sd, or of a slope term's covariance, under a Gaussian likelihood.

Each parameter is slice-sampled with the span's coefficients in step: their distances from their
conditional means, in conditional sds, are held fixed. So a coefficient that the data pin down stays
put, one that they do not scales with its sd, and the parameters move as if the coefficients were
integrated out. That takes a likelihood in which the levels are independent. Of coefficients that
are not, only the scaling is kept; see `smooth_moves` for a smooth's.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.arrow import (
    Arrow,
    colour_levels,
    factorise_levels,
    half_log_determinant,
    whiten_levels,
)
from onlinebayes.numerics.components import FIRST, WIDTH, count_parameters, level_precision, log_law
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import dot

SLICE_WIDTH = 5.0  # in log sd: about the spread of a half-Cauchy's logarithm
_FEW_LEVELS = 40  # with no more, a second slice costs less than the mixing that it gains
_CLEAR_SCORE = 8.0  # in sds: a variance that is nearer zero has a long tail in its logarithm,
_WEAK_REPEATS = 4  # along which each slice leaves half the correlation
_NARROWEST = 1e-12  # a slice that shrinks this far has met rounding error, or NaN


class SpanLikelihood(NamedTuple):
    """A span's log likelihood, as a quadratic about its coefficients' present `values`."""

    values: Floats  # by blocks, as is the gradient
    gradient: Floats
    blocks: Floats  # (levels, width, width): the precision within each level, its lower triangle
    coupling: Floats  # for width one, that between levels i < j at [j, offset + i]; or no rows
    offset: int


@subroutine
def move_span(
    rng: np.random.Generator,
    likelihood: SpanLikelihood,
    laws: Floats,
    parameters: Floats,
    correlations: bool | None,
) -> None:
    """Move a span's own `parameters`, which have these `laws`, and its values, in place.

    The move is reversible, so it may serve as a proposal. `correlations` is as in `Needs`.
    """
    count, width, _ = likelihood.blocks.shape
    shift = np.zeros(count * width)
    start = parameters[0]
    work, height = start_span(likelihood, parameters, shift, correlations)
    backwards = width > 1 and rng.random() < 0.5
    for turn in range(len(parameters) + _count_repeats(likelihood)):
        k = len(parameters) - 1 - turn if backwards else turn % len(parameters)
        old = parameters[k]
        level = height + log_law(laws[k], old) - rng.standard_exponential()
        lower = -SLICE_WIDTH * rng.random()
        upper = lower + SLICE_WIDTH
        while True:
            step = lower + (upper - lower) * rng.random()
            parameters[k] = old + step
            height = span_evidence(likelihood, start, parameters, work, shift, correlations)
            if height + log_law(laws[k], old + step) > level or upper - lower < _NARROWEST:
                break
            if step < 0.0:
                lower = step
            else:
                upper = step
    follow_span(likelihood, start, parameters, work, shift, correlations)
    for i in range(len(shift)):
        likelihood.values[i] += shift[i]


@leaf
def _count_repeats(likelihood: SpanLikelihood) -> int:
    """Further slices for a lone sd. It depends on nothing that the move changes."""
    values, gradient, blocks, coupling, _ = likelihood
    if blocks.shape[1] > 1 or len(coupling):
        return 0
    if len(values) <= _FEW_LEVELS:
        return 1
    score = information = 0.0  # for the variance, at zero
    for j in range(len(values)):
        weight = blocks[j, 0, 0]
        score += (gradient[j] + weight * values[j]) ** 2 - weight
        information += 2.0 * weight * weight
    return _WEAK_REPEATS if score < _CLEAR_SCORE * math.sqrt(information) else 0


@subroutine
def start_span(
    likelihood: SpanLikelihood, parameters: Floats, shift: Floats, correlations: bool | None
) -> tuple[Floats, float]:
    """Room for the `work` of a move, and the present parameters' `span_evidence`.

    With several effects it has a block for each level, two spare ones, and the held deviates.
    """
    count, width, _ = likelihood.blocks.shape
    work = np.zeros((2 * count + 2 if width > 1 else 0, width, width))
    height = span_evidence(likelihood, parameters[0], parameters, work, shift, correlations)
    for i in range(len(shift) if width > 1 else 0):
        work[count + 2 + i // width, i % width, 0] = shift[i]
    return work, height


@subroutine
def span_evidence(
    likelihood: SpanLikelihood,
    start: float,
    parameters: Floats,
    work: Floats,
    shift: Floats,
    correlations: bool | None,
) -> float:
    """The log density of some parameters, less their prior. The first of them was `start`."""
    count, width, _ = likelihood.blocks.shape
    if correlations is not None:  # noqa: SIM102  (numba drops only a branch with a plain test)
        if width > 1:
            factor = _levels_of(work, count)
            return _covariance_evidence(likelihood, parameters, factor, work[count:], shift)
    return _sd_evidence(likelihood, start, parameters[0], shift)


@subroutine
def follow_span(
    likelihood: SpanLikelihood,
    start: float,
    parameters: Floats,
    work: Floats,
    shift: Floats,
    correlations: bool | None,
) -> None:
    """shift ← the change in the values, straight after `span_evidence` of the same arguments."""
    count, width, _ = likelihood.blocks.shape
    if width == 1:
        _follow_sd(likelihood, start, parameters[0], shift)
    elif correlations is not None:
        for i in range(len(shift)):
            shift[i] -= work[count + 2 + i // width, i % width, 0]
        colour_levels(_levels_of(work, count), shift)


@subroutine
def _levels_of(work: Floats, count: int) -> Arrow:
    return Arrow(np.zeros((0, 0)), work[:count], np.zeros((count, work.shape[1], 0)))


@leaf
def _sd_evidence(likelihood: SpanLikelihood, start: float, log_sd: float, shift: Floats) -> float:
    """The log density of a log sd that was `start`, less its prior and up to a constant.

    With coupling, it leaves the change in the values in `shift`.
    """
    values, gradient, blocks, coupling, offset = likelihood
    before = math.exp(-2.0 * start)
    variance = math.exp(2.0 * log_sd)
    precision = 1.0 / variance
    twice, product = 0.0, 1.0
    for j in range(len(values)):
        value = values[j]
        weight = max(blocks[j, 0, 0], 0.0)
        if len(coupling):
            shift[j] = (math.sqrt((weight + before) / (weight + precision)) - 1.0) * value
            pull = gradient[j] - 0.5 * blocks[j, 0, 0] * shift[j]
            for i in range(j):
                pull -= coupling[j, np.uint64(offset + i)] * shift[i]
            twice += 2.0 * shift[j] * pull - precision * (value + shift[j]) * (value + shift[j])
        else:
            held = precision * value * (2.0 * gradient[j] + weight * value)
            twice += (gradient[j] * gradient[j] - held) / (weight + precision)
        product *= 1.0 + weight * variance
        if product > 1e100:  # one logarithm serves many levels
            twice -= math.log(product)
            product = 1.0
    return 0.5 * (twice - math.log(product))


@leaf
def _follow_sd(likelihood: SpanLikelihood, start: float, log_sd: float, shift: Floats) -> None:
    """shift ← the change in the values, where `_sd_evidence` has not left it there."""
    values, gradient, blocks, coupling, _ = likelihood
    before = math.exp(-2.0 * start)
    after = math.exp(-2.0 * log_sd)
    for j in range(0 if len(coupling) else len(values)):
        weight = max(blocks[j, 0, 0], 0.0)
        old, new = 1.0 / (weight + before), 1.0 / (weight + after)  # conditional variances
        deviate = (before * values[j] - gradient[j]) * math.sqrt(old)
        shift[j] = (gradient[j] - after * values[j]) * new + deviate * math.sqrt(new)


@leaf
def _covariance_evidence(
    likelihood: SpanLikelihood, parameters: Floats, factor: Arrow, scratch: Floats, to_mean: Floats
) -> float:
    """Like `_sd_evidence`, for several effects.

    It leaves the `factor` of their conditional precision, and the whitened step `to_mean`.
    """
    values, gradient, blocks, _, _ = likelihood
    count, width, _ = blocks.shape
    first = len(parameters) - count_parameters(width)
    total = -count * level_precision(parameters, first, width, scratch)
    for j in range(width):
        for g in range(count):
            pull = 0.0
            for k in range(width):
                pull -= scratch[0, j, k] * values[k * count + g]
                factor.blocks[g, j, k] = blocks[g, j, k] + scratch[0, j, k]
            to_mean[j * count + g] = gradient[j * count + g] + pull
            total += 0.5 * pull * values[j * count + g]
    if not factorise_levels(factor.blocks, factor.border):
        return -math.inf
    whiten_levels(factor, to_mean)
    return total + 0.5 * dot(to_mean, to_mean) - half_log_determinant(factor)


@leaf
def take_logs(spans: Ints, values: Floats) -> None:
    """Chains record sds and not their logarithms. This makes such a record into parameters."""
    for s in range(len(spans)):
        for k in range(spans[s, FIRST], spans[s, FIRST] + spans[s, WIDTH]):
            values[k] = math.log(values[k])


@leaf
def undo_logs(spans: Ints, values: Floats) -> None:
    for s in range(len(spans)):
        for k in range(spans[s, FIRST], spans[s, FIRST] + spans[s, WIDTH]):
            values[k] = math.exp(values[k])
