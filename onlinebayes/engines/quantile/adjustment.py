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
from onlinebayes.engines.quantile.problem import (
    Problem,
    check_loss,
    penalties,
    take_rows,
    with_scale,
)
from onlinebayes.engines.quantile.products import group_gram, weighted_gram
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.elimination import factorise

# Both were chosen by simulation, for coverage near 95% over a range of error laws and designs.
_WIDENING = 0.76
_FREEDOM = 2.5  # t degrees of freedom for each √(rows on the thin side of the quantile)

_CHUNK = 4096


class Survey(NamedTuple):
    """How the rows were sampled. The default is independently, with equal probabilities."""

    weights: Floats | None = None  # with mean one
    clusters: Ints | None = None  # numbered from zero, with no gaps


def adjust(
    problems: Sequence[Problem],
    fits: Sequence[Approximation],
    survey: Survey,
    draws: Floats,
) -> Floats:
    """Map draws of the coefficients, `(draws, quantiles, coefficients)`, about their mean."""
    dense, mean = problems[0].design.shape[1], draws.mean(axis=0)
    breads = list(map(_bread, problems, fits))
    meat = factorise(_meat(problems, fits, breads, survey))[0]
    noise = [fit.curvature.whiten(draws[:, k] - mean[k]) for k, fit in enumerate(fits)]
    gradients = np.hstack([part[:, :dense] for part in noise]) @ meat.T
    adjusted = np.empty_like(draws)
    for k, (problem, fit, bread) in enumerate(zip(problems, fits, breads, strict=True)):
        noise[k][:, :dense] = gradients[:, k * dense : (k + 1) * dense] @ bread.root.T
        if len(problem.groups.effects):
            own = _group_meat(problem, fit).factors()[0].times(noise[k][:, dense:])
            noise[k][:, dense:] = bread.group_root.times(own)
        adjusted[:, k] = mean[k] + bread.colour(noise[k])
    return adjusted


def _bread(problem: Problem, fit: Approximation) -> Curvature:
    """The curvature again, from better estimates of the densities."""
    scale, penalty = fit.scale, penalties(problem, fit.parameters)
    usual = check_loss(fit.residuals, problem.tau) / len(fit.residuals)
    if problem.prior.fixed_scale and scale < 0.5 * usual:  # too few rows would be in the kernel
        fit = approximate(with_scale(problem, usual))
    rows, densities = densities_at(problem, fit)
    return Curvature(take_rows(problem, rows), densities / scale, penalty)


def densities_at(problem: Problem, fit: Approximation) -> tuple[Ints, Floats]:
    """The rows near the fit, and for each a kernel estimate of its density there.

    The posterior's own spreads are a bandwidth of order n^(−1/2), which is noisy. It is widened
    towards n^(−1/3), the best order for intervals (Hall and Sheather, 1988), but not for a row
    whose large spread shows that few others bear on it.
    """
    tau, normal = problem.tau, NormalDist()
    overconfidence = tau * (1.0 - tau) / normal.pdf(normal.inv_cdf(tau)) ** 2  # for normal errors
    factor = min(_WIDENING * overconfidence**0.5, 3.0)
    widest = max(1.0, factor * (len(fit.residuals) * tau * (1.0 - tau) / len(fit.mean)) ** (1 / 6))
    rows = smooth_loss(fit.residuals, widest * fit.spreads, tau)[2]
    spreads = fit.curvature.spreads(take_rows(problem, rows))
    spreads *= np.clip(factor * np.cbrt(1.5 * fit.scale / (spreads + 1e-300)), 1.0, widest)
    near, densities = smooth_loss(fit.residuals[rows], spreads, tau)[2:]
    return rows[near], densities


def _meat(
    problems: Sequence[Problem],
    fits: Sequence[Approximation],
    breads: Sequence[Curvature],
    survey: Survey,
) -> Floats:
    """J for the dense coefficients of every quantile, with the group effects eliminated."""
    taus, dense = np.array([problem.tau for problem in problems]), problems[0].design.shape[1]
    designs = [
        bread.within_groups(problem) for bread, problem in zip(breads, problems, strict=True)
    ]
    if survey.weights is None and survey.clusters is None:
        meat = _exchangeable_scores(designs, taus)
    else:
        meat = _observed_scores(designs, taus, fits, survey.clusters)
    scales = np.array([fit.scale for fit in fits], float)
    units: Floats = np.repeat(_t_multipliers(taus, len(designs[0]), survey) / scales, dense)
    meat = meat * units * units[:, None]
    for k, (problem, fit, bread) in enumerate(zip(problems, fits, breads, strict=True)):
        dense_penalty, group_penalty = penalties(problem, fit.parameters).split(dense)
        part = slice(k * dense, (k + 1) * dense)
        meat[part, part] += dense_penalty.added_to(problem.prior.precision)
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
    designs: Sequence[Floats], taus: Floats, fits: Sequence[Approximation], clusters: Ints | None
) -> Floats:
    """The same from the residuals' signs, which may depend on the weights and on one another.

    A row close to the fit has an uncertain sign: it adds its expected score, and its variance.
    """
    scores = np.array(
        [smooth_loss(f.residuals, f.spreads, t)[1] for f, t in zip(fits, taus, strict=True)]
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


def _t_multipliers(taus: Floats, rows: float, survey: Survey) -> Floats:
    """Student's 97.5% point over the normal's, for the noise in the sandwich itself."""
    from scipy.special import ndtri, stdtrit

    if survey.weights is not None:
        rows = rows**2 / float(survey.weights @ survey.weights)
    noise = 1.0 / np.maximum(_FREEDOM * np.sqrt(rows * np.minimum(taus, 1.0 - taus)), 2.0)
    if survey.clusters is not None:
        noise += 1.0 / survey.clusters.max()
    return stdtrit(1.0 / noise, 0.975) / ndtri(0.975)


def _group_meat(problem: Problem, fit: Approximation) -> BlockDiagonal:
    """J for each level's sparse effects, given the dense coefficients."""
    penalty = penalties(problem, fit.parameters).split(problem.design.shape[1])[1]
    variances = np.full(len(fit.residuals), problem.tau * (1.0 - problem.tau) / fit.scale**2)
    return group_gram(problem.groups, variances, penalty.blocks.shape[1]).plus(penalty)
