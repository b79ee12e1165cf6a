"""Features that come and go, as numeric columns that are zero wherever they are absent."""

import datetime
import numbers
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from onlinebayes.design import syntax
from onlinebayes.design.batches import Table
from onlinebayes.design.checked import mixture_fault
from onlinebayes.design.columns import Holds
from onlinebayes.design.formula import MAX_TERMS
from onlinebayes.design.labels import common_disguise, disguise, label
from onlinebayes.design.times import moment_days
from onlinebayes.errors import DataError

_SUMMARY_NAMES = ("Intercept", "kappa")


class MissingValue(DataError):
    """A feature that is present, but holds None, NaN or blank text."""


class Source(NamedTuple):
    """What fills a column: a feature, or one level of a text feature."""

    name: Hashable
    holds: Holds
    level: Any = None


class Features:
    """Immutable. The features in `passed` are the model's own to read, and go through unchanged.

    A column takes its feature's name where it can; `responses` are names that it may not take.
    """

    def __init__(
        self,
        passed: Collection[str],
        responses: Collection[str],
        columns: Mapping[Source, str] | None = None,
    ) -> None:
        self.passed = passed
        self.responses = responses
        self.columns = dict(columns or {})
        self._holds = {source.name: source.holds for source in self.columns}
        self._zeros = dict.fromkeys(self.columns.values(), 0.0)
        numeric = {s.name: column for s, column in self.columns.items() if s.holds == "numbers"}
        self._direct = numeric | {name: name for name in passed}
        self.names = {*self._holds, *passed}
        self.are_plain = all(numeric.get(column) == column for column in self.columns.values())
        """Whether an `x` that has just these names is a row as it stands."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.passed, self.responses, self.columns)

    def row(self, x: Mapping[Any, Any], new: list[Source] | None = None) -> Mapping[str, Any]:
        """What has no column yet is left out, and listed in `new`."""
        if self.are_plain and x.keys() == self.names:
            return x
        row = self._zeros.copy()
        direct = self._direct
        for name, value in x.items():
            if name in direct:
                row[direct[name]] = value
            elif new is not None or name in self._holds:
                source, number = self._read(name, value)
                if source in self.columns:
                    row[self.columns[source]] = number
                elif new is not None:
                    new.append(source)
        return row

    def table(self, X: Any, table: Table, new: list[Source] | None = None) -> dict[str, Any]:
        """As `row`, for a data frame and the `Table` that opens it."""
        columns: dict[str, Any] = dict.fromkeys(self._zeros, np.zeros(table.length))
        for name in table.names:
            if name in self.passed:
                columns[name] = X[name]
            elif new is not None or name in self._holds:
                for source, values in self._read_column(name, table):
                    if source in self.columns:
                        columns[self.columns[source]] = values()
                    elif new is not None:
                        new.append(source)
        return columns

    def grown(self, new: Collection[Source]) -> "Features":
        """With more columns, in an order that does not depend on the order of the features."""
        for name in {source.name for source in new if source.holds == "text"}:
            known = [each.level for each in self.columns if each.name == name]
            _refuse_disguised(name, known, [each.level for each in new if each.name == name])
        if len(self.columns) + len(new) > MAX_TERMS:
            raise DataError(
                f"The features need {len(self.columns) + len(new):,} columns, counting one for "
                f"each level of a text feature, and may have {MAX_TERMS}. Select some, or name "
                f"those with many levels in the terms, as in '. + (1 | {next(iter(new)).name})'."
            )
        columns = dict(self.columns)
        taken = {*self._zeros, *self.passed, *self.responses}
        for source in sorted(new, key=lambda each: (type(each.name) is not str, repr(each))):
            wish = source.name if source.level is None else f"{source.name}={source.level}"
            columns[source] = free_name(wish, taken)
            taken.add(columns[source])
        return Features(self.passed, self.responses, columns)

    def _read(self, name: Hashable, value: Any) -> tuple[Source, Any]:
        if is_missing(value):
            raise MissingValue(
                f"Feature {name!r} is missing ({value!r}). Fill it, leave it out to mean zero, or "
                'pass missing="drop" to skip such rows.'
            )
        if isinstance(value, str | UUID):
            return self._source(name, "text", value, label(value)), 1.0
        if isinstance(value, datetime.date):
            return self._source(name, "dates", value), moment_days(value)
        if isinstance(value, numbers.Real | Decimal | np.bool_):
            return self._source(name, "numbers", value), value
        raise DataError(f"Feature {name!r} is {value!r:.80}, not a number, a text or a date.")

    def _read_column(self, name: Any, table: Table) -> Iterator[tuple[Source, Any]]:
        """Each source, with a function that gives its values: too many levels cost no memory."""
        column = table.column(name)
        missing = column.missing()
        if missing.all() and name in self._holds:
            yield next(s for s in self.columns if s.name == name), lambda: missing * np.nan
            return
        example = column.value(int(missing.argmin())) if not missing.all() else None
        if column.holds == "mixed" and not column.categorical:
            table.fail(name, *mixture_fault(column))
        if column.holds not in ("text", "mixed"):
            source = self._source(name, column.holds, example)
            yield source, lambda: _with_gaps(column.numbers(), missing)
            return
        for code in np.unique(column.values[~missing]).tolist():
            source = self._source(name, "text", example, (column.labels or [])[code])
            yield source, lambda code=code: _with_gaps(column.values == code, missing)

    def _source(self, name: Hashable, holds: Holds, value: Any, level: Any = None) -> Source:
        if self._holds.get(name, holds) != holds:
            raise DataError(
                f"Feature {name!r} held {self._holds[name]} in earlier rows, but this is {value!r}."
            )
        return Source(name, holds, level)


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    import pandas as pd

    return pd.isna(value) is True


def free_name(wish: Hashable, taken: Collection[str]) -> str:
    """A column name that a formula can spell, as near to the wish as is free."""
    name = str(wish).replace("`", "'")
    while not name or name in taken or name in _SUMMARY_NAMES:
        name += "_"
    return name


def spelled(columns: Iterable[str]) -> str:
    """The sum of the columns, in a formula."""
    return " + ".join(map(syntax.spelled, columns))


def _with_gaps(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return np.where(missing, np.nan, values) if missing.any() else values


def _refuse_disguised(name: Hashable, known: list[Any], new: list[Any]) -> None:
    """Text that is mostly numbers or dates, unless it was already so."""
    levels = (new + known)[:MAX_TERMS]
    if (guise := common_disguise(levels)) and not common_disguise(known):
        example = next(filter(disguise, levels))
        raise DataError(
            f"Feature {name!r} is {example!r}, which looks like {guise} held as text. "
            f"Convert it; or if its values are levels, write the terms as '. + C({name})'."
        )
