"""The quantile model's feed. An ordinary row skips the general checks, and learning refits."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onlinebayes.adapters.features import Features
from onlinebayes.adapters.feed import Feed
from onlinebayes.adapters.river.count_feed import Row, read_loosely
from onlinebayes.design.rows import LARGEST

_NUMBERS = frozenset({int, float, np.int32, np.int64, np.float32, np.float64})


class QuantileFeed(Feed):
    """Its two `quick_` calls decline an unusual row, or a model that has changed by other means."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._path: Any = None
        self.quick_predict: Callable[[Row], Any] = lambda x: None
        self.quick_learn: Callable[[Row, Any], bool] = lambda x, y: False

    def predict(self, x: Row) -> Any:
        with self.model.engine.lock:
            found = self.quick_predict(x) if self._renew_path() else None
            return super().predict(x) if found is None else found

    def learn(self, x: Row, responses: Mapping[str, Any], w: Any = None) -> None:
        with self.model.engine.lock:
            is_renewed = w is None and self._renew_path()
            if not (is_renewed and self.quick_learn(x, responses[self.responses[0]])):
                super().learn(x, responses, w)
                self.model.engine.renew_forecasts()

    def learn_many(self, X: Any, responses: Mapping[str, Any], w: Any = None) -> None:
        with self.model.engine.lock:
            super().learn_many(X, responses, w)
            self.model.engine.renew_forecasts()

    def _renew_path(self) -> bool:
        """Whether the quick calls were out of date, and are no longer."""
        engine = self.model.engine
        if engine.state is None or (self._path and self._path.is_current()):
            return False
        self._path = engine.row_path()
        self.quick_predict, self.quick_learn = _quick_calls(engine, self._path, self.features)
        return True


def _quick_calls(engine: Any, path: Any, features: Features | None) -> tuple[Any, Any]:
    """Closures, as for counts. A row that was just forecast is learned as it was coded then."""
    encoder = engine.encoder
    lock = engine.lock
    read_to_forecast = encoder.reader(False)
    read_to_learn = encoder.reader_without_responses()
    forecast = path.forecast
    append = path.learn
    cells = path.row[0].data
    slot = encoder.response_slot()
    is_plain = features is None or features.are_plain
    width = features and len(features.names)
    codes_alike = not encoder.extras and "dates" not in encoder.holds.values()
    coded: Row | None = None

    def predict(x: Row) -> Any:
        nonlocal coded
        with lock:
            if engine.state is not path.state or forecast is None:
                return None
            coded = None
            if is_plain and type(x) is dict and read_to_forecast(x, cells):
                if codes_alike and (width is None or len(x) == width):
                    coded = x.copy()
                return forecast()
            return forecast() if read_loosely(features, read_to_forecast, x, cells) else None

    def learn(x: Row, y: Any) -> bool:
        nonlocal coded
        with lock:
            if not (engine.state is path.state and type(y) in _NUMBERS and -LARGEST < y < LARGEST):
                return False
            try:
                is_read = coded is not None and x == coded
            except (ValueError, TypeError):  # it holds an array, or pandas' NA
                is_read = False
            if not is_read:
                coded = None
                is_whole = is_plain and type(x) is dict and width in (None, len(x))
                is_read = is_whole and read_to_learn(x, cells)
                if not (is_read or read_loosely(features, read_to_learn, x, cells, [])):
                    return False
            cells[slot] = y
            return append()

    return predict, learn
