"""What the regressors share."""

from typing import Any

import narwhals as nw
from river import base

from onlinebayes.adapters.feed import Feed
from onlinebayes.adapters.river.releases import series_like


def keep_arguments(estimator: base.Estimator, given: dict[str, Any], *own: str) -> dict[str, Any]:
    """Store a constructor's `locals()` by name, as river asks. Returns those that are not `own`."""
    arguments = {name: value for name, value in given.items() if name != "self"}
    vars(estimator).update(arguments)
    return {name: value for name, value in arguments.items() if name not in own}


class Regressor(base.Regressor):
    """One response, fed to a model by `_feed`."""

    _feed: Feed
    screen = True  # in a pickle from before the option

    @property
    def model(self) -> Any:
        """The model inside, for `summary()`, `plot()` and the rest. Its response is `target`."""
        return self._feed.model

    def learn_one(self, x: dict[Any, Any], y: Any, w: float | None = None) -> None:
        """Learn the features `x` and the target `y`.

        `w` is the row's weight. If the model has a column of weights, `w` multiplies that entry of
        `x`, or stands in for it. Otherwise it is a whole number of copies of the row.
        """
        self._feed.learn(x, {self._feed.responses[0]: y}, w)

    def retract_one(self, x: dict[Any, Any], y: Any, w: float | None = None) -> None:
        """Take back a row, given the `x`, `y` and `w` that it was learned with."""
        self._feed.retract(x, {self._feed.responses[0]: y}, w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn a pandas, Polars or Arrow table `X` as one batch.

        `y` has a target for each row, and `w` one weight or one for each row, as in `learn_one`.
        Beside a pandas table, a Series is aligned by its index.
        """
        self._feed.learn_many(X, {self._feed.responses[0]: y}, w)

    def predict_many(self, X: Any) -> Any:
        """A series from the same library as `X`, with its index."""
        values = self._forecasts(X)
        like: Any = nw.from_native(X)
        return series_like(like, values)

    def _forecasts(self, X: Any) -> Any:
        return self._feed.predict_many(X)
