"""A dense fit's coupling, as the laws and the further spread with which it is widened."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.laws import Coupling, coupled
from onlinebayes.engines.variances.coupling.linearised import Linearised, Moves
from onlinebayes.engines.variances.coupling.ridge import Ridge, along_ridge, is_ridge
from onlinebayes.engines.variances.coupling.terms import Term, is_coupled, stored_terms
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.groups import MOST_JOINT, TIER_LEVELS
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.engines.variances.refitting import Rows
from onlinebayes.engines.variances.stored_slopes import StoredSds
from onlinebayes.engines.variances.widening import (
    SURE_SD,
    Further,
    Widened,
    fewest_coupled,
    is_mixed,
    widened,
)
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients, group_loadings

_HIGHEST_LEVEL = 0.75  # of an sd's law: only a heavy tail lifts its root mean square above that


class Laws(NamedTuple):
    dispersion: Grid
    blocks: Sequence[BlockSd | StoredSds]
    groups: Sequence[GroupSds]
    further: Further | None = None


def with_coupling(
    laws: Laws, basis: Basis, noise: Noise, rows: Derivatives, skewed: Rows | None
) -> Laws:
    count, width = noise.own.shape[:2]
    if not (_is_doubtful(laws, count) or is_coupled(basis, rows, basis.size + count * width)):
        return laws
    live = rows.live
    fewest = fewest_coupled(bool(skewed and skewed.are_typical))
    stored = stored_terms(basis, live.spec.prior, live.rows, laws.blocks, fewest)
    fit, eliminated = linearised(basis, live.rows, noise, laws.groups if count >= fewest else [])
    found = coupled(rows, fit, [*stored.values(), *eliminated])
    further = None
    if found.is_felt:
        centre = functools.partial(_centre, rows, fit, (count, width))
        is_centred = found.shift is not None and found.terms
        further = Further(spread_of(found, noise, bool(eliminated)), centre if is_centred else None)
    groups = [found.terms[-1].sds] if eliminated else laws.groups
    return Laws(found.dispersion, found.in_blocks(laws.blocks, stored), groups, further)


def ridge_of(laws: Laws, basis: Basis, noise: Noise, rows: Derivatives) -> Ridge | None:
    """Of kappa and the eliminated groups' sd, if they share one. `laws` has them separately."""
    if noise.own.shape[1] != 1 or not laws.groups:
        return None
    term = linearised(basis, rows.live.rows, noise, laws.groups)[1][0]
    if not is_ridge(rows, term, noise.size):
        return None
    return along_ridge(rows, noise, term, laws.dispersion)


def widened_along(ridge: Ridge, laws: Laws, noise: Noise) -> Widened:
    """The root's first column runs along the ridge, for any scores.

    New groups have the mean of the variance, as the intercept supposes, but not its far tail.
    """
    found = widened(noise, laws.blocks, [], None, Further(ridge.change))
    wide, sds = found.coefficients, laws.groups[0]
    root = wide.root
    if ridge.scores is not None:
        along = np.linalg.lstsq(root, noise.fit.root @ ridge.direction)[0]
        rotation, length = np.linalg.qr(along[:, None], "complete")
        root = root @ rotation * np.sign(length[0, 0])
    sd = min(math.hypot(*ridge.sd.moments()), ridge.sd.quantiles(np.array(_HIGHEST_LEVEL)).item())
    groups = wide.gaussian.groups.copy()
    groups[-1, 0, -2] *= (sd / sds.prior.report(sds.parameters).item()) ** 2
    wide = GaussianCoefficients(Gaussian(wide.gaussian.dense, groups), wide.mean, root)
    return found._replace(coefficients=wide, groups=[sds._replace(law=ridge.sd)])


def linearised(
    basis: Basis, rows: Floats, noise: Noise, groups: Sequence[GroupSds]
) -> tuple[Linearised, list[Term]]:
    """With the terms of these eliminated `groups`. Any other parts' noise comes after its own."""
    count, width = noise.own.shape[:2]
    codes, loadings = group_loadings(basis.layout, rows)
    places = basis.size + np.arange(count * width).reshape(count, width)
    gains = noise.gains.reshape(count * width, noise.size)
    fit = Linearised(
        basis,
        rows,
        np.concatenate([noise.fit.mean[: basis.size], noise.effects.ravel()]),
        np.vstack([noise.fit.root[: basis.size], -gains]),
        functools.partial(_through_own, noise.own),
        [(codes * width + j, each) for j, each in enumerate(loadings.T)],
    )
    is_apart = count > MOST_JOINT
    return fit, [Term(codes, loadings.T, places[:, e.effects], e, is_apart) for e in groups]


def _is_doubtful(laws: Laws, n_eliminated: int) -> bool:
    """Whether terms that a sparse fit would hold compete, and some sd is poorly known."""
    spreads = [each.spread for each in laws.groups if n_eliminated >= TIER_LEVELS]
    stored = (each for each in laws.blocks if isinstance(each, BlockSd) and each.is_group)
    large = [e.law.spread for e in stored if e.places.stop - e.places.start >= TIER_LEVELS]
    return bool(large) and max(spreads + large) >= SURE_SD


def spread_of(found: Coupling, noise: Noise, eliminates: bool) -> Spread:
    """Less what mixing over each term will add. If it `eliminates` a term, that is the last."""
    shape = noise.effects.shape
    spread = _of_gains(found.gains, shape)
    if found.shift is not None:
        spread = spread.plus(_of_shift(found.shift, shape))
    mixed = found.terms
    if eliminates and not is_mixed(noise, mixed[-1].sds):
        *mixed, last = mixed
        change = np.zeros(noise.own.shape)
        change[:, last.sds.effects, last.sds.effects] = last.change
        spread = spread.plus(_of_shift(last.shift, shape)._replace(own=change))
    for term in mixed:
        spread = spread.plus(_of_gains(term.gains, shape), -1)
    return spread


def _centre(
    rows: Derivatives, fit: Linearised, shape: tuple[int, int], wide: GaussianCoefficients
) -> Centre:
    """Where the rows' slopes balance again: a wider log mean would raise the mean count."""
    slopes = rows.thirds * (rows.variances - rows.live.points(wide.gaussian)[1]) / 2
    shared, own = fit.moves(fit.pulls(slopes[None]))
    return Centre(shared[0], own.reshape(shape))


def _through_own(covariances: Floats, pulls: Floats) -> Floats:
    by_group = pulls.reshape(len(pulls), *covariances.shape[:2])
    return np.einsum("gij,ngj->ngi", covariances, by_group).reshape(pulls.shape)


def _of_shift(shift: Moves, shape: tuple[int, ...]) -> Spread:
    return Spread(np.zeros((1, 1)), shared_mean=shift.shared[0], own_mean=shift.own.reshape(shape))


def _of_gains(gains: Moves, shape: tuple[int, ...]) -> Spread:
    z, u = gains.shared, gains.own.reshape(len(gains.own), *shape)
    return Spread(z.T @ z, np.tensordot(u, z, (0, 0)), np.einsum("ngi,ngj->gij", u, u))
