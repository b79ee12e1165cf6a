"""The count model's default priors, on the scale of the log mean."""

import math
from collections.abc import Mapping

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import HalfCauchy, Law, fixed_prior
from onlinebayes.numerics.arrays import Floats

WIDTH = 2.5  # one sd of an effect is a factor of twelve
SD_PRIOR = HalfCauchy(1.0)
LOG_SD_BOUNDS = (-14.0, 14.0)  # past these a precision is lost in rounding


def coefficient_prior(
    basis: Basis, prior: Mapping[str, Law], total_count: float, total_offset: float
) -> tuple[Floats, Floats]:
    """The precision and linear term of the fixed part, centred on the log of the mean count."""
    return fixed_prior(basis, prior, WIDTH, centre(basis, total_count, total_offset))


def centre(basis: Basis, total_count: float, total_offset: float) -> float:
    n = basis.gram[0, 0]
    return math.log((max(total_count, 0) + 0.5 * min(n, 1)) / n) - total_offset / n
