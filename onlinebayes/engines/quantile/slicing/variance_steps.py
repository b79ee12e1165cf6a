"""The steps of a smooth or a group term: its coefficients one by one, and then its parameters.

A parameter takes the coefficients with it, in step as in `variance_moves`. The surrogate only says
which way they go. The slice is judged on the exact loss, since over thousands of levels the
surrogate's small errors add up to several of the parameter's sds.
"""

import math

import numpy as np

from onlinebayes.engines.quantile.slicing.lines import LENGTH, ROW, Lines
from onlinebayes.engines.quantile.slicing.step import crossed, extent, shift, slopes, step_along
from onlinebayes.engines.quantile.target import QuantilePrior
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.components import (
    COUNT,
    FIRST,
    START,
    WIDTH,
    level_precision,
    log_law,
    parameter_range,
)
from onlinebayes.numerics.jit import inline, leaf, subroutine
from onlinebayes.numerics.linalg import copy_vector, dot
from onlinebayes.numerics.variance_moves import (
    SLICE_WIDTH,
    SpanLikelihood,
    follow_span,
    span_evidence,
    start_span,
)

_NARROWEST = 1e-9  # a slice that shrinks this far has met rounding error


@subroutine
def move_effects(
    rng: np.random.Generator,
    lines: Lines,
    prior: QuantilePrior,
    s: int,
    widths: Floats,
    residuals: Floats,
    position: Floats,
    precision: Floats,
    correlations: bool | None,
) -> None:
    """Move each coefficient of span s, and then its parameters. Leaves its prior's `precision`."""
    spans, laws = prior.components
    start, count, width = spans[s, START], spans[s, COUNT], spans[s, WIDTH]
    parameters = position[lines.fixed.shape[1] + lines.penalised.shape[1] : -1]
    values = position[start : start + count * width]
    first_line = start - spans[0, START]
    sharpness = lines.unit / position[-1]
    level_precision(parameters, spans[s, FIRST], width, precision)

    gradient = np.empty(count * width)
    blocks = np.empty((count, width, width))
    for j in range(width):
        for g in lines.by_size[first_line : first_line + count]:
            line = first_line + j * count + g
            slope = _prior_slope(precision, values, count, width, j, g)
            step, pull = step_along(
                rng, lines, line, residuals, sharpness, slope, precision[0, j, j]
            )
            values[j * count + g] += step
            gradient[j * count + g] = pull
            for k in range(width):
                blocks[g, j, k] = lines.within_levels[line, k] / (lines.unit * position[-1])
            for k in range(j + 1):
                gradient[k * count + g] -= blocks[g, j, k] * step

    first, last = parameter_range(spans, s)
    likelihood = SpanLikelihood(values, gradient, blocks, np.empty((0, 0)), 0)
    own = parameters[first:last]
    _move_parameters(
        rng,
        lines,
        first_line,
        likelihood,
        laws[first:],
        own,
        widths[first:],
        residuals,
        sharpness,
        correlations,
    )
    level_precision(parameters, first, width, precision)


@subroutine
def move_parents(
    rng: np.random.Generator,
    lines: Lines,
    prior: QuantilePrior,
    nest: int,
    position: Floats,
    precisions: Floats,
    correlations: bool | None,
) -> None:
    """Move a parent span and its sd, with its children's effects making up for it in every row.

    The children's prior is then the parents' whole likelihood, and it is Gaussian.
    """
    spans, laws = prior.components
    parent, child, j = lines.nests[nest, 0], lines.nests[nest, 1], lines.nests[nest, 2]
    parents = lines.parents[nest]
    parameters = position[lines.fixed.shape[1] + lines.penalised.shape[1] : -1]
    values = position[spans[parent, START] :][: spans[parent, COUNT]]
    children = position[spans[child, START] :]
    count, width = spans[child, COUNT], spans[child, WIDTH]
    child_tilts = lines.tilts[spans[child, START] - spans[0, START] + j * count :]
    gradient = lines.tilts[spans[parent, START] - spans[0, START] :][: len(values)].copy()
    blocks = np.zeros((len(values), 1, 1))
    for g in range(count):
        slope = _prior_slope(precisions[child], children, count, width, j, g)
        gradient[parents[g]] -= slope + child_tilts[g]
        blocks[parents[g], 0, 0] += precisions[child, 0, j, j]

    first, last = parameter_range(spans, parent)
    moved = values.copy()
    for h in range(len(values)):
        variance = 1.0 / (blocks[h, 0, 0] + precisions[parent, 0, 0, 0])
        step = (gradient[h] - precisions[parent, 0, 0, 0] * values[h]) * variance
        step += math.sqrt(variance) * rng.standard_normal()
        moved[h] += step
        gradient[h] -= blocks[h, 0, 0] * step
    likelihood = SpanLikelihood(moved, gradient, blocks, np.empty((0, 0)), 0)
    own = parameters[first:last]
    no_rows = np.empty(0, np.float32)
    widths = np.full(1, SLICE_WIDTH)
    _move_parameters(
        rng, lines, 0, likelihood, laws[first:], own, widths, no_rows, 1.0, correlations
    )
    level_precision(parameters, first, 1, precisions[parent])
    for g in range(count):
        children[j * count + g] -= moved[parents[g]] - values[parents[g]]
    copy_vector(moved, values)


@subroutine
def _move_parameters(
    rng: np.random.Generator,
    lines: Lines,
    first_line: int,
    likelihood: SpanLikelihood,
    laws: Floats,
    parameters: Floats,
    widths: Floats,
    residuals: Floats,
    sharpness: float,
    correlations: bool | None,
) -> None:
    """Move a span's own `parameters`, its values and the `residuals`.

    With no residuals, the `likelihood` is exact.
    """
    count, width, _ = likelihood.blocks.shape
    steps = np.zeros(count * width)
    taken = np.zeros(count * width)
    shifts = np.empty(len(residuals), np.float32)
    start = parameters[0]
    work, height = start_span(likelihood, parameters, steps, correlations)
    for k in range(len(parameters)):
        old = parameters[k]
        level = height + log_law(laws[k], old) - rng.standard_exponential()
        lower = -widths[k] * rng.random()
        upper = lower + widths[k]
        while upper - lower > _NARROWEST:
            step = lower + (upper - lower) * rng.random()
            parameters[k] = old + step
            tried = span_evidence(likelihood, start, parameters, work, steps, correlations)
            follow_span(likelihood, start, parameters, work, steps, correlations)
            if len(residuals):
                tried += _excess(lines, first_line, likelihood, steps, residuals, sharpness, shifts)
            if tried + log_law(laws[k], old + step) > level:
                height = tried
                copy_vector(steps, taken)
                break
            parameters[k] = old
            lower = step if step < 0.0 else lower
            upper = upper if step < 0.0 else step
    for i in range(len(taken)):
        likelihood.values[i] += taken[i]
    if len(residuals):
        _shift_rows(lines, first_line, count, taken, residuals)


@leaf
def _excess(
    lines: Lines,
    first_line: int,
    likelihood: SpanLikelihood,
    steps: Floats,
    residuals: Floats,
    sharpness: float,
    shifts: Floats,
) -> float:
    """What these `steps` of a span add to the exact log likelihood, beyond the surrogate's."""
    count, width, _ = likelihood.blocks.shape
    first = lines.extents[first_line, ROW]
    last = lines.extents[first_line + count - 1]
    moved = shifts[first : last[ROW] + last[LENGTH]]
    for i in range(len(moved)):
        moved[i] = 0.0
    _shift_rows(lines, first_line, count, steps, shifts)
    score = slopes(moved, residuals[first:], moved, lines.tau)[0]
    gain = -sharpness * (score + crossed(moved, residuals[first:], -1.0))
    for j in range(width):
        own = steps[j * count : (j + 1) * count]
        gain += dot(own, lines.tilts[first_line + j * count :])
        gain -= dot(own, likelihood.gradient[j * count :])
        for k in range(width):
            other = steps[k * count :]
            for g in range(count):
                gain += 0.5 * own[g] * likelihood.blocks[g, j, k] * other[g]
    return gain


@leaf
def _shift_rows(
    lines: Lines, first_line: int, count: int, steps: Floats, residuals: Floats
) -> None:
    """By the `steps` of a span with `count` levels."""
    for first in range(0, len(steps), count):
        for g in lines.by_size[first_line : first_line + count]:
            entries, rows = extent(lines, first_line + first + g, residuals)
            shift(entries, rows, steps[first + g] / lines.unit)


@inline
def _prior_slope(
    precision: Floats, values: Floats, count: int, width: int, j: int, g: int
) -> float:
    """Of a span's log prior, in effect j of level g."""
    slope = 0.0
    for k in range(width):
        slope -= precision[0, j, k] * values[k * count + g]
    return slope
