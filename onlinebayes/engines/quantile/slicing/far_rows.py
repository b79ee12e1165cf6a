"""A linear model's far rows, summed into one row on each side of the fit.

This is the preprocessing of Portnoy and Koenker (1997). While no far row changes sign, the two sums
have exactly the loss of them all.
"""

import numpy as np

from onlinebayes.engines.quantile.approximation import Approximation
from onlinebayes.engines.quantile.slicing.lines import in_units
from onlinebayes.engines.quantile.target import QuantileTarget, linear_predictor
from onlinebayes.numerics.arrays import Floats

NEAR_REACH = 4.2  # sds of a row's fit: the rows beyond then cost a sweep in some hundreds


class FarRows:
    def __init__(
        self, target: QuantileTarget, approximation: Approximation, reach: float | None = None
    ) -> None:
        self._target = target
        self._approximation = approximation
        residuals = target.response - linear_predictor(target, approximation.mean)
        spreads = approximation.curvature.spreads(target)
        self._is_near = np.abs(residuals) < (reach or NEAR_REACH) * spreads
        far = np.flatnonzero(~self._is_near)
        signs = np.where(residuals[far] < 0.0, -1.0, 1.0)
        sides = np.array([~self._is_near & (residuals >= 0.0), ~self._is_near & (residuals < 0.0)])
        self._design = sides @ target.design
        self._residuals = sides @ residuals
        # In single precision, and in scales: sign(r) x and |r|, as in `ReducedLoss`.
        self._hinges = np.asarray(target.design[far], np.float32)
        self._hinges *= signs[:, None].astype(np.float32)
        self._gaps = in_units(np.abs(residuals[far]), approximation.scale)

    def reduced(self) -> tuple[QuantileTarget, Approximation]:
        """The near rows and then the two sums. The scale's prior counts the rows that are gone."""
        target, approximation, is_near = self._target, self._approximation, self._is_near
        design, residuals = self._design, self._residuals
        shape = target.prior.shape + len(self._gaps) - len(design)
        return (
            target._replace(
                design=np.vstack([np.asarray(target.design)[is_near], design]),
                response=np.append(
                    target.response[is_near], residuals + design @ approximation.mean
                ),
                prior=target.prior._replace(shape=shape),
            ),
            approximation._replace(
                residuals=np.append(approximation.residuals[is_near], residuals),
                spreads=np.append(approximation.spreads[is_near], np.zeros(len(design))),
            ),
        )

    def left_out(self, coefficients: Floats) -> Floats:
        """For each row of coefficients, the far rows' loss less that of their sums."""
        unit = self._approximation.scale
        moves = coefficients - self._approximation.mean
        crossings = (moves / unit).astype(np.float32) @ self._hinges.T
        crossings -= self._gaps
        hinges = np.maximum(crossings, 0.0, out=crossings).sum(axis=1).astype(float)
        beyond = (moves @ self._design.T - self._residuals) * [1.0, -1.0]
        return unit * hinges - np.maximum(beyond, 0.0).sum(axis=1)
