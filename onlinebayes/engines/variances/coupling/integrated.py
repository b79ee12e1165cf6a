"""The evidence for one dispersion and one sd of the eliminated groups, far from the fit's own.

Each group's effect is integrated by adaptive Gauss-Hermite quadrature, and then the shared noise z
by Laplace's method. All else that the fit knows of z, such as its prior, is held as it is.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.variances.coupling.terms import Term
from onlinebayes.engines.variances.noise import Noise
from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats

_SCORES, _SHARES = hermegauss(7)
_LOG_SHARES = np.log(_SHARES) + _SCORES**2 / 2  # over the normal density that the rule assumes
_FARTHEST = 200.0  # of a log odds, where its exponential is far from overflow
_MOST_STEPS = 40  # none is longer than one in a log mean
_NEAR_MODE = 0.3  # in sds: a Newton step so short leaves the quadrature centred well enough
_SETTLED = 0.05  # a step's gain in log evidence times its length, which is about its error
_MOST_WORK = 1e8  # rows times squared coefficients: past it, z's precision is taken as diagonal
_TINY = 1e-300


class Node(NamedTuple):
    """Where the stored effects have this `prior_variance`. Z has a `mean` and a `covariance`.

    Given z, the `effects` have `variances`, and each falls by `shares` of its rows' moves.
    """

    log_evidence: float
    prior_variance: float
    mean: Floats
    effects: Floats
    covariance: Floats
    variances: Floats
    shares: Floats


class _Given(NamedTuple):
    """With z held: as in a `Node`, and then the rows' slope and information in z."""

    log_evidence: float
    effects: Floats
    variances: Floats
    shares: Floats
    slope: Floats
    information: Floats


class Integrated:
    """For negative binomial `rows`, none of them frozen, and a `term` with one effect a group."""

    def __init__(self, rows: Derivatives, noise: Noise, term: Term) -> None:
        from scipy.sparse import csr_array

        live = rows.live
        self._y = live.spec.response(live.rows).copy()
        self._weights = live.weights
        self._codes = term.codes
        self._loadings = loadings = term.loadings[0]
        effects = noise.effects[:, 0]
        prior = noise.group_prior.item()
        entries = loadings, (term.codes, np.arange(len(loadings)))
        self._by_group = csr_array(entries, shape=(len(effects), len(loadings)))
        self._weighted = self._by_group.copy()
        self._weighted.data = live.weights[self._weighted.indices]
        self._columns = live.layout.multiply(live.rows, noise.stored_root)
        self._offsets = rows.means - self._at_rows(effects)
        self._counts, places = np.unique(self._y[self._y > 0], return_inverse=True)
        self._tallies = np.bincount(places, live.weights[self._y > 0])

        own = self._at_rows(noise.own.ravel()) * loadings
        slopes, curvatures = rows.sites_at(rows.means, np.minimum(own, rows.variances))
        variances = 1 / (self._by_group @ (curvatures * loadings) + 1 / prior)
        sizes, axes = np.linalg.eigh(np.eye(noise.size) - self._information(curvatures, variances))
        self._held_precision = (axes * sizes.clip(0)) @ axes.T
        self._held_slope = -slopes @ self._columns

        # The move in z that keeps the mean count, for each unit that the effects' variance gains.
        lifts = loadings**2 / 2
        lifts -= self._at_rows(variances * (self._by_group @ (curvatures * lifts)))
        self._keeping = -(curvatures * lifts) @ self._columns
        identity = np.eye(noise.size)
        shares = curvatures * variances[term.codes]
        self.start = Node(0.0, prior, np.zeros(noise.size), effects, identity, variances, shares)

    def summed(self, values: Floats) -> Floats:
        """For each group, its rows' loadings on z times these."""
        return np.asarray(self._by_group.multiply(values) @ self._columns)

    def at(self, kappa: float, variance: float, near: Node) -> Node:
        """By Newton's steps from a node that is `near`."""
        mean = near.mean + self._keeping * (variance - near.prior_variance)
        effects = near.effects * min(variance / near.prior_variance, 1)
        for _ in range(_MOST_STEPS):
            given = self._given(self._offsets + self._columns @ mean, effects, kappa, variance)
            held = self._held_slope - self._held_precision @ mean
            inverse = elimination.factorise(given.information + self._held_precision)[1]
            scores = inverse @ (held + given.slope)
            gain = scores @ scores / 2
            log_evidence = given.log_evidence + gain + (self._held_slope + held) @ mean / 2
            step = scores @ inverse
            moves = self._columns @ step
            length = max(np.abs(moves).max(), 1.0)
            mean = mean + step / length
            effects = given.effects - self._by_group @ (given.shares * moves) / length
            if length == 1 and gain * math.sqrt(np.mean(moves**2)) < _SETTLED:
                break
        log_evidence += np.log(inverse.diagonal()).sum()
        covariance = inverse.T @ inverse
        return Node(
            log_evidence, variance, mean, effects, covariance, given.variances, given.shares
        )

    def _given(self, offsets: Floats, start: Floats, kappa: float, variance: float) -> _Given:
        from scipy.special import betaln

        offsets = offsets - math.log(kappa)
        modes, sds = self._modes(offsets, start, kappa, variance)
        middle, width = offsets + self._at_rows(modes), self._at_rows(sds)
        y, sizes = self._y, self._y + kappa
        heights, pulls = np.empty((2, len(_SCORES), len(modes)))
        shares = np.empty((len(_SCORES), len(y)))
        for j, score in enumerate(_SCORES):
            logs = middle + score * width
            odds = _odds(logs)
            np.divide(1, 1 + odds, out=shares[j])
            heights[j] = _LOG_SHARES[j] - (modes + score * sds) ** 2 / (2 * variance)
            heights[j] -= self._weighted @ (sizes * np.log1p(odds) + kappa * logs)
            pulls[j] = self._by_group @ (self._weights * shares[j] * (y * odds - kappa))
        tops = heights.max(axis=0)
        heights -= tops
        chances = np.exp(heights, out=heights)
        totals = chances.sum(axis=0)
        chances /= totals
        log_evidence = (tops + np.log(totals * sds / math.sqrt(variance))).sum()
        log_evidence -= self._tallies @ betaln(self._counts, kappa)

        first, second = _SCORES @ chances, _SCORES**2 @ chances
        of_rows = chances.take(self._codes, axis=1)
        of_rows *= shares
        share = of_rows.sum(axis=0)
        curvatures = self._weights * sizes * (share - np.einsum("jr,jr->r", of_rows, shares))
        slopes = self._weights * (y - sizes * share)

        # By Stein's identity, a group's information is its slope's covariance with its effect.
        pulls *= chances
        information = (first * pulls.sum(axis=0) - _SCORES @ pulls) * sds / variance
        whole = (self._by_group @ (curvatures * self._loadings)).clip(_TINY)
        lost = (1 - information / whole).clip(0, 1) / whole
        return _Given(
            float(log_evidence),
            modes + sds * first,
            sds**2 * (second - first**2),
            curvatures * lost[self._codes],
            slopes @ self._columns,
            self._information(curvatures, lost),
        )

    def _modes(
        self, offsets: Floats, effects: Floats, kappa: float, variance: float
    ) -> tuple[Floats, Floats]:
        """And the sds that the curvatures there give."""
        reach = np.abs(self._loadings).max()
        for _ in range(_MOST_STEPS):
            odds = _odds(offsets + self._at_rows(effects))
            weights = self._weights / (1 + odds)
            slopes = weights * (self._y * odds - kappa)
            curvatures = weights * (self._y + kappa) * odds / (1 + odds)
            precisions = self._by_group @ (curvatures * self._loadings) + 1 / variance
            steps = (self._by_group @ slopes - effects / variance) / precisions
            effects = effects + steps / np.sqrt(1 + (reach * steps) ** 2)
            if (steps**2 * precisions).max() < _NEAR_MODE**2:
                break
        return effects, precisions**-0.5

    def _information(self, curvatures: Floats, variances: Floats) -> Floats:
        """On z, from rows whose effects have these variances."""
        columns, sums = self._columns, self.summed(curvatures)
        if columns.size * columns.shape[1] > _MOST_WORK:
            return np.diag(curvatures @ columns**2 - variances @ sums**2)
        return (columns.T * curvatures) @ columns - (sums.T * variances) @ sums

    def _at_rows(self, effects: Floats) -> Floats:
        return effects[self._codes] * self._loadings


def _odds(logs: Floats) -> Floats:
    """Kappa over each mean, from the logs of the means over kappa."""
    return np.exp(-logs.clip(-_FARTHEST, _FARTHEST))
