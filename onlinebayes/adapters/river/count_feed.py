"""The count model's feed. An ordinary row goes from `x` to the kernels with no dict between."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onlinebayes.adapters.river.features import Source
from onlinebayes.adapters.river.feed import Feed
from onlinebayes.design.rows import LARGEST_COUNT, RowReader, row_reader
from onlinebayes.errors import DataError

_NUMBERS = frozenset({int, float, bool, np.int32, np.int64, np.float32, np.float64})


class CountFeed(Feed):
    """It only ever accepts: any other row takes the general way, which explains what is wrong."""

    _bound_to: Any = None

    def predict(self, x: Mapping[Any, Any]) -> Any:
        model = self.model
        with model._lock:
            if (state := model._state) is not None:
                if state is not self._bound_to:
                    self._bind()
                read = self._read_features
                if (self._direct and type(x) is dict and read(x, self._row)) or self._try(read, x):
                    return self._forecast()[0]
            return super().predict(x)

    def learn_count(self, x: Mapping[Any, Any], y: Any) -> None:
        model = self.model
        with model._lock:
            state = model._state
            if state is not None and type(y) in _NUMBERS and 0 <= y <= LARGEST_COUNT:
                if state is not self._bound_to:
                    self._bind()
                read = self._read_all_but_count
                whole = self._direct and type(x) is dict and self._width in (len(x), None)
                if (whole and read(x, self._row)) or self._try(read, x, []):
                    self._row[self._slot] = y
                    if self._learn():
                        return
            self.learn(x, {self.responses[0]: y})

    def _try(self, read: RowReader, x: Mapping[Any, Any], new: list[Source] | None = None) -> bool:
        """For an `x` with absent features, or with some that are not columns as they stand."""
        try:
            return bool(self.features and read(self.features.row(x, new), self._row) and not new)
        except DataError:
            return False

    def _bind(self) -> None:
        """Once for each refit."""
        model, features = self.model, self.features
        path, encoder = model._row_path(), model._encoder
        self._row, self._slot = path.row[0].data, encoder.response_slot()
        others = set(range(encoder.width)) - {self._slot}
        self._read_features = path.read_features
        self._read_all_but_count = row_reader(encoder.slots, others, encoder.levels, encoder.holds)
        self._forecast = path.forecast
        self._learn = path.learn
        self._direct = features is None or features.are_plain
        self._width = None if features is None else len(features.names)
        self._bound_to = path.state
