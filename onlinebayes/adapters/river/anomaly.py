"""Anomalies in counts, as tail probabilities under the count model's forecast."""

import math
from typing import Any

import numpy as np

from onlinebayes.adapters.river.counts import NegativeBinomialRegressor
from onlinebayes.adapters.river.monitor import PATIENCE, CountMonitor, Tails
from onlinebayes.models.options import probability

_BINS_A_UNIT = 64  # of sqrt(-log tail), so that a bin is 7% wide at a tail of 0.01
_BINS = 512  # the last is open-ended, past a tail of 1e-28
_EDGES = np.arange(float(_BINS))
_PRIOR_ROWS = 100  # so that a few rows cannot overrule the model
_LONGEST_FALSE_ALARM = 3  # rows: a longer run of alarms is rarely chance
_BRIEF_INCIDENT = 12  # rows: real counts have such spells, and a longer one would swamp the share


class TailProbabilityScorer(CountMonitor):
    """Scores a count by 1 - p, where p is twice the probability of the tail that it lies in.

    Real counts have heavier tails than any model, so p is raised to the share of earlier rows that
    were as extreme, if that is more. Alarms past the third in a row are taken as an incident, and
    left out of that share. `classify` then flags about `false_alarm_rate` of ordinary counts.

    Drifts that revert are left out of the forecast, or they would absorb an outage. An outage is
    also kept from the regressor, whose forecasts would grow too vague to show the next.

    Args:
        regressor: The model of ordinary counts. By default it takes every feature.
        false_alarm_rate: The share of ordinary counts that `classify` should flag.
        patience: The rows of an outage or a flood that are kept from the regressor. After so many,
            they are learned as the new normal.

    >>> scorer = TailProbabilityScorer()
    >>> for i in range(200):
    ...     scorer.learn_one({"hour": i % 24}, 45 + i % 11)
    >>> [scorer.classify(scorer.score_one({"hour": 3}, y)) for y in (2, 50, 150)]
    [True, False, True]
    """

    def __init__(
        self,
        regressor: NegativeBinomialRegressor | None = None,
        false_alarm_rate: float = 0.01,
        patience: int = PATIENCE,
    ) -> None:
        super().__init__(regressor, patience)
        self.false_alarm_rate = probability("false_alarm_rate", false_alarm_rate)
        self._as_extreme = np.zeros(_BINS)  # earlier rows in each bin or beyond it
        self._alarms_in_a_row = 0

    def score_one(self, x: dict[Any, Any], y: float, **_: Any) -> float:
        """From 0 to 1. Score a row before learning it."""
        # A pipeline passes `y=` on only to a method that takes any keyword.
        with self.regressor.model.engine.lock:
            return self._score(self.tail_probability(x, y))

    def classify(self, score: float) -> bool:
        """Whether a score is an alarm."""
        return score >= 1.0 - self.false_alarm_rate

    def _note(self, tails: Tails) -> None:
        is_alarm = self.classify(self._score(tails.two_sided))
        self._alarms_in_a_row = self._alarms_in_a_row + 1 if is_alarm else 0
        if (
            self._alarms_in_a_row <= _LONGEST_FALSE_ALARM
            and self._incidents.length <= _BRIEF_INCIDENT
        ):
            self._as_extreme[: int(_place(tails.two_sided)) + 1] += 1

    def _score(self, tail: float) -> float:
        """The earlier rows in the tail's own bin are taken as spread evenly over it."""
        as_extreme = np.interp(_place(tail), _EDGES, self._as_extreme)
        return 1.0 - max(tail, float(as_extreme / (self._as_extreme[0] + _PRIOR_ROWS)))


def _place(tail: float) -> float:
    """Among the bins."""
    return min(_BINS_A_UNIT * math.sqrt(-math.log(max(tail, 1e-300))), _BINS - 1)
