"""The coefficients of the mean and of a law's other parts as one Gaussian, beside a drift."""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.part_layouts import PartLayouts, diagonal, spans
from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.other_fit import OtherFit
from onlinebayes.engines.streaming.parts.sampling.reduced import Axes
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients


class JointFit(NamedTuple):
    """The mean's part is the first. Its noises come first too, and move no other part."""

    drift: DriftFit
    others: OtherFit
    layouts: PartLayouts
    bases: list[Basis]

    @staticmethod
    def of(fit: DriftFit) -> "JointFit":
        assert fit.others is not None
        bases = [fit.solver.basis, *fit.others.bases]
        layouts = PartLayouts(tuple(each.layout for each in bases), fit.solver.spec.family.parts)
        return JointFit(fit, fit.others, layouts, bases)

    @property
    def gammas(self) -> list[slice]:
        return spans([each.size for each in self.bases])

    @property
    def transform(self) -> Floats:
        return diagonal([each.transform for each in self.bases])

    def axes(self, root: Floats) -> Axes:
        """Of deviates that move gamma by these columns."""
        transform = diagonal([each.fitted_transform for each in self.bases])
        return Axes(root, transform @ root, np.empty((1, 0, root.shape[1])))

    def given_others(self, cov: Floats) -> Floats:
        """The covariance of the mean's coefficients if the others were known, from gamma's."""
        own = self.gammas[0]
        return np.linalg.inv(np.linalg.inv(cov)[own, own])

    def beside(self, given: Solution | GaussianCoefficients) -> GaussianCoefficients:
        """Where the mean's coefficients have this law, given the others."""
        size = len(given.mean)
        root = diagonal([given.root, self.others.root])
        root[:size, given.root.shape[1] :] = self.drift.solution.root @ self.others.theta_root
        return self.normal(np.append(given.mean, self.others.gamma), root)

    def normal(self, mean: Floats, root: Floats) -> GaussianCoefficients:
        """With these moments of gamma."""
        transform = self.transform
        stored = transform @ root
        dense = np.vstack([stored @ stored.T, transform @ mean])
        return GaussianCoefficients(Gaussian(dense, np.empty((1, 0, len(dense)))), mean, root)
