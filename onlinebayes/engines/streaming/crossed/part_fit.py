"""A sparse model's fit under a law with several predictors.

The steps are those of `parts.fit`, with a likelihood and a solver that hold the tiers.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.crossed.fit import EVERY_ROW, Guess, Points, Sites, TieredFit
from onlinebayes.engines.streaming.crossed.part_sums import lift, summed
from onlinebayes.engines.streaming.crossed.priors import TierPriors
from onlinebayes.engines.streaming.crossed.rows import TieredRows
from onlinebayes.engines.streaming.crossed.solver import TieredSolution, TierSteps
from onlinebayes.engines.streaming.crossed.sums import TierSums
from onlinebayes.engines.streaming.fit import UNFITTABLE
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts.approximation import part_alone
from onlinebayes.engines.streaming.parts.fit import PartFit, attempt
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.mixing import Mixer
from onlinebayes.engines.streaming.parts.priors import CENTRES
from onlinebayes.engines.streaming.parts.solver import Centre, PartSolution, PartSolver, Sds
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.errors import DataError
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import Reduced
from onlinebayes.numerics.tiered.pattern import count_effects
from onlinebayes.posterior.part_predictors import marginal
from onlinebayes.posterior.tier_parts import TieredPartsAtRows, joint_moments
from onlinebayes.posterior.tiered import TieredGaussian

_FINER = 1 / 3  # of the sds' tolerance: parts that are confounded magnify their error
_FOLLOWED = 0.2  # of the last step in a log sd: the most that gamma may move before the next


class _Start(NamedTuple):
    """It stands for the posterior of an earlier fit, which had other cells."""

    points: Points


class _Solver(PartSolver):
    """Its sums are still the rows' means and sites, and its posteriors are `TieredSolution`s.

    If it `floors`, rows that curve upward count as flat. With small groups, kappa overshoots after
    each step of their sds until the sites catch up. So the next step waits for that, and only
    the solves between two such steps are mixed.
    """

    def __init__(self, spec: PartSpec, rows: TieredRows, guess: Guess | None, floors: bool) -> None:
        totals = np.array([rows.offset, 0, 0, rows.response])
        super().__init__(spec, rows.layouts, rows.gram, totals, rows.bases)
        centres = [priors.centre(rows.bases[0], rows.response, rows.offset)]
        centres += [CENTRES[part] for part in rows.layouts.parts[1:]]
        tier_priors = TierPriors(spec, rows, [each.prior for each in self.priors], centres)
        tier_priors.tolerance *= 1 if spec.rough else _FINER
        self.tiers = TierSteps(rows, tier_priors, guess.for_tiers if guess else None)
        self._floors = floors
        self.mixer = Mixer()
        self._last_step = 1.0 if guess is None else 0.0

    def centre(self, posterior: Any) -> Centre:
        if isinstance(posterior, _Start):
            means, covs = posterior.points
            theta = np.zeros(self.layouts.size)
            theta[self._kappa_column] = means[0, LOG_KAPPA]
            effects = np.zeros(count_effects(self.tiers.rows.design.spans))
            return Centre(theta, effects, covs[0, LOG_KAPPA, LOG_KAPPA])
        dense = posterior.gaussian.dense
        gains = dense[self._kappa_column, 1:]
        return Centre(dense[:, 0], posterior.gaussian.effects.table[:, 0], gains @ gains)

    def summed(self, means: Floats, sites: Sites, centre: Centre, n_probes: int) -> TierSums:
        """Of weighted sites about these means."""
        tiers = self.tiers
        sites = self._beside_shocks(sites)
        sums = summed(
            tiers.rows, self.spec.compound.constants, means, sites, n_probes, self._floors
        )
        if centre.effects.size:
            lift(sums, tiers.rows, tiers.priors.at(tiers.step.parameters), centre.effects)
        return sums

    def _beside_shocks(self, sites: Sites) -> Sites:
        """Sites are taken without a part's shocks, so other parts answer only to their level."""
        slopes, curvatures = sites
        if (last := self.tiers.solution) is None:
            return sites
        for part, basis, own in zip(self.layouts.parts, self.bases, self.gammas, strict=True):
            if basis.shocks:
                stored = basis.left_out @ last.mean[own]
                shocks = basis.layout.multiply(self.tiers.rows.rows, stored[:, None])
                shocks -= np.average(shocks, 0, np.abs(curvatures[:, part, part]) + 1e-300)
                answers = curvatures[:, part] * shocks
                answers[:, part] = 0
                slopes = slopes + answers
        return slopes, curvatures

    def solve(
        self, sums: Any, sds: tuple[Sds, ...], centre: Centre, learns: bool = True
    ) -> PartSolution:
        means, sites = sums
        if self._pending():
            self.mixer.forget()
        reduced = self.tiers.reduced(self.summed(means, sites, centre, self.tiers.n_probes))
        found = super().solve(reduced, sds, centre, learns)  # type: ignore[arg-type]
        self.stored = found.posterior
        learns = learns and self._has_followed(found)
        settled = self.tiers.finish(found.mean, found.root, learns) and learns and found.settled
        if learns and self.tiers.step.settled:
            self.tiers.step = self.tiers.step._replace(parameters=self.tiers.parameters)
        elif learns:
            self._last_step = self._pending()
        return found._replace(posterior=self.tiers.solution, settled=settled)  # type: ignore[arg-type]

    def _pending(self) -> float:
        """The largest step that the next solve takes in the tiers' sds."""
        after = self.tiers.step.parameters
        return max(np.abs(after[key] - own).max() for key, own in self.tiers.parameters.items())

    def _has_followed(self, found: PartSolution) -> bool:
        """Whether gamma has done moving after the last step of the tiers' sds."""
        if self.tiers.solution is None:
            return False
        moves = np.abs(found.mean - self.tiers.solution.mean)
        felt = moves > self.spec.tolerance * np.linalg.norm(found.root, axis=1)
        return bool(moves[felt].max(initial=0) <= _FOLLOWED * self._last_step)

    def _reduce(self, sums: Any, groups: list[Floats], centre: Centre) -> Reduced:
        return sums


@dataclass(frozen=True, eq=False, kw_only=True)
class _Likelihood(PartLikelihood):
    tiered_solver: _Solver

    def solver(self) -> PartSolver:
        return self.tiered_solver

    def mixer(self) -> Mixer:
        return self.tiered_solver.mixer

    @functools.cached_property
    def offsets(self) -> Floats:
        found = np.tile(np.array(self.spec.compound.constants, float), (len(self.rows), 1))
        found[:, MEAN] += self.layouts.layouts[0].offset(self.rows)
        return found

    def points(self, posterior: Any) -> Points:
        if isinstance(posterior, _Start):
            return posterior.points
        gaussian = posterior.gaussian if isinstance(posterior, TieredSolution) else posterior
        return joint_moments(self.layouts, gaussian, self.spec.compound.constants, self.rows)[:2]

    def site_sums(self, weights: Floats, means: Floats, sites: Sites) -> Any:
        return means, _weighted(weights, sites)

    def total(self, means: Floats, sites: Sites) -> Any:
        return self.site_sums(self.weights, means, sites)


class PartsFit(TieredFit):
    """`stored` is the joint Gaussian of all parts' stored coefficients."""

    hyper: tuple[Sds, ...]

    @staticmethod
    def of(spec: PartSpec, rows: TieredRows, guess: Guess | None) -> "PartsFit":
        """Cells that share rows which curve upward may have no joint maximum, unless it floors."""
        found = None
        for start, floors in [(guess, False)] * bool(guess) + [(None, False), (None, True)]:
            solver = _Solver(spec, rows, start, floors)
            live = _Likelihood(
                spec, rows.layouts, None, rows.rows, rows.weights, tiered_solver=solver
            )
            first: Any = start and _start_from(spec, start, rows.rows)
            found = attempt(live, first, start.hyper if start else None) or found
            if found is not None and found.converged:
                break
        if found is None:
            raise DataError(UNFITTABLE)
        return PartsFit(found)

    def __init__(self, found: Any) -> None:
        self.found: PartFit = found
        self.live: _Likelihood = found.likelihood
        self._solver: _Solver = found.solver
        self._solution: PartSolution = found.solution
        super().__init__(self._solver.tiers)
        self.stored = self._solver.stored
        self.hyper = self._solution.sds
        self.points = found.points
        self.weighted_sites = _weighted(self.rows.weights, found.sites)
        self.converged = found.converged
        self.centre = self._solver.centre(self.solution)

    def sites(self, at: Points, chosen: Ints | slice = EVERY_ROW) -> Sites:
        y, censored = (each[chosen] for each in self.live.observed)
        found = self.live.spec.family.matrix_sites(y, censored, *map(np.ascontiguousarray, at))
        return _weighted(self.rows.weights[chosen], found)

    def points_of(self, gaussian: TieredGaussian) -> Points:
        return self.live.points(gaussian)

    def part(self, j: int) -> tuple[Any, Solution]:
        solver, solution = self._solver, self._solution
        own = solver.gammas[j]
        alone = Solution(
            marginal(self.stored, solver.layouts.columns[j], slice(0, 0)),
            Hyperparameters(self.live.spec.family.plain.first_grid(), *solution.sds[j]),
            solution.mean[own],
            solution.root[own],
            solution.blocks[j],
            np.eye(0),
            solution.settled,
        )
        priors = solver.bases[j], solver.priors[j], solver.groups[j]
        return part_alone(*priors, alone, self.converged, 0.0).solver, alone

    def _summed(self, at: Points, n_probes: int) -> TierSums:
        return self._solver.summed(at[0], self.sites(at), self.centre, n_probes)

    def _gamma(self, reduced: Reduced) -> tuple[Floats, Floats]:
        return self._solver.gamma(reduced, self.centre, self._solver.log_sds(self.hyper))


def _start_from(spec: PartSpec, guess: Guess, rows: Floats) -> _Start:
    each = [own.at(rows) for own in guess.predictors]
    at_rows = TieredPartsAtRows(each, spec.compound.parts, spec.compound.constants, rows)
    return _Start(at_rows.moments()[:2])


def _weighted(weights: Floats, sites: Sites) -> Sites:
    return weights[:, None] * sites[0], weights[:, None, None] * sites[1]
