"""The quantile model's feed. An ordinary row skips the general checks, and learning refits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinebayes.adapters.feed import Feed
from onlinebayes.design.rows import LARGEST

_NUMBERS = frozenset({int, float, np.int32, np.int64, np.float32, np.float64})


class QuantileFeed(Feed):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._bound_to: Any = None

    def predict(self, x: Mapping[Any, Any]) -> Any:
        engine = self.model.engine
        with engine.lock:
            if type(x) is dict and (self.features is None or self.features.are_plain):
                found = engine.predict_row(x)
                if found is not None:
                    return found
            return super().predict(x)

    def learn(self, x: Mapping[Any, Any], responses: Mapping[str, Any], w: Any = None) -> None:
        engine = self.model.engine
        with engine.lock:
            if w is None and self._codes(engine, x, responses[self.responses[0]]):
                engine.take_coded(self._row)
            else:
                super().learn(x, responses, w)
            engine.renew_forecasts()

    def learn_many(self, X: Any, responses: Mapping[str, Any], w: Any = None) -> None:
        with self.model.engine.lock:
            super().learn_many(X, responses, w)
            self.model.engine.renew_forecasts()

    def _codes(self, engine: Any, x: Any, y: Any) -> bool:
        """Whether the row is an ordinary one, which is then in `_row`."""
        features = self.features
        encoder = engine.encoder
        if engine.state is None or type(x) is not dict or type(y) not in _NUMBERS:
            return False
        if features is not None and not (features.are_plain and len(x) == len(features.names)):
            return False
        if self._bound_to is not (general := encoder.reader(True)):  # renewed as the codes change
            self._read = encoder.reader_without_responses()
            self._row = np.zeros((1, encoder.width))
            self._cells = self._row[0].data
            self._slot = encoder.response_slot()
            self._bound_to = general
        if not (-LARGEST < y < LARGEST and self._read(x, self._cells)):
            return False
        self._cells[self._slot] = y
        return True
