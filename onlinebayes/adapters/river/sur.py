"""Seemingly unrelated regressions as a river multi-target regressor."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
from river import base, conf

from onlinebayes.adapters.feed import Feed, as_frame
from onlinebayes.adapters.river.base import keep_arguments
from onlinebayes.adapters.river.distributions import JointDistribution
from onlinebayes.adapters.river.releases import frame_like
from onlinebayes.errors import DataError
from onlinebayes.models.options import probability
from onlinebayes.models.sur import SUR
from onlinebayes.models.sur_mle import Formulas


class SURRegressor(base.MultiTargetRegressor):
    """Several targets with correlated errors. `y` is a dict, and so is a prediction.

    Args:
        formulas: A list or a dict of formulas, whose responses are entries of `y`. None regresses
            each target of the first `y` on every feature, as features come and go.
        confidence_level: The probability that an interval holds.
        errors: The errors' law, as for `SUR`: by default a Dirichlet process mixture of normals.
        constraints: Linear equalities between coefficients, such as `"a:x = b:x"`.
        nu: The degrees of freedom of t errors. By default they are learned.
        hyperprior: The settings of the errors' prior, as for `SUR`.
        chains: The number of Markov chains.
        time: The entry of `x` that holds the row's time, for a `window` that is a duration.
        window: Keep only so many rows, or such a duration as "30d". Without it, every row is kept.
        refresh: The draws are renewed once this share of the rows held is new.
        prior: Laws by the names in `model.summary()`. The defaults follow the rows' own scales.
        seed: Makes every draw repeat.
        missing: "raise" refuses a row with a missing value, and "drop" skips it.
        screen: Whether a lone wild value, or a lone leap in `time`, waits in `set_aside`.

    >>> regressor = SURRegressor(["a ~ x", "b ~ x"], errors="normal", seed=0)
    >>> for i in range(200):
    ...     x = i % 10
    ...     regressor.learn_one({"x": x}, {"a": x + (i % 7 - 3) / 10, "b": (i % 3 - 1) / 10 - x})
    >>> {target: round(mean) for target, mean in regressor.predict_one({"x": 4}).items()}
    {'a': 4, 'b': -4}
    """

    screen = True  # in a pickle from before the option

    def __init__(
        self,
        formulas: Formulas | None = None,
        *,
        confidence_level: float = 0.95,
        errors: str = "dp-mixture",
        constraints: Any = None,
        nu: float | None = None,
        hyperprior: Mapping[str, Any] | None = None,
        chains: int = 4,
        time: str | None = None,
        window: Any = None,
        refresh: float = 0.05,
        prior: Mapping[Any, Any] | None = None,
        seed: int | None = None,
        missing: str = "raise",
        screen: bool = True,
    ) -> None:
        self._options = keep_arguments(self, locals(), "formulas", "confidence_level")
        self.confidence_level = probability("confidence_level", confidence_level)
        self._targets: list[Any] = []
        self._feed: Feed | None = None
        if formulas is None:  # refuse now whatever is wrong for any targets
            SUR(["y ~ 1"], **self._options | dict[str, Any](constraints=None, hyperprior=None))
        else:
            model = SUR(formulas, **self._options)
            names = [each.name for each in model.engine.encoder.responses]
            self._targets = names if len(set(names)) == len(names) else model.equations
            self._feed = Feed(model, ())

    @property
    def model(self) -> SUR | None:
        """The model inside. Without `formulas`, it is None until a row has named the targets."""
        return None if self._feed is None else self._feed.model

    def learn_one(  # type: ignore[override]
        self, x: dict[Any, Any], y: dict[Any, Any], w: float | None = None
    ) -> None:
        """Learn the features `x` and the targets `y`, or a whole number `w` of copies of them."""
        if not isinstance(y, Mapping):
            raise DataError(f"y should be a dict from targets to values, not {y!r:.80}.")
        self._learn(Feed.learn, x, y, w)

    def retract_one(self, x: dict[Any, Any], y: dict[Any, Any], w: float | None = None) -> None:
        """Take back a row, given the `x`, `y` and `w` that it was learned with."""
        self._learn(Feed.retract, x, y, w)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn tables of features and of targets as one batch. `w` is as in `learn_one`.

        Two pandas tables are aligned by their index.
        """
        targets = {name: each.to_native() for name, each in as_frame(y, "y").to_dict().items()}
        self._learn(Feed.learn_many, X, targets, w)

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False) -> dict[Any, Any]:
        """Each target's mean, zero before any row; or its `conf.Interval` for a new value."""
        if self._feed is None or not self._feed.model.n_rows:
            blank = conf.Interval(-np.inf, np.inf) if with_interval else 0.0
            return dict.fromkeys(self._targets, blank)
        if with_interval:
            ends = self.predict_dist_one(x).interval(self.confidence_level)
            return {target: conf.Interval(*pair) for target, pair in ends.items()}
        return dict(zip(self._targets, self._feed.predict(x) or (), strict=False))

    def predict_many(self, X: Any) -> Any:
        """A table from the same library as `X`, with its index and a column for each target."""
        like: Any = as_frame(X)
        values: Any = np.zeros((len(like), len(self._targets)))
        if self._feed is not None and self._feed.model.n_rows:
            values = self._feed.predict_many(X)
        return frame_like(like, values, self._targets)

    def predict_dist_one(self, x: dict[Any, Any]) -> JointDistribution:
        """The joint law of new targets, with the uncertainty in the parameters."""
        if self._feed is None:
            raise DataError("The model has no rows yet. Call learn_one(x, y) first.")
        model = self._feed.model
        with model.engine.lock:
            law = model.predictive(self._feed.row(x))
            return JointDistribution(law, self._targets, model.n_rows)

    def _learn(self, learn: Callable[..., None], x: Any, y: Mapping[Any, Any], w: Any) -> None:
        feed = self._feed
        targets = self._targets
        if feed is None:
            targets = sorted(y, key=repr)
            feed = Feed.on_terms(
                lambda *texts, **more: SUR(texts, **more), None, self._options, targets
            )
        if feed.features is not None:
            _refuse_new_targets(y, targets)
            y = dict(zip(feed.responses, map(y.get, targets), strict=True))
        learn(feed, x, y, w)
        if feed.model.n_rows:
            self._targets = targets
            self._feed = feed

    def _unit_test_skips(self) -> set[str]:
        # Both take `y` for one number a row: they build a Series of dicts, or call float() on one.
        return {"check_learn_many_matches_learn_one", "check_predict_many_matches_predict_one"}


def _refuse_new_targets(y: Collection[Hashable], targets: list[Hashable]) -> None:
    for target in y:
        if target not in targets:
            raise DataError(
                f"y has the new target {target!r}. The targets are those of the first row: "
                f"{', '.join(map(repr, targets)):.300}."
            )
