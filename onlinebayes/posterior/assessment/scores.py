"""Scores that compare fits, whatever the family."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.errors import OptionError, warn
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_DRAWS = 100  # with fewer, a tail of 20 is too short to fit
_RELIABLE_K = 0.7  # past it, Pareto-smoothed weights converge too slowly to be of use


def rmse(observed: Floats, forecast: Floats) -> float:
    """The root mean square error, over all rows and responses."""
    return float(np.sqrt(np.mean((observed - forecast) ** 2)))


def leps(observed: Floats, forecast: Floats) -> float:
    """The mean |F(forecast) − F(observed)| of arrays (n, m), with F a column's empirical cdf."""
    gaps = []
    for seen, said in zip(observed.T, forecast.T, strict=True):
        ordered = np.sort(seen)
        gaps.append(ordered.searchsorted(said, "right") - ordered.searchsorted(seen, "right"))
    return float(np.abs(gaps).mean() / len(observed))


def leave_one_out(log_likelihoods: Iterable[Floats]) -> "pd.Series":
    """LPML and PSIS-LOO, from blocks (rows, draws) of each row's log-likelihood.

    Both estimate the sum over rows of the log density of a row given the others. LPML takes the
    harmonic mean of the likelihood over draws, and PSIS smooths the largest terms of that mean.
    """
    import pandas as pd

    within, ordinates, smoothed, shapes = np.hstack([_pointwise(each) for each in log_likelihoods])
    if unreliable := int((shapes > _RELIABLE_K).sum()):
        warn(
            f"Leaving out {unreliable:,} of the {len(shapes):,} rows moves the posterior too far "
            f"to estimate (Pareto k > {_RELIABLE_K}; worst at row {shapes.argmax()}), so these "
            "scores flatter the model. Compare models on held-out rows instead."
        )
    scores = {
        "lpml": ordinates.sum(),
        "elpd_loo": smoothed.sum(),
        "se": smoothed.std() * np.sqrt(len(smoothed)),
        "p_loo": (within - smoothed).sum(),
        "pareto_k": shapes.max(),
    }
    return pd.Series(scores)


def _pointwise(logs: Floats) -> Floats:
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    if logs.shape[1] < _FEWEST_DRAWS:
        raise OptionError(f"Leave-one-out scores need {_FEWEST_DRAWS} draws. Call sample() first.")
    with np.errstate(all="ignore"):
        log_weights, shapes = array_stats.psislw(logs)
    count = np.log(logs.shape[1])
    within = logsumexp(logs, axis=1) - count
    ordinates = count - logsumexp(-logs, axis=1)
    shapes = np.where(np.isnan(shapes), np.inf, shapes)
    return np.array([within, ordinates, logsumexp(logs + log_weights, axis=1), shapes])
