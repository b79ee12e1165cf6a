"""What the live rows say of the sizes that the scales can have, before any fit."""

import math

import numpy as np

from onlinebayes.engines.streaming.drift import runs
from onlinebayes.engines.streaming.drift.scales import Yardsticks
from onlinebayes.engines.streaming.drift.sweep import TIME, WEIGHT, Y
from onlinebayes.engines.streaming.drift.window import Window
from onlinebayes.numerics.arrays import Floats

_SEVERAL = 1.5  # rows of a level at one time, on average
_TRIMMED = 10  # one in so many times, at each end, is left out of the usual time between rows
_GAPS = 1024  # enough to show how short they often are
_NEXT_TICK = 1.5  # months differ in length
_SLACK = 2.0  # over the variance of the logs, as a level may spread further than it has yet

# A cycle shows as a negative autocorrelation of this size, and of so many standard errors.
_SWING = 0.2
_SURE_SDS = 3.0
_LAGS = 12  # a slower cycle outlasts the fast part anyway
_ROWS_A_COLUMN = 3  # with fewer, least squares would itself make the residuals swing
_RIDGE = 1e-9  # for columns that are collinear or empty


def yardsticks_of(window: Window, spans_few_times: bool) -> Yardsticks:
    slots = window.levels.slots
    steps, tick = _even_steps(window, spans_few_times)
    weights = window.given[WEIGHT]
    found = {slot: _visits(window, slot) for slot in set(slots)}
    n_visits, gaps = np.array([found[slot] for slot in slots]).T
    short_steps = steps
    if not window.spec.encoder.formulas[0].drifts[0].version_1:
        short = {slot: _short_gap(window, slot) for slot in set(slots)}
        short_steps = np.array([steps, gaps, [short[slot] for slot in slots]]).min(axis=0)
        # Series that often have rows at successive ticks move with the clock, and miss some ticks.
        steps = np.where(short_steps < _NEXT_TICK * tick, short_steps, np.minimum(steps, gaps))
    largest = (window.given[Y] * weights).max()
    shared = weights.sum() > _SEVERAL * n_visits
    is_learned = any(each.half_life is None for each in window.spec.encoder.formulas[0].drifts)
    is_lone = -1 in found and found[-1][0] == len(weights)
    turn = _turn(window) if is_learned and is_lone else math.inf
    events = window.given[Y] @ weights / n_visits
    n_events = window.sums.totals[0]
    if window.spec.half_life is not None:  # with those that are forgotten
        n_events *= max(window.layout.n_seen / window.sums.gram[0, 0], 1)
    return Yardsticks(
        steps, short_steps, n_visits, shared, events, n_events, largest, _spread(window), turn
    )


def _turn(window: Window) -> float:
    """The lag at which the static terms' residuals are uncorrelated, if they go on to swing."""
    design = window.design
    n_rows, n_columns = design.shape
    if n_rows < _ROWS_A_COLUMN * max(n_columns, _LAGS):
        return math.inf
    logs = np.log(window.given[Y] + 0.5) - window.offsets
    gram = design.T @ design
    gram.flat[:: n_columns + 1] += _RIDGE * (1 + gram.diagonal())
    residuals = logs - design @ np.linalg.solve(gram, logs @ design)
    products = np.correlate(np.append(residuals, np.zeros(_LAGS)), residuals)
    if not products.min() < -products[0] * max(_SWING, _SURE_SDS / math.sqrt(n_rows)):
        return math.inf
    lag = int((products < 0).argmax())
    return lag - products[lag] / (products[lag] - products[lag - 1])


def _even_steps(window: Window, spans_few_times: bool) -> tuple[Floats, float]:
    """If all of a part's groups took turns; and the least gap between two times of a clock."""
    counts = np.array(window.levels.counts, float)
    times = window.given[TIME]
    if (clock := window.spec.encoder.extra_slot("time")) is None:
        return counts * max(np.ptp(times), 1) / max(len(times) - 1, 1), 0.0
    trimmed = len(times) // _TRIMMED
    bulk = times[trimmed : len(times) - trimmed]
    between_rows = np.ptp(bulk) / len(bulk)
    if spans_few_times:
        layout = window.layout
        between_rows = (layout.high[clock] - layout.low[clock]) / layout.n_seen
    cells = window.sums.cells
    gaps = np.diff(np.concatenate([cells.rows[:, clock], times]) if cells else times)
    tick = gaps[gaps > 0].min() if gaps.any() else 1.0
    return np.maximum(counts * between_rows, tick), tick


def _visits(window: Window, slot: int) -> tuple[int, float]:
    """How many times its groups have rows, in all; and the mean time between two of a group's.

    That is far less than an even step where groups come and go.
    """
    times = window.given[TIME]
    clock = window.spec.encoder.extra_slot("time")
    n_visits = len(times) if clock is None else 1 + runs.cells_of(window.rows, clock, (slot,)).max()
    if slot < 0:
        return n_visits, math.inf
    spans = spans_of(window, slot)
    return n_visits, spans.sum() / (n_visits - len(spans)) if spans.any() else math.inf


def spans_of(window: Window, slot: int) -> Floats:
    """The time from the first row to the last, of each group that has any."""
    times = window.given[TIME]
    codes = window.rows[:, slot].astype(np.intp)
    first = np.full(codes.max() + 1, np.inf)
    last = np.full(len(first), -np.inf)
    np.minimum.at(first, codes, times)
    np.maximum.at(last, codes, times)
    return (last - first)[first <= last]


def _short_gap(window: Window, slot: int) -> float:
    """A tenth of the gaps between a group's times are no longer. The first groups stand for all."""
    if slot < 0:
        return math.inf
    codes = window.rows[:, slot]
    most = codes.min() + window.levels.counts[window.levels.slots.index(slot)] * _GAPS / len(codes)
    chosen = np.flatnonzero(codes <= most)
    chosen = chosen[np.argsort(codes[chosen], kind="stable")]
    gaps = np.diff(window.given[TIME, chosen])[np.diff(codes[chosen]) == 0]
    gaps = np.sort(gaps[gaps > 0])
    return gaps[len(gaps) // _TRIMMED] if len(gaps) else math.inf


def _spread(window: Window) -> float:
    """That of a lognormal with the rates' variance, or of their logs if that is more."""
    is_positive = window.given[Y] * window.given[WEIGHT] > 0
    if not is_positive.any():
        return 0.0
    logs = np.log(window.given[Y, is_positive]) - window.offsets[is_positive]
    weights = window.given[WEIGHT, is_positive]
    rates = np.exp(logs - logs.max())
    matched = math.log(window.given[WEIGHT].sum() * (weights @ rates**2) / (weights @ rates) ** 2)
    deviations = logs - weights @ logs / weights.sum()
    return math.sqrt(max(matched, _SLACK * (weights @ deviations**2) / weights.sum()))
