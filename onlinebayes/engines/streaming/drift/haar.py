"""The Haar variances of a panel's typical series, which are nearly all that its rows can show.

The first is that among its rows at one time. Then come those of the differences between the sums
over two adjacent stretches, for several lengths. The last is that of the whole sum. Each is over
the number of steps that it covers, so that white noise has the same variance in all.
"""

import numpy as np

from onlinebayes.engines.streaming.drift import sweep
from onlinebayes.engines.streaming.drift.scales import Yardsticks
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.drift.yardsticks import spans_of
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior import levels as columns

FINEST, WHOLE = 1, -1

_LENGTHS = 10  # of the stretches, evenly spaced on a log scale
_LEAST_DECAY = 1e-3  # over a whole series: a slower part is a walk, and rounding would spoil it
_MOST_DECAY = 30.0  # in one step, which leaves nothing


class HaarVariances:
    """For the series of the slow `part`. The rows give as much as `freedoms` independent draws of
    each. A unit of a row's own variance adds `of_noise` to them, and of a series' level `of_level`.
    """

    def __init__(self, window: Window, yardsticks: Yardsticks, part: int) -> None:
        self._step = yardsticks.short_steps[part]
        spans = 1 + spans_of(window, window.levels.slots[part]) / self._step
        self._span = span = max(spans @ spans / spans.sum(), 2.0)  # as the usual row sees it
        n_series = spans.sum() / span
        self._lengths = np.geomspace(1, span / 2, _LENGTHS)

        n_rows = window.given[sweep.WEIGHT].sum()
        shares = 1 / self._lengths
        of_stretches = n_series * (span - 1) * shares / shares.sum()
        self.freedoms = np.array(
            [max(n_rows - yardsticks.visits[part], 0), *of_stretches, n_series]
        )
        self.of_noise = np.full(len(self.freedoms), n_series * span / n_rows)
        self.of_level = np.zeros(len(self.freedoms))
        self.of_level[WHOLE] = span

    def of_motion(self, tables: Floats) -> Floats:
        """From the parts in each of the `tables`."""
        moves = tables[..., columns.RATE : columns.PACE + 1, None]
        rates, variances, starts, paces = np.moveaxis(moves, -2, 0)
        decays = np.clip(rates * self._step, _LEAST_DECAY / self._span, _MOST_DECAY)
        is_lasting = (rates == 0) | (paces == columns.SLOW)
        stationary = np.where(is_lasting, variances * self._step / (2 * decays), variances)
        lost = -np.expm1(-decays)

        def of_sum(length: Floats | float) -> Floats:
            return (length * (2 - lost) + 2 * (1 - lost) * np.expm1(-decays * length) / lost) / lost

        lengths, span = self._lengths, self._span
        stretches = stationary * (4 * of_sum(lengths) - of_sum(2 * lengths)) / (2 * lengths)
        of_start = (np.expm1(-decays * span) / lost) ** 2
        whole = (stationary * of_sum(span) + (starts - stationary) * of_start) / span
        return np.concatenate([np.zeros_like(whole), stretches, whole], axis=-1).sum(axis=-2)
