"""Seemingly unrelated regressions as a scikit-learn regressor with several outputs."""

from typing import Any

import narwhals as nw
import numpy as np

from onlinebayes.adapters.feed import Feed
from onlinebayes.adapters.sklearn.base import Regressor
from onlinebayes.adapters.sklearn.parameters import with_options_of
from onlinebayes.errors import DataError, FormulaError
from onlinebayes.models.options import probability
from onlinebayes.models.sur import SUR
from onlinebayes.models.sur_mle import Formulas
from onlinebayes.numerics.arrays import Floats


class SURRegressor(Regressor):
    """Several targets with correlated errors. Forecasts have the shape and the order of `y`.

    `sample_weight` is a whole number of copies of the row.

    Args:
        formulas: A list or a dict of formulas, one for each column of `y`: by name if `y` is a
            table, and otherwise in order. None regresses each target on every feature.
        confidence_level: The probability that an interval holds.
        seed: Makes every draw repeat. None takes a new one at each fit.
        **options: Those of `SUR`. Each is a parameter of the estimator.

    >>> features, targets = patients[["age", "visits"]], patients[["cost", "minutes"]]
    >>> regressor = SURRegressor(["cost ~ age", "minutes ~ visits"], errors="normal")
    >>> regressor.fit(features, targets).predict(features).shape
    (400, 2)
    """

    _own_parameters = "formulas", "confidence_level"

    @with_options_of(SUR)
    def __init__(
        self,
        formulas: Formulas | None = None,
        *,
        confidence_level: float = 0.95,
        seed: int | None = 0,
        **options: Any,
    ) -> None: ...

    def predict(self, X: Any) -> Floats:
        """Each target's mean at each row of `X`, which has the columns that `fit` had."""
        return super().predict(X)[:, self._equations]

    def predict_interval(self, X: Any) -> Floats:
        """The ends of each target's interval at each row of `X`, along a last axis of two."""
        ends = self._predictive(X).interval(self.confidence_level)
        return np.stack([np.asarray(each)[:, self._equations] for each in ends], axis=-1)

    def _new_feed(
        self, options: dict[str, Any], factors: list[str], y: Any, targets: Floats
    ) -> Feed:
        probability("confidence_level", self.confidence_level)
        count = targets.size // len(targets)
        given = _column_names(y)
        if self.formulas is None:
            self._targets = given or [f"y{place}" for place in range(count)]
            feed = Feed.on_terms(
                lambda *texts, **more: SUR(texts, **more), None, options, self._targets, factors
            )
            equations = list(range(count))
        else:
            model = SUR(self.formulas, **options)
            feed = Feed(model, _plain_responses(model))
            self._targets = given or list(feed.responses)
            if len(self._targets) != count or sorted(self._targets) != sorted(feed.responses):
                raise DataError(
                    f"The formulas are for {', '.join(feed.responses):.200}, but y has "
                    f"{', '.join(given) or f'{count} columns':.200}."
                )
            equations = [feed.responses.index(name) for name in self._targets]
        self._equations: Any = equations if targets.ndim > 1 else 0
        return feed

    def _responses(self, feed: Feed, y: Any, targets: Floats) -> dict[str, Floats]:
        columns = targets.reshape(len(targets), -1).T
        if len(columns) != len(self._targets) or _column_names(y) not in ([], self._targets):
            raise DataError(f"y should have the columns {', '.join(self._targets):.200}, in order.")
        equations = np.atleast_1d(self._equations)
        return {feed.responses[j]: column for j, column in zip(equations, columns, strict=True)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _column_names(y: Any) -> list[str]:
    """Of a table whose columns are named by texts; and otherwise none."""
    names = nw.from_native(y).columns if nw.dependencies.is_into_dataframe(y) else []
    return list(names) if all(isinstance(name, str) for name in names) else []


def _plain_responses(model: SUR) -> list[str]:
    """A forecast of log(a) would be scored against a, so a response must be a plain column."""
    responses = model.engine.encoder.responses
    names = [each.name for each in responses]
    if any(each.arithmetic for each in responses) or len(set(names)) < len(names):
        raise FormulaError(
            "Here each formula's response should be a different column of y, as it stands. To "
            "transform one, use scikit-learn's TransformedTargetRegressor."
        )
    return names
