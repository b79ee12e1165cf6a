"""Batches to coded rows: one float for each variable, with factors as level codes."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import checked, factors
from onlinebayes.design.coded_columns import CodedColumns
from onlinebayes.design.column_coding import code_columns
from onlinebayes.design.columns import Column, Holds
from onlinebayes.design.formula import Formula
from onlinebayes.design.labels import Label, disguise, label
from onlinebayes.design.levels import Levels
from onlinebayes.design.prepared import Prepared
from onlinebayes.design.rows import RowReader, row_reader
from onlinebayes.design.short_batches import BatchReader, batch_reader
from onlinebayes.design.variables import Kind, Variable
from onlinebayes.design.zones import Zone
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

_LONG_BATCH = 65_536  # rows: the forecasts of fewer take a few milliseconds either way


class Extra(NamedTuple):
    """A column that an option names, such as weights. `predicts` if forecasts need it too."""

    variable: Variable
    predicts: bool = False


@saved("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """All that an encoder has learned from its rows.

    `holds` and `zones` are by column. `slots` has each variable's key and kind, and `levels` has
    each factor's slot, labels and declared order. A bare column in `factor_columns` is a factor.
    """

    holds: dict[str, Holds]
    slots: list[tuple[str, Kind]]
    factor_columns: list[str]
    levels: list[tuple[int, list[Label], list[Label]]]
    zones: dict[str, list[str]]
    shocks_in_time: bool = True  # files of version 1 have plain smooths of dates


class Encoder:
    """Serves one or several formulas. The first rows settle which bare columns are factors."""

    def __init__(
        self,
        formulas: Sequence[Formula],
        extras: Mapping[str, Extra] | None = None,
        missing: str = "raise",
        response_kind: Kind = "number",
    ) -> None:
        self.extras = dict(extras or {})
        if response_kind != "number":  # the drifts of counts have a filter
            time = self.extras["time"].variable.columns[0] if "time" in self.extras else None
            formulas = [each.filtered(time) for each in formulas]
        self.formulas = list(formulas)
        self.missing = missing
        self.shocks_in_time = True
        self.responses = [replace(each.response, kind=response_kind) for each in formulas]
        self.slots: list[Variable] = []
        self.levels: dict[int, Levels] = {}
        self.holds: dict[str, Holds] = {}
        self.zones: dict[str, Zone] = {}  # changed in place, for the row readers that hold it
        self._factor_columns: list[str] = []
        self._readers: dict[bool | None, RowReader] = {}  # None learns all but responses
        self._batch_readers: dict[bool, BatchReader | None] = {}
        self._found: dict[tuple[str, Kind], int] = {}
        self._features = [each for formula in formulas for each in formula.features]
        self._features += [extra.variable for extra in self.extras.values() if extra.predicts]
        self._all = [*self._features, *self.responses, *(e.variable for e in self.extras.values())]
        self.bare_keys = {each.key for each in self._all if each.kind == "auto"}
        self.fixed_keys = _fixed_keys(formulas)
        self.has_open_levels = any(each.has_open_levels for each in formulas)
        self.by_columns = factors.bare_by_columns(formulas)
        self.unseen = factors.UnseenLevels()

    @property
    def width(self) -> int:
        return len(self.slots)

    def resolve(self, variable: Variable) -> Variable:
        """The variable with an "auto" or "offset" kind settled."""
        if variable.kind == "offset":
            return replace(variable, kind="number" if self.responses[0].kind == "number" else "log")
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
            self._readers[learn] = self._reader(self._all if learn else self._features, learn)
        return self._readers[learn]

    def batch_reader(self, learn: bool) -> BatchReader | None:
        """The quick way to code a short batch; see `short_batches.batch_reader`."""
        if learn not in self._batch_readers:
            wanted = {self.slot(each) for each in (self._all if learn else self._features)}
            self._batch_readers[learn] = batch_reader(self.slots, wanted, self.levels, self.holds)
        return self._batch_readers[learn]

    def reader_without_responses(self) -> RowReader:
        """As `reader(True)`, for a caller that writes the responses into the row itself."""
        if None not in self._readers:
            others = [each for each in self._all if each not in self.responses]
            self._readers[None] = self._reader(others, True)
        return self._readers[None]

    def read(self, batch: Any) -> tuple[Floats, int]:
        """As `take`, for a caller that need not count the rows with no exposure."""
        return self.take(batch)[:2]

    def take(self, batch: Any) -> tuple[Floats, int, int]:
        """Coded rows, whose new levels are learned; and the numbers of rows that were left out.

        Those are the incomplete rows that were dropped, and the rows with no events in no
        exposure, which have a likelihood of one.
        """
        if (plain := self._read_plain(batch, True)) is not None:
            return plain, 0, 0
        rows, dropped = checked.complete_rows(
            batch, self._all, learn=True, may_drop=self.missing == "drop", has_rows=bool(self.slots)
        )
        if not rows.length:
            return np.empty((0, self.width)), dropped, 0
        before = self.mark()
        if any(name not in self.holds for name in rows.columns):
            self._settle(rows.columns)
        coded = code_columns(self, rows, self._all, learn=True).rows()
        if not len(coded):
            self.undo(before)
        return coded, dropped, rows.length - len(coded)

    def read_features(
        self, batch: Any, only: Collection[Variable] | None = None, may_drop: bool = False
    ) -> Floats:
        """Coded rows for forecasts, with zeros in the slots that are not needed.

        Nothing is learned. Each unseen level gets a code of its own past the known ones.
        """
        found = self.read_long_features(batch, only, may_drop)
        return found.rows() if isinstance(found, CodedColumns) else found

    def read_long_features(
        self, batch: Any, only: Collection[Variable] | None = None, may_drop: bool = False
    ) -> Floats | CodedColumns:
        """The same, but a long batch stays as columns, for a caller that takes it in runs."""
        if only is None and (plain := self._read_plain(batch, False)) is not None:
            return plain
        wanted = self._features if only is None else list(only)
        if isinstance(batch, Prepared):
            return batch.code(self, wanted)
        rows, _ = checked.complete_rows(batch, wanted, learn=False, may_drop=may_drop)
        if not rows.length:
            return np.empty((0, self.width))
        columns = code_columns(self, rows, wanted, learn=False)
        return columns if rows.length > _LONG_BATCH else columns.rows()

    def mark(self) -> Any:
        """What `undo` needs to forget everything learned from now on."""
        levels = {slot: (len(each), each.declared) for slot, each in self.levels.items()}
        return self.holds, self.slots, self._factor_columns, levels, self.zones.copy()

    def undo(self, mark: Any) -> None:
        self.holds, self.slots, self._factor_columns, levels, zones = mark
        self.zones.clear()
        self.zones.update(zones)
        self.levels = {slot: self.levels[slot] for slot in levels}
        self._clear_caches()
        for slot, (count, declared) in levels.items():
            self.levels[slot].truncate(count)
            self.levels[slot].declared = declared

    def vocabulary(self) -> Vocabulary:
        levels = [(slot, list(each.labels), each.declared) for slot, each in self.levels.items()]
        slots = [(each.key, each.kind) for each in self.slots]
        zones = {name: zone.texts() for name, zone in self.zones.items()}
        return Vocabulary(
            self.holds, slots, self._factor_columns, levels, zones, self.shocks_in_time
        )

    def restore(self, vocabulary: Vocabulary) -> None:
        """Take up a saved vocabulary. Variables that it lacks get slots after the next rows."""
        self.holds = vocabulary.holds
        self.shocks_in_time = vocabulary.shocks_in_time
        self._factor_columns = vocabulary.factor_columns
        self.zones = {name: Zone.from_texts(texts) for name, texts in vocabulary.zones.items()}
        known = {(each.key, each.kind): each for each in map(self.resolve, self._all)}
        self.slots = [known[key, kind] for key, kind in vocabulary.slots]
        self.levels = {slot: Levels(labels, order) for slot, labels, order in vocabulary.levels}
        self._clear_caches()

    def extended(self, formulas: Sequence[Formula]) -> "Encoder":
        """An encoder for these formulas, which add numeric columns to ours. Old slots stay put."""
        wider = Encoder(formulas, self.extras, self.missing, self.responses[0].kind)
        wider.unseen = self.unseen
        if self.slots:
            wider.restore(self.vocabulary())
            names = [name for each in wider._all for name in each.columns]
            wider._settle(dict.fromkeys(names, Column("numbers", np.empty(0))))
        return wider

    def with_levels(self, labels: Mapping[int, list[Label]]) -> "Encoder":
        """A copy whose factors have just these levels, by slot."""
        other = copy.copy(self)
        other.zones = self.zones.copy()
        other.levels = {s: Levels(labels[s], each.declared) for s, each in self.levels.items()}
        other._clear_caches()
        return other

    def is_fixed_factor(self, slot: int) -> bool:
        """Whether some term other than a group's or a drift has a coefficient for each level."""
        return self.slots[slot].key in self.fixed_keys

    def _clear_caches(self) -> None:
        self._readers = {}
        self._batch_readers = {}
        self._found = {}

    def _reader(self, needed: Sequence[Variable], learn: bool) -> RowReader:
        wanted = {self.slot(each) for each in needed}
        return row_reader(self.slots, wanted, self.levels, self.holds, self.zones, learn)

    def _read_plain(self, batch: Any, learn: bool) -> Floats | None:
        """The quick ways, for an ordinary row dict or a short batch."""
        if not self.slots:
            return None
        if type(batch) is dict:
            row = np.empty((1, self.width))
            cells = row[0].data
            if self.reader(learn)(batch, cells) or self._read_new_level(batch, cells, learn):
                return row
        read = self.batch_reader(learn)
        return read(batch) if read else None

    def _read_new_level(self, batch: dict[str, Any], cells: memoryview, learn: bool) -> bool:
        """Any row may bring a level, so a plainly spelled one skips the general path."""
        for slot, levels in self.levels.items():
            factor = self.slots[slot]
            name = factor.columns[0]
            value: Any = batch.get(name)
            usual = type(value) is {"numbers": int, "text": str}.get(self.holds[name])
            if not usual or len(factor.columns) > 1 or value in levels.codes:
                continue
            if value != (label(value) or 0) or (factor.key in self.bare_keys and disguise(value)):
                return False
            accepted = False
            count = len(levels)
            try:
                accepted = levels.add(value) is None and self.reader(learn)(batch, cells)
            finally:
                levels.truncate(count + (accepted and learn))
            if accepted and not learn and self.is_fixed_factor(slot):
                self.unseen.warn(factor, levels, [value])
            return accepted
        return False

    def _settle(self, columns: dict[str, Column]) -> None:
        """Learn what new columns hold, and give their variables slots."""
        fresh = {name: each for name, each in columns.items() if name not in self.holds}
        self.holds = self.holds | {name: each.holds for name, each in fresh.items()}
        coded = [name for name, each in fresh.items() if each.holds == "text" or each.categorical]
        self._factor_columns = self._factor_columns + coded
        self.slots = list(dict.fromkeys([*self.slots, *map(self.resolve, self._all)]))
        for slot, variable in enumerate(self.slots):
            if variable.kind == "factor":
                self.levels.setdefault(slot, Levels())
        self._clear_caches()


def _fixed_keys(formulas: Sequence[Formula]) -> set[str]:
    """The variables of fixed terms. A new group, by contrast, is no surprise."""
    products = {each.key for f in formulas for product in f.products for each in product}
    return products | {each.key for f in formulas for s in f.smooths for each in s.multipliers}
