"""A compound law as a family."""

import math
from typing import Any

import numpy as np

from onlinebayes.families.compound.evidence import RowLaw, summed_evidence
from onlinebayes.families.compound.family import POISSON, Compound
from onlinebayes.families.compound.sites import row_sites
from onlinebayes.families.compound.taylor import LOG_KAPPA, ZERO
from onlinebayes.families.family import Family
from onlinebayes.families.laplace import Evidence, Response
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.methods import compiled

# A row's `others` have its predictors at their own places. The mean's is not given, so its place
# says whether the count is censored. The form follows.
CENSORED = 0
FORM = ZERO + 1
WIDTH = FORM + 2


class CompoundFamily(Family):
    """It has no dispersion that all rows share: log kappa is a predictor, if only an intercept.

    `plain` is the family of its counts with no other part, which knows a shared kappa's prior.
    """

    def __init__(self, compound: Compound, plain: Family) -> None:
        self.compound = compound
        self.plain = plain
        self.parts = compound.parts

    @property
    def is_overdispersed(self) -> bool:
        return self.compound.variance != POISSON

    def others(self, censored: Floats) -> Floats:
        """Of rows with these flags, before any term is added."""
        found = np.tile([*self.compound.constants, *self.compound.form], (len(censored), 1))
        found[:, CENSORED] = censored
        return found

    @compiled
    def row_law(self, dispersion: float, others: Any, i: int) -> RowLaw:
        form = int(others[i, FORM]), int(others[i, FORM + 1])
        return form, others[i, CENSORED] > 0, others[i, LOG_KAPPA], others[i, ZERO]

    @compiled
    def evidence(
        self, y: float, law: Any, weight: float, m: float, v: float, at: float, responds: bool
    ) -> tuple[Evidence, Response, Response]:
        return summed_evidence(y, law, weight, m, v, at)

    def matrix_sites(
        self, y: Floats, censored: Floats, means: Floats, covs: Floats
    ) -> tuple[Floats, Floats]:
        """What `site` is to one predictor: slopes `(rows, 3)`, and curvatures `(rows, 3, 3)`."""
        return row_sites(self.compound.form, y, censored, means, covs)

    @compiled
    def variance(self, mean: Any, dispersion: float) -> Any:
        """The least that it can be."""
        return mean

    def check_grouped(self, y: Floats, weights: Floats, log_dispersion: float = -math.inf) -> None:
        self.plain.check_grouped(y, weights, log_dispersion)
