"""The variance that a tilt brings; see `fitting.py`.

The tilted loss has the curvature of the weighted rows, and its peak has the error of the plain
ones. With A_k = Σ w^k x x' for local weights w, its gradient therefore has the variance
A_2 A_1⁻¹ A_0 A_1⁻¹ A_2, which by Gauss and Markov is at least the weighted rows' own A_2.
"""

from typing import Any

import numpy as np

from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.products import group_design, group_gram, weighted_gram
from onlinebayes.engines.quantile.target import penalties, vague_parameters
from onlinebayes.engines.quantile.weighting import SamplingDesign
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.block_diagonal import BlockDiagonal


class TiltVariance:
    """Of a fit that `is_tilted`. `dense` adds to the meat of the dense coefficients."""

    def __init__(self, fit: QuantileFit, survey: SamplingDesign) -> None:
        assert fit.local is not None
        target = self._target = fit.target
        self._to_plain = fit.local.max() / fit.local  # at the scale of the quietest rows
        weights = np.ones(len(fit.local)) if survey.weights is None else survey.weights
        informations = target.tau * (1.0 - target.tau) / fit.approximation.scale**2 / weights
        vague = penalties(target, vague_parameters(target, fit.approximation.parameters))
        weighted = Curvature(target, informations, vague)
        plain = Curvature(target, informations * self._to_plain, vague)

        transfer = weighted.likelihood @ plain.root.T @ plain.root
        plain_meat = weighted_gram(plain.within_groups(target), informations * self._to_plain**2)
        own_meat = weighted_gram(weighted.within_groups(target), informations)
        design_effect = weights.sum() / survey.effective_rows(len(weights))
        self.dense = design_effect * (transfer @ plain_meat @ transfer.T - own_meat)
        self._informations = informations
        self._plain_covariance = plain.group_covariance

    def group_meat(self, variances: Floats) -> BlockDiagonal:
        """In place of Z' diag(variances) Z."""
        groups = self._target.groups
        pattern = self._plain_covariance
        transfer = self._group_transfer()
        plain_meat = group_gram(groups, variances * self._to_plain**2, pattern)
        return transfer @ plain_meat @ transfer.transposed

    def group_design(self) -> Any:
        """In place of Z, in that product."""
        groups = self._target.groups
        plain = group_design(groups._replace(values=groups.values * self._to_plain))
        return plain @ self._group_transfer().transposed.for_scipy()

    def _group_transfer(self) -> BlockDiagonal:
        pattern = self._plain_covariance
        return group_gram(self._target.groups, self._informations, pattern) @ pattern
