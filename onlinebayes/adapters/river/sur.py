"""Seemingly unrelated regressions as a river multi-target regressor."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
from river import base, conf

from onlinebayes.adapters.river.base import keep_arguments, probability
from onlinebayes.adapters.river.distributions import JointDistribution
from onlinebayes.adapters.river.feed import Feed, as_frame
from onlinebayes.adapters.river.releases import frame_like
from onlinebayes.errors import DataError
from onlinebayes.models.sur import SUR
from onlinebayes.models.sur_mle import Formulas


class SURRegressor(base.MultiTargetRegressor):
    """Several targets with correlated errors. `y` is a dict, and so is a prediction.

    `formulas` is a list or a dict, as for `SUR`, whose responses are entries of `y`. None regresses
    each target of the first `y` on every feature, as features come and go. `confidence_level` is
    that of intervals. The other arguments go to `SUR`; `time` names an entry of `x`.
    """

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
    ) -> None:
        self._options = keep_arguments(self, locals(), "formulas", "confidence_level")
        self.confidence_level = probability("confidence_level", confidence_level)
        self._targets: list[Any] = []
        self._feed: Feed | None = None
        if formulas is None:  # refuse now whatever is wrong for any targets
            SUR(["y ~ 1"], **self._options | dict[str, Any](constraints=None, hyperprior=None))
        else:
            model = SUR(formulas, **self._options)
            names = [each.name for each in model._encoder.responses]
            self._targets = names if len(set(names)) == len(names) else model.equations
            self._feed = Feed(model, ())

    @property
    def model(self) -> SUR | None:
        """The model inside. Without `formulas`, it is None until a row has named the targets."""
        return None if self._feed is None else self._feed.model

    def learn_one(self, x: dict[Any, Any], y: dict[Any, Any]) -> None:  # type: ignore[override]
        if not isinstance(y, Mapping):
            raise DataError(f"y should be a dict from targets to values, not {y!r:.80}.")
        self._learn(Feed.learn, x, y)

    def learn_many(self, X: Any, y: Any) -> None:
        """Learn a table of features and a table of targets as one batch."""
        self._learn(Feed.learn_many, X, as_frame(y, "y").to_dict())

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
        with model._lock:
            law = model.predictive(self._feed.row(x))
            return JointDistribution(law, self._targets, model.n_rows)

    def _learn(self, learn: Callable[..., None], x: Any, y: Mapping[Any, Any]) -> None:
        feed, targets = self._feed, self._targets
        if feed is None:
            targets = sorted(y, key=repr)
            feed = Feed.on_terms(
                lambda *texts, **more: SUR(texts, **more), None, self._options, targets
            )
        if feed.features is not None:
            _refuse_new_targets(y, targets)
            y = dict(zip(feed.responses, map(y.get, targets), strict=True))
        learn(feed, x, y)
        if feed.model.n_rows:
            self._targets, self._feed = targets, feed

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
