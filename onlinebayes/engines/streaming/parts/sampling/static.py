"""Sample a model with no drift, and give its fit the moments of the draws."""

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling.normality import is_nearly_normal
from onlinebayes.engines.streaming.parts.sampling.priors import FixedPrior
from onlinebayes.engines.streaming.parts.sampling.reduced import (
    Axes,
    Quadratic,
    Reduced,
    over_groups,
)
from onlinebayes.engines.streaming.parts.sampling.ridges import ridges
from onlinebayes.engines.streaming.parts.sampling.rows import MOST_COST, Rows
from onlinebayes.engines.streaming.parts.sampling.run import run
from onlinebayes.engines.streaming.parts.sampling.sampled import (
    MOST_COEFFICIENTS,
    Sampled,
    scores_of,
)
from onlinebayes.engines.streaming.parts.sampling.whole import Whole
from onlinebayes.engines.streaming.parts.widening import noise_of, shares_of
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.part_predictors import diagonals

# Up to so many rows, every one is read at every draw: more where that lets the sds be sampled too.
_MOST_WHOLE = 1000
MOST_WHOLE_WITH_SDS = 8192


def sampled(found: PartFit, widened: GaussianCoefficients) -> Sampled | None:
    """None if the `widened` fit, which allows for unknown sds, will do as it is."""
    live, solver, solution, *_ = found
    if any(basis.shocks for basis in solver.bases):  # kappa allows for shocks to come; draws cannot
        return None
    has_sds = any(own.log_sds or own.group.size for own in solution.sds)  # type: ignore[union-attr]
    most = MOST_WHOLE_WITH_SDS if has_sds else _MOST_WHOLE
    is_whole = live.frozen is None and len(live.rows) <= most
    is_whole = is_whole and _rows(found).cost < MOST_COST
    variances = diagonals(found.points[1])
    if not is_whole:
        variances = variances - _own_variances(found)
    informations = live.weights[:, None] * np.abs(diagonals(found.sites[1]))
    if is_nearly_normal(live.spec.compound.form, variances, informations):
        return None
    if len(solution.mean) > MOST_COEFFICIENTS:
        return None
    return _from_whole(found) if is_whole else _from_reduced(found, widened)


def _rows(found: PartFit) -> Rows:
    """The live ones, with their predictors' means for offsets."""
    live = found.likelihood
    design = live.design._replace(offsets=found.points[0])
    return Rows.of(live.spec.compound.form, design, *live.observed, live.weights)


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
    target = Whole(found)
    draws, moments, products = run(target)
    noise = noise_of(found)
    to_z = np.linalg.inv(noise.fit.root)
    z_mean = to_z @ (moments.mean - noise.fit.mean)
    z_cov = to_z @ moments.cov @ to_z.T

    # The groups' effects are regressed on the draws' own z.
    centre = draws.coefficients.mean(axis=1)
    z = to_z @ (draws.coefficients - centre[:, None])
    with_gamma, means, squares = np.split(products, [noise.size, noise.size + 1], axis=2)
    with_z = (with_gamma - means * centre) @ to_z.T
    regression = with_z @ np.linalg.pinv(z @ z.T / z.shape[1], hermitian=True)
    left = squares - means * means.mT - regression @ with_z.mT
    effects = means[..., 0] + regression @ (to_z @ (moments.mean - centre))
    u_on_z = regression + noise.gains
    spread = Spread(z_cov, u_on_z @ z_cov, u_on_z @ z_cov @ u_on_z.mT + left)
    joint = noise.with_law(spread, Centre(z_mean, effects - noise.effects + noise.gains @ z_mean))

    label = found.likelihood.spec.compound.label
    sds: dict[str, Floats] = {}
    for term in target.terms:
        values = term.component.report(draws.hyperparameters[term.span].T)
        sds |= {
            label(term.part, name): own
            for name, own in zip(term.component.names, values.T, strict=True)
        }
    return Sampled(
        _shares(found, joint), scores_of(joint.root, draws.coefficients, target.prior), sds
    )


def _from_reduced(found: PartFit, widened: GaussianCoefficients) -> Sampled:
    """What the draws change in the fit is added to its widened law."""
    target = _reduced(found)
    axes = target.axes
    draws, moments, _ = run(target)
    noise = Noise(widened, found.solver.transform)
    z_axes = np.linalg.solve(widened.root, axes.gamma)
    u_axes = (
        (axes.effects + noise.gains @ z_axes)
        if noise.own.size
        else np.empty((0, 0, target.n_shared))
    )
    change = moments.cov - np.eye(target.n_shared)
    spread = Spread(
        z_axes @ change @ z_axes.T, u_axes @ change @ z_axes.T, u_axes @ change @ u_axes.mT
    )
    centre = Centre(z_axes @ moments.mean, u_axes @ moments.mean)
    joint = noise.with_law(noise.spread.plus(spread), centre)
    scores = scores_of(joint.root, axes.gamma @ draws.coefficients, target.prior)
    return Sampled(_shares(found, joint), scores, {})


def _shares(found: PartFit, joint: GaussianCoefficients) -> list[GaussianCoefficients]:
    return shares_of(joint, found.solver.layouts, found.solver.gammas)


def _reduced(found: PartFit) -> Reduced:
    live, solver, solution, *_ = found
    noise = noise_of(found)
    axes = _axes(noise)
    centre = solver.centre(solution.posterior)
    means = found.points[0]
    sums = live.total(means, live.sites(found.points))
    likelihood = Quadratic.of_sums(*sums, (centre.theta, centre.effects), axes)

    prior = FixedPrior(solver.priors, solver.bases)
    precision = solver.prior(solver.log_sds(solution.sds), centre)[0]
    stored = Quadratic.of_penalty(precision, prior, solution.mean, axes)
    effects = axes.effects[: len(centre.effects)]
    pulls = np.linalg.inv(noise.group_prior) @ effects
    penalty = Quadratic(
        stored.slope - over_groups(centre.effects, pulls),
        stored.curvature + over_groups(effects, pulls),
    )
    along = ridges(live.layouts.parts, solver.bases, solution.mean, axes.gamma)
    return Reduced(_rows(found), solution.mean, axes, likelihood, penalty, prior, along)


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
