"""Quantile regression as a river regressor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from river import conf

from onlinebayes.adapters.river.base import Regressor, keep_arguments, probability
from onlinebayes.adapters.river.feed import Feed
from onlinebayes.errors import OptionError
from onlinebayes.models.quantile import QuantileRegression


class QuantileRegressor(Regressor):
    """Predicts one conditional quantile of the target. Before any row, it predicts zero.

    `terms` is as for `NegativeBinomialRegressor`. With a `confidence_level`, the two quantiles
    that bound such an interval are fitted too. The other arguments go to `QuantileRegression`;
    `time`, `sampling_weights` and `cluster` name entries of `x`. Only `window` bounds the memory.
    """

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
        refresh: float = 0.05,
        prior: Mapping[Any, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
    ) -> None:
        options = keep_arguments(self, locals(), "terms", "quantile", "confidence_level")
        wanted = [probability("quantile", quantile)]
        if confidence_level is not None:
            half = probability("confidence_level", confidence_level) / 2
            wanted += [0.5 - half, 0.5 + half]
        fitted = sorted({round(each, 10) for each in wanted})
        self._places = [fitted.index(round(each, 10)) for each in wanted]
        options["quantiles"] = fitted if len(fitted) > 1 else fitted[0]
        self._feed = Feed.on_terms(QuantileRegression, terms, options)

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        self._feed.learn(x, {self._feed.responses[0]: y})

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False) -> Any:
        """The quantile; or a `conf.Interval` for a new target, given a `confidence_level`."""
        places, feed = self._places, self._feed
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
