"""Sample the zeros' fixed coefficients, where a normal law would be too narrow for them."""

import itertools
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sums import Sites, slopes_at
from onlinebayes.engines.streaming.parts.zero_density import Quadratic, Terms, ZeroDensity
from onlinebayes.families.compound.law import log_zero_chances
from onlinebayes.families.compound.taylor import ZERO
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.particles import GRADIENTS_A_CHAIN, KEPT_MOVES, hamiltonian_draws
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients

MOST_COEFFICIENTS = 200
"""Of the zeros' part, for them to be sampled: the cost grows as their square."""

_NEARLY_NORMAL = 0.03  # the logits' variance, by their information: sds are then right to 5%
_MOST_CHAINS, _FEWEST_CHAINS = 250, 40
_MOST_WORK = 1e8  # terms times gradients: about half a second


class SampledZeros(NamedTuple):
    """Draws along the `axes_of` the normal fit: `centre + scores @ stretch`.

    The `scores` are standardised. `tempering` is the share of the likelihood that was given up.
    """

    centre: Floats
    stretch: Floats
    scores: Floats
    tempering: float

    @staticmethod
    def of(density: ZeroDensity) -> "SampledZeros":
        size = density.terms.loadings.shape[1]
        affordable = int(_MOST_WORK / (GRADIENTS_A_CHAIN * len(density.terms.weights)))
        chains = min(max(affordable, _FEWEST_CHAINS, 20 * size // KEPT_MOVES), _MOST_CHAINS)
        with np.errstate(all="ignore"):
            draws = hamiltonian_draws(density, size, chains)
        centre = draws.mean(axis=0)
        deviations = draws - centre
        left, sds, right = np.linalg.svd(deviations / np.sqrt(len(draws)), full_matrices=False)
        stretch = (right.T * sds) @ right
        scores = np.sqrt(len(draws)) * left @ right
        return SampledZeros(centre, stretch, scores, density.tempering)

    def applied(
        self, basis: Basis, normal: GaussianCoefficients, directions: Floats
    ) -> GaussianCoefficients:
        """The zeros' part, with the mean and the covariance of these draws along `directions`."""
        fixed = slice(basis.n_fixed)
        loadings = normal.root[fixed] @ directions
        mean = normal.mean.copy()
        root = normal.root.copy()
        mean[fixed] += loadings @ self.centre
        root[fixed] = loadings @ self.stretch @ directions.T
        stored = basis.transform @ root
        dense = np.vstack([stored @ stored.T, basis.transform @ mean])
        return GaussianCoefficients(Gaussian(dense, normal.gaussian.groups), mean, root)


def axes_of(root: Floats) -> Floats:
    """Orthonormal directions of the noise, along which this root is the Cholesky factor."""
    directions, triangle = np.linalg.qr(root.T)
    return directions * np.sign(triangle.diagonal())


def is_skewed(informations: Floats, loadings: Floats) -> bool:
    """Given what each row tells of its logit, and how that moves with the standardised noise."""
    variances = np.vecdot(loadings, loadings)
    bends = np.linalg.eigvalsh((loadings.T * (informations * variances)) @ loadings)
    return bool(np.abs(bends).max() > _NEARLY_NORMAL)


def sampled_zeros(found: PartFit) -> SampledZeros | None:
    """Of a model with no drift."""
    live = found.likelihood
    if live.layouts.parts[-1] != ZERO or found.solver.bases[-1].n_fixed > MOST_COEFFICIENTS:
        return None
    axes = _Axes(found)
    if not is_skewed(live.weights * found.sites[1][:, ZERO, ZERO], axes.loadings):
        return None
    means = found.points[0]
    log_chances = log_zero_chances(live.spec.compound.variance, means)
    own = Terms(live.weights, means[:, ZERO], axes.loadings)
    terms = Terms.of_rows(live.spec, live.rows, own, log_chances)

    held = axes.likelihood(means, axes.held_sites())
    fitted = axes.likelihood(found.expansion[0], found.sites)
    return SampledZeros.of(ZeroDensity(terms, held, fitted, axes.prior(), 1.0))


class _Axes:
    """One for each of the zeros' fixed coefficients, standardised, along the last axis of arrays.

    The zeros' smooths and groups follow as they do in the fit, and the other parts stay put.
    """

    def __init__(self, found: PartFit) -> None:
        self.found = found
        live, solver, solution, *_ = found
        layouts = live.layouts
        own = solver.gammas[-1]
        self.centre = solver.centre(solution.posterior)
        self.gamma = solution.root @ axes_of(solution.root[own][: solver.bases[-1].n_fixed])
        self.theta = solver.transform @ self.gamma
        self.effects = -solution.posterior.groups[:-1, :, : layouts.size] @ self.theta
        self._regression = self.theta.copy(), self.effects.copy()
        self.gamma[: own.start] = 0
        self.theta[: layouts.columns[-1].start] = 0
        self.effects[:, : layouts.effects[-1].start] = 0
        self.loadings = self.moves(-1)

    def moves(self, j: int) -> Floats:
        """Of one part's predictor in each live row, if all parts were to follow as in the fit."""
        live = self.found.likelihood
        layouts = live.layouts
        theta, effects = self._regression
        found = layouts.layouts[j].multiply(live.rows, theta[layouts.columns[j]])
        for k in range(layouts.n_effects)[layouts.effects[j]]:
            found += live.design.loadings[:, k, None] * effects[live.design.members, k]
        return found

    def held_sites(self) -> Sites:
        """With the counts' predictors as uncertain as they are given the zeros' coefficients."""
        live = self.found.likelihood
        means, covs = self.found.points
        covs = covs.copy()
        covs[:, ZERO, :ZERO] = covs[:, :ZERO, ZERO] = 0
        moves = {part: self.moves(j) for j, part in enumerate(live.layouts.parts[:-1])}
        for one, other in itertools.product(moves, repeat=2):
            covs[:, one, other] -= np.vecdot(moves[one], moves[other])
        return live.sites((means, covs))

    def prior(self) -> Quadratic:
        _, solver, solution, *_ = self.found
        precision, linear = solver.prior(solver.log_sds(solution.sds), self.centre)
        pulls = np.linalg.inv(solution.posterior.groups[-1, :, len(self.theta) : -1]) @ self.effects
        slope = (linear - precision @ solution.mean) @ self.gamma
        curvature = self.gamma.T @ precision @ self.gamma + _over_groups(self.effects, pulls)
        return Quadratic(slope - _over_groups(self.centre.effects, pulls), curvature)

    def likelihood(self, means: Floats, sites: Sites) -> Quadratic:
        """With these sites for the live rows, about these means."""
        dense, groups = self.found.likelihood.total(means, sites)
        p = len(dense)
        slopes, in_groups = slopes_at(dense, groups, self.centre.theta, self.centre.effects)
        pulls = groups[:, :, :p] @ self.theta + groups[:, :, p:-1] @ self.effects / 2
        half = self.theta.T @ dense[:, :p] @ self.theta + _over_groups(self.effects, pulls)
        return Quadratic(slopes @ self.theta + _over_groups(in_groups, self.effects), half + half.T)


def _over_groups(first: Floats, second: Floats) -> Floats:
    """Products summed over the groups and their effects, which are the first two axes."""
    return np.tensordot(first, second, ((0, 1), (0, 1)))
