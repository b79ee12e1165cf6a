"""The adjustment of the effects in tiers, given the dense coefficients.

As for those, a draw is taken to the gradient that would have put it there, that is given the meat's
covariance, and the bread is solved for it. A cell's own normals stay with it, so a small cell keeps
the skew of its posterior. The rows cannot tell a shift of one factor from a shift of another. Such
wide directions are left over from the solves, and are only scaled.
"""

from collections.abc import Sequence

import numpy as np

from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.target import TierPlaces
from onlinebayes.engines.quantile.tiered.factor import TierFactor
from onlinebayes.engines.quantile.tiered.meat import ClusterNoise, TierMeat
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.runs import runs

_VALUES_AT_ONCE = 2**19  # of the draws: enough that each cell's small products are worth a call


def adjust_tiers(
    fits: Sequence[QuantileFit],
    breads: Sequence[Curvature],
    meats: Sequence[TierMeat],
    clusters: ClusterNoise | None,
    draws: Floats,
) -> None:
    """In place, for `draws` as in `adjust`, less their mean. It leaves the effects given θ.

    The normals of plain effects are correlated between quantiles, as the rows' scores are. With
    `clusters`, their totals do that.
    """
    tiers = fits[0].target.tiers
    assert tiers is not None
    dense = fits[0].target.design.shape[1]
    plain = tiers.plain - dense
    taus = np.array([fit.target.tau for fit in fits])
    bridge = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    mixing = np.linalg.cholesky(bridge) / np.sqrt(bridge.diagonal())[:, None]
    parts = list(runs(len(draws), _VALUES_AT_ONCE // draws[0].size + 1))
    maps = [
        _TierMap(tiers, fit.approximation.curvature, bread, meat, [draws[run, k] for run in parts])
        for k, (fit, bread, meat) in enumerate(zip(fits, breads, meats, strict=True))
    ]
    for run in parts:
        noises, rests = zip(*(own.split(draws[run, k]) for k, own in enumerate(maps)), strict=True)
        noise = np.stack(noises, axis=1)
        if clusters is None and len(fits) > 1:
            noise[plain] = mixing @ noise[plain]
        shared = None if clusters is None else clusters.of(run)
        for k, own in enumerate(maps):
            draws[run, k, dense:] = own.joined(noise[:, k], shared, rests[k]).T
    if clusters is not None:
        draws[..., dense:] -= draws[..., dense:].mean(axis=0)


class _TierMap:
    """Of one quantile, whose draws come in `parts`. Its own arrays are as for `TierFactor`."""

    def __init__(
        self,
        tiers: TierPlaces,
        drawn: Curvature,
        bread: Curvature,
        meat: TierMeat,
        parts: Sequence[Floats],
    ) -> None:
        self._coupling = drawn.coupling
        self._drawn = drawn.in_tiers
        self._bread = bread.in_tiers
        self._meat = TierFactor(meat.own, tiers, len(drawn.root))
        factors = self._drawn, self._bread, self._meat
        precisions, curvatures, variances = (each.matrix.diagonal() for each in factors)
        if meat.totals is not None:
            variances += meat.totals.power(2).sum(axis=1)
            self._totals = (meat.totals * self._excess(parts)[:, None]).tocsr()
        self._usual_ratio = np.median(np.sqrt(variances * precisions) / curvatures)

    def _excess(self, parts: Sequence[Floats]) -> Floats:
        """Each effect's sd over the approximation's. Its own normals carry that, but no others."""
        gradients = (self._drawn.matrix @ self._effects(each) for each in parts)
        squares = sum(np.vecdot(each, each) for each in gradients)
        return np.sqrt(squares / sum(map(len, parts)) / self._drawn.matrix.diagonal())

    def _effects(self, draws: Floats) -> Floats:
        """Given θ."""
        dense = self._coupling.shape[1]
        effects = self._coupling @ draws[:, :dense].T
        effects += draws[:, dense:].T
        return effects

    def split(self, draws: Floats) -> tuple[Floats, Floats]:
        """Standard normals for each cell, and what they leave of the effects."""
        effects = self._effects(draws)
        gradient = self._drawn.matrix @ effects
        effects -= self._drawn.solve(gradient)
        return self._drawn.whiten(gradient), effects

    def joined(self, noise: Floats, of_clusters: Floats | None, rest: Floats) -> Floats:
        gradient = self._meat.colour(noise)
        if of_clusters is not None:
            gradient += self._totals @ of_clusters
        return self._bread.solve(gradient) + self._usual_ratio * rest


def follow_groups(curvature: Curvature, tiers: TierPlaces, first: int, draws: Floats) -> None:
    """In place: the coefficients from `first` on, now zero, make up for the earlier ones."""
    dense = len(curvature.root)
    effects = draws[:, dense:] + draws[:, :dense] @ curvature.coupling.T
    for own in (tiers.places[place] for place, _ in tiers.partners):
        if len(places := own[own >= first] - dense):
            pulls = (curvature.crossed.precision @ effects.T).T
            step = curvature.group_covariance.times(pulls)[:, places]
            effects[:, places] -= step
            draws[:, dense + places] = -step
