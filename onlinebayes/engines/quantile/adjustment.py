"""Honest intervals: a linear map that gives the draws the estimator's sampling covariance.

The likelihood is only a working one, so its posterior covariance Q⁻¹ is not the estimator's. After
Yang, Wang and He (2016) that is the sandwich B⁻¹ J B⁻¹, where B is the curvature of the log
posterior and J the covariance of its gradient, the prior's precision included. J is taken over all
quantiles at once, so the map also couples their draws.

B and J are built from the approximations and not from the draws, so they have no Monte Carlo error.
"""

import math
from collections.abc import Sequence

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation, smooth_loss
from onlinebayes.engines.quantile.bounded.frozen import LiveRows
from onlinebayes.engines.quantile.bread import bread_of
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.products import group_gram, sum_by_group, weighted_gram
from onlinebayes.engines.quantile.sparse_design import Design
from onlinebayes.engines.quantile.target import (
    Groups,
    QuantileTarget,
    is_large_and_linear,
    penalties,
)
from onlinebayes.engines.quantile.tiered.adjustment import adjust_tiers
from onlinebayes.engines.quantile.tiered.meat import ClusterNoise, TierMeat
from onlinebayes.engines.quantile.tilt_variance import TiltVariance
from onlinebayes.engines.quantile.weighting import SamplingDesign
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.elimination import factorise
from onlinebayes.numerics.runs import runs

# Degrees of freedom of a t law, for each √(rows on the thin side). Both were chosen by simulation.
_FREEDOM = 2.5  # for the kernel's densities alone, or for clusters' totals
_POOLED_FREEDOM = 6.0
_VALUES_AT_ONCE = 2**16  # of the groups' draws: these stay in the processor's cache
_DRAWS_A_COEFFICIENT = 10  # with fewer, their own covariance is mostly noise
_CHUNK = 4096  # rows at a time, so that the designs are never all copied


def adjust(
    fits: Sequence[QuantileFit],
    survey: SamplingDesign,
    draws: Floats,
    pools: bool = True,
    gram: Floats | None = None,
) -> None:
    """Map draws of the coefficients, `(draws, quantiles, coefficients)`, in place about their mean.

    Without `pools`, densities come from the kernel alone. `gram` has the cross-products of a
    design that the estimates share, if those are at hand.
    """
    targets, approximations = zip(*(fit.estimate for fit in fits), strict=True)
    dense = targets[0].design.shape[1]
    breads = [bread_of(fit, pools) for fit in fits]
    tilts = [TiltVariance(fit, survey) if fit.is_tilted else None for fit in fits]
    multipliers = _multipliers(targets, approximations, survey, pools)
    meat = factorise(_meat(targets, approximations, breads, tilts, survey, multipliers, gram))[0]
    curvatures = [fit.approximation.curvature for fit in fits]
    mean = np.einsum("dqc->qc", draws) / len(draws)  # quicker than `mean`, for few coefficients
    draws -= mean
    noise: Floats = np.hstack(
        [draws[:, k, :dense] @ each.factor for k, each in enumerate(curvatures)]
    )
    if pools and is_large_and_linear(targets[0]):
        noise = _whitened(noise)
    if targets[0].tiers:
        meats = list(map(TierMeat.of, fits, breads, tilts, [survey] * len(fits), multipliers))
        clusters = None if survey.clusters is None else ClusterNoise(meats, meat, noise)
        adjust_tiers(fits, breads, meats, clusters, draws)
    for k, (target, curvature, bread) in enumerate(zip(targets, curvatures, breads, strict=True)):
        theta, effects = draws[:, k, :dense], draws[:, k, dense:]
        adjusted = noise @ (meat[k * dense : (k + 1) * dense].T @ bread.root.T @ bread.root)
        if target.tiers:
            for run in runs(len(draws), _VALUES_AT_ONCE // effects.shape[1] + 1):
                effects[run] -= adjusted[run] @ bread.coupling.T
        elif len(target.groups.effects):
            own_meat = _group_meat(target, approximations[k], tilts[k], survey, k).factors()[0]
            own_map = bread.group_covariance @ own_meat @ curvature.group_factor.transposed
            couplings = np.vstack([own_map.times(curvature.coupling.T), -bread.coupling.T])
            for run in runs(len(draws), _VALUES_AT_ONCE // effects.shape[1] + 1):
                shared = np.hstack([theta[run], adjusted[run]]) @ couplings
                np.add(own_map.times(effects[run]), shared, out=effects[run])
        theta[:] = adjusted
    draws += mean


def _whitened(noise: Floats) -> Floats:
    """With unit covariance, if the draws are enough to show theirs.

    A rare level's posterior may be 40% wider than its Gaussian, by a chance gap between two of its
    rows. In a small table that excess is usual, and the t multiplier was chosen with it.
    """
    if len(noise) < _DRAWS_A_COEFFICIENT * noise.shape[1]:
        return noise
    squares = noise.T @ noise + np.eye(noise.shape[1])  # one draw's worth, should none have moved
    return noise @ factorise(squares / len(noise))[1].T


def _meat(
    targets: Sequence[QuantileTarget],
    approximations: Sequence[Approximation],
    breads: Sequence[Curvature],
    tilts: Sequence[TiltVariance | None],
    survey: SamplingDesign,
    multipliers: Floats,
    gram: Floats | None,
) -> Floats:
    """J for the dense coefficients of every quantile, with the group effects eliminated."""
    taus = np.array([target.tau for target in targets])
    dense = targets[0].design.shape[1]
    designs = [bread.within_groups(target) for bread, target in zip(breads, targets, strict=True)]
    if survey.live is not None:  # a variance counts as often as its row, not as the square
        designs = [design / np.sqrt(survey.live.counts)[:, None] for design in designs]
    if survey.is_equal and survey.clusters is None:
        meat = _exchangeable_scores(designs, taus, gram)
    else:
        meat = _observed_scores(designs, taus, approximations, survey.clusters)
    scales = np.array([approximation.scale for approximation in approximations], float)
    units: Floats = np.repeat(multipliers / scales, dense)
    meat = meat * units * units[:, None]
    for k, (target, bread) in enumerate(zip(targets, breads, strict=True)):
        dense_penalty, group_penalty = penalties(target, approximations[k].parameters).split(dense)
        part = slice(k * dense, (k + 1) * dense)
        if survey.live is not None:
            variances = _sampling_variances(target, approximations[k], survey.live, k)
            meat[part, part] += weighted_gram(designs[k], variances) / scales[k] ** 2
        if tilt := tilts[k]:
            meat[part, part] += tilt.dense
        meat[part, part] += dense_penalty.added_to(target.prior.precision)
        meat[part, part] += group_penalty.times(bread.coupling.T) @ bread.coupling
    return meat


def _multipliers(
    targets: Sequence[QuantileTarget],
    approximations: Sequence[Approximation],
    survey: SamplingDesign,
    pools: bool,
) -> Floats:
    """Of each quantile's scores."""
    taus = np.array([target.tau for target in targets])
    multipliers = _t_multipliers(taus, len(targets[0].response), survey, pools)
    if pools and survey.clusters is None:
        multipliers *= [
            _smoothing_factor(tau, each, survey)
            for tau, each in zip(taus, approximations, strict=True)
        ]
    return multipliers


def _sampling_variances(
    target: QuantileTarget, approximation: Approximation, live: LiveRows, k: int
) -> Floats:
    """For each count of a live row: its error as an estimate of how many changed sign when gone."""
    scores = smooth_loss(approximation.residuals, approximation.spreads, target.tau)[1]
    below = target.tau - scores
    above = live.above[k]
    return np.maximum(below * above + (1.0 - below) * (live.counts - 1.0 - above), 0.0)


def _exchangeable_scores(designs: Sequence[Design], taus: Floats, gram: Floats | None) -> Floats:
    """Covariance of Σ (τ − 1[r < 0]) x when each row lies below its quantile with chance τ."""
    bridge = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    if gram is None and all(design is designs[0] for design in designs):
        gram = weighted_gram(designs[0], np.ones(len(designs[0])))
    if gram is not None:
        return np.kron(bridge, gram)
    gram = _joint_gram(designs, np.ones((len(taus), len(designs[0]))))
    return gram * np.kron(bridge, np.ones((designs[0].shape[1],) * 2))


def _observed_scores(
    designs: Sequence[Design],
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
        totals = np.hstack([sum_by_group(Groups.of(clusters), s, x) for x, s in pairs]).T
        meat = totals @ totals.T * (totals.shape[1] / (totals.shape[1] - 1))
    dense = designs[0].shape[1]
    for k, (design, below) in enumerate(zip(designs, taus[:, None] - scores, strict=True)):
        part = slice(k * dense, (k + 1) * dense)
        meat[part, part] += weighted_gram(design, np.abs(below * (1.0 - below)))
    return meat


def _joint_gram(designs: Sequence[Design], multipliers: Floats) -> Floats:
    """The Gram matrix of the designs side by side, each with its rows multiplied."""
    gram = np.zeros((len(designs) * designs[0].shape[1],) * 2)
    for start in range(0, len(designs[0]), _CHUNK):
        rows = slice(start, start + _CHUNK)
        part = np.hstack(
            [x[rows] * m[rows, None] for x, m in zip(designs, multipliers, strict=True)]
        )
        gram += part.T @ part
    return gram


def _smoothing_factor(tau: float, approximation: Approximation, survey: SamplingDesign) -> float:
    """The sd of a posterior mean over a minimiser's: it blurs the signs of the rows near it.

    A row of density f and spread s takes f s / √π from the variance τ (1 − τ) of its score.
    """
    near, densities = smooth_loss(approximation.residuals, approximation.spreads, tau)[2:]
    lost = densities * approximation.spreads[near] / math.sqrt(math.pi)
    if survey.weights is None:
        mean = lost.sum() / len(approximation.spreads)
    else:
        squares = survey.weights**2 / survey.counts
        mean = lost @ squares[near] / squares.sum()
    return 1.0 / math.sqrt(1.0 + mean / (tau * (1.0 - tau)))


def _t_multipliers(taus: Floats, held: int, survey: SamplingDesign, pools: bool) -> Floats:
    """Student's 97.5% point over the normal's, for the noise in the sandwich itself."""
    from scipy.special import ndtri, stdtrit

    rows = survey.effective_rows(held)
    freedom = _POOLED_FREEDOM if pools and survey.clusters is None else _FREEDOM
    noise = 1.0 / np.maximum(freedom * np.sqrt(rows * np.minimum(taus, 1.0 - taus)), 2.0)
    if survey.clusters is not None:
        noise += 1.0 / survey.clusters.max()
    return stdtrit(1.0 / noise, 0.975) / ndtri(0.975)


def _group_meat(
    target: QuantileTarget,
    approximation: Approximation,
    tilt: TiltVariance | None,
    survey: SamplingDesign,
    k: int,
) -> BlockDiagonal:
    """J for each level's sparse effects, given the dense coefficients."""
    penalty = penalties(target, approximation.parameters).split(target.design.shape[1])[1]
    variances = np.full(len(approximation.residuals), target.tau * (1.0 - target.tau))
    if survey.live is not None:
        variances += _sampling_variances(target, approximation, survey.live, k)
    variances /= survey.counts * approximation.scale**2
    of_rows = tilt.group_meat(variances) if tilt else group_gram(target.groups, variances, penalty)
    return of_rows.plus(penalty)
