"""The sweep of a model with many coefficients: a slice-sampling step along each of its `Lines`.

A joint proposal's errors add up over the coefficients, so with hundreds it is seldom accepted.
Along one line the posterior is nearly the Gaussian that the surrogate predicts, and a step
reads only the rows that the line moves.
"""

import numpy as np

from onlinebayes.engines.quantile.gibbs import draw_scale
from onlinebayes.engines.quantile.slicing.lines import ORDER, Lines
from onlinebayes.engines.quantile.slicing.step import step_along, total_loss
from onlinebayes.engines.quantile.slicing.variance_steps import move_effects, move_parents
from onlinebayes.engines.quantile.target import QuantilePrior
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.components import COUNT, START, WIDTH
from onlinebayes.numerics.jit import kernel, leaf
from onlinebayes.numerics.linalg import copy_vector, dot
from onlinebayes.numerics.variance_moves import take_logs, undo_logs


@kernel
def run_slices(
    rng: np.random.Generator,
    lines: Lines,
    prior: QuantilePrior,
    widths: Floats,
    residuals: Floats,
    position: Floats,
    prior_slopes: Floats,
    travelled: Floats,
    out: Floats,
    any_spans: bool | None,
    correlations: bool | None,
    any_nests: bool | None,
) -> None:
    """Advance `position` and its `residuals` by one sweep for each row of `out`.

    Both are as `LineCoordinates` has them. `widths` are those of the parameters' slices. The last
    three arguments are as in `Needs`. With no spans, a sweep is reversible.

    The unpenalised coefficients stay as they were, as one matrix product moves them sooner. Their
    `prior_slopes` along the directions are kept up, and so is the distance `travelled` along each
    by the end of each sweep.
    """
    spans = prior.components.spans
    parameters = position[lines.fixed.shape[1] + lines.penalised.shape[1] : -1]
    widest = lines.within_levels.shape[1]
    precisions = np.zeros((len(spans), 2, widest, widest))  # each span's, and room to work it out
    reordered = np.empty(len(residuals), np.float32)
    for sweep in range(len(out)):
        position[-1] = _draw_scale(rng, lines, prior, residuals)
        if any_spans is not None:
            take_logs(spans, parameters)
            for s in range(len(spans)):
                order = lines.extents[spans[s, START] - spans[0, START], ORDER]
                _gather(lines.orders, order, residuals, reordered)
                own = reordered if order else residuals
                move_effects(
                    rng, lines, prior, s, widths, own, position, precisions[s], correlations
                )
                _scatter(lines.orders, order, reordered, residuals)
            if any_nests is not None:
                for k in range(len(lines.nests)):
                    move_parents(rng, lines, prior, k, position, precisions, correlations)
            undo_logs(spans, parameters)
        copy_vector(travelled[max(sweep - 1, 0)], travelled[sweep])
        along = prior_slopes, travelled[sweep]
        _move_along_directions(
            rng, lines, spans, precisions, residuals, reordered, position, *along
        )
        position[-1] = _draw_scale(rng, lines, prior, residuals)
        copy_vector(position, out[sweep])


@leaf
def _draw_scale(
    rng: np.random.Generator, lines: Lines, prior: QuantilePrior, residuals: Floats
) -> float:
    loss = 0.0 if prior.fixed_scale else total_loss(residuals, lines.tau) * lines.unit
    return draw_scale(rng, prior, len(residuals), loss)


@leaf
def _move_along_directions(
    rng: np.random.Generator,
    lines: Lines,
    spans: Ints,
    precisions: Floats,
    residuals: Floats,
    reordered: Floats,
    position: Floats,
    prior_slopes: Floats,
    travelled: Floats,
) -> None:
    """Take a step along each line that is no single coefficient."""
    count, n_fixed = lines.fixed.shape
    first_wide = count - len(lines.penalised)
    first_line = lines.penalised.shape[1]
    effects = position[n_fixed:]
    sharpness = lines.unit / position[-1]
    order = 0
    is_backwards = rng.random() < 0.5
    for turn in range(count):
        k = count - 1 - turn if is_backwards else turn
        if lines.extents[first_line + k, ORDER] != order:
            _scatter(lines.orders, order, reordered, residuals)
            order = lines.extents[first_line + k, ORDER]
            _gather(lines.orders, order, residuals, reordered)
        own = reordered if order else residuals
        slope = prior_slopes[k]
        bend = lines.couplings[k, k] / lines.unit**2
        for s in range(len(spans) if k >= first_wide else 0):
            levels, width = spans[s, COUNT], spans[s, WIDTH]
            direction = lines.penalised[k - first_wide][spans[s, START] - n_fixed :]
            values = position[spans[s, START] :]
            for a in range(width):
                part = direction[a * levels : (a + 1) * levels]
                for b in range(width):
                    slope -= precisions[s, 0, a, b] * dot(part, values[b * levels :])
                    bend += precisions[s, 0, a, b] * dot(part, direction[b * levels :])
        step = step_along(rng, lines, first_line + k, own, sharpness, slope, bend)[0]
        travelled[k] += step
        for other in range(count):
            prior_slopes[other] -= step / lines.unit**2 * lines.couplings[k, other]
        for i in range(first_line if k >= first_wide else 0):
            effects[i] += step * lines.penalised[k - first_wide, i]
    _scatter(lines.orders, order, reordered, residuals)


@leaf
def _gather(orders: Ints, order: int, residuals: Floats, reordered: Floats) -> None:
    """Copy the residuals into one of the orders, unless it is the first, in which they are held."""
    for i in range(len(residuals) if order else 0):
        reordered[i] = residuals[orders[order, i]]


@leaf
def _scatter(orders: Ints, order: int, reordered: Floats, residuals: Floats) -> None:
    """Undo `_gather`."""
    for i in range(len(residuals) if order else 0):
        residuals[orders[order, i]] = reordered[i]
