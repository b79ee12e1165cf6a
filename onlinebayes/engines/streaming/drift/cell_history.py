"""What the cells of frozen rows said of the shared levels; see `runs`.

The scales of a shared drift show only over many times, and the live rows may span less than one.
But a cell's rows amount to one normal observation of its shared levels. Those are kept for many
times, and each step of a fit filters them afresh.
"""

from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.renumbering import Renumbering
from onlinebayes.engines.streaming.drift import runs
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.records import saved

_MOST_TIMES = 256  # enough to tell a slow part from a fast one; older cells leave a quadratic

VALUE, PRECISION = -2, -1
"""The last columns of a cell's *site*, after its design row. It observes the shared levels plus
that row times theta. The row and the value are held times the precision, so that sites add."""


@saved("drift_cell_history")
@dataclass(frozen=True, eq=False)
class CellHistory:
    """In time order. `rows` are coded rows with only what the `shared` slots' parts read."""

    shared: tuple[int, ...]
    rows: Floats
    sites: Floats

    def with_runs(self, encoder: Encoder, rows: Floats, sites: Floats) -> "CellHistory":
        """With some more runs, each given by one of its rows and its site."""
        clock = encoder.extra_slot("time")
        assert clock is not None
        rows = np.concatenate([self.rows, rows])
        order: Ints = np.argsort(rows[:, clock], kind="stable")
        rows = rows[order]
        sites = np.concatenate([self.sites, sites])[order]
        cells = runs.cells_of(rows, clock, self.shared)
        summed = np.column_stack([np.bincount(cells, column) for column in sites.T])

        pooled = np.zeros((len(summed), rows.shape[1]))
        weights = np.abs(sites[:, PRECISION]) + 1e-300
        for slot in runs.read_slots(encoder, self.shared):
            if slot == clock or slot in self.shared:
                pooled[cells, slot] = rows[:, slot]
            else:  # a slope
                means = np.bincount(cells, weights * rows[:, slot]) / np.bincount(cells, weights)
                pooled[:, slot] = means
        order = runs.in_runs(pooled, clock, self.shared)
        order = order[summed[order, PRECISION] > 0]  # extra zeros can leave a cell no curvature
        return replace(self, rows=pooled[order], sites=summed[order])

    def split(self, encoder: Encoder, most: int) -> tuple["CellHistory | None", "CellHistory"]:
        """The cells to let go, and the latest. Past `most` cells, half as many are kept."""
        n_times = len(np.unique(self.rows[:, encoder.extra_slot("time")]))
        most = min(most, len(self.rows) * _MOST_TIMES // max(n_times, 1))
        if len(self.rows) <= most:
            return None, self
        rows = np.split(self.rows, [-(most // 2)])
        sites = np.split(self.sites, [-(most // 2)])
        older = CellHistory(self.shared, rows[0], sites[0])
        return older, CellHistory(self.shared, rows[1].copy(), sites[1].copy())

    def transferred(self, move: Floats) -> "CellHistory":
        """In new columns, where old coefficients are `move @ new`."""
        return replace(self, sites=np.hstack([self.sites[:, :VALUE] @ move, self.sites[:, VALUE:]]))

    def widened(self, width: int) -> "CellHistory":
        return replace(self, rows=np.pad(self.rows, ((0, 0), (0, width - self.rows.shape[1]))))

    def renumbered(self, renumbering: Renumbering) -> "CellHistory":
        kept = {slot: renumbering.kept[slot] for slot in self.shared if slot >= 0}
        rows, survives = Renumbering(kept).rows(self.rows)
        return replace(self, rows=rows, sites=self.sites[survives])
