"""A batch's values, checked: each fault is reported with its column, row and value."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.batches import Table, open_batch
from onlinebayes.design.columns import Column, Label, disguise, factorize
from onlinebayes.design.levels import Levels
from onlinebayes.design.rows import LARGEST, LARGEST_COUNT, LARGEST_LOG
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.threads import ordered_map

_ROWS_IN_CACHE = 4096
_ROWS_A_THREAD = 64 * _ROWS_IN_CACHE
_PLAIN = re.compile(r"-?[0-9]*\.?[0-9]+")


class Rows(NamedTuple):
    """The complete rows of a batch, and where each stood in it."""

    table: Table
    columns: dict[str, Column]
    kept: Ints | None
    length: int

    def fail(self, name: str, row: int, reason: str) -> None:
        self.table.fail(name, int(row if self.kept is None else self.kept[row]), reason)


def complete_rows(
    batch: Any, wanted: list[Variable], learn: bool, may_drop: bool = False, has_rows: bool = True
) -> tuple[Rows, int]:
    """The rows with every wanted value, and how many were dropped. Forecasts skip no row."""
    names = list(dict.fromkeys(name for each in wanted for name in each.columns))
    table = open_batch(batch, names)
    if not table.length:
        return Rows(table, {}, None, 0), 0
    if learn and table.of_dicts and not set(names) <= set(table.names):
        # A key that a known model's row dicts leave out is a missing value, however few come.
        filled = int(table.length - table.empty_rows().sum())
        if not filled or (may_drop and has_rows):
            return Rows(table, {}, None, 0), filled
    columns = {name: table.column(name) for name in names}
    holes = {name: gaps for name, each in columns.items() if (gaps := each.missing()).any()}
    if not holes:
        return Rows(table, columns, None, table.length), 0
    incomplete = np.logical_or.reduce(list(holes.values()))
    faulty = incomplete & ~table.empty_rows() if learn else incomplete
    if faulty.any() and not may_drop:
        row = int(faulty.argmax())
        name = next(name for name, gaps in holes.items() if gaps[row])
        advice = ' Fill it, or pass missing="drop" to skip such rows.' if learn else ""
        table.fail(name, row, f"the value is missing (NaN, null or blank).{advice}")
    kept = np.flatnonzero(~incomplete)
    columns = {name: each.take(kept) for name, each in columns.items()}
    return Rows(table, columns, kept, len(kept)), int(faulty.sum())


def side_by_side(columns: Mapping[int, Floats], length: int, width: int) -> Floats:
    coded = np.zeros((length, width))

    def fill(first: int) -> None:
        for start in range(first, min(first + _ROWS_A_THREAD, length), _ROWS_IN_CACHE):
            part = slice(start, start + _ROWS_IN_CACHE)
            for slot, values in columns.items():
                coded[part, slot] = values[part]

    list(ordered_map(fill, range(0, length, _ROWS_A_THREAD)))
    return coded


def labels_of(variable: Variable, rows: Rows) -> tuple[Ints, list[Label]]:
    codes, labels = rows.columns[variable.columns[0]].levels()
    if np.isinf(rows.columns[variable.columns[0]].values).any():
        numbers_of(replace(variable, kind="number"), rows)
    for name in variable.columns[1:]:
        inner, names = rows.columns[name].levels()
        codes, pairs = factorize(codes * len(names) + inner)
        labels = [
            f"{labels[a]}:{names[b]}" for a, b in zip(*divmod(pairs, len(names)), strict=True)
        ]
    return codes, labels


def telling_row(column: Column) -> int:
    """In a column of text, the first value that is least like a number: that made it text."""
    if column.labels is None:
        return 0
    oddness = [(not _PLAIN.fullmatch(str(each))) + (not disguise(each)) for each in column.labels]
    return int(np.array(oddness)[column.values].argmax())


def refuse_disguised(name: str, rows: Rows, levels: Levels) -> None:
    column = rows.columns[name]
    if column.categorical or not any(map(disguise, column.labels or ())):
        return
    guises = [guise for each in levels.labels[:1000] if (guise := disguise(each))]
    if 2 * len(guises) >= len(levels.labels[:1000]):
        row = telling_row(column)
        rows.fail(
            name,
            row,
            f"{column.value(row)!r} is text, in a column that looks like {guises[0]} held as "
            f"text. Convert the column, or write C({name}) if its values are levels.",
        )


def numbers_of(variable: Variable, rows: Rows) -> Floats:
    for name in variable.columns:
        column = rows.columns[name]
        if column.holds == "text" or (variable.kind == "time" and column.holds != "dates"):
            row = telling_row(column)
            needed = "dates" if variable.kind == "time" else "numbers"
            held = "is text" if column.holds == "text" else "is a number"
            rows.fail(name, row, f"{column.value(row)!r} {held}, but {needed} are needed here.")
    inputs = {n: rows.columns[n].numbers(variable.kind == "clock") for n in variable.columns}
    with np.errstate(all="ignore"):
        values = variable.arithmetic(inputs) if variable.arithmetic else inputs[variable.columns[0]]
    low, high = values.min(), values.max()
    if not -LARGEST < low <= high < LARGEST:
        _fail(
            variable, rows, values, ~(np.abs(values) < LARGEST), "not a finite number of sane size"
        )
    if variable.kind == "log" and high > LARGEST_LOG:
        fault = "too large for an offset, which is on the log scale: write offset(log(...))"
        _fail(variable, rows, values, values > LARGEST_LOG, fault)
    if variable.kind in ("count", "amount"):
        if low < 0:
            _fail(variable, rows, values, values < 0, "negative")
        if high > LARGEST_COUNT:
            _fail(variable, rows, values, values > LARGEST_COUNT, f"above {LARGEST_COUNT:.0e}")
    whole = not variable.arithmetic and column.labels is None and column.values.dtype.kind in "iub"
    if variable.kind == "count" and not whole and (fractional := values != np.rint(values)).any():
        _fail(variable, rows, values, fractional, "not a whole number, as a count must be")
    return values


def _fail(variable: Variable, rows: Rows, values: Floats, bad: np.ndarray, fault: str) -> None:
    row, name = int(bad.argmax()), variable.columns[0]
    shown = repr(rows.columns[name].value(row))
    if variable.arithmetic:
        shown += f" makes {variable.name} {values[row]:g}, which"
    rows.fail(name, row, f"{shown} is {fault}.")
