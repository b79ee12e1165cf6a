"""The levels of a factor, coded in order of arrival."""

import itertools
import unicodedata
from collections.abc import Hashable, Sequence

import numpy as np

from onlinebayes.design.labels import Label, label, parsed
from onlinebayes.errors import warn
from onlinebayes.numerics.arrays import Ints

ByValue = tuple[bool, ...]
"""For each of a factor's columns, whether its labels match by value, as "007" then matches 7."""

_TWINS_SHOWN = 3


class AmbiguousLevel(Exception):
    """Two texts that spell one number, in a column that has also come as numbers."""

    def __init__(self, place: int, first: Label, second: Label) -> None:
        super().__init__(
            f"{first!r} and {second!r} cannot be told apart, as the column has also come as "
            "numbers. Read it as text throughout, as with dtype=str."
        )
        self.place = place


class Levels:
    """Append-only, so that an old code keeps its meaning and a failed update can be undone.

    A level keeps the label that it first came with. `declared` is a categorical dtype's order.
    """

    def __init__(self, labels: Sequence[Label] = (), declared: Sequence[Label] = ()) -> None:
        self.labels = list(labels)
        self.declared = list(declared)
        self.codes = {each: code for code, each in enumerate(self.labels)}
        self._folded: dict[str, str] = {}
        self._by_value: dict[ByValue, tuple[int, dict[Hashable, list[int]]]] = {}
        for each in self.labels:
            self._twin(each)

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, new: Label) -> str | None:
        """Give a level the next code. Returns any earlier one that differs only in case or form."""
        self.labels.append(new)
        self.codes[new] = len(self.labels) - 1
        return self._twin(new)

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` levels."""
        for each in self.labels[count:]:
            self.codes.pop(each, None)
            if isinstance(each, str) and self._folded.get(_fold(each)) == each:
                del self._folded[_fold(each)]
            self._by_value = {}
        del self.labels[count:]

    def encode(
        self, labels: Sequence[Label], by_value: ByValue, learn: bool
    ) -> tuple[Ints, list[tuple[str, Label]]]:
        """Each label's code, and any new levels paired with old ones that differ only in case.

        Unless they are learned, unseen labels get codes of their own past the known ones.
        """
        found = np.fromiter(map(self.codes.get, labels, itertools.repeat(-1)), int, len(labels))
        unused_codes = itertools.count(len(self))
        twins = []
        loosely = any(by_value)
        for place in np.flatnonzero(found < 0).tolist():
            each = labels[place]
            if loosely and (same := self._same_value(each, by_value)):
                self._refuse_several(place, same)
                found[place] = same[0]
                continue
            found[place] = next(unused_codes)
            if learn and (twin := self.add(each)) is not None:
                twins.append((twin, each))
        if loosely:
            self._refuse_two_spellings(labels, found, len(by_value) > 1)
        return found, twins

    def refuse_ambiguous(self, labels: Sequence[Label], by_value: ByValue) -> None:
        """For labels that were joined from numbers, whose spelling is therefore no guide."""
        for place, each in enumerate(labels):
            self._refuse_several(place, self._same_value(each, by_value))

    def code(self, value: Label) -> int | None:
        """The code of a level that the user names, whether as text or as a number."""
        wanted = label(value)
        if wanted in self.codes:
            return self.codes[wanted]
        same = self._same_value(wanted, (True,))
        if len(same) != 1 or (isinstance(wanted, str) and isinstance(self.labels[same[0]], str)):
            return None
        return same[0]

    def names(self, count: int) -> list[Label]:
        """The first `count` labels. If any is text then all are, as in a file read whole."""
        labels = self.labels[:count]
        kinds = set(map(type, labels))
        return [str(each) for each in labels] if str in kinds and len(kinds) > 1 else labels

    def declare(self, order: Sequence[Label]) -> None:
        """Take the order of a categorical dtype, unless it is merely sorted."""
        if not self.has_declared(order):
            self.declared = list(dict.fromkeys([*self.declared, *order]))

    def has_declared(self, order: Sequence[Label]) -> bool:
        """Whether to `declare` it would change nothing."""
        order = list(order)
        if order == self.declared or set(order) <= set(self.declared):
            return True
        if set(map(type, order)) == {str}:
            return order == sorted(order)
        return order == sorted(order, key=lambda each: (isinstance(each, str), each))

    def order(self, count: int, reference: Label | None = None) -> list[int]:
        """The first `count` codes as a summary lists them, with the reference level first."""
        codes = (self.codes[e] if e in self.codes else self.code(e) for e in self.declared)
        rank = dict(zip(codes, itertools.count()))
        if reference is not None:
            rank[self.code(reference)] = -1
        names = self.names(count)
        last = len(self.declared)
        return sorted(range(count), key=lambda code: (rank.get(code, last), names[code]))

    def _twin(self, each: Label) -> str | None:
        if not isinstance(each, str):
            return None
        first = self._folded.setdefault(_fold(each), each)
        return None if first == each else first

    def _same_value(self, each: Label, by_value: ByValue) -> list[int]:
        """The codes of the levels with this label's value. The index is built when it is needed."""
        n_indexed, index = self._by_value.pop(by_value, (0, {}))
        for code in range(n_indexed, len(self)):
            index.setdefault(_value(self.labels[code], by_value), []).append(code)
        self._by_value[by_value] = len(self), index
        return index.get(_value(each, by_value), [])

    def _refuse_several(self, place: int, codes: list[int]) -> None:
        if len(codes) > 1:
            raise AmbiguousLevel(place, self.labels[codes[0]], self.labels[codes[1]])

    def _refuse_two_spellings(self, labels: Sequence[Label], found: Ints, joined: bool) -> None:
        """A `joined` label, as of `a:b`, is text even where its parts came as numbers."""
        spellings: dict[int, Label] = {}
        for place, (each, code) in enumerate(zip(labels, found.tolist(), strict=True)):
            if isinstance(each, str) and code < len(self):
                known = self.labels[code]
                first = known if isinstance(known, str) and not joined else each
                if spellings.setdefault(code, first) != each:
                    raise AmbiguousLevel(place, spellings[code], each)


def warn_of_twins(column: str, twins: Sequence[tuple[str, Label]]) -> None:
    if twins:
        pairs = ", ".join(f"{old!r} and {new!r}" for old, new in twins[:_TWINS_SHOWN])
        warn(
            f"Column {column!r} has levels that differ only in case or form, and are kept apart: "
            f"{pairs}. If they are one, spell them alike."
        )


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def _value(each: Label, by_value: ByValue) -> Hashable:
    if len(by_value) == 1:
        return parsed(each)
    parts = str(each).split(":")
    if len(parts) != len(by_value):
        return each
    return tuple(parsed(part) if flag else part for part, flag in zip(parts, by_value, strict=True))
