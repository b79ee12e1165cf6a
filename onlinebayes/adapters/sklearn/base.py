"""What the estimators share."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from onlinebayes.adapters.features import free_name
from onlinebayes.adapters.feed import Feed, as_frame
from onlinebayes.adapters.sklearn import inputs
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats


class Regressor(RegressorMixin, BaseEstimator):
    """A subclass builds a feed from its parameters. `_weights_option` is its model's, if any."""

    _weights_option: ClassVar[str | None] = None
    _own_parameters: ClassVar[tuple[str, ...]]
    _feed: Feed
    _began_weighted: bool

    @property
    def model_(self) -> Any:
        """The model inside, for `summary()`, `plot()` and the rest."""
        check_is_fitted(self)
        return self._feed.model

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget any earlier rows, and learn these.

        Args:
            X: A pandas, Polars or Arrow table, or an array whose columns are `x0`, `x1` and so on.
            y: The targets, which are paired with the rows by position.
            sample_weight: A weight from zero up for each row.
        """
        if self.__sklearn_is_fitted__():
            del self._feed
        self.partial_fit(X, y, sample_weight)
        engine = self._feed.model.engine
        with engine.lock:
            engine.forecaster()  # chains run now, and not at the first forecast
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn more rows, wholly or not at all. `X`, `y` and `sample_weight` are as in `fit`.

        Weights that are not whole numbers can be given only if the first call had weights.
        """
        is_first = not self.__sklearn_is_fitted__()
        table = inputs.named_features(self, X, reset=is_first)
        targets = inputs.checked_targets(self, table, y)
        weights = inputs.checked_weights(sample_weight, len(targets))
        if is_first:
            self._began_weighted = weights is not None
            options = self._options(as_frame(table).columns)
            feed = self._new_feed(options, inputs.factor_columns(table), y, targets)
        else:
            feed = self._feed
        if weights is None and self._began_weighted:
            weights = np.ones(len(targets))
        feed.learn_many(table, self._responses(feed, y, targets), weights)
        if not feed.model.n_rows:
            raise DataError("X and y have no complete row.")
        self._feed = feed
        return self

    def predict(self, X: Any) -> Floats:
        """A point forecast for each row of `X`, which has the columns that `fit` had."""
        check_is_fitted(self)
        return self._feed.predict_many(inputs.named_features(self, X, reset=False))

    def _predictive(self, X: Any) -> Any:
        check_is_fitted(self)
        with self._feed.model.engine.lock:
            batch = self._feed.batch(inputs.named_features(self, X, reset=False))
            return self._feed.model.predictive(batch)

    def _options(self, columns: list[str]) -> dict[str, Any]:
        """For the model, which gets a column of weights if it needs one and has none."""
        parameters = self.get_params(deep=False)
        options = {k: v for k, v in parameters.items() if k not in self._own_parameters}
        if self._began_weighted and self._weights_option and options[self._weights_option] is None:
            options[self._weights_option] = free_name("sample_weight", columns)
        return options

    def _new_feed(
        self, options: dict[str, Any], factors: list[str], y: Any, targets: Floats
    ) -> Feed:
        """`y` is as it was given, and `targets` are its values."""
        raise NotImplementedError

    def _responses(self, feed: Feed, y: Any, targets: Floats) -> dict[str, Floats]:
        return {feed.responses[0]: column_or_1d(targets, warn=True)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_feed")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
