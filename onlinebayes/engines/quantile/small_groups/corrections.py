"""Which quantiles take a share of a location model. Those with the same priors use one model."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.priors import Law
from onlinebayes.engines.quantile.local_scale import Covariates
from onlinebayes.engines.quantile.responses import Extent
from onlinebayes.engines.quantile.small_groups.location import Powers
from onlinebayes.engines.quantile.small_groups.plain_levels import ENOUGH_BEYOND, FEWEST_LEVELS
from onlinebayes.engines.quantile.small_groups.share import Share
from onlinebayes.engines.quantile.small_groups.ties import Ties
from onlinebayes.engines.quantile.small_groups.totals import SmallGroups
from onlinebayes.engines.quantile.target import MANY_ROWS_A_COEFFICIENT, QuantileTarget
from onlinebayes.engines.quantile.weighting import SamplingDesign
from onlinebayes.numerics.arrays import Floats, Ints

_FEWEST_FREE = 30  # rows in no tie: fewer show no law
_FREE_A_LEVEL = 1.3  # with fewer, and most rows tied, the check loss forecasts better
_SEEDING_DRAWS = 16  # their order follows the model's seed, and not the data's units


class Correction(NamedTuple):
    groups: SmallGroups
    share: Share


def corrections_for(
    basis: Basis,
    target_of: Callable[[int], QuantileTarget],
    priors: Sequence[Mapping[str, Law]],
    covariates: Covariates,
    extent: Extent,
    survey: SamplingDesign,
    forgets: bool,
    jitter: float,
) -> dict[int, Correction | None]:
    """By the place of each quantile that needs one, whose unweighted target is `target_of` that.

    It is None where ties leave the check loss to serve alone.
    """
    rows = covariates.rows
    totals = survey.weights if forgets and survey.weights is not None else survey.counts
    powers = Powers(totals * np.ones(len(rows)), survey.counts)
    targets = [target_of(k) for k in range(len(priors))]
    chosen = [k for k, each in enumerate(targets) if _are_small(basis, rows, powers, each.tau)]
    found: dict[int, Correction | None] = dict.fromkeys(chosen)
    if not chosen:
        return found
    values = rows[:, basis.encoder.response_slot()]
    ties = Ties.of(values, targets[0].response, powers.totals, jitter)
    if not _leave_enough(ties, basis):
        return found
    models: dict[int, SmallGroups] = {}
    for k in chosen:
        if (first := priors.index(priors[k])) not in models:
            models[first] = SmallGroups(basis, targets[k], covariates, extent, ties, powers)
        if share := models[first].share(targets[k].tau, survey.weights):
            found[k] = Correction(models[first], share)
    return found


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
        groups.add_variances(records, shares, np.random.default_rng(_seed(positions)))
    return records


def _seed(positions: Floats) -> Ints:
    """From the chains' last parameter, which the sandwich leaves as it is."""
    return positions[:_SEEDING_DRAWS, 0, -2].argsort()


def _by_model(
    corrections: Sequence[Correction | None],
) -> dict[SmallGroups, list[tuple[int, Share]]]:
    chosen: dict[SmallGroups, list[tuple[int, Share]]] = {}
    for k, each in enumerate(corrections):
        if each:
            chosen.setdefault(each.groups, []).append((k, each.share))
    return chosen


def _leave_enough(ties: Ties, basis: Basis) -> bool:
    """Whether the rows in no tie can show the errors' law and the groups' effects."""
    free = len(ties.shifts) - len(ties.rows)
    levels = max(basis.layout.counts[each.factor] for each in basis.layout.groupings)
    return free >= max(_FEWEST_FREE, min(len(ties.rows), _FREE_A_LEVEL * levels))


def _are_small(basis: Basis, rows: Floats, powers: Powers, tau: float) -> bool:
    """Whether some term has many levels, most of them with few rows."""
    enough = min(ENOUGH_BEYOND / min(tau, 1.0 - tau), MANY_ROWS_A_COEFFICIENT)
    for grouping in basis.layout.groupings:
        sizes = np.bincount(rows[:, grouping.factor].astype(np.intp), powers.totals)
        sizes = sizes[sizes > 0]
        if len(sizes) >= FEWEST_LEVELS and np.median(sizes) < enough:
            return True
    return False
