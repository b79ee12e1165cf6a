"""How forecasts of a system of equations are judged."""

from typing import TYPE_CHECKING

from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment import scores
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.forecaster import Forecaster

if TYPE_CHECKING:
    import pandas as pd


def score(forecaster: Forecaster, seen: Observations) -> "pd.Series":
    import pandas as pd

    law = forecaster.response.predictive(forecaster, seen.batch)
    means = law.mean()
    return pd.Series(
        {
            "log_score": law.logpdf(seen.responses).mean(),
            "rmse": scores.rmse(seen.responses, means),
            "leps": scores.leps(seen.responses, means),
        }
    )


def held_out(forecaster: Forecaster, seen: Observations) -> Floats:
    """Each row's joint log score."""
    return forecaster.response.predictive(forecaster, seen.batch).logpdf(seen.responses)


def sides(forecaster: Forecaster, seen: Observations) -> tuple[Floats, Floats]:
    """The probabilities below and above each response, in its own marginal law."""
    law = forecaster.response.predictive(forecaster, seen.batch)
    return law.cdf(seen.responses), law.sf(seen.responses)
