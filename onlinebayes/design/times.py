"""Dates and durations, as days."""

import datetime
import re
from typing import Any

import numpy as np

from onlinebayes.numerics.arrays import Floats

MICROSECONDS_A_DAY = 86_400e6
_MILLISECONDS_A_DAY = 86_400e3
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_UNITS = {
    "ms": 1 / _MILLISECONDS_A_DAY,
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1 / 86_400),
    **dict.fromkeys(["min", "minute", "minutes"], 1 / 1440),
    **dict.fromkeys(["h", "hour", "hours"], 1 / 24),
    **dict.fromkeys(["d", "day", "days"], 1.0),
    **dict.fromkeys(["w", "week", "weeks"], 7.0),
    **dict.fromkeys(["y", "year", "years"], 365.2425),
}
DURATION_HELP = "a duration such as '90s', '15min', '12h', '30d', '2w' or '1y'"


def duration_days(duration: Any) -> float | None:
    """The length of `"30d"` or of a timedelta; None for anything else, or for zero."""
    if isinstance(duration, datetime.timedelta):
        days = duration / datetime.timedelta(days=1)
        return days if days > 0 else None
    if not isinstance(duration, str):
        return None
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([a-z]+)\s*", duration.lower())
    if found is None or found[2] not in _UNITS:
        return None
    return float(found[1]) * _UNITS[found[2]] or None


def moment_days(moment: datetime.date, wall_clock: bool = False) -> float:
    """Days since 1970, in UTC or on the moment's own wall clock."""
    if not isinstance(moment, datetime.datetime):
        return float((moment - _EPOCH.date()).days)
    since = datetime.datetime.combine(moment.date(), moment.time()) - _EPOCH
    if not wall_clock and (offset := moment.utcoffset()):
        since -= offset
    return (since // _MICROSECOND) / MICROSECONDS_A_DAY


def as_dates(days: Any) -> Any:
    """Days since 1970 as NumPy's dates, to the nearest millisecond. It takes one or an array."""
    return np.rint(np.multiply(days, _MILLISECONDS_A_DAY)).astype("M8[ms]")


def index_days(moments: Any) -> Floats:
    """Days since 1970 on a DatetimeIndex's own wall clock, with NaN for missing."""
    ticks = moments.tz_localize(None).to_numpy().astype("M8[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / MICROSECONDS_A_DAY)
