"""Outages and floods are kept from a model of ordinary counts, which they would make vaguer."""

from collections import deque
from typing import Any

from onlinebayes.adapters.river.cusum import Cusum

Row = tuple[dict[Any, Any], float, float | None]

# An incident begins with three or more rows that are far out, and lasts while rows lean that way.
_ONSET = {"allowance": 2.5, "largest_step": 1.5, "threshold": 4.0}
_COURSE = {"allowance": 1.0, "largest_step": 1.5, "threshold": 4.0}

# A change that shows only by day is many short incidents. So it is accepted too once so many times
# the patience have been withheld, among so many times the patience of rows.
_IN_ALL = 2
_MEMORY = 8

_LEAST_HISTORY = 2  # times the rows withheld: a young model is more likely wrong than its rows


class Incidents:
    """Says which rows to learn. Those that may begin an incident wait until that is known."""

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self._onsets = [Cusum(sign, **_ONSET, alarmed=False) for sign in (-1, 1)]
        self._course: Cusum | None = None
        self._accepted = False  # whether the present incident has become the new normal
        self._doubtful: list[Row] = []
        self._withheld: deque[tuple[int, Row]] = deque()
        self._n_rows = 0
        self._began = 0

    @property
    def length(self) -> int:
        """The rows since the present incident began, or zero."""
        return 0 if self._course is None else self._n_rows - self._began + 1

    def rows_to_learn(self, row: Row, score: float) -> list[Row]:
        """Given the next row, and its normal score under the forecast."""
        self._n_rows += 1
        self._follow(score)
        self._doubtful.append(row)
        if self._course is None and any(each.total for each in self._onsets):
            return []
        rows, self._doubtful = self._doubtful, []
        if self._course is None or self._accepted:
            return rows
        self._withheld.extend((self._n_rows, each) for each in rows)
        while self._withheld[0][0] < self._n_rows - _MEMORY * self.patience:
            self._withheld.popleft()
        patience = min(self.patience, self._n_rows // (1 + _LEAST_HISTORY))
        rows = [each for place, each in self._withheld if place >= self._began]
        if len(self._withheld) > _IN_ALL * patience:
            rows = [each for _, each in self._withheld]
        elif len(rows) <= patience:
            return []
        self._withheld.clear()
        self._accepted = True
        return rows

    def _follow(self, score: float) -> None:
        if self._course is not None:
            self._course.add(score)
            if not self._course.alarmed:
                self._course = None
                self._accepted = False
            return
        for onset in self._onsets:
            if onset.add(score):
                self._course = Cusum(onset.sign, **_COURSE, alarmed=True)
                self._course.total = self._course.threshold
                self._began = self._n_rows
                onset.total = 0.0
                onset.alarmed = False
