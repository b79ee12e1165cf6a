"""Every accepted kind of batch, behind one way to ask for a column."""

import difflib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from onlinebayes.design.columns import Column, MixedColumn, from_narwhals, from_values
from onlinebayes.errors import DataError


@dataclass(frozen=True)
class Table:
    length: int
    names: Sequence[Any]
    fetch: Callable[[Any], Column]
    index: Any = None
    of_dicts: bool = False

    def column(self, name: str) -> Column:
        if name not in self.names:
            raise DataError(self._no_column(name))
        if self.names.count(name) > 1:
            raise DataError(f"The batch has {self.names.count(name)} columns named {name!r}.")
        try:
            return self.fetch(name)
        except MixedColumn as mixed:
            self.fail(name, mixed.row, f"{mixed.value!r:.80} is in a column of {mixed.expected}.")

    def fail(self, name: str, row: int, reason: str) -> NoReturn:
        where = f"row {row}"
        if self.index is not None and str(self.index[row]) != str(row):
            where += f" (index {self.index[row]})"
        raise DataError(f"Column {name!r}, {where}: {reason}")

    def empty_rows(self) -> np.ndarray:
        """Which rows hold nothing in any column."""
        empty = np.ones(self.length, bool)
        for name in dict.fromkeys(self.names):
            try:
                empty &= self.fetch(name).missing()
            except (MixedColumn, ValueError, TypeError):  # an unused column may hold anything
                continue
        return empty

    def _no_column(self, name: str) -> str:
        names = [str(each) for each in self.names]
        tidy = {each.lower().strip(" \t\xa0\ufeff"): each for each in names}
        if len(names) == 1 and name in names[0] and any(sign in names[0] for sign in ";\t|,"):
            hint = f"Its one column is {names[0]!r:.200}: read the file with its own separator."
        elif close := difflib.get_close_matches(name.lower(), tidy, 1, 0.75):
            hint = f"Did you mean {tidy[close[0]]!r}?"
        else:
            hint = f"It has: {', '.join(map(repr, names[:20])):.500}{', ...' * (len(names) > 20)}."
        return f"The batch has no column {name!r}. {hint}"


def is_column(value: Any) -> bool:
    return (
        hasattr(value, "__len__")
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def open_batch(batch: Any, used: Sequence[str]) -> Table:
    """`used` names the columns that matter, which tell one row from a dict of columns."""
    import pandas  # waits for any thread that is importing it, as a look in sys.modules would not

    if isinstance(batch, pandas.DataFrame):
        names = batch.columns.tolist()
        return Table(len(batch), names, lambda name: from_values(batch[name]), batch.index)
    if isinstance(batch, pandas.Series):
        return _from_rows([batch.to_dict()])
    if isinstance(batch, Mapping):
        telling = [batch[name] for name in used if name in batch] or batch.values()
        return _from_columns(batch) if any(map(is_column, telling)) else _from_rows([batch])
    if isinstance(batch, list | tuple | Iterator):
        return _from_rows(list(batch))
    return _from_frame(batch)


def _from_rows(rows: list[Any]) -> Table:
    names: dict[Any, Any] = {}
    for position, row in enumerate(rows):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise DataError(f"Row {position} is {row!r:.80}, not a dict from columns to values.")
        names.update(row)

    def fetch(name: Any) -> Column:
        return from_values([row.get(name) for row in rows])

    return Table(len(rows), list(names), fetch, of_dicts=True)


def _from_columns(columns: Mapping[Any, Any]) -> Table:
    """A single value beside columns stands for every row."""
    lengths = {name: len(values) for name, values in columns.items() if is_column(values)}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns differ in length: {lengths!r:.500}.")
    length = next(iter(lengths.values()))

    def fetch(name: Any) -> Column:
        values = columns[name]
        if name not in lengths:
            return from_values([values]).take(np.zeros(length, int))
        if getattr(values, "ndim", 1) != 1 or isinstance(values, set | frozenset):
            raise DataError(f"Column {name!r} should be a sequence with one value for each row.")
        if type(values).__module__.startswith(("polars", "pyarrow")):
            import narwhals as nw

            if type(values).__name__ not in ("Series", "ChunkedArray"):
                values = sys.modules["pyarrow"].chunked_array([values])
            return from_narwhals(nw.from_native(values, series_only=True))
        return from_values(values)

    return Table(length, list(columns), fetch)


def _from_frame(batch: Any) -> Table:
    import narwhals as nw

    if type(batch).__name__ == "RecordBatch":
        batch = sys.modules["pyarrow"].Table.from_batches([batch])
    try:
        frame = nw.from_native(batch, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"The batch repeats a column name. {error}") from error
    except TypeError as error:
        raise DataError(
            "A batch is a pandas, Polars or Arrow table, a dict of columns, a list of row dicts "
            f"or one row dict, not {type(batch).__name__}. Collect a lazy table first."
        ) from error
    return Table(len(frame), frame.columns, lambda name: from_narwhals(frame.get_column(name)))
