"""The adjustment of the effects in tiers, given the dense coefficients.

Each cell has a map of its own, as a group has. But the rows cannot tell a level's effect from
those of the cells within it, or a shift of one factor from a shift of another, and such wide
directions must stay as they are. So a draw is first split into what each tier explains in turn,
from the finest on, and a rest, which is only scaled.
"""

from collections.abc import Sequence

import numpy as np

from onlinebayes.engines.quantile.curvature import Curvature
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.target import TierPlaces
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.block_diagonal import BlockDiagonal
from onlinebayes.numerics.runs import runs

_VALUES_AT_ONCE = 2**19  # of the draws: enough that each cell's small products are worth a call


def adjust_tiers(
    fits: Sequence[QuantileFit],
    breads: Sequence[Curvature],
    maps: Sequence[BlockDiagonal],
    draws: Floats,
) -> None:
    """In place, for `draws` as in `adjust`, less their mean. It leaves the effects given θ.

    Each quantile's entry of `maps` takes standard normals to those. The normals of plain effects
    are correlated between quantiles, as the rows' scores are.
    """
    tiers = fits[0].target.tiers
    assert tiers is not None
    dense = fits[0].target.design.shape[1]
    plain = tiers.plain - dense
    finest_first = _finest_first(tiers, dense, dense)
    taus = np.array([fit.target.tau for fit in fits])
    bridge = np.minimum.outer(taus, taus) - np.outer(taus, taus)
    mixing = np.linalg.cholesky(bridge) / np.sqrt(bridge.diagonal())[:, None]
    curvatures = [fit.approximation.curvature for fit in fits]
    whiteners = [each.decoupled[0].transposed for each in curvatures]
    pairs = zip(maps, whiteners, strict=True)
    usual = [float(np.median((own @ whitener).diagonal()[plain])) for own, whitener in pairs]
    for run in runs(len(draws), _VALUES_AT_ONCE // draws[0].size + 1):
        effects = draws[run, :, dense:]
        noise = np.empty(effects.shape)
        for k, curvature in enumerate(curvatures):
            effects[:, k] += draws[run, k, :dense] @ curvature.coupling.T
            explained = _take_explained(curvature, finest_first, effects[:, k], True)
            noise[:, k] = whiteners[k].times(explained)
        noise[..., plain] = mixing @ noise[..., plain]
        for k, own in enumerate(maps):
            mapped = own.times(noise[:, k])
            for nest in breads[k].nests:
                nest.follow(mapped, mapped)
            effects[:, k] = usual[k] * effects[:, k] + mapped


def follow_groups(curvature: Curvature, tiers: TierPlaces, first: int, draws: Floats) -> None:
    """In place: the coefficients from `first` on, now zero, make up for the earlier ones."""
    dense = len(curvature.root)
    effects = draws[:, dense:] + draws[:, :dense] @ curvature.coupling.T
    explained = _take_explained(curvature, _finest_first(tiers, dense, first), effects, False)
    draws[:, first:] = -explained[:, first - dense :]


def _finest_first(tiers: TierPlaces, dense: int, first: int) -> list[Ints]:
    """Each tier's places among the effects, for its coefficients from `first` on."""
    own = (each[each >= first] - dense for each in sorted(tiers.places, key=len, reverse=True))
    return [each for each in own if len(each)]


def _take_explained(
    curvature: Curvature, tiers: Sequence[Ints], effects: Floats, groups_follow: bool
) -> Floats:
    """What each of the tiers explains in turn. The `effects` are left with the rest."""
    covariance = curvature.decoupled[1] if groups_follow else curvature.group_covariance
    explained = np.zeros(effects.shape)
    for places in tiers:
        whole = effects
        if len(places) < effects.shape[1]:
            whole = covariance.times((curvature.crossed.precision @ effects.T).T)
        own = np.zeros(effects.shape)
        own[:, places] = whole[:, places]
        explained += own
        for nest in curvature.nests if groups_follow else ():
            nest.follow(own, own)
        effects -= own
    return explained
