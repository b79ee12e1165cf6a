"""How forecasts of quantiles are judged: by the pinball loss, since they have no law."""

from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.forecaster import Forecaster

if TYPE_CHECKING:
    import pandas as pd


def score(forecaster: Forecaster, seen: Observations) -> "pd.DataFrame":
    import pandas as pd

    taus = forecaster.response.taus
    errors = _errors(forecaster, seen)
    columns = {"pinball": seen.mean(pinball(errors, taus)), "share_below": seen.mean(errors < 0)}
    return pd.DataFrame(columns, pd.Index(taus, name="quantile"))


def held_out(forecaster: Forecaster, seen: Observations) -> Floats:
    """Minus each row's loss, averaged over the quantiles."""
    return -pinball(_errors(forecaster, seen), forecaster.response.taus).mean(axis=1)


def sides(forecaster: Forecaster, seen: Observations) -> tuple[Floats, Floats]:
    """The probabilities below and above the span between fitted quantiles that holds each row."""
    edges = np.array([0, *sorted(forecaster.response.taus), 1])
    passed = (_errors(forecaster, seen) > 0).sum(axis=1)
    return edges[passed], 1 - edges[passed + 1]


def pinball(errors: Floats, taus: list[float]) -> Floats:
    """The last axis has the quantiles."""
    return errors * (np.array(taus) - (errors < 0))


def _errors(forecaster: Forecaster, seen: Observations) -> Floats:
    forecasts = forecaster.response.predict(forecaster, seen.batch)
    return seen.responses - forecasts.reshape(seen.size, -1)
