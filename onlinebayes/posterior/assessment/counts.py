"""How forecasts of counts are judged. It asks a law only for SciPy's calls, and `crps`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.forecaster import Forecaster

if TYPE_CHECKING:
    import pandas as pd

_COVERAGE = 0.9


def score(forecaster: Forecaster, seen: Observations) -> "pd.Series":
    """Only the log score can use a censored row, and the others would be biased without it."""
    import pandas as pd

    law = forecaster.response.predictive(forecaster, seen.batch)
    errors = seen.y - forecaster.response.predict(forecaster, seen.batch)
    lower, upper = law.interval(_COVERAGE)
    found = pd.Series(
        {
            "log_score": seen.mean(log_likelihoods(law, seen)),
            "crps": seen.mean(law.crps(seen.y)),
            "rmse": np.sqrt(seen.mean(errors**2)),
            "coverage_90": seen.mean((lower <= seen.y) & (seen.y <= upper)),
        }
    )
    if seen.censored.any():
        found.iloc[1:] = np.nan
    return found


def held_out(forecaster: Forecaster, seen: Observations) -> Floats:
    """Each row's log score."""
    return log_likelihoods(forecaster.response.predictive(forecaster, seen.batch), seen)


def sides(forecaster: Forecaster, seen: Observations) -> tuple[Floats, Floats]:
    """The probabilities below and above each response."""
    return sides_under(forecaster.response.predictive(forecaster, seen.batch), seen)


def sides_under(law: Any, seen: Observations) -> tuple[Floats, Floats]:
    return law.cdf(np.ceil(seen.y) - 1), np.where(seen.censored, 0.0, law.sf(seen.y))


def log_likelihoods(law: Any, seen: Observations) -> Floats:
    found = law.logpmf(seen.y)
    if seen.censored.any():
        with np.errstate(divide="ignore"):
            found = np.where(seen.censored, np.log(law.sf(seen.y - 1)), found)
    return found
