"""Between refits of a static model, each row makes one rank-one update.

The Gaussian is held as of the last refit. To forget, older rows are not shrunk: newer ones count
for more instead, and forecasts inflate its variances.
"""

import math
from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.engines.screening.fence import SPREAD, is_far_off
from onlinebayes.engines.streaming import buffer
from onlinebayes.engines.streaming.rank_one import condition
from onlinebayes.engines.streaming.sites import settled_site
from onlinebayes.families.family import LARGEST_ETA, Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, leaf, leaf_kernel
from onlinebayes.posterior.counts import temper
from onlinebayes.posterior.drifting import row_moments
from onlinebayes.posterior.filtering import add

MOST_HALF_LIVES = 2.0  # between refits: the prior is forgotten too until the next


def workspace(n_entries: int, groups: Floats) -> tuple[Ints, Floats]:
    """The kernels' `index` and `work`: room for a design row's columns, and for two lines."""
    return np.empty((1, n_entries), np.uint16), np.empty((2, groups.shape[2]))


@leaf
def _project_group(
    numbers: Floats, roles: Ints, groups: Floats, row: Floats, work: Floats
) -> tuple[int, float]:
    """The row's group, and eta's variance from it given theta. Its pull goes in `work[0]`."""
    pull, effects = work[0], work[1]
    group = min(coded.read_extras(numbers, roles, row, effects)[0], len(groups) - 1)
    d = groups.shape[1]
    for k in range(len(pull)):
        pull[k] = 0.0
    for j in range(d):
        add(pull, effects[j], groups[group, j], len(pull))
    own = 0.0
    for j in range(d):
        own += effects[j] * pull[len(pull) - 1 - d + j]
    return group, own


@inline
def growth(progress: Any, time: float) -> float:
    """How many rows at the last refit count for as much as one at this time."""
    if not progress.forgetting:
        return 1.0
    return math.exp((time - progress.refit_time) * progress.forgetting * math.log(2))


@inline
def note_count(family: Family, progress: Any, y: float, m: float, v: float, offset: float) -> None:
    """How far it lies from its forecast, whose log mean is N(m, v)."""
    mean = math.exp(min(m, LARGEST_ETA))
    variance = family.variance(mean, progress.dispersion) + mean * mean * v
    buffer.note_residual(progress, (y - mean) ** 2 / (variance + 1e-9), y, offset)


@leaf_kernel
def learn(
    family: Family,
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    groups: Floats,
    index: Ints,
    work: Floats,
    record: np.ndarray,
    fence: Floats,
    held: Floats,
    rows: Floats,
) -> bool:
    """Learn the rows in place and hold them; or, if a refit is due, change nothing."""
    progress = record[0]
    if buffer.refit_is_due(roles, progress, fence, len(held), rows, MOST_HALF_LIVES):
        return False
    spread = fence[SPREAD]
    for i in range(len(rows)):
        row = rows[i]
        y = row[roles[coded.RESPONSE]]
        time = buffer.time_of(roles, progress, row, 0.0)
        weight = buffer.frequency_of(roles, row) * growth(progress, time)
        group, own = _project_group(numbers, roles, groups, row, work)
        offset, m, v = row_moments(plan, numbers, roles, dense, rows[i : i + 1], index, work)
        if is_far_off(y, m, spread):  # which is finite only for a lone row
            return False
        site = settled_site(family, y, progress.dispersion, m, v + own, weight)
        if weight:
            note_count(family, progress, y, m, v + own, offset)
        condition(dense, groups[group], work, site, (m - offset - work[0, -1], v, own), 1.0, 1.0)
        buffer.append(progress, held, row, time)
    return True


@leaf_kernel
def forecast_row(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    groups: Floats,
    index: Ints,
    work: Floats,
    record: np.ndarray,
    row: Floats,
) -> tuple[float, float, float]:
    """The point forecast, and eta's tempered mean and variance. Stored levels must be known."""
    progress = record[0]
    _, own = _project_group(numbers, roles, groups, row[0], work)
    offset, m, v = row_moments(plan, numbers, roles, dense, row, index, work)
    v *= growth(progress, progress.now)
    if roles[coded.ABSORBS]:  # a plain level's variance is doubt, as any coefficient's is
        v = v + own * growth(progress, progress.now)
        own = 0.0
    m, point = temper(m, v, own, progress.top + offset)
    return point, m, v + own
