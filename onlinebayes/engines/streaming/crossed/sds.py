"""The laws of the tiers' group sds, and of the dispersion, with the sites held still."""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.streaming.crossed.fit import TieredFit
from onlinebayes.engines.streaming.crossed.priors import PlacedRun
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.engines.variances.marginal import TRUSTED_GROUP_SD, block_smoothing
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.engines.variances.widening import widened
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients

_BALANCED = 0.1  # of its variance by chance: a coefficient holds the cells' total pull below that
_KEPT_SHARES = np.linspace(0.02, 0.98, 13)  # of its prior variance, by a cell: others lie between
_LEAST_SHARE = 1e-9  # of the largest eigenvalue: less is rounding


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
        law = block_smoothing(
            *moments, parameters[0], component.laws[0], False, unit, TRUSTED_GROUP_SD
        ).law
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


def mixed_covariances(fit: TieredFit, term: PlacedRun, sds: GroupSds) -> Floats:
    """For each cell, the one prior covariance that shrinks it as their whole law does.

    Cells with several effects, or with no rows, are taken as the average one.
    """
    own = term.run.effects
    local = fit.solution.gaussian.effects.local(term.place)[:, own, own]
    fitted = fit.priors.component(term).covariance(sds.parameters)
    average = local[term.known].mean(axis=0)
    values, vectors = np.linalg.eigh(np.linalg.inv(average) - np.linalg.inv(fitted))
    law = sds.covariances(len(term.known))
    found = np.tile(_shrinking_as(*law, (vectors * values.clip(0)) @ vectors.T), (len(local), 1, 1))
    if sds.law is not None:
        informations = (1 / _KEPT_SHARES[:, None, None, None] - 1) / fitted
        at_shares = _shrinking_as(*law, informations).ravel()
        found[term.known] = np.interp(local[term.known] / fitted, _KEPT_SHARES, at_shares)
    return found


def _shrinking_as(weights: Floats, nodes: Floats, information: Floats) -> Floats:
    """The covariance that shrinks a cell with this information as a mixture of the `nodes` does."""
    kept = np.linalg.inv(np.eye(nodes.shape[-1]) + nodes @ information)
    shrunk = (np.tensordot(weights, each, (0, -3)) for each in (kept, kept @ nodes))
    found = np.linalg.solve(*shrunk)
    return (found + found.mT) / 2
