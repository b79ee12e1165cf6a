"""Whether a fit with no drift is sampled, and on which target."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from onlinebayes.engines.streaming.parts.fit import PartFit
from onlinebayes.engines.streaming.parts.sampling import flat
from onlinebayes.engines.streaming.parts.sampling.focus import MOST_AXES
from onlinebayes.engines.streaming.parts.sampling.normality import is_nearly_normal
from onlinebayes.engines.streaming.parts.sampling.rest import FEW_ROWS, read_weights, rows_read
from onlinebayes.engines.streaming.parts.sampling.rows import MOST_COST
from onlinebayes.families.compound.family import LINEAR
from onlinebayes.families.compound.taylor import LOG_KAPPA, MEAN
from onlinebayes.numerics.arrays import Floats
from onlinebayes.posterior.part_predictors import diagonals

_MOST_ROWS = 8192  # that are read at every draw. With no sds a sample of them serves as well.
_MOST_COEFFICIENTS = 1000  # of gamma, whose whole covariance is found from the draws


def choose(
    found: PartFit,
    shared_variances: Callable[[], Floats],
    n_effects: int,
    has_sds: bool,
    has_more: bool = False,
) -> Literal["whole", "reduced"] | None:
    """None if a normal law will do. A fit that `has_more` has sums or priors that it does not list.

    The rows' predictors have `shared_variances` without each group's own noise. In a long table,
    that noise alone is no reason to sample.
    """
    live = found.likelihood
    if _is_normal(found, diagonals(found.points[1]), live.weights):
        return None
    is_long = live.frozen is not None or len(live.rows) > _MOST_ROWS
    if is_long and _is_normal(found, shared_variances(), live.weights):
        return None
    if not has_more and _takes_whole(found, n_effects, has_sds):
        return "whole"
    return None if _is_normal(found, shared_variances(), live.weights) else "reduced"


def _is_normal(found: PartFit, variances: Floats, weights: Floats) -> bool:
    informations = weights[:, None] * np.abs(diagonals(found.sites[1]))
    return is_nearly_normal(found.likelihood.spec.compound.form, variances, informations)


def _takes_whole(found: PartFit, n_effects: int, has_sds: bool) -> bool:
    """Whether it is worth its cost, sites will do for the rest, and it has the fit's kappa."""
    live = found.likelihood
    size = len(found.solution.mean)
    if size > _MOST_COEFFICIENTS or live.layouts.size + n_effects > flat.MOST_COLUMNS:
        return False
    read = read_weights(found)
    return bool(
        np.count_nonzero(read) <= (_MOST_ROWS if has_sds or size > MOST_AXES else FEW_ROWS)
        and _is_normal(found, diagonals(found.points[1]), live.weights - read)
        and rows_read(found, live.design, read).cost < MOST_COST
        and not _shocks_move_kappa(found)
    )


def _shocks_move_kappa(found: PartFit) -> bool:
    """Whether those that the fit leaves to kappa have lowered its logarithm by over an sd."""
    live, solver, solution, (means, covs), *_ = found
    basis = solver.bases[0]
    if not basis.shocks or LOG_KAPPA not in live.layouts.parts:
        return False
    stored = basis.left_out @ solution.mean[solver.gammas[0]]
    products = basis.gram @ stored / basis.gram[0, 0]
    variance = stored @ products - products[0] ** 2
    log_shapes = means[:, LOG_KAPPA] + (live.spec.compound.variance == LINEAR) * means[:, MEAN]
    share = variance * (1 + np.exp(np.average(log_shapes, weights=live.weights)))
    sd = np.sqrt(covs[:, LOG_KAPPA, LOG_KAPPA].min())
    return bool(share > -np.expm1(-sd))
