"""The lone rows that are impossible given the others, and would by themselves move the fit far.

The farthest row is left out and the others are fitted again, up to four times, as in Rosner's test
for several outliers. A row's *score* is its distance, in sds, from a fit that does not rest on it.
What is impossible goes by the largest score among the others, so heavy tails make it rarer.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.fence import LEAST_WILD_COUNT, LEAST_WILD_SCORE, SUSPECT_SCORE
from onlinebayes.engines.screening.noise import CountNoise, mean_of
from onlinebayes.engines.screening.pilots import CountTrials, Pilot, RealTrials, Trial
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE
from onlinebayes.numerics.arrays import Floats, Ints

USUAL_SCORE = 5.0
"""Normal errors pass it once in a million rows. The others' largest score counts as no less."""

MOST_LEVERAGE = 0.4
"""With more, a row has fewer than two others to be judged by."""

FARTHEST = 32
"""So many rows are scored with their leverage."""

_FAR_MOVE = 10.0  # posterior sds; real rows move a fit by up to 3
_TRIMMED = 16  # of those, how many may owe their size to a wild row that has pulled the fit
_NOTABLE = 3.5  # a score that may yet pass the usual one, or may hide others that do
_MOST_NOTABLE = 6  # rows: those that could be wild together, the next, and one to spare
_STANDS_OUT = 3.0  # times the least of the farthest: any row that could be wild is beyond this


class Strictness(NamedTuple):
    """An impossible score is at most `most_gap` times the others' largest, and `factor` times that.

    `n_rows` are in the model's fit.
    """

    most_gap: float
    factor: float
    n_rows: int

    def impossible(self, largest: float) -> float:
        """Errors that have reached far may well reach many times farther."""
        largest = max(largest, USUAL_SCORE)
        gap = LEAST_WILD_SCORE * largest**2 / USUAL_SCORE**3
        return self.factor * largest * min(gap, self.most_gap)

    def influential(self, leverages: Floats) -> Floats:
        """The score at which a row moves the coefficients, or else the errors' variance, far."""
        by_variance = math.sqrt(_FAR_MOVE * math.sqrt(2 * self.n_rows))
        return np.minimum(_FAR_MOVE / np.sqrt(np.maximum(leverages, 1e-300)), by_variance)


class Verdict(NamedTuple):
    """The places of the `wild` rows, and of the `notable` others, on which a later one may turn.

    `pilot` fits all but the wild, and `largest` is the greatest score of an ordinary row. A new
    row is notable from the score `least_notable` on. `margin` is the least log factor by which a
    score would have to change to alter the verdict.
    """

    wild: list[int]
    notable: list[int]
    pilot: Pilot | None
    largest: float
    least_notable: float
    margin: float


def examine(trials: RealTrials | CountTrials, strictness: Strictness) -> Verdict:
    verdict = Verdict([], [], None, USUAL_SCORE, USUAL_SCORE, math.inf)
    left_out: list[int] = []
    while len(left_out) < ENOUGH_ALIKE and (trial := trials.without(left_out)):
        equation = trials.equation
        rough = trial.pilot.noise.rough_scores(equation.y, trial.fitted, equation.doubt)
        rough[left_out] = 0
        if not left_out and rough.max(initial=0) < USUAL_SCORE / 2:
            return verdict._replace(pilot=trial.pilot)
        farthest = _farthest(rough)
        farthest = farthest[rough[farthest] > 0]
        places = np.array([*left_out, *farthest], int)
        count = len(left_out)
        scores, ranks, leverages = _scored(trials, trial, places, count)
        largest = float(scores[count:].max(initial=USUAL_SCORE))
        excess = math.inf
        if count:
            least = np.maximum(strictness.influential(leverages), strictness.impossible(largest))
            can_be_wild = (leverages <= MOST_LEVERAGE) & _is_large(trials, trial, places)
            excess = math.log((can_be_wild * scores / least)[:count].min() + 1e-300)
        if excess > 0:
            verdict = verdict._replace(wild=left_out.copy(), pilot=trial.pilot)
        assert verdict.pilot is not None
        bulk = _bulk_spread(rough[farthest], trial.pilot.fit.freedom)
        runner_up = rough[farthest][ENOUGH_ALIKE - 1 :].max(initial=0)
        verdict = verdict._replace(
            notable=places[: count + _MOST_NOTABLE].tolist() if scores.max() > _NOTABLE else [],
            least_notable=max(runner_up, USUAL_SCORE * bulk),
            pilot=verdict.pilot._replace(noise=trial.pilot.noise),
            largest=largest,
            margin=min(verdict.margin, abs(excess)),
        )
        hides_rows = equation.summed is not None and len(rough) < trial.pilot.fit.freedom
        if not (_stands_out(rough[farthest], bulk) or (hides_rows and rough.max() > _NOTABLE)):
            break
        left_out.append(int(farthest[ranks[count:].argmax()]))
    return verdict


def _farthest(scores: Floats) -> Ints:
    """In falling order."""
    places = np.flatnonzero(scores > USUAL_SCORE / 2)
    if len(places) < FARTHEST:
        places = np.arange(len(scores))
    if len(places) > FARTHEST:
        places = places[scores[places].argpartition(-FARTHEST)[-FARTHEST:]]
    return places[np.argsort(-scores[places], kind="stable")]


def _bulk_spread(scores: Floats, freedom: int) -> float:
    """The root mean square of the scores, but for the first few of these falling ones."""
    trimmed = scores[: min(_TRIMMED, freedom // 4)]
    return math.sqrt(max(1 - float(trimmed @ trimmed) / freedom, 0))


def _stands_out(scores: Floats, bulk_spread: float) -> bool:
    """Whether the first of these falling scores could prove wild, once some are left out."""
    if not len(scores) or (len(scores) == FARTHEST and scores[0] < _STANDS_OUT * scores[-1]):
        return False
    return bool(scores[0] > SUSPECT_SCORE * bulk_spread)


def _scored(
    trials: RealTrials | CountTrials, trial: Trial, places: Ints, n_left_out: int
) -> tuple[Floats, Floats, Floats]:
    """Each row's score, rough score and leverage. The first few are not in the fit."""
    equation = trials.equation
    weights = trial.weights[places]
    hat = (weights * trial.pilot.fit.variances(equation.rows[places])).clip(0)
    leverages = np.minimum(hat, 1 - 1e-6)
    leverages[:n_left_out] = (hat / (1 + hat))[:n_left_out]
    odds = leverages / (1 - leverages)
    pulls = odds * (trial.responses[places] - trial.fitted[places])
    pulls[:n_left_out] = 0
    variances = np.maximum(odds * trial.variance / weights, equation.doubt[places])
    forecast = equation.y[places], trial.fitted[places] - pulls, variances
    noise = trial.pilot.noise
    return noise.scores(*forecast), noise.rough_scores(*forecast), leverages


def _is_large(trials: RealTrials | CountTrials, trial: Trial, places: Ints) -> np.ndarray | bool:
    if not isinstance(trial.pilot.noise, CountNoise):
        return True
    return np.maximum(trials.equation.y[places], mean_of(trial.fitted[places])) >= LEAST_WILD_COUNT
