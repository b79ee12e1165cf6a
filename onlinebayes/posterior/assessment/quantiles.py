"""How forecasts of quantiles are judged: by the pinball loss, since they have no law."""

from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from onlinebayes.errors import OptionError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs
from onlinebayes.posterior.assessment import check_panels
from onlinebayes.posterior.assessment.discrepancies import Verdict, normal_test
from onlinebayes.posterior.assessment.history import History
from onlinebayes.posterior.assessment.loo import Pointwise
from onlinebayes.posterior.assessment.observations import Observations
from onlinebayes.posterior.assessment.residuals import normal_scores
from onlinebayes.posterior.assessment.working import Sites
from onlinebayes.posterior.effects.draws import VALUES_AT_ONCE, predictor_draws, spaced_draws
from onlinebayes.posterior.forecaster import Forecaster, Panel

if TYPE_CHECKING:
    import pandas as pd

    from onlinebayes.posterior.posterior import Posterior

_HALL_SHEATHER = 1.5 * 1.96**2  # the constant of their bandwidth, for 95% intervals
_LEAST_SPACING = 1e-6  # of the errors' size, where many are tied at the quantile
_CHECKED_VALUES = 10**7  # rows times draws
_CHECKED_DRAWS = (50, 400)
_SURELY_ABSORBED = 0.85  # of a posterior variance, which is itself only an estimate
_MOST_LEVERAGE = 0.9  # past it a row holds up the fit alone, and the cavity has no width to go by
_LONGEST_MOVE = 0.7  # in sds: a site overshoots where the spread is uneven, and refits move less

forecast_draws = predictor_draws
"""A forecast is the linear predictor itself."""


def measure(response: Any) -> str:
    return f"the pinball loss at {sorted(response.taus)}"


def score(forecaster: Forecaster, seen: Observations) -> "pd.DataFrame":
    import pandas as pd

    taus = forecaster.response.taus
    errors = _errors(forecaster, seen)
    columns = {"pinball": seen.mean(pinball(errors, taus)), "share_below": seen.mean(errors < 0)}
    return pd.DataFrame(columns, pd.Index(taus, name="quantile"))


def held_out(forecaster: Forecaster, seen: Observations) -> Floats:
    """Minus each row's loss, averaged over the quantiles."""
    return -pinball(_errors(forecaster, seen), forecaster.response.taus).mean(axis=1)


def leave_one_out(posterior: "Posterior", seen: Observations, history: History) -> Pointwise:
    taus = posterior.response.taus  # type: ignore[attr-defined]
    errors, leverages = _left_out_errors(posterior, seen)
    within = held_out(posterior.forecaster, seen)
    return Pointwise(-pinball(errors, taus).mean(axis=1), within, leverages.max(axis=1))


def residuals(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> Floats:
    """All that is known of a response is between which of the quantiles it lies."""
    edges = np.array([0, *sorted(posterior.response.taus), 1])  # type: ignore[attr-defined]
    passed = (_errors_without(posterior, seen, fitted) > 0).sum(axis=1)
    return normal_scores(edges[passed], 1 - edges[passed + 1], rng)


def check(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> dict[Any, Verdict]:
    """`curvature` is how the share below moves with the square of the fitted quantile.

    A total's variance over the posterior is what the fit has absorbed of it, if the rows were
    fitted. For other rows, it is what the fit's own error adds.
    """
    if fitted is not None:
        _refuse_drift(posterior)
    forecasts = seen.responses - _errors(posterior.forecaster, seen)
    shares = seen.weights / seen.weights.sum()
    chosen = spaced_draws(posterior, int(np.clip(_CHECKED_VALUES // seen.size, *_CHECKED_DRAWS)))
    found = {}
    for output, (tau, forecast) in enumerate(zip(posterior.labels, forecasts.T, strict=True)):
        assert isinstance(tau, float)
        contrasts = np.array([shares, shares * _bend(forecast, shares)])
        draws = predictor_draws(posterior, output, seen.rows)
        parts = runs(len(chosen), VALUES_AT_ONCE // seen.size)
        totals = np.hstack([contrasts @ (seen.responses < draws(chosen[run])) for run in parts])
        variances = tau * (1 - tau) * np.vecdot(contrasts, contrasts)
        moved = totals.var(axis=1)
        variances += -_SURELY_ABSORBED * np.minimum(moved, variances) if fitted else moved
        observed = contrasts @ (seen.y < forecast)
        centres = totals.mean(axis=1) if fitted else observed
        for k, (name, expected) in enumerate([("share_below", tau), ("curvature", 0.0)]):
            verdict = normal_test(centres[k], expected, variances[k])
            found[tau, name] = verdict._replace(observed=observed[k])
    return found


def panels(
    posterior: "Posterior", seen: Observations, fitted: History | None, rng: np.random.Generator
) -> list[Panel]:
    return check_panels.of_residuals(posterior, seen, residuals(posterior, seen, fitted, rng))


def sites(posterior: "Posterior", output: int, seen: Observations) -> Sites:
    """Those of a normal likelihood with the information and the slope of the check loss.

    The slope is that of the row left out, so that the fit has not shrunk it.
    """
    if "cluster" in posterior.encoder.extras:
        raise OptionError(
            "Smooths and groups are tested as if rows were independent, which cluster= denies. "
            "Use linear_predictor(batch, term, simultaneous=True), whose band allows for it."
        )
    tau = posterior.response.taus[output]  # type: ignore[attr-defined]
    errors = _left_out_errors(posterior, seen)[0][:, output]
    density = _density(errors, tau)
    weights = seen.weights * seen.weights.sum() / (seen.weights @ seen.weights)
    weights *= density / (tau * (1 - tau))
    slopes = weights * (tau - (errors < 0))
    return Sites.of_rows(posterior.bases[0], seen.rows, seen.y - errors, slopes, weights * density)


def pinball(errors: Floats, taus: list[float]) -> Floats:
    """The last axis has the quantiles."""
    return errors * (np.array(taus) - (errors < 0))


def _refuse_drift(posterior: "Posterior") -> None:
    if posterior.bases[0].formula.drifts:
        raise OptionError(
            "A quantile model keeps only its drift's present value, so it cannot judge the rows "
            "that it fitted. Call score() on later rows before learning them."
        )


def _errors(forecaster: Forecaster, seen: Observations) -> Floats:
    forecasts = forecaster.response.predict(forecaster, seen.batch)
    return seen.responses - forecasts.reshape(seen.size, -1)


def _errors_without(posterior: "Posterior", seen: Observations, fitted: History | None) -> Floats:
    if fitted is None:
        return _errors(posterior.forecaster, seen)
    return _left_out_errors(posterior, seen)[0]


def _left_out_errors(posterior: "Posterior", seen: Observations) -> tuple[Floats, Floats]:
    """The errors and the leverages, `(rows, quantiles)`, by the cavity as for counts.

    Under the posterior a row's check loss is smooth. Its slope and curvature make the row's site.
    """
    from scipy.stats import norm

    _refuse_drift(posterior)
    response: Any = posterior.response
    weights = seen.frequencies / seen.mean(seen.frequencies)
    errors, leverages = np.empty((2, seen.size, len(response.taus)))
    for k, (tau, predictor) in enumerate(
        zip(response.taus, posterior.forecaster.predictors, strict=True)
    ):
        mean, variance, _ = predictor.at(seen.rows).moments()
        error = seen.y - mean
        sd = np.sqrt(variance).clip(1e-300)
        step = weights * variance / _scale(posterior, k, error)
        leverages[:, k] = np.minimum(step * norm.pdf(error / sd) / sd, _MOST_LEVERAGE)
        move = step * (tau - norm.cdf(-error / sd)) / (1 - leverages[:, k])
        errors[:, k] = error + move.clip(-_LONGEST_MOVE * sd, _LONGEST_MOVE * sd)
    return errors, leverages


def _scale(posterior: "Posterior", output: int, errors: Floats) -> float:
    """That of the working likelihood which would give the posterior its variances.

    Adjusted draws of a model with no penalty have those of tau (1 - tau) over the errors' density
    at the quantile. Smooths and groups are fitted at that scale to begin with.
    """
    response: Any = posterior.response
    scale = float(response.scales[output])
    is_adjusted = getattr(posterior.law, "judged", None) is not None
    if not is_adjusted or any(each.kind == "sd" for each in posterior.parameters):
        return scale
    tau = response.taus[output]
    return max(tau * (1 - tau) / _density(errors, tau), scale)


def _density(errors: Floats, tau: float) -> float:
    """At the quantile, from the spacing of those about it. The bandwidth is Hall and Sheather's.

    They are spaced in normal scores, along which a tail is nearly straight.
    """
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    reach = np.cbrt(_HALL_SHEATHER * normal.pdf(z) ** 2 / (2 * z**2 + 1) / len(errors))
    reach = min(reach, tau, 1 - tau) / normal.pdf(z)
    low, high = np.quantile(errors, [normal.cdf(z - reach), normal.cdf(z + reach)])
    spacing = max(high - low, _LEAST_SPACING * np.abs(errors).mean(), 1e-150)
    return 2 * reach * normal.pdf(z) / spacing


def _bend(forecast: Floats, shares: Floats) -> Floats:
    """The standardised forecast's square, less its regression on a straight line."""
    centred = forecast - shares @ forecast
    if len(np.unique(centred)) <= 2:
        return np.zeros(len(forecast))
    standard = centred / np.sqrt(shares @ centred**2)
    return standard**2 - 1 - (shares @ standard**3) * standard
