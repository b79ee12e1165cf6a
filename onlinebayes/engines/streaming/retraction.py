"""Taking rows back from a static count model that has frozen some.

About the present fit, the live rows and frozen sites together are the likelihood of all rows to
second order. So the sites of the retracted rows are subtracted there. Those of them that are live
are frozen there too, and the other live rows then follow the fit as it moves.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.engines.matching import (
    check_range,
    identities,
    matched,
    never_learned,
)
from onlinebayes.engines.streaming import emptying, shards
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.emptying import SAME_WEIGHT, Emptied
from onlinebayes.engines.streaming.fit import StaticFit, converge
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.summing import CONSTANT, PLAIN
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.errors import DataError, warn
from onlinebayes.families.family import NODES
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.posterior.gaussian import Gaussian

# Shifts of the log mean. Past the first, frozen sites may be half a posterior sd off; past the
# second, the live rows do better without them.
_FAR = 0.5
_TOO_FAR = 1.0
_FAR_IN_OTHERS = 2.0  # a site bends more slowly in a count's log variance, log kappa or a logit
_SMALL_SHARE = 0.1  # of the rows: the error of their sums is lost among the others


def without(spec: Spec, stream: StaticStream, rows: Floats, share: float = 1.0) -> StaticStream:
    """What is left will be this `share` of the model's rows."""
    buffer, rows = less_held(stream.buffer, rows)
    memory = shards.flushed(spec, replace(stream, buffer=buffer))
    check_range(memory.layout, rows)
    fit = converge(memory.likelihood(spec, rows[:0], np.empty(0)), memory.posterior, memory.hyper)
    if len(rows):
        likelihood = _less(fit, rows, present_weights(spec, rows, memory.now))
        fit = _refitted(likelihood, fit, share)
    return shards.resumed(fit, memory.now, memory.top)


def less_held(buffer: Buffer, rows: Floats) -> tuple[Buffer, Floats]:
    """The buffer without those of the rows that it holds, and the other rows."""
    gone, found = matched(buffer.held, rows)
    left = buffer.held[~gone]
    return Buffer(left, buffer.limits, replace(buffer.progress, n_held=len(left))), rows[~found]


def _refitted(likelihood: Likelihood, before: StaticFit, share: float) -> StaticFit:
    """Grossly wrong rows have pulled the fit, and so spoiled the sites that others froze there."""
    posterior, hyper = before.solution.posterior, before.solution.hyper
    fit = converge(likelihood, posterior, hyper)
    if likelihood.frozen is None:
        return fit
    moves = fit.points[0] - likelihood.points(posterior)[0]
    mean = np.average(likelihood.spec.response(likelihood.rows), weights=likelihood.weights)
    log_kappas = np.array([fit.solution.hyper.dispersion.centre, hyper.dispersion.centre])
    in_dispersion = np.ptp(np.log1p(mean * np.exp(-log_kappas)))
    shift = math.sqrt(np.average(moves**2, weights=likelihood.weights))
    if spoils_frozen_sites(shift, in_dispersion, share):
        blank = likelihood.frozen.faded(0)
        blank = replace(blank, family_sums=np.zeros_like(blank.family_sums))
        return converge(likelihood._replace(frozen=blank), None, fit.solution.hyper)
    return fit


def spoils_frozen_sites(shift: float, in_others: float, share: float) -> bool:
    """Whether the live rows do better alone after this shift of the mean. Far ones warn."""
    if (shift > _FAR or in_others > _FAR_IN_OTHERS) and share > _SMALL_SHARE:
        warn(
            "The retracted rows had pulled the fit so far that the other rows were summed about a "
            "wrong one. The fit may now be several sds off. For a close one, learn the rows again."
        )
    return shift > _TOO_FAR


def present_weights(spec: Spec, rows: Floats, now: float) -> Floats:
    if spec.half_life is not None and "time" not in spec.encoder.extras:
        raise DataError(
            f"{len(rows):,} of the rows to retract are not among the latest, and half_life= counts "
            "rows, so their age is unknown. To retract old rows, give the model a time= column."
        )
    return spec.weights(rows, np.empty(0), now)


class Removal(NamedTuple):
    """Sites to freeze: some distinct `rows`, with net `weights`. And which live rows are `kept`,
    with what `shares` of their weights."""

    rows: Floats
    weights: Floats
    kept: Bools
    shares: Floats

    @staticmethod
    def of(whole: Any, rows: Floats, weights: Floats, emptied: Bools) -> "Removal":
        """Of these rows from either static engine's likelihood.

        A live row goes whole, with the weight by which it stood for others too, if it has no equal
        or its level is `emptied`.
        """
        of_live, of_rows = identities(whole.rows, rows)
        places = np.flatnonzero(of_live >= 0)
        of_live = of_live[places]
        wanted = np.bincount(of_rows, weights)
        live = np.bincount(of_live, whole.weights[places], len(wanted))
        goes_whole = np.bincount(of_live, minlength=len(wanted)) == 1
        goes_whole[of_live[emptied[places]]] = True
        taken = np.where(goes_whole, live, np.minimum(live, wanted))
        net = np.where(np.isclose(taken, wanted, SAME_WEIGHT, 2 * LEAST_WEIGHT), 0, taken - wanted)
        if net.any() and whole.frozen is None:
            raise never_learned(int(np.count_nonzero(net)))
        shares = np.ones(len(whole.rows))
        shares[places] -= taken[of_live] / live[of_live]
        kept = shares > SAME_WEIGHT
        if not kept.any():
            raise DataError("Too few rows would be left to go on from. Start a new model instead.")
        distinct = rows[np.unique(of_rows, return_index=True)[1]]
        return Removal(distinct[net != 0], net[net != 0], kept, shares[kept])

    def live_fields(self, whole: Any) -> dict[str, Any]:
        """The likelihood's rows, weights and anchors, after it."""
        return {
            "rows": whole.rows[self.kept],
            "weights": whole.weights[self.kept] * self.shares,
            "anchors": whole.anchors.of(self.kept, self.shares),
        }


def _less(fit: StaticFit, rows: Floats, weights: Floats) -> Likelihood:
    whole = fit.likelihood
    hyper = fit.solution.hyper
    emptied = _emptied(fit, rows, weights)
    removal = Removal.of(whole, rows, weights, emptied.live)
    frozen = whole.frozen
    if len(removal.rows):
        change = whole._replace(rows=removal.rows, weights=removal.weights)
        frozen = change.sums(change.weights, hyper, change.points(fit.solution.posterior))
        frozen.include(whole.frozen_at(frozen.centre) or frozen.scaled(0))
    if frozen is not None and (emptied.columns.any() or emptied.groups.any()):
        frozen = _cleared(frozen, emptied, fit.solution.posterior)
    return whole._replace(frozen=frozen, **removal.live_fields(whole))


def _emptied(fit: StaticFit, rows: Floats, weights: Floats) -> Emptied:
    whole = fit.likelihood
    hyper = fit.solution.hyper
    layout = whole.layout
    retracted = whole._replace(rows=rows, weights=weights)
    taken = retracted.sums(weights, hyper, retracted.points(fit.solution.posterior))
    before = whole.total(hyper, fit.points)[0]
    gram = taken.plain_sums().gram
    columns = emptying.emptied_columns(before.plain_sums().gram, gram)
    live = emptying.in_emptied_levels(layout, whole.rows, columns)
    groups = np.zeros(len(taken.groups), bool)
    if layout.grouping is not None:
        had, lost = (each.groups[:, 0, layout.size, PLAIN] for each in (before, taken))
        groups = emptying.emptied_groups(had, lost, len(rows))
        live |= groups[whole.rows[:, layout.grouping.factor].astype(np.intp)]
    return Emptied(live, columns, groups, gram, taken.groups[..., PLAIN])


def _cleared(frozen: SiteSums, emptied: Emptied, posterior: Gaussian) -> SiteSums:
    """It says of the dispersion what it did."""
    count = len(emptied.groups)
    effects = posterior.with_groups(count).marginal_groups()[:-1, :, -1]
    found = replace(frozen.scaled(0), groups=np.zeros((count, *frozen.groups.shape[1:])))
    found.include(frozen)
    for lane in range(NODES):
        sites = found.dense[..., lane], found.groups[..., lane]
        sites[0][:], sites[1][:] = emptied.cleared(*sites, posterior.mean, effects)
    change = frozen.expected(posterior) - found.expected(posterior)
    found.scalars[CONSTANT, :NODES] += change[:NODES]
    return found
