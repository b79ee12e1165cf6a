"""A Gaussian fit as a linear function of independent standard normals, and changes to its spread.

Gamma is `mean + root @ z`. An eliminated group's effects are their mean, less `gains @ z`, plus a
noise u of their own. Every reason to widen a fit is a `Spread` of (z, u), and those add.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onlinebayes.numerics import elimination
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients, covariance_root

_TINY = 1e-300


class Spread(NamedTuple):
    """The covariance of z, and for each group that of u with z and that of u; or changes in them.

    A change that leaves u alone has zeros for those two. A mixture over an sd also moves the means
    of z and u.
    """

    shared: Floats
    cross: Floats | float = 0.0
    own: Floats | float = 0.0
    shared_mean: Floats | float = 0.0
    own_mean: Floats | float = 0.0

    def plus(self, other: "Spread", times: float = 1.0) -> "Spread":
        return Spread._make(a + times * b for a, b in zip(self, other, strict=True))


class Centre(NamedTuple):
    """The means of z and of each group's u."""

    shared: Floats
    own: Floats


@dataclass(frozen=True, eq=False)
class Noise:
    """`transform` takes gamma to the stored coefficients."""

    fit: GaussianCoefficients
    transform: Floats

    @functools.cached_property
    def stored_root(self) -> Floats:
        return self.transform @ self.fit.root

    @property
    def size(self) -> int:
        """Of z."""
        return self.fit.root.shape[1]

    @functools.cached_property
    def gains(self) -> Floats:
        return np.tensordot(self._stored_gains, self.stored_root, 1)

    @functools.cached_property
    def effects(self) -> Floats:
        """Their means."""
        taken_out = np.einsum("gip,p->gi", self._stored_gains, self.fit.gaussian.mean)
        return self._lines[:, :, -1] - taken_out

    @property
    def own(self) -> Floats:
        """The covariance of each group's u."""
        return self._lines[:, :, len(self.transform) : -1]

    @property
    def group_prior(self) -> Floats:
        """The covariance that the fit gave to a group's effects a priori."""
        return self.fit.gaussian.groups[-1, :, len(self.transform) : -1]

    @property
    def spread(self) -> Spread:
        """Under the fit itself."""
        return Spread(np.eye(self.size), 0.0, self.own)

    def centre_of(self, spread: Spread, start: Centre | None = None) -> Centre:
        """Its means, from a `start` or from zero."""
        shared, own = start or (np.zeros(self.size), np.zeros(self.effects.shape))
        return Centre(shared + spread.shared_mean, own + spread.own_mean)

    def with_law(self, spread: Spread, centre: Centre) -> GaussianCoefficients:
        return self.centred(self.with_spread(spread), centre)

    def with_spread(self, spread: Spread) -> GaussianCoefficients:
        """The fit whose noise has this spread, about zero."""
        gaussian = self.fit.gaussian
        factor, inverse = elimination.factorise(spread.shared)
        groups = gaussian.groups.copy()
        if self.effects.size and np.ndim(spread.cross):
            gains, conditional = self._given_theta(spread, inverse)
            intercepts = self.effects + gains @ gaussian.mean
            groups[:-1] = np.concatenate([gains, conditional, intercepts[..., None]], axis=2)
        stored = self.stored_root @ factor
        dense = np.vstack([stored @ stored.T, gaussian.mean])
        return GaussianCoefficients(Gaussian(dense, groups), self.fit.mean, self.fit.root @ factor)

    def centred(self, wide: GaussianCoefficients, centre: Centre) -> GaussianCoefficients:
        """One that is about zero, moved to this centre of the noise."""
        move = self.stored_root @ centre.shared
        groups = wide.gaussian.groups.copy()
        lines = groups[:-1]
        lines[:, :, -1] += centre.own - self.gains @ centre.shared + lines[:, :, : len(move)] @ move
        gaussian = Gaussian(np.vstack([wide.gaussian.cov, wide.gaussian.mean + move]), groups)
        return GaussianCoefficients(gaussian, wide.mean + self.fit.root @ centre.shared, wide.root)

    def _given_theta(self, spread: Spread, inverse_factor: Floats) -> tuple[Floats, Floats]:
        """K and V of each group's line."""
        whitened = np.tensordot(spread.cross, inverse_factor.T, 1)
        conditional = spread.own - whitened @ whitened.mT
        if (np.einsum("gii->gi", conditional) <= 0).any():
            roots = covariance_root(conditional)
            conditional = roots @ roots.mT
        scales = np.linalg.norm(self.stored_root, axis=1).clip(_TINY)
        to_z = np.linalg.pinv(self.stored_root / scales[:, None]) * (scales > _TINY) / scales
        regression = np.tensordot(whitened, inverse_factor @ to_z, 1)
        gains = self._stored_gains - regression
        return gains, (conditional + conditional.mT) / 2

    @property
    def _stored_gains(self) -> Floats:
        return self._lines[:, :, : len(self.transform)]

    @property
    def _lines(self) -> Floats:
        return self.fit.gaussian.groups[:-1]
