"""Anomalies in counts, as tail probabilities under the count model's forecast."""

import math
from numbers import Real
from typing import Any

from river import base

from onlinebayes.adapters.river.base import probability
from onlinebayes.adapters.river.counts import NegativeBinomialRegressor
from onlinebayes.errors import DataError, OptionError


class TailProbabilityScorer(base.SupervisedAnomalyDetector[float]):
    """Scores a count by 1 - p, where p is twice the probability of the tail that it lies in.

    If the model is right, at most a share `false_alarm_rate` of ordinary counts are flagged by
    `classify`. Drifts that revert are left out of the forecast, or they would absorb an outage.
    `regressor` is by default a `NegativeBinomialRegressor` on every feature.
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

    def learn_one(self, x: dict[Any, Any], y: float) -> None:
        self.regressor.learn_one(x, y)

    def score_one(self, x: dict[Any, Any], y: float, **_: Any) -> float:
        """From 0 to 1. Score a row before learning it."""
        # A pipeline passes `y=` on only to a method that takes any keyword.
        return 1.0 - self.p_value(x, y)

    def p_value(self, x: dict[Any, Any], y: float) -> float:
        """It keeps the digits that a score near 1 loses."""
        if not (isinstance(y, Real) and 0 <= y < math.inf):
            raise DataError(f"y should be a count, not {y!r:.80}.")
        model = self.regressor.model
        with model._lock:
            law = model.predictive(self.regressor._feed.row(x), reverting=False)
        tail = law.cdf(math.ceil(y)).item()
        if tail > 0.5:
            tail = law.sf(math.floor(y) - 1).item()
        return min(1.0, 2.0 * tail)

    def classify(self, score: float) -> bool:
        """Whether a score is an alarm."""
        return score >= 1.0 - self.false_alarm_rate
