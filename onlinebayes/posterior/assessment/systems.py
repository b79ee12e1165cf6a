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

_SIMULATED_ROWS = 2000
_REPLICATES = 300  # they give an sd to 4%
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
    z = _statistics(scores, forecasts)
    if fitted is None:
        z /= _shared_widening(posterior, seen, rng)
    p_values = 2 * stats.norm.sf(np.abs(z))
    spreads = np.mean(_standardised(scores**2) * _standardised(forecasts), axis=0)
    observed = {"skewness": stats.skew(scores), "tails": stats.kurtosis(scores)}
    return {
        (name, test): Verdict(values[equation], 0.0, p_values[place, equation])
        for equation, name in enumerate(posterior.labels)
        for place, (test, values) in enumerate((observed | {"dispersion": spreads}).items())
    }


def _statistics(scores: Floats, forecasts: Floats) -> Floats:
    """Of the three tests, over the first axis. They are standard normal for independent scores."""
    from scipy import stats

    products = _standardised(scores**2) * _standardised(forecasts)
    spread = products.sum(axis=0) / np.linalg.norm(products, axis=0).clip(1e-300)
    return np.array([stats.skewtest(scores)[0], stats.kurtosistest(scores)[0], spread])


def _shared_widening(
    posterior: "Posterior", seen: Observations, rng: np.random.Generator
) -> Floats:
    """The sds of `_statistics` for new rows, which share one draw of the errors' law.

    They are simulated on a sample of the rows. What is shared grows in proportion to the rows.
    """
    from scipy.special import ndtri

    sample = seen.thinned(_SIMULATED_ROWS, rng)
    law = posterior.response.predictive(posterior.forecaster, sample.batch)
    forecasts = law.mean()[:, None]
    errors = law.rvs(_REPLICATES, random_state=rng).swapaxes(0, 1) - forecasts
    ranks = errors.reshape(-1, errors.shape[2]).argsort(axis=0).argsort(axis=0)
    scores = ndtri((ranks + 0.5) / len(ranks)).reshape(errors.shape)
    shared = (_statistics(scores, forecasts).var(axis=1) - 1).clip(0)
    return np.sqrt(1 + shared * seen.size / sample.size)


def _standardised(values: Floats) -> Floats:
    """Along the first axis. A constant becomes zero."""
    sds = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return (values - values.mean(axis=0)) / sds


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
