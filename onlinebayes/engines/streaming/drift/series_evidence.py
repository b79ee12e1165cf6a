"""What the rows say of a series' own scales and of its intercepts' sd, as one quadratic."""

import copy

import numpy as np

from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.fit import DriftFit
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import RATE, START

PRIOR_CURVATURE = 2.0
"""About that of a default prior, near its mode."""

_NUDGE = 1e-4


def series_evidence(
    window: Window, fit: DriftFit, slow: int, intercepts: int | None, places: list[int]
) -> tuple[Floats, Floats]:
    """The gradient and the information at these `places`, with all else integrated out.

    `slow` and `intercepts` are parts. The intercepts' log sd has the place after the scales', and
    its gradient is left at zero.
    """
    scores = fit.scores
    last = len(scores.logs)
    fading = np.tile(np.sqrt(window.shares), (len(scores.own), 1))
    fading[fit.scales.of_fixed_starts] = 1  # as for the intercepts, which are never forgotten
    of_intercepts, of_sinking = _more_scores(window, fit, slow, intercepts)
    more = [of_intercepts, of_sinking * np.sqrt(window.shares)]
    scores = scores._replace(
        logs=np.append(scores.logs, np.zeros(len(more))),
        own=np.insert(scores.own * fading, last, more, axis=0),
    )
    if scores.direct is not None:
        direct = np.insert(scores.direct * fading, [last] * len(more), 0, axis=0)
        scores = scores._replace(direct=direct)
    unfaded = copy.copy(window)
    unfaded.shares = np.ones(len(window.rows))
    information = scores.live_evidence(unfaded).information

    own = np.isin(np.arange(len(information)), places)
    gradient = np.zeros(len(own))
    gradient[:last] = fit.evidence.moved(fit.scores.logs).gradient * own[:last]
    gradient[last + 1] = of_sinking @ window.shares
    cross = information[np.ix_(~own, own)]
    others = information[np.ix_(~own, ~own)] + PRIOR_CURVATURE * np.eye(len(cross))
    gains = np.linalg.solve(others, cross).T
    return gradient[own] - gains @ gradient[~own], information[np.ix_(own, own)] - gains @ cross


def _more_scores(
    window: Window, fit: DriftFit, slow: int, intercepts: int | None
) -> tuple[Floats, Floats]:
    """The rows' scores for the intercepts' log sd, and for how far all series sink together.

    Slow parts sink as they spread, so over many series the slightest common trend would pass for
    sharp evidence of their sd. Only their spreading should count.
    """
    window = copy.copy(window.under(fit.groups, fit.estimate.groups))
    table = fit.scales.table(fit.scores.logs, window.levels)
    at = fit.scores.logs, fit.estimate.mean, fit.scores.coefficients
    plain = window.filter(table, *at)

    def scores_at(nudged: Floats) -> Floats:
        found = window.filter(nudged, *at).found
        return (found[sweep.EVIDENCE] - plain.found[sweep.EVIDENCE]) / _NUDGE

    of_intercepts: Floats = np.zeros(len(window.rows))
    if intercepts is not None:
        wider = table.copy()
        wider[intercepts, START] *= np.exp(2 * _NUDGE)
        of_intercepts = scores_at(wider)

    times = window.given[sweep.TIME]
    codes = window.rows[:, window.levels.slots[slow]]
    _, firsts, groups = np.unique(codes, return_index=True, return_inverse=True)
    ages = times - times[firsts][groups]
    window.offsets = window.offsets + _NUDGE * np.expm1(-table[slow, RATE] * ages)
    of_sinking = scores_at(table)
    of_theta = plain.innovations * plain.found[sweep.SLOPE, :, None]
    taken = np.linalg.lstsq(of_theta.T @ of_theta, of_sinking @ of_theta)[0]
    return of_intercepts, of_sinking - of_theta @ taken
