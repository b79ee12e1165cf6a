"""A model, and how an estimator's features and targets become its rows."""

import datetime
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np

from onlinebayes.adapters.features import (
    Features,
    MissingValue,
    Source,
    free_name,
    is_missing,
    spelled,
)
from onlinebayes.adapters.weights import weighted_row, weighted_table
from onlinebayes.design.batches import aligned, index_of, is_column, open_batch
from onlinebayes.design.formula import parse
from onlinebayes.design.raw_columns import numbers_by_name
from onlinebayes.design.short_batches import MOST_CELLS
from onlinebayes.errors import DataError, FormulaError
from onlinebayes.models.base import from_bytes
from onlinebayes.numerics.arrays import Floats

_EVERY_FEATURE = re.compile(r"\s*\.(?=\s*([-+]|$))")
_SCALARS = frozenset({float, int, bool, str, np.float64, np.int64, datetime.datetime})
_COLUMN_OPTIONS = ("time", "weights", "sampling_weights", "cluster", "censored")


class Feed:
    """With `features`, each of the `responses` is regressed on them all, and on any other terms.

    The model's lock guards the feed too.
    """

    def __init__(
        self,
        model: Any,
        responses: Sequence[str],
        features: Features | None = None,
    ) -> None:
        self.model = model
        self.responses = responses
        self.features = features

    def __reduce__(self) -> tuple[Any, ...]:
        with self.model.engine.lock:
            saved = self.model.to_bytes()
            return _restored, (type(self), saved, self.responses, self.features)

    @classmethod
    def on_terms(
        cls,
        build: Callable[..., Any],
        terms: str | None,
        options: Mapping[str, Any],
        targets: Sequence[Any] = ("target",),
        factors: Sequence[str] = (),
    ) -> Self:
        """`build(*formulas, **options)` makes the model. A leading `.` is every other feature.

        Features known to be `factors` become terms, and not a column for each level.
        """
        if terms is not None and not isinstance(terms, str):
            raise FormulaError(f"terms= is text such as 's(x) + z', not {type(terms).__name__}.")
        if terms is not None and "~" in re.sub("`.*?`", "", terms):
            raise FormulaError(f"terms= is the right side of a formula, with no '~': {terms!r}.")
        terms = "." if terms is None else terms
        dot = _EVERY_FEATURE.match(terms)
        rest = terms[dot.end() :] if dot else ""
        right = f"1{rest}" if dot else terms
        named = parse(f"{spelled([free_name('y', _words(right))])} ~ {right}").features
        passed = [name for each in named for name in each.columns]
        passed += [options[role] for role in _COLUMN_OPTIONS if isinstance(options.get(role), str)]
        if dot and (others := [name for name in factors if name not in passed]):
            right = f"1 + {spelled(others)}{rest}"
            passed += others
        responses: list[str] = []
        for target in targets:
            responses.append(free_name(target, [*passed, *responses]))
        model = build(*(f"{spelled([each])} ~ {right}" for each in responses), **options)
        features = Features(tuple(dict.fromkeys(passed)), responses) if dot else None
        return cls(model, responses, features)

    def row(self, x: Mapping[Any, Any]) -> Any:
        """A batch of one row, for a forecast. Hold the lock."""
        return _batch(x if self.features is None else self.features.row(x))

    def predict(self, x: Mapping[Any, Any]) -> Any:
        """Plain floats; or None, if the row is incomplete and such rows are dropped."""
        with self.model.engine.lock:
            try:
                return self.model.engine.predict(self.row(x))[0].tolist()
            except DataError as error:
                if self._drops() and (isinstance(error, MissingValue) or self._has_gaps(x)):
                    return None
                raise

    def learn(self, x: Mapping[Any, Any], responses: Mapping[str, Any], w: Any = None) -> None:
        """Learn one row. `w` is river's weight."""
        x, copies = weighted_row(x, w, self._weight_column)
        with self.model.engine.lock:
            new: list[Source] = []
            try:
                row = x if self.features is None else self.features.row(x, new)
            except MissingValue:
                if not self._drops():
                    raise
                self.model.engine.n_dropped += copies
                return
            if not new:
                self.model.engine.update(_batch({**row, **responses}, copies))
                return
            self._learn_more(new, lambda features: _batch({**features.row(x), **responses}, copies))

    def retract(self, x: Mapping[Any, Any], responses: Mapping[str, Any], w: Any = None) -> None:
        """Undo `learn`."""
        x, copies = weighted_row(x, w, self._weight_column)
        with self.model.engine.lock:
            row = x if self.features is None else self.features.row(x)
            self.model.retract(_batch({**row, **responses}, copies))

    def predict_many(self, X: Any) -> Floats:
        with self.model.engine.lock:
            return self.model.predict(self.batch(X))

    def batch(self, X: Any) -> Any:
        """As `row`, for a table."""
        table = open_batch(as_frame(X).to_native(), ())
        if self.features is None or not self.features.columns:
            return X
        return self.features.table(X, table)

    def learn_many(self, X: Any, responses: Mapping[str, Any], w: Any = None) -> None:
        """As `learn`, for a table. Series are aligned with `X` by their index."""
        frame = as_frame(X)
        if any(np.shape(values) != (len(frame),) for values in responses.values()):
            raise DataError(f"X has {len(frame):,} rows, so y should have one value for each.")
        targets = {
            name: np.asarray(aligned(values, index_of(X), "y", "X"))
            for name, values in responses.items()
        }
        if w is None and self._learn_numbers(X, targets):
            return
        frame, targets = weighted_table(frame, targets, w, self._weight_column)
        if not len(frame):
            return
        with self.model.engine.lock:
            if self.features is None:
                backend = frame.implementation
                added = [nw.new_series(*pair, backend=backend) for pair in targets.items()]
                self.model.update(frame.with_columns(added).to_native())
                return
            X = frame.to_native()
            table = open_batch(X, ())
            new: list[Source] = []
            columns = self.features.table(X, table, new)
            if new:
                self._learn_more(new, lambda features: features.table(X, table) | targets)
            else:
                self.model.update(columns | targets)

    def _learn_numbers(self, X: Any, targets: Mapping[str, np.ndarray]) -> bool:
        """The quick way, for a small table of just the known features, all of them numbers."""
        with self.model.engine.lock:
            encoder = self.model.engine.encoder
            features = self.features
            read = encoder.batch_reader(True) if encoder.slots and not encoder.levels else None
            if read is None or (columns := numbers_by_name(X, MOST_CELLS, encoder.width)) is None:
                return False
            if any(each.dtype.kind not in "fiu" for each in targets.values()):
                return False
            if features is not None and not (features.are_plain and set(columns) == features.names):
                return False
            batch = {**columns, **targets}
            if read(batch) is None:  # the general way names the fault by the table's own index
                return False
            self.model.update(batch)
            return True

    def _learn_more(self, new: list[Source], batch: Callable[[Features], Any]) -> None:
        """Learn a batch that needs more columns. They are kept only if some row is learned."""
        assert self.features is not None
        features = self.features.grown(new)
        right = spelled(features.columns.values()) + self._other_terms()
        formulas = [f"{spelled([each])} ~ {right}" for each in self.responses]
        engine = self.model.engine
        encoder = engine.encoder
        try:
            engine.update(batch(features), formulas=formulas)
        finally:
            if engine.encoder is not encoder:
                self.features = features

    def _other_terms(self) -> str:
        """What follows the features in the model's formula, as the model now spells it."""
        assert self.features is not None
        features = spelled(self.features.columns.values()) or "1"
        start = f"{spelled(self.responses[:1])} ~ {features}"
        return self.model.engine.encoder.formulas[0].text.removeprefix(start)

    @property
    def _weight_column(self) -> str | None:
        options = self.model.engine.recipe.options
        return options.get("weights") or options.get("sampling_weights")

    def _drops(self) -> bool:
        return self.model.engine.encoder.missing == "drop"

    def _has_gaps(self, x: Mapping[Any, Any]) -> bool:
        row = x if self.features is None else self.features.row(x)
        return any(is_missing(row.get(name)) for name in self.model.engine.feature_columns())


def _restored(kind: type[Feed], saved: bytes, *parts: Any) -> Feed:
    """Older pickles also hold the formula's text, which the model has."""
    return kind(from_bytes(saved), *parts[:2])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def _batch(row: Mapping[Any, Any], copies: int = 1) -> Any:
    """The row itself if it can be: a model would take a dict that holds a list for columns."""
    values = row.values()
    is_plain = _SCALARS.issuperset(map(type, values)) or not any(map(is_column, values))
    return row if is_plain and copies == 1 else [row] * copies


def as_frame(X: Any, name: str = "X") -> nw.DataFrame[Any]:
    try:
        return nw.from_native(X, eager_only=True)
    except TypeError as error:
        raise DataError(
            f"{name} should be a pandas, Polars or Arrow table, not {type(X).__name__}."
        ) from error
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"{name} repeats a column name. {error}") from error
