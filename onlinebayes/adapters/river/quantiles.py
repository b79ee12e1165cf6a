"""Quantile regression as a river regressor."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from river import conf

from onlinebayes.adapters.feed import as_frame
from onlinebayes.adapters.intervals import fitted_quantiles, probability
from onlinebayes.adapters.river.base import Regressor, keep_arguments
from onlinebayes.adapters.river.quantile_feed import QuantileFeed
from onlinebayes.adapters.river.releases import frame_like
from onlinebayes.errors import OptionError
from onlinebayes.models.quantile import QuantileRegression


class QuantileRegressor(Regressor):
    """Predicts conditional quantiles of the target. Before any row, it predicts zero.

    Args:
        terms: The right side of a formula, as for `NegativeBinomialRegressor`.
        quantile: The probability that the target lies below the forecast. With a list of them, a
            forecast is a dict by quantile, and its values never cross.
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
        time: The entry of `x` that holds the row's time, for `window`, `half_life` and `drift()`.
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
    _listed: list[float] | None = None

    def __init__(
        self,
        terms: str | None = None,
        quantile: float | Iterable[float] = 0.5,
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
        is_listed = np.iterable(quantile) and not isinstance(quantile, str)
        given: Any = quantile if is_listed else [quantile]
        taus = [probability("quantile", each) for each in given]
        if len(set(taus)) < len(taus) or not taus:
            raise OptionError("quantile= should list one or more quantiles, each only once.")
        self._listed = taus if is_listed else None
        fitted, self._places = fitted_quantiles(taus[0], confidence_level, taus[1:])
        options["quantiles"] = np.atleast_1d(fitted).tolist() if is_listed else fitted
        self._feed: QuantileFeed = QuantileFeed.on_terms(QuantileRegression, terms, options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release's pickles hold a plain feed."""
        feed = state["_feed"]
        vars(self).update(state, _feed=QuantileFeed(feed.model, feed.responses, feed.features))

    def learn_one(self, x: dict[Any, Any], y: Any, w: float | None = None) -> None:
        if w is not None or not self._feed.quick_learn(x, y):
            super().learn_one(x, y, w)

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False) -> Any:
        """The quantile, or a dict of them.

        With `with_interval` and a `confidence_level`, it is a `conf.Interval` for a new target.
        """
        found = self._feed.quick_predict(x)
        if type(found) is float and not with_interval:
            return found
        places = self._places  # of the quantiles and an interval's ends, among those fitted
        listed, feed = self._listed, self._feed
        if with_interval and vars(self)["confidence_level"] is None:
            raise OptionError(
                "An interval needs two more quantiles to be fitted. Ask for them with "
                "QuantileRegressor(confidence_level=0.9)."
            )
        if feed.model.engine.state is None:
            if with_interval:
                return conf.Interval(-np.inf, np.inf)
            return dict.fromkeys(listed, 0.0) if listed else 0.0
        found = feed.predict(x) if found is None else found
        if type(found) is not list:
            return found
        if with_interval:
            return conf.Interval(found[places[-2]], found[places[-1]])
        if listed:
            return {tau: found[place] for tau, place in zip(listed, places, strict=False)}
        return found[places[0]]

    def predict_many(self, X: Any) -> Any:
        """A series from the same library as `X`; or for a list, a table with a column for each."""
        if not self._listed:
            return super().predict_many(X)
        return frame_like(as_frame(X), self._forecasts(X), self._listed)

    def _forecasts(self, X: Any) -> Any:
        places: Any = self._places[: len(self._listed)] if self._listed else self._places[0]
        if not self.model.n_rows:
            return np.zeros((len(X), *np.shape(places)))
        found = self._feed.predict_many(X)
        return found if found.ndim == 1 else found[:, places]
