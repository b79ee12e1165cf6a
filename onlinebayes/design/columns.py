"""One column of a batch, whatever library held it, as numbers or as coded labels."""

import datetime
import functools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from onlinebayes.design.labels import Label, fraction_label
from onlinebayes.numerics.arrays import Bools, Floats, Ints

Holds = Literal["numbers", "dates", "text", "mixed"]
"""Only levels may be "mixed": text in some rows, and numbers in others."""

_SHORT_COLUMN = 4096  # `argmin` starts several times sooner than `min`, and then runs slower


class BadValue(Exception):
    """A value that cannot be read. Whoever knows the column's name makes a `DataError` of it."""

    def __init__(self, row: int, reason: str) -> None:
        self.row = row
        self.reason = reason


@dataclass(frozen=True)
class Column:
    """`values` are numbers in their own dtype, UTC days, or codes into `labels` (-1 if missing).

    `absent` marks the nulls among integers or booleans, which have no NaN. Dates keep their
    `moments` as they came, a DatetimeIndex or an array of objects, and if those have a zone, their
    days on the `wall_clock`. `order` is the order of the levels in a categorical dtype. If the
    labels are `by_arrival`, each has some row, and they stand in order of first appearance.
    """

    holds: Holds
    values: np.ndarray
    labels: list[Label] | None = None
    order: list[Label] | None = None
    absent: Bools | None = None
    moments: Any = None
    wall_clock: Floats | None = None
    by_arrival: bool = False

    @property
    def categorical(self) -> bool:
        return self.order is not None

    def missing(self) -> Bools:
        if self.absent is not None:
            return self.absent
        if self.labels is not None:
            return self.values < 0
        return self.values != self.values

    def has_missing(self) -> bool:
        if self.absent is None and self.labels is None and len(self.values) > _SHORT_COLUMN:
            return self.values.dtype.kind == "f" and math.isnan(self.extremes[0])
        return bool(np.count_nonzero(self.missing()))

    @functools.cached_property
    def extremes(self) -> tuple[float, float]:
        """Of the `values`. A long column is read once, for gaps and for bounds alike."""
        return extremes(self.values)

    def take(self, rows: Ints) -> "Column":
        by_row = ("values", "absent", "moments", "wall_clock")
        taken = {name: each[rows] for name in by_row if (each := getattr(self, name)) is not None}
        return replace(self, by_arrival=False, **taken)

    def numbers(self, wall_clock: bool = False) -> Floats:
        if self.labels is not None:
            return np.array(self.labels, float)[self.values]
        if wall_clock and self.wall_clock is not None:
            return self.wall_clock
        return np.asarray(self.values, float)

    def levels(self) -> tuple[Ints, list[Label]]:
        """Codes, and their labels in order of first appearance."""
        if self.by_arrival and self.labels and not self.has_missing():
            return self.values, self.labels
        codes, distinct = factorize(self.values)
        found = distinct.tolist()
        if self.labels is not None:
            return codes, [self.labels[code] for code in found]
        if self.holds == "dates":
            return codes, [_date_label(days) for days in found]
        if distinct.dtype.kind == "f":
            return codes, [int(x) if x.is_integer() else fraction_label(x) for x in found]
        return codes, found

    def value(self, row: int) -> Any:
        """For a message."""
        if self.labels is not None:
            return self.labels[self.values[row]]
        return _date_label(self.values[row]) if self.holds == "dates" else self.values[row].item()


def extremes(values: Floats) -> tuple[float, float]:
    """The least and the greatest, or NaN if there is one."""
    if len(values) > _SHORT_COLUMN:
        return values.min(), values.max()
    return values[values.argmin()], values[values.argmax()]


def factorize(values: Any) -> tuple[Ints, Any]:
    """Codes, and the distinct values in order of first appearance."""
    import pandas as pd

    if len(values) == 1 and isinstance(values, np.ndarray):
        return np.zeros(1, np.intp), values
    return pd.factorize(values)


def _date_label(days: float) -> str:
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=round(days * 86_400, 3))
    return moment.isoformat(" ").removesuffix(" 00:00:00")
