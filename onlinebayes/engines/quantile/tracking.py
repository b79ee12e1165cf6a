"""`drift()`: a level, and a scale on the other terms, that follow the forecasts' misses.

A *tracker* steps up after a row above its forecast and down after one below, in the ratio that
balances at the quantile, and reverts towards no drift. A bank of them runs side by side, with
different rates and memories. Some move the level. Others scale the fit about an *anchor*: a low
value of the response, as when delays multiply, or its median, as when the spread changes. The
forecast averages the bank by the working likelihood of each tracker's recent forecasts.

Time is counted in *paces*: the usual time between rows, or one row. A step's *gain* follows a
Kalman filter's variance. It is the tracker's rate while a row comes at each pace, grows over a gap,
and shrinks over rows that come together.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite, expect_positive, expect_within
from onlinebayes.numerics.jit import kernel
from onlinebayes.posterior.quantile_drift import QuantileDrift
from onlinebayes.records import saved

_RATES = 0.003, 0.01, 0.03, 0.09, 0.27  # the sd of a step, in units of the residuals
_MEMORIES = 3.0, 30.0, 300.0, 3000.0  # paces in which a drift reverts by a factor of e
_KINDS = (1, 0, 0), (0, 1, 0), (0, 0, 1)  # what moves: the level, or a scale about either anchor
_ANCHORS = 0.05, 0.5  # quantiles of the response
_INFORMATION = 0.5  # of a row, in these units: from 0.3 to 0.6 for normal errors
_MOST_GAIN = 1.0  # a sign says too little to move further, however long the gap
_DISCOUNT = 1.0 - 1.0 / 5000  # of the trackers' losses at each row, so that the best may change
_LEAST_GROWTH = 0.1  # a scale's steps shrink with it, but no further, so that it can recover
_GRID = 2.0**-20  # of a unit: inputs are rounded to it, so that batch cuts change no bit
_STRETCHES = 15  # of the times: the pace is their median one's, so that outages do not count

# The lines of `moves`, after the level and the two scales.
_LOSS, _GAIN = 3, 4
# The lines of the bank, after the three that say what moves.
_MEMORY, _RESTING_GAIN, _FIRST_GAIN = 3, 4, 5


def _tracker(memory: int, kind: tuple[int, ...], rate: float) -> tuple[float, ...]:
    """Its gain rests where one pace brings it back to `rate` after a row."""
    after_a_row = rate / (1.0 + _INFORMATION * rate)
    left = math.exp(-2.0 * _FADING[memory])
    return *kind, memory, (rate - left * after_a_row) / (1.0 - left), after_a_row


_FADING = np.array([0.0, *np.reciprocal(_MEMORIES)])  # the first tracker stands still
_MOVING = itertools.product(range(1, len(_FADING)), _KINDS, _RATES)
_BANK = np.array([(0.0,) * 6, *itertools.starmap(_tracker, _MOVING)]).T.copy()


@saved("trackers")
class Trackers(NamedTuple):
    """One quantile's bank at the time `now`.

    `moves` has each tracker's level and two scales, its loss and its gain, in units of `unit`. A
    scale multiplies (fit − anchor) / reach.
    """

    unit: float
    anchors: Floats
    reaches: Floats
    moves: Floats
    pace: float
    now: float

    @classmethod
    def of(
        cls, fit: QuantileFit, responses: Floats, offsets: Floats, times: Floats | None
    ) -> "Trackers":
        """After the fit's own rows, in their order."""
        tau = fit.target.tau
        target, estimate = fit.estimate
        multipliers = fit.multipliers if fit.plain is None else fit.weights
        multipliers = 1.0 if multipliers is None else multipliers
        residuals = estimate.residuals / multipliers
        fitted = target.response / multipliers - residuals + offsets
        loss = float(np.mean(residuals * (tau - (residuals < 0.0))))
        unit = (loss or estimate.scale) / math.sqrt(tau * (1.0 - tau))
        anchors = np.quantile(responses, _ANCHORS)
        reaches = np.maximum(np.sqrt(fitted.var() + (fitted.mean() - anchors) ** 2), unit)
        moves = np.zeros((_GAIN + 1, _BANK.shape[1]))
        moves[_GAIN] = _BANK[_FIRST_GAIN]
        pace = 1.0 if times is None else _pace(times)
        now = 0.0 if times is None else float(times[0]) - pace
        return cls(unit, anchors, reaches, moves, pace, now).after(tau, fitted, residuals, times)

    def after(
        self, tau: float, fitted: Floats, residuals: Floats, times: Floats | None
    ) -> "Trackers":
        """Further rows, whose fit and residuals leave out the drift."""
        if times is None:
            times = np.arange(self.now + 1.0, self.now + 1.0 + len(fitted))
        later = self._replace(moves=self.moves.copy())
        now = _track(tau, *later, _BANK, _FADING, fitted, residuals, np.ascontiguousarray(times))
        return later._replace(now=now)

    def check(self) -> None:
        """Of a file."""
        expect(self.moves.shape[1] == _BANK.shape[1], "trackers")
        expect_finite("trackers", np.concatenate([self.anchors, *self.moves, [self.now]]))
        expect_positive("trackers", np.append(self.reaches, [self.unit, self.pace]))
        expect_within("trackers", self.moves[_GAIN], 0.0, _MOST_GAIN)


def drift_of(by_quantile: Sequence[Trackers], time_slot: int | None) -> QuantileDrift | None:
    """None if the formula has none. With no time column, it stands as at the next row."""
    if not by_quantile:
        return None
    parts = np.zeros((2, len(_FADING), len(by_quantile)))
    ahead = float(time_slot is None)
    for k, (unit, anchors, reaches, moves, *_) in enumerate(by_quantile):
        _average(unit, anchors, reaches, moves, _BANK, _FADING, ahead, parts, k)
    return QuantileDrift(time_slot, by_quantile[0].now, _FADING / by_quantile[0].pace, parts)


def _pace(times: Floats) -> float:
    distinct = np.unique(times)
    if len(distinct) == 1:
        return 1.0
    ends = np.unique(np.linspace(0, len(distinct) - 1, _STRETCHES + 1).astype(np.intp))
    return float(np.median(np.diff(distinct[ends]) / np.diff(ends)))


@kernel
def _track(
    tau: float,
    unit: float,
    anchors: Floats,
    reaches: Floats,
    moves: Floats,
    pace: float,
    now: float,
    bank: Floats,
    fading: Floats,
    fitted: Floats,
    residuals: Floats,
    times: Floats,
) -> float:
    """Returns the latest time. A row from before `now` sees, and moves, what is left between."""
    levels, low_scales, mid_scales = moves[0], moves[1], moves[2]
    losses, gains = moves[_LOSS], moves[_GAIN]
    standardiser = 1.0 / math.sqrt(tau * (1.0 - tau))
    low_growth = unit / reaches[0]
    mid_growth = unit / reaches[1]
    by_memory = np.empty(len(fading))
    left = np.empty(len(levels))  # of each drift, across the last `distance`
    distance = -1.0
    for i in range(len(fitted)):
        gap = np.rint((times[i] - now) / pace / _GRID) * _GRID
        now = max(now, times[i])
        if abs(gap) != distance:
            distance = abs(gap)
            for j in range(len(fading)):
                by_memory[j] = math.exp(-distance * fading[j])
            for m in range(len(left)):
                left[m] = by_memory[int(bank[_MEMORY, m])]
        residual = np.rint(residuals[i] / unit / _GRID) * _GRID
        low_arm = np.rint((fitted[i] - anchors[0]) / reaches[0] / _GRID) * _GRID
        mid_arm = np.rint((fitted[i] - anchors[1]) / reaches[1] / _GRID) * _GRID
        low_sign = math.copysign(1.0, low_arm)
        mid_sign = math.copysign(1.0, mid_arm)
        own_loss = residual * (tau - (residual < 0.0))
        for m in range(len(levels)):
            kept = left[m] if gap > 0.0 else 1.0
            seen = 1.0 if gap > 0.0 else left[m]
            level = kept * levels[m]
            low_scale = kept * low_scales[m]
            mid_scale = kept * mid_scales[m]
            resting = bank[_RESTING_GAIN, m]
            gain = min(resting + kept * kept * (gains[m] - resting), _MOST_GAIN)
            miss = residual - seen * (level + low_scale * low_arm + mid_scale * mid_arm)
            score = tau - (miss < 0.0)
            losses[m] = _DISCOUNT * losses[m] + (miss * score - own_loss)
            step = gain * seen * score * standardiser
            low_step = step * low_sign * max(1.0 + low_scale * low_growth, _LEAST_GROWTH)
            mid_step = step * mid_sign * max(1.0 + mid_scale * mid_growth, _LEAST_GROWTH)
            levels[m] = level + bank[0, m] * step
            low_scales[m] = low_scale + bank[1, m] * low_step
            mid_scales[m] = mid_scale + bank[2, m] * mid_step
            gains[m] = gain / (1.0 + _INFORMATION * gain * seen * seen)
    return now


@kernel
def _average(
    unit: float,
    anchors: Floats,
    reaches: Floats,
    moves: Floats,
    bank: Floats,
    fading: Floats,
    ahead: float,
    parts: Floats,
    k: int,
) -> None:
    """Into quantile k's `parts`, so many paces `ahead`. A loss is about minus a log likelihood."""
    least = moves[_LOSS].min()
    total = 0.0
    for m in range(moves.shape[1]):
        weight = math.exp(least - moves[_LOSS, m])
        total += weight
        memory = int(bank[_MEMORY, m])
        parts[0, memory, k] += weight * moves[0, m]
        for a in range(2):
            slope = weight * moves[1 + a, m] / reaches[a]
            parts[1, memory, k] += slope
            parts[0, memory, k] -= slope * anchors[a]
    for memory in range(len(fading)):
        for line in range(2):
            parts[line, memory, k] *= unit * math.exp(-ahead * fading[memory]) / total
