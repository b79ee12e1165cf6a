"""Mending sums of sites that curve upward, as those of a mixture or of kappa may.

Curvature is measured against the prior's. Below a floor it is reflected about that floor, and the
slope at the present coefficients is kept. So a fit's fixed point stays where it was, a step still
goes uphill, and no posterior variance is more than twice the prior's.
"""

import numpy as np

from onlinebayes.numerics.arrays import Floats

_FLOOR = -0.5


def _lifts(values: Floats) -> Floats:
    return 2 * np.maximum(_FLOOR - values, 0.0)


def lifted_groups(groups: Floats, covariance: Floats, effects: Floats) -> Floats:
    """Sums `(G, d, p + d + 1)`, for effects that are N(0, `covariance`) and now at `effects`."""
    if not groups.size:
        return groups
    own = slice(-1 - len(covariance), -1)
    root = np.linalg.cholesky(covariance)
    relative = np.einsum("ia,gij,jb->gab", root, groups[:, :, own], root)
    diagonals = np.einsum("gii->gi", relative)
    least = diagonals + np.abs(diagonals) - np.abs(relative).sum(axis=2)  # Gershgorin's bound
    doubtful = np.flatnonzero((least < _FLOOR).any(axis=1))
    if not len(doubtful):
        return groups
    values, vectors = np.linalg.eigh(relative[doubtful])
    vectors = np.linalg.inv(root).T @ vectors
    added = (vectors * _lifts(values)[:, None]) @ vectors.swapaxes(1, 2)
    groups = groups.copy()
    groups[doubtful, :, own] += added
    groups[doubtful, :, -1] += np.einsum("gij,gj->gi", added, effects[doubtful])
    return groups


def core_lift(precision: Floats, prior: Floats) -> Floats | None:
    """What to add to the rows' precision, if anything."""
    from scipy.linalg import eigh
    from scipy.linalg.lapack import dpotrf

    if not dpotrf(precision - _FLOOR * prior)[1]:
        return None
    values, vectors = eigh(precision, prior, check_finite=False)
    vectors = prior @ vectors
    return (vectors * _lifts(values)) @ vectors.T
