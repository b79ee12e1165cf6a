"""Widths where events are few, so that the rows' log-likelihoods are far from quadratic.

Two things then matter. At another sd the rows have other sites, so the fit is repeated at a few
nodes of each sd's law. And at any one sd the posterior is skewed, so that the best Gaussian is too
narrow. Linear response mends that (Giordano, Broderick and Jordan, 2018): for rows with third
derivatives t and covariances V, the precision loses half of the matrix t_i V_ij² t_j.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.variances.loadings import Arrow, Loadings, Renewal
from onlinebayes.engines.variances.mixing import BlockSd, gauss_rule
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.grids import Grid

_NODES = 4  # of an sd's law
_MOST_STEPS = 8  # at a node: later ones change no sd by 1%
_SETTLED = 0.03  # a step that moves no row's predictor or its variance by more is the last
_LONGEST_MOVE = 1.5  # of where a row's site expands, in one step
_NUDGE = 1e-3  # of a predictor, for the third derivatives
_MOST_SKEWED = 2.0  # past this variance of a predictor, the series in it stops converging

Sites = Callable[[Floats, Floats], tuple[Floats, Floats]]
"""From the rows' means `(n, k)` and covariances, to their weighted slopes and curvatures."""


class Rows(NamedTuple):
    """Each has k predictors, and they are in order of their eliminated `groups`.

    `columns` and `loadings` multiply the stored coefficients and the group's effects. If they
    `are_typical` of all the rows, it is worth repeating the fit.
    """

    means: Floats
    columns: Floats
    loadings: Floats
    groups: Ints
    sites: Sites
    are_typical: bool


class Refitter:
    """A refit raises `Indefinite` where the rows' sites allow no posterior."""

    def __init__(self, noise: Noise, rows: Rows) -> None:
        self._noise = noise
        self._sites = rows.sites
        self._loadings = rows.loadings
        count = len(noise.own)
        roots = elimination.level_factors(np.ascontiguousarray(noise.own))[0]
        shared = np.tensordot(rows.columns, noise.stored_root, 1)
        own = rows.loadings
        if own.size:
            shared -= np.einsum("ike,iep->ikp", own, noise.gains[rows.groups])
            own = np.einsum("ike,ief->ikf", own, roots[rows.groups])
        self._rows = Loadings(rows.means, shared, own, rows.groups, count)
        self._effects = Loadings(noise.effects, -noise.gains, roots, np.arange(count), count)
        self._u = self._effects._replace(mean=0 * noise.effects, shared=0 * noise.gains)
        self._covariances = self._rows.covariances()
        self._slopes, self._curvatures = rows.sites(rows.means, self._covariances)

    @functools.cached_property
    def skewed(self) -> Spread:
        """The change at the fit's own sds."""
        count, width = self._noise.effects.shape
        size = self._noise.size
        same = Renewal(
            np.zeros(size),
            np.eye(size),
            np.zeros((count, width)),
            np.zeros((count, width, size)),
            np.broadcast_to(np.eye(width), (count, width, width)),
        )
        return self._moments(same, self._rows)[0].plus(self._noise.spread, -1)

    def centre(self, spread: Spread) -> Centre | None:
        """Where the noise must stand, with this spread, for the rows' slopes to balance again.

        A wider log mean would otherwise raise the mean count. The spread's own means are left out.
        """
        levels = np.concatenate([spread.cross, spread.own, self._noise.effects[..., None]], axis=2)
        in_u = self._rows._replace(own=self._loadings)
        covariances = in_u.covariances_under(Arrow(spread.shared, np.empty(0), levels))
        slopes, curvatures = self._sites(self._rows.mean, covariances)
        change = self._rows.summed(curvatures - self._curvatures, slopes - self._slopes)
        try:
            new = change.posterior()
        except elimination.Indefinite:
            return None
        return Centre(new.mean, self._u.renewed(new).mean)

    def over_block(self, sd: BlockSd) -> tuple[Spread, Grid]:
        """The further change from this sd, and its law with the sites free to follow it."""
        mean = self._noise.fit.mean[sd.places, None]
        shared = self._noise.fit.root[sd.places, None]
        own = np.zeros((len(mean), 1, self._rows.own.shape[2]))
        penalised = Loadings(mean, shared, own, np.zeros(len(mean), np.intp), self._rows.n_groups)
        change, law = self._over(penalised, sd.log_sd, sd.law)
        return self._less_centring(change) if sd.is_averaged else Spread(*change[:3]), law

    def over_groups(self, effect: int, law: Grid) -> tuple[Spread, Grid]:
        """Likewise for the sd of one effect, which is independent of the others a priori."""
        mean, shared, own = (each[:, effect, None] for each in self._effects[:3])
        log_sd = np.log(self._noise.group_prior[effect, effect]) / 2
        penalised = self._effects._replace(mean=mean, shared=shared, own=own)
        change, law = self._over(penalised, log_sd, law)
        return self._less_centring(change), law

    def _less_centring(self, change: Spread) -> Spread:
        """Refits have balanced the rows' slopes, so take off what `centre` will add for them."""
        centre = self.centre(self._noise.spread.plus(change))
        return change.plus(Spread(0 * change.shared, 0.0, 0.0, *centre), -1) if centre else change

    def _over(self, penalised: Loadings, log_sd: float, law: Grid) -> tuple[Spread, Grid]:
        """The log evidence has for its slope in the log sd the sum of E[(b / sd)²] - 1.

        How much the refit adds to that, at each node, corrects the law.
        """
        nodes, weights = gauss_rule(law, _NODES)
        found = []
        added = []
        for node in nodes:
            change = np.exp(-2 * node) - np.exp(-2 * log_sd)
            curvatures = np.full((len(penalised.mean), 1, 1), change)
            prior = penalised.summed(curvatures, -change * penalised.mean)
            held = prior.posterior()
            refitted, rows = self._refit(prior, held)
            before, after = (_squares(penalised.renewed(each)) for each in (held, refitted))
            added.append((after - before) * np.exp(-2 * node))
            found.append(self._moments(refitted, rows))
        slopes = np.interp(np.exp(law.logs), [0, *np.exp(nodes)], [0, *added])
        evidence = (np.cumsum(slopes) - slopes / 2) * (law.logs[1] - law.logs[0])
        at_nodes = Grid.weigh(nodes, np.log(weights) + np.interp(nodes, law.logs, evidence))
        mixture = _mixture(found, at_nodes.probabilities)
        change = mixture.plus(self._noise.spread, -1).plus(self.skewed, -1)
        with np.errstate(divide="ignore"):
            return change, Grid.weigh(law.logs, np.log(law.probabilities) + evidence)

    def _refit(self, prior: Arrow, start: Renewal) -> tuple[Renewal, Loadings]:
        """Newton steps."""
        means = self._rows.mean
        covariances = self._covariances
        found = start
        rows = self._rows.renewed(found)
        for _ in range(_MOST_STEPS):
            later = part_way((means, covariances), (rows.mean, rows.covariances()))
            if max(np.abs(later[0] - means).max(), np.abs(later[1] - covariances).max()) < _SETTLED:
                break
            means, covariances = later
            slopes, curvatures = self._sites(means, covariances)
            slopes = slopes + np.einsum("ikl,il->ik", curvatures, means - self._rows.mean)
            sites = self._rows.summed(curvatures - self._curvatures, slopes - self._slopes)
            found = prior.plus(sites).posterior()
            rows = self._rows.renewed(found)
        return found, rows

    def _moments(self, new: Renewal, rows: Loadings) -> tuple[Spread, Centre]:
        """Of z and u, where the `rows` are in the `new` noise."""
        response = _linear_response(rows, self._sites)
        size = len(new.mean)
        u = self._u.renewed(new)
        core = np.eye(size) + response.core
        cross = u.shared @ core + u.own @ response.levels[:, :, :size]
        own = u.covariances() + u.covariances_under(response)
        spread = Spread(new.root @ core @ new.root.T, cross @ new.root.T, own)
        return spread, Centre(new.mean, u.mean)


def part_way(before: tuple[Floats, Floats], target: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """The rows' next means and covariances. A large variance moves less far, as in the fit."""
    means, covariances = before
    least = np.minimum(target[1], covariances).max(axis=(1, 2), keepdims=True)
    widening = (target[1] - covariances) * 2 / (2 + least)
    return means + (target[0] - means).clip(-_LONGEST_MOVE, _LONGEST_MOVE), covariances + widening


def tempering_of(variances: Floats) -> Floats:
    """A third derivative is multiplied by this twice, once for each of two predictors."""
    return np.sqrt(_MOST_SKEWED / np.maximum(variances, _MOST_SKEWED))


def _linear_response(rows: Loadings, sites: Sites) -> Arrow:
    """What skewness adds to the noise's covariance.

    Each row of the matrix t_i V_ij² t_j is summed onto its diagonal. That is exact for the levels
    of a factor, and needs no pairs of rows.
    """
    covariances = np.ascontiguousarray(rows.covariances())
    variances = np.einsum("ikk->ik", covariances)
    tempering = tempering_of(variances)
    active = np.flatnonzero(variances.any(axis=0))
    curvatures = sites(rows.mean, covariances)[1]
    no_slopes = np.zeros(rows.mean.shape)
    thirds = []
    for nudge in _NUDGE * np.eye(variances.shape[1])[active]:
        third = (sites(rows.mean + nudge, covariances)[1] - curvatures) / _NUDGE
        thirds.append(third * tempering[:, None] * tempering[:, :, None])
    echoes = [rows.covariances_under(rows.summed(third, no_slopes)) for third in thirds]
    lost = np.zeros(covariances.shape)
    lost[:, active[:, None], active] = np.einsum("kiab,liab->ikl", thirds, echoes)
    return rows.summed((lost + lost.mT) / 4, no_slopes)


def _squares(quantities: Loadings) -> float:
    """Their expected sum."""
    return float(sum(np.vdot(each, each) for each in quantities[:3]))


def _mixture(moments: list[tuple[Spread, Centre]], weights: Floats) -> Spread:
    spreads, centres = zip(*moments, strict=True)
    z, u = map(np.array, zip(*centres, strict=True))
    z_mean, u_mean = weights @ z, np.tensordot(weights, u, 1)
    z, u = z - z_mean, u - u_mean
    between = Spread(
        np.einsum("n,np,nq->pq", weights, z, z),
        np.einsum("n,ngi,np->gip", weights, u, z),
        np.einsum("n,ngi,ngj->gij", weights, u, u),
        z_mean,
        u_mean,
    )
    within = (np.tensordot(weights, each, 1) for each in zip(*spreads, strict=True))
    return between.plus(Spread(*within))
