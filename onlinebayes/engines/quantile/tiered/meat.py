"""The meat of the sandwich for the effects in tiers, given the dense coefficients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.quantile.approximation import smooth_loss
from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.products import group_design, sum_by_group
from onlinebayes.engines.quantile.sparse_design import sparse_rows
from onlinebayes.engines.quantile.target import Groups, penalties
from onlinebayes.engines.quantile.tilt_variance import TiltVariance
from onlinebayes.engines.quantile.weighting import SamplingDesign
from onlinebayes.numerics.arrays import Floats


class TierMeat(NamedTuple):
    """The gradient's covariance is `own`, plus the products of any clusters' `totals`.

    Those have a column for each cluster. So have the dense coefficients' `dense_totals`.
    """

    own: Any
    totals: Any = None
    dense_totals: Any = None

    @staticmethod
    def of(
        fit: QuantileFit,
        bread: Curvature,
        tilt: TiltVariance | None,
        survey: SamplingDesign,
        multiplier: float,
    ) -> "TierMeat":
        """As for the dense coefficients. The `multiplier` is that of the scores."""
        target, estimate = fit.estimate
        clusters = survey.clusters
        unit = multiplier / estimate.scale
        scores = smooth_loss(estimate.residuals, estimate.spreads, target.tau)[1]
        below = target.tau - scores
        variances = np.abs(below * (1.0 - below))
        if clusters is None:
            exchangeable = np.full(len(scores), target.tau * (1.0 - target.tau))
            variances = exchangeable if survey.is_equal else variances + scores**2
        design = tilt.group_design() if tilt else group_design(target.groups)
        penalty = penalties(target, estimate.parameters).split(target.design.shape[1])[1]
        own = (design.T @ (design * (unit**2 * variances)[:, None])).tocsr() + penalty.for_scipy()
        if clusters is None:
            return TierMeat(own)
        count = int(clusters.max()) + 1
        scores *= unit * np.sqrt(count / (count - 1))
        totals = (design.T @ sparse_rows(clusters[:, None], scores[:, None], count)).tocsr()
        of_dense = sum_by_group(Groups.of(clusters), scores, bread.within_groups(target))
        return TierMeat(own, totals, of_dense.T)


class ClusterNoise:
    """A standard normal for each cluster and draw, which multiplies its totals.

    The dense coefficients' gradients, which are their `noise` times the `factor` of their meat,
    have their share of those normals already.
    """

    def __init__(self, meats: Sequence[TierMeat], factor: Floats, noise: Floats) -> None:
        whitened = np.linalg.solve(factor, np.vstack([each.dense_totals for each in meats]))
        axes, shares, self._directions = np.linalg.svd(whitened, full_matrices=False)
        self._given = shares[:, None] * (noise @ axes).T
        self._lost = 1 - np.sqrt((1 - shares**2).clip(0))[:, None]
        self._rng = np.random.default_rng(0)

    def of(self, draws: slice) -> Floats:
        """`(clusters, draws)`, for each run of the draws in turn."""
        given = self._given[:, draws]
        found = self._rng.standard_normal((self._directions.shape[1], given.shape[1]))
        found += self._directions.T @ (given - self._lost * (self._directions @ found))
        return found
