"""How forecasts of counts are judged. It asks a law only for SciPy's calls, and `crps`."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.assessment import check_panels, compound_laws, count_checks, count_laws
from onlinebayes.posterior.assessment.discrepancies import Verdict
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.assessment.loo import Pointwise, draws_to_score, importance_sampled
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.residuals import normal_scores
from onlinebayes.posterior.assessment.working import Sites
from onlinebayes.posterior.compound_counts import CompoundCounts
from onlinebayes.posterior.drifting import DriftCoefficients, Drifts
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, Draws, predictor_draws, spaced_draws
from onlinebayes.posterior.forecaster import Forecaster, Panel, Response
from onlinebayes.posterior.parameters import SampledParameters

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

_COVERAGE = 0.9  # of the score `coverage_90`
_ROWS_AT_ONCE = 2**16
_MOST_SAMPLED_ROWS = 20_000  # among more, the cavity is as good as importance sampling, and quicker
_BURN_IN = 0.1  # of replayed rows, whose laws are still mostly the prior's


def measure(response: Response) -> str:
    return "the log score of counts"


def score(forecaster: Forecaster, seen: Observations) -> "pd.Series":
    """Only the log score can use a censored row, and the others would be biased without it."""
    import pandas as pd

    parts = map(seen.take, runs(seen.size, _ROWS_AT_ONCE))
    totals = sum(_scores(forecaster, part) @ part.weights for part in parts)
    found = pd.Series(totals / seen.weights.sum(), ["log_score", "crps", "rmse", "coverage_90"])
    found["rmse"] **= 0.5
    if seen.censored.any():
        found.iloc[1:] = np.nan
    return found


def _scores(forecaster: Forecaster, seen: Observations) -> Floats:
    """Each row's log score, CRPS and squared error, and whether its central interval holds it."""
    law = forecaster.response.predictive(forecaster, seen.batch)
    errors = seen.y - forecaster.response.predict(forecaster, seen.batch)
    logs = seen.log_likelihoods(law)
    up_to = law.cdf(seen.y)
    tail = (1 - _COVERAGE) / 2
    is_covered = (up_to >= tail) & (up_to - np.exp(logs) < 1 - tail)
    return np.array([logs, law.crps(seen.y), errors**2, is_covered])


def held_out(forecaster: Forecaster, seen: Observations) -> Floats:
    """Each row's log score."""
    return seen.log_likelihoods(forecaster.response.predictive(forecaster, seen.batch))


def leave_one_out(posterior: "Posterior", seen: Observations, history: History) -> Pointwise:
    if history.replay is not None:
        scores = seen.log_likelihoods(history.replay(seen.rows))
        undefined = np.full(seen.size, np.nan)
        return Pointwise(scores, undefined, undefined)
    if isinstance(posterior.law, SampledParameters) and seen.size <= _MOST_SAMPLED_ROWS:
        chosen = spaced_draws(posterior, draws_to_score(seen.size))
        parts = map(seen.take, runs(seen.size, VALUES_AT_ONCE // len(chosen)))
        blocks = (_log_likelihoods(posterior, part, chosen).T for part in parts)
        return importance_sampled(blocks, seen.size)._replace(ordinates=None)
    found = np.empty((3, seen.size))
    for run in runs(seen.size, _ROWS_AT_ONCE):
        part = seen.take(run)
        law, within, leverages, optimism = count_laws.left_out(posterior, part)
        found[:, run] = (
            part.log_likelihoods(law) - optimism,
            part.log_likelihoods(within),
            leverages,
        )
    return Pointwise(*found)


def replicate(posterior: "Posterior", seen: Observations) -> tuple[Floats, np.ndarray]:
    """For every draw: the log-likelihoods `(draws, rows)`, and new counts `(draws, rows, 1)`."""
    chosen = spaced_draws(posterior)
    rng = np.random.default_rng([*posterior.seed, seen.size])
    logs = np.empty((len(chosen), seen.size))
    counts = np.empty(logs.shape, np.int64)
    for draw, law in enumerate(count_laws.given_draws(posterior, seen.rows, chosen)):
        logs[draw] = seen.log_likelihoods(law)
        counts[draw] = law.rvs(random_state=rng)
    return logs, counts[..., None]


def residuals(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> Floats:
    """`fitted` is None for rows that were held out."""
    return _residuals(_law_without(posterior, seen, fitted), seen, rng)


def check(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> dict[str, Verdict]:
    if fitted is not None and fitted.replay is None:
        return count_checks.check_fitted(posterior, seen, rng)
    law = _law_without(posterior, seen, fitted)
    if fitted is not None:
        settled = np.arange(seen.size) >= _BURN_IN * seen.size
        seen = seen._replace(weights=seen.weights * settled)
    return count_checks.check_forecasts(law, seen, rng)


def panels(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> list[Panel]:
    law = _law_without(posterior, seen, fitted)
    others = check_panels.of_residuals(posterior, seen, _residuals(law, seen, rng))
    return [functools.partial(check_panels.rootogram, law, seen), *others]


def forecast_draws(posterior: "Posterior", output: int, rows: Floats) -> Draws:
    """Of each row's expected count."""
    if isinstance(posterior.response, CompoundCounts):
        return compound_laws.forecast_draws(posterior, rows)
    log_means = predictor_draws(posterior, output, rows)
    return lambda chosen: np.exp(log_means(chosen))


def sites(posterior: "Posterior", output: int, seen: Observations) -> Sites:
    if isinstance(posterior.response, CompoundCounts):
        return compound_laws.sites(posterior, output, seen)
    mean, variance, leverages, pulls = count_laws.sites(posterior, seen)
    variance = variance.clip(1e-300)
    weights = leverages.clip(0) / variance
    return Sites.of_rows(posterior.bases[0], seen.rows, mean, pulls / variance, weights)


def _law_without(posterior: "Posterior", seen: Observations, fitted: History | None) -> Any:
    """Each row's law from a fit that has not had it."""
    if fitted is None:
        return posterior.response.predictive(_in_turn(posterior).forecaster, seen.batch)
    if fitted.replay is not None:
        return fitted.replay(seen.rows)
    return count_laws.left_out(posterior, seen).law


class _DriftsInTurn(Drifts):
    def times(self, rows: Floats) -> Floats:
        return self.next_row + np.arange(len(rows), dtype=float)


def _in_turn(posterior: "Posterior") -> "Posterior":
    """With no `time=`, a forecast takes each row for the next. Later rows come one by one."""
    (own,) = posterior.coefficients
    if not isinstance(own, DriftCoefficients) or own.drifts.clock >= 0:
        return posterior
    return replace(posterior, coefficients=[replace(own, drifts=_DriftsInTurn(*own.drifts))])


def _residuals(law: Any, seen: Observations, rng: np.random.Generator) -> Floats:
    above = np.where(seen.censored, 0.0, law.sf(seen.y))
    return normal_scores(law.cdf(np.ceil(seen.y) - 1), above, rng)


def _log_likelihoods(posterior: "Posterior", seen: Observations, chosen: np.ndarray) -> Floats:
    laws = count_laws.given_draws(posterior, seen.rows, chosen)
    return np.array([seen.log_likelihoods(law) for law in laws])
