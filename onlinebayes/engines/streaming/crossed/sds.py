"""The laws of the tiers' group sds, and of the dispersion, with the sites held still."""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.plain_fit import PlainFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.variances.coupling import Rivals, coupled_laws, is_coupled
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.marginal import block_smoothing
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.widening import widened
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.tiered.pattern import LOADING
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients

_BALANCED = 0.1  # of its variance by chance: a coefficient holds the cells' total pull below that
_LEAST_SHARE = 1e-9  # of the largest eigenvalue: less is rounding
_WIDEST_STEP = 0.5  # of a parameter: the normal law at a mode has far too heavy an upper tail


def sds_of(fit: TieredFit, term: PlacedRun) -> GroupSds:
    """As the dense fit has those of its eliminated groups, from each cell's marginal posterior."""
    component = fit.priors.component(term)
    parameters = fit.tiers.parameters[term.key]
    prior = GroupPrior.of(component)
    sds = GroupSds(prior, parameters, fit.tiers.step.information[term.key], None)
    means, covariances = term.marginals(fit.solution.gaussian.effects)
    if component.width == 1:
        unit = component.units[0]
        moments = covariances.ravel(), means.ravel()
        law = block_smoothing(*moments, parameters[0], component.laws[0], False, unit).law
        return sds._replace(law=replace(law, logs=law.logs - np.log(unit)))
    gains = _common_gains(prior.covariance(parameters), means, covariances)
    size = gains.shape[2]
    groups = np.zeros((len(means) + 1, component.width, size + component.width + 1))
    groups[:-1] = np.concatenate([-gains, covariances - gains @ gains.mT, means[..., None]], axis=2)
    groups[-1, :, size:-1] = prior.covariance(parameters)
    noises = Gaussian(np.eye(size + 1, size), groups)
    apart = GaussianCoefficients(noises, np.zeros(size), np.eye(size))
    return widened(Noise(apart, np.eye(size)), [], [sds], None).groups[0]


def _common_gains(prior: Floats, means: Floats, covariances: Floats) -> Floats:
    """Of each cell's effects, on the noise of the coefficients that can undo a move of them all."""
    precision = np.linalg.inv(prior)
    informed = precision - precision @ covariances @ precision
    totals = informed.sum(axis=0)
    is_free = (means.sum(axis=0) @ precision) ** 2 <= _BALANCED * totals.diagonal()
    values, vectors = np.linalg.eigh(totals * np.outer(is_free, is_free))
    root = vectors * (values > _LEAST_SHARE * np.abs(values).max()) / np.sqrt(values.clip(1e-300))
    return prior @ informed @ root


def covariance_changes(sds: GroupSds, n_groups: int) -> Floats:
    """In the standardised effects' covariance: uncorrelated, and each of one posterior sd."""
    weights, nodes = _covariances(sds, n_groups)
    centre = np.tensordot(weights, nodes, 1)
    deviations = np.sqrt(weights)[:, None] * (nodes - centre).reshape(len(nodes), -1)
    _, sizes, changes = np.linalg.svd(deviations, full_matrices=False)
    return (sizes[:, None] * changes)[: len(sds.parameters)].reshape(-1, *centre.shape)


def mixed_covariance(fit: TieredFit, term: PlacedRun, sds: GroupSds) -> Floats:
    """The one prior covariance that shrinks an average group as their whole law does."""
    own = term.run.effects
    typical = fit.solution.gaussian.effects.local(term.place)[term.known, own, own].mean(axis=0)
    fitted = fit.priors.component(term).covariance(sds.parameters)
    values, vectors = np.linalg.eigh(np.linalg.inv(typical) - np.linalg.inv(fitted))
    information = (vectors * values.clip(0)) @ vectors.T
    weights, nodes = _covariances(sds, len(term.known))
    kept = np.linalg.inv(np.eye(len(fitted)) + nodes @ information)
    found = np.linalg.solve(np.tensordot(weights, kept, 1), np.tensordot(weights, kept @ nodes, 1))
    return (found + found.T) / 2


def _covariances(sds: GroupSds, n_groups: int) -> tuple[Floats, Floats]:
    """Weights and nodes for the posterior of the standardised effects' covariance."""
    assert sds.prior.component is not None
    if sds.law is not None:
        variances = (np.exp(sds.law.logs) * sds.prior.component.units) ** 2
        return sds.law.probabilities, variances[:, None, None]
    if sds.weights is not None:
        return sds.weights, sds.candidates(n_groups).covariances
    values, vectors = np.linalg.eigh(sds.information)
    steps = vectors.T * np.minimum((len(values) / np.abs(values)) ** 0.5, _WIDEST_STEP)[:, None]
    nodes = sds.prior.covariance(sds.parameters + np.concatenate([steps, -steps]))
    return np.full(len(nodes), 1 / len(nodes)), nodes


def by_louis(fit: PlainFit, sds: dict[str, GroupSds]) -> tuple[Grid, dict[str, GroupSds]]:
    """The laws of the dispersion and of the `sds`, each allowing for the other with no refit."""
    live = fit.live
    design = fit.rows.design
    effects = fit.solution.gaussian.effects
    rivals = {}
    for term in fit.priors.runs("group"):
        if is_coupled(live, fit.hyper.dispersion, len(term.known)):
            component = fit.priors.component(term)
            unit = component.units[0]
            own = term.run.effects
            loadings = design.loadings[:, design.spans[term.place, LOADING] :][:, own]
            rivals[term.key] = Rivals(
                design.cells(live.rows, term.place),
                live.layout.multiply(live.rows, loadings * unit),
                term.marginals(effects)[0][:, 0] / unit,
                effects.local(term.place)[term.known, own, own] / unit**2,
                (np.exp(sds[term.key].parameters[0]) / unit) ** 2,
                sds[term.key].law,
                component.laws[0],
            )
    points = fit.points[0].ravel(), fit.points[1].ravel()
    dispersion, laws = coupled_laws(live, points, fit.hyper, list(rivals.values()))
    return dispersion, sds | {
        k: sds[k]._replace(law=law) for k, law in zip(rivals, laws, strict=True)
    }
