"""Widths that allow for the sds being unknown.

A fit is Gaussian given its sds. Given the sites, its mean and covariance at any other sds are
closed-form, so the covariance of their mixture over the sds' own law is too. The mean stays.

Here gamma is `mean + root @ z`, with z standard normal under the fit. An eliminated group's effects
are their mean, less `gains @ z`, plus noise of their own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis, Penalised
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients

_UNINFORMED = 1e-12  # a direction whose variance the rows lower by less is lost in rounding
_TINY = 1e-300


class Candidates(NamedTuple):
    """Covariances `(nodes, d, d)` that a group's stored effects may have a priori.

    Their `log_weights` still lack the evidence of the rows, unless that is `given` in them.
    """

    covariances: Floats
    log_weights: Floats
    given: bool


def mixed(
    basis: Basis,
    fit: GaussianCoefficients,
    log_sds: Sequence[float],
    laws: Sequence[Grid],
    candidates: Candidates | None,
) -> GaussianCoefficients:
    """`log_sds` are those of the blocks in the fit, and `laws` their posteriors."""
    gaussian = fit.gaussian
    root = fit.root
    groups = gaussian.groups
    covariance: Floats = np.eye(len(root))
    if candidates is not None:
        covariance, groups = _over_groups(gaussian, basis.transform @ root, candidates)
    for block, log_sd, law in zip(basis.blocks, log_sds, laws, strict=True):
        covariance = covariance + _added_by_block(fit, block, log_sd, law)
    root = root @ np.linalg.cholesky(covariance)
    stored = basis.transform @ root
    dense = np.vstack([stored @ stored.T, gaussian.mean])
    return GaussianCoefficients(Gaussian(dense, groups), fit.mean, root)


def _added_by_block(
    fit: GaussianCoefficients, block: Penalised, log_sd: float, law: Grid
) -> Floats:
    """To the covariance of z. Only widening is kept, so that several blocks' parts can be added."""
    root = fit.root[block.start : block.stop]
    variances, vectors = np.linalg.eigh(root @ root.T)
    sds = np.sqrt(variances.clip(_TINY))
    scores = fit.mean[block.start : block.stop] @ vectors / sds
    before = np.exp(-2 * log_sd)
    informed = (1 - before * variances).clip(_UNINFORMED)
    kept = 1 / (informed + np.exp(-2 * law.logs)[:, None] * sds**2)  # of each variance, by atom
    moves = (kept - law.probabilities @ kept) * scores * (informed > _UNINFORMED)
    change = (moves.T * law.probabilities) @ moves + np.diag(law.probabilities @ kept - 1)
    values, directions = np.linalg.eigh(change)
    added = root.T @ (vectors / sds) @ (directions * np.sqrt(values.clip(0)))
    return added @ added.T


def _over_groups(
    gaussian: Gaussian, stored_root: Floats, candidates: Candidates
) -> tuple[Floats, Floats]:
    """The covariance of z, and the groups' lines. Arrays have a leading axis for the candidates."""
    p, size = stored_root.shape
    lines = gaussian.groups[:-1]
    count, width, _ = lines.shape
    gains = lines[:, :, :p] @ stored_root
    own = lines[:, :, p:-1]
    means = lines[:, :, -1:] - lines[:, :, :p] @ gaussian.mean[:, None]
    fitted_prior = gaussian.groups[-1, :, p:-1]

    change = (np.linalg.inv(candidates.covariances) - np.linalg.inv(fitted_prior))[:, None]
    kept = np.linalg.inv(np.eye(width) + own @ change)
    pulls = change @ kept
    flat = gains.reshape(-1, size)
    precision = np.eye(size) + flat.T @ (pulls @ gains).reshape(len(change), -1, size)
    linear = flat.T @ (pulls @ means).reshape(len(change), -1, 1)
    covariances = np.linalg.inv(precision)
    shifts = covariances @ linear

    log_weights = candidates.log_weights
    if not candidates.given:
        evidence = (linear * shifts).sum(axis=(1, 2)) - (means * (pulls @ means)).sum(
            axis=(1, 2, 3)
        )
        evidence += np.linalg.slogdet(kept)[1].sum(axis=1) - np.linalg.slogdet(precision)[1]
        evidence -= count * np.linalg.slogdet(candidates.covariances)[1]
        log_weights = log_weights + evidence / 2
    weights = np.exp(log_weights - log_weights.max())

    def average(values: Floats) -> Floats:
        return np.tensordot(weights / weights.sum(), values, 1)

    moved_gains = kept @ gains
    effects = kept @ means - moved_gains @ shifts[:, None]
    effects = effects - average(effects)
    shifts = shifts - average(shifts)
    crosses = moved_gains @ covariances[:, None]
    covariance = average(covariances + shifts @ shifts.mT)
    cross = average(crosses - effects @ shifts.mT[:, None])
    variance = average(kept @ own + crosses @ moved_gains.mT + effects @ effects.mT)

    new_gains = cross @ np.linalg.inv(covariance)
    scales = np.linalg.norm(stored_root, axis=1).clip(_TINY)
    to_z = np.linalg.pinv(stored_root / scales[:, None]) * (scales > _TINY) / scales
    groups = gaussian.groups.copy()
    groups[:-1, :, :p] += (new_gains - gains) @ to_z
    conditional = variance - new_gains @ cross.mT
    groups[:-1, :, p:-1] = (conditional + conditional.mT) / 2
    groups[:-1, :, -1:] = means + groups[:-1, :, :p] @ gaussian.mean[:, None]
    return covariance, groups
