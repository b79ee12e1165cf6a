"""The Gaussian closest to the posterior, found without sampling.

Under a Gaussian, row i's residual is N(r_i, s_i²), and its expected check loss is smooth in the
mean, with slope Φ(r/s) − (1−τ) and curvature φ(r/s)/s. Newton steps on that loss alternate with
setting each *spread* s_i to what the curvature implies. Spreads start wide and shrink by a bounded
factor, which anneals the loss. Only the O(√n) rows within a few spreads of the fit have curvature.

The result is a function of the rows alone. It shapes the sampler's moves, which are exact whatever
its quality, gives the adjustment its density estimate, and serves forecasts between samplings.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.problem import (
    Problem,
    count_coefficients,
    linear_predictor,
    penalties,
    prior_mode,
    sum_rows,
    take_rows,
)
from onlinebayes.engines.variances.steps import fixed_point_step, scoring_step
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.jit import kernel

_NEAR = 4.5  # spreads within which a row has curvature
_SHRINK, _GROW = 0.25, 2.0  # the most that a spread changes in one step
_THINNING = 8  # a large fit starts from a fit to this fraction of the rows
_MAX_STEPS = 80


class Approximation(NamedTuple):
    mean: Floats
    curvature: Curvature
    parameters: Floats  # of the variance components, as in `curvature`
    scale: float
    residuals: Floats
    spreads: Floats
    roughness: float  # grows with the variance of log(posterior / Gaussian)


def approximate(
    problem: Problem, tolerance: float = 0.05, start: Approximation | None = None
) -> Approximation:
    """Iterate until the spreads change by less than `tolerance`, and the mean as little."""
    if start is None:
        mean, parameters, residuals, spreads = _starting_point(problem)
    else:  # the same rows under another prior
        mean, parameters, residuals = start.mean, start.parameters, start.residuals
        spreads = start.spreads * math.sqrt(problem.prior.fixed_scale / start.scale)
    prior, rows = problem.prior, len(residuals)
    next_parameters = parameters
    for step in range(_MAX_STEPS):
        parameters = next_parameters
        loss, scores, near, densities = smooth_loss(residuals, spreads, problem.tau)
        scale = prior.fixed_scale or (prior.rate + loss) / (prior.shape + rows)
        nearby, penalty = take_rows(problem, near), penalties(problem, parameters)
        curvature = Curvature(nearby, densities / scale, penalty)
        pull = _prior_pull(problem, penalty, mean)
        gradient = sum_rows(problem, scores) / scale + pull
        direction = curvature.solve(gradient)
        mean, residuals = _search_line(
            problem, penalty, mean, direction, gradient, pull, residuals, spreads, loss, scale
        )

        damping = min(1.0, 12.0 / (step + 1.0))  # ends any cycle
        held = spreads[near]
        ratios = np.clip(curvature.spreads(nearby) / held, _SHRINK, _GROW)
        spreads[near] = held * ratios**damping
        shares = densities * held
        change = math.sqrt(shares @ (ratios - 1.0) ** 2 / (shares.sum() + 1e-300))
        if len(parameters):
            steps = _parameter_steps(problem, curvature, penalty, mean, parameters)
            steps = steps.clip(math.log(_SHRINK), -math.log(_SHRINK))
            next_parameters = parameters + damping * steps
            change = max(change, 0.5 * np.abs(np.expm1(steps)).max())
        if change < tolerance and gradient @ direction < tolerance * len(mean):
            break
    roughness = float(densities @ held**3) / scale**2
    return Approximation(mean, curvature, parameters, scale, residuals, spreads, roughness)


def _starting_point(problem: Problem) -> tuple[Floats, Floats, Floats, Floats]:
    """Mean, parameters, residuals and spreads: from a subsample's fit, or from least squares."""
    rows, dense = problem.design.shape
    if rows >= _THINNING * max(400, 30 * dense) and not len(problem.groups.effects):
        offsets = np.random.default_rng(0).integers(_THINNING, size=rows // _THINNING)
        chosen = _THINNING * np.arange(len(offsets)) + offsets
        rough = approximate(take_rows(problem, chosen), tolerance=0.3)
        residuals = problem.response - linear_predictor(problem, rough.mean)
        widest = np.abs(residuals).max() + rough.scale
        spreads = np.minimum(rough.curvature.spreads(problem), widest) / 2
        return rough.mean, rough.parameters, residuals, spreads

    mean, errors = least_squares(problem)
    spread = 0.7 * (np.abs(errors).sum() + problem.prior.rate) / rows
    return mean, prior_mode(problem), errors, np.full(rows, spread)


def least_squares(problem: Problem) -> tuple[Floats, Floats]:
    """Coefficients and residuals under normal errors as wide as the response, and the prior."""
    zero = np.zeros(count_coefficients(problem))
    penalty = penalties(problem, prior_mode(problem))
    weight = 1.0 / (problem.response.var() + problem.prior.rate**2)
    gradient = weight * sum_rows(problem, problem.response) + _prior_pull(problem, penalty, zero)
    mean = Curvature(problem, np.full(len(problem.response), weight), penalty).solve(gradient)
    return mean, problem.response - linear_predictor(problem, mean)


def _prior_pull(problem: Problem, penalty: BlockDiagonal, mean: Floats) -> Floats:
    """The gradient of the log prior."""
    prior, pull = problem.prior, -penalty.times(mean)
    pull[: len(prior.linear)] += prior.linear - prior.precision @ mean[: len(prior.linear)]
    return pull


def _search_line(
    problem: Problem,
    penalty: BlockDiagonal,
    mean: Floats,
    direction: Floats,
    gradient: Floats,
    pull: Floats,
    residuals: Floats,
    spreads: Floats,
    loss: float,
    scale: float,
) -> tuple[Floats, Floats]:
    """The mean and residuals after a step short enough to lower the objective."""
    shift, dense = linear_predictor(problem, direction), direction[: problem.design.shape[1]]
    bend = float(dense @ problem.prior.precision @ dense + direction @ penalty.times(direction))
    promise, slope, length = float(gradient @ direction), float(pull @ direction), 1.0
    for _ in range(40):
        moved = residuals - length * shift
        gain = (loss - smooth_loss(moved, spreads, problem.tau)[0]) / scale
        gain += length * slope - 0.5 * length**2 * bend
        if gain >= 0.2 * length * promise - 1e-3:
            return mean + length * direction, moved
        length *= max(0.1, 0.5 * length * promise / (length * promise - gain))
    return mean, residuals


def _parameter_steps(
    problem: Problem, curvature: Curvature, penalty: BlockDiagonal, mean: Floats, parameters: Floats
) -> Floats:
    """A step towards the mode of each variance component's parameters."""
    steps, precisions = np.empty_like(parameters), penalty.diagonal()
    shrinkage, squares = curvature.variances() * precisions, mean**2 * precisions
    for each in problem.components:
        own, coefficients = parameters[each.parameters], each.coefficients
        if each.correlated:
            means = mean[coefficients].reshape(each.width, -1).T
            covariances = curvature.level_covariances(each.count, each.width)
            steps[each.parameters] = scoring_step(each, own, means, covariances)[0]
        else:
            steps[each.parameters] = fixed_point_step(
                each, own, squares[coefficients], shrinkage[coefficients]
            )
    return steps


@kernel
def smooth_loss(
    residuals: Floats, spreads: Floats, tau: float
) -> tuple[float, Floats, Ints, Floats]:
    """Σ E ρ(r + s z) for normal z, each row's slope, the near rows, and their curvatures."""
    rows = len(residuals)
    scores, near, densities = np.empty(rows), np.empty(rows, np.int64), np.empty(rows)
    loss, count = 0.0, 0
    for i in range(rows):
        scores[i] = tau - (residuals[i] < 0.0)
        loss += residuals[i] * scores[i]
    for i in range(rows):
        near[count] = i
        count += abs(residuals[i]) < _NEAR * spreads[i]
    for k in range(count):
        residual, spread = residuals[near[k]], spreads[near[k]]
        distance = abs(residual) / spread
        height = math.exp(-0.5 * distance * distance) / math.sqrt(2.0 * math.pi)
        tail = 0.5 * math.erfc(distance / math.sqrt(2.0))
        loss += spread * (height - distance * tail)
        scores[near[k]] += tail if residual < 0.0 else -tail
        densities[k] = height / spread
    return loss, scores, near[:count], densities[:count]
