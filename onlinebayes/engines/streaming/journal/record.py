"""What a journal holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.checks import check_rows
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.journal.zeros import Zeros
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect
from onlinebayes.records import saved


@saved("journal")
class Journal(NamedTuple):
    """Each row of the stream's memory is among `rows` or `outliers`, or in another memory here.

    `rows` are the latest, in order. Each of the `runs` has rows on one level, summed about their
    own fit. `far` has those that lie far from every run, and for which `outliers` had no room.
    A law with a part for zeros also keeps the `zeros` of those memories, while it has room.
    """

    rows: Floats
    outliers: Floats
    runs: tuple[Any, ...] = ()
    far: Any = None
    zeros: Zeros | None = None

    @staticmethod
    def of(rows: Floats, *runs: Any) -> "Journal":
        return Journal(rows, rows[:0], runs, None, None if runs else Zeros(rows[:0], rows[:0]))

    @property
    def held(self) -> Floats:
        return np.concatenate([self.outliers, self.rows])

    @property
    def n_cells(self) -> int:
        return self.rows.size + self.outliers.size + (self.zeros.n_cells if self.zeros else 0)

    @property
    def memories(self) -> tuple[Any, ...]:
        return self.runs if self.far is None else (*self.runs, self.far)

    def followed_by(self, rows: Floats) -> "Journal":
        return self._replace(rows=np.concatenate([self.rows, rows]))

    def with_rows(self, change: Callable[[Floats], Floats]) -> "Journal":
        zeros = self.zeros and self.zeros.with_rows(change)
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
            check_rows(np.concatenate([self.zeros.rows, self.zeros.sample]), encoder, layout)
            expect(0 < self.zeros.share <= 1, "journal")
        for each in self.memories:
            expect(type(each) is type(memory) and each.posterior is not None, "journal")
            check_memory(each)
