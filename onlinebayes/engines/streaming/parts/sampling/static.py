"""Sample a model with no drift, and give its fit the moments of the draws."""

import functools
from dataclasses import replace

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS, diagonal
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.cells import Cells
from onlinebayes.engines.streaming.parts.sampling.choice import choose
from onlinebayes.engines.streaming.parts.sampling.focus import MOST_AXES
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.reduced import (
    Axes,
    Quadratic,
    Reduced,
    over_groups,
)
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import Rows
from onlinebayes.engines.streaming.parts.sampling.run import Run, run
from onlinebayes.engines.streaming.parts.sampling.sampled import Sampled, scores_of
from onlinebayes.engines.streaming.parts.sampling.terms import dense_terms
from onlinebayes.engines.streaming.parts.sampling.whole import Effects, Frame, Whole
from onlinebayes.engines.streaming.parts.widening import noise_of, shares_of
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.families.compound.taylor import LOG_KAPPA
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import diagonals


def sampled(found: PartFit, widened: GaussianCoefficients) -> Sampled | None:
    """None if the `widened` fit, which allows for unknown sds, will do as it is."""
    live, _, solution, *_ = found
    shared = functools.cache(lambda: diagonals(found.points[1]) - _own_variances(found))
    has_sds = any(own.log_sds or own.group.size for own in solution.sds)  # type: ignore[union-attr]
    n_effects = live.layouts.n_groups * live.layouts.n_effects
    match choose(_with_kappas_doubt(found, widened), shared, n_effects, has_sds):
        case "whole":
            return _from_whole(found)
        case "reduced":
            return _from_reduced(found, widened, shared())
    return None


def _with_kappas_doubt(found: PartFit, widened: GaussianCoefficients) -> PartFit:
    """With the variances of log kappa that small groups have `widened`."""
    parts = found.likelihood.layouts.parts
    if LOG_KAPPA not in parts:
        return found
    own = found.solver.gammas[parts.index(LOG_KAPPA)]
    before, after = (np.square(each.root[own]).sum() for each in (found.solution, widened))
    covs = found.points[1].copy()
    covs[:, LOG_KAPPA, LOG_KAPPA] *= max(after / before, 1)
    return found._replace(points=(found.points[0], covs))


def _own_variances(found: PartFit) -> Floats:
    """Of each row's predictors, given theta."""
    layouts = found.likelihood.layouts
    variances = np.zeros((len(found.points[0]), N_PARTS))
    for part, own in zip(layouts.parts, layouts.effects, strict=True):
        if own.start < own.stop:
            design = found.likelihood.design
            blocks = found.solution.posterior.groups[:, own, layouts.size :][:, :, own]
            loadings = design.loadings[:, own]
            variances[:, part] = np.einsum(
                "ij,ijk,ik->i", loadings, blocks[design.members], loadings
            )
    return variances


def _from_whole(found: PartFit) -> Sampled:
    live, solver, solution, *_ = found
    design = flat.with_groups_flat(live.design, live.layouts.size)
    frame = Frame.of(found, design, live.layouts.n_groups * live.layouts.n_effects)
    target = Whole(frame, list(dense_terms(solver, solution.sds)), _groups(found))
    ran = run(target)
    noise = noise_of(found)
    to_z = np.linalg.inv(noise.fit.root)
    z_mean = to_z @ (ran.moments.mean - noise.fit.mean)
    z_cov = to_z @ ran.moments.cov @ to_z.T
    spread = Spread(z_cov)
    centre = Centre(z_mean, np.zeros(1))
    if noise.own.size:
        effects, regression, left = ran.effects_on(to_z)
        u_on_z = regression + noise.gains
        spread = Spread(z_cov, u_on_z @ z_cov, u_on_z @ z_cov @ u_on_z.mT + left)
        centre = Centre(z_mean, effects - noise.effects + noise.gains @ z_mean)
    joint = noise.with_law(spread, centre)
    shares = _shares(found, joint, np.eye(noise.size), ran, target.prior)
    return Sampled(*shares, target.sds(ran.draws.hyperparameters))


def _groups(found: PartFit) -> Effects:
    """The eliminated ones, as the only tier."""
    layouts = found.likelihood.layouts
    directions = np.empty((layouts.n_groups * layouts.n_effects, 0))
    if not layouts.n_effects:
        return Effects([], 1, directions)
    groups = found.solution.posterior.groups
    precisions = np.linalg.inv(groups[:, :, layouts.size : -1])
    gains = -groups[:-1, :, : layouts.size] @ found.solver.transform
    means = np.concatenate([gains, groups[:-1, :, -1:]], axis=2)
    return Effects(
        [Cells.of(precisions[:-1], precisions[-1], means)], layouts.n_effects, directions
    )


def _from_reduced(found: PartFit, widened: GaussianCoefficients, variances: Floats) -> Sampled:
    """What the draws change in the fit is added to its widened law."""
    target = _reduced(found, variances)
    axes = target.axes
    ran = run(target)
    noise = Noise(widened, found.solver.transform)
    z_axes = np.linalg.solve(widened.root, axes.gamma)
    u_axes = (
        (axes.effects + noise.gains @ z_axes)
        if noise.own.size
        else np.empty((0, 0, target.n_shared))
    )
    change = ran.moments.cov - np.eye(target.n_shared)
    spread = Spread(
        z_axes @ change @ z_axes.T, u_axes @ change @ z_axes.T, u_axes @ change @ u_axes.mT
    )
    centre = Centre(z_axes @ ran.moments.mean, u_axes @ ran.moments.mean)
    joint = noise.with_law(noise.spread.plus(spread), centre)
    return Sampled(*_shares(found, joint, axes.gamma, ran, target.prior), {})


def _shares(
    found: PartFit, joint: GaussianCoefficients, axes: Floats, ran: Run, prior: FixedPrior
) -> tuple[list[GaussianCoefficients], Floats]:
    """With the scores."""
    rotation, scores = scores_of(joint.root, axes, ran, prior)
    joint = replace(joint, root=joint.root @ rotation)
    return shares_of(joint, found.solver.layouts, found.solver.gammas), scores


def _reduced(found: PartFit, variances: Floats) -> Reduced:
    live, solver, solution, *_ = found
    form = live.spec.compound.form
    noise = noise_of(found)
    axes = _axes(noise).holding(diagonal([each.left_out for each in solver.bases]))
    if len(solution.mean) > MOST_AXES:
        curvatures = live.weights[:, None, None] * found.sites[1]
        axes = axes.focused(form, live.design, variances, curvatures)
    centre = solver.centre(solution.posterior)
    means = found.points[0]
    sums = live.total(means, live.sites(found.points))
    curvature = Quadratic.of_sums(*sums, (centre.theta, centre.effects), axes).curvature

    prior = FixedPrior(solver.priors, solver.bases)
    precision, linear = solver.prior(solver.log_sds(solution.sds), centre)
    effects = axes.effects[: len(centre.effects)]
    pulls = np.linalg.inv(noise.group_prior) @ effects
    of_groups = Quadratic(-over_groups(centre.effects, pulls), over_groups(effects, pulls))
    penalty = Quadratic.of_penalty(precision, prior, solution.mean, axes).plus(of_groups)
    slope = (precision @ solution.mean - linear) @ axes.gamma - of_groups.slope  # they balance
    along = ridges(live.layouts.parts, solver.bases, solution.mean, axes.gamma)
    rows = Rows.of(form, live.design._replace(offsets=means), *live.observed, live.weights)
    return Reduced(rows, solution.mean, axes, Quadratic(slope, curvature), penalty, prior, along)


def _axes(noise: Noise) -> Axes:
    """The fit's z; and for each of a group's effects, the share of u that moves it in all groups.

    Without those, the effects would undo every move of an intercept. Each is as far as a group's
    rows hold that effect against its prior.
    """
    width = len(noise.group_prior)
    effects = np.empty((1, 0, noise.size))
    if width:
        shrinkage = np.eye(width) - noise.own @ np.linalg.inv(noise.group_prior)
        sizes = over_groups(shrinkage, np.linalg.solve(noise.own, shrinkage))
        values, vectors = np.linalg.eigh(sizes)
        common = shrinkage @ vectors / np.sqrt(values.clip(1e-300))
        effects = np.concatenate([-noise.gains, common], axis=2)
    gamma = np.pad(noise.fit.root, ((0, 0), (0, width)))
    return Axes(gamma, noise.transform @ gamma, effects)
