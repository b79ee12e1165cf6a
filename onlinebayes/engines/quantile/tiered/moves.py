"""One quantile's collapsed Gibbs sweeps, shaped by its approximation and judged by the loss."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from onlinebayes.design.components import recorded, sd_mask
from onlinebayes.engines.chains.tiered import CollapsedRows
from onlinebayes.engines.quantile.approximation import Approximation, smooth_loss
from onlinebayes.engines.quantile.gibbs import draw_scale
from onlinebayes.engines.quantile.schedule import Effort
from onlinebayes.engines.quantile.target import QuantileTarget, check_loss
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.collapsed.sums import Sites
from onlinebayes.numerics.collapsed.sweep import Point
from onlinebayes.numerics.jit import uncompiled
from onlinebayes.numerics.methods import compiled_for_tuple

_RESIDUAL, _MULTIPLIER = range(2)
_TOGETHER = 8  # effects of a cell: the loss has corners, so a move of more is seldom a long one
_ROW_SECONDS = 2e-9  # of one row's loss


class LossRows(NamedTuple):
    """A `RowLikelihood`. A row's shift is in the response's units, from the approximation's fit."""

    data: Floats
    tau: float
    sharpness: float  # 1 / σ
    together: int = _TOGETHER

    @compiled_for_tuple
    def log_density(self, data: Floats, i: int, shift: float) -> float:
        residual = data[_RESIDUAL, i] - data[_MULTIPLIER, i] * shift
        return -self.sharpness * max(self.tau * residual, (self.tau - 1.0) * residual)


class TierMoves:
    """The `target` has the `rows` times their `multipliers`."""

    least_moving = 0.0

    def __init__(
        self,
        rows: CollapsedRows,
        multipliers: Floats | float,
        target: QuantileTarget,
        approximation: Approximation,
    ) -> None:
        assert target.tiers is not None
        self._rows = rows
        self._target = target
        self._approximation = approximation
        self._is_sd = sd_mask(target.components)
        prior = target.prior
        residuals, scale = approximation.residuals, approximation.scale
        self._data = np.column_stack(np.broadcast_arrays(residuals, multipliers))

        precisions = np.zeros(rows.size)
        for each in target.components:
            precisions[each.coefficients] = 1.0
        precisions[: len(prior.stretches)] /= prior.stretches**2
        precisions[target.tiers.plain] = prior.width**-2
        linear = np.zeros(rows.size) if target.tilt is None else target.tilt / scale
        dense_prior = prior.precision, prior.linear
        self._gibbs = rows.gibbs(
            precisions, linear, [dense_prior], prior.components, target.tiers.restrictions
        )

        _, scores, near, densities = smooth_loss(residuals, approximation.spreads, target.tau)
        curvatures = np.bincount(near, densities, len(residuals)) * multipliers**2
        self._sites = Sites.of_one_output(scores * multipliers / scale, curvatures / scale)

    def prepare(self, effort: int) -> float:
        typical = None if effort == Effort.WARMING else self._approximation.parameters
        self._surrogate = self._gibbs.surrogate(self._sites, typical)
        return self._gibbs.seconds(_ROW_SECONDS)

    def run(self, rng: Generator, position: Floats, out: Floats) -> None:
        size = self._rows.size
        tau = float(self._target.tau)
        sds = position[size:-1]
        parameters = np.log(sds, out=sds.copy(), where=self._is_sd)
        shifts = self._rows.fitted(position[:size] - self._approximation.mean)
        point = Point(position[:size], parameters, shifts)
        likelihood = LossRows(self._data, tau, 1.0)
        workspace = self._gibbs.workspace(likelihood)
        for record in out:
            residuals = self._data[:, _RESIDUAL] - self._data[:, _MULTIPLIER] * shifts[:, 0]
            loss = check_loss(residuals, tau)
            position[-1] = uncompiled(draw_scale)(rng, self._target.prior, len(residuals), loss)
            likelihood = likelihood._replace(sharpness=1.0 / float(position[-1]))
            self._gibbs.sweep(rng, self._surrogate, point, likelihood, workspace)
            sds[:] = recorded(parameters, self._is_sd)
            record[:] = position
