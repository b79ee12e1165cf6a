"""`running` for a compound law, whose other predictors stay as the last refit left them."""

from typing import Any

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.streaming.drift import running
from onlinebayes.engines.streaming.drift.other_parts import OtherEstimate
from onlinebayes.families.compound.counts import CENSORED, FORM, WIDTH
from onlinebayes.families.compound.family import HURDLE
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.families.family import Family
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import kernel, subroutine
from onlinebayes.posterior.compound_counts import temper_parts
from onlinebayes.posterior.drifting import row_moments

_Part = tuple[Ints, Floats, Ints, Floats]  # its plan, numbers, roles and dense moments

_Reading = tuple[tuple[_Part, _Part], Floats]
"""Log kappa's part and the zeros'. Then a row's `others` before any term, but with the slot of the
censoring flag, or -1, in place of the flag."""


def reading(spec: Any, estimate: OtherEstimate) -> _Reading:
    found = dict(zip(estimate.layouts.parts, estimate.predictors(), strict=True))
    absent = np.empty((0, 0), np.int64), np.empty(0), np.empty(0, np.int64), np.empty((1, 0))
    first, second = (
        (*coded.reading(found[part].layout), found[part].gaussian.dense.copy())
        if part in found
        else absent
        for part in range(1, N_PARTS)
    )
    flag = spec.encoder.extra_slot("censored")
    return (first, second), spec.family.others(np.array([-1 if flag is None else flag]))[0]


@subroutine
def _others(parts: _Reading, rows: Floats) -> tuple[Floats, Floats]:
    """What the rows give their family, and the covariance of the last one's predictors."""
    each, constants = parts
    others = np.empty((len(rows), WIDTH))
    cov = np.zeros((N_PARTS, N_PARTS))
    for i in range(len(rows)):
        for k in range(WIDTH):
            others[i, k] = constants[k]
        others[i, CENSORED] = rows[i, int(constants[CENSORED])] if constants[CENSORED] >= 0 else 0.0
    for part in range(1, N_PARTS):
        plan, numbers, roles, dense = each[part - 1]
        if len(plan):
            index = np.empty((1, roles[coded.N_ENTRIES]), np.uint16)
            for i in range(len(rows)):
                work = np.zeros((2, len(dense)))
                row = rows[i : i + 1]
                _, m, cov[part, part] = row_moments(plan, numbers, roles, dense, row, index, work)
                others[i, part] += m
    return others, cov


@kernel
def learn(
    family: Family,
    parts: _Reading,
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
    if parts[1][FORM + 1] == HURDLE and rows[0, roles[coded.RESPONSE]] % 1:  # as river lets through
        return False
    if running.refit_is_due(roles, record[0], fence, held, rows):  # as for a level with no column
        return False
    others, _ = _others(parts, rows)
    state = plan, numbers, roles, dense, lines, clocks, table
    return running.learn(family, others, design_effect, *state, record, fence, held, rows)


@kernel
def forecast_row(
    parts: _Reading,
    plan: Ints,
    numbers: Floats,
    roles: Ints,
    dense: Floats,
    lines: Floats,
    clocks: Floats,
    table: Floats,
    record: np.ndarray,
    row: Floats,
    means: Floats,
    cov: Floats,
) -> tuple[float, float, float]:
    state = dense, lines, clocks, table
    m, v, own, top = running.untempered(plan, numbers, roles, state, record, row)
    others, of_others = _others(parts, row)
    form = int(others[0, FORM]), int(others[0, FORM + 1])
    for k in range(N_PARTS):
        means[k] = others[0, k]
        for n in range(N_PARTS):
            cov[k, n] = of_others[k, n]
    means[MEAN] = m
    cov[MEAN, MEAN] = v + own
    point = temper_parts(form, means, cov, own, top)
    return point, means[MEAN], v + own
