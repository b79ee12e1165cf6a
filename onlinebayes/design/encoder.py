"""Batches to coded rows: one float for each variable, with factors as level codes."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.batches import Table, open_batch
from onlinebayes.design.columns import Column, Holds, Label, disguise, factorize
from onlinebayes.design.formula import Formula
from onlinebayes.design.levels import Levels
from onlinebayes.design.rows import LARGEST, LARGEST_COUNT, RowReader, row_reader
from onlinebayes.design.variables import Kind, Variable
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.threads import ordered_map
from onlinebayes.records import saved

_ROWS_IN_CACHE = 4096
_ROWS_A_THREAD = 64 * _ROWS_IN_CACHE
_PLAIN = re.compile(r"-?[0-9]*\.?[0-9]+")


class Extra(NamedTuple):
    """A column that an option names, such as weights. `predicts` if forecasts need it too."""

    variable: Variable
    predicts: bool = False


@saved
@dataclass(frozen=True)
class Vocabulary:
    """All that an encoder has learned from its rows."""

    holds: dict[str, Holds]
    slots: list[tuple[str, Kind]]
    factor_columns: list[str]
    levels: list[tuple[int, list[Label], list[Label]]]


class _Rows(NamedTuple):
    """The complete rows of a batch, and where each stood in it."""

    table: Table
    columns: dict[str, Column]
    kept: Ints | None
    length: int

    def fail(self, name: str, row: int, reason: str) -> None:
        self.table.fail(name, int(row if self.kept is None else self.kept[row]), reason)


class Encoder:
    """Serves one or several formulas. The first rows settle which bare columns are factors."""

    def __init__(
        self,
        formulas: Sequence[Formula],
        extras: Mapping[str, Extra] | None = None,
        missing: str = "raise",
        response_kind: Kind = "number",
    ) -> None:
        self.formulas = list(formulas)
        self.extras = dict(extras or {})
        self.missing = missing
        self.responses = [replace(each.response, kind=response_kind) for each in formulas]
        self.slots: list[Variable] = []
        self.levels: dict[int, Levels] = {}
        self.holds: dict[str, Holds] = {}
        self._factor_columns: list[str] = []
        self._readers: dict[bool, RowReader] = {}
        self._found: dict[tuple[str, Kind], int] = {}
        self._features = [each for formula in formulas for each in formula.features]
        self._features += [extra.variable for extra in self.extras.values() if extra.predicts]
        self._all = [*self._features, *self.responses, *(e.variable for e in self.extras.values())]

    @property
    def width(self) -> int:
        return len(self.slots)

    def resolve(self, variable: Variable) -> Variable:
        if variable.kind != "auto":
            return variable
        is_factor = variable.columns[0] in self._factor_columns
        return replace(variable, kind="factor" if is_factor else "number")

    def slot(self, variable: Variable) -> int:
        """The variable's column in coded rows. Known once a row has been read."""
        if (key := (variable.key, variable.kind)) not in self._found:
            self._found[key] = self.slots.index(self.resolve(variable))
        return self._found[key]

    def response_slot(self, formula: int = 0) -> int:
        return self.slot(self.responses[formula])

    def extra_slot(self, role: str) -> int | None:
        return self.slot(self.extras[role].variable) if role in self.extras else None

    def reader(self, learn: bool) -> RowReader:
        """The microsecond way to code one ordinary row dict; see `rows.row_reader`."""
        if learn not in self._readers:
            wanted = {self.slot(each) for each in (self._all if learn else self._features)}
            self._readers[learn] = row_reader(self.slots, wanted, self.levels, self.holds)
        return self._readers[learn]

    def read(self, batch: Any) -> tuple[Floats, int]:
        """Coded rows, and how many incomplete ones were dropped. New levels are learned."""
        if (row := self._read_row(batch, True)) is not None:
            return row, 0
        rows, dropped = self._complete_rows(batch, self._all, learn=True)
        if not rows.length:
            return np.empty((0, self.width)), dropped
        if any(name not in self.holds for name in rows.columns):
            self._settle(rows.columns)
        return self._code(rows, self._all, learn=True), dropped

    def read_features(self, batch: Any, only: Collection[Variable] | None = None) -> Floats:
        """Coded rows for forecasts, with zeros in the slots that are not needed.

        Nothing is learned or dropped. Each unseen level gets a code of its own past the known ones.
        """
        if only is None and (row := self._read_row(batch, False)) is not None:
            return row
        wanted = self._features if only is None else list(only)
        rows, _ = self._complete_rows(batch, wanted, learn=False)
        return self._code(rows, wanted, learn=False) if rows.length else np.empty((0, self.width))

    def mark(self) -> Any:
        """What `undo` needs to forget everything learned from now on."""
        levels = {slot: (len(each), each.declared) for slot, each in self.levels.items()}
        return self.holds, self.slots, self._factor_columns, levels

    def undo(self, mark: Any) -> None:
        self.holds, self.slots, self._factor_columns, levels = mark
        self.levels = {slot: self.levels[slot] for slot in levels}
        self._readers, self._found = {}, {}
        for slot, (count, declared) in levels.items():
            self.levels[slot].truncate(count)
            self.levels[slot].declared = declared

    def vocabulary(self) -> Vocabulary:
        levels = [(slot, list(each.labels), each.declared) for slot, each in self.levels.items()]
        slots = [(each.key, each.kind) for each in self.slots]
        return Vocabulary(self.holds, slots, self._factor_columns, levels)

    def restore(self, vocabulary: Vocabulary) -> None:
        """Take up a saved vocabulary. Variables that it lacks get slots after the next rows."""
        self.holds, self._factor_columns = vocabulary.holds, vocabulary.factor_columns
        known = {(each.key, each.kind): each for each in map(self.resolve, self._all)}
        self.slots = [known[key, kind] for key, kind in vocabulary.slots]
        self.levels = {slot: Levels(labels, order) for slot, labels, order in vocabulary.levels}
        self._readers, self._found = {}, {}

    def extended(self, formulas: Sequence[Formula]) -> "Encoder":
        """An encoder for these formulas, which add numeric columns to ours. Old slots stay put."""
        wider = Encoder(formulas, self.extras, self.missing, self.responses[0].kind)
        if self.slots:
            wider.restore(self.vocabulary())
            names = [name for each in wider._all for name in each.columns]
            wider._settle(dict.fromkeys(names, Column("numbers", np.empty(0))))
        return wider

    def _read_row(self, batch: Any, learn: bool) -> Floats | None:
        if type(batch) is not dict or not self.slots:
            return None
        row = np.empty((1, self.width))
        return row if self.reader(learn)(batch, row) else None

    def _settle(self, columns: dict[str, Column]) -> None:
        fresh = {name: each for name, each in columns.items() if name not in self.holds}
        self.holds = self.holds | {name: each.holds for name, each in fresh.items()}
        factors = [name for name, each in fresh.items() if each.holds == "text" or each.categorical]
        self._factor_columns = self._factor_columns + factors
        self.slots = list(dict.fromkeys([*self.slots, *map(self.resolve, self._all)]))
        for slot, variable in enumerate(self.slots):
            if variable.kind == "factor":
                self.levels.setdefault(slot, Levels())
        self._readers, self._found = {}, {}

    def _complete_rows(self, batch: Any, wanted: list[Variable], learn: bool) -> tuple[_Rows, int]:
        names = list(dict.fromkeys(name for each in wanted for name in each.columns))
        table = open_batch(batch, names)
        may_drop = learn and self.missing == "drop"
        if not table.length:
            return _Rows(table, {}, None, 0), 0
        if learn and table.of_dicts and not set(names) <= set(table.names):
            # A key that a known model's row dicts leave out is a missing value, however few come.
            filled = int(table.length - table.empty_rows().sum())
            if not filled or (may_drop and self.slots):
                return _Rows(table, {}, None, 0), filled
        columns = {name: table.column(name) for name in names}
        holes = {name: gaps for name, each in columns.items() if (gaps := each.missing()).any()}
        if not holes:
            return _Rows(table, columns, None, table.length), 0
        incomplete = np.logical_or.reduce(list(holes.values()))
        faulty = incomplete & ~table.empty_rows() if learn else incomplete
        if faulty.any() and not may_drop:
            row = int(faulty.argmax())
            name = next(name for name, gaps in holes.items() if gaps[row])
            advice = ' Fill it, or pass missing="drop" to skip such rows.' if learn else ""
            table.fail(name, row, f"the value is missing (NaN, null or blank).{advice}")
        kept = np.flatnonzero(~incomplete)
        columns = {name: each.take(kept) for name, each in columns.items()}
        return _Rows(table, columns, kept, len(kept)), int(faulty.sum())

    def _code(self, rows: _Rows, wanted: list[Variable], learn: bool) -> Floats:
        for name, column in rows.columns.items():
            if column.holds != self.holds[name]:
                row = _telling_row(column)
                reason = f"earlier rows held {self.holds[name]}, but this is {column.value(row)!r}."
                rows.fail(name, row, reason)
        found: dict[int, Floats] = {}
        bare = {each.key for each in wanted if each.kind == "auto"}
        for slot in sorted({self.slot(each) for each in wanted}):
            variable = self.slots[slot]
            if variable.kind != "factor":
                found[slot] = _numbers(variable, rows)
                continue
            known = len(self.levels[slot])
            found[slot] = self._level_codes(slot, rows, learn)
            if variable.key in bare and len(self.levels[slot]) > known:
                _refuse_disguised(variable.columns[0], rows, self.levels[slot])
        return _side_by_side(found, rows.length, self.width)

    def _level_codes(self, slot: int, rows: _Rows, learn: bool) -> Floats:
        variable, levels = self.slots[slot], self.levels[slot]
        codes, labels = _labels(variable, rows)
        found = np.fromiter(map(levels.codes.get, labels, itertools.repeat(-1)), float, len(labels))
        twins = []
        for count, place in enumerate(np.flatnonzero(found < 0).tolist()):
            found[place] = len(levels) + (0 if learn else count)
            if learn and (twin := levels.add(labels[place])) is not None:
                twins.append(f"{twin!r} and {labels[place]!r}")
        if twins:
            warn(
                f"Column {variable.columns[0]!r} has levels that differ only in case or form, "
                f"and are kept apart: {', '.join(twins[:3])}. If they are one, spell them alike."
            )
        order = rows.columns[variable.columns[0]].order
        if learn and order is not None and len(variable.columns) == 1:
            levels.declare(order)
        return found[codes]


def _side_by_side(columns: Mapping[int, Floats], length: int, width: int) -> Floats:
    coded = np.zeros((length, width))

    def fill(first: int) -> None:
        for start in range(first, min(first + _ROWS_A_THREAD, length), _ROWS_IN_CACHE):
            part = slice(start, start + _ROWS_IN_CACHE)
            for slot, values in columns.items():
                coded[part, slot] = values[part]

    list(ordered_map(fill, range(0, length, _ROWS_A_THREAD)))
    return coded


def _labels(variable: Variable, rows: _Rows) -> tuple[Ints, list[Label]]:
    codes, labels = rows.columns[variable.columns[0]].levels()
    if np.isinf(rows.columns[variable.columns[0]].values).any():
        _numbers(replace(variable, kind="number"), rows)
    for name in variable.columns[1:]:
        inner, names = rows.columns[name].levels()
        codes, pairs = factorize(codes * len(names) + inner)
        labels = [
            f"{labels[a]}:{names[b]}" for a, b in zip(*divmod(pairs, len(names)), strict=True)
        ]
    return codes, labels


def _telling_row(column: Column) -> int:
    """In a column of text, the first value that is least like a number: that made it text."""
    if column.labels is None:
        return 0
    oddness = [(not _PLAIN.fullmatch(str(each))) + (not disguise(each)) for each in column.labels]
    return int(np.array(oddness)[column.values].argmax())


def _refuse_disguised(name: str, rows: _Rows, levels: Levels) -> None:
    column = rows.columns[name]
    if column.categorical or not any(map(disguise, column.labels or ())):
        return
    guises = [guise for each in levels.labels[:1000] if (guise := disguise(each))]
    if 2 * len(guises) >= len(levels.labels[:1000]):
        row = _telling_row(column)
        rows.fail(
            name,
            row,
            f"{column.value(row)!r} is text, in a column that looks like {guises[0]} held as "
            f"text. Convert the column, or write C({name}) if its values are levels.",
        )


def _numbers(variable: Variable, rows: _Rows) -> Floats:
    for name in variable.columns:
        column = rows.columns[name]
        if column.holds == "text" or (variable.kind == "time" and column.holds != "dates"):
            row = _telling_row(column)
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
    if variable.kind in ("count", "amount"):
        if low < 0:
            _fail(variable, rows, values, values < 0, "negative")
        if high > LARGEST_COUNT:
            _fail(variable, rows, values, values > LARGEST_COUNT, f"above {LARGEST_COUNT:.0e}")
    if variable.kind == "count" and (fractional := values != np.rint(values)).any():
        _fail(variable, rows, values, fractional, "not a whole number, as a count must be")
    return values


def _fail(variable: Variable, rows: _Rows, values: Floats, bad: np.ndarray, fault: str) -> None:
    row, name = int(bad.argmax()), variable.columns[0]
    shown = repr(rows.columns[name].value(row))
    if variable.arithmetic:
        shown += f" makes {variable.name} {values[row]:g}, which"
    rows.fail(name, row, f"{shown} is {fault}.")
