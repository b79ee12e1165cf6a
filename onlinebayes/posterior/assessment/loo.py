"""Leave-one-out scores of each row, and their totals."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onlinebayes.errors import OptionError, warn
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.scores import standard_error

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_DRAWS = 100  # with fewer, a tail of 20 is too short to fit
_RELIABLE_K = 0.7  # past it, Pareto-smoothed weights converge too slowly to be of use
_SCORED_VALUES = 2 * 10**7  # rows times draws: about a second's work
_SCORED_DRAWS = (200, 8000)  # fewer make Pareto's k unreliable, and more gain nothing
_MOST_SMOOTHED = 5000  # rows, as each takes a fit. Among more, only those that need it are
_STEADY = 0.1  # the variance of a log weight below which plain importance sampling is as good


class Pointwise(NamedTuple):
    """For each row: its score when left out and when fitted, and the shape of its weights' tail.

    Importance sampling also gives `ordinates`, which are the scores with no smoothing.
    """

    left_out: Floats
    within: Floats
    shapes: Floats
    ordinates: Floats | None = None

    def totals(self, weights: Floats) -> "pd.Series":
        import pandas as pd

        scores: dict[str, Any] = (
            {} if self.ordinates is None else {"lpml": weights @ self.ordinates}
        )
        scores |= {
            "elpd_loo": weights @ self.left_out,
            "se": standard_error(self.left_out, weights),
            "p_loo": weights @ (self.within - self.left_out),
            "pareto_k": self.shapes.max(),
        }
        return pd.Series(scores)


def draws_to_score(n_rows: int) -> int:
    return int(np.clip(_SCORED_VALUES // n_rows, *_SCORED_DRAWS))


def importance_sampled(log_likelihoods: Iterable[Floats], n_rows: int) -> Pointwise:
    """From blocks `(rows, draws)` of each row's log-likelihood.

    A row's density given the others is the harmonic mean of its likelihood over draws. PSIS
    (Vehtari, Gelman and Gabry, 2017) smooths the largest terms of that mean.
    """
    blocks = [_of_block(each, n_rows <= _MOST_SMOOTHED) for each in log_likelihoods]
    found = Pointwise(*np.hstack(blocks))
    if unreliable := int((found.shapes > _RELIABLE_K).sum()):
        warn(
            f"Leaving out {unreliable:,} of the {n_rows:,} rows moves the posterior too far to "
            f"estimate (Pareto k > {_RELIABLE_K}; worst at row {found.shapes.argmax()}), so these "
            "scores flatter the model. Compare models on held-out rows instead."
        )
    return found


def _of_block(logs: Floats, smooth_all: bool) -> Floats:
    from arviz_stats.base import array_stats
    from scipy.special import logsumexp

    if logs.shape[1] < _FEWEST_DRAWS:
        raise OptionError(f"Leave-one-out scores need {_FEWEST_DRAWS} draws. Call sample() first.")
    within = _log_mean_exp(logs)
    ordinates = -_log_mean_exp(-logs)
    variances = within - ordinates
    smoothed = (
        np.ptp(logs, axis=1) > 0 if smooth_all else variances >= min(_STEADY, variances.max())
    )
    left_out = ordinates.copy()
    shapes = np.full(len(logs), -np.inf)
    if smoothed.any():
        with np.errstate(all="ignore"):
            log_weights, shapes[smoothed] = array_stats.psislw(logs[smoothed])
        left_out[smoothed] = logsumexp(logs[smoothed] + log_weights, axis=1)
    return np.array([left_out, within, np.where(np.isnan(shapes), np.inf, shapes), ordinates])


def _log_mean_exp(logs: Floats) -> Floats:
    """Along each row. SciPy's takes several times as long."""
    largest = logs.max(axis=1)
    shifted = logs - largest[:, None]
    return largest + np.log(np.exp(shifted, out=shifted).mean(axis=1))
