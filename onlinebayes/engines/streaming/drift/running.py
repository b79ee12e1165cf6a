"""Between refits, each row makes one rank-one update of theta and of the levels."""

import math

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.engines.streaming.drift.sweep import tilt
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel
from onlinebayes.posterior.counts import temper
from onlinebayes.posterior.drifting import row_moments
from onlinebayes.posterior.levels import add, advance, block_of, correct, project

# The entries of `dials`. SEEN rows came before the RECENT ones, and the last refit, at the time
# ANCHOR, had FITTED of those. SURPRISE is a cumulative sum of large residuals. It and forgetting
# call for a refit, once PATIENCE rows have come. CODES starts each slot's number of stored levels.
KAPPA, SEEN, RECENT, FITTED, ANCHOR, NOW, RATE, TOP, SURPRISE, PATIENCE, CODES = range(11)
_ALARM = 40.0
_LEAST_ROWS = 16


@inline
def _time(roles: Ints, dials: Floats, row: Floats) -> float:
    return row[roles[coded.TIME]] if roles[coded.TIME] >= 0 else dials[SEEN] + dials[RECENT]


@inline
def _refit_is_due(roles: Ints, dials: Floats, room: int, rows: Floats) -> bool:
    unfitted = dials[RECENT] - dials[FITTED]
    due = dials[RECENT] + len(rows) > room
    due |= dials[SURPRISE] > _ALARM and unfitted >= dials[PATIENCE]
    for i in range(len(rows)):
        half_lives = (_time(roles, dials, rows[i]) - dials[ANCHOR]) * dials[RATE]
        due |= half_lives > (1.0 if unfitted >= _LEAST_ROWS else 4.0)
        for slot in range(rows.shape[1]):
            due |= rows[i, slot] >= dials[CODES + slot]
    return due


@kernel
def learn(
    family: Family,
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    lines: Floats,
    clocks: Floats,
    table: Floats,
    dials: Floats,
    recent: Floats,
    rows: Floats,
) -> bool:
    """Learn the rows in place and keep them; or, if a refit is due, change nothing."""
    if _refit_is_due(roles, dials, len(recent), rows):
        return False
    index, work = np.empty((1, roles[coded.N_ENTRIES]), np.uint16), np.empty((2, lines.shape[2]))
    p, pull, spread = dense.shape[1], work[0], work[1]
    for i in range(len(rows)):
        row, time = rows[i], _time(roles, dials, rows[i])
        advance(table, lines, clocks, row, time)
        own = project(table, lines, clocks, row, time, pull)
        offset, m, v = row_moments(plan, numbers, roles, dense, rows[i : i + 1], index, work)
        ahead = 2.0 ** ((time - dials[NOW]) * dials[RATE]) if dials[RATE] else 1.0
        inflation, share = max(ahead, 1.0), min(ahead, 1.0)
        y, v = row[roles[coded.RESPONSE]], v * inflation
        weight = row[roles[coded.WEIGHT]] if roles[coded.WEIGHT] >= 0 else 1.0
        _, slope, w, _, _ = tilt(family, y, dials[KAPPA], weight, m, v + own, m)
        if w:
            residual = slope * slope * (1 / w + v + own)
            dials[SURPRISE] = max(dials[SURPRISE] + min(residual, 12.0) - 2.0, 0.0)
            dials[TOP] = max(dials[TOP], math.log(y + 1) - offset)
        w /= 1 + w * own
        slope *= 1 + w * v  # both are now given theta
        correct(lines[block_of(table, row)], pull, slope + w * (m - offset - pull[-1]), w)
        gain = share * inflation / (1 + share * w * v)
        add(dense[p], -gain * slope, spread, p)
        for j in range(p):
            scale = gain * inflation * w * spread[j]
            for k in range(p):
                dense[j, k] = inflation * dense[j, k] - scale * spread[k]
        for slot in range(len(row)):
            recent[int(dials[RECENT]), slot] = row[slot]
        dials[NOW] = max(dials[NOW], time)
        dials[RECENT] += 1
    return True


@kernel
def forecast_row(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    lines: Floats,
    clocks: Floats,
    table: Floats,
    dials: Floats,
    row: Floats,
) -> tuple[float, float, float]:
    """The point forecast, and eta's tempered mean and variance. Stored levels must be known."""
    index, work = np.empty((1, roles[coded.N_ENTRIES]), np.uint16), np.empty((2, lines.shape[2]))
    own = project(table, lines, clocks, row[0], _time(roles, dials, row[0]), work[0])
    offset, m, v = row_moments(plan, numbers, roles, dense, row, index, work)
    m, point = temper(m, v, own, dials[TOP] + offset)
    return point, m, v + own
