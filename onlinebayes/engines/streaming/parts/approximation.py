"""From a converged fit of several parts to their named parameters."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law
from onlinebayes.engines.streaming.approximation import Approximation
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.parts.cautions import weak_parts
from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.solver import Solution
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.variances.groups import GroupPrior
from onlinebayes.families.poisson import Poisson
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.normal import GaussianCoefficients
from onlinebayes.posterior.panels import Paths
from onlinebayes.posterior.parameters import CHAINS, DRAWS, GaussianParameters, Parameter
from onlinebayes.posterior.part_predictors import marginal

_PLAIN = Poisson()  # a part alone has no dispersion


class _Priors(NamedTuple):
    """What `Approximation` reads of a solver."""

    spec: Spec
    basis: Basis
    fixed_prior: tuple[Floats, Floats]
    group_prior: GroupPrior
    level_prior: None = None


class _OnePart(Approximation):
    @functools.cached_property
    def _lone_law(self) -> Grid | None:
        """The plain law leaves out any group whose rows curve upward, as a lone zero's may.

        The fitted sd has counted those, so the law is then moved to have its peak there.
        """
        law = super()._lone_law
        group = self.solution.hyper.group
        if law is None or group is None:
            return law
        variances = self.solution.posterior.groups[:, 0, -2]  # the prior's is the last
        if variances.max() <= variances[-1] * (1 + 1e-9):
            return law
        fitted = np.log(self.solver.group_prior.report(group).item())
        return Grid(law.logs + fitted - law.peak, law.probabilities)


class PartApproximation:
    """It answers as an `Approximation` does. `basis` and `coefficients` are the mean's."""

    def __init__(self, found: PartFit, top: float) -> None:
        self.found = found
        self.converged = found.converged
        self.compound = found.solver.spec.compound
        self.bases = found.solver.bases
        self.basis = self.bases[0]
        self.response = CompoundCounts(self.compound, top, found.solution.posterior)
        self.parts = [self._alone(j, top) for j in range(len(self.bases))]

    def _alone(self, j: int, top: float) -> Approximation:
        """One part's, whose root still has the columns of the joint one."""
        solver, solution = self.found.solver, self.found.solution
        layouts = solver.layouts
        own = solver.gammas[j]
        spec = Spec(solver.spec.encoder, _PLAIN, solver.priors[j].prior, None)
        priors: Any = _Priors(spec, self.bases[j], solver.priors[j].fixed, solver.groups[j])
        alone = Solution(
            marginal(solution.posterior, layouts.columns[j], layouts.effects[j]),
            Hyperparameters(_PLAIN.first_grid(), *solution.sds[j]),
            solution.mean[own],
            solution.root[own],
            solution.blocks[j],
            solution.group_information[j],
            solution.settled,
        )
        return _OnePart(priors, alone, self.converged, top)

    def coefficients(self, j: int = 0) -> GaussianCoefficients:
        """Of one formula's part."""
        posterior, _, mean, root, *_ = self.parts[j].solution
        return GaussianCoefficients(posterior, mean, root)

    def paths(self) -> dict[str, Paths]:
        return {}

    @functools.cached_property
    def law(self) -> GaussianParameters:
        """Every part's coefficients, then kappa, then the sds, as `GaussianParameters` has them."""
        normal: list[Parameter] = []
        lone: list[tuple[Parameter, Grid]] = []
        joint: list[Parameter] = []
        if self.compound.shared_kappa:
            own = self.parts[1].law
            log_kappa = Grid.normal(own.mean.item(), float(np.linalg.norm(own.root)))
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
            tuple(grid for _, grid in lone),
            self.joint_draws(CHAINS * DRAWS),
        )

    def joint_draws(self, size: int) -> Floats:
        """Each part's are in an order of their own, so that the parts are independent."""
        found = [each.joint_draws(size) for each in self.parts]
        return np.hstack([np.roll(each, j, axis=0) for j, each in enumerate(found)])

    def priors(self) -> dict[str, Law | str]:
        laws = self.found.solver.spec.family.describe_prior() if self.compound.shared_kappa else {}
        for part, each in self._with_terms():
            laws |= {self.compound.label(part, name): law for name, law in each.priors().items()}
        return {each.name: laws[each.name] for each in self.law.parameters if each.name in laws}

    def cautions(self) -> Iterator[str]:
        for part, each in self._with_terms():
            yield from (self.compound.about(part, caution) for caution in each.cautions())
        yield from weak_parts(self.found)

    def _with_terms(self) -> list[tuple[int, Approximation]]:
        """All the parts but a shared kappa."""
        return [(self.compound.parts[j], self.parts[j]) for j in self.compound.written]
