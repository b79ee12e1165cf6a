"""One ordinary row dict to a coded row, in about a microsecond.

The reader only ever accepts: anything unusual is declined, and the encoder's general path then
reads the row, learns from it or explains what is wrong.
"""

import math
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any
from uuid import UUID

import numpy as np

from onlinebayes.design.columns import BadValue, Holds
from onlinebayes.design.dtypes import EXACT_IN_FLOAT
from onlinebayes.design.labels import label
from onlinebayes.design.levels import Levels
from onlinebayes.design.times import moment_days
from onlinebayes.design.variables import Variable
from onlinebayes.design.zones import Zone

LARGEST = 1e35  # products of four values, squared, stay finite
LARGEST_COUNT = 1e15  # a float holds every whole number up to here
LARGEST_LOG = 50.0  # an exposure of 5e21: a larger offset is surely no logarithm

Row = Mapping[str, Any]
RowReader = Callable[[Row, Any], bool]
Converter = Callable[[Any, Row], float]
"""From the value in a variable's first column, and the whole row, to the variable's number."""

_Dates = Callable[[str, bool], Converter | None]  # for a column of dates, and None for others
_UNUSUAL = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, BadValue)


def row_reader(
    slots: Sequence[Variable],
    wanted: Collection[int],
    levels: Mapping[int, Levels],
    holds: Mapping[str, Holds],
    zones: Mapping[str, Zone],
    learn: bool,
) -> RowReader:
    """`read(row, out)` writes the wanted slots into the buffer `out`, and zeros into the others.

    It follows later changes to each of the `levels`, and to `zones`.
    """

    def dates(name: str, wall_clock: bool) -> Converter | None:
        return _days(name, zones, wall_clock, learn) if holds[name] == "dates" else None

    order = sorted(wanted)
    names = [slots[slot].columns[0] for slot in order]
    fetch = itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names]
    converters = [
        (place, converter)
        for place, slot in enumerate(order)
        if (converter := _converter(slots[slot], levels.get(slot), dates))
    ]
    fields = "".join("d" if slot in wanted else "8x" for slot in range(len(slots)))
    pack = struct.Struct(fields).pack_into
    hypot = math.hypot

    def read(row: Row, out: Any) -> bool:
        try:
            values = fetch(row)
            if converters:
                values = list(values)
                for place, converter in converters:
                    values[place] = converter(values[place], row)
            if not (row and hypot(*values) < LARGEST):
                return False
        except _UNUSUAL:
            return False
        pack(out, 0, *values)
        return True

    return read


def bounds(variable: Variable) -> tuple[float, float]:
    """The least and the greatest of a number's ordinary values."""
    sane = math.nextafter(LARGEST, 0)
    if variable.kind in ("count", "amount"):
        return 0, LARGEST_COUNT
    if variable.kind == "flag":
        return 0, 1
    return -sane, LARGEST_LOG if variable.kind == "log" else sane


def _converter(variable: Variable, levels: Levels | None, dates: _Dates) -> Converter | None:
    """None if the value is the variable's number as it stands."""
    if levels is not None:
        return _level_code(variable.columns, levels)
    number = _number(variable, dates)
    if variable.kind not in ("count", "amount", "flag", "log"):
        return number
    whole = variable.kind in ("count", "flag")
    low, high = bounds(variable)

    def checked(value: Any, row: Row) -> float:
        if number is not None:
            value = number(value, row)
        return value if low <= value <= high and not (whole and value % 1) else math.nan

    return checked


def _level_code(names: Sequence[str], levels: Levels) -> Converter:
    codes = levels.codes

    def joined_code(value: Any, row: Row) -> float:
        # A missing part is left out, so that it cannot pass for a level called "None" or "nan".
        parts = [str(part) for name in names if (part := row[name]) is not None and part == part]
        return codes[":".join(parts)]

    def code(value: Any, row: Row) -> float:
        if type(value) is str:  # the usual case; an unseen one raises, and is declined
            return codes[value]
        if isinstance(value, float) and abs(value) >= EXACT_IN_FLOAT:
            return math.nan
        try:
            return codes[value]
        except KeyError:
            return codes[str(value)] if type(value) is UUID else math.nan

    return joined_code if len(names) > 1 else code


def _number(variable: Variable, dates: _Dates) -> Converter | None:
    arithmetic = variable.arithmetic
    wall_clock = variable.kind == "clock"
    readers = [(name, dates(name, wall_clock)) for name in variable.columns]
    if arithmetic is None:
        return readers[0][1]
    labelled = variable.labelled
    readers = [reader for reader in readers if reader[0] not in labelled]

    @np.errstate(all="ignore")
    def evaluate(value: Any, row: Row) -> float:
        inputs: dict[str, Any] = {
            name: days(row[name], row) if days else math.ldexp(row[name], 0)  # which refuses text
            for name, days in readers
        }
        if math.isnan(sum(inputs.values())):
            return math.nan
        for name in labelled:
            if type(row[name]) not in (str, int, bool) or (level := label(row[name])) == "":
                return math.nan
            inputs[name] = 0, [level]
        return arithmetic(inputs)

    return evaluate


def _days(name: str, zones: Mapping[str, Zone], wall_clock: bool, learn: bool) -> Converter:
    """Declines a time that would teach the column's zone something."""

    def days(moment: Any, row: Row) -> float:
        zone = zones.get(name)
        if zone is None:
            return math.nan if learn else moment_days(moment, wall_clock)
        if getattr(moment, "tzinfo", None) not in zone.tzinfos:
            if zone.after(moment) is not zone:
                return math.nan
            moment = zone.place(moment)
        return moment_days(moment, wall_clock)

    return days
