"""What `cluster=` adds to the error of the coefficients, through the groups' effects.

The chains' sandwich sees only a response from which those effects have been taken. Where the groups
of one cluster are alike, the coefficients err by more than independent effects would make them.
"""

import numpy as np

from onlinebayes.engines.quantile.products import sum_by_group
from onlinebayes.engines.quantile.small_groups.location import Location
from onlinebayes.engines.quantile.target import Groups, QuantileTarget
from onlinebayes.numerics.arrays import Floats, Ints


def cluster_root(
    target: QuantileTarget, fit: Location, effects: Floats, given_effects: Floats, clusters: Ints
) -> Floats:
    """Takes a row of standard normals to the error that is missing.

    `effects` are the groups' part of each row's fit. `given_effects` is the covariance of the first
    coefficients, those of no group term, if the effects were known.
    """
    from scipy.special import ndtri, stdtrit

    shared = len(given_effects)
    members = Groups.of(clusters)
    covariance = fit.curvature.root.T @ fit.curvature.root[:, :shared]
    within = fit.curvature.within_groups(target)
    in_all = sum_by_group(members, fit.scores + fit.precisions * effects, within) @ covariance
    in_chains = sum_by_group(members, fit.scores, target.design)[:, :shared] @ given_effects
    freedom = len(in_all) - 1
    widening = (stdtrit(freedom, 0.975) / ndtri(0.975)) ** 2 * len(in_all) / freedom
    missing = widening * (in_all.T @ in_all - in_chains.T @ in_chains)
    missing -= covariance[:shared] - given_effects
    root = np.linalg.cholesky(covariance[:shared])
    sizes, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, missing).T))
    return (root @ axes * np.sqrt(sizes.clip(0.0))).T
