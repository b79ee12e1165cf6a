"""Between refits of a sparse model, each row updates the few noises that it weighs.

They are held independent of one another, which serves for forecasts until the next refit.
"""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import expand
from onlinebayes.design.tiers import TierDesign
from onlinebayes.engines.screening.fence import SPREAD, is_far_off
from onlinebayes.engines.streaming import buffer
from onlinebayes.engines.streaming.running import MOST_HALF_LIVES, growth, note_count
from onlinebayes.engines.streaming.sites import settled_site
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import leaf, leaf_kernel
from onlinebayes.posterior.counts import temper
from onlinebayes.posterior.tier_rows import Located, Tables, Workspace, locate, row_moments


class Reading(NamedTuple):
    """All that gives one row's predictor: its layout's plan, the posterior, and room to work."""

    plan: Ints
    numbers: Floats
    roles: Ints
    design: TierDesign
    tables: Tables
    work: Workspace
    at: Located


@leaf
def _moments(reading: Reading, row: Floats) -> tuple[float, float, float, float]:
    """The offset, and then as `row_moments` with the offset added."""
    plan, numbers, roles, design, tables, work, at = reading
    expand(plan, numbers, row, at.columns, at.values)
    locate(design, tables.cross, row[0], at, 0)
    m, v, own = row_moments(design, tables, at, 0, work, 0, False)
    offset = coded.read_extras(numbers, roles, row[0], work.gains)[1]
    return offset, m + offset, v, own


@leaf
def condition(
    learned: Floats, places: Ints, noises: Floats, slope: float, curvature: float, v: float
) -> None:
    """On a site of a predictor with variance v, which has these weights on the noises."""
    own = 0.0
    for j, place in enumerate(places):
        own += learned[place, 1] * noises[j] ** 2
    kept = 1 / (1 + curvature * max(v, own))
    for j, place in enumerate(places):
        pull = learned[place, 1] * noises[j]
        learned[place, 0] += slope * kept * pull
        learned[place, 1] -= curvature * kept * pull * pull


@leaf_kernel
def learn(
    family: Family, reading: Reading, record: np.ndarray, fence: Floats, held: Floats, rows: Floats
) -> bool:
    """Learn the rows in place and hold them; or, if a refit is due, change nothing."""
    progress: Any = record[0]
    _, _, roles, _, tables, work, _ = reading
    if buffer.refit_is_due(roles, progress, fence, len(held), rows, MOST_HALF_LIVES):
        return False
    for i in range(len(rows)):
        row = rows[i]
        y = row[roles[coded.RESPONSE]]
        time = buffer.time_of(roles, progress, row, 0.0)
        weight = buffer.frequency_of(roles, row) * growth(progress, time)
        offset, m, v, _ = _moments(reading, rows[i : i + 1])
        if is_far_off(y, m, fence[SPREAD]):  # which is finite only for a lone row
            return False
        slope, curvature = settled_site(family, y, progress.dispersion, m, v, weight)
        if weight:
            note_count(family, progress, y, m, v, offset)
        condition(tables.learned, work.places, work.noises[0], slope, curvature, v)
        buffer.append(progress, held, row, time)
    return True


@leaf_kernel
def forecast_row(reading: Reading, record: np.ndarray, row: Floats) -> tuple[float, float, float]:
    """The point forecast, and eta's tempered mean and variance. Stored levels must be known."""
    progress = record[0]
    offset, m, v, own = _moments(reading, row)
    v = (v - own) * growth(progress, progress.now)
    m, point = temper(m, v, own, progress.top + offset)
    return point, m, v + own
