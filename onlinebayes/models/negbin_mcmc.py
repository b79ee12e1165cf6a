"""The exact posterior of the count model."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law, check_names, fixed_prior, marginal_priors
from onlinebayes.engines.chains.ensemble import Data
from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.chains.forecast import predictor
from onlinebayes.engines.exact.problem import build, group_prior, hyperparameter_names
from onlinebayes.engines.exact.sampler import ExactCountSampler
from onlinebayes.engines.streaming import priors
from onlinebayes.engines.streaming.forecast import LEVEL_SCALE, law_before_any_row
from onlinebayes.errors import DataError, require
from onlinebayes.families.counts.law import CountLaw
from onlinebayes.families.negative_binomial import NegativeBinomial
from onlinebayes.models import options as check
from onlinebayes.models.chain import ChainModel
from onlinebayes.models.negbin_mcmc_forecast import CountForecast, kappa_grid
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import tables
from onlinebayes.posterior.count_plots import count_figure

if TYPE_CHECKING:
    import pandas as pd

MOST_EFFECTS = 20_000  # of one group term: every draw keeps them all


class NegativeBinomialMCMC(ChainModel):
    """The model and the priors of `NegativeBinomialRegression`, sampled exactly.

    `method="hamiltonian"` mixes well at any mean count. `"polya-gamma"` is the classical Gibbs
    step, which needs the `exact` extra and is slow unless the counts are near kappa.

    A draw costs O(rows + coefficients³) for each variance, and is linear in the largest grouping.
    """

    _eliminates = True

    def __init__(
        self,
        formula: str,
        *,
        method: str = "hamiltonian",
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        refresh: float = 0.05,
        prior: Mapping[str, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
    ) -> None:
        self._gibbs = check.one_of("method", method, "hamiltonian", "polya-gamma") != "hamiltonian"
        super().__init__(
            formula,
            [formula],
            {"method": method},
            chains=chains,
            time=time,
            window=window,
            refresh=refresh,
            prior=prior,
            seed=seed,
            missing=missing,
            response_kind="count",
        )
        if self._gibbs:
            require("polyagamma", "exact")
        self._counts: CountForecast | None = None

    def _absorb(self, state: Any, rows: Floats) -> Any:
        for group in self._encoder.formulas[0].groups:
            levels = self._encoder.levels[self._encoder.slot(group.factor)]
            if (count := len(levels.labels) * len(group.effects)) > MOST_EFFECTS:
                raise DataError(
                    f"{group.name} has {count:,} effects, and the exact model takes "
                    f"{MOST_EFFECTS:,}. Fit a sample of the groups, or use "
                    "NegativeBinomialRegression."
                )
        return super()._absorb(state, rows)

    def predict(self, batch: Any) -> Floats:
        """Each row's predictive mean, tempered while it is very uncertain. It may lag."""
        with self._lock, one_blas_thread():
            if self._state is None:
                return np.exp(self._zeros(batch)[:, 0])
            return self._count_forecast().points(self._encoder.read_features(batch))

    def predictive(self, batch: Any) -> CountLaw:
        """The law of each row's count. All but `rvs` take its log mean to be normal."""
        with self._lock, one_blas_thread():
            seed = [self._seed, self.n_rows]
            if self._state is None:
                return law_before_any_row(len(self._zeros(batch)), np.random.default_rng(seed))
            return self._count_forecast().law(self._encoder.read_features(batch), seed)

    def _count_forecast(self) -> CountForecast:
        forecast = self._forecast()
        if self._counts is None or self._counts.forecast is not forecast:
            self._counts = CountForecast(forecast)
        return self._counts

    def prior_summary(self) -> "pd.DataFrame":
        """The prior in force for each row of `summary()`. Defaults follow the rows' scales."""
        with self._lock, one_blas_thread():
            data, sampler = self._present()
            assert isinstance(sampler, ExactCountSampler)
            basis, problem = data.bases[0], sampler.problem
            fixed = marginal_priors(basis, problem.fixed_precision, problem.fixed_linear)
            laws: dict[Any, Law | str] = {**fixed, **NegativeBinomial().describe_prior()}
        for name in hyperparameter_names(basis, self._prior)[:-1]:
            laws[name] = priors.SD_PRIOR if name.startswith("sd") else "root entry Normal(0, 1)"
        laws |= {name: law for name, law in self._prior.items() if name in laws}
        return tables.prior_table(laws, [name in self._prior for name in laws])

    def plot(self) -> Any:
        """A figure of each smooth, the coefficients and kappa."""
        with self._lock, one_blas_thread():
            summary, fit = self.summary(), self._judged()
            basis, draws = fit.data.bases[0], fit.draws.reshape(-1, fit.draws.shape[2])

            def moments(rows: Floats, term: str) -> tuple[Floats, Floats]:
                found = predictor(basis, draws, LEVEL_SCALE, term).summarise(rows, 0.95)
                return found[:, 0], found[:, 1]

            return count_figure(basis, moments, summary, kappa_grid(draws[:, -1]))

    def _sampler(self, data: Data) -> ExactCountSampler:
        basis = data.bases[0]
        names = hyperparameter_names(basis, self._prior)
        return ExactCountSampler(build(basis, data.rows, self._prior), names, self._gibbs)

    def _names(self, fit: Fit) -> Any:
        import pandas as pd

        return pd.Index([*fit.data.bases[0].names, "kappa", *fit.state.names[:-1]])

    def _parameters(self, fit: Fit, draws: Floats) -> Floats:
        basis, hypers = fit.data.bases[0], draws[..., fit.state.size :]
        groups, blocks = group_prior(basis, self._prior), len(basis.blocks)
        parts = [
            draws[..., : basis.n_fixed] @ basis.report.T,
            np.exp(hypers[..., [-1, *range(blocks)]]),
        ]
        if groups.names:
            parts.append(groups.report(hypers[..., blocks:-1]))
        return np.concatenate(parts, axis=-1)

    def _coefficients(self, bases: list[Basis], state: Any, draws: Floats) -> Sequence[Floats]:
        return [draws[:, : state.size]]

    def _level_scale(self, bases: list[Basis], formula: int) -> float:
        return LEVEL_SCALE

    def _check_prior(self, bases: list[Basis]) -> None:
        names = hyperparameter_names(bases[0], self._prior)
        check_names(self._prior, bases[0], [name for name in names if name[:4] != "cor("])
        fixed_prior(bases[0], self._prior, 1.0, 0.0)
