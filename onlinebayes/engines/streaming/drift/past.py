"""The rows up to the last freezing.

Rows are frozen a fixed number at a time, by a fit that starts from the freezing before. So the past
depends on the sequence of rows alone, and never on how they were cut into batches.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.layout import MAX_LEVELS, Layout
from onlinebayes.engines.streaming.drift.fit import DriftFit, Estimate, fit, freeze
from onlinebayes.engines.streaming.drift.spreads import Spreads
from onlinebayes.engines.streaming.drift.sweep import TIME
from onlinebayes.engines.streaming.drift.window import Sums, Window
from onlinebayes.engines.streaming.gaussian import Indefinite
from onlinebayes.engines.streaming.rows import Spec
from onlinebayes.errors import DataError, warn
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.levels import Levels, shape
from onlinebayes.records import saved

MOST_LINKED_LEVELS = 1000
MOST_CELLS = 10_000_000
ROUGH, FINE = 0.3, 0.02
"""The slack of a fit that forecasts use, and of one that is reported."""

_FEW = 8
_LEAST_LAG = 1024
_ROWS_A_LEVEL = 8
_MOST_LAG_CELLS = 2**21


@saved("drift_past")
@dataclass(frozen=True, eq=False)
class Past:
    """`levels` and `sums` are the frozen rows', as of the time `now`. The latest `rows` stay live.

    `layout` and `estimate` have seen both. `top` is the largest log(y + 1) less its offset.
    """

    layout: Layout
    levels: Levels | None
    sums: Sums | None
    rows: Floats
    estimate: Estimate | None = None
    now: float = -math.inf
    top: float = -math.inf

    @staticmethod
    def start(spec: Spec) -> "Past":
        layout = Layout.start(spec.encoder)
        return Past(layout, None, None, np.empty((0, spec.encoder.width)))

    @property
    def stride(self) -> int:
        """The new rows that bring the next freezing. Half as many stay live after it."""
        if self.levels is None:
            return 2 * _LEAST_LAG
        more = min(_ROWS_A_LEVEL * max(self.levels.counts), _MOST_LAG_CELLS // self.layout.size)
        return 2 * (_LEAST_LAG + more)

    def meeting(self, spec: Spec, rows: Floats) -> "Past":
        """With these rows live too, in columns and levels that hold them."""
        layout = self.layout.grow(rows)
        slots, counts = groups(spec, layout, rows)
        if self.levels is None or self.sums is None:
            levels = Levels.untouched(slots, counts, layout.size)
            past = replace(self, layout=layout, levels=levels, sums=Sums.zero(layout.size))
        else:
            past = replace(self, levels=self.levels.grown(counts)).in_layout(layout)
        live, slot = np.concatenate([self.rows, rows]), spec.encoder.extra_slot("time")
        now = layout.n_seen - 1.0 if slot is None else float(layout.high[slot])
        assert past.sums is not None
        if spec.half_life is not None:
            past = replace(past, sums=past.sums.scaled(2 ** ((self.now - now) / spec.half_life)))
        peaks = np.log1p(spec.response(rows)) - layout.offset(rows)
        return replace(past, rows=in_order(spec, live), now=now, top=peaks.max(initial=self.top))

    def in_layout(self, layout: Layout) -> "Past":
        if self.levels is None or self.sums is None or layout.same_columns(self.layout):
            return replace(self, layout=layout)
        back, estimate = self.layout.transfer(layout), self.estimate
        return replace(
            self,
            layout=layout,
            levels=self.levels.about(np.zeros(len(back)), back),
            sums=self.sums.transferred(back),
            estimate=estimate and estimate.carried(layout, self.layout),
        )

    def window(self, spec: Spec, count: int) -> Window:
        """Of the first so many live rows."""
        assert self.levels is not None and self.sums is not None
        rows, slot = self.rows[:count], spec.encoder.extra_slot("time")
        first = float(self.layout.n_seen - len(self.rows))
        times = first + np.arange(len(rows)) if slot is None else rows[:, slot]
        return Window(spec, self.layout, self.levels, self.sums, rows, times, self.now)

    def fit(self, spec: Spec, guess: Estimate | None, slack: float) -> DriftFit:
        self._warn_of_far_times(spec)
        window = self.window(spec, len(self.rows))
        spreads = Spreads(spec, window.levels, self._steps(spec, window))
        try:
            found = fit(window, spreads, guess, slack)
            return found if found.converged or guess is None else fit(window, spreads, None, slack)
        except Indefinite:
            raise DataError(
                "These rows cannot be fitted with drift(). Look for values, offsets or times of "
                "wildly different sizes."
            ) from None

    def _steps(self, spec: Spec, window: Window) -> Floats:
        """Each term's usual time from one row of a level to its next."""
        counts, slot = np.array(window.levels.counts, float), spec.encoder.extra_slot("time")
        if slot is None:
            return counts
        times, trim = window.given[TIME], len(window.rows) // 10
        gaps, bulk = np.diff(times), times[trim : len(times) - trim]
        least = gaps[gaps > 0].min() if gaps.any() else 1.0
        return np.maximum(counts * np.ptp(bulk) / len(bulk), least)

    def _warn_of_far_times(self, spec: Spec) -> None:
        if (slot := spec.encoder.extra_slot("time")) is None or len(self.rows) < 100:
            return
        usual = self.rows[-1 - _FEW, slot]
        if self.now - usual > 10 * (usual - self.layout.low[slot]) > 0:
            warn(
                f"Column {spec.encoder.slots[slot].name!r} has a time far beyond all the others. "
                "The drifts now stand there, and every earlier row counts as late. If it is a "
                "mistake, go back to a model saved before it."
            )

    def frozen(self, spec: Spec, found: DriftFit) -> "Past":
        """With only the latest rows live."""
        count = len(self.rows) - self.stride // 2
        if count <= 0:
            return replace(self, estimate=found.estimate)
        levels, sums = freeze(self.window(spec, count), found)
        rows = self.rows[count:].copy()
        return replace(self, levels=levels, sums=sums, rows=rows, estimate=found.estimate)


def in_order(spec: Spec, rows: Floats) -> Floats:
    slot = spec.encoder.extra_slot("time")
    if slot is None or (np.diff(rows[:, slot]) >= 0).all():
        return rows
    return rows[np.argsort(rows[:, slot], kind="stable")]


def groups(spec: Spec, layout: Layout, rows: Floats) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each term's `by` slot and its number of levels after these rows, if that is not too many."""
    for slot in (each.factor for each in layout.groupings):
        if rows[:, slot].max(initial=0) >= MAX_LEVELS:
            name = layout.factor_names[slot]
            raise DataError(
                f"Beside drift(), (1 | {name}) may have {MAX_LEVELS:,} groups. Leave it out: "
                f"drift(by={name}) gives each group a level of its own."
            )
    terms = spec.encoder.formulas[0].drifts
    slots = tuple(-1 if term.by is None else spec.encoder.slot(term.by) for term in terms)
    counts = tuple(
        1 if slot < 0 else max(layout.counts[slot], int(rows[:, slot].max(initial=0)) + 1)
        for slot in slots
    )
    (blocks, size), widest = shape(slots, counts), terms[counts.index(max(counts))].name
    if size > MOST_LINKED_LEVELS:
        raise DataError(
            f"The drift terms have {size:,} levels, {max(counts):,} of them in {widest}. They may "
            f"have {MOST_LINKED_LEVELS:,}, or many more if all of them have the same by=."
        )
    if blocks * size * (layout.size + size + 1) > MOST_CELLS:
        most = MOST_CELLS // (size * (layout.size + size + 1))
        raise DataError(
            f"{widest} has {blocks:,} groups, and beside the other terms it may have {most:,}. "
            "Use fewer terms or knots, or keep one model for each part of the groups."
        )
    return slots, counts
