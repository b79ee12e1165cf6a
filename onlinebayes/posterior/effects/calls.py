"""The calls that explain a fit through joint draws of its linear predictor."""

from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.families.compound.taylor import PARTS
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.effects import averages
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, predictor_draws, spaced_draws
from onlinebayes.posterior.effects.marginal_means import marginal_means
from onlinebayes.posterior.reading import Readable, grouped, terms_named
from onlinebayes.posterior.tables import check_draws, check_size, tails

if TYPE_CHECKING:
    import pandas as pd


class Effects(Readable):
    def linear_predictor_draws(
        self,
        batch: Any,
        term: str | None = None,
        *,
        groups: bool = True,
        draws: int | None = None,
        part: str = "mean",
    ) -> Floats:
        """Joint draws `(draws, rows)`, with a last axis for several quantiles or equations.

        They go with the rows of `draws()`, so the results of two calls may be combined. With a
        `drift()`, put all the rows that are to be combined in one call.

        Args:
            batch: Rows in any form that `update` takes. They need no response.
            term: One term, such as `"s(x)"`, for its part alone.
            groups: If False, the rows are of one new group, whose column may be absent.
            draws: At most so many, evenly spaced. By default, all.
            part: For counts, `"zero"` or `"log_kappa"` gives that part of the law.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
        >>> young, old = model.linear_predictor_draws({"age": [30, 80]}).T
        >>> np.exp(old - young).mean().round(1).item()
        2.7
        """
        with self._reading() as whole:
            posterior = whole.part(part)
            terms = terms_named(posterior.bases, term)
            rows = posterior.read(grouped(batch, groups), terms)
            chosen = spaced_draws(posterior, check_draws(draws))
            formulas = len(posterior.bases)
            outputs = [k for k in range(len(posterior.labels)) if k % formulas in terms]
            check_size(len(chosen) * len(outputs), len(rows))
            found = np.empty((len(chosen), len(rows), len(outputs)))
            for place, output in enumerate(outputs if len(rows) else ()):
                at_rows = predictor_draws(
                    posterior, output, rows, terms[output % formulas], PARTS.index(part)
                )
                for run in runs(len(chosen), VALUES_AT_ONCE // len(rows)):
                    found[run, :, place] = at_rows(chosen[run]).T
            return found if posterior.has_output_axis else found[..., 0]

    def average_prediction(
        self,
        batch: Any,
        vary: Any = None,
        by: Any = None,
        compare: str | None = None,
        *,
        level: float = 0.95,
        groups: bool = True,
    ) -> "pd.DataFrame":
        """The forecast averaged over the rows, with its posterior sd and interval.

        Args:
            batch: Rows, which need no response. If the model's weights are there, they count.
            vary: Values to give a column in every row, in turn: `{"mined": ["no", "yes"]}`. With
                several columns, every combination is tried.
            by: A column or a list of them, within whose values the rows are averaged.
            compare: `"difference"` or `"ratio"` holds the later values of `vary` against the first.
            level: The probability inside the interval.
            groups: If False, the rows are of a new group, whose column may be absent.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
        >>> found = model.average_prediction(patients, vary={"age": [30, 80]}, compare="ratio")
        >>> found["mean"].round(1).to_dict()
        {80: 2.7}
        """
        tails(level)
        with self._reading() as posterior:
            return averages.prediction(posterior, batch, vary, by, compare, level, groups)

    def marginal_means(
        self, batch: Any, by: Any, compare: bool = False, *, exp: bool = False, level: float = 0.95
    ) -> "pd.DataFrame":
        """Estimated marginal means of the linear predictor, as R's `emmeans` has them.

        Every combination of the other factors' levels counts alike. Numbers are at their means,
        and the effects of groups and drifts are zero.

        Args:
            batch: Rows that give the levels and those means. They need no response.
            by: A column or a list of them, for each of whose values there is a mean.
            compare: If True, the later means are held against the first.
            exp: Exponentiate, as `summary` does: for counts, into rates or their ratios.
            level: The probability inside the interval.

        >>> model = ob.NegativeBinomialRegression("visits ~ age + clinic", seed=0).update(patients)
        >>> model.marginal_means(patients, "clinic", exp=True).index.tolist()
        ['east', 'north', 'south', 'west']
        """
        tails(level)
        if compare not in (True, False):
            raise OptionError(f"compare= should be True or False here, not {compare!r:.80}.")
        with self._reading() as posterior:
            return marginal_means(posterior, batch, by, bool(compare), exp, level)

    def average_slope(
        self, batch: Any, column: str, by: Any = None, *, level: float = 0.95, groups: bool = True
    ) -> "pd.DataFrame":
        """The forecast's derivative in one column, averaged over the rows.

        Args:
            batch: As for `average_prediction`.
            column: A numeric one. It moves in every term that reads it, offsets included.
            by: A column or a list of them, within whose values the rows are averaged.
            level: The probability inside the interval.
            groups: If False, the rows are of a new group, whose column may be absent.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
        >>> model.average_slope(patients, "age")["mean"].round(2).to_dict()
        {'age': 0.07}
        """
        tails(level)
        with self._reading() as posterior:
            return averages.slope(posterior, batch, column, by, level, groups)
