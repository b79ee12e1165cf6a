"""The calls that score and check a fit."""

import functools
from typing import TYPE_CHECKING, Any

from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import panels, tables
from onlinebayes.posterior.assessment.discrepancies import Verdict
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.assessment.kinds import kind_of
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.residuals import residual_generator
from onlinebayes.posterior.assessment.terms import TermTest, Tested, term_tests
from onlinebayes.posterior.assessment.working import WorkingFit
from onlinebayes.posterior.reading import Readable

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

_MOST_DRAWN = 20_000  # rows: a sample of so many shows all that a figure can


class Assessments(Readable):
    def score(self, batch: Any) -> "pd.Series | pd.DataFrame":
        """How well held-out rows are forecast, as means over the rows.

        Counts have `log_score`, `crps`, `rmse` and `coverage_90`, and a system has its joint
        `log_score`, `rmse` and `leps`. Quantiles have a table of `pinball` and `share_below`.

        Args:
            batch: Rows with their responses. If the model's column of weights is there, it counts.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients[:300])
        >>> model.score(patients[300:]).index.tolist()
        ['log_score', 'crps', 'rmse', 'coverage_90']
        """
        with self._forecasting() as forecaster:
            seen = Observations.read(forecaster.encoder, batch)
            return kind_of(forecaster.response).score(forecaster, seen)

    def loo(self, batch: Any = None) -> "pd.Series":
        """How well each fitted row is forecast from the others.

        `elpd_loo` sums the log scores, or for quantiles minus the pinball losses, and `se` is its
        standard error. `p_loo` is how much better the rows score when fitted. `pareto_k` is the
        worst row's: over 0.7, importance sampling cannot be trusted. Variational and quantile
        models need no such sampling, and report the largest leverage. A system has `lpml` too.
        A model that drifts or forgets forecasts each row from those before it, with no `p_loo`.

        Args:
            batch: All the fitted rows again. A model that keeps them all needs none.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.loo(patients).round()["p_loo"].item()
        3.0
        """
        with self._reading() as posterior:
            history = self._history()
            seen = history.fitted(posterior, batch, "loo")
            found = kind_of(posterior.response).leave_one_out(posterior, seen, history)
            return found.totals(seen.weights)

    def residuals(self, batch: Any) -> Floats:
        """Randomised quantile residuals, which are standard normal if the model is right.

        A system has a column for each equation. A quantile model knows only between which of its
        quantiles a response lies, so its residuals say more the more quantiles it has.

        Args:
            batch: Rows with their responses. If they are all the fitted counts or quantiles, each
                is judged by the fit that leaves it out.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
        >>> model.residuals(patients).std().round(1).item()
        1.0
        """
        with self._reading() as posterior:
            seen = Observations.read(posterior.encoder, batch, every_row=True)
            history = self._history()
            fitted = history if history.are_fitted(posterior, seen) else None
            rng = residual_generator(posterior.stream, seen.size)
            return kind_of(posterior.response).residuals(posterior, seen, fitted, rng)

    def check(self, batch: Any = None) -> "pd.DataFrame":
        """Tests of the model, each with what is `observed`, what is `expected`, and a `p_value`.

        Counts have the number of `zeros`, Pearson's `dispersion`, and in `tails` the number of
        rows above their own 99% point. Each quantile has its `share_below`, and the `curvature`
        of that share along the fit. Each equation's residuals have their `skewness`, in `tails`
        their excess kurtosis, and in `dispersion` how their squares correlate with the fit.

        Args:
            batch: The fitted rows, or others, with their responses. By default those that the
                model holds, which for a stream are a weighted sample.

        >>> ob.NegativeBinomialRegression("visits ~ age").update(patients).check().index.tolist()
        ['zeros', 'dispersion', 'tails']
        """
        import pandas as pd

        with self._reading() as posterior:
            seen, fitted = self._checked_rows(posterior, batch, "check")
            rng = residual_generator(posterior.stream, seen.size)
            found = kind_of(posterior.response).check(posterior, seen, fitted, rng)
            index = tables.index_of(list(found), posterior.outer)
            return pd.DataFrame(list(found.values()), index, list(Verdict._fields), dtype=float)

    def plot_check(self, batch: Any = None) -> Any:
        """A matplotlib figure of the PIT, and of the residuals against order and each variable.

        Counts have a rootogram first. The bars and the band cover about 95% if the model is right.

        Args:
            batch: As for `check`.

        >>> figure = ob.NegativeBinomialRegression("visits ~ age").update(patients).plot_check()
        >>> [axis.get_title() for axis in figure.axes]
        ['Rootogram', 'PIT', 'by order', 'by age']
        """
        with self._reading() as posterior:
            seen, fitted = self._checked_rows(posterior, batch, "plot_check")
            rng = residual_generator(posterior.stream, seen.size)
            if fitted is None or fitted.replay is None:
                seen = seen.thinned(_MOST_DRAWN, rng)
            found = kind_of(posterior.response).panels(posterior, seen, fitted, rng)
            return panels.figure(found, len(posterior.bases))

    def term_summary(self) -> "pd.DataFrame":
        """A test that each whole term is zero, with the others in the model.

        `edf` is the number of coefficients that the term effectively uses. A factor or an
        interaction has Wald's chi-square as its `statistic`, and a smooth or a group term a
        restricted likelihood ratio. The terms of a count law's other parts are named as in
        `zero(s(x))`. A `drift()` has no test: use `ob.compare`.

        >>> model = ob.NegativeBinomialRegression("visits ~ s(age) + clinic").update(patients)
        >>> (model.term_summary()["p_value"] < 0.001).to_dict()
        {'clinic': False, 's(age)': True}
        """
        import pandas as pd

        with self._reading() as posterior:
            found = term_tests(posterior, functools.partial(self._working_fit, posterior))
            index = tables.index_of(list(found), posterior.outer)
            return pd.DataFrame(list(found.values()), index, list(TermTest._fields), dtype=float)

    def _working_fit(self, posterior: "Posterior", tested: Tested) -> WorkingFit:
        history = self._history()
        if history.working_fit is not None:
            return history.working_fit(tested.output)
        if not history.complete:
            raise OptionError(
                "The test of a smooth or a group term needs the likelihood, which neither a "
                "posterior on its own nor a model past its max_rows= keeps. Ask the model itself, "
                "or use linear_predictor(batch, term, simultaneous=True)."
            )
        seen = history.sample(posterior, "term_summary")
        sites = kind_of(posterior.response).sites(posterior, tested.output, seen)
        return sites.fit(tested.basis, tested.coefficients)

    def _checked_rows(
        self, posterior: "Posterior", batch: Any, call: str
    ) -> tuple[Observations, History | None]:
        """The rows that have some exposure, and the history if they were fitted."""
        history = self._history()
        if batch is None:  # a weighted sample stands for the fit as it is, and cannot be replayed
            fitted = history if history.weights is None else history._replace(replay=None)
            return history.sample(posterior, call), fitted
        seen = Observations.read(posterior.encoder, batch).exposed(posterior.bases[0].layout)
        seen = history.believed(posterior, seen)
        return seen, history if history.are_fitted(posterior, seen) else None
