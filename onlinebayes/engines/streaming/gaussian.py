"""From sums of sites to the Gaussian posterior."""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.statistics import CONSTANT, Statistics
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian


class Indefinite(Exception):
    """The sites and the prior have no joint maximum."""


def expected_sites(posterior: Gaussian, statistics: Statistics) -> Floats:
    """The mean of the summed sites in each lane. Zero if they expand about the posterior."""
    p, mean = len(posterior.mean), posterior.mean
    dense = np.column_stack([-posterior.cov - np.outer(mean, mean), mean])
    groups = posterior.with_groups(len(statistics.groups)).marginal_groups()[:-1]
    effects = groups[:, :, -1]
    groups[:, :, :p] = -groups[:, :, :p] - effects[:, :, None] * mean
    groups[:, :, p:-1] = -0.5 * (groups[:, :, p:-1] + effects[:, :, None] * effects[:, None])
    grouped = np.tensordot(groups, statistics.groups, 3)
    return np.tensordot(dense, statistics.dense, 2) + grouped + statistics.scalars[CONSTANT]


class Reduced(NamedTuple):
    """The sites at one kappa as a quadratic in gamma, with the group effects integrated out."""

    precision: Floats
    linear: Floats
    groups: Floats


def reduce(dense: Floats, groups: Floats, omega: Floats, transform: Floats) -> Reduced:
    """From one kappa's `Statistics` arrays, and the prior covariance of a group's effects."""
    p, d = len(dense), len(omega)
    precision, linear = dense[:, :p] + dense[:, :p].T, dense[:, p]
    conditional = np.zeros((len(groups) + 1, d, p + d + 1))
    if d:
        variance = _invert_each(groups[:, :, p:-1] + np.linalg.inv(omega))
        np.einsum("gij,gjk->gik", variance, groups, out=conditional[:-1])
        explained = groups[:, :, :p].reshape(-1, p).T @ conditional[:-1].reshape(-1, p + d + 1)
        precision, linear = precision - explained[:, :p], linear - explained[:, -1]
        conditional[:-1, :, p:-1], conditional[-1, :, p:-1] = variance, omega
    return Reduced(transform.T @ precision @ transform, transform.T @ linear, conditional)


def _invert_each(matrices: Floats) -> Floats:
    """Gauss-Jordan across many tiny symmetric matrices at once."""
    inverse = matrices.copy()
    for j in range(matrices.shape[1]):
        pivot, column = inverse[:, j, j].copy(), inverse[:, :, j].copy()
        if not (pivot > 0).all():
            raise Indefinite
        column[:, j], inverse[:, :, j], inverse[:, j, j] = 0, 0, 1
        inverse[:, j] /= pivot[:, None]
        inverse -= column[:, :, None] * inverse[:, None, j]
    return inverse


def solve(precision: Floats, linear: Floats) -> tuple[Floats, Floats]:
    """The mean, and a root R of the covariance RR'. Overwrites `precision`."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    if not len(linear):
        return linear, precision
    precision.flat[:: len(linear) + 1] *= 1 + 1e-14
    factor, failed = dpotrf(precision.T, overwrite_a=True)
    root = dtrtri(factor, overwrite_c=True)[0]
    mean = root @ (linear @ root)
    if failed or not np.isfinite(mean).all():
        raise Indefinite
    return mean, root
