"""Lasting shifts in counts, none of which need be unusual by itself."""

from typing import Any

from onlinebayes.adapters.river.counts import NegativeBinomialRegressor
from onlinebayes.adapters.river.cusum import Cusum
from onlinebayes.adapters.river.monitor import PATIENCE, CountMonitor, Tails
from onlinebayes.models.options import positive

# An allowance is about half the shift in normal scores that is looked for. The largest step is
# such that one spike is no shift, and one quiet hour does not end one.
_FALL = 0.6, 1.0
_RISE = 0.8, 1.3
_RELEASE = 7.0  # about ten ordinary rows end an alarm, however high its threshold


class ShiftDetector(CountMonitor):
    """Cumulative sums of the counts' normal scores under their forecasts: for falls, and for rises.

    After each `learn_one`, `drift_detected` says whether that row raised an alarm, as in river's
    drift detectors. `shift` is "fall" or "rise" for as long as the alarm lasts, and else None.

    Args:
        regressor: The model of ordinary counts. By default it takes every feature.
        fall_threshold: The evidence that raises an alarm. A row gives at most 1.
        rise_threshold: The same, at 1.3 a row. It is higher, as real counts often surge.
        patience: The rows of an outage or a flood that are kept from the regressor. After so many,
            they are learned as the new normal.

    >>> detector = ShiftDetector()
    >>> for i in range(300):
    ...     detector.learn_one({}, 40 + 7 * i % 21 if i < 295 else 35)
    >>> detector.shift
    'fall'
    """

    def __init__(
        self,
        regressor: NegativeBinomialRegressor | None = None,
        fall_threshold: float = 4.1,
        rise_threshold: float = 14.0,
        patience: int = PATIENCE,
    ) -> None:
        super().__init__(regressor, patience)
        self.fall_threshold = positive("fall_threshold", fall_threshold)
        self.rise_threshold = positive("rise_threshold", rise_threshold)
        self._sums = {
            "fall": Cusum(-1, *_FALL, self.fall_threshold, release=_RELEASE),
            "rise": Cusum(1, *_RISE, self.rise_threshold, release=_RELEASE),
        }
        self.drift_detected = False

    @property
    def shift(self) -> str | None:
        """The direction of the alarm that is on, if any."""
        return next((name for name, each in self._sums.items() if each.alarmed), None)

    def score_one(self, x: dict[Any, Any], y: float, **_: Any) -> float:
        """The evidence with this row too, from 0 to 1 at the threshold. Score before learning."""
        with self.regressor.model.engine.lock:
            score = self._tails(x, y).normal_score
            return max(each.total_after(score) / each.threshold for each in self._sums.values())

    def classify(self, score: float) -> bool:
        """Whether a score is an alarm."""
        return score >= 1.0

    def _note(self, tails: Tails) -> None:
        raised = [each.add(tails.normal_score) for each in self._sums.values()]
        self.drift_detected = any(raised)
