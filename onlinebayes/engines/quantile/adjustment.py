"""Honest intervals: a linear map that gives the draws the estimator's sampling covariance.

The likelihood is only a working one, so its posterior covariance Q⁻¹ is not the estimator's. After
Yang, Wang and He (2016) that is the sandwich B⁻¹ J B⁻¹, where B is the curvature of the log
posterior and J the covariance of its gradient, the prior's precision included. J is taken over all
quantiles at once, so the map also couples their draws.

The map is built from the approximations and not from the draws, so it adds no Monte Carlo error.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, approximate, smooth_loss
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.products import group_gram, weighted_gram
from onlinebayes.engines.quantile.target import (
    QuantileTarget,
    check_loss,
    penalties,
    take_rows,
    with_scale,
)
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.elimination import factorise

# Both were chosen by simulation, for coverage near 95% over a range of error laws and designs.
_WIDENING = 0.76
_FREEDOM = 2.5  # t degrees of freedom for each √(rows on the thin side of the quantile)

_CHUNK = 4096  # rows at a time, so that the designs are never all copied
_MOST_WIDENING = 3.0  # at an extreme quantile, a wider kernel would reach into the bulk
_RESIDUAL_SIZE = 1.5  # in scales: the spread at which a bandwidth needs no more widening


class SamplingDesign(NamedTuple):
    """How the rows were sampled. The default is independently, with equal probabilities."""

    weights: Floats | None = None  # with mean one
    clusters: Ints | None = None  # numbered from zero, with no gaps


def adjust(
    targets: Sequence[QuantileTarget],
    approximations: Sequence[Approximation],
    survey: SamplingDesign,
    draws: Floats,
) -> Floats:
    """Map draws of the coefficients, `(draws, quantiles, coefficients)`, about their mean."""
    dense = targets[0].design.shape[1]
    mean = draws.mean(axis=0)
    breads = list(map(_bread, targets, approximations))
    meat = factorise(_meat(targets, approximations, breads, survey))[0]
    noise = [
        approximation.curvature.whiten(draws[:, k] - mean[k])
        for k, approximation in enumerate(approximations)
    ]
    gradients = np.hstack([part[:, :dense] for part in noise]) @ meat.T
    adjusted = np.empty_like(draws)
    for k, (target, bread) in enumerate(zip(targets, breads, strict=True)):
        noise[k][:, :dense] = gradients[:, k * dense : (k + 1) * dense] @ bread.root.T
        if len(target.groups.effects):
            own = _group_meat(target, approximations[k]).factors()[0].times(noise[k][:, dense:])
            noise[k][:, dense:] = bread.group_root.times(own)
        adjusted[:, k] = mean[k] + bread.colour(noise[k])
    return adjusted


def _bread(target: QuantileTarget, approximation: Approximation) -> Curvature:
    """The curvature again, from better estimates of the densities."""
    scale = approximation.scale
    penalty = penalties(target, approximation.parameters)
    usual = check_loss(approximation.residuals, target.tau) / len(approximation.residuals)
    if target.prior.fixed_scale and scale < 0.5 * usual:  # too few rows would be in the kernel
        approximation = approximate(with_scale(target, usual))
    rows, densities = densities_at(target, approximation)
    return Curvature(take_rows(target, rows), densities / scale, penalty)


def densities_at(target: QuantileTarget, approximation: Approximation) -> tuple[Ints, Floats]:
    """The rows near the fit, and for each a kernel estimate of its density there.

    The posterior's own spreads are a bandwidth of order n^(−1/2), which is noisy. It is widened
    towards n^(−1/3), the best order for intervals (Hall and Sheather, 1988), but not for a row
    whose large spread shows that few others bear on it.
    """
    tau = target.tau
    normal = NormalDist()
    overconfidence = tau * (1.0 - tau) / normal.pdf(normal.inv_cdf(tau)) ** 2  # for normal errors
    factor = min(_WIDENING * overconfidence**0.5, _MOST_WIDENING)
    information = len(approximation.residuals) * tau * (1.0 - tau) / len(approximation.mean)
    widest = max(1.0, factor * information ** (1 / 6))
    rows = smooth_loss(approximation.residuals, widest * approximation.spreads, tau)[2]
    spreads = approximation.curvature.spreads(take_rows(target, rows))
    widening = factor * np.cbrt(_RESIDUAL_SIZE * approximation.scale / (spreads + 1e-300))
    spreads *= np.clip(widening, 1.0, widest)
    near, densities = smooth_loss(approximation.residuals[rows], spreads, tau)[2:]
    return rows[near], densities


def _meat(
    targets: Sequence[QuantileTarget],
    approximations: Sequence[Approximation],
    breads: Sequence[Curvature],
    survey: SamplingDesign,
) -> Floats:
    """J for the dense coefficients of every quantile, with the group effects eliminated."""
    taus = np.array([target.tau for target in targets])
    dense = targets[0].design.shape[1]
    designs = [bread.within_groups(target) for bread, target in zip(breads, targets, strict=True)]
    if survey.weights is None and survey.clusters is None:
        meat = _exchangeable_scores(designs, taus)
    else:
        meat = _observed_scores(designs, taus, approximations, survey.clusters)
    scales = np.array([approximation.scale for approximation in approximations], float)
    units: Floats = np.repeat(_t_multipliers(taus, len(designs[0]), survey) / scales, dense)
    meat = meat * units * units[:, None]
    for k, (target, bread) in enumerate(zip(targets, breads, strict=True)):
        dense_penalty, group_penalty = penalties(target, approximations[k].parameters).split(dense)
        part = slice(k * dense, (k + 1) * dense)
        meat[part, part] += dense_penalty.added_to(target.prior.precision)
        meat[part, part] += group_penalty.times(bread.coupling.T) @ bread.coupling
    return meat


def _exchangeable_scores(designs: Sequence[Floats], taus: Floats) -> Floats:
    """Covariance of Σ (τ − 1[r < 0]) x when each row lies below its quantile with chance τ."""
    bridge = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    if all(design is designs[0] for design in designs):
        return np.kron(bridge, designs[0].T @ designs[0])
    gram = _joint_gram(designs, np.ones((len(taus), len(designs[0]))))
    return gram * np.kron(bridge, np.ones((designs[0].shape[1],) * 2))


def _observed_scores(
    designs: Sequence[Floats],
    taus: Floats,
    approximations: Sequence[Approximation],
    clusters: Ints | None,
) -> Floats:
    """The same from the residuals' signs, which may depend on the weights and on one another.

    A row close to the fit has an uncertain sign: it adds its expected score, and its variance.
    """
    scores = np.array(
        [
            smooth_loss(f.residuals, f.spreads, t)[1]
            for f, t in zip(approximations, taus, strict=True)
        ]
    )
    if clusters is None:
        meat = _joint_gram(designs, scores)
    else:
        pairs = zip(designs, scores, strict=True)
        totals = np.array([np.bincount(clusters, s * x) for design, s in pairs for x in design.T])
        meat = totals @ totals.T * (totals.shape[1] / (totals.shape[1] - 1))
    dense = designs[0].shape[1]
    for k, (design, below) in enumerate(zip(designs, taus[:, None] - scores, strict=True)):
        part = slice(k * dense, (k + 1) * dense)
        meat[part, part] += weighted_gram(design, np.abs(below * (1.0 - below)))
    return meat


def _joint_gram(designs: Sequence[Floats], multipliers: Floats) -> Floats:
    """The Gram matrix of the designs side by side, each with its rows multiplied."""
    gram = np.zeros((len(designs) * designs[0].shape[1],) * 2)
    for start in range(0, len(designs[0]), _CHUNK):
        rows = slice(start, start + _CHUNK)
        part = np.hstack(
            [x[rows] * m[rows, None] for x, m in zip(designs, multipliers, strict=True)]
        )
        gram += part.T @ part
    return gram


def _t_multipliers(taus: Floats, rows: float, survey: SamplingDesign) -> Floats:
    """Student's 97.5% point over the normal's, for the noise in the sandwich itself."""
    from scipy.special import ndtri, stdtrit

    if survey.weights is not None:
        rows = rows**2 / float(survey.weights @ survey.weights)
    noise = 1.0 / np.maximum(_FREEDOM * np.sqrt(rows * np.minimum(taus, 1.0 - taus)), 2.0)
    if survey.clusters is not None:
        noise += 1.0 / survey.clusters.max()
    return stdtrit(1.0 / noise, 0.975) / ndtri(0.975)


def _group_meat(target: QuantileTarget, approximation: Approximation) -> BlockDiagonal:
    """J for each level's sparse effects, given the dense coefficients."""
    penalty = penalties(target, approximation.parameters).split(target.design.shape[1])[1]
    variances = np.full(
        len(approximation.residuals), target.tau * (1.0 - target.tau) / approximation.scale**2
    )
    return group_gram(target.groups, variances, penalty.blocks.shape[1]).plus(penalty)
