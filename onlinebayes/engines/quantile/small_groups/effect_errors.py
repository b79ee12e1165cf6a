"""The error of a location model's group effects, and what it adds to the other coefficients'."""

from collections.abc import Iterator

import numpy as np

from onlinebayes.engines.quantile.products import sum_by_group
from onlinebayes.engines.quantile.small_groups.clusters import cluster_root
from onlinebayes.engines.quantile.small_groups.location import Location
from onlinebayes.engines.quantile.small_groups.terms import GroupTerms
from onlinebayes.engines.quantile.target import linear_predictor
from onlinebayes.engines.quantile.tiered.adjustment import follow_groups
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.runs import runs

_VALUES_AT_ONCE = 2**16  # of the draws: these stay in the processor's cache


def effect_errors(
    terms: GroupTerms,
    location: Location,
    clusters: Ints | None,
    count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[slice, Floats]]:
    """For each run of `count` draws, the errors of all the coefficients."""
    target, size = terms.target, len(location.mean)
    shared, stop = terms.places.start, terms.places.stop
    given_effects, following = _following(terms, location)
    by_cluster: Floats = np.empty((0, shared))
    if clusters is not None:
        by_row = linear_predictor(target, terms.effects(location))
        by_cluster = cluster_root(target, location, by_row, given_effects, clusters)
    for run in runs(count, _VALUES_AT_ONCE // size + 1):
        errors = location.curvature.colour(rng.standard_normal((len(range(count)[run]), size)))
        errors[:, stop:] = 0.0
        errors[:, :shared] = errors[:, shared:] @ following
        if target.tiers:
            follow_groups(location.curvature, target.tiers, stop, errors)
        errors[:, :shared] += rng.standard_normal((len(errors), len(by_cluster))) @ by_cluster
        yield run, errors


def _following(terms: GroupTerms, location: Location) -> tuple[Floats, Floats]:
    """The other coefficients' covariance given the effects, and how they move with those."""
    target, shared = terms.target, terms.places.start
    curvature = location.curvature
    precision = curvature.precision - curvature.likelihood + curvature.information
    if len(target.groups.effects):
        cross = sum_by_group(target.groups, location.precisions, target.design)
        precision = np.vstack([precision, cross])
    covariance = np.linalg.inv(precision[:shared, :shared])
    return covariance, -precision[shared:, :shared] @ covariance
