"""Taking rows back from a static count model that has frozen some.

About the present fit, the live rows and frozen sites together are the likelihood of all rows to
second order. So the sites of the retracted rows are subtracted there. Those of them that are live
are frozen there too, and the other live rows then follow the fit as it moves. Where they
cannot follow it closely, the retraction is refused.
"""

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
from onlinebayes.engines.streaming import retraction_checks as checks
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.calibration import calibrated
from onlinebayes.engines.streaming.emptying import SAME_WEIGHT, Emptied
from onlinebayes.engines.streaming.fit import StaticFit, converge
from onlinebayes.engines.streaming.hyperparameters import Hyperparameters
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.memory import Memory
from onlinebayes.engines.streaming.sampling_error import with_sampling_error
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.engines.streaming.stream import StaticStream
from onlinebayes.engines.streaming.summing import CONSTANT, PLAIN
from onlinebayes.engines.streaming.sums import SiteSums
from onlinebayes.errors import DataError
from onlinebayes.families.family import NODES
from onlinebayes.numerics.arrays import Bools, Floats, Ints
from onlinebayes.posterior.gaussian import Gaussian

_FAR_IN_VARIANCE = 2.0  # a change in a count's log variance, past which kappa's nodes do not reach


def without(
    spec: Spec,
    stream: StaticStream,
    rows: Floats,
    share: float = 1.0,
    positions: Ints | None = None,
) -> StaticStream:
    """The arguments are those of `JournalingEngine.subtracted`."""
    buffer, rows = less_held(stream.buffer, rows)
    memory = shards.flushed(spec, replace(stream, buffer=buffer))
    check_range(memory.layout, rows)
    fit = before = _fit(spec, memory)
    if len(rows):
        live = _less(before, rows, present_weights(spec, rows, memory.now, positions), share)
        memory = calibrated(spec, memory.holding(live, before.solution))
        fit = _fit(spec, memory)
        checks.require(not _has_left_sites_behind(memory, fit), share)
        checks.check_error(before, fit, with_sampling_error, share)
        if checks.goes_on_alone(before, fit, share):
            fit = _fit_alone(live, fit.solution.hyper)
    return shards.resumed(fit, memory.now, memory.top)


def _fit(spec: Spec, memory: Memory) -> StaticFit:
    live = memory.likelihood(spec, memory.rows[:0], np.empty(0))
    return converge(live, memory.posterior, memory.hyper)


def less_held(buffer: Buffer, rows: Floats) -> tuple[Buffer, Floats]:
    """The buffer without those of the rows that it holds, and the other rows."""
    gone, found = matched(buffer.held, rows)
    left = buffer.held[~gone]
    return Buffer(left, buffer.limits, replace(buffer.progress, n_held=len(left))), rows[~found]


def _has_left_sites_behind(memory: Memory, fit: StaticFit) -> bool:
    """Whether the fit had to fade the memory's frozen sites, or kappa is far beyond their nodes."""
    live = fit.likelihood
    if live.frozen is None:
        return False
    given: Any = live._replace(frozen=memory.frozen).frozen_at(live.frozen.centre)
    mean = np.average(live.spec.response(live.rows), weights=live.weights)
    log_kappas = np.array([each.hyper.dispersion.centre for each in (memory, fit.solution)])
    is_far = np.ptp(np.log1p(mean * np.exp(-log_kappas))) > _FAR_IN_VARIANCE
    return is_far or not np.array_equal(given.dense, live.frozen.dense)


def _fit_alone(live: Likelihood, hyper: Hyperparameters) -> StaticFit:
    assert live.frozen is not None
    blank = replace(live.frozen.faded(0), family_sums=np.zeros_like(live.frozen.family_sums))
    return converge(live._replace(frozen=blank), None, hyper)


def present_weights(spec: Spec, rows: Floats, now: float, positions: Ints | None = None) -> Floats:
    if spec.counts_rows and positions is None:
        raise DataError(
            f"half_life= counts rows, and {len(rows):,} of the rows to retract were summed before "
            "the model had large terms, so their age is unknown. To retract such rows, give the "
            "model a time= column."
        )
    return spec.weights(rows, np.empty(0) if positions is None else positions, now)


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
            "anchors": whole.anchors.padded(len(self.kept)).of(self.kept, self.shares),
        }


def _less(fit: StaticFit, rows: Floats, weights: Floats, share: float) -> Likelihood:
    whole = fit.likelihood
    hyper = fit.solution.hyper
    emptied = _emptied(fit, rows, weights)
    removal = Removal.of(whole, rows, weights, emptied.live)
    left = whole._replace(**removal.live_fields(whole))
    checks.check_leverage(left, removal.rows, removal.weights, share)
    frozen = whole.frozen
    if len(removal.rows):
        change = whole._replace(rows=removal.rows, weights=removal.weights)
        frozen = change.sums(change.weights, hyper, change.points(fit.solution.posterior))
        frozen.include(whole.frozen_at(frozen.centre) or frozen.scaled(0))
    if frozen is not None and (emptied.columns.any() or emptied.groups.any()):
        frozen = _cleared(frozen, emptied, fit.solution.posterior)
    return left._replace(frozen=frozen)


def _emptied(fit: StaticFit, rows: Floats, weights: Floats) -> Emptied:
    whole = fit.likelihood
    hyper = fit.solution.hyper
    layout = whole.layout
    retracted = whole._replace(rows=rows, weights=weights)
    taken = retracted.sums(weights, hyper, retracted.points(fit.solution.posterior))
    before = whole.total(hyper, fit.points)[0]
    gram = taken.plain_sums().gram
    columns = emptying.emptied_columns([layout], before.plain_sums().gram, gram)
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
