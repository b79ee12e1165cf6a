"""The count model as a scikit-learn regressor."""

from typing import Any

import numpy as np

from onlinebayes.adapters.feed import Feed
from onlinebayes.adapters.sklearn.base import Regressor
from onlinebayes.adapters.sklearn.parameters import with_options_of
from onlinebayes.models.negbin import NegativeBinomialRegression
from onlinebayes.models.options import probability
from onlinebayes.numerics.arrays import Floats


class NegativeBinomialRegressor(Regressor):
    """Negative binomial regression, for a target that is any number from zero up.

    `sample_weight` is a frequency: weight 3 is three copies of the row.

    Args:
        terms: The right side of a formula. None takes every feature, and a leading `.` takes all
            that the other terms leave, as in `". + s(hour) + (1 | shop)"`.
        confidence_level: The probability that an interval holds.
        seed: Makes every draw repeat. None takes a new one at each fit.
        **options: Those of `NegativeBinomialRegression`. Each is a parameter of the estimator.

    >>> regressor = NegativeBinomialRegressor("age").fit(patients[["age"]], patients["visits"])
    >>> regressor.model_.summary().index.tolist()
    ['Intercept', 'age', 'kappa']
    """

    _weights_option = "weights"
    _own_parameters = "terms", "confidence_level"

    @with_options_of(NegativeBinomialRegression, "formula", "fractional")
    def __init__(
        self,
        terms: str | None = None,
        *,
        confidence_level: float = 0.95,
        seed: int | None = 0,
        **options: Any,
    ) -> None: ...

    def predict_dist(self, X: Any) -> Any:
        """The law of a new count at each row of `X`, as `model_.predictive` gives it."""
        return self._predictive(X)

    def predict_interval(self, X: Any) -> Floats:
        """The ends `(rows, 2)` of a central interval for a new count at each row of `X`."""
        return np.stack(self._predictive(X).interval(self.confidence_level), axis=-1)

    def _new_feed(
        self, options: dict[str, Any], factors: list[str], y: Any, targets: Floats
    ) -> Feed:
        probability("confidence_level", self.confidence_level)
        options["fractional"] = options.get("hurdle") is None  # a hurdle is at one whole count
        return Feed.on_terms(NegativeBinomialRegression, self.terms, options, factors=factors)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
