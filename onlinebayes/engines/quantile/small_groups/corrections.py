"""Which quantiles take their groups' effects from a location model, and which from the ranks.

Those with the same priors use one model.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law
from onlinebayes.engines.quantile.fitting import QuantileFit
from onlinebayes.engines.quantile.local_scale import Covariates
from onlinebayes.engines.quantile.responses import Extent
from onlinebayes.engines.quantile.small_groups.location import Powers
from onlinebayes.engines.quantile.small_groups.plain_levels import ENOUGH_BEYOND, FEWEST_LEVELS
from onlinebayes.engines.quantile.small_groups.ranks import Ranked, RankedGroups
from onlinebayes.engines.quantile.small_groups.share import Share
from onlinebayes.engines.quantile.small_groups.terms import GroupTerms
from onlinebayes.engines.quantile.small_groups.ties import Ties
from onlinebayes.engines.quantile.small_groups.totals import SmallGroups
from onlinebayes.engines.quantile.target import MANY_ROWS_A_COEFFICIENT, QuantileTarget
from onlinebayes.engines.quantile.weighting import SamplingDesign
from onlinebayes.numerics.arrays import Floats, Ints

_FEWEST_FREE = 30  # rows in no tie: fewer show no law
_MOST_TIED = 0.5  # of the rows: with more, the ranks forecast better than a law of the errors
_HARDLY_BEYOND = 0.9  # rows of a level beyond its quantile: with fewer, the check loss overfits it
_FEWEST_OVERFITTED = 5  # such levels: with fewer, too few rows lie beyond in all, which warns
_SEEDING_DRAWS = 16  # their order follows the model's seed, and not the data's units


class Located(NamedTuple):
    groups: SmallGroups
    share: Share

    @property
    def response(self) -> Floats:
        return self.share.response

    def left_of(self, target: QuantileTarget) -> QuantileTarget:
        return self.groups.left_of(target, self.share)

    def added_to(self, fit: QuantileFit) -> QuantileFit:
        return self.groups.added_to(fit, self.share)


Correction = Located | Ranked


def corrections_for(
    basis: Basis,
    target_of: Callable[[int], QuantileTarget],
    priors: Sequence[Mapping[str, Law]],
    covariates: Covariates,
    extent: Extent,
    survey: SamplingDesign,
    forgets: bool,
    jitter: float,
) -> list[Correction | None]:
    """For each quantile, whose unweighted target is `target_of` its place."""
    rows = covariates.rows
    totals = survey.weights if forgets and survey.weights is not None else survey.counts
    powers = Powers(totals * np.ones(len(rows)), survey.counts)
    targets = [target_of(k) for k in range(len(priors))]
    shapes = [_shape_of(rows[:, each.factor], powers) for each in basis.layout.groupings]
    if not any(shape.is_small(each.tau) for shape in shapes for each in targets):
        return [None] * len(targets)
    values = rows[:, basis.encoder.response_slot()]
    ties = Ties.of(values, targets[0].response, powers.totals, jitter)
    is_free = ties.is_free
    shows_law = np.average(~is_free, weights=powers.totals) < _MOST_TIED
    shows_law &= is_free.sum() >= _FEWEST_FREE

    @functools.cache
    def located(k: int) -> SmallGroups:
        return SmallGroups(GroupTerms(basis, targets[k]), covariates, extent, ties, powers)

    @functools.cache
    def ranked(k: int) -> RankedGroups:
        unjittered = values - basis.layout.offset(rows)
        return RankedGroups(GroupTerms(basis, targets[k]), unjittered, is_free, extent, powers)

    def correction(k: int) -> Correction | None:
        first, tau = priors.index(priors[k]), targets[k].tau
        is_wanted = shows_law and any(shape.is_biased(tau) for shape in shapes)
        if is_wanted and (share := located(first).share(tau, survey.weights)):
            return Located(located(first), share)
        if len(ties.rows) and any(shape.is_small(tau) for shape in shapes):
            return ranked(first).at(tau, survey.weights)
        return None

    return [correction(k) for k in range(len(targets))]


def add_errors(
    positions: Floats, corrections: Sequence[Correction | None], clusters: Ints | None
) -> None:
    """To draws `(draws, quantiles, position)`. All quantiles take them from the same normals."""
    seed = _seed(positions)
    for groups, shares in _by_model(corrections).items():
        groups.add_errors(positions, shares, clusters, np.random.default_rng(seed))


def summed_variances(
    positions: Floats, corrections: Sequence[Correction | None], size: int
) -> Floats:
    """What `add_errors` would make of the parameters, which follow `size` coefficients."""
    records = positions[..., size:-1].copy()
    for groups, shares in _by_model(corrections).items():
        if isinstance(groups, SmallGroups):
            groups.add_variances(records, shares, np.random.default_rng(_seed(positions)))
    return records


def _seed(positions: Floats) -> Ints:
    """From the chains' last parameter, which the sandwich leaves as it is."""
    return positions[:_SEEDING_DRAWS, 0, -2].argsort()


def _by_model(
    corrections: Sequence[Correction | None],
) -> dict[SmallGroups | RankedGroups, list[tuple[int, Any]]]:
    chosen: dict[SmallGroups | RankedGroups, list[tuple[int, Any]]] = {}
    for k, each in enumerate(corrections):
        if each:
            own = each.share if isinstance(each, Located) else each
            chosen.setdefault(each.groups, []).append((k, own))
    return chosen


class _Shape(NamedTuple):
    """Of a group term: its count of `levels`, and the `rows` of the median one."""

    levels: int
    rows: float

    def is_small(self, tau: float) -> bool:
        return self.rows < min(ENOUGH_BEYOND / min(tau, 1.0 - tau), MANY_ROWS_A_COEFFICIENT)

    def is_biased(self, tau: float) -> bool:
        """Whether the check loss would be, even with no ties."""
        is_overfitted = self.rows * min(tau, 1.0 - tau) < _HARDLY_BEYOND
        fewest = _FEWEST_OVERFITTED if is_overfitted else FEWEST_LEVELS
        return self.is_small(tau) and self.levels >= fewest


def _shape_of(codes: Floats, powers: Powers) -> _Shape:
    sizes = np.bincount(codes.astype(np.intp), powers.totals)
    sizes = sizes[sizes > 0]
    return _Shape(len(sizes), float(np.median(sizes)))
