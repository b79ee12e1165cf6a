"""What a fit's spread gains from its sds being unknown, with the rows' sites held still.

Its mean and covariance at any other sds are then closed-form, and so is the covariance of their
mixture over the sds' own law.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.variances.noise import Noise, Spread
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

_UNINFORMED = 1e-12  # a direction whose variance the rows lower by less is lost in rounding
_ROUNDING = 1e-9  # of a variance
_TINY = 1e-300


class BlockSd(NamedTuple):
    """Of the entries of gamma at `places`: the `log_sd` that the fit gave them, and its law.

    Unless its mean `is_averaged` over that law too, a smooth keeps the curve of the fit's own sd.
    """

    places: slice
    log_sd: float
    law: Grid
    is_group: bool
    is_averaged: bool


class Candidates(NamedTuple):
    """Covariances `(nodes, d, d)` that d of a group's stored effects may have a priori.

    Their `log_weights` still lack the evidence of the rows, unless that is `given` in them.
    """

    covariances: Floats
    log_weights: Floats
    given: bool


def over_block(noise: Noise, sd: BlockSd) -> Spread:
    root = noise.fit.root[sd.places]
    directions, change, shift = relative_change(
        noise.fit.mean[sd.places], root @ root.T, sd.log_sd, sd.law
    )
    in_z = root.T @ directions
    return Spread(in_z @ change @ in_z.T, shared_mean=sd.is_averaged * in_z @ shift)


def relative_change(
    mean: Floats, covariance: Floats, log_sd: float, law: Grid
) -> tuple[Floats, Floats, Floats]:
    """Combinations of a block with unit variance, and the changes in their covariance and mean."""
    variances, vectors = np.linalg.eigh(covariance)
    variances = variances.clip(_TINY)
    directions = vectors / np.sqrt(variances)
    informed = (1 - np.exp(-2 * log_sd) * variances).clip(_UNINFORMED)
    scores = mean @ directions * (informed > _UNINFORMED)
    kept = 1 / (informed + np.exp(-2 * law.logs)[:, None] * variances)  # of each, by atom
    average = law.probabilities @ kept
    moves = (kept - average) * scores
    change = (moves.T * law.probabilities) @ moves + np.diag(average - 1)
    return directions, change, (average - 1) * scores


def over_groups(
    noise: Noise, effects: slice, candidates: Candidates
) -> tuple[Spread, Floats | None]:
    """The change, and the candidates' probabilities. They are for these `effects` of each group.

    Axes are lettered n for the candidates, s for x = (z, -1), i and j for effects and g for groups,
    which come last so that NumPy's loops are long. A group's effects are then u - `lines` x.
    """
    width = len(noise.group_prior)
    prior = noise.group_prior[effects, effects]
    change = np.zeros((len(candidates.covariances), width, width))
    change[:, effects, effects] = np.linalg.inv(candidates.covariances) - np.linalg.inv(prior)
    # A group whose rows curve upward, as a lone zero's may, has no posterior under a wide prior.
    variances = np.einsum("gii->gi", noise.own)[:, effects]
    is_used = (variances <= (1 + _ROUNDING) * prior.diagonal()).all(axis=1)
    lines = np.concatenate([noise.gains, noise.effects[..., None]], axis=2).T * is_used
    precisions = _inverted(noise.own.T)[0][:, :, None] + change.T[..., None] * is_used
    conditional, log_determinants = _inverted(precisions)
    pulls = change[:, None] @ np.ascontiguousarray(lines)
    responses = np.einsum("ijng,nsjg->nsig", conditional, pulls)  # u's mean is these times x
    flat = *pulls.shape[:2], -1
    quadratic = (lines - responses).reshape(flat) @ pulls.reshape(flat).mT

    precision = np.eye(noise.size) + quadratic[:, :-1, :-1]
    covariances = np.linalg.inv(precision)
    shifts = np.matvec(covariances, quadratic[:, :-1, -1])
    log_weights = candidates.log_weights
    if not candidates.given:
        evidence = np.vecdot(quadratic[:, :-1, -1], shifts) - quadratic[:, -1, -1]
        evidence -= log_determinants.sum(axis=1) + np.linalg.slogdet(precision)[1]
        evidence -= is_used.sum() * np.linalg.slogdet(candidates.covariances)[1]
        log_weights = log_weights + evidence / 2
    if (weights := normalised(log_weights, covariances)) is None:
        return Spread(np.zeros((noise.size, noise.size))), None

    means = np.column_stack([shifts, -np.ones(len(shifts))])
    moments = means[:, :, None] * means[:, None]
    moments[:, :-1, :-1] += covariances
    moments *= weights[:, None, None]
    products = (moments @ responses.reshape(flat)).reshape(responses.shape)
    z_mean = weights @ shifts
    u_mean = -products[:, -1].sum(axis=0).T
    own = np.einsum("nsig,nsjg->gij", products, responses) + (weights @ conditional).T
    mixture = Spread(
        moments[:, :-1, :-1].sum(axis=0) - np.outer(z_mean, z_mean),
        products[:, :-1].sum(axis=0).T - u_mean[:, :, None] * z_mean,
        own - u_mean[:, :, None] * u_mean[:, None],
        z_mean,
        u_mean,
    )
    return mixture.plus(noise.spread, -1), weights


def gauss_rule(law: Grid, count: int) -> tuple[Floats, Floats]:
    """Log sds and their weights. The rule is in a scale on which all small sds are alike."""
    offset = np.exp(law.centre) / 2
    points = np.log(np.exp(law.logs) + offset)
    powers = np.vander(points - law.probabilities @ points, count, increasing=True)
    basis = np.linalg.qr(powers * np.sqrt(law.probabilities)[:, None])[0]
    nodes, rotation = np.linalg.eigh(basis.T @ (basis * points[:, None]))
    return np.log(np.exp(nodes) - offset), rotation[0] ** 2


def normalised(log_weights: Floats, covariances: Floats) -> Floats | None:
    """Of the candidates that give a posterior. There are none if it is lost in rounding."""
    is_proper = (np.einsum("nii->ni", covariances) > 0).all(axis=1) & np.isfinite(log_weights)
    if not is_proper.any():
        return None
    weights = np.exp(np.where(is_proper, log_weights - log_weights[is_proper].max(), -np.inf))
    return weights / weights.sum()


def _inverted(matrices: Floats) -> tuple[Floats, Floats]:
    """Of positive definite ones along the first two axes, and the logs of their determinants."""
    found = matrices.copy()
    determinants = np.ones(found.shape[2:])
    for k in range(len(found)):
        column = found[:, k].copy()
        determinants *= column[k]
        found[:, k] = 0.0
        found[k, k] = 1.0
        line = found[k] / column[k]
        found -= column[:, None] * line
        found[k] = line
    return found, np.log(np.abs(determinants))
