"""Sample a sparse model of several parts, and give its fit the moments of the draws.

The draws' *coordinates* are gamma and the tiers' levels. The effects follow those linearly.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, PartRows, diagonal
from onlinebayes.engines.streaming.crossed.part_fit import PartsFit
from onlinebayes.engines.streaming.crossed.part_levels import FittedEffects
from onlinebayes.engines.streaming.crossed.solver import TieredSolution
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.choice import choose
from onlinebayes.engines.streaming.parts.sampling.focus import MOST_AXES, focus
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.reduced import (
    MOST_ROWS,
    Axes,
    Quadratic,
    Reduced,
    sample_of,
)
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.parts.sampling.run import run
from onlinebayes.engines.streaming.parts.sampling.sampled import scores_of
from onlinebayes.engines.streaming.parts.sampling.terms import dense_terms
from onlinebayes.engines.streaming.parts.sampling.whole import Effects, Frame, Whole
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.tiered import effects as tiered
from onlinebayes.posterior.part_predictors import diagonals
from onlinebayes.posterior.tier_parts import joint_moments


class SampledTiers(NamedTuple):
    """As `Sampled`, with one solution for all the parts."""

    solution: TieredSolution
    scores: Floats
    sds: dict[str, Floats]


def sampled(fit: PartsFit, widened: TieredSolution) -> SampledTiers | None:
    """None if the `widened` fit, which allows for unknown sds, will do as it is."""
    covs = functools.cache(functools.partial(_shared_covs, fit))
    n_effects = len(widened.gaussian.effects.table)
    has_more = bool(fit.rows.sealed or fit.priors.anchors.effects.size)
    match choose(fit.found, lambda: diagonals(covs()), n_effects, True, has_more):
        case "whole":
            return _from_whole(fit, widened)
        case "reduced":
            return _from_reduced(fit, widened, covs())
    return None


def _shared_covs(fit: PartsFit) -> Floats:
    """Of the rows' predictors, without their cells' own noise."""
    live = fit.live
    gaussian = fit.solution.gaussian.with_few_probes(0)
    constants = live.spec.compound.constants
    shared = gaussian.shared_only()
    return joint_moments(live.layouts, gaussian, constants, live.rows, learned=shared)[1]


def _from_whole(fit: PartsFit, widened: TieredSolution) -> SampledTiers:
    """Smooths in tiers have their sds held, so they keep their widened noise."""
    fitted = FittedEffects(fit)
    directions, to_deviates = np.linalg.qr(fitted.levels().readings)
    held = fitted.held() if fit.priors.runs("plain", "smooth") else None
    terms = [*dense_terms(fit.found.solver, fit.hyper), *fitted.terms()]
    effects = Effects(list(fitted.tiers()), 1, directions, held)
    target = Whole(Frame.of(fit.found, fitted.design(), len(fitted.means)), terms, effects)
    ran = run(target)

    size = len(widened.mean)
    to_coordinates = diagonal([np.eye(size), to_deviates.T])
    root = np.linalg.cholesky(to_coordinates @ ran.moments.cov @ to_coordinates.T)
    means, gains, left = (
        each[:, 0] for each in ran.effects_on(np.linalg.inv(root) @ to_coordinates)
    )
    variances = left[:, 0] + np.vecdot(gains, gains)
    rotation, scores = scores_of(root, to_coordinates, ran, target.prior)
    gains = gains @ _unheld(root, size) * fitted.is_known[:, None]
    before = widened.gaussian.effects
    factors = np.sqrt((variances - np.vecdot(gains, gains)) / _own_variances(before))
    factors[fitted.of_kinds("smooth")] = 1
    lines = np.column_stack([means * fitted.is_known, gains @ rotation])
    gamma = ran.moments.mean[:size], root[:size] @ rotation
    solution = _solution(fit, *gamma, _stretched(before, factors), lines)
    return SampledTiers(solution, scores, target.sds(ran.draws.hyperparameters))


def _from_reduced(fit: PartsFit, widened: TieredSolution, covs: Floats) -> SampledTiers:
    """What the draws change in the fit is added to its widened law."""
    fitted = FittedEffects(fit)
    gains = np.hstack([fitted.gains, fitted.levels().moves])
    size = len(widened.mean)
    of_gamma = fit.solution.root @ np.eye(size, gains.shape[1])
    target, axes = _reduced(fit, fitted, of_gamma, gains, covs)
    ran = run(target)

    # The widened fit has a root of the fit's noises, and then further noises of its own.
    wide = diagonal(
        [np.linalg.solve(fit.solution.root, widened.root[:, :size]), np.eye(len(axes) - size)]
    )
    change = axes @ (ran.moments.cov - np.eye(target.n_shared)) @ axes.T
    root = np.linalg.cholesky(wide @ wide.T + change)
    rotation, scores = scores_of(root, axes, ran, target.prior)
    moves = np.column_stack([axes @ ran.moments.mean, root @ _unheld(root, size) @ rotation])
    before = widened.gaussian.effects
    lines = np.hstack([gains @ moves, before.table[:, 1 + size : before.n_shared]])
    lines[:, 0] += before.table[:, 0]
    gamma = np.hstack([of_gamma @ moves, widened.root[:, size:]])
    solution = _solution(fit, widened.mean + gamma[:, 0], gamma[:, 1:], before, lines)
    return SampledTiers(solution, scores, {})


def _reduced(
    fit: PartsFit, fitted: FittedEffects, of_gamma: Floats, gains: Floats, covs: Floats
) -> tuple[Reduced, Floats]:
    """With its axes among the fit's noises, which move gamma and the effects so far.

    Each row of its sample is a group of its own, whose effects are the row's predictors.
    """
    live, solver, solution, *_ = fit.found
    form = live.spec.compound.form
    rng = np.random.default_rng(1)
    kept, weights = sample_of(rng, live.weights, covs, fit.found.sites, MOST_ROWS)
    moves = np.vstack(
        [diagonal([each.fitted_transform for each in solver.bases]) @ of_gamma, gains]
    )
    matrices = flat.matrices(fitted.design(kept), len(moves))
    directions: Floats = np.eye(moves.shape[1])
    if len(directions) > MOST_AXES:
        curvatures = weights[:, None, None] * fit.found.sites[1][kept]
        directions = focus(form, matrices, moves, diagonals(covs[kept]), curvatures)
    count = directions.shape[1]
    by_row = flat.through(matrices, moves @ directions)
    axes = Axes(of_gamma @ directions, np.empty((0, count)), by_row)
    design = _predictors_alone(fit.points[0][kept])
    y, censored = live.observed
    rows = Rows.of(form, design, y[kept], censored[kept], weights)

    prior = FixedPrior(solver.priors, solver.bases)
    precision, linear = solver.prior(solver.log_sds(fit.hyper), fit.centre)
    centres = fitted.held().means
    gaps = gains @ directions - centres[:, :-1] @ axes.gamma
    pulls = fitted.prior() @ gaps
    of_effects = Quadratic(
        (centres @ np.append(solution.mean, 1) - fitted.means) @ pulls, gaps.T @ pulls
    )
    of_gamma_prior = (
        (linear - precision @ solution.mean) @ axes.gamma,
        axes.gamma.T @ precision @ axes.gamma,
    )
    posterior = Quadratic(np.zeros(count), np.eye(count))
    likelihood = posterior.plus(of_effects.plus(Quadratic(*of_gamma_prior)), -1)
    penalty = Quadratic.of_penalty(precision, prior, solution.mean, axes).plus(of_effects)
    along = ridges(live.layouts.parts, solver.bases, solution.mean, axes.gamma)
    return Reduced(rows, solution.mean, axes, likelihood, penalty, prior, along), directions


def _predictors_alone(offsets: Floats) -> PartRows:
    count = len(offsets)
    no_entries = np.empty((count, 0), np.uint16), np.empty((count, 0)), np.zeros(N_PARTS + 1, int)
    own = np.arange(count), np.ones((count, N_PARTS)), np.arange(N_PARTS + 1)
    return PartRows(*no_entries, *own, offsets)


def _unheld(root: Floats, size: int) -> Floats:
    """Takes a triangular root of the coordinates to one without the unit variance that the levels
    already have from the effects' own noise. Gamma has this size."""
    values, vectors = np.linalg.eigh(root[size:, size:].T @ root[size:, size:])
    return diagonal([np.eye(size), vectors * np.sqrt((1 - 1 / values).clip(0)) @ vectors.T])


def _own_variances(effects: tiered.Effects) -> Floats:
    """Given the shared noises."""
    alone = effects.with_gains(effects.table[:, :0])
    tiers = (alone.marginals(tier)[1] for tier in range(len(effects.schur.spans)))
    return np.concatenate([np.einsum("gii->gi", each) for each in tiers], axis=None)


def _stretched(effects: tiered.Effects, factors: Floats) -> tiered.Effects:
    """With its probes too."""
    return replace(effects.stretched(factors), table=effects.table * factors[:, None])


def _solution(
    fit: PartsFit, mean: Floats, root: Floats, effects: tiered.Effects, lines: Floats
) -> TieredSolution:
    """Where the effects have these `lines` for their means and gains."""
    effects = effects.with_gains(lines[:, 1:])
    effects.table[:, 0] = lines[:, 0]
    fit.priors.average_unseen(effects)
    return TieredSolution.of(fit.rows, mean, root, effects)
