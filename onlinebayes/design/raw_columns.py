"""A table's columns as bare arrays, fetched in the least time that its library allows.

Each library takes longer to wrap one column than a model takes to learn ten rows. These calls only
ever accept: they raise one of `DECLINED` for anything unusual.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats

DECLINED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)

_PLAIN_POLARS = frozenset(
    {"String", "Categorical", "Boolean", "Float32", "Float64"}
    | {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
)

_latest_places: tuple[Any, dict[Any, int]] = None, {}  # in a pandas index, which is immutable


def raw_columns(batch: Any, names: Sequence[str], most_rows: int) -> list[Any]:
    """NumPy arrays, lists or pandas' own arrays, to be read and not kept."""
    import pandas

    if type(batch) is dict:
        columns = [batch[name] for name in names]
        if set(map(type, columns)) <= {np.ndarray, list} and 0 < len(columns[0]) <= most_rows:
            return columns
    elif not 0 < len(batch) <= most_rows:
        raise ValueError
    elif type(batch) is pandas.DataFrame:
        # pandas has no public call that skips making a Series, which takes fifteen times as long.
        places = map(_places(batch.columns).__getitem__, names)
        return list(map(batch._get_column_array, places))
    elif fetch := _FETCHERS.get((type(batch).__module__.partition(".")[0], type(batch).__name__)):
        return [fetch(batch, name) for name in names]
    raise ValueError


def numbers_by_name(frame: Any, most_cells: int, most_columns: int) -> dict[Any, Floats] | None:
    """Of a small pandas frame that has nothing but numbers. Any other is converted in vain."""
    import pandas

    if type(frame) is not pandas.DataFrame:
        return None
    n_rows, n_columns = frame.shape
    if n_columns > most_columns or not 0 < n_rows * n_columns <= most_cells:
        return None
    numbers = frame.to_numpy()
    if numbers.dtype.kind not in "fiu" or not frame.columns.is_unique:
        return None
    return dict(zip(_places(frame.columns), numbers.T, strict=True))


def _places(columns: Any) -> dict[Any, int]:
    """Slices of one frame have views of one index, which is slow to list."""
    global _latest_places
    latest, places = _latest_places
    if not columns.is_(latest):
        places = {name: place for place, name in enumerate(columns.tolist())}
        if len(places) < len(columns):
            raise ValueError
        _latest_places = columns, places
    return places


def _from_polars(frame: Any, name: str) -> np.ndarray:
    if name not in frame:
        raise KeyError(name)
    series = frame.get_column(name)
    if type(series.dtype).__name__ not in _PLAIN_POLARS:
        raise TypeError
    return series.to_numpy()


def _from_arrow(table: Any, name: str) -> np.ndarray:
    column = table.column(name)
    if column.null_count or getattr(column.type, "ordered", False):
        raise ValueError
    return column.to_numpy(zero_copy_only=False)


_FETCHERS = {
    ("polars", "DataFrame"): _from_polars,
    ("pyarrow", "Table"): _from_arrow,
    ("pyarrow", "RecordBatch"): _from_arrow,
}
