"""What a pilot fit settles for smooths and groups: the scale, and where the curves bend."""

from collections.abc import Sequence

import numpy as np

from onlinebayes.engines.quantile.approximation import (
    Approximation,
    Start,
    approximate,
    held_out_residuals,
)
from onlinebayes.engines.quantile.densities import kernel_densities, pooled_density
from onlinebayes.engines.quantile.target import QuantileTarget, penalties
from onlinebayes.engines.quantile.weighting import SamplingDesign
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import factorise, level_factors

_MOST_RAISED = 20.0  # the scale, over the learned one
_NEIGHBOURS = 2.0  # sd, in knots, of the window over which bending is averaged
_LEAST_WEIGHT = 1e-9  # of its prior's: a curve with no rows near it still has an average
_ROUNDS = 4  # more would serve uneven curves better, and even ones worse


def calibrate(
    target: QuantileTarget,
    pilot: Approximation,
    survey: SamplingDesign,
    smooths: int,
    has_small_groups: bool = False,
) -> tuple[QuantileTarget, Approximation]:
    """Fix the scale, and shape the priors of the first `smooths` components."""
    pooled = None
    if has_small_groups:  # the pilot may pass through a row of each, which misleads a kernel
        pooled = pooled_scale(held_out_residuals(pilot, target.tau), survey.weights, target.tau)
    scale = pooled or _matched_scale(target, pilot, survey)
    stretches = _stretches(target, pilot, pilot.scale / scale, smooths)
    target = target._replace(prior=target.prior._replace(fixed_scale=scale, stretches=stretches))
    parameters = pilot.parameters.copy()
    for each in target.components[:smooths]:
        parameters[each.first] -= 0.5 * np.log(np.mean(stretches[each.coefficients] ** 2))
    spreads = pilot.spreads * np.sqrt(scale / pilot.scale)
    return target, approximate(target, start=Start(pilot.mean, parameters, spreads))


def _matched_scale(target: QuantileTarget, pilot: Approximation, survey: SamplingDesign) -> float:
    """The scale at which the likelihood's curvature matches the variance of its gradient.

    The learned scale overstates what the rows know, threefold at τ = 0.1 with normal errors. The
    sandwich mends that for coefficients, but smooths and groups would follow the noise.
    """
    squares = np.ones(len(pilot.residuals)) if survey.weights is None else survey.weights**2
    rows, densities = kernel_densities(target, pilot)
    density = densities @ squares[rows] / (squares / survey.counts).sum()
    matched = target.tau * (1.0 - target.tau) / (density + 1e-300)
    return float(np.clip(matched, pilot.scale, _MOST_RAISED * pilot.scale))


def pooled_scale(errors: Floats, weights: Floats | None, tau: float) -> float | None:
    """The same from weighted `errors` that no fit was drawn towards, if they can tell."""
    weights = np.ones(len(errors)) if weights is None else weights
    density = pooled_density(errors / weights, weights, tau)
    design_effect = float(weights @ weights / weights.sum())
    return density and design_effect * tau * (1.0 - tau) / density


def _stretches(
    target: QuantileTarget, pilot: Approximation, discount: float, smooths: int
) -> Floats:
    """Loosen a smooth's penalty where it bends, and tighten it where it runs straight.

    Its coefficients are local second derivatives. Each one's prior variance is set to the mean
    square of its neighbours, for a few EM rounds on the pilot's Gaussian likelihood times
    `discount`. The result is scaled so that the block's sd still gives the curve's prior size.
    """
    prior = target.prior
    dense = target.design.shape[1]
    penalty = penalties(target, pilot.parameters).split(dense)[0]
    curves = [each.coefficients for each in target.components[:smooths]]
    precision = pilot.curvature.precision
    linear = discount * (precision @ pilot.mean[:dense] - prior.linear) + prior.linear
    unpenalised = discount * pilot.curvature.likelihood + prior.precision
    if not smooths:
        return np.ones(dense)
    prior_precision = penalty.added_to(np.zeros((dense, dense)))
    sizes = pilot.curvature.information.diagonal()
    return stretches_of(unpenalised, linear, prior_precision, sizes, curves)


def stretches_of(
    unpenalised: Floats, linear: Floats, penalty: Floats, sizes: Floats, curves: Sequence[slice]
) -> Floats:
    """From a Gaussian's precision, less its `penalty`, and its linear term, with any leading axes.

    `sizes` are the rows' information on each coefficient.
    """
    penalty = penalty.copy()
    precisions = np.einsum("...ii->...i", penalty)  # a view
    for _ in range(_ROUNDS):
        precision = unpenalised + penalty
        root = (factorise if precision.ndim == 2 else level_factors)(precision)[1]
        squares = (root.mT @ (root @ linear[..., None]))[..., 0] ** 2 + (root**2).sum(axis=-2)
        for curve in curves:
            places = np.arange(curve.stop - curve.start) / _NEIGHBOURS
            window = np.exp(-0.5 * np.subtract.outer(places, places) ** 2)
            precisions[..., curve] = window.sum(axis=1) / (squares[..., curve] @ window)
    stretches = np.ones(linear.shape)
    for curve in curves:
        variances = 1.0 / precisions[..., curve]
        weights = sizes[..., curve] + _LEAST_WEIGHT / variances
        usual = np.average(variances, axis=-1, weights=weights, keepdims=True)
        stretches[..., curve] = np.sqrt(variances / usual)
    return stretches
