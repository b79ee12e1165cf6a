"""The count model's default priors, on the scale of the log mean."""

import math
from collections.abc import Mapping

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import HalfCauchy, Law, fixed_prior
from onlinebayes.numerics.arrays import Floats

WIDTH = 2.5
SD_PRIOR = HalfCauchy(1.0)
LOG_SD_BOUNDS = (-14.0, 14.0)
LOG_KAPPA_BOUNDS = (-8.0, 20.0)
KAPPA_PRIOR = "1 / sqrt(kappa) ~ HalfCauchy(1)"


def coefficient_prior(
    basis: Basis, prior: Mapping[str, Law], total_count: float, total_offset: float
) -> tuple[Floats, Floats]:
    """The precision and linear term of the fixed part, centred on the log of the mean count."""
    n = basis.gram[0, 0]
    centre = math.log((max(total_count, 0) + 0.5 * min(n, 1)) / n) - total_offset / n
    return fixed_prior(basis, prior, WIDTH, centre)


def log_kappa_prior(prior: Mapping[str, Law], log_kappa: Floats) -> Floats:
    """The default keeps mass near the Poisson limit, so data with no excess spread can say so."""
    if "kappa" in prior:
        return prior["kappa"].log_density_of_log(log_kappa)
    return SD_PRIOR.log_density_of_log(-log_kappa / 2)
