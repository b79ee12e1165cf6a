"""Anomalies in counts, as tail probabilities under the count model's forecast."""

import math
from numbers import Real
from typing import Any

import numpy as np

from onlinebayes.adapters.river.base import probability
from onlinebayes.adapters.river.counts import NegativeBinomialRegressor
from onlinebayes.adapters.river.releases import SupervisedAnomalyDetector
from onlinebayes.errors import DataError, OptionError

_BINS_A_UNIT = 64  # of sqrt(-log tail), so that a bin is 7% wide at a tail of 0.01
_BINS = 512  # the last is open-ended, past a tail of 1e-28
_PRIOR_ROWS = 100  # so that a few rows cannot overrule the model
_LONGEST_FALSE_ALARM = 3  # rows: a longer run of alarms is rarely chance


class TailProbabilityScorer(SupervisedAnomalyDetector):
    """Scores a count by 1 - p, where p is twice the probability of the tail that it lies in.

    Real counts have heavier tails than any model, so p is raised to the share of earlier rows that
    were as extreme, if that is more. Alarms past the third in a row are taken as an incident, and
    left out of that share. `classify` then flags about `false_alarm_rate` of ordinary counts.

    Drifts that revert are left out of the forecast, or they would absorb an outage.

    Args:
        regressor: The model of ordinary counts. By default it takes every feature.
        false_alarm_rate: The share of ordinary counts that `classify` should flag.

    >>> scorer = TailProbabilityScorer()
    >>> for i in range(200):
    ...     scorer.learn_one({"hour": i % 24}, 45 + i % 11)
    >>> [scorer.classify(scorer.score_one({"hour": 3}, y)) for y in (2, 50, 150)]
    [True, False, True]
    """

    def __init__(
        self, regressor: NegativeBinomialRegressor | None = None, false_alarm_rate: float = 0.01
    ) -> None:
        if not isinstance(regressor, NegativeBinomialRegressor | None):
            raise OptionError(
                f"regressor= should be a NegativeBinomialRegressor, not {regressor!r:.80}."
            )
        self.regressor = NegativeBinomialRegressor() if regressor is None else regressor
        self.false_alarm_rate = probability("false_alarm_rate", false_alarm_rate)
        self._as_extreme = np.zeros(_BINS)  # earlier rows in each bin or beyond it
        self._alarms_in_a_row = 0
        self._latest: tuple[Any, float] = None, 1.0  # a row is scored, and then learned

    def learn_one(self, x: dict[Any, Any], y: float, w: float | None = None) -> None:
        """Learn the features `x` and the count `y`. The weight `w` goes to the regressor."""
        with self.regressor.model.engine.lock:
            try:
                tail = self.tail_probability(x, y)
            except DataError:
                self.regressor.learn_one(x, y, w)  # which drops the row, or says what is wrong
                return
            self.regressor.learn_one(x, y, w)
            is_alarm = self.classify(self._score(tail))
            self._alarms_in_a_row = self._alarms_in_a_row + 1 if is_alarm else 0
            if self._alarms_in_a_row <= _LONGEST_FALSE_ALARM:
                self._as_extreme[: _bin(tail) + 1] += 1

    def score_one(self, x: dict[Any, Any], y: float, **_: Any) -> float:
        """From 0 to 1. Score a row before learning it."""
        # A pipeline passes `y=` on only to a method that takes any keyword.
        with self.regressor.model.engine.lock:
            return self._score(self.tail_probability(x, y))

    def classify(self, score: float) -> bool:
        """Whether a score is an alarm."""
        return score >= 1.0 - self.false_alarm_rate

    def tail_probability(self, x: dict[Any, Any], y: float) -> float:
        """The model's own two-sided p, before earlier rows raise it."""
        if not (isinstance(y, Real) and 0 <= y < math.inf):
            raise DataError(f"y should be a count, not {y!r:.80}.")
        model = self.regressor.model
        with model.engine.lock:
            if self._latest[0] != (asked := (model.n_rows, y, dict(x))):
                law = model.predictive(self.regressor._feed.row(x), reverting=False)
                tail = law.cdf(math.ceil(y)).item()
                if tail > 0.5:
                    tail = law.sf(math.floor(y) - 1).item()
                self._latest = asked, min(1.0, 2.0 * tail)
            return self._latest[1]

    def _score(self, tail: float) -> float:
        share = self._as_extreme[_bin(tail)] / (self._as_extreme[0] + _PRIOR_ROWS)
        return 1.0 - max(tail, share.item())


def _bin(tail: float) -> int:
    return min(int(_BINS_A_UNIT * math.sqrt(-math.log(max(tail, 1e-300)))), _BINS - 1)
