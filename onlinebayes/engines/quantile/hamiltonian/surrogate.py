"""The quadratic that stands in for the log likelihood, in proposing moves."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.target import QuantilePrior, QuantileTarget, penalties
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import COUNT, START, WIDTH
from onlinebayes.numerics.jit import leaf, subroutine
from onlinebayes.numerics.linalg import dot
from onlinebayes.numerics.variance_moves import SpanLikelihood


class Surrogate(NamedTuple):
    """The log likelihood, roughly, at a move δ from the centre: pull'δ − δ' information δ / 2."""

    information: Floats
    pull: Floats
    axes: Floats  # in a penalised block's rows: where its stretched `information` is diagonal
    strengths: Floats  # along each axis, the information shared with each effect of its level


def surrogate_of(target: QuantileTarget, approximation: Approximation) -> Surrogate:
    """The quadratic that, with the prior, peaks at the approximation's mean."""
    prior = target.prior
    mean = approximation.mean
    penalty = penalties(target, approximation.parameters)
    pull = prior.precision @ mean + penalty.times(mean) - prior.linear
    information = approximation.curvature.information
    spans = prior.components.spans
    axes = np.zeros_like(information)
    strengths = np.zeros((len(mean), spans[:, WIDTH].max(initial=1)))
    for start, count, width, _ in spans:
        own = slice(start, start + count * width)
        stretched = information[own, own] * prior.stretches[own] * prior.stretches[own, None]
        if width == 1:
            strengths[own, 0], axes[own, :count] = np.linalg.eigh(stretched)
        else:  # no row has two levels
            by_level = stretched.reshape(width, count, width, count).diagonal(axis1=1, axis2=3)
            strengths[own] = by_level.swapaxes(1, 2).reshape(-1, width)
            axes[own, :count] = np.tile(np.eye(count), (width, 1))
    return Surrogate(information, pull, axes, strengths)


@subroutine
def span_likelihood(
    centre: Floats, surrogate: Surrogate, prior: QuantilePrior, s: int, move: Floats
) -> SpanLikelihood:
    """The surrogate for span s given the rest, along axes on which its levels are independent.

    It has the prior's linear term too, which holds any tilt.
    """
    spans = prior.components.spans
    start, count, width = spans[s, START], spans[s, COUNT], spans[s, WIDTH]
    values = np.zeros(count * width)
    gradient = np.zeros(count * width)
    blocks = np.zeros((count, width, width))
    for j in range(width):
        own_values = values[j * count :]
        own_gradient = gradient[j * count :]
        for g in range(count):
            i = start + j * count + g
            slope = surrogate.pull[i] + prior.linear[i] - dot(surrogate.information[i], move)
            slope *= prior.stretches[i]
            value = (centre[i] + move[i]) / prior.stretches[i]
            for k in range(count):
                own_values[k] += surrogate.axes[i, k] * value
                own_gradient[k] += surrogate.axes[i, k] * slope
            for k in range(width):
                blocks[g, j, k] = surrogate.strengths[i, k]
    return SpanLikelihood(values, gradient, blocks, surrogate.axes[:0], start)


@leaf
def set_span(
    centre: Floats, surrogate: Surrogate, prior: QuantilePrior, s: int, values: Floats, move: Floats
) -> None:
    """Give span s these `values`, which are along the axes of `span_likelihood`."""
    spans = prior.components.spans
    start, count = spans[s, START], spans[s, COUNT]
    for j in range(spans[s, WIDTH]):
        rotated = values[j * count : (j + 1) * count]
        for i in range(start + j * count, start + (j + 1) * count):
            move[i] = dot(rotated, surrogate.axes[i]) * prior.stretches[i] - centre[i]
