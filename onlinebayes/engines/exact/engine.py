"""The engine of the exact count model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.components import VarianceComponents
from onlinebayes.design.priors import Law, check_names, fixed_prior, marginal_priors
from onlinebayes.engines.chains.engine import ChainEngine
from onlinebayes.engines.chains.ensemble import Data, Ensemble
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.sample import Sample
from onlinebayes.engines.exact import checks
from onlinebayes.engines.exact.problem import build, group_prior, hyperparameter_names
from onlinebayes.engines.exact.sampler import ExactCountSampler
from onlinebayes.engines.streaming import priors
from onlinebayes.errors import DataError
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior.counts import BEFORE_ANY_ROW, WIDEST_LAW, Counts
from onlinebayes.posterior.normal import LEVEL_SCALE
from onlinebayes.posterior.parameters import Parameter, SampledParameters
from onlinebayes.posterior.sampled import SampledCoefficients
from onlinebayes.posterior.tables import Prior

MOST_EFFECTS = 20_000  # of one group term: every draw keeps them all
_KEPT_DRAWS = [0.01, 0.99]  # with few groups, the wildest draws of their covariance have no mean


class ExactEngine(ChainEngine):
    eliminates = True

    def absorbed(self, state: ChainState | None, rows: Floats) -> ChainState:
        for group in self.encoder.formulas[0].groups:
            levels = self.encoder.levels[self.encoder.slot(group.factor)]
            if (count := len(levels.labels) * len(group.effects)) > MOST_EFFECTS:
                raise DataError(
                    f"{group.name} has {count:,} effects, and the exact model takes "
                    f"{MOST_EFFECTS:,}. Fit a sample of the groups, or use "
                    "NegativeBinomialRegression."
                )
        return super().absorbed(state, rows)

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
        basis, problem = data.bases[0], sampler.problem
        laws: dict[str, Law | str] = {
            **marginal_priors(basis, problem.fixed_precision, problem.fixed_linear)
        }
        laws |= NegativeBinomial().describe_prior()
        laws |= VarianceComponents(basis, self.prior, priors.SD_PRIOR.scale).priors()
        return [Prior(name, self.prior.get(name, laws[name]), name in self.prior) for name in laws]

    def _uninformed(self, n: int) -> Floats:
        return np.ones(n)

    def _sampler(self, data: Data) -> ExactCountSampler:
        basis = data.bases[0]
        names = hyperparameter_names(basis, self.prior)
        gibbs = self.recipe.options["method"] == "polya-gamma"
        return ExactCountSampler(build(basis, data.rows, self.prior), names, gibbs)

    def _hyperparameters(self, basis: Basis) -> list[Parameter]:
        """In the order of `summary()`."""
        groups = group_prior(basis, self.prior)
        sds = [block.name for block in basis.blocks] + groups.names[: len(groups.laws)]
        return [
            Parameter("kappa", "dispersion"),
            *(Parameter(name, "sd") for name in sds),
            *(Parameter(name, "correlation") for name in groups.names[len(groups.laws) :]),
        ]

    def _parameters(self, sample: Sample, sampler: Any) -> SampledParameters:
        basis = sample.bases[0]
        logs = sample.draws[..., sample.state.size :]
        groups = group_prior(basis, self.prior)
        n_blocks = len(basis.blocks)
        values = [
            sample.draws[..., : basis.n_fixed] @ basis.report.T,
            np.exp(logs[..., [-1, *range(n_blocks)]]),
        ]
        if groups.names:
            values.append(groups.report(logs[..., n_blocks:-1]))
        coefficients = (Parameter(name, "coefficient") for name in basis.names)
        parameters = (*coefficients, *self._hyperparameters(basis))
        return SampledParameters(parameters, np.concatenate(values, axis=-1))

    def _coefficients(self, sample: Sample) -> Sequence[SampledCoefficients]:
        draws, covariance = sample.flat, None
        groups = group_prior(sample.bases[0], {})
        if groups.names:
            logs = draws[:, -1 - len(groups.names) : -1]
            logs = logs.clip(*np.quantile(logs, _KEPT_DRAWS, axis=0))
            standard = groups._replace(to_stored=np.eye(len(groups.laws)))
            covariance = standard.covariance(logs).mean(axis=0)
        return [SampledCoefficients(draws[:, : sample.state.size], LEVEL_SCALE, covariance)]

    def _response(self, sample: Sample) -> Counts:
        """The largest count is bounded from the layout, which is all that a lagging sample has."""
        layout = sample.bases[0].layout
        least_offset = layout.offset(layout.low[None]).item()
        top = np.log1p(layout.high[self.encoder.response_slot()]) - least_offset
        return Counts.sampled(sample.flat[:, -1].copy(), float(top))

    def _check_chains(self, ensemble: Ensemble, bases: list[Basis]) -> None:
        checks.check_chains(ensemble, bases, self.prior)

    def _check_prior(self, bases: list[Basis]) -> None:
        names = [p.name for p in self._hyperparameters(bases[0]) if p.kind != "correlation"]
        check_names(self.prior, bases[0], names)
        fixed_prior(bases[0], self.prior, 1.0, 0.0)
