"""Forecasts between refits: one Newton step from the last fit, on the rows that have come since.

While the rows no more than double and follow the same model, that step is as good as a refit to
first order, and it reads only the new rows. A step longer than chance explains calls for a refit.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.target import count_rows
from onlinebayes.numerics.arrays import Floats
from onlinebayes.records import saved

MOST_GROWTH = 2.0
_MOST_COLUMNS = 128  # so that the matrices add little to a file
_FEWEST_BEYOND = 2.0  # rows beyond the quantile for each coefficient, for a usable curvature
_CHANCE = 4.0  # sds of the step's chi-square


@saved("newton_steps")
class NewtonSteps(NamedTuple):
    """For each quantile, the `curvatures` of the loss and the rows' mean density at the fit."""

    curvatures: Floats
    densities: Floats
    jitter: float

    @classmethod
    def of(cls, fits: list[QuantileFit], basis: Basis, jitter: float) -> "NewtonSteps | None":
        """None unless the model is linear, and its rows are many and alike."""
        if fits[0].target.components or basis.size > _MOST_COLUMNS:
            return None
        for fit in fits:
            beyond = count_rows(fit.target) * min(fit.target.tau, 1.0 - fit.target.tau)
            if fit.local is not None or beyond < _FEWEST_BEYOND * basis.size:
                return None
        approximations = [fit.approximation for fit in fits]
        curvatures = np.array([each.scale * each.curvature.precision for each in approximations])
        gram = basis.transform.T @ basis.gram @ basis.transform
        return cls(curvatures, np.trace(curvatures, axis1=1, axis2=2) / (gram.trace() or 1), jitter)

    def taken(self, basis: Basis, taus: Floats, means: Floats, rows: Floats) -> Floats | None:
        """The `means` `(quantiles, coefficients)` after these rows; None calls for a refit."""
        layout = basis.layout
        design = basis.matrix(rows)
        residuals = rows[:, basis.encoder.response_slot()] - layout.offset(rows) - means @ design.T
        below = np.clip(0.5 - residuals / self.jitter, 0, 1) if self.jitter else residuals < 0.0
        gradients = (taus[:, None] - below) @ design
        curvatures = self.curvatures + self.densities[:, None, None] * (design.T @ design)
        try:
            steps = np.linalg.solve(curvatures, gradients[..., None])[..., 0]
        except np.linalg.LinAlgError:
            return None
        lengths = (steps * gradients).sum(axis=1) * self.densities / (taus * (1.0 - taus))
        by_chance = basis.size + _CHANCE * math.sqrt(2.0 * basis.size)
        is_short = (lengths < by_chance * len(rows) / layout.n_seen) & (self.densities > 0)
        return means + steps if is_short.all() else None
