"""A variational fit with the widths of the true posterior, for counts of any law."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onlinebayes.engines.variances import mixing
from onlinebayes.engines.variances.group_sds import GroupSds
from onlinebayes.engines.variances.mixing import BlockSd
from onlinebayes.engines.variances.noise import Centre, Noise, Spread
from onlinebayes.engines.variances.refitting import Refitter, Rows
from onlinebayes.engines.variances.stored_slopes import StoredSds, over_stored
from onlinebayes.numerics.arrays import Floats, Ints
from onlinebayes.numerics.elimination import Indefinite
from onlinebayes.numerics.grids import Grid
from onlinebayes.posterior.normal import GaussianCoefficients

# A row's *skew* is about one over the events that inform it. Its sd is short by a quarter of that.
# It is allowed for if some row has much, or the average row has some.
_MUCH_SKEW = 0.25
_SOME_SKEW = 0.08
_FELT_SKEW = 0.02  # rows with less keep their sites
_MOST_WORK = 3e7  # predictors times squared coefficients in one pass, which takes 10 to 20 ms
_MOST_PREDICTORS = 20_000
_HUGE_LOG_SD = 12.0  # such a prior holds nothing, and its precision is lost in rounding
_FEWEST_COUPLED = 16  # groups: among skewed rows, fewer need refits, as their sd is poorly known
SURE_SD = 0.12  # a log sd that is known so well widens no interval by more than about 1%
MOST_MIXED = 150_000  # groups times columns: mixing more would take a tenth of a second


class Widened(NamedTuple):
    """With the laws of the sds, which are as they were given unless the fit was repeated.

    Mixing over them has moved the mean of the fit's shared noise by `shift`.
    """

    coefficients: GaussianCoefficients
    blocks: list[Grid | GroupSds]
    groups: list[GroupSds]
    shift: Floats | float = 0.0


class Further(NamedTuple):
    """What a coupling adds to the spread. It may find a wider fit's `centre`, by all the rows."""

    spread: Spread
    centre: Callable[[GaussianCoefficients], Centre] | None = None


def fewest_coupled(is_skew_typical: bool) -> int:
    """The groups that a term needs, to be left to a coupling."""
    return _FEWEST_COUPLED * is_skew_typical


def is_mixed(noise: Noise, sds: GroupSds) -> bool:
    """Whether `widened` mixes the eliminated groups over their sds' law, with the sites held."""
    return sds.spread >= SURE_SD and noise.fit.gaussian.groups.size <= MOST_MIXED


def are_skewed(skews: Floats, weights: Floats) -> bool:
    return bool(skews.max(initial=0) > _MUCH_SKEW or are_typical(skews, weights))


def are_typical(skews: Floats, weights: Floats) -> bool:
    return bool(weights @ skews > _SOME_SKEW * weights.sum())


def skewed_places(
    skews: Floats, weights: Floats, groups: Ints, shape: tuple[int, int]
) -> tuple[Ints, bool]:
    """The rows to look at again, in order of their groups, and whether they are typical.

    `shape` has the numbers of a row's predictors and of the stored coefficients.
    """
    places = np.flatnonzero(skews > _FELT_SKEW)
    if not are_skewed(skews, weights):
        return places[:0], False
    typical = are_typical(skews, weights)
    most = int(min(_MOST_PREDICTORS, _MOST_WORK / max(shape[1], 1) ** 2) / shape[0])
    if len(places) > most:
        places = np.flatnonzero(skews > _SOME_SKEW)
        places = places[np.argsort(-skews[places], kind="stable")[:most]]
        typical = False
    return places[np.argsort(groups[places], kind="stable")], typical


def widened(
    noise: Noise,
    blocks: Sequence[BlockSd | StoredSds],
    groups: Sequence[GroupSds],
    skewed: Rows | None,
    further: Further | None = None,
) -> Widened:
    refitter = skewed and Refitter(noise, skewed)

    def at_nodes(n_groups: int) -> Refitter | None:
        is_coupled = further is not None and n_groups >= _FEWEST_COUPLED
        return refitter if skewed and skewed.are_typical and not is_coupled else None

    by_block = [_over_block(noise, each, at_nodes) for each in blocks]
    by_group = [_over_groups(noise, each, at_nodes(len(noise.own))) for each in groups]
    changes = [change for change, _ in (*by_block, *by_group) if change is not None]
    changes += [further.spread] if further else []
    coefficients = noise.fit
    spread = noise.spread
    # Where two confounded terms each narrow one direction, their changes cannot be added.
    with contextlib.suppress(Indefinite):
        changes += [refitter.skewed] if refitter else []
        spread = functools.reduce(Spread.plus, changes, spread)
        if changes:
            wide = noise.with_spread(spread)
            if further and further.centre:
                centre: Centre | None = further.centre(wide)
            else:
                centre = refitter.centre(spread) if refitter else None
            coefficients = noise.centred(wide, noise.centre_of(spread, centre))
    laws = [law for _, law in by_block], [sds for _, sds in by_group]
    return Widened(coefficients, *laws, 0.0 if coefficients is noise.fit else spread.shared_mean)


def _over_block(
    noise: Noise, sd: BlockSd | StoredSds, at_nodes: Callable[[int], Refitter | None]
) -> tuple[Spread | None, Grid | GroupSds]:
    if isinstance(sd, StoredSds):
        if sd.law.parameters.max() > _HUGE_LOG_SD or sd.law.spread < SURE_SD:
            return None, sd.law
        change, weights = over_stored(noise, sd)
        return change, sd.law._replace(weights=weights)
    if refitter := at_nodes(sd.is_group * (sd.places.stop - sd.places.start)):
        with contextlib.suppress(Indefinite):
            return refitter.over_block(sd)
    return mixing.over_block(noise, sd), sd.law


def _over_groups(
    noise: Noise, sds: GroupSds, refitter: Refitter | None
) -> tuple[Spread | None, GroupSds]:
    if sds.law is None and sds.parameters.max() > _HUGE_LOG_SD:
        return None, sds
    if refitter is not None and sds.law is not None:
        with contextlib.suppress(Indefinite):
            change, law = refitter.over_groups(sds.first, sds.law)
            return change, sds._replace(law=law)
    if not is_mixed(noise, sds):
        return None, sds
    change, weights = mixing.over_groups(noise, sds.effects, sds.candidates(len(noise.own)))
    return change, sds._replace(weights=weights)
