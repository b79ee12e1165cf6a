"""Quantile regression as a river regressor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from river import conf

from onlinebayes.adapters.feed import Feed
from onlinebayes.adapters.intervals import fitted_quantiles
from onlinebayes.adapters.river.base import Regressor, keep_arguments
from onlinebayes.errors import OptionError
from onlinebayes.models.quantile import QuantileRegression


class QuantileRegressor(Regressor):
    """Predicts one conditional quantile of the target. Before any row, it predicts zero.

    Args:
        terms: The right side of a formula, as for `NegativeBinomialRegressor`.
        quantile: The probability that the target lies below the forecast.
        confidence_level: If given, the two quantiles that bound such an interval are fitted too.
        adjust: Whether to correct the posterior's spread for the likelihood being only a working
            one.
        scale: That likelihood's scale. By default it is learned.
        jitter: The width of uniform noise that is added to a rounded target. "auto" finds it, and
            False adds none.
        sampling_weights: The entry of `x` that holds the row's survey weight, which `w=` may also
            give.
        cluster: The entry of `x` that names a set of rows that were sampled together.
        chains: The number of Markov chains.
        time: The entry of `x` that holds the row's time, for `window` and `half_life`.
        window: Keep only so many rows, or such a duration as "30d".
        half_life: A row's weight halves after so many more rows, or after such a duration.
        max_rows: Hold at most so many rows, and still answer for all. "auto" is 32,000, or 200 for
            each coefficient if that is more. None, or a `cluster`, keeps every row.
        refresh: The draws are renewed once this share of the rows held is new.
        prior: Laws by the names in `model.summary()`. The defaults follow the rows' own scales.
        seed: Makes every draw repeat.
        missing: "raise" refuses a row with a missing value, and "drop" skips it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.

    >>> median = QuantileRegressor("x", seed=0)
    >>> for i in range(200):
    ...     median.learn_one({"x": i % 10}, 2.0 * (i % 10) + (i % 7 - 3) / 10)
    >>> round(median.predict_one({"x": 4}))
    8
    """

    half_life: Any = None  # as in a pickle that has neither
    max_rows: int | str | None = None

    def __init__(
        self,
        terms: str | None = None,
        quantile: float = 0.5,
        *,
        confidence_level: float | None = None,
        adjust: bool = True,
        scale: float | None = None,
        jitter: str | float | bool | None = "auto",
        sampling_weights: str | None = None,
        cluster: str | None = None,
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        half_life: Any = None,
        max_rows: int | str | None = "auto",
        refresh: float = 0.05,
        prior: Mapping[Any, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
    ) -> None:
        options = keep_arguments(self, locals(), "terms", "quantile", "confidence_level")
        options["quantiles"], self._places = fitted_quantiles(quantile, confidence_level)
        self._feed = Feed.on_terms(QuantileRegression, terms, options)

    @property
    def _weight_column(self) -> str | None:
        return vars(self)["sampling_weights"]

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False) -> Any:
        """The quantile; or a `conf.Interval` for a new target, given a `confidence_level`."""
        places = self._places  # of the quantile and an interval's ends, among those fitted
        feed = self._feed
        if len(places) == 1:
            if with_interval:
                raise OptionError(
                    "An interval needs two more quantiles to be fitted. Ask for them with "
                    "QuantileRegressor(confidence_level=0.9)."
                )
            return feed.predict(x) if feed.model.n_rows else 0.0
        if not feed.model.n_rows:
            return conf.Interval(-np.inf, np.inf) if with_interval else 0.0
        found = feed.predict(x)
        if found is None:
            return None
        point, lower, upper = (found[place] for place in places)
        return conf.Interval(lower, upper) if with_interval else point

    def _forecasts(self, X: Any) -> Any:
        if not self.model.n_rows:
            return np.zeros(len(X))
        found = self._feed.predict_many(X)
        return found if len(self._places) == 1 else found[:, self._places[0]]
