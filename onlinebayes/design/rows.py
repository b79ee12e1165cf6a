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
_SANE = -math.nextafter(LARGEST, 0), math.nextafter(LARGEST, 0)
_FEWEST_TOGETHER = 3  # plain numbers, for it to pay to check and write them all at once
WHOLE = "count", "flag"  # the kinds of variable that have no fractions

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
    """`read(row, out)` writes the wanted slots into a flat buffer, and zeros into the others.

    It follows later changes to each of the `levels`, and to `zones`.
    """

    def dates(name: str, wall_clock: bool) -> Converter | None:
        return _days(name, zones, wall_clock, learn) if holds[name] == "dates" else None

    factors = []
    numbers = {}
    for slot in sorted(wanted):
        variable = slots[slot]
        name = variable.columns[0]
        if slot in levels and len(variable.columns) == 1:
            factors.append((slot, name, levels[slot].codes))
        else:
            converter = _converter(variable, levels.get(slot), dates)
            numbers[slot] = name, converter, *bounds(variable), variable.kind in WHOLE
    plain = [slot for slot, each in numbers.items() if each[1:] == (None, *_SANE, False)]
    together = plain if len(plain) >= _FEWEST_TOGETHER else []
    fetch = itemgetter(*(numbers.pop(slot)[0] for slot in together)) if together else None
    singles = [(slot, *each) for slot, each in numbers.items()]
    fields = "".join("d" if slot in together else "8x" for slot in range(len(slots)))
    pack = struct.Struct(fields).pack_into
    has_zeros = len(wanted) < len(slots)
    hypot = math.hypot

    def read(row: Row, out: Any) -> bool:
        try:
            if fetch:
                values = fetch(row)
                if not hypot(*values) < LARGEST:
                    return False
                pack(out, 0, *values)
            elif has_zeros:
                pack(out, 0)
            for slot, name, converter, low, high, is_whole in singles:
                value = converter(row[name], row) if converter else row[name]
                if not low <= value <= high or (is_whole and value % 1):
                    return False
                out[slot] = value
            for slot, name, codes in factors:
                value = row[name]
                out[slot] = codes[value] if type(value) is str else _code(value, codes)
        except _UNUSUAL:
            return False
        return len(row) > 0

    return read


def bounds(variable: Variable) -> tuple[float, float]:
    """The least and the greatest of a number's ordinary values."""
    if variable.kind in ("count", "amount"):
        return 0, int(LARGEST_COUNT)
    if variable.kind == "flag":
        return 0, 1
    return (_SANE[0], LARGEST_LOG) if variable.kind == "log" else _SANE


def _converter(variable: Variable, levels: Levels | None, dates: _Dates) -> Converter | None:
    """Of a number, or of a factor with several columns. None if the value serves as it stands."""
    if levels is None:
        return _number(variable, dates)
    names = variable.columns
    codes = levels.codes

    def joined_code(value: Any, row: Row) -> float:
        # A missing part is left out, so that it cannot pass for a level called "None" or "nan".
        parts = [str(part) for name in names if (part := row[name]) is not None and part == part]
        return codes[":".join(parts)]

    return joined_code


def _code(value: Any, codes: Mapping[Any, int]) -> float:
    """Of a level that is not plain text. An unseen one raises."""
    if isinstance(value, float) and abs(value) >= EXACT_IN_FLOAT:
        raise KeyError(value)
    return codes[str(value) if type(value) is UUID else value]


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
