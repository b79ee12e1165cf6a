"""An encoder's general path: the checked columns of any batch to coded rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from onlinebayes.design import checked, factors, variables
from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.columns import BadValue
from onlinebayes.design.variables import Variable
from onlinebayes.design.zones import on_one_clock
from onlinebayes.numerics.arrays import Floats, Ints

if TYPE_CHECKING:
    from onlinebayes.design.encoder import Encoder


def code_columns(
    encoder: Encoder, rows: checked.Rows, wanted: list[Variable], learn: bool
) -> CodedColumns:
    """Of the `wanted` variables. To `learn` is to keep new levels and zones."""
    for name, column in rows.columns.items():
        if column.holds != encoder.holds[name] or column.holds == "mixed":
            _allow_change_of_type(encoder, name, rows, learn)
        if column.holds == "dates":
            _convert_times(encoder, name, rows, learn)
    slots = sorted({encoder.slot(each) for each in wanted})
    numeric = [slot for slot in slots if slot not in encoder.levels]
    read = encoder.slots if learn else [each.in_forecasts or each for each in encoder.slots]
    found = {slot: checked.numbers_of(read[slot], rows) for slot in numeric}
    if learn and (exposed := _exposed(encoder, rows, found)) is not None:
        rows = rows.take(exposed)
        found = {slot: values[exposed] for slot, values in found.items()}
    for slot in slots:
        if slot in encoder.levels and rows.length:
            found[slot] = _level_codes(encoder, slot, rows, learn)
    return CodedColumns(found, rows.length, encoder.width)


def _exposed(encoder: Encoder, rows: checked.Rows, found: Mapping[int, Floats]) -> Ints | None:
    """The rows that have some exposure; or None if they all have."""
    unexposed = [
        checked.unexposed(encoder.slots[slot], rows, values, found[encoder.response_slot()])
        for slot, values in found.items()
        if encoder.slots[slot].kind == "log" and values.min() == -np.inf
    ]
    return np.flatnonzero(~np.logical_or.reduce(unexposed)) if unexposed else None


def _allow_change_of_type(encoder: Encoder, name: str, rows: checked.Rows, learn: bool) -> None:
    """Only a column that serves as levels alone may be text here and numbers there."""
    column = rows.columns[name]
    held = encoder.holds[name]
    key = f"`{name}`"
    may_mix = "dates" not in (held, column.holds) and all(
        each.kind == "factor" for each in encoder.slots if name in each.columns
    )
    if may_mix and key in encoder.bare_keys and held == "text":
        may_mix = factors.has_numerals(
            encoder.levels[encoder.slot(variables.column(name, "factor"))]
        )
    if may_mix:
        if learn:
            encoder.holds = encoder.holds | {name: "mixed"}
        return
    if column.holds == "mixed":
        row, reason = checked.mixture_fault(column)
    else:
        row = checked.telling_row(column)
        reason = f"earlier rows held {held}, but this is {column.value(row)!r}."
    if key in encoder.bare_keys and "dates" not in (held, column.holds):
        reason += f" If its values are levels, write C({name})."
    rows.fail(name, row, reason)


def _convert_times(encoder: Encoder, name: str, rows: checked.Rows, learn: bool) -> None:
    if name not in encoder.zones and not learn:  # an old file, which has not learned a zone yet
        return
    try:
        rows.columns[name], zone = on_one_clock(rows.columns[name], encoder.zones.get(name))
    except BadValue as error:
        rows.fail(name, error.row, error.reason)
    if learn:
        encoder.zones[name] = zone


def _level_codes(encoder: Encoder, slot: int, rows: checked.Rows, learn: bool) -> Floats:
    variable = encoder.slots[slot]
    levels = encoder.levels[slot]
    name = variable.columns[0]
    codes, new = factors.encode(variable, rows, levels, encoder.holds, learn)
    if new and learn:
        if variable.key in encoder.bare_keys:
            factors.refuse_disguised(name, rows, levels, new)
        if name in encoder.by_columns:
            factors.refuse_fractions(name, rows, levels, new, encoder.by_columns[name])
    elif new and variable.key in encoder.fixed_keys:
        encoder.unseen.warn(variable, levels, new)
    return codes
