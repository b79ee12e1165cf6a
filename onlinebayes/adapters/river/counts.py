"""The count model as a river regressor."""

from collections.abc import Mapping, Sequence
from typing import Any

from river import conf

from onlinebayes.adapters.river.base import Regressor, keep_arguments
from onlinebayes.adapters.river.count_feed import CountFeed
from onlinebayes.adapters.river.distributions import CountDistribution
from onlinebayes.models.negbin import NegativeBinomialRegression
from onlinebayes.models.options import probability


class NegativeBinomialRegressor(Regressor):
    """Negative binomial regression, for a target that is any number from zero up.

    Args:
        terms: The right side of a formula. None takes every feature, as features come and go, and a
            leading `.` takes all that the other terms leave, as in `". + s(hour) + drift()"`.
        confidence_level: The probability that an interval holds.
        approximation: "gaussian", or "polya-gamma" for the algorithm of Murru and Wand (2025).
        kappa: The dispersion, or a list of its possible values. By default it is learned.
            `math.inf` makes the counts Poisson, and terms such as `"~ x"` model log kappa.
        variance: `"quadratic"`, or `"linear"` for a variance of mean · (1 + 1 / kappa), called NB1.
        zero_inflation: Terms such as `"~ food"`, for the logit of the chance of an extra zero.
        hurdle: Terms for the logit of any zero. The other counts are then truncated at one.
        censored: A column that is true where the real count is at least the one seen.
        weights: The entry of `x` that holds the row's frequency weight, which `w=` may also give.
        time: The entry of `x` that holds the row's time, for `half_life` and `drift()`.
        half_life: A row's weight halves after so many rows, or such a duration as "30d".
        prior: Laws by the names in `model.summary()`. The defaults follow the rows' own scales.
        seed: Makes every draw repeat.
        missing: "raise" refuses a row with a missing value, and "drop" skips it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.

    >>> regressor = NegativeBinomialRegressor("weather")
    >>> for _ in range(100):
    ...     regressor.learn_one({"weather": "sun"}, 20)
    ...     regressor.learn_one({"weather": "rain"}, 5)
    >>> round(regressor.predict_one({"weather": "rain"}))
    5
    """

    def __init__(
        self,
        terms: str | None = None,
        *,
        confidence_level: float = 0.95,
        approximation: str = "gaussian",
        kappa: float | Sequence[float] | str | None = None,
        variance: str = "quadratic",
        zero_inflation: str | None = None,
        hurdle: str | None = None,
        censored: str | None = None,
        weights: str | None = None,
        time: str | None = None,
        half_life: Any = None,
        prior: Mapping[str, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
    ) -> None:
        options = keep_arguments(self, locals(), "terms", "confidence_level")
        self.confidence_level = probability("confidence_level", confidence_level)
        options["fractional"] = hurdle is None
        self._feed: CountFeed = CountFeed.on_terms(NegativeBinomialRegression, terms, options)

    def learn_one(self, x: dict[Any, Any], y: Any, w: float | None = None) -> None:
        if w is not None:
            super().learn_one(x, y, w)
        elif not self._feed.quick_learn(x, y):
            self._feed.learn_count(x, y)

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False) -> Any:
        """The predictive mean; or a `conf.Interval` with equal tails, for a new count."""
        if with_interval:
            return conf.Interval(*self.predict_dist_one(x).interval(self.confidence_level))
        found = self._feed.quick_predict(x)
        return self._feed.predict(x) if found is None else found

    def predict_dist_one(self, x: dict[Any, Any]) -> CountDistribution:
        """The law of a new count, with the uncertainty in the parameters."""
        model = self.model
        with model.engine.lock:
            return CountDistribution(model.predictive(self._feed.row(x)), model.n_rows)

    def _unit_test_skips(self) -> set[str]:
        # It asks for four digits. A batch is fitted as a whole and single rows one after another,
        # so the two agree only to a fraction of a posterior sd.
        return {"check_learn_many_matches_learn_one"}
