"""Between refits, each row makes one rank-one update for each part.

The mean's site is settled about its own posterior. The other parts take their squared slope for
their curvature: it is never negative, is right on average, and bounds the step at half an sd.
"""

import math
from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.expansion import ACTION, COLUMNS, OPEN
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts
from onlinebayes.engines.screening.fence import SPREAD, is_far_off
from onlinebayes.engines.streaming import buffer
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.rank_one import condition
from onlinebayes.engines.streaming.running import MOST_HALF_LIVES, growth
from onlinebayes.engines.streaming.sites import LONGEST_STEP
from onlinebayes.families.compound.family import HURDLE, Form, log_likelihood
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO, Taylor
from onlinebayes.families.family import bounded
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import inline, kernel, leaf
from onlinebayes.numerics.linalg import dot
from onlinebayes.posterior.compound_counts import temper_parts
from onlinebayes.posterior.drifting import row_moments
from onlinebayes.posterior.filtering import add

# `table` has a line for each predictor, which says where its share of these starts. In one more
# line they end, and that line has the variance, the zeros and the slot of censoring too.
_PLAN, _NUMBERS, _ROLES, _EFFECTS, _VARIANCE, _ZEROS, _CENSORED = range(7)

_MOST_STEPS = 60  # of the search for one row's log mean: enough to cross all that are allowed
_SHORT_STEP = 0.1  # within it, the site's quadratic serves


def reading(spec: PartSpec, layouts: PartLayouts) -> tuple[Ints, Floats, Ints, Ints]:
    """Each part's plan, numbers and roles, end to end, and their `table`.

    The numbers end with the log kappa of a model that does not learn it.
    """
    plans, numbers, roles = zip(*map(spec.reading, layouts.layouts), strict=True)
    table = np.zeros((N_PARTS + 1, _CENSORED + 1), np.int64)
    for field, pieces in enumerate((plans, numbers, roles)):
        table[:, field] = layouts.starts(list(map(len, pieces)))
    table[:, _EFFECTS] = layouts.starts(list(map(coded.n_effects, layouts.layouts)))
    flag = spec.encoder.extra_slot("censored")
    table[-1, _VARIANCE:] = *spec.compound.form, -1 if flag is None else flag
    plan = np.concatenate(plans)
    shifts = np.repeat([own.start for own in layouts.columns], list(map(len, plans)))
    plan[:, COLUMNS] += shifts * (plan[:, ACTION] == OPEN)
    return plan, np.concatenate([*numbers, [spec.compound.log_kappa]]), np.concatenate(roles), table


@inline
def _has(table: Ints, part: int) -> bool:
    return table[part, _PLAN] < table[part + 1, _PLAN]


@inline
def _form(table: Ints) -> Form:
    return table[-1, _VARIANCE], table[-1, _ZEROS]


@leaf
def _project(
    reading: tuple[Ints, Floats, Ints, Ints],
    part: int,
    dense: Floats,
    block: Floats,
    row: Floats,
    index: Ints,
    work: Floats,
) -> tuple[float, float, float, float]:
    """One predictor's offset, mean, variance from theta, and variance from the group's `block`.

    `work[:2]` is left as by `row_moments`, and `work[2]` has the row's value for each effect.
    """
    plan, numbers, roles, table = reading
    plan = plan[table[part, _PLAN] : table[part + 1, _PLAN]]
    numbers = numbers[table[part, _NUMBERS] :]
    roles = roles[table[part, _ROLES] : table[part + 1, _ROLES]]
    pull, loadings = work[0], work[2]
    for k in range(len(pull)):
        pull[k] = loadings[k] = 0.0
    coded.read_extras(numbers, roles, row[0], loadings[table[part, _EFFECTS] :])
    for j in range(table[part, _EFFECTS], table[part + 1, _EFFECTS]):
        add(pull, loadings[j], block[j], len(pull))
    own = dot(loadings[: len(block)], pull[dense.shape[1] :])
    entries = index[:, : roles[coded.N_ENTRIES]]
    offset, m, v = row_moments(plan, numbers, roles, dense, row, entries, work[:2])
    return offset, m, v, own


@inline
def _group(roles: Ints, table: Ints, groups: Floats, row: Floats) -> int:
    """The place of the row's group, or of the prior."""
    for part in range(N_PARTS):
        if table[part, _EFFECTS] < table[part + 1, _EFFECTS]:
            slot = roles[table[part, _ROLES] + coded.GROUP]
            return min(int(row[slot]), len(groups) - 1)
    return 0


@leaf
def _settled(
    form: Form, y: float, censored: bool, means: Floats, v: float, weight: float
) -> tuple[float, Taylor, Taylor]:
    """The log mean after this row, from a prior variance v; the site there, and at the start."""
    at = bounded(means[MEAN])
    found = first = log_likelihood(form, y, censored, (at, means[LOG_KAPPA], means[ZERO]), y < 0)
    for _ in range(_MOST_STEPS):
        curvature = weight * max(-found.mm, 0.0)
        step = (means[MEAN] - at + v * weight * found.m) / (1 + v * curvature)
        if not (abs(step) > _SHORT_STEP or curvature * (step * step) ** 2 > _SHORT_STEP):
            break
        at += min(max(step, -LONGEST_STEP), LONGEST_STEP)
        found = log_likelihood(form, y, censored, (at, means[LOG_KAPPA], means[ZERO]), y < 0)
    return at, found, first


@inline
def noted_site(
    form: Form,
    y: float,
    censored: bool,
    means: Floats,
    v: float,
    weight: float,
    progress: Any,
    offset: float,
) -> tuple[tuple[float, float], Taylor]:
    """The mean's settled slope and curvature, and the row's derivatives there. It notes the row."""
    at, found, first = _settled(form, y, censored, means, v, weight)
    if weight:
        information = abs(first.mm)
        residual = first.m**2 / (information * (1 + information * v) + 1e-9)
        buffer.note_residual(progress, residual, y, offset)
    curvature = weight * max(-found.mm, 0.0)
    return (weight * found.m + curvature * (at - means[MEAN]), curvature), found


@kernel
def learn(
    plan: Ints,
    numbers: Floats,
    all_roles: Ints,
    table: Ints,
    dense: Floats,
    groups: Floats,
    record: np.ndarray,
    fence: Floats,
    held: Floats,
    rows: Floats,
) -> bool:
    """Learn the rows in place and hold them; or, if a refit is due, change nothing."""
    progress: Any = record[0]
    reading = (plan, numbers, all_roles, table)
    form = _form(table)
    roles = all_roles
    if buffer.refit_is_due(roles, progress, fence, len(held), rows, MOST_HALF_LIVES):
        return False
    if form[1] == HURDLE and rows[0, roles[coded.RESPONSE]] % 1:  # as river lets through
        return False
    index = np.empty((1, groups.shape[2]), np.uint16)
    work = np.empty((3, groups.shape[2]))
    means = np.empty(N_PARTS)
    for i in range(len(rows)):
        row, y = rows[i : i + 1], rows[i, roles[coded.RESPONSE]]
        censored = table[-1, _CENSORED] >= 0 and rows[i, table[-1, _CENSORED]] > 0
        time = buffer.time_of(roles, progress, rows[i], 0.0)
        weight = buffer.frequency_of(roles, rows[i]) * growth(progress, time)
        block = groups[_group(roles, table, groups, rows[i])]
        means[LOG_KAPPA], means[ZERO] = numbers[-1], 0.0
        offset = v = own = 0.0
        for part in range(N_PARTS - 1, -1, -1):  # the mean's comes last, and stays in `work`
            if _has(table, part):
                offset, means[part], v, own = _project(
                    reading, part, dense, block, row, index, work
                )
        if is_far_off(y, means[MEAN], fence[SPREAD]):  # finite only for a lone row
            return False
        site, found = noted_site(form, y, censored, means, v + own, weight, progress, offset)
        for part in range(N_PARTS):
            slope = found.k if part == LOG_KAPPA else found.z
            if part != MEAN and not (_has(table, part) and slope):
                continue
            if part != MEAN:
                offset, means[part], v, own = _project(
                    reading, part, dense, block, row, index, work
                )
                site = weight * slope, weight * slope * slope
            moments = means[part] - offset - work[0, -1], v, own
            condition(dense, block, work, site, moments, 1.0, 1.0)
        buffer.append(progress, held, rows[i], time)
    return True


@kernel
def forecast_row(
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    table: Ints,
    dense: Floats,
    groups: Floats,
    record: np.ndarray,
    row: Floats,
    means: Floats,
    cov: Floats,
) -> tuple[float, float, float]:
    """The point forecast, and eta's tempered mean and variance. Stored levels must be known.

    Those of all the predictors are left in `means` and `cov`.
    """
    progress: Any = record[0]
    reading = (plan, numbers, roles, table)
    p = dense.shape[1]
    index = np.empty((1, groups.shape[2]), np.uint16)
    work = np.empty((N_PARTS, 3, groups.shape[2]))
    cov.fill(0.0)
    means[LOG_KAPPA], means[ZERO] = numbers[-1], 0.0
    block = groups[_group(roles, table, groups, row[0])]
    inflation = growth(progress, progress.now)
    top = own = math.nan
    for k in range(N_PARTS):
        if not _has(table, k):
            continue
        offset, means[k], _, within = _project(reading, k, dense, block, row, index, work[k])
        if k == MEAN:
            top = progress.top + offset
            own = within
        for n in range(k + 1):
            if _has(table, n):
                shared = inflation * dot(work[k, 0, :p], work[n, 1])
                cov[k, n] = cov[n, k] = shared + dot(work[k, 2, : len(block)], work[n, 0, p:])
    point = temper_parts(_form(table), means, cov, own, top)
    return point, means[MEAN], cov[MEAN, MEAN]
