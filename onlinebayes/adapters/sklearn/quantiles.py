"""Quantile regression as a scikit-learn regressor."""

from typing import Any

from sklearn.metrics import d2_pinball_score

from onlinebayes.adapters.feed import Feed
from onlinebayes.adapters.intervals import fitted_quantiles
from onlinebayes.adapters.sklearn.base import Regressor
from onlinebayes.adapters.sklearn.parameters import with_options_of
from onlinebayes.errors import OptionError
from onlinebayes.models.quantile import QuantileRegression
from onlinebayes.numerics.arrays import Floats


class QuantileRegressor(Regressor):
    """Predicts one conditional quantile of the target.

    `sample_weight` weighs each row's loss, as a survey weight does: only its ratios matter.

    Args:
        terms: The right side of a formula, as for `NegativeBinomialRegressor`.
        quantile: The probability that the target lies below the forecast.
        confidence_level: If given, the two quantiles that bound such an interval are fitted too.
        seed: Makes every draw repeat. None takes a new one at each fit.
        **options: Those of `QuantileRegression`. Each is a parameter of the estimator.

    >>> features = patients[["age", "clinic"]]
    >>> regressor = QuantileRegressor(quantile=0.9).fit(features, patients["cost"])
    >>> (patients["cost"] < regressor.predict(features)).mean().round(1).item()
    0.9
    """

    _weights_option = "sampling_weights"
    _own_parameters = "terms", "quantile", "confidence_level"

    @with_options_of(QuantileRegression, "formula", "quantiles")
    def __init__(
        self,
        terms: str | None = None,
        quantile: float = 0.5,
        *,
        confidence_level: float | None = None,
        seed: int | None = 0,
        **options: Any,
    ) -> None: ...

    def predict(self, X: Any) -> Floats:
        """The quantile at each row of `X`, which has the columns that `fit` had."""
        found = super().predict(X)
        return found.reshape(len(found), -1)[:, self._places[0]]

    def predict_interval(self, X: Any) -> Floats:
        """The ends `(rows, 2)` of an interval for a new target at each row of `X`."""
        found = super().predict(X)
        if len(self._places) == 1:
            raise OptionError(
                "An interval needs two more quantiles to be fitted. Ask for them with "
                "QuantileRegressor(confidence_level=0.9)."
            )
        return found[:, self._places[1:]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of a constant's pinball loss that it removes, on `X`, `y` and `sample_weight`.

        R² would lead a search toward the mean, and away from the quantile.
        """
        found = self.predict(X)
        return float(d2_pinball_score(y, found, sample_weight=sample_weight, alpha=self.quantile))

    def _new_feed(
        self, options: dict[str, Any], factors: list[str], y: Any, targets: Floats
    ) -> Feed:
        options["quantiles"], self._places = fitted_quantiles(self.quantile, self.confidence_level)
        return Feed.on_terms(QuantileRegression, self.terms, options, factors=factors)
