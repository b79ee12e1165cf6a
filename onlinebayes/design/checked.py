"""A batch's values, checked: each fault is reported with its column, row and value."""

import re
from typing import Any, NamedTuple, NoReturn

import numpy as np

from onlinebayes.design.batches import Table, open_batch
from onlinebayes.design.columns import BadValue, Column, extremes
from onlinebayes.design.labels import disguise
from onlinebayes.design.rows import LARGEST, LARGEST_COUNT, LARGEST_LOG
from onlinebayes.design.variables import Variable
from onlinebayes.numerics.arrays import Bools, Floats, Ints

_PLAIN_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+")


class Rows(NamedTuple):
    """The complete rows of a batch, and where each stood in it."""

    table: Table
    columns: dict[str, Column]
    kept: Ints | None
    length: int

    def take(self, rows: Ints) -> "Rows":
        columns = {name: each.take(rows) for name, each in self.columns.items()}
        return Rows(self.table, columns, rows if self.kept is None else self.kept[rows], len(rows))

    def fail(self, name: str, row: int, reason: str) -> NoReturn:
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
    holes = {name: each.missing() for name, each in columns.items() if each.has_missing()}
    if not holes:
        return Rows(table, columns, None, table.length), 0
    incomplete = np.logical_or.reduce(list(holes.values()))
    faulty = incomplete & ~table.empty_rows() if learn else incomplete
    if faulty.any() and not may_drop:
        row = int(faulty.argmax())
        name = next(name for name, gaps in holes.items() if gaps[row])
        advice = ' Fill it, or pass missing="drop" to skip such rows.' if learn else ""
        table.fail(name, row, f"the value is missing (NaN, null or blank).{advice}")
    complete = Rows(table, columns, None, table.length).take(np.flatnonzero(~incomplete))
    return complete, int(faulty.sum())


def mixture_fault(column: Column) -> tuple[int, str]:
    """In a column of both numbers and text, the first row of the rarer kind, and what to say."""
    is_text = np.array([isinstance(each, str) for each in column.labels or ()])[column.values]
    is_present = ~column.missing()
    mostly_text = is_text[is_present].mean() > 0.5
    row = int((is_present & (is_text != mostly_text)).argmax())
    usual = "text" if mostly_text else "numbers"
    return row, f"{column.value(row)!r:.80} is in a column of {usual}."


def telling_row(column: Column) -> int:
    """In a column of text, the first value that is least like a number: that made it text."""
    if column.labels is None:
        return 0
    oddness = [
        (not _PLAIN_NUMBER.fullmatch(str(each))) + (not disguise(each)) for each in column.labels
    ]
    return int(np.array(oddness)[column.values].argmax())


def numbers_of(variable: Variable, rows: Rows) -> Floats:
    """The variable's value in each row, within the bounds of its kind."""
    values = _evaluate(variable, rows)
    column = rows.columns[variable.columns[0]]
    low, high = column.extremes if values is column.values else extremes(values)
    if not -LARGEST < low <= high < LARGEST:
        insane = ~(np.abs(values) < LARGEST)
        if variable.kind == "log":  # the log of no exposure
            insane &= values != -np.inf
        if insane.any():
            _fail(variable, rows, values, insane, "not a finite number of sane size")
    if variable.kind == "log" and high > LARGEST_LOG:
        fault = "too large for an offset, which is on the log scale: write offset(log(...))"
        _fail(variable, rows, values, values > LARGEST_LOG, fault)
    if variable.kind == "flag" and (neither := (values != 0) & (values != 1)).any():
        _fail(variable, rows, values, neither, "neither true nor false")
    if variable.kind in ("count", "amount"):
        if low < 0:
            _fail(variable, rows, values, values < 0, "negative")
        if high > LARGEST_COUNT:
            _fail(variable, rows, values, values > LARGEST_COUNT, f"above {LARGEST_COUNT:.0e}")
    whole = not variable.arithmetic and column.labels is None and column.values.dtype.kind in "iub"
    if variable.kind == "count" and not whole and (fractional := values != np.rint(values)).any():
        _fail(variable, rows, values, fractional, "not a whole number, as a count must be")
    return values


def _evaluate(variable: Variable, rows: Rows) -> Floats:
    inputs: dict[str, Any] = {}
    for name in variable.columns:
        if name in variable.labelled:
            inputs[name] = rows.columns[name].levels()
        else:
            _require_numbers(name, rows, variable.kind == "time")
            inputs[name] = rows.columns[name].numbers(wall_clock=variable.kind == "clock")
    if variable.arithmetic is None:
        return inputs[variable.columns[0]]
    try:
        with np.errstate(all="ignore"):
            return variable.arithmetic(inputs)
    except BadValue as error:
        rows.fail(variable.labelled[0], error.row, error.reason)


def unexposed(offset: Variable, rows: Rows, values: Floats, counts: Floats) -> Bools:
    """Which rows have no exposure. They can have had no events."""
    found = values == -np.inf
    if (impossible := found & (counts > 0)).any():
        fault = f"no exposure, yet the row has a count of {counts[impossible.argmax()]:g}"
        _fail(offset, rows, values, impossible, fault)
    return found


def _require_numbers(name: str, rows: Rows, as_dates: bool) -> None:
    column = rows.columns[name]
    is_text = column.holds in ("text", "mixed")
    if is_text or (as_dates and column.holds != "dates"):
        row = telling_row(column)
        held = "is text" if is_text else "is a number"
        needed = "dates" if as_dates else "numbers"
        reason = f"{column.value(row)!r} {held}, but {needed} are needed here."
        if disguise(column.value(row)) == "dates":
            reason += " Dates count as numbers once they are converted, as by pd.to_datetime."
        rows.fail(name, row, reason)


def _fail(variable: Variable, rows: Rows, values: Floats, bad: np.ndarray, fault: str) -> NoReturn:
    row = int(bad.argmax())
    name = variable.columns[0]
    shown = repr(rows.columns[name].value(row))
    if variable.arithmetic:
        shown += f" makes {variable.name} {values[row]:g}, which"
    rows.fail(name, row, f"{shown} is {fault}.")
