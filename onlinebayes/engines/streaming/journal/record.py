"""What a journal holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.checks import check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect
from onlinebayes.records import saved


@saved("journal")
class Journal(NamedTuple):
    """Each row of the stream's memory is among `rows` or `outliers`, or in another memory here.

    `rows` are the latest, in order. Each of the `runs` has rows on one level, summed about their
    own fit. `far` has those that lie far from every run, and for which `outliers` had no room.
    A law with a part for zeros also keeps all the `zeros` of those memories, while it has room.
    """

    rows: Floats
    outliers: Floats
    runs: tuple[Any, ...] = ()
    far: Any = None
    zeros: Floats | None = None

    @staticmethod
    def of(rows: Floats, *runs: Any) -> "Journal":
        return Journal(rows, rows[:0], runs, None, None if runs else rows[:0])

    @property
    def held(self) -> Floats:
        return np.concatenate([self.outliers, self.rows])

    @property
    def n_cells(self) -> int:
        return sum(each.size for each in (self.rows, self.outliers, self.zeros) if each is not None)

    @property
    def memories(self) -> tuple[Any, ...]:
        return self.runs if self.far is None else (*self.runs, self.far)

    def followed_by(self, rows: Floats) -> "Journal":
        return self._replace(rows=np.concatenate([self.rows, rows]))

    def with_rows(self, change: Callable[[Floats], Floats]) -> "Journal":
        zeros = None if self.zeros is None else change(self.zeros)
        return self._replace(rows=change(self.rows), outliers=change(self.outliers), zeros=zeros)

    def with_memories(self, change: Callable[[Any], Any]) -> "Journal":
        """One that becomes None is left out."""
        runs = tuple(filter(None, map(change, self.runs)))
        return self._replace(runs=runs, far=self.far and change(self.far))

    def check(
        self, memory: Any, layout: Layout, encoder: Encoder, check_memory: Callable[[Any], None]
    ) -> None:
        """Of a file, whose stream has this memory and layout."""
        check_rows(self.held, encoder, layout)
        if self.zeros is not None:
            check_rows(self.zeros, encoder, layout)
        for each in self.memories:
            expect(type(each) is type(memory) and each.posterior is not None, "journal")
            check_memory(each)
