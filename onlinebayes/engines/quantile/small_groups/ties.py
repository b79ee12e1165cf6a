"""Values that many rows share, such as a cost of zero, which no shift of one law describes.

A row may take such a value *outright*, whatever its predictor. Or its latent response may have
fallen in the gap around that value, where no other row lies: below a floor, or above a cap. The
location model learns how often each happens.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.responses import in_order
from onlinebayes.numerics.arrays import Bools, Floats, Ints

_TIED_SHARE = 0.05  # of the rows: a lesser tie does not hold the location model
_FEWEST_TIED = 10  # rows: fewer are no mass of their own
_CLEARANCE = 0.75  # in normal scores: nearer, it matters that ties are likelier in some groups
_ROUNDING = 1e-12  # relative: an offset has been added and taken away
_FINE_JITTER = 0.1  # of the other values' mean distance: a coarser one spreads the tie out
_NEARLY_ALL = 0.85  # of the rows: past it, the jittered tie's edge is too sharp for the errors' law


class Imputed(NamedTuple):
    """Each row's latent error and its scale. The `outright` rows took the ties at these `places`.

    `ends` has a very low error for each of those rows, and a very high one.
    """

    errors: Floats
    scales: Floats
    outright: Ints
    places: Ints
    ends: Floats


class Ties(NamedTuple):
    """The tied `rows`, each with the place of its value among the `values`.

    Each value's gap is from its `lows` to its `highs`. A row's response is its value plus its
    entry of `shifts`, which are from offsets and jitter.
    """

    rows: Ints
    places: Ints
    values: Floats
    lows: Floats
    highs: Floats
    shifts: Floats
    ranks: Floats  # of each value's middle row, as a share of all

    @classmethod
    def of(cls, values: Floats, response: Floats, weights: Floats, jitter: float) -> "Ties":
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        shares = np.bincount(codes, weights) / weights.sum()
        heavy = [
            place
            for place in np.flatnonzero((shares > _TIED_SHARE) & (counts >= _FEWEST_TIED))
            if shares[place] > _NEARLY_ALL
            or jitter * (1.0 - shares[place])
            <= _FINE_JITTER * (shares @ np.abs(distinct - distinct[place]))
        ]
        tied = np.array(heavy, np.intp)
        rows = np.flatnonzero(np.isin(codes, tied))
        neighbours = np.concatenate([[-np.inf], distinct - jitter / 2, [np.inf]])
        lows = np.where(tied > 0, neighbours[tied] + jitter, -np.inf)
        ranks = (shares.cumsum() - shares / 2)[tied]
        places = np.searchsorted(tied, codes[rows])
        return cls(
            rows, places, distinct[tied], lows, neighbours[tied + 2], response - values, ranks
        )

    @property
    def is_free(self) -> Bools:
        """For each row, whether it is in no tie."""
        found = np.ones(len(self.shifts), bool)
        found[self.rows] = False
        return found

    def are_at(self, responses: Floats) -> Bools:
        """Whether each of these, for each row, is a tied value."""
        values = (responses - self.shifts)[..., None]
        return np.asarray(np.isclose(values, self.values, _ROUNDING, 0.0).any(axis=-1))

    def leave(self, tau: float, imputed: Imputed, weights: Floats) -> bool:
        """Whether the quantile lies clear of the outright rows on each side."""
        shares = self._outright_shares(tau, imputed, weights)
        normal = NormalDist()
        low, high = (normal.cdf(normal.inv_cdf(tau) + side * _CLEARANCE) for side in (-1, 1))
        return bool(shares.clip(0.0).sum() < low and high < 1.0 + shares.clip(None, 0.0).sum())

    def _outright_shares(self, tau: float, imputed: Imputed, weights: Floats) -> Floats:
        """Of the rows, for each tie. It is negative for one above the quantile."""
        shares = np.bincount(imputed.places, weights[imputed.outright], len(self.values))
        return np.where(self._are_below(tau), 1.0, -1.0) * shares / weights.sum()

    def _are_below(self, tau: float) -> Bools:
        """Which ties usually lie below the quantile."""
        return np.isinf(self.lows) | ((self.ranks < tau) & np.isfinite(self.highs))

    def gaps(self) -> Floats:
        """Between which each tied row's latent response would lie, `(2, rows)`."""
        return np.array([self.lows, self.highs])[:, self.places] + self.shifts[self.rows]

    def errors_for(self, tau: float, imputed: Imputed) -> Floats:
        """With each outright row on that side of the quantile where its tie usually lies."""
        errors = imputed.errors.copy()
        errors[imputed.outright] = np.where(self._are_below(tau)[imputed.places], *imputed.ends)
        return errors

    def observed(self, latent: Floats, tau: float, imputed: Imputed, weights: Floats) -> Floats:
        """Each row's quantile, if `latent` is that of its predictor plus `errors_for` it.

        One in a gap is its tie. One on a tie's unusual side stays at the tie, until that tie's
        outright rows have all changed sides.
        """
        ordered = in_order(self.errors_for(tau, imputed), weights)
        law = np.linspace(0.0, 1.0, len(ordered)), ordered
        shares = self._outright_shares(tau, imputed, weights)
        jumps = np.interp(tau + shares, *law, -np.inf, np.inf) - np.interp(tau, *law)
        found = latent - self.shifts
        for value, low, high, jump in zip(self.values, self.lows, self.highs, jumps, strict=True):
            found += np.clip(value - found, min(jump, 0.0), max(jump, 0.0))
            found[(low < found) & (found < high)] = value
        return found + self.shifts
