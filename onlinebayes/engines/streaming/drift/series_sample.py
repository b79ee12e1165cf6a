"""The frozen rows of some of a panel's series, from which the series' own sds are reported.

A few weeks of rows cannot tell a slow part from a fast one, or from a series' own level. Frozen
rows keep the split of their time, for all series alike, so more series do not average its error
away. Forecasts hardly feel that error, but it is many times the sds' own. A sample is fitted whole.
"""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.parts import parts_of
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import GOLDEN
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

_FEW_SERIES = 32  # the first freezing of so few has seen 160 times or more
_MOST_ROWS = 2**16  # so that their fit takes about a second
_MOST_CELLS = 2**22  # their design is dense
_KEPT = 0.8  # of those limits after a thinning, so that few freezings need one
_LEAST_SERIES = 50  # a longer history is cut instead


def series_part(spec: Spec, levels: Levels) -> int | None:
    """The slow part with the most groups, if they are many."""
    parts = parts_of(spec.encoder.formulas[0])
    slow = [(levels.counts[j], j) for j, part in enumerate(parts) if part.kind == "slow"]
    count, part = max(slow, default=(0, 0))
    return part if count > _FEW_SERIES else None


@saved("drift_series_sample")
@dataclass(frozen=True, eq=False)
class SeriesSample:
    """The `rows`, in time order, of the groups in the `slot` whose tickets are under `share`.

    With no time column, their `positions` in the stream are their times.
    """

    slot: int
    share: float
    rows: Floats
    positions: Floats

    @staticmethod
    def start(spec: Spec, levels: Levels) -> "SeriesSample | None":
        if (part := series_part(spec, levels)) is None:
            return None
        return SeriesSample(levels.slots[part], 1.0, np.empty((0, spec.encoder.width)), np.empty(0))

    def with_rows(self, rows: Floats, first: int, n_columns: int) -> "SeriesSample":
        """`first` is the position of the first of them."""
        chosen = np.flatnonzero(self._tickets(rows) < self.share)
        rows = np.concatenate([self.rows, rows[chosen]])
        positions = np.concatenate([self.positions, first + chosen.astype(float)])
        most = min(_MOST_ROWS, _MOST_CELLS // n_columns)
        if len(rows) <= most:
            return replace(self, rows=rows, positions=positions)
        n_kept = int(_KEPT * most)
        tickets = self._tickets(rows)
        distinct, sizes = np.unique(tickets, return_counts=True)
        n_series = max(int(np.searchsorted(sizes.cumsum(), n_kept, "right")), _LEAST_SERIES)
        share = float(distinct[n_series]) if n_series < len(distinct) else self.share
        kept = np.flatnonzero(tickets < share)[-n_kept:]
        return SeriesSample(self.slot, share, rows[kept], positions[kept])

    def renumbered(self, renumbering: Renumbering) -> "SeriesSample":
        rows, survives = renumbering.rows(self.rows)
        return replace(self, rows=rows, positions=self.positions[survives])

    def _tickets(self, rows: Floats) -> Floats:
        """A number in [0, 1) for each row's group. Those of any run of codes are evenly spread."""
        turns = (rows[:, self.slot] + 1) * GOLDEN
        return turns - np.floor(turns)

    def compact_rows(self) -> Floats:
        """With their groups numbered from zero."""
        rows = self.rows.copy()
        rows[:, self.slot] = np.unique(rows[:, self.slot], return_inverse=True)[1]
        return rows
