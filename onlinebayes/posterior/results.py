"""The tables and plots of a posterior. Every model has them, and so has a `Posterior` alone."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.contrasts import combinations, spell
from onlinebayes.design.term_names import group_position
from onlinebayes.errors import OptionError, warn
from onlinebayes.posterior import panels, tables
from onlinebayes.posterior.assessment.calls import Assessments
from onlinebayes.posterior.assessment.exports import data_tree
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.effects import bands
from onlinebayes.posterior.effects.calls import Effects
from onlinebayes.posterior.effects.draws import affordable_draws, predictor_draws
from onlinebayes.posterior.present import present_levels
from onlinebayes.posterior.reading import grouped, in_each, terms_named
from onlinebayes.posterior.totals import Totals

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from onlinebayes.posterior.posterior import Posterior

_ROWS_SHOWN = 1500  # in a rug or as dots: more would hide each other


class Results(Assessments, Effects, Totals):
    """Where a model has quantiles or equations, those are the outer level of every table."""

    def summary(self, level: float = 0.95, *, exp: bool = False) -> "pd.DataFrame":
        """Each parameter's posterior mean, sd and central interval; for chains, `ess` and `r_hat`.

        Args:
            level: The probability inside the interval.
            exp: Exponentiate the coefficients: for counts, into rate ratios. `mean` is then the
                geometric mean, as papers report it. Other parameters stay as they are.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.summary(level=0.9).round(2).loc["age"].tolist()
        [0.02, 0.0, 0.02, 0.02]
        """
        from onlinebayes.posterior.summary_table import Summary

        tables.tails(level)
        with self._reading() as posterior:
            for caution in posterior.cautions():
                warn(caution)
            values, columns = posterior.law.summarise(level)
            if exp:
                logs = np.array([each.kind == "coefficient" for each in posterior.parameters])
                summaries = values[:, : len(tables.COLUMNS)]
                summaries[logs] = tables.exponentiated(summaries[logs])
            table = Summary(values, posterior.index(), tables.index_of(columns, None), copy=False)
            table._caption = _caption(posterior, exp)
        table.attrs.update(posterior.attrs)
        return table

    def draws(self) -> "pd.DataFrame":
        """Posterior draws, with rows `(chain, draw)` and a column for each row of `summary()`.

        Those of a variational model are independent, and are set out as four chains.

        >>> ob.NegativeBinomialRegression("visits ~ age").update(patients).draws().shape
        (4000, 3)
        """
        with self._reading() as posterior:
            return tables.draws_table(posterior.law.draws(posterior.seed), posterior.index())

    def to_arviz(self, batch: Any = None) -> "xr.Dataset | xr.DataTree":
        """The draws as ArviZ takes them, with a variable for each row of `summary()`.

        Args:
            batch: Rows with their responses. The result is then a tree, with `posterior`,
                `observed_data` and, but for quantiles, `log_likelihood` and `posterior_predictive`.
                There a slash in a name becomes an underscore.

        >>> list(ob.NegativeBinomialRegression("visits ~ age").update(patients).to_arviz())
        ['Intercept', 'age', 'kappa']
        """
        with self._reading() as posterior:
            if batch is not None:
                return data_tree(posterior, Observations.read(posterior.encoder, batch))
            return tables.draws_dataset(posterior.law.draws(posterior.seed), posterior.keys)

    def cov(self) -> "pd.DataFrame":
        """The posterior covariance of the parameters in `summary()`.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> bool(model.cov().loc["Intercept", "age"] < 0)
        True
        """
        import pandas as pd

        with self._reading() as posterior:
            _, cov = posterior.law.moments(np.arange(len(posterior.parameters)))
            return pd.DataFrame(cov, posterior.index(), posterior.index())

    def contrast(self, combination: Any, level: float = 0.95) -> "pd.DataFrame":
        """Summarise and test linear combinations of coefficients, by Wald's method.

        Args:
            combination: A text such as `"g[T.b] - g[T.c]"`, `"2 * x = 1"` or `"0.9:x - 0.1:x"`, a
                dict of weights by name, or a list of those. The joint test is that all hold.
            level: The probability inside the interval.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.contrast("10 * age")["mean"].round(1).tolist()
        [0.2]
        """
        with self._reading() as posterior:
            asked = combinations(combination, posterior.keys)
            for parameter, weights in zip(posterior.parameters, asked.matrix.T, strict=True):
                if parameter.is_positive and weights.any():
                    raise OptionError(
                        f"{spell(parameter.key)} is positive and its posterior is skewed, so a "
                        "Wald test of it would be false. Read its interval in summary(), or "
                        "combine the columns of draws()."
                    )
            used = np.flatnonzero(asked.matrix.any(axis=0))
            asked = asked._replace(matrix=asked.matrix[:, used])
            return tables.contrast_table(asked, *posterior.law.moments(used), level)

    def linear_predictor(
        self,
        batch: Any,
        term: str | None = None,
        level: float = 0.95,
        *,
        groups: bool = True,
        simultaneous: bool = False,
        part: str = "mean",
    ) -> "pd.DataFrame":
        """Each row's linear predictor, offset included: for counts, the log of the mean.

        Args:
            batch: Rows in any form that `update` takes. They need no response.
            term: One term, such as `"s(x)"`, for its part alone. Rows then need only its columns.
            level: The probability inside the interval.
            groups: If False, the rows are of one new group, whose column may be absent.
            simultaneous: If True, the intervals are a band that holds all the rows at once.
            part: For counts, `"zero"` gives the logit of a zero, and `"log_kappa"` log kappa.

        >>> model = ob.NegativeBinomialRegression("visits ~ age").update(patients)
        >>> model.linear_predictor({"age": [30, 80]})["mean"].round(1).tolist()
        [0.6, 1.6]
        """
        import pandas as pd

        tables.tails(level)
        index = batch.index if isinstance(batch, pd.DataFrame) else None
        with self._reading() as whole:
            posterior = whole.part(part)
            terms = terms_named(posterior.bases, term)
            rows = posterior.read(grouped(batch, groups), terms)
            found = {}
            for output, label in enumerate(posterior.labels):
                if (formula := output % len(posterior.bases)) not in terms:
                    continue
                name = terms[formula]
                predictor = posterior.coefficients[output].predictor(posterior.bases[formula], name)
                values = predictor.at(rows).summarise(level)
                if simultaneous and len(rows):
                    draws = predictor_draws(posterior, output, rows, name)
                    values = bands.widened(values, draws, affordable_draws(posterior, rows), level)
                found[label] = tables.table(values, index)
            return posterior.stacked(found)

    def group_effects(
        self, term: str | None = None, level: float = 0.95, *, part: str = "mean"
    ) -> "pd.DataFrame":
        """Each group's effect. With slopes, the effect's name is an index level too.

        For a drift, as in `"drift(by=g)"`, it is each group's present level, which includes the
        intercept of any `(1 | g)`.

        Args:
            term: Such as `"(1 | g)"` or just `"g"`. It is needed if there are several group terms.
            level: The probability inside the interval.
            part: For counts, `"zero"` or `"log_kappa"` gives the effects in that part of the law.

        >>> model = ob.NegativeBinomialRegression("visits ~ (1 | clinic)").update(patients)
        >>> model.group_effects().index.tolist()
        ['east', 'north', 'south', 'west']
        """
        tables.tails(level)
        with self._drifting() as drifting:
            if drifting and part == "mean":
                return present_levels(*drifting, term, level)
        found = {}
        with self._reading() as whole:
            posterior = whole.part(part)
            positions = in_each(posterior.bases, lambda basis: group_position(basis.formula, term))
            for formula, position in positions.items():
                basis = posterior.bases[formula]
                for label, each in posterior.outputs_of(formula).items():
                    values = each.group_effects(basis, position, level)
                    found[label] = tables.group_table(values, basis, position)
            return posterior.stacked(found)

    def plot(self, level: float = 0.95) -> Any:
        """A matplotlib figure of each smooth, and of what else the model has learned.

        Counts show their drifts, coefficients and kappa; quantiles, each coefficient against the
        quantile; and a system, its errors.

        Args:
            level: The probability inside each band.

        >>> figure = ob.NegativeBinomialRegression("visits ~ s(age)").update(patients).plot()
        >>> [axis.get_title() for axis in figure.axes]
        ['s(age)', 'Posterior of kappa']
        """
        with self._reading() as posterior:
            summary = posterior.summary(level)
            history = self._history()
            if history.held is not None:
                sample = history.sample(posterior, "plot")
                rows = sample.thinned(_ROWS_SHOWN, np.random.default_rng(0)).rows
                posterior = replace(posterior, shown_rows=rows)
            found = posterior.response.panels(posterior, summary, level)
            return panels.figure(found, len(posterior.bases))


def _caption(posterior: "Posterior", exp: bool) -> str:
    """The formulas, and how many rows and groups they were fitted to."""
    sizes = {"rows": posterior.n_rows}
    others = {name: part.basis for name, part in posterior.other_parts.items()}
    for basis in (*posterior.bases, *others.values()):
        for group in basis.formula.groups:
            slot = posterior.encoder.slot(group.factor)
            sizes[f"groups of {group.factor.name}"] = basis.layout.counts[slot]
    counts = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
    formulas = [basis.formula.text for basis in posterior.bases]
    for name, basis in others.items():
        if name == "zero" or list(basis.terms) != ["Intercept"]:
            formulas.append(f"{name} ~{basis.formula.text.partition('~')[2]}")
    remarks = [counts, posterior.heading, "coefficients are exponentiated" if exp else None]
    return "\n".join([*formulas, "; ".join(filter(None, remarks))])
