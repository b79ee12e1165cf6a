"""The engine of the exact count model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.named_contrasts import NamedContrasts
from onlinebayes.design.priors import Law, check_names, fixed_prior
from onlinebayes.design.sampled_names import named_draws, named_priors
from onlinebayes.design.sampled_tiering import Tiering, has_tiers
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.engines.chains.ensemble import Data, Ensemble
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.exact import checks
from onlinebayes.engines.exact.sampler import ExactCountSampler
from onlinebayes.engines.exact.target import build, variance_components
from onlinebayes.engines.exact.tiered import TieredCountSampler
from onlinebayes.engines.streaming import priors
from onlinebayes.errors import DataError
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.counts import BEFORE_ANY_ROW, WIDEST_LAW, Counts
from onlinebayes.posterior.normal import LEVEL_SCALE
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.posterior.tables import Prior

MOST_EFFECTS = 20_000  # of one group term, with no tiers
_KEPT_DRAWS = [0.01, 0.99]  # with few groups, the wildest draws of their covariance have no mean


class ExactEngine(ChainEngine):
    eliminates = True

    def __init__(self, *arguments: Any, family: Family) -> None:
        super().__init__(*arguments)
        self.family = family

    def _tiering(self) -> Tiering | None:
        return Tiering(most_grouped=MOST_EFFECTS, named=tuple(self.prior))

    def absorbed(self, state: ChainState | None, rows: Floats) -> ChainState:
        new = super().absorbed(state, rows)
        if has_tiers(new.stream.layouts):
            return new
        for group in (each for formula in self.encoder.formulas for each in formula.groups):
            levels = self.encoder.levels[self.encoder.slot(group.factor)]
            if (count := len(levels.labels) * len(group.effects)) > MOST_EFFECTS:
                raise DataError(
                    f"{group.name} has {count:,} effects, and with this law the exact model takes "
                    f"{MOST_EFFECTS:,}. Fit a sample of the groups, or use "
                    "NegativeBinomialRegression."
                )
        return new

    def predict(self, batch: Any) -> Floats:
        with one_blas_thread():
            return super().predict(batch)

    def predictive(self, batch: Any) -> CountLaw:
        with self.lock, one_blas_thread():
            if self.state is None:
                n = self._length_before_any_row(batch)
                return BEFORE_ANY_ROW.shared_law(0.0, WIDEST_LAW, n, self.stream)
            forecaster = self.forecaster()
            return forecaster.response.predictive(forecaster, batch)

    def priors(self) -> list[Prior]:
        data, sampler = self.present()
        basis = data.bases[0]
        target = sampler.target
        fixed = target.fixed_precision, target.fixed_linear
        centre = priors.centre(basis, target.counts.sum(), target.offsets.sum())
        laws: dict[str, Law | str] = {**named_priors(basis, *fixed, priors.WIDTH, centre)}
        laws |= self.family.describe_prior()
        laws |= variance_components(basis, self.prior).priors()
        return [Prior(name, self.prior.get(name, laws[name]), name in self.prior) for name in laws]

    def _uninformed(self, n: int) -> Floats:
        return np.ones(n)

    def _sampler(self, data: Data) -> ExactCountSampler:
        basis = data.bases[0]
        names = self._position_names(basis)
        if basis.tiers:
            return TieredCountSampler(self.family, basis, data.rows, self.prior, names)
        target = build(self.family, basis, data.rows, self.prior)
        return ExactCountSampler(self.family, target, names)

    def _position_names(self, basis: Basis) -> list[str]:
        """The hyperparameters', in a position's order. Some families ignore the last."""
        return [*variance_components(basis, self.prior).names, self.family.parameter or ""]

    def _hyperparameters(self, basis: Basis) -> list[Parameter]:
        """In the order of `summary()`."""
        components = variance_components(basis, self.prior)
        own = [Parameter(name, "dispersion") for name in self.family.describe_prior()]
        return own + list(map(Parameter, components.names, components.kinds))

    def _parameters(self, sample: Sample, sampler: Any) -> SampledParameters:
        basis = sample.bases[0]
        logs = sample.draws[..., sample.state.size :]
        values: list[Floats] = [named_draws(basis, self.present()[0].rows, sample.draws)]
        if self.family.parameter:
            values.append(np.exp(logs[..., -1:]))
        values.append(variance_components(basis, self.prior).report(logs[..., :-1]))
        coefficients = (Parameter(name, "coefficient") for name in basis.all_names)
        parameters = (*coefficients, *self._hyperparameters(basis))
        return SampledParameters(parameters, np.concatenate(values, axis=-1))

    def _coefficients(self, sample: Sample) -> Sequence[SampledCoefficients]:
        draws = sample.flat
        size = sample.state.size
        components = variance_components(sample.bases[0], self.prior)
        return [sampled_coefficients(components, draws[:, :size], draws[:, size:])]

    def _coefficient_entries(self, state: Any) -> Sequence[slice]:
        return [slice(state.size)]

    def _response(self, sample: Sample) -> Counts:
        return Counts.sampled(sample.flat[:, -1].copy(), self._top(sample))

    def _top(self, sample: Sample) -> float:
        """The largest count is bounded from the layout, which is all that a lagging sample has."""
        layout = sample.bases[0].layout
        least_offset = layout.offset(layout.low[None]).item()
        return float(np.log1p(layout.high[self.encoder.response_slot()]) - least_offset)

    def _check_chains(self, ensemble: Ensemble, bases: list[Basis]) -> None:
        checks.check_chains(ensemble, bases, self._position_names(bases[0]))
        checks.check_sites(ensemble)

    def _check_prior(self, bases: list[Basis]) -> None:
        names = [p.name for p in self._hyperparameters(bases[0]) if p.kind != "correlation"]
        check_names(self.prior, bases[0], names)
        NamedContrasts.of(bases[0], self.prior)
        fixed_prior(bases[0], self.prior, 1.0, 0.0)


def sampled_coefficients(
    components: VarianceComponents, theta: Floats, hyperparameters: Floats
) -> SampledCoefficients:
    """From one formula's draws."""
    covariance = None
    if eliminated := components.eliminated:
        logs = hyperparameters[:, eliminated.parameters]
        logs = logs.clip(*np.quantile(logs, _KEPT_DRAWS, axis=0))
        covariance = eliminated.covariance(logs).mean(axis=0)
    return SampledCoefficients(theta, LEVEL_SCALE, covariance)
