"""Refuse a retraction that the frozen sites and the live sample cannot follow.

The fits are of either static engine, and hold a `share` of the model's rows.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinebayes.engines.streaming.journal.strays import covariates
from onlinebayes.errors import DataError
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import diagonals

_SMALL_SHARE = 0.1  # of the rows: the error of their sums is lost among the others
_MOST_ERROR = 0.25  # posterior sds, at the worst live row: a fit ends up to twice as far off
_MOST_LEVERAGE = 5.0  # times the other rows' sum of squares: a site cancels only to a few percent
_MOST_SDS = 1.5  # of a move at the retracted rows: a whole honest group's is about one
_TOO_FAR = 1.0  # a move of the log mean, past which live rows do better without frozen sites

# A shifted stream has an error of its own. A retraction may leave that, if it changes little.
_SAME_ERROR = 1.5  # a ratio
_SMALL_MOVE = 0.1
_LOCAL_POWER = 4  # a large move of a few rows then counts, as at one end of a smooth


def require(is_sound: bool, share: float = 1.0) -> None:
    if not is_sound and share > _SMALL_SHARE:
        raise DataError(
            "These rows cannot be retracted. They had pulled the fit so far that the other rows "
            "were summed about a wrong one, and the model did not keep enough to undo that. Go on "
            "from a file that was saved before they came, or learn the other rows again."
        )


def check_leverage(left: Any, rows: Floats, weights: Floats, share: float) -> None:
    """What remains of subtracted rows with far covariates would outweigh the rows `left`."""
    slots = covariates(left.spec.encoder)
    values = left.rows[:, slots]
    centre = np.average(values, axis=0, weights=left.weights)
    theirs = np.abs(weights) @ (rows[:, slots] - centre) ** 2
    is_far = theirs > _MOST_LEVERAGE * (left.weights @ (values - centre) ** 2)
    require(not (is_far & (np.ptp(values, axis=0) > 0)).any(), share)


def check_error(before: Any, after: Any, widened: Callable[[Any], Any], share: float) -> None:
    """`widened` carries the live sample's error into a fit."""

    def error(fit: Any) -> float:
        variances = fit.points[1], fit.likelihood.points(widened(fit).solution.posterior)[1]
        own, wider = (diagonals(each) if each.ndim > 1 else each for each in variances)
        return math.sqrt(np.max((wider - own)[own > 0] / own[own > 0], initial=0))

    if share > _SMALL_SHARE and (left := error(after)) > _MOST_ERROR:
        require(_move(before, after, _LOCAL_POWER) < _SMALL_MOVE)
        require(error(before) > max(_MOST_ERROR, left / _SAME_ERROR))


def check_negative_rows(before: tuple[Floats, Floats], after: tuple[Floats, Floats]) -> None:
    """From the means and variances at rows that are set against sums which follow no move."""
    require(float(np.mean((after[0] - before[0]) ** 2 / after[1])) < _MOST_SDS**2)


def goes_on_alone(before: Any, after: Any, share: float) -> bool:
    """Whether the live rows must do without the frozen sites, as only a small share may."""
    live = after.likelihood
    if live.frozen is None or share > _SMALL_SHARE or _move(before, after) < _TOO_FAR:
        return False
    gained = live.anchors.gained.sum()
    require(share * gained < _MOST_ERROR**2 * (live.weights.sum() - gained))
    return True


def _move(before: Any, after: Any, power: int = 2) -> float:
    """Of the log mean, as the root of its mean `power`."""
    moves = after.points[0] - after.likelihood.points(before.solution.posterior)[0]
    moves = moves[:, MEAN] if moves.ndim > 1 else moves
    return float(np.average(moves**power, weights=after.likelihood.weights) ** (1 / power))
