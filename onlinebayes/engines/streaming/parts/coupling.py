"""Small groups under a law with several predictors, by the plain law's linear response.

That takes one predictor and a dispersion. So the mean stands alone, the average row's log kappa is
held apart as the dispersion, and the other parts follow.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.streaming.derivatives import Derivatives
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.sites import Points
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.variances.coupling.laws import Coupling, coupled
from onlinebayes.engines.variances.coupling.linearised import Linearised, Moves
from onlinebayes.engines.variances.coupling.terms import Term, is_coupled
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid

# A coupling reads the rows' log means only for the skew of kappa's law. Here that law is normal in
# the logarithm, as it is to third order where a mean and its variance add up to so much more.
_UNSKEWED = math.log(3)


class _Alone(NamedTuple):
    """What a coupling reads of a plain likelihood."""

    spec: Spec
    layout: Layout
    rows: Floats
    weights: Floats
    sites: Callable[[Hyperparameters, Points], tuple[Floats, Floats]]


class Stretch(NamedTuple):
    """A noise's `direction` for each unit of log kappa, and what its mean and variance lack."""

    direction: Floats
    shift: float
    variance: float


class MeanAlone:
    """A fit of several parts, as a plain one. `noise` is the direction that moves log kappa."""

    def __init__(self, found: PartFit) -> None:
        self._found = found
        live, solver, solution, (_, covs), *_ = found
        self._reading = _average(found, LOG_KAPPA)
        self._centre = float(self._reading @ solution.mean)
        self._sd = float(np.linalg.norm(self._reading @ solution.root))
        self.noise = self._reading @ solution.root / (self._sd or 1.0)
        self._direction = _with_zeros_following(found)
        spec = Spec(live.spec.encoder, live.spec.family.plain, solver.priors[0].prior, None)
        alone: Any = _Alone(spec, live.layouts.layouts[0], live.rows, live.weights, self._sites)
        hyper = Hyperparameters(Grid.normal(self._centre, self._sd))
        means = self._centre + _UNSKEWED - covs[:, MEAN, MEAN]
        self.rows = Derivatives(alone, hyper, (means, covs[:, MEAN, MEAN]))

    def is_coupled(self, n_effects: int) -> bool:
        basis = self._found.solver.bases[0]
        return self._found.converged and is_coupled(basis, self.rows, basis.size + n_effects)

    def coupled(self, fit: Linearised, terms: Sequence[Term]) -> Coupling:
        """`fit` has gains on the noises of all parts' gamma. It may raise `Indefinite`.

        The result's gains move the other parts too, and so replace those on kappa's own `noise`.
        """
        if not self._sd:
            return coupled(self.rows, fit, terms)
        noise = np.pad(self.noise, (0, fit.gains.shape[1] - len(self.noise)))
        fit = fit._replace(gains=fit.gains - np.outer(fit.gains @ noise, noise))

        # The fit's own law has let the means follow, which the coupling will do again.
        pulls = fit.pulls(self.rows.in_dispersion[:1])
        following = fit.moves(pulls)
        information = self._sd**-2 + np.vdot(pulls, fit.coordinates(following))
        self.rows.hyper = Hyperparameters(Grid.normal(self._centre, information**-0.5))
        found = coupled(self.rows, fit, terms)
        shared = np.outer(found.of_dispersion, noise / self._sd - following.shared)
        own = np.outer(found.of_dispersion, -following.own)
        return found._replace(gains=Moves(found.gains.shared + shared, found.gains.own + own))

    def towards(self, law: Grid, mean: Floats, root: Floats) -> Stretch:
        """What gives this law to log kappa, in a gamma that has been widened for its sds."""
        gains = self._reading @ root
        if not (variance := float(gains @ gains)):
            return Stretch(gains, 0.0, 0.0)
        lacking = max(law.spread, self._sd) ** 2 - variance
        return Stretch(gains / variance, law.centre - float(self._reading @ mean), lacking)

    def _sites(self, hyper: Hyperparameters, points: Points) -> tuple[Floats, Floats]:
        means, covs = self._found.points
        means = means + (hyper.dispersion.centre - self._centre) * self._direction
        means[:, MEAN] += points[0] - self.rows.means
        scales = np.ones(means.shape)
        scales[:, MEAN] = np.sqrt(points[1] / self.rows.variances.clip(1e-300))
        covs = covs * scales[:, None] * scales[:, :, None]
        slopes, curvatures = self._found.likelihood.sites((means, covs))
        return slopes[:, MEAN], curvatures[:, MEAN, MEAN]


def _average(found: PartFit, part: int) -> Floats:
    """Gamma's weights in the average row's predictor. A part that the law lacks has none."""
    solver = found.solver
    weights = np.zeros(len(found.solution.mean))
    if part in solver.layouts.parts:
        j = solver.layouts.parts.index(part)
        basis = solver.bases[j]
        weights[solver.gammas[j]] = basis.gram[0] @ basis.transform / basis.gram[0, 0]
    return weights


def _with_zeros_following(found: PartFit) -> Floats:
    """How the predictors move for each unit of log kappa, with the means held."""
    direction = np.eye(N_PARTS)[LOG_KAPPA]
    gains = _average(found, ZERO) @ found.solution.root
    if variance := gains @ gains:
        information = found.likelihood.weights @ found.sites[1][:, ZERO]
        direction[ZERO] = -information[LOG_KAPPA] / max(information[ZERO], 1 / variance)
    return direction
