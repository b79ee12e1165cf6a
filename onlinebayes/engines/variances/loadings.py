"""Quantities that are linear in a fit's noise: predictors of rows, coefficients or group effects.

The noise here is standard normal, with a part that all share and a part for each group.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats, Ints


class Arrow(NamedTuple):
    """A quadratic in the noise, laid out as for `elimination.reduce`."""

    core: Floats
    linear: Floats
    levels: Floats

    def plus(self, other: "Arrow") -> "Arrow":
        return Arrow(*(a + b for a, b in zip(self, other, strict=True)))

    def posterior(self) -> "Renewal":
        """Of the noise, with this for a log-likelihood. It raises `Indefinite` if there is none."""
        size = len(self.linear)
        reduced = elimination.reduce(*self, np.eye(self.levels.shape[1]))
        mean, root = elimination.solve(np.eye(size) + reduced.precision, reduced.linear)
        lines = reduced.levels[:-1]
        gains = lines[:, :, :size]
        own_root = elimination.level_factors(np.ascontiguousarray(lines[:, :, size:-1]))[0]
        return Renewal(mean, root, lines[:, :, -1] - gains @ mean, -gains @ root, own_root)


class Renewal(NamedTuple):
    """The old noise in terms of a new one that is standard normal under some other law."""

    mean: Floats
    root: Floats
    own_mean: Floats
    own_on_shared: Floats
    own_root: Floats


class Loadings(NamedTuple):
    """Each of n items has k quantities: `mean + shared @ noise + own @ its group's noise`.

    The items are in order of their `groups`, of which there are `n_groups`.
    """

    mean: Floats
    shared: Floats
    own: Floats
    groups: Ints
    n_groups: int

    def renewed(self, new: Renewal) -> "Loadings":
        flat = self.shared.reshape(self.mean.size, len(new.mean))
        mean = self.mean + (flat @ new.mean).reshape(self.mean.shape)
        shared = (flat @ new.root).reshape(self.shared.shape)
        if not self.own.size:
            return self._replace(mean=mean, shared=shared)
        mean += np.einsum("ike,ie->ik", self.own, new.own_mean[self.groups])
        shared += np.einsum("ike,iep->ikp", self.own, new.own_on_shared[self.groups])
        own = np.einsum("ike,ief->ikf", self.own, new.own_root[self.groups])
        return self._replace(mean=mean, shared=shared, own=own)

    def covariances(self) -> Floats:
        return _products(self.shared, self.shared) + _products(self.own, self.own)

    def covariances_under(self, spread: Arrow) -> Floats:
        """If the noise had this matrix for its covariance."""
        size = len(spread.core)
        found = _products(np.tensordot(self.shared, spread.core, 1), self.shared)
        if not self.own.size:
            return found
        by_level = np.einsum("ike,iep->ikp", self.own, spread.levels[self.groups])
        cross = _products(by_level[:, :, :size], self.shared)
        return found + cross + cross.mT + _products(by_level[:, :, size:-1], self.own)

    def summed(self, curvatures: Floats, slopes: Floats) -> Arrow:
        """Of the items' quadratics, which have these derivatives at `mean`."""
        size = self.shared.shape[2]
        both = np.concatenate([self.shared, self.own], axis=2)
        weighted = np.einsum("ikl,ilp->ikp", curvatures, both)
        weighted = np.concatenate([weighted, slopes[..., None]], axis=2)
        core = np.tensordot(self.shared, weighted, ((0, 1), (0, 1)))
        levels = np.zeros((self.n_groups, self.own.shape[2], weighted.shape[2]))
        if self.own.size:
            starts = np.flatnonzero(np.diff(self.groups, prepend=-1))
            by_item = np.einsum("ike,ikp->iep", self.own, weighted)
            levels[self.groups[starts]] = np.add.reduceat(by_item, starts)
        return Arrow(core[:, :size], core[:, -1], levels)


def _products(left: Floats, right: Floats) -> Floats:
    return np.einsum("ikp,ilp->ikl", left, right)
