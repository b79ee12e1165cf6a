"""Variance components built by hand, and draws from their priors, for the samplers' tests."""

import numpy as np

import onlinebayes as ob
from onlinebayes.design.components import Component


def components_of(start, *shapes):
    """One for each `(count, laws, correlated)`, in turn. Every unit is 2, so units matter."""
    found, first = [], 0
    for count, laws, correlated in shapes:
        width = len(laws)
        names = [""] * (width * (width + 1) // 2 if correlated else width)
        units = np.full(width, 2.0)
        found.append(Component("", names, laws, units, start, count, first, np.eye(width)))
        start, first = start + count * width, first + len(names)
    return found


def draw_sd(rng, law):
    if isinstance(law, ob.HalfCauchy):
        return law.scale * abs(rng.standard_cauchy())
    if isinstance(law, ob.LogNormal):
        return rng.lognormal(law.log_mean, law.log_sd)
    sd = rng.normal(law.mean, law.sd)
    return sd if sd > 0 else draw_sd(rng, law)


def root_of(component, record):
    """Of a level's covariance, from a chain's record of the component's parameters."""
    width, root = component.width, np.eye(component.width)
    if component.correlated:
        root[np.tril_indices(width, -1)] = record[width:]
    return root * (record[:width] / np.linalg.norm(root, axis=1))[:, None]


def draw_component(rng, component):
    """A chain's record of its parameters, and its coefficients `(width, count)`."""
    sds = component.units * [draw_sd(rng, law) for law in component.laws]
    record = np.r_[sds, rng.normal(size=len(component.names) - component.width)]
    return record, root_of(component, record) @ rng.normal(size=(component.width, component.count))


def summaries(component, record, coefficients):
    """What a wrong move would disturb: the parameters, and the whitened coefficients' moments."""
    width = component.width
    white = np.linalg.solve(root_of(component, record), coefficients.reshape(width, -1))
    moments = (white @ white.T)[np.tril_indices(width)]
    return [*np.log(record[:width]), *record[width:], *record[width:] ** 2, *moments]
