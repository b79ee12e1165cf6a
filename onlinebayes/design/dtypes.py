"""From each library's dtypes to a `Column`. No integer passes through a float on the way."""

import datetime
import numbers
import uuid
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from onlinebayes.design.columns import BadValue, Column, Holds, factorize
from onlinebayes.design.labels import Label, label
from onlinebayes.design.times import index_days, moment_days
from onlinebayes.numerics.arrays import Ints

EXACT_IN_FLOAT = 2.0**53  # a float64 holds every integer below this
_LARGEST_FLOAT = 1e308  # a larger integer would overflow on its way to a float
_PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64})


def from_values(values: Any) -> Column:
    """From a pandas Series, a NumPy array or a list."""
    import pandas as pd

    if isinstance(values, list | tuple):
        return _from_list(values)
    dtype = getattr(values, "dtype", None)
    if np.ma.isMA(values):
        if values.dtype.kind in "iub":
            return Column("numbers", values.filled(0), absent=np.ma.getmaskarray(values))
    elif isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return Column("numbers", np.asarray(getattr(values, "values", values)))
    return _from_series(values if isinstance(values, pd.Series) else pd.Series(values))


def from_narwhals(series: Any) -> Column:
    """From a Polars or Arrow column."""
    import narwhals as nw
    import pandas as pd

    dtype = series.dtype
    if dtype == nw.Categorical and series.implementation.is_pyarrow():
        return _from_arrow_dictionary(series.to_native())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _from_text_series(series)
    if dtype == nw.Datetime and dtype.time_zone:
        moments = pd.DatetimeIndex(series.dt.convert_time_zone("UTC").to_numpy(), tz="UTC")
        return from_moments(moments.tz_convert(dtype.time_zone))
    if dtype in (nw.Int128, nw.UInt128, nw.Unknown):  # NumPy has no such dtype
        return _from_list(series.to_list())
    if (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Column("numbers", filled.to_numpy(), absent=series.is_null().to_numpy())
    return from_values(series.to_numpy())


def from_moments(moments: Any) -> Column:
    """From a DatetimeIndex, or an array of date objects with None for missing."""
    if isinstance(moments, np.ndarray):
        instants, wall_clock = (
            np.array([np.nan if each is None else moment_days(each, local) for each in moments])
            for local in (False, True)
        )
    elif moments.tz is None:
        instants = index_days(moments)
        wall_clock = None
    else:
        instants = index_days(moments.tz_convert("UTC"))
        wall_clock = index_days(moments)
    return Column("dates", instants, moments=moments, wall_clock=wall_clock)


def _from_list(values: Any) -> Column:
    """The common lists skip pandas, whose inference is slow and rounds integers beside a null."""
    import pandas as pd

    kinds = set(map(type, values))
    if kinds == {str}:
        return _from_hashables(np.array(values, object))
    if kinds and kinds <= _PLAIN_NUMBERS and not (bool in kinds and len(kinds) > 1):
        array = np.array(values)
        if array.dtype.kind in "iub" or kinds <= {float, np.float64}:
            return Column("numbers", array)
        column = Column("numbers", array) if array.dtype.kind == "f" else None
    else:
        column = _from_series(pd.Series(values))
        if column.holds != "numbers" or column.values.dtype.kind != "f":
            return column
    if column is None or _may_be_rounded(column.values).any():
        return _from_objects(pd.Series(values, dtype=object))
    return column


def _may_be_rounded(values: np.ndarray) -> np.ndarray:
    """Which floats may have been integers with more digits than they can hold."""
    sizes = np.abs(values, dtype=float)
    return (sizes >= EXACT_IN_FLOAT) & (sizes < _LARGEST_FLOAT)


def _from_series(series: Any) -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_labels(series.array.codes, dtype.categories.tolist(), True)
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        if pa.types.is_dictionary(dtype.pyarrow_dtype):
            return _from_arrow_dictionary(pa.array(series))
        if isinstance(dtype.pyarrow_dtype, pa.BaseExtensionType):
            return _from_list(pa.array(series).to_pylist())
    if dtype.kind in "iub" and series.hasnans:
        filled = series.fillna(False if dtype.kind == "b" else 0)
        return Column("numbers", filled.to_numpy(), absent=series.isna().to_numpy())
    if dtype.kind in "fiub":
        return Column("numbers", series.to_numpy(float) if series.hasnans else series.to_numpy())
    if dtype.kind == "M":
        return from_moments(pd.DatetimeIndex(series))
    if dtype.kind == "m":
        return Column("numbers", (series / pd.Timedelta(days=1)).to_numpy(float))
    if isinstance(dtype, pd.PeriodDtype):
        return from_moments(pd.DatetimeIndex(series.dt.to_timestamp()))
    if pd.api.types.infer_dtype(series) == "string":
        return _from_hashables(series.array)  # a Series would build an index of its labels
    return _from_objects(series)


def _from_arrow_dictionary(array: Any) -> Column:
    """Numbers in a dictionary are categories. Text may be in one only to save room."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    distinct = array.dictionary.to_pylist()
    codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    is_text = any(isinstance(each, str) for each in distinct)
    column = _from_labels(codes, distinct, array.type.ordered or not is_text)
    return replace(column, order=[]) if column.categorical and not array.type.ordered else column


def _from_text_series(series: Any) -> Column:
    import narwhals as nw

    ordered = series.dtype == nw.Enum
    text = series.cast(nw.String)
    distinct = list(series.dtype.categories) if ordered else text.unique().drop_nulls().to_list()
    if not distinct:
        return Column("text", np.full(len(series), -1), [])
    codes = text.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64)
    return _from_labels(codes.fill_null(-1).to_numpy(), distinct, ordered)


def _from_hashables(values: Any) -> Column:
    codes, distinct = factorize(values)
    return _from_labels(codes, distinct.tolist(), False, by_arrival=True)


def _from_labels(
    codes: Ints, distinct: list[Any], categorical: bool, by_arrival: bool = False
) -> Column:
    """Labels that differ only in spaces become one, and a blank one is missing."""
    labels: list[Label] = distinct
    holds: Holds = "text"
    if not _are_clean(distinct):
        positions: dict[Label, int] = {}
        cleaned = ("" if each is None or each != each else label(each) for each in distinct)
        recode = [
            -1 if each == "" else positions.setdefault(each, len(positions)) for each in cleaned
        ]
        labels = list(positions)
        if len(labels) < len(distinct):
            codes = np.array([*recode, -1])[codes]
        n_texts = sum(isinstance(each, str) for each in labels)
        holds = "numbers" if not n_texts else "text" if n_texts == len(labels) else "mixed"
    return Column(
        holds, codes, labels, list(labels) if categorical else None, by_arrival=by_arrival
    )


def _are_clean(distinct: list[Any]) -> bool:
    """A quick way to see that `label` would leave every one of many texts as it is."""
    if set(map(type, distinct)) != {str} or not all(distinct):
        return False
    joined = "".join(distinct)
    return joined.isascii() and "\0" not in joined and list(map(str.strip, distinct)) == distinct


def _holds(value: Any) -> str:
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return "numbers"
    if isinstance(value, datetime.date):
        return "dates"
    return "text" if isinstance(value, str | uuid.UUID) else "other"


def _from_objects(series: Any) -> Column:
    """Python objects, one at a time: the slow way, for columns with no dtype of their own."""
    values: list[Any] = [
        None if is_null or (isinstance(value, str) and not value.strip()) else value
        for value, is_null in zip(series.tolist(), series.isna().tolist(), strict=True)
    ]
    present = [row for row, value in enumerate(values) if value is not None]
    kinds = [_holds(values[row]) for row in present]
    holds = max(("numbers", "dates", "text"), key=kinds.count)
    if set(kinds) in ({"text"}, {"text", "numbers"}):
        return _from_hashables(np.array(values, object))
    for row, kind in zip(present, kinds, strict=True):
        if kind == "other":
            raise BadValue(row, f"{values[row]!r:.80} is not a number, a text or a date.")
        if kind != holds:
            raise BadValue(row, f"{values[row]!r:.80} is in a column of {holds}.")
    if holds == "dates":
        return from_moments(np.array(values, object))
    found = np.full(len(values), np.nan)
    found[present] = [max(min(values[row], _LARGEST_FLOAT), -_LARGEST_FLOAT) for row in present]
    if {type(values[row]) for row in present} <= {bool, np.bool_}:
        return Column("numbers", found == 1, absent=np.isnan(found))
    large = np.flatnonzero(_may_be_rounded(found))
    are_exact = not any(isinstance(values[row], float) for row in large)
    if len(large) and are_exact and np.nanmax(np.abs(found)) < _LARGEST_FLOAT:
        return _from_hashables(np.array(values, object))
    return Column("numbers", found)
