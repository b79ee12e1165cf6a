"""Checks of the arguments that several models share."""

import datetime
import math
from numbers import Integral, Real
from typing import Any

from onlinebayes.design.encoder import Extra
from onlinebayes.design.times import DURATION_HELP, duration_days
from onlinebayes.design.variables import Kind, column
from onlinebayes.errors import OptionError


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise OptionError(f"{name}= should be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


def whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name}= should be a whole number from {least} up, not {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise OptionError(f"{name}= should be a positive number, not {value!r}.")
    return float(value)


def probability(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise OptionError(f"{name}= should be a number strictly between 0 and 1, not {value!r}.")
    return float(value)


def extra(name: str, value: Any, kind: Kind, predicts: bool = False) -> dict[str, Extra]:
    """The encoder's entry for an option that names a column; empty if the option is None."""
    if value is not None and not isinstance(value, str):
        raise OptionError(f"{name}= should be the name of a column, not {value!r:.80}.")
    return {} if value is None else {name: Extra(column(value, kind), predicts)}


def length(name: str, value: Any, time: str | None) -> tuple[float | None, Kind]:
    """A half-life or a window, and the kind of time column that it needs.

    It counts rows; or with `time`, days if it is a duration, and else the column's own units.
    """
    if value is None or isinstance(value, Real):
        return (None if value is None else positive(name, value)), "number"
    days = duration_days(value)
    if days is None:
        raise OptionError(f"{name}= should be a number of rows or {DURATION_HELP}, not {value!r}.")
    if time is None:
        raise OptionError(f"{name}={value!r} needs time=, the column that holds each row's time.")
    return days, "time"


def plain_length(value: Any, parsed: float | None) -> Any:
    """A half-life or a window as a file can hold it: a number, or a duration as text."""
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.6f}s"
    return value if isinstance(value, str) else parsed
