"""One column of a batch, whatever library held it, as numbers or as coded labels."""

import datetime
import numbers
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from onlinebayes.design.times import MICROSECONDS_A_DAY, moment_days
from onlinebayes.numerics.arrays import Bools, Floats, Ints

Holds = Literal["numbers", "dates", "text"]
Label = str | int | float | bool

_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s*[-+]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[%$€£¥]?[-)]?")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|(\d\d?[- ]{_MONTH}|{_MONTH} \d\d?),?[- ]\d{{2,4}})"
    r"([ T]\d{1,2}:\d\d.*)?"
)
_INVISIBLE = " \0\u200b\ufeff"


class MixedColumn(Exception):
    """A value whose type differs from the rest of its column."""

    def __init__(self, row: int, value: Any, expected: str) -> None:
        self.row, self.value, self.expected = row, value, expected


@dataclass(frozen=True)
class Column:
    """Numbers in their own dtype, dates in days, or codes into `labels` with -1 for missing."""

    holds: Holds
    values: np.ndarray
    labels: list[Label] | None = None
    wall_clock: Floats | None = None
    categorical: bool = False
    order: list[Label] | None = None

    def missing(self) -> Bools:
        if self.labels is not None:
            return self.values < 0
        return self.values != self.values

    def take(self, rows: Ints) -> "Column":
        clock = None if self.wall_clock is None else self.wall_clock[rows]
        values = self.values[rows]
        return Column(self.holds, values, self.labels, clock, self.categorical, self.order)

    def numbers(self, wall_clock: bool = False) -> Floats:
        if self.labels is not None:
            return np.array(self.labels, float)[self.values]
        return np.asarray(
            self.wall_clock if wall_clock and self.wall_clock is not None else self.values, float
        )

    def levels(self) -> tuple[Ints, list[Label]]:
        """Codes, and their labels in order of first appearance."""
        codes, distinct = factorize(self.values)
        if self.labels is not None:
            return codes, [self.labels[code] for code in distinct.tolist()]
        if self.holds == "dates":
            return codes, [_date_label(days) for days in distinct.tolist()]
        if distinct.dtype.kind == "f":
            return codes, [int(x) if x.is_integer() else x for x in distinct.tolist()]
        return codes, distinct.tolist()

    def value(self, row: int) -> Any:
        if self.labels is not None:
            return self.labels[self.values[row]]
        return _date_label(self.values[row]) if self.holds == "dates" else self.values[row].item()


def label(value: Any) -> Label:
    """The level that a value belongs to: 3 and 3.0 are one, and so are texts that look the same."""
    if isinstance(value, str):
        text = str(value)
        if not text.isascii():
            text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        return text.strip().strip(_INVISIBLE)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        return int(float(value)) if float(value).is_integer() else float(value)
    return str(value)


def disguise(text: Label) -> str | None:
    """What a text really is, if it reads as a number or a date."""
    if not isinstance(text, str) or len(text) > 64:
        return None
    return "dates" if _DATE.fullmatch(text) else "numbers" if _NUMBER.fullmatch(text) else None


def factorize(values: Any) -> tuple[Ints, Any]:
    import pandas as pd

    if len(values) == 1 and isinstance(values, np.ndarray):
        return np.zeros(1, np.intp), values
    return pd.factorize(values)


def _date_label(days: float) -> str:
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(days * 86_400, 3))
    return moment.isoformat(" ").removesuffix(" 00:00:00")


def from_values(values: Any) -> Column:
    """From a pandas Series, a NumPy array or a list."""
    import pandas as pd

    if type(values) is list:  # the common lists skip pandas, whose inference is slow
        kinds = set(map(type, values))
        if kinds == {str}:
            codes, distinct = factorize(np.array(values, object))
            return _from_labels(codes, distinct.tolist(), False)
        if kinds and kinds <= {float, int, bool, np.float64, np.int64}:
            values = np.array(values)
    plain = isinstance(getattr(values, "dtype", None), np.dtype) and not np.ma.isMA(values)
    if plain and values.dtype.kind in "fiub":
        return Column("numbers", np.asarray(getattr(values, "values", values)))
    series = values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return _from_labels(series.cat.codes.to_numpy(), series.cat.categories.tolist(), True)
    if series.dtype.kind in "fiub":
        return Column("numbers", series.to_numpy(float) if series.hasnans else series.to_numpy())
    if series.dtype.kind == "M":
        return _from_moments(pd.DatetimeIndex(series))
    if series.dtype.kind == "m":
        return Column("numbers", (series / pd.Timedelta(days=1)).to_numpy(float))
    if isinstance(series.dtype, pd.PeriodDtype):
        return _from_moments(pd.DatetimeIndex(series.dt.to_timestamp()))
    if pd.api.types.infer_dtype(series) == "string":
        codes, distinct = factorize(series)
        return _from_labels(codes, distinct.tolist(), False)
    return _from_objects(series.tolist(), series.isna().tolist())


def from_narwhals(series: Any) -> Column:
    """From a Polars or Arrow column."""
    import narwhals as nw
    import pandas as pd

    dtype = series.dtype
    if dtype == nw.Categorical and nw.is_ordered_categorical(series):
        return from_values(series.to_native().to_pandas())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        ordered, text = dtype == nw.Enum, series.cast(nw.String)
        distinct = list(dtype.categories) if ordered else text.unique().drop_nulls().to_list()
        if not distinct:
            return Column("text", np.full(len(series), -1), [])
        codes = text.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int64)
        return _from_labels(codes.fill_null(-1).to_numpy(), distinct, ordered)
    if dtype == nw.Datetime and dtype.time_zone:
        moments = pd.DatetimeIndex(series.dt.convert_time_zone("UTC").to_numpy(), tz="UTC")
        return _from_moments(moments.tz_convert(dtype.time_zone))
    return from_values(series.to_numpy())


def _from_labels(codes: Ints, distinct: list[Any], categorical: bool) -> Column:
    """Labels that differ only in spaces become one, and a blank one is missing."""
    labels: list[Label] = distinct
    if not _are_clean(distinct):
        positions: dict[Label, int] = {}
        cleaned = map(label, distinct)
        recode = [
            -1 if each == "" else positions.setdefault(each, len(positions)) for each in cleaned
        ]
        labels = list(positions)
        if len(labels) < len(distinct):
            codes = np.array([*recode, -1])[codes]
    holds: Holds = "text" if any(isinstance(each, str) for each in labels) else "numbers"
    return Column(holds, codes, labels, None, categorical, labels if categorical else None)


def _are_clean(distinct: list[Any]) -> bool:
    """A quick way to see that `label` would leave every one of many texts as it is."""
    if set(map(type, distinct)) != {str} or not all(distinct):
        return False
    joined = "".join(distinct)
    return joined.isascii() and "\0" not in joined and list(map(str.strip, distinct)) == distinct


def _from_moments(moments: Any) -> Column:
    def days(local: Any) -> Floats:
        ticks = local.tz_localize(None).to_numpy().astype("M8[us]")
        return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / MICROSECONDS_A_DAY)

    if moments.tz is None:
        return Column("dates", days(moments))
    return Column("dates", days(moments.tz_convert("UTC")), wall_clock=days(moments))


def _holds(value: Any) -> str:
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return "numbers"
    if isinstance(value, datetime.date):
        return "dates"
    return "text" if isinstance(value, str) else "other"


def _from_objects(values: list[Any], absent: list[bool]) -> Column:
    """Python objects, one at a time: the slow way, for columns with no dtype of their own."""
    present = [
        row
        for row, value in enumerate(values)
        if not (absent[row] or (isinstance(value, str) and not value.strip()))
    ]
    kinds = [_holds(values[row]) for row in present]
    holds = max(("numbers", "dates", "text"), key=kinds.count)
    for row, kind in zip(present, kinds, strict=True):
        if kind != holds:
            raise MixedColumn(row, values[row], holds)
    if holds == "text":
        return from_values([value if isinstance(value, str) else None for value in values])
    found, clock = np.full((2, len(values)), np.nan)
    if holds == "numbers":
        found[present] = [max(min(values[row], 1e308), -1e308) for row in present]
        return Column("numbers", found)
    found[present] = [moment_days(values[row]) for row in present]
    clock[present] = [moment_days(values[row], wall_clock=True) for row in present]
    return Column("dates", found, wall_clock=clock)
