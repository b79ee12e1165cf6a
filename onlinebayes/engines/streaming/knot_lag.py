"""Knots move only at a refit, so rows that outrun them must bring one.

Until then such rows are fitted by a straight run, or by one cubic across a gap. That can be far
worse than the fit with knots, and yet leave residuals too small to raise the alarm.
"""

from dataclasses import replace

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.design.placement import OUTLIERS_TO_MOVE
from onlinebayes.engines.screening import fence as fences
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.numerics.arrays import Floats

_OVERHANG = 1  # end interval: so far past its knots, a curve's straight run still serves

# A refit waits for a share of the rows seen, so that a stream of such rows is still cheap.
_WAITING_SHARE = 1 / 32
_LONGEST_WAIT = 256
_WAITS_A_LOOK = 2  # gaps are looked into so seldom, as a look costs far more than a row


class KnotLag:
    """Watches the knots of one refit's layout.

    `fence` is the `outer` one, drawn in to the knots. No fence can leave out a gap between them.
    Where refits are dear, as beside `drift()`, each waits for at least `least_wait` rows.
    """

    def __init__(self, layout: Layout, outer: Floats, least_wait: int) -> None:
        self.layout = layout
        self.outer = outer
        self.curves = [curve for curve in layout.curves if not curve.fixed]
        self.has_gaps = not all(curve.shares.all() for curve in self.curves)
        self.wait = min(max(int(_WAITING_SHARE * layout.n_seen), OUTLIERS_TO_MOVE), _LONGEST_WAIT)
        self.wait = max(self.wait, least_wait)
        self.fence = outer.copy()
        lows = fences.lows(self.fence)
        highs = fences.highs(self.fence)
        for curve in self.curves:
            knots = curve.spline.knots
            low = knots[0] - _OVERHANG * (knots[1] - knots[0])
            high = knots[-1] + _OVERHANG * (knots[-1] - knots[-2])
            lows[curve.slot] = max(lows[curve.slot], low)
            highs[curve.slot] = min(highs[curve.slot], high)

    def calls_for_refit(self, buffer: Buffer, rows: Floats) -> bool:
        """Whether these rows pass the outer fence; or, with those held, would move knots."""
        if fences.encloses(self.fence, rows, 0.0):
            if not self.has_gaps or len(buffer.held) + len(rows) <= self._room(buffer):
                return False
        elif not fences.encloses(self.outer, rows, 0.0):
            return True
        unfitted = buffer.held[buffer.progress.n_fitted :]
        if len(unfitted) + len(rows) < self.wait:
            return False
        for curve in self.curves:
            values = np.concatenate([unfitted[:, curve.slot], rows[:, curve.slot]])
            if np.count_nonzero(curve.is_outlier(values)) >= OUTLIERS_TO_MOVE:
                return True
        return False

    def until_next_look(self, buffer: Buffer) -> Buffer:
        """For single rows. If there are gaps it has less room, so that they are looked into."""
        return replace(buffer, rows=buffer.rows[: self._room(buffer)]) if self.has_gaps else buffer

    def _room(self, buffer: Buffer) -> int:
        """The rows that the buffer may hold before the next look into the gaps."""
        period = _WAITS_A_LOOK * self.wait
        return (len(buffer.held) // period + 1) * period - 1
