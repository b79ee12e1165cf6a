"""Forecasts between refits: one Newton step from the last fit, on the rows that have come since.

While the rows no more than double and follow the same model, that step is as good as a refit to
first order, and it needs only sums over the new rows. A step longer than chance explains calls for
a refit.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.target import count_rows
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.checks import expect, expect_finite
from onlinebayes.records import saved

MOST_GROWTH = 2.0
_MOST_COLUMNS = 128  # so that the matrices add little to a file
_FEWEST_BEYOND = 2.0  # rows beyond the quantile for each coefficient, for a usable curvature
_CHANCE = 4.0  # sds of the step's chi-square


@saved("newton_steps")
class NewtonSteps(NamedTuple):
    """For each quantile, the `curvatures` of the loss and the rows' mean density at the fit.

    The next `n_rows` after the fit's own have the cross-products `gram`, and each quantile's loss
    over them falls by `gradients`.
    """

    curvatures: Floats
    densities: Floats
    jitter: float
    n_rows: int
    gram: Floats
    gradients: Floats

    @classmethod
    def of(cls, fits: list[QuantileFit], basis: Basis, jitter: float) -> "NewtonSteps | None":
        """None unless the model is linear, and its rows are many and alike."""
        if fits[0].target.components or basis.tiers or basis.size > _MOST_COLUMNS:
            return None
        for fit in fits:
            beyond = count_rows(fit.target) * min(fit.target.tau, 1.0 - fit.target.tau)
            if fit.local is not None or beyond < _FEWEST_BEYOND * basis.size:
                return None
        approximations = [fit.approximation for fit in fits]
        curvatures = np.array([each.scale * each.curvature.precision for each in approximations])
        gram = basis.transform.T @ basis.gram @ basis.transform
        densities = np.trace(curvatures, axis1=1, axis2=2) / (gram.trace() or 1)
        return cls(curvatures, densities, jitter, 0, 0 * gram, np.zeros(curvatures.shape[:2]))

    def after(self, basis: Basis, taus: Floats, means: Floats, rows: Floats) -> "NewtonSteps":
        """With these rows too. The `means` `(quantiles, coefficients)` are the fit's."""
        design = basis.matrix(rows)
        responses = rows[:, basis.encoder.response_slot()] - basis.layout.offset(rows)
        residuals = responses - means @ design.T
        below = np.clip(0.5 - residuals / self.jitter, 0, 1) if self.jitter else residuals < 0.0
        return self._replace(
            n_rows=self.n_rows + len(rows),
            gram=self.gram + design.T @ design,
            gradients=self.gradients + (taus[:, None] - below) @ design,
        )

    def present_curvatures(self) -> Floats:
        return self.curvatures + self.densities[:, None, None] * self.gram

    def moves(self, taus: Floats, n_fitted: int) -> Floats | None:
        """Of each quantile's coefficients. None calls for a refit."""
        try:
            moves = np.linalg.solve(self.present_curvatures(), self.gradients[..., None])[..., 0]
        except np.linalg.LinAlgError:
            return None
        lengths = (moves * self.gradients).sum(axis=1) * self.densities / (taus * (1.0 - taus))
        size = len(self.gram)
        by_chance = size + _CHANCE * math.sqrt(2.0 * size)
        is_short = (lengths < by_chance * self.n_rows / n_fitted) & (self.densities > 0)
        return moves if is_short.all() else None

    def check(self, n_quantiles: int, size: int) -> None:
        """Of a file."""
        expect(self.curvatures.shape == (n_quantiles, size, size), "curvatures")
        expect(0 <= self.jitter < math.inf, "curvatures")
        for values in (self.curvatures, self.densities, self.gram, self.gradients):
            expect_finite("curvatures", values)
