"""New rows, with those that wait, into the rows to learn and those that wait on."""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.screening.clock import (
    CONFIRMING_ROWS,
    CONFIRMING_RUN,
    confirmed_time,
    longest_step,
)
from onlinebayes.engines.screening.probation import Probation
from onlinebayes.engines.screening.ranges import ENOUGH_ALIKE
from onlinebayes.engines.screening.rules import GAP, Clock, Rules
from onlinebayes.engines.screening.screen import FEWEST_JUDGED, FIRST_ROWS, Believed, Screen
from onlinebayes.engines.screening.waiting import Reason, WaitingRow, coded
from onlinebayes.numerics.arrays import Floats, Ints

_ENOUGH_VARIED = 20  # rows away from a column's usual value, which then show its range
_ROWS_SEARCHED_FIRST = 1024  # for that variation, so that a large batch is seldom read whole
_MOST_AHEAD = 100  # rows that wait for their time: of any more, the oldest are dropped

Sparse = dict[int, tuple[float, int]]
Faults = dict[int, tuple[int, Reason]]
"""For each row that is not believed, by its place: the slot, and the reason."""


class Sifted(NamedTuple):
    """With `afresh`, a row that was learned has proved wild, so `rows` are all there are.

    Any `disproved` rows are older ones that have. Once they are out, the rest are sifted again.
    """

    screen: Screen
    rows: Floats
    positions: Ints
    afresh: bool = False
    n_dropped: int = 0
    disproved: tuple[WaitingRow, ...] = ()


def sift(rules: Rules, screen: Screen, learned: Believed, rows: Floats, start: int) -> Sifted:
    """`start` is the position of the first of `rows`."""
    n_given = len(rows)
    if rules.clock and rules.clock.window:
        rows = _in_window(rules.clock, screen, learned, rows)
    n_late = n_given - len(rows)
    if not rules.screens:
        return Sifted(screen, rows, np.arange(0), n_dropped=n_late)
    if screen.first is not None and _are_too_few_to_judge(rules, screen, len(rows)):
        positions = len(screen.first) + np.arange(len(rows))
        return Sifted(screen._replace(first=np.concatenate([screen.first, rows])), rows, positions)
    is_young = screen.first is not None or not learned.n_rows
    judged = [each for each in screen.waiting if each.reason != "forecast"]
    if is_young:
        earlier = rows[:0] if screen.first is None else screen.first
        learned = Believed.nothing(rows.shape[1])
        positions = np.arange(len(earlier) + len(rows))
    else:
        earlier = coded(rules.encoder, judged)
        waited = np.array([each.position for each in judged], np.int64)
        positions = np.concatenate([waited, np.arange(start, start + len(rows))])
    pool = np.concatenate([earlier, rows]) if len(earlier) else rows

    if is_young:
        first = pool.copy() if len(pool) < FIRST_ROWS else None
        screen = screen._replace(first=first, sparse=_first_sparse(rules, pool))
        screen = screen._replace(probation=_first_probation(rules, screen))
    elif screen.sparse:
        screen = screen._replace(sparse=_still_sparse(screen.sparse, rows))
    whole = Believed.nothing(pool.shape[1]).with_rows(pool)
    touched = screen.probation.touched(whole.low, whole.high, screen.sparse)
    low, high = screen.probation.narrowed([] if is_young else touched, learned.low, learned.high)
    faults = _lone_values(rules, screen, learned._replace(low=low, high=high), pool, whole)
    if rules.clock:
        screen, ahead = _lone_times(rules, screen, learned, pool, positions, len(rows))
        faults |= ahead
    if is_young and len(faults) == len(pool):
        faults = {}

    waiting = _waiting(rules, screen, pool, positions, faults)
    surplus = [each for each in waiting if each.reason == "time"][:-_MOST_AHEAD]
    screen = screen._replace(waiting=tuple(each for each in waiting if each not in surplus))
    if faults:
        pool, positions = (np.delete(each, list(faults), axis=0) for each in (pool, positions))
    screen, disproved = _on_probation(rules, screen, touched, learned, pool, positions)
    afresh = False
    if is_young:
        known = set(range(len(earlier))) - {each.position for each in judged}
        afresh = bool(known & faults.keys())
        if known and not afresh:
            is_new = [each not in known for each in positions.tolist()]
            pool, positions = pool[is_new], positions[is_new]
    return Sifted(screen, pool, positions, afresh, n_late + len(surplus), disproved)


def _first_probation(rules: Rules, screen: Screen) -> Probation:
    """It begins once the first rows are no longer judged together."""
    slots = rules.covariates if screen.first is None else ()
    return Probation({s: (usual, usual) for s, (usual, _) in screen.sparse.items() if s in slots})


def _on_probation(
    rules: Rules,
    screen: Screen,
    touched: list[int],
    learned: Believed,
    rows: Floats,
    positions: Ints,
) -> tuple[Screen, tuple[WaitingRow, ...]]:
    """The screen after these believed rows, and the earlier ones that they disprove."""
    before = screen.probation
    if not (slots := [slot for slot in touched if slot in rules.gaps]):
        return screen, ()
    probation = before.after(rules, slots, rows, positions)
    disproved = tuple(
        each
        for slot in slots
        for each in probation.disproved(rules, slot, slot in screen.sparse, screen.waiting)
        if each in before.rows
    )
    varied = [slot for slot in slots if slot not in screen.sparse]
    probation = probation.released(varied, learned.low, learned.high)
    return screen._replace(probation=probation), disproved


def _are_too_few_to_judge(rules: Rules, screen: Screen, n_new: int) -> bool:
    """Times are judged from fewer rows than values are."""
    assert screen.first is not None
    return len(screen.first) + n_new < FEWEST_JUDGED and not (rules.clock or screen.waiting)


def _in_window(clock: Clock, screen: Screen, learned: Believed, rows: Floats) -> Floats:
    """Among a stream's first rows, the latest few may yet prove to be mistakes."""
    now = learned.high[clock.slot]
    if screen.first is not None:
        times = np.sort(screen.first[:, clock.slot])
        sure = times[-CONFIRMING_ROWS] if len(times) >= CONFIRMING_ROWS else -math.inf
        now = times[times <= sure + screen.step].max(initial=-math.inf)
    is_late = now - rows[:, clock.slot] >= clock.window
    return rows[~is_late] if is_late.any() else rows


def _first_sparse(rules: Rules, rows: Floats) -> Sparse:
    if len(rows) < FEWEST_JUDGED:
        return {slot: (rows[0, slot].item(), 0) for slot in rules.gaps}
    ordered = np.sort(rows[:FIRST_ROWS], axis=0)
    medians = ordered[len(ordered) // 2].tolist()
    return _still_sparse({slot: (medians[slot], 0) for slot in rules.gaps}, rows)


def _still_sparse(sparse: Sparse, rows: Floats) -> Sparse:
    for part in rows[:_ROWS_SEARCHED_FIRST], rows[_ROWS_SEARCHED_FIRST:]:
        if not (sparse and len(part)):
            break
        usual = [value for value, _ in sparse.values()]
        varied = (part[:, list(sparse)] != usual).sum(axis=0).tolist()
        sparse = {
            slot: (value, count + more)
            for (slot, (value, count)), more in zip(sparse.items(), varied, strict=True)
            if count + more < _ENOUGH_VARIED
        }
    return sparse


def _lone_values(
    rules: Rules, screen: Screen, learned: Believed, pool: Floats, whole: Believed
) -> Faults:
    """`whole` has the ranges of the pool."""
    if learned.n_rows + len(pool) < FEWEST_JUDGED or not len(pool):
        return {}
    learned = _with_bulk(rules, learned, pool)
    farthest = np.maximum(whole.high - learned.high, learned.low - whole.low)
    is_far = (farthest > GAP * (learned.high - learned.low)).tolist()  # no gap is less
    faults: Faults = {}
    for slot in (each for each in rules.gaps if is_far[each]):
        believed = screen.range(rules, slot, learned).grown(pool[:, slot])
        lone = np.flatnonzero(believed.excludes(pool[:, slot]))
        if slot == rules.count_slot and rules.log_offsets and len(lone):
            exposure = _relative_exposure(rules, learned, pool, lone)
            counts = pool[lone, slot] / exposure
            lone = lone[np.abs(counts - counts.clip(believed.low, believed.high)) > believed.reach]
        faults |= dict.fromkeys(lone.tolist(), (slot, "range"))
    return faults


def _with_bulk(rules: Rules, learned: Believed, pool: Floats) -> Believed:
    """With the range of the first rows but for a few at each end, and of any that count as many."""
    if not learned.n_rows:
        ordered = np.sort(pool[:FIRST_ROWS], axis=0)
        learned = learned.with_rows(ordered[ENOUGH_ALIKE - 1 : 1 - ENOUGH_ALIKE])
    if rules.weight is not None:
        learned = learned.with_rows(pool[pool[:, rules.weight] >= ENOUGH_ALIKE])
    return learned


def _relative_exposure(rules: Rules, learned: Believed, pool: Floats, lone: Ints) -> Floats:
    """How far each lone row's exposure is outside the others', which would explain its count."""
    slots = rules.log_offsets
    others = np.delete(pool[:, slots], lone, axis=0)
    low = np.minimum(learned.low[slots], others.min(axis=0, initial=np.inf))
    high = np.maximum(learned.high[slots], others.max(axis=0, initial=-np.inf))
    own = pool[lone][:, slots]
    return np.exp((own - own.clip(low, high)).sum(axis=1))


def _lone_times(
    rules: Rules, screen: Screen, learned: Believed, pool: Floats, positions: Ints, n_new: int
) -> tuple[Screen, Faults]:
    """The longest step is measured again whenever some row exceeds it."""
    clock = rules.clock
    assert clock is not None
    times = pool[:, clock.slot]
    now = learned.high[clock.slot].item()
    if learned.n_rows + len(pool) <= CONFIRMING_ROWS:
        return screen, {}
    clocks = np.maximum.accumulate(np.concatenate([[now], times[len(times) - n_new :]]))
    if not learned.n_rows or (np.diff(clocks) > screen.step).any():
        n_current = n_new + CONFIRMING_RUN if learned.n_rows else len(pool)
        is_current = positions > positions[-1] - n_current  # any that waited longer are mistakes
        known = np.sort(np.concatenate([learned.recent[:, clock.slot], times[is_current]]))
        dated = rules.encoder.holds[rules.encoder.slots[clock.slot].columns[0]] == "dates"
        last = times[is_current][-1 - CONFIRMING_ROWS :]
        step = longest_step(clock, known, np.append(now, last) if learned.n_rows else last, dated)
        is_sure = len(known) >= FIRST_ROWS or not learned.n_rows
        screen = screen._replace(step=step if is_sure else max(step, screen.step))
    latest = confirmed_time(times, positions, n_new, now, screen.step)
    return screen, dict.fromkeys(np.flatnonzero(times > latest).tolist(), (clock.slot, "time"))


def _waiting(
    rules: Rules, screen: Screen, pool: Floats, positions: Ints, faults: Faults
) -> list[WaitingRow]:
    announced = {each.position for each in screen.waiting if each.announced}
    found = [each for each in screen.waiting if each.reason == "forecast"]
    for place, fault in faults.items():
        row = WaitingRow.of(rules.encoder, pool[place], positions[place], *fault)
        found.append(row._replace(announced=row.position in announced))
    return sorted(found, key=lambda each: each.position)
