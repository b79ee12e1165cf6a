"""How much of each move a sweep makes, so that successive draws are nearly independent.

Everything follows from the approximation and from sizes, so it needs no trial runs and no clock.
The constants were fitted to linear designs with 30 to 1,000,000 rows and 2 to 120 coefficients.
"""

import enum
import math

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.folding import Fold
from onlinebayes.engines.quantile.leaps import STRIDES, Schedule
from onlinebayes.engines.quantile.surrogate import Surrogate
from onlinebayes.numerics.arrays import Floats

_PROBES = 6  # directions in which tails are looked for
_PROBE_SDS = 4.0
_HEAVY = 2.5  # in log density over the Gaussian's, so far out: a tail twelve times as heavy
_ROUGHNESS_COST = 0.105  # a leap is accepted with chance erfc(this × √roughness)
_LEAST_ACCEPTANCE = 0.35  # below it, kicks are cheaper than more leaps
_LEAPS = 0.6  # over the cube of the acceptance: so many leave successive draws independent
_FEWEST_KICKS, _MOST_KICKS = 4, 40
_GIBBS_SHARE, _GIBBS_SHARE_WITH_TAILS = 0.1, 0.25  # of the time: insurance against a poor Gaussian


class Effort(enum.IntEnum):
    USUAL = 0
    WARMING = 1  # a dispersed start lies in the tails, which leaps without kicks seldom leave
    CAUTIOUS = 2  # the usual sweep stood still in warm-up: make a Gibbs step on all rows every time


def plan(
    approximation: Approximation, fold: Fold, tails: Floats, effort: int
) -> tuple[Schedule, float]:
    """A sweep, and about how many seconds it takes."""
    size = len(fold.centre)
    near = len(fold.gaps)
    leap_seconds = 3e-7 + 1e-9 * size**2 + 5e-11 * near * size
    gibbs_seconds = 2e-6 + near * (6e-8 + 1e-10 * size**2) + 1e-10 * size**3

    acceptance = math.erfc(_ROUGHNESS_COST * math.sqrt(approximation.roughness))
    leaps = math.ceil(_LEAPS / acceptance**3) if acceptance > _LEAST_ACCEPTANCE else 0
    kicks = 0
    may_have_more_tails = len(tails) == _PROBES
    if not leaps or may_have_more_tails or effort != Effort.USUAL:
        leaps = min(leaps, 2)
        kicks = min(_FEWEST_KICKS + math.ceil(math.sqrt(approximation.roughness)), _MOST_KICKS)
    evaluations = leaps + 2 * kicks + 2 * len(approximation.parameters) + STRIDES * len(tails)
    seconds = leap_seconds * evaluations
    share = (seconds + 2e-6) * (_GIBBS_SHARE_WITH_TAILS if len(tails) else _GIBBS_SHARE)
    chance = 1.0 if effort == Effort.CAUTIOUS else min(1.0, share / gibbs_seconds)
    return Schedule(leaps, kicks, chance, tails), seconds + chance * gibbs_seconds


def heavy_tails(approximation: Approximation, fold: Fold, surrogate: Surrogate) -> Floats:
    """Directions, one sd long, along which the posterior's tail far exceeds the Gaussian's.

    A rare level or a row of high leverage makes one. Gaussian proposals seldom reach such a tail.
    """
    rows = fold.order[: fold.ends[len(fold.ends) // 4]]
    if len(rows) < _PROBES:
        return approximation.curvature.root[:_PROBES].copy()
    spreads = approximation.spreads[rows]
    leverages = spreads * np.exp(-0.5 * (fold.residuals[rows] / spreads) ** 2)
    root = approximation.curvature.root
    whitened = fold.design[rows[np.argpartition(-leverages, _PROBES - 1)[:_PROBES]]] @ root.T
    moves = whitened @ root * (_PROBE_SDS / np.linalg.norm(whitened, axis=1))[:, None]
    moves = np.concatenate([moves, -moves])
    crossings = (moves / fold.unit).astype(np.float32) @ fold.hinges - fold.gaps
    excess = np.maximum(crossings, 0.0, out=crossings).sum(axis=1)
    excess = excess + moves @ (fold.slope / fold.unit + surrogate.pull)
    excess -= 0.5 * (moves @ surrogate.information * moves).sum(axis=1)
    return moves[:_PROBES][excess.reshape(2, -1).min(axis=0) < -_HEAVY] / _PROBE_SDS
