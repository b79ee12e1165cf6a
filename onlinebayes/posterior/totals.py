"""Totals of counts over labels or over a lead time, from joint draws of all the rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.frames import as_pandas
from onlinebayes.errors import DataError, OptionError
from onlinebayes.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

_COUNTS_AT_ONCE = 4_000_000  # drawn together, so that their working arrays stay near 200 MB
_MOST_KEPT = 100_000_000  # totals times draws: 800 MB


class Totals:
    """For a model or a posterior whose `predictive` is a law of counts."""

    def totals(
        self: Any,
        batch: Any,
        by: str | Sequence[str] | None = None,
        *,
        through: str | None = None,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        draws: int = 2000,
        random_state: Any = None,
    ) -> "pd.DataFrame":
        """The law of sums of the rows' counts: their `mean`, `sd` and a column for each quantile.

        The rows of a draw share their coefficients, and each drift follows one path through them.
        A total is as uncertain as the formula says: rows that move together need a term in common,
        such as `drift()` or `drift(by=store)`. The time taken grows with rows times draws.

        Args:
            batch: Rows in any form that `update` takes. They need no response.
            by: A column, or several, with a total for each value. They need not be in the formula.
                None gives one total of all the rows.
            through: A column of times. Each total then runs up to each time, that one included.
            quantiles: Probabilities. A quantile is the least total that so many draws do not pass.
            draws: How many joint draws. The mean is exact.
            random_state: A seed or a generator. None takes new numbers from the model's own.

        >>> model = ob.NegativeBinomialRegression("visits ~ age", seed=0).update(patients)
        >>> model.totals(patients, by="clinic").columns.tolist()
        ['mean', 'sd', 0.05, 0.5, 0.95]
        """
        import pandas as pd

        levels = check_quantiles(quantiles)
        if isinstance(draws, bool) or not isinstance(draws, int | np.integer) or draws < 2:
            raise OptionError(f"draws= should be a whole number from 2 up, not {draws!r}.")
        groups = [] if by is None else [by] if isinstance(by, str) else list(by)
        names = groups if through is None else [*groups, through]
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise OptionError("by= and through= should name columns, each of them once.")
        frame = as_pandas(batch, names)
        law = self.predictive(frame)
        if not hasattr(law, "pmf"):
            raise OptionError("totals() is for models of counts.")
        codes, index = _labelled(frame, names)
        if len(index) * draws > _MOST_KEPT:
            raise OptionError(
                f"{len(index):,} totals may have {_MOST_KEPT // len(index):,} draws at most. "
                "Lower draws=, or ask for some of the totals at a time."
            )
        means: Floats = np.bincount(codes, law.mean(), len(index)).astype(float)[:, None]
        drawn = _drawn(law, codes, len(index), draws, random_state)
        if through is not None:
            runs = pd.factorize(index.droplevel(-1))[0] if groups else np.zeros(len(index), np.intp)
            means = _running(means, runs)
            drawn = _running(drawn, runs)
        found = np.quantile(drawn, levels, axis=1, method="inverted_cdf")
        columns = {"mean": means[:, 0], "sd": drawn.std(axis=1, ddof=1)}
        return pd.DataFrame(columns | dict(zip(levels, found, strict=True)), index)


def check_quantiles(quantiles: Any) -> list[float]:
    try:
        levels = np.atleast_1d(np.asarray(quantiles, dtype=float))
    except (TypeError, ValueError):
        levels = np.array([np.nan])
    if levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all():
        raise OptionError(f"quantiles= should lie between 0 and 1, as 0.9 does; got {quantiles!r}.")
    return list(dict.fromkeys(levels.tolist()))


def _labelled(frame: "pd.DataFrame", names: list[str]) -> tuple[Ints, "pd.Index"]:
    """Each row's total, and the totals' labels in rising order."""
    import pandas as pd

    if not len(frame):
        raise DataError("The batch has no rows.")
    if not names:
        return np.zeros(len(frame), np.intp), pd.Index(["total"])
    grouped = frame[names].reset_index(drop=True).groupby(names, observed=True, dropna=False)
    return grouped.ngroup().to_numpy(), grouped.size().index


def _drawn(law: Any, codes: Ints, count: int, draws: int, random_state: Any) -> Floats:
    """`(totals, draws)`."""
    rng = None if random_state is None else np.random.default_rng(random_state)
    found = np.empty((count, draws))
    step = max(_COUNTS_AT_ONCE // len(codes), 1)
    for start in range(0, draws, step):
        for draw, counts in enumerate(law.rvs(min(step, draws - start), rng), start):
            found[:, draw] = np.bincount(codes, counts, count)
    return found


def _running(values: Floats, runs: Ints) -> Floats:
    """Cumulative sums down the first axis, which start again with each run."""
    for part in np.split(values, np.flatnonzero(np.diff(runs)) + 1):
        np.cumsum(part, axis=0, out=part)
    return values
