"""The count model's feed. An ordinary row goes from `x` to the kernels with no dict between."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onlinebayes.adapters.features import Features, Source
from onlinebayes.adapters.feed import Feed
from onlinebayes.design.rows import LARGEST_COUNT, RowReader
from onlinebayes.errors import DataError

_NUMBERS = frozenset({int, float, bool, np.int32, np.int64, np.float32, np.float64})

Row = Mapping[Any, Any]


class CountFeed(Feed):
    """The two `quick_` calls only ever accept. They decline any unusual row with None or False,
    and every row once the model has been refitted; the general calls then take it.
    """

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._bound_to: Any = None
        self.quick_predict: Callable[[Row], float | None] = lambda x: None
        self.quick_learn: Callable[[Row, Any], bool] = lambda x, y: False

    def predict(self, x: Row) -> Any:
        with self.model.engine.lock:
            found = self.quick_predict(x) if self._rebind() else None
            return super().predict(x) if found is None else found

    def learn_count(self, x: Row, y: Any) -> None:
        """For a row that `quick_learn` declined, perhaps only because it was out of date."""
        with self.model.engine.lock:
            if not (self._rebind() and self.quick_learn(x, y)):
                self.learn(x, {self.responses[0]: y})

    def _rebind(self) -> bool:
        """Whether the quick calls were out of date."""
        state = self.model.engine.state
        if state is self._bound_to:
            return False
        self.quick_predict, self.quick_learn = _quick_calls(self.model.engine, self.features)
        self._bound_to = state
        return True


def _quick_calls(engine: Any, features: Features | None) -> tuple[Any, Any]:
    """Closures, because attribute look-ups would add a third to the time."""
    path = engine.row_path()
    encoder = engine.encoder
    lock = engine.lock
    state, forecast, learn_row = path.state, path.forecast, path.learn
    row = path.row[0].data
    slot = encoder.response_slot()
    read_all_but_count = encoder.reader_without_responses()
    read_features = path.read_features
    plain = features is None or features.are_plain
    width = None if features is None else len(features.names)
    # A row that was just forecast need not be coded again. Equal times may differ in wall clock.
    reuses = not encoder.extras and "dates" not in encoder.holds.values()
    raw = row.cast("B")
    last_x = None
    last_coded = b""

    def predict(x: Row) -> float | None:
        nonlocal last_x, last_coded
        with lock:
            if engine.state_or_backlog is not state:
                return None
            if plain and type(x) is dict and read_features(x, row):
                if reuses and (width is None or len(x) == width):
                    last_x = x.copy()
                    last_coded = raw.tobytes()
            elif not read_loosely(features, read_features, x, row):
                return None
            return forecast()[0]

    def learn(x: Row, y: Any) -> bool:
        with lock:
            if not (
                engine.state_or_backlog is state and type(y) in _NUMBERS and 0 <= y <= LARGEST_COUNT
            ):
                return False
            try:
                is_coded = x == last_x
            except (ValueError, TypeError):  # it holds an array, or pandas' NA
                is_coded = False
            if is_coded:
                raw[:] = last_coded
            else:
                as_it_stands = plain and type(x) is dict and width in (None, len(x))
                is_coded = as_it_stands and read_all_but_count(x, row)
                if not (is_coded or read_loosely(features, read_all_but_count, x, row, [])):
                    return False
            row[slot] = y
            return learn_row()

    return predict, learn


def read_loosely(
    features: Features | None, read: RowReader, x: Row, out: Any, new: list[Source] | None = None
) -> bool:
    """For an `x` with absent features, or with some that are not columns as they stand."""
    try:
        return features is not None and read(features.row(x, new), out) and not new
    except DataError:
        return False
