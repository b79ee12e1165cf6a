"""Between refits, each row makes one rank-one update of theta and of the levels."""

from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.engines.screening.fence import SPREAD, is_far_off
from onlinebayes.engines.streaming import buffer
from onlinebayes.engines.streaming.rank_one import condition
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, spliced
from onlinebayes.posterior.counts import temper
from onlinebayes.posterior.drifting import row_moments
from onlinebayes.posterior.filtering import advance, correct_tiers, project, to_gains, workspace

# A refit comes once in each half-life. If that holds very few rows, it waits for several.
_FEW_ROWS = 16
_HALF_LIVES_OF_FEW = 4.0


@inline
def refit_is_due(roles: Ints, progress: Any, fence: Floats, held: Floats, rows: Floats) -> bool:
    half_lives = _HALF_LIVES_OF_FEW if progress.n_held - progress.n_fitted < _FEW_ROWS else 1.0
    return buffer.refit_is_due(roles, progress, fence, len(held), rows, half_lives)


@kernel
def learn(
    family: Family,
    others: Floats | None,
    design_effect: float,
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    lines: Floats,
    clocks: Floats,
    table: Floats,
    record: np.ndarray,
    fence: Floats,
    held: Floats,
    rows: Floats,
) -> bool:
    """Learn the rows in place and hold them; or, if a refit is due, change nothing."""
    progress = record[0]
    if refit_is_due(roles, progress, fence, held, rows):
        return False
    index = np.empty((1, roles[coded.N_ENTRIES]), np.uint16)
    work, spreads, latest = workspace(table, dense.shape[1])
    for i in range(len(rows)):
        row = rows[i]
        y = row[roles[coded.RESPONSE]]
        time = buffer.time_of(roles, progress, row, 0.0)
        advance(table, lines, clocks, row, time, dense.shape[1], latest)
        own = project(table, lines, clocks, row, time, work[0], spreads, latest)
        offset, m, v = row_moments(plan, numbers, roles, dense, rows[i : i + 1], index, work)
        if is_far_off(y, m, fence[SPREAD]):  # which is finite only for a lone row
            return False
        ahead = 2.0 ** ((time - progress.now) * progress.forgetting) if progress.forgetting else 1.0
        inflation, share = max(ahead, 1.0), min(ahead, 1.0)  # a late row is old on arrival
        variance = v * inflation + own
        weight = buffer.frequency_of(roles, row) / design_effect
        law = family.row_law(progress.dispersion, others, i)
        _, score, curvature, _, _, _ = family.evidence(y, law, weight, m, variance, m, False)[0]
        curvature = max(curvature, 0.0)  # a row that curves upward leaves the variances as they are
        if curvature:
            buffer.note_residual(progress, score * score * (1 / curvature + variance), y, offset)
        site = score * (1 + curvature * variance), curvature
        moments = m - offset - work[0, -1], v, own
        slope, curvature = condition(dense, dense[:0], work, site, moments, inflation, share)
        to_gains(work[0], slope, curvature)
        correct_tiers(table, lines, row, work[0], spreads, curvature)
        buffer.append(progress, held, row, time)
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
    record: np.ndarray,
    row: Floats,
) -> tuple[float, float, float]:
    """The point forecast, and eta's tempered mean and variance. Stored levels must be known."""
    m, v, own, top = untempered(plan, numbers, roles, (dense, lines, clocks, table), record, row)
    m, point = temper(m, v, own, top)
    return point, m, v + own


@spliced
def untempered(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    state: tuple[Floats, Floats, Floats, Floats],
    record: np.ndarray,
    row: Floats,
) -> tuple[float, float, float, float]:
    """The arguments of `temper`, for one row."""
    dense, lines, clocks, table = state
    progress = record[0]
    index = np.empty((1, roles[coded.N_ENTRIES]), np.uint16)
    work, spreads, latest = workspace(table, dense.shape[1])
    time = buffer.time_of(roles, progress, row[0], 0.0)
    own = project(table, lines, clocks, row[0], time, work[0], spreads, latest)
    offset, m, v = row_moments(plan, numbers, roles, dense, row, index, work)
    return m, v, own, progress.top + offset
