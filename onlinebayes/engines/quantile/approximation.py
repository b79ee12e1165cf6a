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
from onlinebayes.engines.quantile.target import (
    QuantileTarget,
    count_coefficients,
    count_rows,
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
_MAX_STEPS = 80  # most fits take about ten
_TOLERANCE = 0.05  # of a spread: finer changes do not show in the sampler's acceptance
_ROUGH_TOLERANCE = 0.3  # for a fit that only starts another
_FEWEST_THINNED, _THINNED_A_COLUMN = 400, 30  # rows, below which such a fit misleads
_FIRST_SPREAD = 0.7  # of least squares' mean absolute residual: most rows then have curvature
_UNDAMPED_STEPS = 12  # later ones shrink as 1/step, which ends any cycle
_MOST_CUTS = 40  # of a step's length, each by a factor of up to ten
_DEEPEST_CUT = 0.1
_SUFFICIENT_GAIN = 0.2  # of what the slope promises: Armijo's condition
_NEGLIGIBLE_GAIN = 1e-3  # in log density


class Approximation(NamedTuple):
    mean: Floats
    curvature: Curvature
    parameters: Floats  # of the variance components, as in `curvature`
    scale: float
    residuals: Floats
    spreads: Floats
    roughness: float  # grows with the variance of log(posterior / Gaussian)


class Start(NamedTuple):
    """A guess at an approximation. Spreads that are too wide cost only a few steps.

    With `final_spreads` only the mean is fitted: the spreads go to those, and the parameters stay.
    """

    mean: Floats
    parameters: Floats
    spreads: Floats
    final_spreads: Floats | None = None


def approximate(
    target: QuantileTarget, tolerance: float = _TOLERANCE, start: Start | None = None
) -> Approximation:
    """Iterate until the spreads change by less than `tolerance`, and the mean as little."""
    if start is None:
        mean, parameters, residuals, spreads = _starting_point(target)
    else:
        mean = start.mean
        parameters = start.parameters
        spreads = start.spreads.copy()
        residuals = target.response - linear_predictor(target, mean)
    final_spreads = start and start.final_spreads
    prior = target.prior
    rows = count_rows(target)
    next_parameters = parameters
    for step in range(_MAX_STEPS):
        parameters = next_parameters
        loss, scores, near, densities = smooth_loss(residuals, spreads, target.tau)
        scale = prior.fixed_scale or (prior.rate + loss) / (prior.shape + rows)
        nearby = take_rows(target, near)
        penalty = penalties(target, parameters)
        curvature = Curvature(nearby, densities / scale, penalty)
        pull = prior_pull(target, penalty, mean)
        if target.tilt is not None:
            pull += target.tilt / scale
        gradient = sum_rows(target, scores) / scale + pull
        direction = curvature.solve(gradient)
        mean, residuals = _search_line(
            target, penalty, mean, direction, gradient, pull, residuals, spreads, loss, scale
        )

        damping = min(1.0, _UNDAMPED_STEPS / (step + 1.0))
        held = spreads[near]
        wanted = curvature.spreads(nearby) if final_spreads is None else final_spreads[near]
        ratios = np.clip(wanted / held, _SHRINK, _GROW)
        spreads[near] = held * ratios**damping
        shares = densities * held
        change = math.sqrt(shares @ (ratios - 1.0) ** 2 / (shares.sum() + 1e-300))
        if len(parameters) and final_spreads is None:
            steps = parameter_steps(target, curvature, penalty, mean, parameters)
            steps = steps.clip(math.log(_SHRINK), -math.log(_SHRINK))
            next_parameters = parameters + damping * steps
            change = max(change, 0.5 * np.abs(np.expm1(steps)).max())
        if change < tolerance and gradient @ direction < tolerance * len(mean):
            break
    roughness = float(densities @ held**3) / scale**2
    return Approximation(mean, curvature, parameters, scale, residuals, spreads, roughness)


def _starting_point(target: QuantileTarget) -> tuple[Floats, Floats, Floats, Floats]:
    """Mean, parameters, residuals and spreads: from a subsample's fit, or from least squares."""
    rows, dense = target.design.shape
    if (
        rows >= _THINNING * max(_FEWEST_THINNED, _THINNED_A_COLUMN * dense)
        and not len(target.groups.effects)
        and target.row_sizes is None
    ):
        offsets = np.random.default_rng(0).integers(_THINNING, size=rows // _THINNING)
        chosen = _THINNING * np.arange(len(offsets)) + offsets
        rough = approximate(take_rows(target, chosen), _ROUGH_TOLERANCE)
        residuals = target.response - linear_predictor(target, rough.mean)
        widest = np.abs(residuals).max() + rough.scale
        spreads = np.minimum(rough.curvature.spreads(target), widest) / 2
        return rough.mean, rough.parameters, residuals, spreads

    mean, errors = least_squares(target)
    spread = _FIRST_SPREAD * (np.abs(errors).sum() + target.prior.rate) / count_rows(target)
    sizes = np.ones(rows) if target.row_sizes is None else target.row_sizes
    return mean, prior_mode(target), errors, spread * sizes


def least_squares(target: QuantileTarget) -> tuple[Floats, Floats]:
    """Coefficients and residuals under normal errors as wide as the response, and the prior."""
    zero = np.zeros(count_coefficients(target))
    penalty = penalties(target, prior_mode(target))
    sizes = np.ones(len(target.response)) if target.row_sizes is None else target.row_sizes
    weights = 1.0 / (sizes * ((target.response / sizes).var() + target.prior.rate**2))
    gradient = sum_rows(target, weights * target.response) + prior_pull(target, penalty, zero)
    mean = Curvature(target, weights, penalty).solve(gradient)
    return mean, target.response - linear_predictor(target, mean)


def prior_pull(target: QuantileTarget, penalty: BlockDiagonal, mean: Floats) -> Floats:
    """The gradient of the log prior."""
    prior = target.prior
    pull = -penalty.times(mean)
    pull[: len(prior.linear)] += prior.linear - prior.precision @ mean[: len(prior.linear)]
    if target.tiers and target.tiers.restrictions:
        pull += target.tiers.restrictions.pull(mean)
    return pull


def _search_line(
    target: QuantileTarget,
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
    shift = linear_predictor(target, direction)
    dense = direction[: target.design.shape[1]]
    bend = float(dense @ target.prior.precision @ dense + direction @ penalty.times(direction))
    if target.tiers and target.tiers.restrictions:
        bend += target.tiers.restrictions.bend(direction)
    predicted = float(gradient @ direction)
    slope = float(pull @ direction)
    length = 1.0
    for _ in range(_MOST_CUTS):
        moved = np.multiply(shift, -length)
        moved += residuals
        gain = (loss - smooth_loss(moved, spreads, target.tau)[0]) / scale
        gain += length * slope - 0.5 * length**2 * bend
        if gain >= _SUFFICIENT_GAIN * length * predicted - _NEGLIGIBLE_GAIN:
            return mean + length * direction, moved
        length *= max(_DEEPEST_CUT, 0.5 * length * predicted / (length * predicted - gain))
    return mean, residuals


def parameter_steps(
    target: QuantileTarget,
    curvature: Curvature,
    penalty: BlockDiagonal,
    mean: Floats,
    parameters: Floats,
) -> Floats:
    """A step towards the mode of each variance component's parameters."""
    steps = np.empty_like(parameters)
    precisions = penalty.diagonal()
    shrinkage = curvature.variances() * precisions
    squares = mean**2 * precisions
    for each in target.components:
        own = parameters[each.parameters]
        coefficients = each.coefficients
        if each.correlated:
            covariances = curvature.level_covariances(each.places)
            steps[each.parameters] = scoring_step(each, own, mean[each.places], covariances)[0]
        else:
            steps[each.parameters] = fixed_point_step(
                each, own, squares[coefficients], shrinkage[coefficients]
            )
    return steps


def held_out_residuals(approximation: Approximation, tau: float) -> Floats:
    """Each row's residual, to first order, had the fit not been drawn towards it."""
    residuals, spreads = approximation.residuals, approximation.spreads
    _, scores, near, _ = smooth_loss(residuals, spreads, tau)
    pulls = scores[near] * spreads[near] ** 2 / approximation.scale
    found = residuals.copy()
    found[near] += pulls
    return found


@kernel
def smooth_loss(
    residuals: Floats, spreads: Floats, tau: float
) -> tuple[float, Floats, Ints, Floats]:
    """Σ E ρ(r + s z) for normal z, each row's slope, the near rows, and their curvatures."""
    rows = len(residuals)
    scores = np.empty(rows)
    near = np.empty(rows, np.int64)
    densities = np.empty(rows)
    loss, count = 0.0, 0
    for i in range(rows):
        scores[i] = tau - (residuals[i] < 0.0)
        loss += residuals[i] * scores[i]
    for i in range(rows):
        near[count] = i
        count += abs(residuals[i]) < _NEAR * spreads[i]
    for k in range(count):
        residual = residuals[near[k]]
        spread = spreads[near[k]]
        distance = abs(residual) / spread
        height = math.exp(-0.5 * distance * distance) / math.sqrt(2.0 * math.pi)
        tail = 0.5 * math.erfc(distance / math.sqrt(2.0))
        loss += spread * (height - distance * tail)
        scores[near[k]] += tail if residual < 0.0 else -tail
        densities[k] = height / spread
    return loss, scores, near[:count], densities[:count]
