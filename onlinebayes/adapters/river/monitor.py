"""What the detectors share: a model of ordinary counts, and each count's place in its forecast."""

import functools
import math
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

from onlinebayes.adapters.river.counts import NegativeBinomialRegressor
from onlinebayes.adapters.river.incidents import Incidents
from onlinebayes.adapters.river.releases import SupervisedAnomalyDetector
from onlinebayes.errors import DataError, OptionError
from onlinebayes.models.options import whole

PATIENCE = 200
"""Rows: a week's outage of hourly counts is still an incident."""

_LEAST_TAIL = 1e-12  # a normal score of 7, which is past all that one row can count for


class Tails(NamedTuple):
    """The probabilities of a count as low or lower, and of one as high or higher."""

    lower: float
    upper: float

    @property
    def two_sided(self) -> float:
        return min(1.0, 2.0 * min(self))

    @property
    def normal_score(self) -> float:
        """Of the middle of the count's own probability."""
        middle = (self.lower + 1 - self.upper) / 2
        return NormalDist().inv_cdf(min(max(middle, _LEAST_TAIL), 1 - _LEAST_TAIL))


class CountMonitor(SupervisedAnomalyDetector):
    """A subclass scores rows, and takes note of each that is learned."""

    patience = PATIENCE  # in a pickle from before the option
    _last: tuple[Any, Tails] = None, Tails(1.0, 1.0)  # a row is scored, and then learned

    def __init__(self, regressor: NegativeBinomialRegressor | None, patience: int) -> None:
        if not isinstance(regressor, NegativeBinomialRegressor | None):
            raise OptionError(
                f"regressor= should be a NegativeBinomialRegressor, not {regressor!r:.80}."
            )
        self.regressor = NegativeBinomialRegressor() if regressor is None else regressor
        self.patience = whole("patience", patience, 0)

    @functools.cached_property
    def _incidents(self) -> Incidents:
        return Incidents(self.patience)

    def learn_one(self, x: dict[Any, Any], y: float, w: float | None = None) -> None:
        """Learn the features `x` and the count `y`. The weight `w` goes to the regressor."""
        with self.regressor.model.engine.lock:
            try:
                tails = self._tails(x, y)
            except DataError:
                self.regressor.learn_one(x, y, w)  # which drops the row, or says what is wrong
                return
            for row in self._incidents.rows_to_learn((dict(x), y, w), tails.normal_score):
                self.regressor.learn_one(*row)
            self._note(tails)

    def tail_probability(self, x: dict[Any, Any], y: float) -> float:
        """The model's own two-sided p of the count `y`, given the features `x`."""
        return self._tails(x, y).two_sided

    def _note(self, tails: Tails) -> None:
        raise NotImplementedError

    def _tails(self, x: dict[Any, Any], y: float) -> Tails:
        if not (isinstance(y, Real) and 0 <= y < math.inf):
            raise DataError(f"y should be a count, not {y!r:.80}.")
        model = self.regressor.model
        with model.engine.lock:
            if self._last[0] != (asked := (model.n_rows, y, dict(x))):
                law = model.predictive(self.regressor._feed.row(x), reverting=False)
                lower = law.cdf(math.ceil(y)).item()
                self._last = asked, Tails(lower, law.sf(math.floor(y) - 1).item())
            return self._last[1]
