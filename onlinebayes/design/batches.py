"""Every accepted kind of batch, behind one way to ask for a column."""

import contextlib
import difflib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from onlinebayes.design.columns import BadValue, Column
from onlinebayes.design.dtypes import from_narwhals, from_values
from onlinebayes.design.raw_columns import DECLINED, raw_columns
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Bools

_NEAR_ENOUGH = 0.75  # difflib's likeness, above which a name is offered as the one that was meant
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Table:
    """`fetch` reads a column by name. `index` is pandas' own, for messages."""

    length: int
    names: Sequence[Any]
    fetch: Callable[[Any], Column]
    index: Any = None
    of_dicts: bool = False

    def column(self, name: str) -> Column:
        count = self.names.count(name)
        if not count:
            raise DataError(self._no_column(name))
        if count > 1:
            raise DataError(f"The batch has {count} columns named {name!r}.")
        try:
            return self.fetch(name)
        except BadValue as error:
            self.fail(name, error.row, error.reason)

    def fail(self, name: str, row: int, reason: str) -> NoReturn:
        where = f"row {row}"
        if self.index is not None and str(self.index[row]) != str(row):
            where += f" (index {self.index[row]})"
        raise DataError(f"Column {name!r}, {where}: {reason}")

    def empty_rows(self) -> Bools:
        """Which rows hold nothing in any column that can be read."""
        empty = np.ones(self.length, bool)
        for name in dict.fromkeys(self.names):
            # An unused column may hold anything, and each library has its own errors.
            with contextlib.suppress(Exception):
                empty &= self.fetch(name).missing()
            if not empty.any():
                break
        return empty

    def _no_column(self, name: str) -> str:
        names = [str(each) for each in self.names]
        tidy = {each.lower().strip(" \t\xa0\ufeff"): each for each in names}
        if len(names) == 1 and name in names[0] and any(sign in names[0] for sign in ";\t|,"):
            hint = f"Its one column is {names[0]!r:.200}: read the file with its own separator."
        elif name == "pi":
            hint = "For the number, write np.pi."
        elif close := difflib.get_close_matches(name.lower(), tidy, 1, _NEAR_ENOUGH):
            hint = f"Did you mean {tidy[close[0]]!r}?"
        else:
            shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
            hint = f"It has: {shown:.500}{', ...' * (len(names) > _NAMES_SHOWN)}."
        return f"The batch has no column {name!r}. {hint}"


def is_column(value: Any) -> bool:
    """Whether a dict's value holds one value for each row, and is not a single value."""
    return (
        hasattr(value, "__len__")
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
    )


def open_batch(batch: Any, used: Sequence[str]) -> Table:
    """`used` names the columns that matter, which tell one row from a dict of columns."""
    import pandas  # waits for any thread that is importing it, as a look in sys.modules would not

    if isinstance(batch, pandas.DataFrame):
        return _from_pandas(batch)
    if isinstance(batch, pandas.Series):
        return _from_rows([batch.to_dict()])
    if isinstance(batch, Mapping):
        telling = [name for name in batch if name in used] or list(batch)
        columns = [name for name in telling if is_column(batch[name])]
        return _from_columns(batch, columns) if columns else _from_rows([batch])
    if isinstance(batch, Table):
        return batch
    if isinstance(batch, list | tuple | Iterator):
        return _from_rows(list(batch))
    return _from_frame(batch)


def index_of(values: Any) -> Any:
    """The index of a pandas Series or DataFrame, and None for anything else."""
    import pandas

    return values.index if isinstance(values, pandas.Series | pandas.DataFrame) else None


def aligned(values: Any, index: Any, name: str, leader: str) -> Any:
    """A pandas Series in the order of `leader`'s index. Anything else goes by position."""
    own = index_of(values)
    if own is None or index is None or own.equals(index):
        return values
    if not (own.is_unique and index.is_unique):
        fault = "they differ, and repeat a label"
    elif len(lacking := index[own.get_indexer(index) < 0]):
        fault = f"{name} has no row {lacking.tolist()[0]!r}"
    elif len(own) > len(index):
        fault = f"{leader} has no row {own[index.get_indexer(own) < 0].tolist()[0]!r}"
    else:
        return values.reindex(index)
    raise DataError(
        f"The indexes of {leader} and {name} cannot be aligned: {fault}. Give them one index, or "
        "pair them by position with .to_numpy()."
    )


def _from_pandas(frame: Any) -> Table:
    def fetch(name: Any) -> Column:
        with contextlib.suppress(*DECLINED):
            (values,) = raw_columns(frame, [name], len(frame))
            if type(values) is np.ndarray and values.dtype.kind in "fiub":
                return Column("numbers", values)
        return from_values(frame[name])

    return Table(len(frame), frame.columns.tolist(), fetch, frame.index)


def _from_rows(rows: list[Any]) -> Table:
    names: dict[Any, Any] = {}
    for position, row in enumerate(rows):
        if type(row) is not dict and not isinstance(row, Mapping):
            raise DataError(f"Row {position} is {row!r:.80}, not a dict from columns to values.")
        names.update(row)

    def fetch(name: Any) -> Column:
        return from_values([row.get(name) for row in rows])

    return Table(len(rows), list(names), fetch, of_dicts=True)


def _from_columns(batch: Mapping[Any, Any], used: list[Any]) -> Table:
    """`used` names the columns that matter. A single value beside them stands for every row."""
    lengths = {name: len(batch[name]) for name in used}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns differ in length: {lengths!r:.500}.")
    length = lengths[used[0]]
    indexes = {name: own for name in used if (own := index_of(batch[name])) is not None}
    leader, index = next(iter(indexes.items()), (None, None))
    if len(indexes) < len(used) and not all(own.equals(index) for own in indexes.values()):
        plain = next(name for name in used if name not in indexes)
        raise DataError(
            f"The Series {', '.join(map(repr, indexes)):.300} have different indexes, and column "
            f"{plain!r} has none, so its rows could follow any of them. Make it a Series too."
        )

    def fetch(name: Any) -> Column:
        values = aligned(batch[name], index, repr(name), repr(leader))
        if not is_column(values):
            return from_values([values]).take(np.zeros(length, int))
        if getattr(values, "ndim", 1) != 1 or isinstance(values, set | frozenset):
            raise DataError(f"Column {name!r} should be a sequence with one value for each row.")
        if type(values).__module__.startswith(("polars", "pyarrow")):
            import narwhals as nw

            if type(values).__name__ not in ("Series", "ChunkedArray"):
                values = sys.modules["pyarrow"].chunked_array([values])
            return from_narwhals(nw.from_native(values, series_only=True))
        return from_values(values)

    return Table(length, list(batch), fetch, index)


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
