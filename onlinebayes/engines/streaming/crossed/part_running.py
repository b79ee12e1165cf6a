"""As `running`, for a law with several predictors, each with the site of `parts.running`."""

from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design import roles as coded
from onlinebayes.design.part_layouts import N_PARTS, PartLayouts
from onlinebayes.engines.screening.fence import SPREAD, is_far_off
from onlinebayes.engines.streaming import buffer
from onlinebayes.engines.streaming.crossed.running import condition
from onlinebayes.engines.streaming.parts.running import noted_site
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.running import MOST_HALF_LIVES, growth
from onlinebayes.families.compound.family import HURDLE, Form
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN, ZERO
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.jit import leaf, leaf_kernel
from onlinebayes.posterior.compound_counts import temper_parts
from onlinebayes.posterior.tier_parts import Reading, part_moments


class RowLaw(NamedTuple):
    """`roles` are the mean's, and `censored` is a slot or -1. The last two are for one row."""

    form: Form
    constants: Floats
    roles: Ints
    censored: int
    means: Floats
    covs: Floats

    @staticmethod
    def of(spec: PartSpec, layouts: PartLayouts, means: Floats, covs: Floats) -> "RowLaw":
        flag = spec.encoder.extra_slot("censored")
        return RowLaw(
            spec.compound.form,
            np.array(spec.compound.constants, float),
            spec.reading(layouts.layouts[0])[2],
            -1 if flag is None else flag,
            means,
            covs,
        )


@leaf
def _moments(law: RowLaw, reading: Reading, rows: Floats, i: int) -> tuple[float, float]:
    """Fill the law's `means` and `covs`. Returns the offset, and the log mean's real spread."""
    offset = coded.read_extras(reading.numbers[MEAN], law.roles, rows[i], reading.work.gains)[1]
    for k in range(N_PARTS):
        law.means[k] = law.constants[k] + offset * (k == MEAN)
    return offset, part_moments(reading, rows[i], (rows, rows, rows), i, law.means, law.covs)


@leaf_kernel
def learn(
    law: RowLaw, reading: Reading, record: np.ndarray, fence: Floats, held: Floats, rows: Floats
) -> bool:
    """Learn the rows in place and hold them; or, if a refit is due, change nothing."""
    progress: Any = record[0]
    form, _, roles, flag, means, covs = law
    learned = reading.tables.learned
    noises = reading.work.noises
    places = reading.work.places
    if buffer.refit_is_due(roles, progress, fence, len(held), rows, MOST_HALF_LIVES):
        return False
    if form[1] == HURDLE and rows[0, roles[coded.RESPONSE]] % 1:  # as river lets through
        return False
    for i in range(len(rows)):
        y = rows[i, roles[coded.RESPONSE]]
        censored = flag >= 0 and rows[i, flag] > 0
        time = buffer.time_of(roles, progress, rows[i], 0.0)
        weight = buffer.frequency_of(roles, rows[i]) * growth(progress, time)
        offset, _ = _moments(law, reading, rows, i)
        if is_far_off(y, means[MEAN], fence[SPREAD]):  # finite only for a lone row
            return False
        v = covs[MEAN, MEAN]
        site, found = noted_site(form, y, censored, means, v, weight, progress, offset)
        condition(learned, places, noises[MEAN], site[0], site[1], v)
        for part in range(LOG_KAPPA, ZERO + 1):
            slope = found.k if part == LOG_KAPPA else found.z
            if len(reading.plans[part]):
                pull = weight * slope
                condition(learned, places, noises[part], pull, pull * slope, covs[part, part])
        buffer.append(progress, held, rows[i], time)
    return True


@leaf_kernel
def forecast_row(
    law: RowLaw, reading: Reading, record: np.ndarray, row: Floats
) -> tuple[float, float, float]:
    """The point forecast, and eta's tempered mean and variance. Stored levels must be known."""
    progress: Any = record[0]
    offset, own = _moments(law, reading, row, 0)
    inflation = growth(progress, progress.now)
    for k in range(N_PARTS):
        for n in range(N_PARTS):
            law.covs[k, n] *= inflation
    point = temper_parts(law.form, law.means, law.covs, own, progress.top + offset)
    return point, law.means[MEAN], law.covs[MEAN, MEAN]
