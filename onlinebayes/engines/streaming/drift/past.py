"""The rows up to the last freezing.

Rows are frozen a fixed number at a time, by a fit that starts from the freezing before. So the past
depends on the sequence of rows alone, and never on how they were cut into batches.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from onlinebayes.design.layout import Layout
from onlinebayes.engines.streaming.drift import few_events, runs, stacks
from onlinebayes.engines.streaming.drift.design_effect import design_effect
from onlinebayes.engines.streaming.drift.fit import FINE, ROUGH, DriftFit, Estimate, fit
from onlinebayes.engines.streaming.drift.freezing import freeze
from onlinebayes.engines.streaming.drift.limits import count_levels
from onlinebayes.engines.streaming.drift.other_parts import OtherSums, grown
from onlinebayes.engines.streaming.drift.scales import Scales
from onlinebayes.engines.streaming.drift.series_sample import SeriesSample
from onlinebayes.engines.streaming.drift.sums import DriftSums
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.engines.streaming.drift.yardsticks import yardsticks_of
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.posterior.levels import Levels
from onlinebayes.records import saved

DEAD_HALF_LIVES = 12
"""Since a group's last row: a thousand such rows weigh less than one."""

# The rows that stay live: enough to learn the scales, and more for each level of the largest `by`.
_LEAST_LAG = 1024
_ROWS_A_LEVEL = 24
_ROWS_A_LEVEL_IN_VERSION_1 = 8
_MOST_LAG = 180_000  # so that a refit takes a second or two
_MOST_LAG_CELLS = 2**21  # those rows' design is dense
_DOUBTFUL_LAG = 8192  # as many as a model with no drift keeps
_FELT_HALF_LIVES = 5  # older rows have 3% of the weight

# Once a wide panel's scales are known, short strides keep every update quick.
_YOUNG_STRIDES = 4
_LEAST_SHORT_STRIDE = 2**16
_ROWS_A_LEVEL_IN_A_SHORT_STRIDE = 2

# With so many rows live and some frozen, a rough fit leaves it to the next to follow up a step in
# the scales, unless that is over so many sds. Only a change in the series makes it so.
_MANY_ROWS = 2**13
_LEEWAY = 2.0


@saved("drift_past")
@dataclass(frozen=True, eq=False)
class Past:
    """`levels` and `sums` are the frozen rows', as of the time `now`. The latest `rows` stay live.

    `layout` and `estimate` have seen both. `top` is the largest log(y + 1) less its offset.
    The live rows come in runs that have the same groups in the `shared` slots.
    """

    layout: Layout
    levels: Levels | None
    sums: DriftSums | None
    rows: Floats
    estimate: Estimate | None = None
    now: float = -math.inf
    top: float = -math.inf
    shared: tuple[int, ...] = ()
    unfrozen: "Past | None" = None  # before the last freezing, less `rows`: see `retraction.py`
    sample: SeriesSample | None = None

    @staticmethod
    def start(spec: Spec) -> "Past":
        layout = Layout.start(spec.encoder)
        return Past(layout, None, None, np.empty((0, spec.encoder.width)))

    def stride(self, spec: Spec) -> int:
        """The new rows that bring the next freezing."""
        return self._stride_and_lag(spec)[0]

    def _stride_and_lag(self, spec: Spec) -> tuple[int, int]:
        """The lag is the rows that stay live after a freezing."""
        if self.levels is None:
            return 2 * _LEAST_LAG, _LEAST_LAG
        is_old = spec.encoder.formulas[0].drifts[0].version_1
        each = _ROWS_A_LEVEL_IN_VERSION_1 if is_old else _ROWS_A_LEVEL
        widest = max(self.levels.counts)
        lag = min(each * widest, _MOST_LAG_CELLS // self.layout.size, _MOST_LAG)
        if spec.half_life is not None and not is_old:  # or short-lived groups would never die
            lag = min(lag, self._n_within(spec, DEAD_HALF_LIVES))
        lag += _LEAST_LAG
        lag = max(lag, self._lag_for_others(spec, self.estimate))
        short = max(_LEAST_SHORT_STRIDE, _ROWS_A_LEVEL_IN_A_SHORT_STRIDE * widest)
        if short < 2 * lag <= self.layout.n_seen / _YOUNG_STRIDES and not is_old:
            return short, _LEAST_LAG
        return 2 * lag, lag

    def _lag_for_others(self, spec: Spec, estimate: Estimate | None) -> int:
        """While a law's other parts may yet move far, more of the rows that count stay live."""
        if not (estimate and estimate.others and estimate.others.is_doubtful(self.rows)):
            return 0
        return min(self._n_within(spec, _FELT_HALF_LIVES), _DOUBTFUL_LAG)

    def _n_within(self, spec: Spec, half_lives: float) -> int:
        """The live rows that are younger than so many."""
        positions = np.arange(self.n_frozen, self.layout.n_seen)
        ages = self.now - spec.times(self.rows, positions)
        return int(np.count_nonzero(ages < half_lives * (spec.half_life or math.inf)))

    def _has_short_strides(self, spec: Spec) -> bool:
        stride, lag = self._stride_and_lag(spec)
        return stride > 2 * lag and len(self.rows) < self.layout.n_seen

    @property
    def is_large(self) -> bool:
        """Whether a fit is dear, and the scales are near enough for one step to do."""
        has_frozen = self.sums is not None and self.sums.scales is not None
        return has_frozen and len(self.rows) >= _MANY_ROWS

    def with_rows(self, spec: Spec, rows: Floats) -> "Past":
        """With these rows live too, in columns and levels that hold them."""
        layout = self.layout.grow(rows)
        slots, counts = count_levels(spec, layout, rows)
        if self.levels is None or self.sums is None:
            levels = Levels.untouched(slots, counts, layout.size)
            sums = DriftSums.zero(layout.size, OtherSums.zero(spec, rows, layout.size))
            past = replace(self, layout=layout, levels=levels, sums=sums)
        else:
            sums = self.sums
            if sums.others:
                sums = sums.in_other_layouts(grown(sums.others.layouts, rows))
            if sums.sensitivities:
                sums = replace(sums, sensitivities=sums.sensitivities.grown(self.levels, counts))
            past = replace(self, levels=self.levels.grown(counts), sums=sums).in_layout(layout)
        now = spec.latest_time(layout)
        assert past.sums is not None
        if spec.half_life is not None:
            past = replace(past, sums=past.sums.scaled(spec.decay(now, self.now)))
        assert past.levels is not None
        live, shared = _arranged(spec, np.concatenate([self.rows, rows]), past.levels)
        top = max(self.top, spec.top(layout, rows))
        return replace(past, rows=live, now=now, top=top, shared=shared)

    def in_layout(self, layout: Layout) -> "Past":
        if self.levels is None or self.sums is None or layout.same_columns(self.layout):
            return replace(self, layout=layout)
        back = self.layout.transfer(layout)
        return replace(
            self,
            layout=layout,
            levels=self.levels.about(np.zeros(len(back)), back),
            sums=self.sums.transferred(back),
            estimate=self.estimate and self.estimate.carried(layout, self.layout),
        )

    def extended(self, spec: Spec) -> "Past":
        """For formulas with more numeric columns."""
        if self.sums is None or self.estimate is None:
            return Past.start(spec)
        past = self
        if self.sums.others and self.estimate.others:
            layouts = self.sums.others.layouts.extended(spec.encoder, first=1)
            others = self.estimate.others.carried(layouts)
            sums = self.sums.in_other_layouts(layouts)
            past = replace(self, sums=sums, estimate=replace(self.estimate, others=others))
        assert past.sums is not None
        cells = past.sums.cells and past.sums.cells.widened(spec.encoder.width)
        past = replace(past, sums=replace(past.sums, cells=cells))
        more = (0, 0), (0, spec.encoder.width - self.rows.shape[1])
        past = past.in_layout(self.layout.extended(spec.encoder))
        sample = self.sample and replace(self.sample, rows=np.pad(self.sample.rows, more))
        return replace(past, rows=np.pad(self.rows, more), sample=sample)

    @property
    def n_frozen(self) -> int:
        return self.layout.n_seen - len(self.rows)

    def window(self, spec: Spec, count: int, positions: Floats | None = None) -> Window:
        """Of the first so many live rows, which by default follow the frozen ones with no gaps."""
        assert self.levels is not None and self.sums is not None
        rows = self.rows[:count]
        if positions is None:
            positions = float(self.n_frozen) + np.arange(len(rows))
        times = spec.times(rows, positions)
        frozen = spec, self.layout, self.levels, self.sums
        before = self.estimate.design_effect if self.estimate else None
        effect = design_effect(spec, self.rows, before)
        return Window(*frozen, rows, times, self.now, self.shared, effect)

    def fit(self, spec: Spec, guess: Estimate | None, tolerance: float) -> DriftFit:
        return self._fit(self.window(spec, len(self.rows)), guess, tolerance, {})

    def fit_to_use(self, spec: Spec, guess: Estimate | None, tolerance: float) -> DriftFit:
        """For forecasts and tables, and not for a freezing. Its evidence is that at the mode."""
        window = self.window(spec, len(self.rows))
        mode = self._fit(window, guess, tolerance, {})
        if not few_events.rare_parts(mode):
            return mode
        logs = few_events.mean_scales(window, mode)
        found = self._fit(window, mode.estimate, tolerance, dict(enumerate(logs[1:], 1)))
        return found._replace(scales=mode.scales, evidence=mode.evidence, scores=mode.scores)

    def _fit(
        self, window: Window, guess: Estimate | None, tolerance: float, held: dict[int, float]
    ) -> DriftFit:
        """The `held` log scales, by their places, are not learned."""
        spec = window.spec
        scales = Scales(spec, window.levels, yardsticks_of(window, self._has_short_strides(spec)))
        scales.hold(held)
        n_scored = None
        # After a short stride, too few rows are live to hold the scales over many steps.
        if self._has_short_strides(spec):
            # Sensitivities that had seen the rows which stay live would bias their next scores.
            n_scored = max(len(self.rows) - _LEAST_LAG, 0)
        leeway = _LEEWAY if self.is_large and tolerance >= ROUGH else tolerance
        try:
            found = fit(window, scales, guess, tolerance, leeway, n_scored)
            if found.converged or guess is None:
                return found
            return fit(window, scales, None, tolerance, tolerance, None)
        except Indefinite:
            raise DataError(
                "These rows cannot be fitted with drift(). Look for values, offsets or times of "
                "wildly different sizes."
            ) from None

    def frozen(self, spec: Spec, found: DriftFit) -> "Past":
        """With only the latest rows live."""
        stride, lag = self._stride_and_lag(spec)
        count = len(self.rows) - max(lag, self._lag_for_others(spec, found.estimate))
        if count <= 0:
            return replace(self, estimate=found.estimate)
        if stacks.has_stacks(spec, self.rows):  # half a stack would be frozen in the wrong place
            bounds = stacks.stack_bounds(spec, self.rows)
            count = int(bounds[bounds <= count][-1]) or count
        levels, sums = freeze(self.window(spec, count), found, stride)
        if self._has_short_strides(spec):  # then the scored rows are just those that are frozen
            sums = replace(sums, sensitivities=found.scores.sensitivities)
        sample = self.sample or SeriesSample.start(spec, levels)
        return replace(
            self,
            levels=levels,
            sums=sums,
            rows=self.rows[count:].copy(),
            estimate=found.estimate,
            sample=sample and sample.with_rows(self.rows[:count], self.n_frozen, self.layout.size),
        )

    def sample_fit(self, spec: Spec, whole: DriftFit) -> tuple[Window, DriftFit] | None:
        """Of the sample's frozen and live rows. Its series' own scales start from the prior, as
        those of the `whole` may have stuck. The others are taken from there."""
        if self.sample is None or not len(self.sample.rows):
            return None
        sample = self.sample.with_rows(self.rows, self.n_frozen, self.layout.size)
        held = {
            place: whole.estimate.logs[place]
            for place, each in enumerate(whole.scales.drifts, 1)
            if whole.levels.slots[each.part] != self.sample.slot
        }
        past = replace(Past.start(spec).with_rows(spec, sample.compact_rows()), now=self.now)
        window = past.window(spec, len(past.rows), sample.positions)
        return window, past._fit(window, None, FINE, held)


def _arranged(spec: Spec, rows: Floats, levels: Levels) -> tuple[Floats, tuple[int, ...]]:
    """The rows in the filter's order, and the slots that their runs share."""
    clock = spec.encoder.extra_slot("time")
    if clock is None:
        return rows, ()
    rows = in_order(spec, rows)
    is_old = spec.encoder.formulas[0].drifts[0].version_1
    shared = () if is_old else runs.shared_slots(rows, clock, levels)
    order = stacks.in_stacks(spec, rows, clock) if stacks.has_stacks(spec, rows) else None
    if shared or len(levels.tiers) > 1 or order is not None:
        rows = rows.take(runs.in_runs(rows, clock, shared, order), axis=0)
    return rows, shared


def in_order(spec: Spec, rows: Floats) -> Floats:
    slot = spec.encoder.extra_slot("time")
    if slot is None or (np.diff(rows[:, slot]) >= 0).all():
        return rows
    return rows[np.argsort(rows[:, slot], kind="stable")]
