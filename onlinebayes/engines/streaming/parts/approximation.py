"""From a converged fit of several parts to their named parameters."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law
from onlinebayes.engines.shifts import Order
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts.cautions import weak_parts
from onlinebayes.engines.streaming.parts.coupling import MeanAlone
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.priors import PartPrior
from onlinebayes.engines.streaming.parts.sampling.sampled import Sampled
from onlinebayes.engines.streaming.parts.sampling.static import sampled
from onlinebayes.engines.streaming.parts.sampling_error import has_shifted, with_sampling_error
from onlinebayes.engines.streaming.parts.solver import Centre
from onlinebayes.engines.streaming.parts.widening import noise_of, shares_of, widen_parts
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.families.poisson import Poisson
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.assessment.working import WorkingFit
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.gaussian import Gaussian
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.panels import Paths
from onlinebayes.posterior.parameters import (
    CHAINS,
    DRAWS,
    GaussianParameters,
    Parameter,
    with_normal_rest,
)
from onlinebayes.posterior.part_predictors import marginal
from onlinebayes.posterior.predictor import Part

_PLAIN = Poisson()  # a part alone has no dispersion


class _Priors(NamedTuple):
    """What `Approximation` reads of a solver."""

    spec: Spec
    basis: Basis
    fixed_prior: tuple[Floats, Floats]
    group_prior: GroupPrior
    level_prior: None = None


def part_alone(
    basis: Basis,
    prior: PartPrior,
    groups: GroupPrior,
    solution: Solution,
    converged: bool,
    top: float,
) -> Approximation:
    """One part's, whose root still has the columns of the joint one."""
    spec = Spec(basis.encoder, _PLAIN, prior.prior, None)
    priors: Any = _Priors(spec, basis, prior.fixed, groups)
    return Approximation(priors, solution, converged, top)


class JoinedParts:
    """It answers as an `Approximation` does. `basis` and `coefficients` are the mean's."""

    def __init__(
        self,
        family: CompoundFamily,
        parts: list[Approximation],
        response: CompoundCounts,
        shares: Sequence[GaussianCoefficients] = (),
    ) -> None:
        self.family = family
        self.compound = family.compound
        self._response = response
        self.converged = parts[0].converged
        self.bases = [each.basis for each in parts]
        self.basis = self.bases[0]
        self._parts = parts
        self._shares = shares

    @property
    def response(self) -> CompoundCounts:
        return self._response

    @functools.cached_property
    def sampled(self) -> Sampled | None:
        """Where a normal law will not do. Forecasts still use the fit itself: a normal law with
        the moments of a curved ridge would have its mass far off that ridge."""
        return None

    @functools.cached_property
    def parts(self) -> list[Approximation]:
        """Each with its share of the joint coefficients, or of any draws."""
        shares = self.sampled.parts if self.sampled else self._shares
        for part, share in zip(self._parts, shares, strict=False):
            part._widened = share
        return self._parts

    def other_parts(self) -> dict[str, Part]:
        others = enumerate(self.compound.names[1:], 1)
        return {name: Part(self.bases[j], self.coefficients(j)) for j, name in others}

    def coefficients(self, j: int = 0) -> Any:
        """Of one formula's part."""
        return self.parts[j].coefficients()

    def working_fit(self, output: int) -> WorkingFit:
        return self.parts[output].working_fit()

    def paths(self) -> dict[str, Paths]:
        return {}

    @functools.cached_property
    def law(self) -> GaussianParameters:
        """Every part's coefficients, then kappa, then the sds, as `GaussianParameters` has them."""
        normal: list[Parameter] = []
        lone: list[tuple[Parameter, Grid]] = []
        joint: list[Parameter] = []
        _, scores, sds = self.sampled or (None, None, {})
        direction = None
        if self.compound.shared_kappa:
            log_kappa, direction = self._kappa(scores)
            lone.append((Parameter("kappa", "dispersion"), log_kappa))
        for part, each in self._with_terms():
            named = [
                p._replace(name=self.compound.label(part, p.name)) for p in each.law.parameters
            ]
            count = len(each.law.mean)
            normal += named[:count]
            lone += zip(named[count:], each.law.grids, strict=False)
            joint += named[count + len(each.law.grids) :]
        return GaussianParameters(
            (*normal, *(parameter for parameter, _ in lone), *joint),
            np.concatenate([each.law.mean for _, each in self._with_terms()]),
            np.concatenate([each.law.root for _, each in self._with_terms()]),
            tuple(
                Grid.of_draws(np.log(sds[each.name])) if each.name in sds else grid
                for each, grid in lone
            ),
            self.joint_draws(CHAINS * DRAWS),
            scores=scores,
            kappa_direction=direction,
        )

    def joint_draws(self, size: int) -> Floats:
        """Of the sds and correlations of group terms with several effects."""
        draws = _side_by_side([each.joint_draws(size) for each in self.parts])
        names = [
            self.compound.label(part, each.name)
            for part, own in self._with_terms()
            for each in own.law.parameters[len(own.law.mean) + len(own.law.grids) :]
        ]
        for place, name in enumerate(names):
            if self.sampled and (values := self.sampled.sds.get(name)) is not None:
                draws[:, place] = values[np.arange(size) * len(values) // size]
        return draws

    def _kappa(self, scores: Floats | None) -> tuple[Grid, Floats]:
        """The law of a shared one, and the direction of the noise that moves its logarithm."""
        own = self.parts[1].law
        (centre,), (root,) = own.mean, own.root
        spread = float(np.linalg.norm(root))
        if scores is None:
            return Grid.normal(centre, spread), root / spread
        return Grid.of_draws(centre + with_normal_rest(root[None], scores)[0]), root / spread

    def priors(self) -> dict[str, Law | str]:
        laws = self.family.plain.describe_prior() if self.compound.shared_kappa else {}
        for part, each in self._with_terms():
            laws |= {self.compound.label(part, name): law for name, law in each.priors().items()}
        return {each.name: laws[each.name] for each in self.law.parameters if each.name in laws}

    def cautions(self) -> Iterator[str]:
        for part, each in self._with_terms():
            yield from (self.compound.about(part, caution) for caution in each.cautions())

    def _with_terms(self) -> list[tuple[int, Approximation]]:
        """All the parts but a shared kappa."""
        return [(self.compound.parts[j], self.parts[j]) for j in self.compound.written]


def _side_by_side(draws: list[Floats]) -> Floats:
    """Each part's are in an order of their own, so that the parts are independent."""
    return np.hstack([np.roll(each, j, axis=0) for j, each in enumerate(draws)])


def _centred(widened: Gaussian, centre: Centre) -> Gaussian:
    """With the fit's means, so that a posterior forecasts as its model does."""
    groups = widened.groups.copy()
    groups[:-1, :, -1] = centre.effects + groups[:-1, :, : len(centre.theta)] @ centre.theta
    return Gaussian(np.vstack([widened.cov, centre.theta]), groups)


class PartApproximation(JoinedParts):
    """Of a model with no drift."""

    def __init__(self, found: PartFit, top: float) -> None:
        self.found = with_sampling_error(found)
        family = found.solver.spec.family
        parts = [self._alone(j, top) for j in range(len(family.parts))]
        layouts, gammas = found.solver.layouts, found.solver.gammas
        alone = MeanAlone(self.found)
        self._joint = widen_parts(noise_of(self.found), parts, gammas, layouts.effects, alone)
        self._fit = found
        forecasting = _centred(
            self._joint.gaussian, found.solver.centre(self.found.solution.posterior)
        )
        response = CompoundCounts(family.compound, top, forecasting)
        super().__init__(family, parts, response, shares_of(self._joint, layouts, gammas))

    @functools.cached_property
    def sampled(self) -> Sampled | None:
        with one_blas_thread():
            return sampled(self._fit, self._joint)

    def _alone(self, j: int, top: float) -> Approximation:
        solver, solution = self.found.solver, self.found.solution
        layouts = solver.layouts
        own = solver.gammas[j]
        alone = Solution(
            marginal(solution.posterior, layouts.columns[j], layouts.effects[j]),
            Hyperparameters(_PLAIN.first_grid(), *solution.sds[j]),
            solution.mean[own],
            solution.root[own],
            solution.blocks[j],
            solution.group_information[j],
            solution.settled,
        )
        priors = solver.priors[j], solver.groups[j]
        return part_alone(solver.bases[j], *priors, alone, self.found.converged, top)

    def has_shifted(self, order: Order) -> bool:
        return has_shifted(self.found, order)

    def cautions(self) -> Iterator[str]:
        yield from super().cautions()
        live = self.found.likelihood
        joint = self.found.solution.posterior
        yield from weak_parts(live.spec, self.basis, live.layouts, joint, live.rows, live.weights)
