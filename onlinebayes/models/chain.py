"""The base of every chain model: what it reports and forecasts. `sampling` has how it learns.

A subclass gives `_sampler`, `_names`, `_parameters` and `_coefficients`. It reads the posterior
through `_posterior()`, and forecasts through `_forecast()`, with `_lock` held.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.batches import open_batch
from onlinebayes.engines.chains.draws import join_records
from onlinebayes.engines.chains.ensemble import Ensemble
from onlinebayes.engines.chains.fit import Fit
from onlinebayes.engines.chains.forecast import Forecast, group_draws, predictor
from onlinebayes.errors import OptionError, warn
from onlinebayes.models.sampling import SampledModel
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.predictor import draw_rows

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Found = TypeVar("Found")


class ChainModel(SampledModel):
    """Its outputs are quantiles on one formula, or one equation for each formula.

    `_outputs` labels them, and `_output_name` says what they are. None means a single output,
    whose forecasts have one dimension and whose tables have no outer level.
    """

    _outputs: Sequence[Hashable] | None = None
    _output_name: str | None = None
    _latest_forecast: Forecast

    @abstractmethod
    def _coefficients(self, bases: list[Basis], state: Any, draws: Floats) -> Sequence[Floats]:
        """From recorded draws `(draws, width)` to each output's gamma, in the response's units.

        Forecasts may lag, and be read after a load: the rows and their sampler are gone by then.
        """

    def _point(self, means: Floats) -> Floats:
        """Forecasts from the linear predictors' means, `(rows, outputs)`, which it may change."""
        return means

    def _level_scale(self, bases: list[Basis], formula: int) -> float:
        """A guess at the sd between a factor's levels, on the scale of the linear predictor."""
        layout, slot = bases[formula].layout, self._encoder.response_slot(formula)
        return float(layout.high[slot] - layout.low[slot]) / 4

    def _doubts(self, fit: Fit) -> None:
        """Warn of whatever else `summary` should say."""

    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Each parameter's posterior mean, sd and central interval, with `ess` and `r_hat`."""
        import pandas as pd

        tables.tails(level)
        with self._lock, one_blas_thread():
            fit = self._posterior()
            self._warn_about_design(fit.data.bases, fit.names)
            self._doubts(fit)
            rows = draw_rows(fit.parameters.reshape(-1, len(fit.names)).T, level)
            values = np.column_stack([rows, *fit.diagnostics])
            return pd.DataFrame(values, fit.names.copy(), [*tables.COLUMNS, "ess", "r_hat"])

    def draws(self) -> "pd.DataFrame":
        with self._lock, one_blas_thread():
            fit = self._posterior()
            return tables.draws_table(fit.parameters.copy(), fit.names.copy())

    def to_arviz(self) -> "xr.Dataset":
        """The draws, with a variable for each row of `summary()`."""
        with self._lock, one_blas_thread():
            fit = self._posterior()
            return tables.draws_dataset(fit.parameters, fit.names)

    def plot_traces(self) -> Any:
        """A figure of each parameter's draws, with a line for each chain."""
        with self._lock, one_blas_thread():
            fit = self._posterior()
            return plots.traces(fit.raw_parameters, fit.names)

    def predict(self, batch: Any) -> Floats:
        """Point forecasts. They may lag the stream by `refresh` of the rows held."""
        with self._lock:
            if self._state is None:
                points = self._point(self._zeros(batch))
            else:
                points = self._point(self._forecast().mean(self._encoder, batch))
        return points[:, 0] if self._outputs is None else points

    def _zeros(self, batch: Any) -> Floats:
        """So that a loop may predict before it learns."""
        warn("The model has no rows yet, so it forecasts a linear predictor of zero.")
        names = [name for f in self._encoder.formulas for v in f.features for name in v.columns]
        return np.zeros((open_batch(batch, names).length, len(self._outputs or [None])))

    def linear_predictor(
        self, batch: Any, term: str | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """Each row's linear predictor, offset included; or one term's part in it."""
        import pandas as pd

        tables.tails(level)
        index, found = batch.index if isinstance(batch, pd.DataFrame) else None, {}
        with self._lock, one_blas_thread():
            fit = self._posterior()
            bases = fit.data.bases
            terms = _in_each(bases, lambda basis: None if term is None else basis.term_name(term))
            needed = [v for f, name in terms.items() if name for v in bases[f].terms[name]]
            rows = self._encoder.read_features(batch, None if term is None else needed)
            for output, formula, gamma in self._each_output(bases, fit.state, fit.draws):
                if formula in terms:
                    basis, scale = bases[formula], self._level_scale(bases, formula)
                    values = predictor(basis, gamma, scale, terms[formula]).summarise(rows, level)
                    if term is None:
                        values[:, [0, 2, 3]] += basis.layout.offset(rows)[:, None]
                    found[output] = tables.table(values, index)
        return self._stacked(found)

    def group_effects(self, term: str | None = None, level: float = 0.95) -> "pd.DataFrame":
        """Each group's effect; with slopes, the effect's name is an index level too.

        `term`, such as `"(1 | g)"` or just `"g"`, is needed if there are several group terms.
        """
        tables.tails(level)
        with self._lock, one_blas_thread():
            fit, found = self._posterior(), {}
            bases = fit.data.bases
            positions = _in_each(bases, lambda basis: basis.group_position(term))
            for output, formula, gamma in self._each_output(bases, fit.state, fit.draws):
                if formula in positions:
                    effects = group_draws(bases[formula], gamma, positions[formula])
                    values = np.stack([draw_rows(each, level) for each in effects], axis=1)
                    found[output] = tables.group_table(values, bases[formula], positions[formula])
        return self._stacked(found)

    def _each_output(
        self, bases: list[Basis], state: Any, draws: Floats
    ) -> Iterator[tuple[int, int, Floats]]:
        """Its position, its formula's, and its draws of gamma."""
        gammas = self._coefficients(bases, state, draws.reshape(-1, draws.shape[-1]))
        return ((output, output % len(bases), gamma) for output, gamma in enumerate(gammas))

    def _stacked(self, by_output: dict[int, "pd.DataFrame"]) -> "pd.DataFrame":
        import pandas as pd

        if self._outputs is None:
            return by_output[0]
        labels = [self._outputs[output] for output in by_output]
        return pd.concat(by_output.values(), keys=labels, names=[self._output_name])

    def _posterior(self) -> Fit:
        """Draws that describe every row, made now if there are none. Warns if they are too few."""
        self._make_up_skipped()
        if not self._has_draws():
            self.sample()
        elif doubt := self._judged().doubt():
            warn(doubt)
        return self._judged()

    def _forecast(self) -> Forecast:
        """Draws that may lag, refreshed when they lag too far."""
        if self._is_past(self._due):
            with one_blas_thread():
                ensemble = self._refreshed()
                self._latest_forecast = self._forecast_from(ensemble)
                self._due = self._lag(ensemble)
        return self._latest_forecast

    def _forecast_from(self, ensemble: Ensemble) -> Forecast:
        (values, by_chain), state = ensemble.draws(), ensemble.run.state
        bases, draws = ensemble.snapshot.bases(self._encoder), values.reshape(-1, values.shape[2])
        predictors = [
            predictor(bases[formula], gamma, self._level_scale(bases, formula))
            for _, formula, gamma in self._each_output(bases, state, draws)
        ]
        records = join_records(by_chain) if by_chain else None
        return Forecast(bases, state, draws, records, predictors, self._encoder.width)


def _in_each(bases: list[Basis], find: Callable[[Basis], Found]) -> dict[int, Found]:
    """What is found in each formula that has it. If none has, the refusals are raised."""
    found, refusals = {}, []
    for formula, basis in enumerate(bases):
        try:
            found[formula] = find(basis)
        except OptionError as error:
            refusals.append(str(error))
    if not found:
        raise OptionError(" Or: ".join(dict.fromkeys(refusals)))
    return found
