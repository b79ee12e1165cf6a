"""The base of every chain model: what it reports and forecasts. `sampling` has how it learns.

A subclass gives `_sampler`, `_names`, `_parameters` and `_coefficients`. It reads the posterior
through `_posterior()`, and forecasts through `_forecast()`, with `_lock` held.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.chains.draws import join_records
from onlinebayes.chains.fit import Fit
from onlinebayes.chains.forecast import Forecast, predictor
from onlinebayes.design.basis import Basis
from onlinebayes.design.contrasts import spell
from onlinebayes.errors import OptionError, warn
from onlinebayes.models.sampling import SampledModel
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import plots, tables
from onlinebayes.posterior.predictor import draw_rows

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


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
        import xarray as xr

        with self._lock, one_blas_thread():
            fit = self._posterior()
            values = np.moveaxis(fit.parameters, 2, 0).copy()
        coordinates = {"chain": np.arange(values.shape[1]), "draw": np.arange(values.shape[2])}
        names = [name + "_" * (name in coordinates) for name in map(spell, fit.names)]
        variables = {n: (("chain", "draw"), v) for n, v in zip(names, values, strict=True)}
        return xr.Dataset(variables, coordinates)

    def plot_traces(self) -> Any:
        """A figure of each parameter's draws, with a line for each chain."""
        with self._lock, one_blas_thread():
            fit = self._posterior()
            return plots.traces(fit.raw_parameters, fit.names)

    def predict(self, batch: Any) -> Floats:
        """Point forecasts. They may lag the stream by `refresh` of the rows held."""
        with self._lock:
            points = self._point(self._forecast().mean(self._encoder, batch))
        return points[:, 0] if self._outputs is None else points

    def linear_predictor(
        self, batch: Any, term: str | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """Each row's linear predictor, offset included; or one term's part in it."""
        import pandas as pd

        tables.tails(level)
        with self._lock, one_blas_thread():
            parts = self._linear_predictors(self._posterior(), batch, term, level)
        index = batch.index if isinstance(batch, pd.DataFrame) else None
        found = {output: tables.table(rows, index) for output, rows in parts.items()}
        if self._outputs is None:
            return found[0]
        labels = [self._outputs[output] for output in found]
        return pd.concat(found.values(), keys=labels, names=[self._output_name])

    def _linear_predictors(
        self, fit: Fit, batch: Any, term: str | None, level: float
    ) -> dict[int, Floats]:
        """`tables.COLUMNS` for each output that has the term."""
        bases, found = fit.data.bases, {}
        terms = _term_names(bases, term)
        needed = [v for f, name in terms.items() if name for v in bases[f].terms[name]]
        rows = self._encoder.read_features(batch, None if term is None else needed)
        gammas = self._coefficients(bases, fit.state, fit.draws.reshape(-1, fit.draws.shape[2]))
        for output, gamma in enumerate(gammas):
            if (formula := output % len(bases)) in terms:
                basis, scale = bases[formula], self._level_scale(bases, formula)
                found[output] = predictor(basis, gamma, scale, terms[formula]).summarise(
                    rows, level
                )
                if term is None:
                    found[output][:, [0, 2, 3]] += basis.layout.offset(rows)[:, None]
        return found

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
                block, state = ensemble.draws(), ensemble.run.state
                bases = ensemble.snapshot.bases(self._encoder)
                draws = block.values.reshape(-1, block.values.shape[2])
                predictors = [
                    predictor(
                        bases[at % len(bases)], gamma, self._level_scale(bases, at % len(bases))
                    )
                    for at, gamma in enumerate(self._coefficients(bases, state, draws))
                ]
                records = join_records(block.records) if block.records else None
                self._latest_forecast = Forecast(bases, state, draws, records, predictors)
                self._due = self._lag(ensemble)
        return self._latest_forecast


def _term_names(bases: list[Basis], term: str | None) -> dict[int, str | None]:
    """The term's name in each formula that has it."""
    if term is None:
        return dict.fromkeys(range(len(bases)))
    found: dict[int, str | None] = {}
    refusals = []
    for formula, basis in enumerate(bases):
        try:
            found[formula] = basis.term_name(term)
        except OptionError as error:
            refusals.append(str(error))
    if not found:
        raise OptionError(" Or: ".join(refusals))
    return found
