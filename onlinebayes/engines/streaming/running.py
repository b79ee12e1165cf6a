"""Between refits, each row makes one rank-one update, which keeps forecasts current."""

import math

import numpy as np

from onlinebayes.design import expansion
from onlinebayes.design import roles as coded
from onlinebayes.engines.streaming.sites import settled_site
from onlinebayes.families.family import LARGEST_ETA, Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.posterior.counts import temper

# The entries of `dials`. The Gaussian is held as of the time ANCHOR, and older rows are not
# shrunk: newer ones count for more instead. SURPRISE is a cumulative sum of large residuals, which
# calls for a refit once PATIENCE rows wait. PUT_OFF rows wait unlearned, as they have a new level.
# CODES starts each slot's number of stored levels.
KAPPA, POLYA, SEEN, WAITING, ANCHOR, NOW, RATE, TOP, SURPRISE, PATIENCE, PUT_OFF, CODES = range(12)
ALARM = 40.0
_MOST_HALF_LIVES = 2.0


@leaf
def _project(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    rows: Floats,
    dense: Floats,
    groups: Floats,
    index: Ints,
    work: Floats,
) -> tuple[int, float, float, float, float]:
    """A single row's group and offset, its mean, and its variance from theta and from its group.

    Leaves in `work`: the design row net of its group, c; Sigma c; the group covariates z; and V z.
    """
    p, d = dense.shape[1], roles[coded.N_EFFECTS]
    net, spread, effects, pull = work[0], work[1], work[2], work[3]
    expansion.expand(plan, numbers, rows, index, work[1:])
    group, offset = coded.read_extras(numbers, roles, rows[0], effects)
    group, m, v, own = min(group, groups.shape[0] - 1), offset, 0.0, 0.0
    for k in range(p):
        net[k] = 0.0
    for a in range(index.shape[1]):
        net[index[0, a]] = spread[a]
    for j in range(d):
        m += effects[j] * groups[group, j, p + d]
        for k in range(p):
            net[k] -= effects[j] * groups[group, j, k]
        pull[j] = 0.0
        for k in range(d):
            pull[j] += groups[group, j, p + k] * effects[k]
        own += effects[j] * pull[j]
    for k in range(p):
        spread[k] = 0.0
    for j in range(p):
        if net[j]:
            _add(spread, net[j], dense[j], p)
    for k in range(p):
        m, v = m + net[k] * dense[p, k], v + net[k] * spread[k]
    return group, offset, m, max(v, 0.0), own


@inline
def _add(target: Floats, scale: float, source: Floats, count: int) -> None:
    for k in range(count):
        target[k] += scale * source[k]


@inline
def _clock(roles: Ints, row: Floats, position: float) -> float:
    return row[roles[coded.TIME]] if roles[coded.TIME] >= 0 else position


@inline
def _knows_levels(dials: Floats, row: Floats) -> bool:
    for slot in range(len(row)):  # noqa: SIM110  (numba has no generators)
        if row[slot] >= dials[CODES + slot]:
            return False
    return True


@kernel
def learn(
    family: Family,
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    groups: Floats,
    dials: Floats,
    waiting: Floats,
    rows: Floats,
) -> bool:
    """Learn the rows in place and queue them; or, if a refit is due, change nothing."""
    count, p, d = int(dials[WAITING]), dense.shape[1], roles[coded.N_EFFECTS]
    if count + len(rows) > len(waiting) or (dials[SURPRISE] > ALARM and count >= dials[PATIENCE]):
        return False
    for i in range(len(rows)):
        ahead = (_clock(roles, rows[i], dials[SEEN] + count + i) - dials[ANCHOR]) * dials[RATE]
        if ahead > _MOST_HALF_LIVES or not _knows_levels(dials, rows[i]):
            return False
    index, work = np.empty((1, roles[coded.N_ENTRIES]), np.uint16), np.empty((4, p + d))
    net, spread, pull, kappa = work[0], work[1], work[3], dials[KAPPA]
    for i in range(len(rows)):
        row, one = rows[i], rows[i : i + 1]
        group, offset, m, v, own = _project(plan, numbers, roles, one, dense, groups, index, work)
        y = row[roles[coded.RESPONSE]]
        weight = row[roles[coded.WEIGHT]] if roles[coded.WEIGHT] >= 0 else 1.0
        if dials[RATE]:
            clock = _clock(roles, row, dials[SEEN] + count + i)
            weight *= math.exp((clock - dials[ANCHOR]) * dials[RATE] * math.log(2))
            dials[NOW] = max(dials[NOW], clock)
        g, w = settled_site(family, y, kappa, m, v + own, weight)
        if weight:
            mean = math.exp(min(m, LARGEST_ETA))
            residual = (y - mean) ** 2 / (family.variance(mean, kappa) + mean**2 * (v + own) + 1e-9)
            dials[SURPRISE] = max(dials[SURPRISE] + min(residual, 12.0) - 2.0, 0.0)
            dials[TOP] = max(dials[TOP], math.log(y + 1) - offset)
        g, w = g / (1 + w * own), w / (1 + w * own)
        if d:
            level = 0.0
            for k in range(p):
                level += net[k] * dense[p, k]
            for j in range(d):
                _add(groups[group, j], w * pull[j], net, p)
                _add(groups[group, j, p:], -w * pull[j], pull, d)
                groups[group, j, p + d] += pull[j] * (g + w * level)
        _add(dense[p], g / (1 + w * v), spread, p)
        shrink = w / (1 + w * v)
        for j in range(p):
            _add(dense[j], -shrink * spread[j], spread, p)
        for slot in range(len(row)):
            waiting[count + i, slot] = row[slot]
    dials[WAITING] += len(rows)
    return True


@inline
def inflation(dials: Floats) -> float:
    """What forgetting since the last refit has done to every variance."""
    return 2.0 ** ((dials[NOW] - dials[ANCHOR]) * dials[RATE]) if dials[RATE] else 1.0


@kernel
def forecast_row(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    groups: Floats,
    dials: Floats,
    row: Floats,
) -> tuple[float, float, float]:
    """The point forecast, and the mean and variance of eta. Every stored level must be known."""
    index = np.empty((1, roles[coded.N_ENTRIES]), np.uint16)
    work = np.empty((4, dense.shape[1] + roles[coded.N_EFFECTS]))
    _, offset, m, v, own = _project(plan, numbers, roles, row, dense, groups, index, work)
    v *= inflation(dials)
    m, point = temper(m, v, own, dials[TOP] + offset)
    return point, m, v + own
