"""The bread of the sandwich: the loss's curvature, from each row's density at its quantile."""

from statistics import NormalDist

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, approximate
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.densities import kernel_densities, pooled_density, pooled_share
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.target import (
    check_loss,
    count_rows,
    is_large_and_linear,
    linear_predictor,
    penalties,
    take_rows,
    with_scale,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal

_LEAST_STEP = 1e-4  # in normal scores: a shorter secant would be lost in rounding


def bread_of(fit: QuantileFit, pools: bool) -> Curvature:
    """Without `pools`, densities come from the kernel alone."""
    target, estimate = fit.estimate
    penalty = penalties(target, estimate.parameters)
    sampled = fit.approximation
    usual = check_loss(sampled.residuals, target.tau) / count_rows(fit.target)
    if fit.target.prior.fixed_scale and sampled.scale < 0.5 * usual:  # the kernel would be empty
        sampled = approximate(with_scale(fit.target, usual))
    if fit.plain:
        return _plain_bread(fit, sampled, penalty)

    rows, densities = kernel_densities(target, sampled)
    nearby = take_rows(target, rows)
    curvatures = densities / estimate.scale
    bread = Curvature(nearby, curvatures, penalty)
    leverages = curvatures * bread.spreads(nearby) ** 2
    share = pooled_share(leverages @ leverages / (leverages.sum() + 1e-300))
    if not (pools and share) or (pooled := _pooled_densities(fit)) is None:
        return bread
    shares = np.full(len(pooled), share)
    if is_large_and_linear(target):  # a rare level then needs the pooling, and the others do not
        shares = _own_shares(fit, rows, densities, pooled, pooled, penalty)
    mixed = shares * pooled / estimate.scale
    mixed[rows] += (1.0 - shares[rows]) * curvatures
    return Curvature(target, mixed, penalty)


def _plain_bread(fit: QuantileFit, sampled: Approximation, penalty: BlockDiagonal) -> Curvature:
    """Where the estimate is the plain loss's minimiser, and the chains' fit a far better one.

    The gap between them may exceed a quiet row's scale, so its density is averaged over that gap.
    A few loud rows may hold most of the curvature, so each row has a mix of its own.
    """
    target, estimate = fit.estimate
    assert fit.local is not None
    sampled = sampled._replace(residuals=estimate.residuals * fit.local)
    rows, densities = kernel_densities(fit.target, sampled)
    kernel = np.zeros(len(fit.local))
    kernel[rows] = densities * fit.local[rows]
    if (pooled := _pooled_densities(fit)) is None:
        return Curvature(target, kernel / estimate.scale, penalty)
    pooled *= fit.local
    gaps = linear_predictor(target, estimate.mean - fit.approximation.mean)
    averaged = _averaged_densities(pooled, gaps, target.tau)
    shares = _own_shares(fit, rows, densities, pooled, averaged, penalty)
    return Curvature(target, (kernel + shares * (averaged - kernel)) / estimate.scale, penalty)


def _own_shares(
    fit: QuantileFit,
    rows: Ints,
    densities: Floats,
    pooled: Floats,
    averaged: Floats,
    penalty: BlockDiagonal,
) -> Floats:
    """Each row's share of the pooled estimate, beside the kernel's `densities` for some `rows`.

    It must not follow the row's weight, which may follow its residual.
    """
    target, estimate = fit.estimate
    spreads = Curvature(target, averaged / estimate.scale, penalty).spreads(target)
    weights = np.ones(len(pooled)) if fit.weights is None else fit.weights
    masses = densities * weights[rows] ** 2
    under_kernel = masses.sum() ** 2 / (masses @ masses + 1e-300) / weights.sum()
    leverages = pooled * spreads**2 / (estimate.scale * weights)
    return pooled_share(leverages / (under_kernel + 1e-300))


def _pooled_densities(fit: QuantileFit) -> Floats | None:
    """Of the residuals of the chains' target."""
    scales = fit.scales * fit.multipliers
    weights = np.ones(len(scales)) if fit.weights is None else fit.weights
    errors = fit.errors / scales
    density = pooled_density(errors, weights, fit.target.tau, fit.target.tilt is not None)
    return None if density is None else density / scales


def _averaged_densities(densities: Floats, gaps: Floats, tau: float) -> Floats:
    """Each row's mean density from its quantile to a gap above it, under a normal shape."""
    from scipy.special import ndtr

    normal = NormalDist()
    centre = normal.inv_cdf(tau)
    steps = gaps * densities / normal.pdf(centre)  # in normal scores
    steps[np.abs(steps) < _LEAST_STEP] = _LEAST_STEP
    return densities * (ndtr(centre + steps) - tau) / (steps * normal.pdf(centre))
