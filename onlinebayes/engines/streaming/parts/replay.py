"""Forecasts one step ahead, for a law with several linear predictors."""

from typing import Any

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.families.compound.law import CompoundLaw
from onlinebayes.families.compound.taylor import MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.assessment.compound_laws import independent_law
from onlinebayes.posterior.counts import WIDEST_LAW


def replay(engine: Any, rows: Floats) -> CompoundLaw:
    """The law of each coded row's count, from a new stream that has had only the rows before it."""
    fresh = type(engine)(engine.recipe, engine.spec)
    compound = engine.spec.compound
    means = np.zeros((len(rows), N_PARTS)) + compound.constants
    means[:, MEAN] = engine.approximation().basis.layout.offset(rows)
    covs = np.zeros((len(rows), N_PARTS, N_PARTS))
    covs[:, MEAN, MEAN] = WIDEST_LAW
    for i in np.flatnonzero(means[:, MEAN] > -np.inf):
        row = rows[i : i + 1].copy()
        if fresh.state is not None:
            (means[i],), (covs[i],) = fresh.law_at(fresh.state, row).predictors
        fresh.state = fresh.absorbed(fresh.state, row)
    return independent_law(compound.form, means, covs)
