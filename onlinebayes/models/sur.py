"""Seemingly unrelated regressions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.contrasts import spell
from onlinebayes.design.priors import Law
from onlinebayes.engines.sur import priors
from onlinebayes.engines.sur.engine import SUREngine
from onlinebayes.errors import OptionError
from onlinebayes.families.joint.law import JointPredictive
from onlinebayes.models import options as check
from onlinebayes.models.chain import ChainModel
from onlinebayes.models.sur_mle import Formulas, name_equations
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.threads import one_blas_thread
from onlinebayes.posterior import joint_tables
from onlinebayes.posterior.assessment.loo import draws_to_score
from onlinebayes.posterior.joint import Errors

if TYPE_CHECKING:
    import pandas as pd


class SUR(ChainModel):
    """Equations with their own regressors and correlated errors: y_j = x_j'β_j + ε_j.

    Args:
        formulas: A list, or a dict that names the equations. By default their responses do.
        errors: `"dp-mixture"`, a Dirichlet-process mixture of normals; `"student-t"`; or
            `"normal"`, which keeps only cross-products, so that no cost grows with the rows.
        constraints: Linear equations that hold in every draw, as in `"a:price = b:price"`.
        nu: The degrees of freedom of Student-t errors. None learns them.
        hyperprior: The parameters of the prior on the errors' law, by name.
        chains: How many to run.
        time: The column by which `window` moves. Without it, the window counts rows.
        window: Hold only the latest so many rows, or those within a duration such as `"30d"`.
        refresh: The share of the rows held by which forecasts may lag.
        prior: Laws by the names in `summary()`. `"price"` serves every equation, `"a:price"` one.
        seed: The same seed and calls give the same bits.
        missing: `"raise"` refuses an incomplete row. `"drop"` skips it, and counts it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.

    >>> model = ob.SUR(["cost ~ age", "minutes ~ visits"], seed=0).update(patients)
    >>> model.summary().loc["minutes"].index.tolist()
    ['Intercept', 'visits']
    """

    engine: SUREngine

    def __init__(
        self,
        formulas: Formulas,
        *,
        errors: str = "dp-mixture",
        constraints: Any = None,
        nu: float | None = None,
        hyperprior: Mapping[str, Any] | None = None,
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        refresh: float = 0.05,
        prior: Mapping[Any, Law] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
    ) -> None:
        named = name_equations(formulas)
        check.one_of("errors", errors, *reversed(priors.HYPERPRIORS))
        if nu is not None and errors != "student-t":
            raise OptionError('nu= is the degrees of freedom of errors="student-t".')
        options = {
            "errors": errors,
            "constraints": _plain_constraints(constraints),
            "nu": None if nu is None else check.positive("nu", nu),
            "hyperprior": priors.check_hyperprior(hyperprior, errors, len(named)),
        }
        recipe, encoder, shared = self._prepare_chains(
            named if isinstance(formulas, Mapping) else list(named.values()),
            list(named.values()),
            options,
            chains=chains,
            time=time,
            window=window,
            refresh=refresh,
            prior=prior,
            seed=seed,
            missing=missing,
            screen=screen,
        )
        self.engine = SUREngine(recipe, encoder, shared, list(named))

    @property
    def equations(self) -> list[str]:
        """Their names, in the order of every output's columns."""
        return list(self.engine.equations)

    @property
    def errors(self) -> str:
        """The name of their law."""
        return self.engine.errors

    def predict(
        self, batch: Any, given: str | Sequence[str] | None = None, *, groups: bool = True
    ) -> Floats:
        """Mean forecasts `(rows, equations)`, which may lag by `refresh`.

        Args:
            batch: Rows in any form that `update` takes.
            given: As for `predictive`.
            groups: If False, the rows are of one new group, whose column may be absent.
        """
        batch = batch if groups is True else self._grouped(batch, groups)
        return self.engine.predict(batch) if given is None else self.predictive(batch, given).mean()

    def predictive(
        self, batch: Any, given: str | Sequence[str] | None = None, *, groups: bool = True
    ) -> JointPredictive:
        """The joint law of each row's responses.

        Args:
            batch: Rows in any form that `update` takes.
            given: Equations whose responses the batch holds. The law is then of the others.
            groups: If False, the rows are of one new group, whose column may be absent.

        >>> model = ob.SUR(["cost ~ age", "minutes ~ age"], errors="normal").update(patients)
        >>> model.predictive({"age": 50, "cost": 120}, given="cost").names
        ['minutes']
        """
        with self._forecasting() as forecaster:
            return forecaster.response.predictive(forecaster, self._grouped(batch, groups), given)

    def fitted_with_own_cluster(self) -> Floats:
        """For a mixture, the held rows' fits, each with the mean of its own cluster added.

        The cluster is read off the row's response, so the errors of these are no forecast errors.
        """
        self._require_mixture()
        with self._reading() as posterior:
            rows = self.engine.present()[0].rows
            runs = joint_tables.in_sample(posterior, rows, draws_to_score(len(rows)))
            return np.concatenate([fitted for _, fitted in runs])

    def error_summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Like `summary()`, for the errors' sds, their correlations and their law's parameters.

        Args:
            level: The probability inside the interval.

        >>> model = ob.SUR(["cost ~ age", "minutes ~ age"], errors="normal").update(patients)
        >>> model.error_summary().index.tolist()
        ['sd(cost)', 'sd(minutes)', 'cor(cost, minutes)']
        """
        return joint_tables.summary_table(self._settled_errors(), level)

    def error_correlation(self, level: float = 0.95) -> "pd.DataFrame":
        """`["mean"]` is the errors' correlation matrix; likewise "sd", "lower" and "upper".

        Args:
            level: The probability between "lower" and "upper".
        """
        return joint_tables.correlation_table(self._settled_errors(), level)

    def cluster_counts(self) -> "pd.Series":
        """For a mixture, the posterior probability of each number of clusters among the rows."""
        self._require_mixture()
        return joint_tables.cluster_counts(self._settled_errors())

    def error_law(self, rows: int = 1) -> JointPredictive:
        """The law of new rows' errors: `error_law(len(e)).pdf(e)` is their density.

        Args:
            rows: How many.
        """
        with self._reading() as posterior:
            errors: Any = posterior.response
            return errors.alone(check.whole("rows", rows, 1), posterior.stream)

    def plot(self, level: float = 0.95) -> Any:
        with self.engine.lock:
            self._settled_errors()
            return super().plot(level)

    def _settled_errors(self) -> Errors:
        with self.engine.lock, one_blas_thread():
            return self.engine.settled_errors()

    def _require_mixture(self) -> None:
        if self.errors != "dp-mixture":
            raise OptionError(f'Only errors="dp-mixture" has clusters, not {self.errors!r}.')


def _plain_constraints(given: Any) -> list[Any]:
    """As a list that a file can hold."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    try:
        return [
            item if isinstance(item, str) else {spell(k): float(w) for k, w in item.items()}
            for item in items
        ]
    except (AttributeError, TypeError, ValueError):
        raise OptionError(
            "constraints= takes texts such as 'a:x = b:x', or dicts of weights that sum to zero."
        ) from None
