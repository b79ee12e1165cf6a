"""Forecasts from rolling origins, scored against what followed."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.design.frames import as_pandas
from onlinebayes.design.times import DURATION_HELP, duration_days
from onlinebayes.errors import DataError, OptionError
from onlinebayes.models import options as check
from onlinebayes.models.base import Model
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.quantiles import pinball
from onlinebayes.posterior.totals import check_quantiles

if TYPE_CHECKING:
    import pandas as pd

_COVERAGE = 0.9  # the level that `score` reports too


def backtest(
    model: Model,
    data: Any,
    *,
    time: str | None = None,
    horizon: Any,
    origins: int | Sequence[Any] = 3,
    quantiles: Sequence[float] = (),
) -> "pd.DataFrame":
    """At each origin, forecast the rows of the coming horizon from those before the origin.

    Each row is learned once, however many origins there are. The result has a row for each origin
    and forecast row: the `origin`, the `lead` time since it, the data's own columns and index, and
    the forecast with its scores. For counts those are `forecast`, `lower`, `upper`, `log_score`,
    `crps` and `coverage_90`; for quantiles, a column for each and their mean `pinball` loss.
    If some forecast row is censored, only `log_score` is given, as the others need the real count.
    A column of the data that has one of these names gains an underscore.

    Args:
        model: Of counts or of quantiles. A new model with its formula and options does the
            learning, so it is left as it is, and any rows that it has learned play no part.
        data: Rows in any form that `update` takes, in any order.
        time: The column of times. None takes the model's own `time=`.
        horizon: A duration such as `"28d"`, or a number in the column's units (days, for dates).
            Rows are forecast from the origin up to, but not at, the origin plus this.
        origins: Some times; or how many, one horizon apart, with the last horizon ending the data.
        quantiles: For counts, probabilities whose quantiles get a column each.

    >>> model = ob.NegativeBinomialRegression("visits ~ age")
    >>> found = ob.backtest(model, patients.assign(day=range(400)), time="day", horizon=50)
    >>> found.groupby("origin").size().to_dict()
    {250: 50, 300: 50, 350: 50}
    """
    import pandas as pd

    if not isinstance(model, Model) or model.engine.recipe.model == "SUR":
        raise OptionError("backtest() takes a model of counts or of quantiles.")
    recipe = model.engine.recipe
    time = recipe.options.get("time") if time is None else time
    if not isinstance(time, str):
        raise OptionError("backtest() needs time=, the column that holds each row's time.")
    levels = check_quantiles(quantiles)
    rows = as_pandas(data, [time])
    times = _times(rows[time], time)
    order = times.argsort(kind="stable")
    rows = rows.iloc[order]
    times = times[order]
    length = _length(horizon, times)
    learner = Model._classes[recipe.model](recipe.formula, **recipe.options)  # type: ignore[call-arg]
    found = []
    learned = 0
    for origin in _origins(origins, times, length):
        start, stop = times.searchsorted([origin, origin + length])
        if not 0 < start < stop:
            where = "before it" if start == 0 else "in its horizon"
            raise OptionError(f"The origin {origin} has no rows {where}.")
        learner.update(rows.iloc[learned:start])
        learned = start
        ahead = rows.iloc[start:stop]
        usable = np.flatnonzero(_are_complete(learner, ahead))
        ahead = ahead.iloc[usable]
        first = {"origin": origin, "lead": times[start:stop][usable] - origin}
        scores = _scores(learner, ahead, levels)
        own = ahead.rename(columns={name: f"{name}_" for name in [*first, *scores]})
        parts = pd.DataFrame(first, ahead.index), own, pd.DataFrame(scores, ahead.index)
        found.append(pd.concat(parts, axis=1))
    result = pd.concat(found)
    if (censored := recipe.options.get("censored")) and result[censored].any():
        result[["crps", "coverage_90"]] = np.nan  # the other rows alone would favour low forecasts
    return result


def _times(column: "pd.Series", name: str) -> "pd.Index":
    import pandas as pd

    if column.isna().any():
        raise DataError(f"Column {name!r}, row {column.isna().argmax()}: the time is missing.")
    if pd.api.types.is_numeric_dtype(column):
        return pd.Index(column.to_numpy(np.int64 if column.dtype.kind in "iu" else float))
    try:
        return pd.DatetimeIndex(column)
    except (TypeError, ValueError) as error:
        raise DataError(f"Column {name!r} should hold dates or numbers: {error}") from None


def _length(horizon: Any, times: "pd.Index") -> Any:
    """As it can be added to the times. Whole days follow the calendar across a change of clocks."""
    import pandas as pd

    are_dates = isinstance(times, pd.DatetimeIndex)
    days = (
        check.positive("horizon", horizon) if isinstance(horizon, Real) else duration_days(horizon)
    )
    if days is None or not (are_dates or isinstance(horizon, Real)):
        wanted = (
            f"a number of days or {DURATION_HELP}" if are_dates else "a number, as the times are"
        )
        raise OptionError(f"horizon= should be {wanted}, not {horizon!r}.")
    if not are_dates:
        return horizon
    return pd.DateOffset(days=int(days)) if days % 1 == 0 else pd.Timedelta(days=days).round("us")


def _origins(origins: Any, times: "pd.Index", length: Any) -> list[Any]:
    """In rising order."""
    import pandas as pd

    if isinstance(origins, Integral):
        found = []
        end = len(times)
        for _ in range(check.whole("origins", origins, 1)):
            end = end and times.searchsorted(times[end - 1] - length, side="right")
            if end == 0:
                raise OptionError(f"The data are too short for {origins} origins a horizon apart.")
            found.append(times[end])
        return found[::-1]
    listed = list(origins) if pd.api.types.is_list_like(origins) else [origins]
    try:
        if not isinstance(times, pd.DatetimeIndex):
            given = pd.Index(pd.to_numeric(listed))
        elif any(isinstance(each, Real) for each in listed):
            raise ValueError("the times are dates")
        elif (given := pd.DatetimeIndex(listed)).tz is None:
            given = given.tz_localize(times.tz)
        else:
            given = given.tz_convert(times.tz)
    except (TypeError, ValueError) as error:
        raise OptionError(f"origins= should be a count, or a list of times: {error}") from None
    if not len(given) or given.hasnans:
        raise OptionError(f"origins= should be a count, or a list of times, not {origins!r:.80}.")
    return sorted(set(given))


def _are_complete(learner: Model, rows: "pd.DataFrame") -> np.ndarray:
    """A model that drops incomplete rows is not scored on them either."""
    encoder = learner.engine.encoder
    if encoder.missing != "drop":
        return np.ones(len(rows), bool)
    variables = [*encoder.formulas[0].features, *encoder.responses]
    return rows[list({name for each in variables for name in each.columns})].notna().all(axis=1)


def _scores(learner: Any, rows: "pd.DataFrame", levels: list[float]) -> dict[Any, Any]:
    seen = Observations.read(learner.engine.encoder, rows)
    forecasts = learner.predict(rows)
    if (taus := learner.engine.recipe.options.get("quantiles")) is not None:
        taus = np.atleast_1d(taus).tolist()
        forecasts = forecasts.reshape(len(rows), -1)
        losses = pinball(seen.responses - forecasts, taus).mean(axis=1)
        return {**dict(zip(taus, forecasts.T, strict=True)), "pinball": losses}
    law = learner.predictive(rows)
    lower, upper = law.interval(_COVERAGE)
    return {
        "forecast": forecasts,
        "lower": lower,
        "upper": upper,
        **{level: law.ppf(level) for level in levels},
        "log_score": seen.log_likelihoods(law),
        "crps": law.crps(seen.y),
        "coverage_90": ((lower <= seen.y) & (seen.y <= upper)).astype(float),
    }
