"""One ordinary row dict to a coded row, in about a microsecond.

The reader only ever accepts: anything unusual is declined, and the encoder's general path then
reads the row, learns from it or explains what is wrong.
"""

import math
import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from onlinebayes.design.columns import Holds
from onlinebayes.design.levels import Levels
from onlinebayes.design.times import moment_days
from onlinebayes.design.variables import Variable

LARGEST = 1e35  # products of four values, squared, stay finite
LARGEST_COUNT = 1e15
LARGEST_LOG = 50.0

Row = Mapping[str, Any]
RowReader = Callable[[Row, Any], bool]
_UNUSUAL = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


def row_reader(
    slots: Sequence[Variable],
    wanted: Collection[int],
    levels: Mapping[int, Levels],
    holds: Mapping[str, Holds],
) -> RowReader:
    """`read(row, out)` writes the wanted slots into the buffer `out`, and zeros into the others."""
    order = sorted(wanted)
    names = [slots[slot].columns[0] for slot in order]
    fetch = itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names]
    converters = [
        (place, converter)
        for place, slot in enumerate(order)
        if (converter := _converter(slots[slot], levels.get(slot), holds))
    ]
    pack = struct.Struct("".join("d" if s in wanted else "8x" for s in range(len(slots)))).pack_into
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


def _converter(
    variable: Variable, levels: Levels | None, holds: Mapping[str, Holds]
) -> Callable[[Any, Row], float] | None:
    """From the first column's value and the row to the slot's number. None if they are the same."""
    if levels is not None:
        codes, names = levels.codes, variable.columns
        if len(names) > 1:
            return lambda value, row: codes[":".join([str(row[name]) for name in names])]
        return lambda value, row: codes[value]
    number = _number(variable, holds)
    if variable.kind not in ("count", "amount", "log"):
        return number
    whole = variable.kind == "count"
    low, high = (-math.inf, LARGEST_LOG) if variable.kind == "log" else (0, LARGEST_COUNT)

    def checked(value: Any, row: Row) -> float:
        if number is not None:
            value = number(value, row)
        return value if low <= value <= high and not (whole and value % 1) else math.nan

    return checked


def _number(variable: Variable, holds: Mapping[str, Holds]) -> Callable[[Any, Row], float] | None:
    arithmetic, wall_clock = variable.arithmetic, variable.kind == "clock"
    dated = [(name, holds[name] == "dates") for name in variable.columns]
    if arithmetic is None:
        return (lambda value, row: moment_days(value, wall_clock)) if dated[0][1] else None

    @np.errstate(all="ignore")
    def evaluate(value: Any, row: Row) -> float:
        inputs = {
            name: moment_days(row[name], wall_clock) if is_date else math.ldexp(row[name], 0)
            for name, is_date in dated
        }
        return math.nan if math.isnan(sum(inputs.values())) else arithmetic(inputs)

    return evaluate
