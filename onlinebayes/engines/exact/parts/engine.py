"""The engine of the exact count model, for a law with several linear predictors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law, marginal_priors
from onlinebayes.engines.chains.ensemble import Data, Ensemble
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.exact import checks
from onlinebayes.engines.exact.engine import ExactEngine, sampled_coefficients
from onlinebayes.engines.exact.parts.fitting import PartSites
from onlinebayes.engines.exact.parts.sampler import PartSampler
from onlinebayes.engines.exact.parts.target import Parts
from onlinebayes.engines.streaming.parts.priors import check_part_names
from onlinebayes.families.compound.counts import CompoundFamily
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.predictor import Part
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.posterior.tables import Prior


class ExactPartEngine(ExactEngine):
    family: CompoundFamily

    def _tiering(self) -> None:
        return None

    def _parts(self, bases: Sequence[Basis]) -> Parts:
        return Parts(self.family, self.prior, bases)

    def _sampler(self, data: Data) -> PartSampler:
        return PartSampler(self._parts(data.bases), data.rows)

    def priors(self) -> list[Prior]:
        _, sampler = self.present()
        compound = self.family.compound
        parts = sampler.parts
        laws: dict[str, Law | str] = {}
        sds: dict[str, Law | str] = {}
        for j in compound.written:
            own = sampler.priors[j]
            fixed = marginal_priors(parts.bases[j], *own.fixed)
            for found, more in (laws, fixed), (sds, parts.components[j].priors()):
                for name, law in more.items():
                    found[compound.label(compound.parts[j], name)] = own.prior.get(name, law)
        laws |= (self.family.plain.describe_prior() if compound.shared_kappa else {}) | sds
        return [Prior(name, law, name in self.prior) for name, law in laws.items()]

    def _parameters(self, sample: Sample, sampler: Any) -> SampledParameters:
        """Every part's coefficients, then kappa, then the sds."""
        compound = self.family.compound
        parts = self._parts(sample.bases)
        draws = sample.draws
        gammas, _, hyperparameters = parts.places()
        named: list[Parameter] = []
        values: list[Floats] = []
        for j in compound.written:
            basis = sample.bases[j]
            labels = (compound.label(compound.parts[j], name) for name in basis.names)
            named += [Parameter(label, "coefficient") for label in labels]
            values.append(draws[..., gammas[j]][..., : basis.n_fixed] @ basis.report.T)
        if compound.shared_kappa:
            named.append(Parameter("kappa", "dispersion"))
            values.append(np.exp(draws[..., gammas[1]] @ sample.bases[1].report.T))
        for part, own, places in zip(
            compound.parts, parts.components, hyperparameters, strict=True
        ):
            named += map(Parameter, [compound.label(part, name) for name in own.names], own.kinds)
            values.append(own.report(draws[..., places]))
        return SampledParameters(tuple(named), np.concatenate(values, axis=-1))

    def _of_part(self, sample: Sample, j: int) -> SampledCoefficients:
        parts = self._parts(sample.bases)
        gamma, effects, hyperparameters = (sample.flat[:, each[j]] for each in parts.places())
        return sampled_coefficients(
            parts.components[j], np.hstack([gamma, effects]), hyperparameters
        )

    def _coefficients(self, sample: Sample) -> Sequence[SampledCoefficients]:
        return [self._of_part(sample, 0)]

    def _other_parts(self, sample: Sample) -> dict[str, Part]:
        others = enumerate(self.family.compound.names[1:], 1)
        return {name: Part(sample.bases[j], self._of_part(sample, j)) for j, name in others}

    def _response(self, sample: Sample) -> Any:
        return CompoundCounts(self.family.compound, self._top(sample))

    def _check_chains(self, ensemble: Ensemble, bases: list[Basis]) -> None:
        checks.check_chains(ensemble, bases, self._parts(bases).names)
        sites = ensemble.run.state.sites
        expect(isinstance(sites, PartSites), "rows' sites")
        expect(len(sites.means) == len(ensemble.snapshot.positions), "rows' sites")
        expect(len(sites.gamma) == ensemble.run.state.n_gamma, "rows' sites")
        expect_finite("rows' sites", *sites)

    def _check_prior(self, bases: list[Basis]) -> None:
        check_part_names(self.family.compound, self.prior, bases)
