"""The marginal posterior of the zeros' coefficients, which is far from normal if zeros are few.

As the logit falls, the likelihood levels off and leaves a tail as wide as the prior's. With the
counts' own law held, a row's log-likelihood is a sum of softplus functions of its logit. The live
rows give those, with weights calibrated so that the slope and the curvature are those of all rows.

The counts' law answers, and gains half its pull times its move. The pull follows how many of the
zeros seen are extra ones, and the move follows how many of all rows should be. Where those are
many, that gain nearly cancels the loss and its error would swamp the difference. The likelihood is
then tempered instead, to the same curvature.

Points are the coefficients less their means, in units that make the normal fit standard.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.families.compound.family import INFLATED
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs

_NODES, _SHARES = np.polynomial.hermite_e.hermegauss(9)
_SHARES = _SHARES / _SHARES.sum()

# Terms within one cell are merged. Calibration makes up for what that loses to second order.
_LOGIT_CELL = 0.4
_LOADING_CELL = 0.15

_LARGEST_LOGIT = 200.0  # its exponent is finite, and it is far past where a softplus bends
_MOST_CROSSED = 16  # coefficients: with more, only the curvature along each axis is calibrated
_USUAL_TILT, _MOST_TILT = 0.3, 0.8  # of a term's weight: the root mean square, and the largest
_RIDGE = 1e-8  # of a diagonal: a factor's columns give the same total many times over
_ALLOWED_ERROR = 1.0  # of the log density, at the far end of its tail
_LEAST_INFORMATION = 0.03  # of the rows in any direction, as a share of the posterior's
_CELLS_AT_ONCE = 2**16  # terms times points that stay in the cache


class Quadratic(NamedTuple):
    """A log density's slope at zero, and its curvature, which is positive at a peak."""

    slope: Floats
    curvature: Floats


class Terms(NamedTuple):
    """Each adds `weights * softplus(logits + loadings @ point)` to the log-likelihood.

    Those with positive weights are of zeros, and their logits are the odds of being extra ones.
    """

    weights: Floats
    logits: Floats
    loadings: Floats

    @staticmethod
    def of_rows(spec: PartSpec, rows: Floats, own: "Terms", log_chances: Floats) -> "Terms":
        """From the rows' `own` weights and logits. `log_chances` are of a zero count."""
        y = spec.response(rows)
        told = (y > 0) | (spec.censored(rows) == 0)  # a count of at least zero says nothing
        told &= own.weights > 0
        is_zero = y[told] == 0
        weights, logits, loadings = (each[told] for each in own)
        if spec.compound.zeros != INFLATED:
            signs = np.where(is_zero, -1.0, 1.0)
            return Terms(-weights, signs * logits, signs[:, None] * loadings)._merged()
        odds = np.minimum(logits - log_chances[told], _LARGEST_LOGIT / 2)
        of_zeros = Terms(weights[is_zero], odds[is_zero], loadings[is_zero])
        both = zip(Terms(-weights, logits, loadings), of_zeros, strict=True)
        return Terms(*map(np.concatenate, both))._merged()

    def _merged(self) -> "Terms":
        values = np.column_stack([self.logits, self.loadings])
        widths = np.append(_LOGIT_CELL, np.full(self.loadings.shape[1], _LOADING_CELL))
        keys = np.column_stack([self.weights > 0, np.rint(values / widths)])
        hashes = np.vecdot(keys, np.random.default_rng(0).random(keys.shape[1]))
        cells = np.unique(hashes, return_inverse=True)[1]
        weights: np.ndarray = np.bincount(cells, self.weights)
        centres = np.array([np.bincount(cells, self.weights * each) for each in values.T]) / weights
        return Terms(weights, centres[0], centres[1:].T.copy())

    def mean_derivatives(self, spread: float) -> tuple[Floats, Floats]:
        """Each softplus's first and second, over normal points with this sd."""
        sds = spread * np.linalg.norm(self.loadings, axis=1)
        chances = (1 + np.tanh((self.logits[:, None] + sds[:, None] * _NODES) / 2)) / 2
        return chances @ _SHARES, (chances * (1 - chances)) @ _SHARES

    def tallies(self) -> Floats:
        """What each adds, times its chance, to the pull and then to the move of the counts' law."""
        weighted = self.weights[:, None] * self.loadings
        of_zeros = (self.weights > 0)[:, None]
        return np.hstack([weighted * of_zeros, weighted * ~of_zeros])

    def gain(self, relief: Floats, second: Floats) -> Floats:
        """The quadratic form in changes of the tallies that takes `relief` off the curvature."""
        rates = np.split((self.tallies().T * second) @ self.loadings, 2)
        pull, move = (np.linalg.pinv(each, _RIDGE, hermitian=True) for each in rates)
        half = pull @ relief @ move / 2
        return np.block([[0 * half, half], [half.T, 0 * half]])

    def calibrated(self, wanted: Quadratic, first: Floats, second: Floats) -> "Terms":
        """With the least changes of the weights that give these mean derivatives in all.

        The slope comes again last, in case both could not be had.
        """
        size = len(wanted.slope)
        down, across = np.triu_indices(size) if size <= _MOST_CROSSED else np.diag_indices(size)
        slopes = first[:, None] * self.loadings
        curvatures = -second[:, None] * self.loadings[:, down] * self.loadings[:, across]
        totals = np.append(wanted.slope, wanted.curvature[down, across])
        both = self._tilted(np.hstack([slopes, curvatures]), totals, first)
        return both._tilted(slopes, wanted.slope, first)

    def _tilted(self, values: Floats, totals: Floats, chances: Floats) -> "Terms":
        """So that the weighted `values` have these `totals`, as far as the weights may change."""
        sizes = np.abs(self.weights)
        freedom = sizes / (chances + 1e-12)
        normal = (values.T * freedom) @ values
        normal += np.diag(_RIDGE * normal.diagonal() + 1e-30)
        changes = freedom * (values @ np.linalg.solve(normal, totals - self.weights @ values))
        tilt = np.sqrt(np.average((changes / sizes) ** 2, weights=sizes * chances + 1e-300))
        changes *= _USUAL_TILT / max(tilt, _USUAL_TILT)
        most = _MOST_TILT * sizes
        return self._replace(weights=self.weights + changes.clip(-most, most))


def _at_least(matrix: Floats, least: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * values.clip(least)) @ vectors.T


def _trust_in_gain(terms: Terms, relief: Floats, first: Floats, second: Floats) -> float:
    """The share of the relief to treat as a gain.

    Where no extra zeros are left, that gain is wrong by about itself times their present share.
    """
    tallies = first @ terms.tallies()
    gain = tallies @ terms.gain(relief, second) @ tallies / 2
    extra_zeros = (terms.weights < 0) * terms.weights * first
    share = extra_zeros @ first / extra_zeros.sum()
    return float(1 / (1 + abs(gain) * share / _ALLOWED_ERROR))


class ZeroDensity:
    """The likelihood is a mean over normal points with the sd `spread`: one for a variational fit,
    and zero for a fit at the mode. It is given with the counts' law `held`, and as `fitted`.
    """

    def __init__(
        self, terms: Terms, held: Quadratic, fitted: Quadratic, prior: Quadratic, spread: float
    ) -> None:
        first, second = terms.mean_derivatives(spread)
        identity = np.eye(len(prior.slope))
        relief = _at_least(fitted.curvature + prior.curvature - identity, 0.0)
        trust = _trust_in_gain(terms, relief, first, second)
        wanted = Quadratic(*(b + trust * (a - b) for a, b in zip(held, fitted, strict=True)))
        terms = terms.calibrated(wanted, first, second)

        whole = relief + _at_least(identity - prior.curvature, _LEAST_INFORMATION)
        tempering = (1 - trust) * np.linalg.eigvals(np.linalg.solve(whole, relief)).real.max()
        self.tempering = float(tempering)
        self._gain = terms.gain(relief - tempering * whole, second)
        self._tallies = terms.tallies()
        self._expected = first @ self._tallies
        self.terms = terms._replace(weights=(1 - tempering) * terms.weights)
        self._weighted = self.terms.weights[:, None] * terms.loadings
        self._prior = prior._replace(slope=prior.slope + wanted.slope - first @ self._weighted)

    def __call__(self, points: Floats, valued: bool) -> tuple[Floats, Floats]:
        """As a `LogDensity`."""
        pulls = points @ self._prior.curvature
        values = points @ self._prior.slope - np.vecdot(points, pulls) / 2
        gradients = self._prior.slope - pulls
        for run in runs(len(points), 1 + _CELLS_AT_ONCE // len(self.terms.weights)):
            odds = points[run] @ self.terms.loadings.T
            odds += self.terms.logits
            np.exp(np.minimum(odds, _LARGEST_LOGIT, out=odds), out=odds)
            totals = odds + 1
            chances = np.divide(odds, totals, out=odds)
            changes = chances @ self._tallies - self._expected
            answers = changes @ self._gain
            gradients[run] += chances @ self._weighted
            if valued:
                values[run] += np.log(totals) @ self.terms.weights + np.vecdot(changes, answers) / 2
            chances /= totals
            chances *= answers @ self._tallies.T
            gradients[run] += chances @ self.terms.loadings
        return values, gradients
