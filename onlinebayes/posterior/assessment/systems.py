"""How forecasts of a system of equations are judged."""

from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.errors import DataError
from onlinebayes.families.joint.law import draw_errors
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import joint_tables
from onlinebayes.posterior.assessment import check_panels, scores
from onlinebayes.posterior.assessment.discrepancies import Verdict
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.assessment.loo import Pointwise, draws_to_score, importance_sampled
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.residuals import normal_scores
from onlinebayes.posterior.assessment.working import Sites
from onlinebayes.posterior.effects.draws import predictor_draws, spaced_draws
from onlinebayes.posterior.forecaster import Forecaster, Panel

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

_FEWEST_ROWS = 20  # SciPy's tests of skewness and kurtosis need so many

forecast_draws = predictor_draws
"""A forecast is the linear predictor itself."""


def measure(response: Any) -> str:
    return "the joint log density of a system"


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


def leave_one_out(posterior: "Posterior", seen: Observations, history: History) -> Pointwise:
    """A mixture knows its rows by their places, so they are scored in the order that it holds."""
    rows = history.held if history.complete else seen.rows
    assert rows is not None
    runs = joint_tables.in_sample(posterior, rows, draws_to_score(seen.size))
    found = importance_sampled((logs for logs, _ in runs), seen.size)
    if rows is seen.rows:
        return found
    places = history.places(posterior, seen)
    return Pointwise._make(each[places] for each in found)  # type: ignore[index]


def replicate(posterior: "Posterior", seen: Observations) -> tuple[Floats, Floats]:
    """For every draw: log-likelihoods `(draws, rows)`, and responses `(draws, rows, equations)`."""
    errors: Any = posterior.response
    count = len(spaced_draws(posterior))
    rng = np.random.default_rng([*posterior.seed, seen.size])
    logs = [each for each, _ in joint_tables.in_sample(posterior, seen.rows, count)]
    responses = [
        locations.T + draw_errors(rng, law, law.factors(), np.arange(count), locations.shape[1])
        for _, locations, law in errors.parts(posterior, seen.rows, count)()
    ]
    return np.concatenate(logs).T, np.concatenate(responses, axis=1)


def residuals(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> Floats:
    """Each response in its own marginal law."""
    law = posterior.response.predictive(posterior.forecaster, seen.batch)
    return normal_scores(law.cdf(seen.responses), law.sf(seen.responses), rng)


def check(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> dict[Any, Verdict]:
    """`dispersion` is the correlation of the squared residuals with the forecasts."""
    from scipy import stats

    if seen.size < _FEWEST_ROWS:
        raise DataError(f"A system's checks need {_FEWEST_ROWS} rows, and these are {seen.size}.")
    scores = residuals(posterior, seen, fitted, rng)
    forecasts = posterior.response.predict(posterior.forecaster, seen.batch)
    found = {}
    for name, own, forecast in zip(posterior.labels, scores.T, forecasts.T, strict=True):
        spread = stats.pearsonr(own**2, forecast) if np.ptp(forecast) else (0.0, 1.0)
        found[name, "skewness"] = Verdict(stats.skew(own), 0.0, stats.skewtest(own).pvalue)
        found[name, "tails"] = Verdict(stats.kurtosis(own), 0.0, stats.kurtosistest(own).pvalue)
        found[name, "dispersion"] = Verdict(spread[0], 0.0, spread[1])
    return found


def sites(posterior: "Posterior", output: int, seen: Observations) -> Sites:
    """Those of least squares on the one equation, which hold under any law of the errors."""
    eta = posterior.forecaster.predictors[output].at(seen.rows).moments()
    errors = seen.responses[:, output] - eta.mean
    weights = np.full(seen.size, 1 / np.mean(errors**2 + eta.variance))
    return Sites.of_rows(posterior.bases[output], seen.rows, eta.mean, weights * errors, weights)


def panels(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> list[Panel]:
    return check_panels.of_residuals(posterior, seen, residuals(posterior, seen, fitted, rng))
