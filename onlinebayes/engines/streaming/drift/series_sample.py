"""The frozen rows of some of a panel's series, from which the series' own sds are reported.

A few weeks of rows cannot tell a slow part from a fast one, or from a series' own level. Frozen
rows keep the split of their time, for all series alike, so more series do not average its error
away. Forecasts hardly feel that error, but it is many times the sds' own. A sample is fitted whole.
"""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.parts import parts_of
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_FEW_SERIES = 32  # the first freezing of so few has seen 160 times or more
_MOST_ROWS = 2**16  # so that their fit takes about a second
_MOST_CELLS = 2**22  # their design is dense
_KEPT = 0.8  # of those limits after a thinning, so that few freezings need one
_LEAST_SERIES = 50  # a longer history is cut instead
_GOLDEN = (5**0.5 - 1) / 2


@saved("drift_series_sample")
@dataclass(frozen=True, eq=False)
class SeriesSample:
    """The `rows`, in time order, of the groups in the `slot` whose tickets are under `share`."""

    slot: int
    share: float
    rows: Floats

    @staticmethod
    def start(spec: Spec, levels: Levels) -> "SeriesSample | None":
        """Of the slow part with the most groups, if they are many and their rows have times."""
        parts = zip(parts_of(spec.encoder.formulas[0]), levels.counts, levels.slots, strict=True)
        slow = [(count, slot) for part, count, slot in parts if part.kind == "slow"]
        count, slot = max(slow, default=(0, -1))
        if count <= _FEW_SERIES or spec.encoder.extra_slot("time") is None:
            return None
        return SeriesSample(slot, 1.0, np.empty((0, spec.encoder.width)))

    def with_rows(self, rows: Floats, n_columns: int) -> "SeriesSample":
        rows = np.concatenate([self.rows, rows[self._tickets(rows) < self.share]])
        most = min(_MOST_ROWS, _MOST_CELLS // n_columns)
        if len(rows) <= most:
            return replace(self, rows=rows)
        n_kept = int(_KEPT * most)
        tickets = self._tickets(rows)
        distinct, sizes = np.unique(tickets, return_counts=True)
        n_series = max(int(np.searchsorted(sizes.cumsum(), n_kept, "right")), _LEAST_SERIES)
        share = float(distinct[n_series]) if n_series < len(distinct) else self.share
        return SeriesSample(self.slot, share, rows[tickets < share][-n_kept:].copy())

    def _tickets(self, rows: Floats) -> Floats:
        """A number in [0, 1) for each row's group. Those of any run of codes are evenly spread."""
        turns = (rows[:, self.slot] + 1) * _GOLDEN
        return turns - np.floor(turns)

    def compact_rows(self) -> Floats:
        """With their groups numbered from zero."""
        rows = self.rows.copy()
        rows[:, self.slot] = np.unique(rows[:, self.slot], return_inverse=True)[1]
        return rows
