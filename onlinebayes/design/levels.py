"""The levels of a factor, coded in order of arrival."""

import unicodedata
from collections.abc import Sequence

from onlinebayes.design.columns import Label, label


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")


def _sort_key(each: Label) -> tuple[bool, Label]:
    return isinstance(each, str), each


class Levels:
    """Append-only, so that an old code keeps its meaning and a failed update can be undone."""

    def __init__(self, labels: Sequence[Label] = (), declared: Sequence[Label] = ()) -> None:
        self.labels = list(labels)
        self.declared = list(declared)
        self.codes = {each: code for code, each in enumerate(self.labels)}
        self._folded: dict[str, str] = {}
        for each in self.labels:
            self._twin(each)

    def __len__(self) -> int:
        return len(self.labels)

    def add(self, new: Label) -> str | None:
        """Give a level the next code. Returns any earlier one that differs only in case or form."""
        self.labels.append(new)
        self.codes[new] = len(self.labels) - 1
        return self._twin(new)

    def _twin(self, each: Label) -> str | None:
        if not isinstance(each, str):
            return None
        first = self._folded.setdefault(_fold(each), each)
        return None if first == each else first

    def truncate(self, count: int) -> None:
        for each in self.labels[count:]:
            self.codes.pop(each, None)
            if isinstance(each, str) and self._folded.get(_fold(each)) == each:
                del self._folded[_fold(each)]
        del self.labels[count:]

    def declare(self, order: Sequence[Label]) -> None:
        """Take the order of a categorical dtype, unless it is merely sorted."""
        if list(order) != sorted(order, key=_sort_key):
            self.declared = list(dict.fromkeys([*self.declared, *order]))

    def order(self, count: int, reference: Label | None = None) -> list[int]:
        """The first `count` codes as a summary lists them, with the reference level first."""
        rank: dict[Label, int] = {each: place for place, each in enumerate(self.declared)}
        if reference is not None:
            rank[label(reference)] = -1
        return sorted(
            range(count),
            key=lambda code: (rank.get(self.labels[code], len(rank)), _sort_key(self.labels[code])),
        )
