"""The location model: response = linear predictor + a local scale × an error of a learned law.

It is fitted by expectation propagation. Each row has a Gaussian *site*, and its *cavity* is the law
of its predictor given the other rows. The row's rank in the law of cavity plus error is uniform,
however small its group. So the error of the same rank, its *imputed* error, has the errors' own
law, where a residual's would be too narrow.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import parameter_steps, prior_pull
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.local_scale import Covariates, local_scale
from onlinebayes.engines.quantile.responses import Extent, winsorise
from onlinebayes.engines.quantile.small_groups.error_law import ErrorLaw
from onlinebayes.engines.quantile.target import (
    QuantileTarget,
    count_coefficients,
    linear_predictor,
    penalties,
    sum_rows,
    weigh,
)
from onlinebayes.numerics.arrays import Floats

_SD_IN_SCALES = 2.5  # of normal errors, in the working likelihood's scales at the median
_RESCALINGS = 3  # steps at which the local scales are fitted again
_MOST_STEPS = 40  # normal errors take under ten; a law with an edge goes on sharpening
_DAMPING = 0.7  # the share of a new site that is taken
_TOLERANCE = 0.01  # of the predictors' sds and of the log sds, in one step
_MOST_LEVERAGE = 1.0 - 1e-9  # keeps a cavity's variance finite
_OUTLYING = 2.0  # sds, beyond which a residual counts for no more in the start


class Location(NamedTuple):
    """The Gaussian that some sites imply. From `precisions` on, each field is for the rows."""

    mean: Floats
    parameters: Floats
    curvature: Curvature
    precisions: Floats  # of the sites
    fitted: Floats
    variances: Floats
    cavity_means: Floats
    cavity_variances: Floats

    @classmethod
    def of(
        cls, target: QuantileTarget, parameters: Floats, precisions: Floats, linear: Floats
    ) -> tuple["Location", Floats]:
        """Also the parameters' next step. A site is exp(`linear` η − `precisions` η² / 2)."""
        penalty = penalties(target, parameters)
        curvature = Curvature(target, precisions, penalty)
        pull = prior_pull(target, penalty, np.zeros(count_coefficients(target)))
        mean = curvature.solve(sum_rows(target, linear) + pull)
        fitted = linear_predictor(target, mean)
        variances = curvature.spreads(target) ** 2 + 1e-300
        cavity_variances = variances / (1.0 - np.minimum(precisions * variances, _MOST_LEVERAGE))
        cavity = fitted - (linear - precisions * fitted) * cavity_variances, cavity_variances
        found = cls(mean, parameters, curvature, precisions, fitted, variances, *cavity)
        return found, parameter_steps(target, curvature, penalty, mean, parameters)


def locate(
    target: QuantileTarget, covariates: Covariates, extent: Extent, powers: Floats
) -> tuple[Location, Floats]:
    """The fit of a `target` without weights, and the imputed errors.

    Each row's likelihood is raised to one of the `powers`.
    """
    response = target.response
    fit, linear, scale = _start(target, extent, powers)
    law = ErrorLaw.first()
    precision = 1.0
    parameters = fit.parameters
    for step in range(_MOST_STEPS):
        if step < _RESCALINGS:
            sizes = np.sqrt((response - fit.fitted) ** 2 + fit.variances)
            scales = scale * local_scale(covariates, sizes, powers, fit.cavity_means).relative
        values = (response - fit.cavity_means) / scales
        noise = fit.cavity_variances / scales**2
        law, slopes, bend = law.stepped(values, noise, powers)
        # All sites share one precision. With their own, two rows that disagree both let go.
        precision = bend / float(powers @ (1.0 / (1.0 + precision * noise)))
        precision = float(np.clip(precision, *law.information_bounds()))
        precisions = powers * precision / scales**2
        wanted = (
            precisions * fit.cavity_means + powers * (1.0 + precision * noise) * slopes / scales
        )
        linear = linear + _DAMPING * (wanted - linear)
        precisions = fit.precisions + _DAMPING * (precisions - fit.precisions)
        earlier = fit.fitted
        fit, steps = Location.of(target, parameters, precisions, linear)
        parameters = parameters + steps
        change = np.mean((fit.fitted - earlier) ** 2 / fit.variances) ** 0.5
        if step >= _RESCALINGS and max(change, np.abs(steps).max()) < _TOLERANCE:
            break
    values = (response - fit.cavity_means) / scales
    return fit, scales * law.without_noise(values, fit.cavity_variances / scales**2)


def _start(
    target: QuantileTarget, extent: Extent, powers: Floats
) -> tuple[Location, Floats, float]:
    """From the median's fit. Also the sites' linear terms, and the errors' sd."""
    weighted = weigh(target._replace(tau=0.5), powers)
    median = winsorise(weighted, lambda each, _: each, extent, powers)[1]
    residuals = target.response - linear_predictor(target, median.mean)
    scale = _SD_IN_SCALES * median.scale
    precisions = powers / scale**2
    drawn_in = target.response - residuals + residuals.clip(-_OUTLYING * scale, _OUTLYING * scale)
    linear = precisions * drawn_in
    return Location.of(target, median.parameters, precisions, linear)[0], linear, scale
