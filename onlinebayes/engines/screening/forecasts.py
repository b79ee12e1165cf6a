"""Counts that are within the range of the others, and yet wild for their own covariates.

Each count is divided by a generous forecast, and these ratios are then screened as a column is.
Their spread is that of the rows themselves, so the model's own dispersion plays no part.
"""

from collections.abc import Callable

import numpy as np

from onlinebayes.engines.screening.fence import LEAST_WILD_COUNT
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE, Range
from onlinebayes.engines.screening.rules import GAP, Rules
from onlinebayes.engines.screening.screen import LEAST_RATIO
from onlinebayes.engines.screening.sifting import Sifted
from onlinebayes.engines.screening.waiting import WaitingRow, coded
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.predictor import Predictor

_GENEROUS_SDS = 3.0  # added to the log forecast, so that a new level or group may be anything
_LARGEST_LOG = 700.0  # whose exponent is finite

LazyPredictor = Callable[[], Predictor]


def has_suspect(rules: Rules, predictor: LazyPredictor, rows: Floats) -> bool:
    """Quick where the counts are small."""
    counts = rows[:, rules.encoder.response_slot()]
    if not len(rows) or counts.max() < LEAST_WILD_COUNT:
        return False
    return bool(_ratios(rules, predictor(), rows[counts >= LEAST_WILD_COUNT]).max() > LEAST_RATIO)


def sift_counts(rules: Rules, sifted: Sifted, predictor: Predictor, believed: Floats) -> Sifted:
    """Of the rows to learn and those that wait for this reason. `believed` are some others."""
    encoder = rules.encoder
    slot = rules.encoder.response_slot()
    earlier = [each for each in sifted.screen.waiting if each.reason == "forecast"]
    pool = np.concatenate([coded(encoder, earlier), sifted.rows])
    waited = np.array([each.position for each in earlier], np.int64)
    positions = np.concatenate([waited, sifted.positions])
    usual = _ratios(rules, predictor, believed).max() if len(believed) else 0.0
    ratios = _ratios(rules, predictor, pool)
    is_lone = Range(0.0, max(usual, LEAST_RATIO / (1 + GAP)), GAP).grown(ratios).excludes(ratios)
    is_lone &= pool[:, slot] >= LEAST_WILD_COUNT
    if rules.weight is not None:
        is_lone &= pool[:, rules.weight] < ENOUGH_ALIKE
    waiting = [each for each in sifted.screen.waiting if each.reason != "forecast"]
    for place in np.flatnonzero(is_lone):
        row = WaitingRow.of(encoder, pool[place], positions[place], slot, "forecast")
        waiting.append(earlier[place] if place < len(earlier) else row)
    screen = sifted.screen._replace(waiting=tuple(sorted(waiting, key=lambda each: each.position)))
    return sifted._replace(screen=screen, rows=pool[~is_lone], positions=positions[~is_lone])


def _ratios(rules: Rules, predictor: Predictor, rows: Floats) -> Floats:
    mean, variance, _ = predictor.at(rows).moments()
    generous = np.minimum(mean + _GENEROUS_SDS * np.sqrt(np.abs(variance)), _LARGEST_LOG)
    return rows[:, rules.encoder.response_slot()] / (1 + np.exp(generous))
