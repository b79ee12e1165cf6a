"""Taking rows back from a model with several predictors, as `streaming.retraction` sets out."""

from dataclasses import replace

import numpy as np

from onlinebayes.design.part_layouts import N_PARTS
from onlinebayes.engines.matching import check_range
from onlinebayes.engines.streaming import emptying, retraction
from onlinebayes.engines.streaming import retraction_checks as checks
from onlinebayes.engines.streaming.emptying import Emptied
from onlinebayes.engines.streaming.journal.zeros import Zeros
from onlinebayes.engines.streaming.parts.calibration import calibrated
from onlinebayes.engines.streaming.parts.fit import PartFit, converge
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.memory import PartMemory
from onlinebayes.engines.streaming.parts.sampling_error import with_sampling_error
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.engines.streaming.parts.zeros import are_mostly_gone, relearned
from onlinebayes.numerics.arrays import Floats, Ints

# A retraction may move the fit much further than a refit does, so totals are matched more closely.
_SLACK = 0.001
_ROUNDS = 30


def without(
    spec: PartSpec,
    stream: PartStream,
    rows: Floats,
    share: float = 1.0,
    zeros: Zeros | None = None,
    positions: Ints | None = None,
) -> PartStream:
    """The arguments are those of `JournalingEngine.subtracted`."""
    buffer, rows = retraction.less_held(stream.buffer, rows)
    memory = replace(stream, buffer=buffer).flushed(spec)
    check_range(memory.layouts.layouts[0], rows)
    found = before = converge(memory.likelihood(spec), memory.posterior, memory.sds).measured()
    if len(rows):
        weights = retraction.present_weights(spec, rows, memory.now, positions)
        live = _less(before, rows, weights, share)
        are_zeros = spec.response(rows) == 0
        if zeros and len(zeros.sample) and are_mostly_gone(before, weights @ are_zeros):
            found = _with_zeros_afresh(live, before, zeros, memory.now)
        else:
            found = _refitted(memory, live, before, share)
        checks.check_error(before, found, with_sampling_error, share)
    return PartStream.resumed(spec, memory, found)


def _less(found: PartFit, rows: Floats, weights: Floats, share: float) -> PartLikelihood:
    whole = found.likelihood
    emptied = _emptied(whole, rows, weights)
    removal = retraction.Removal.of(whole, rows, weights, emptied.live)
    live = _after(whole, removal, found)
    checks.check_leverage(live, removal.rows, removal.weights, share)
    frozen = live.frozen
    if frozen is not None and (emptied.columns.any() or emptied.groups.any()):
        count = len(emptied.groups)
        posterior = found.solution.posterior
        effects = posterior.with_groups(count).marginal_groups()[:-1, :, -1]
        frozen = frozen.of_groups(np.arange(count))
        dense, groups = emptied.cleared(frozen.dense, frozen.groups, posterior.mean, effects)
        frozen = replace(frozen, dense=dense, groups=groups)
    return replace(live, frozen=frozen)


def _after(whole: PartLikelihood, removal: retraction.Removal, about: PartFit) -> PartLikelihood:
    frozen = whole.frozen
    if len(removal.rows):
        change = replace(whole, rows=removal.rows, weights=removal.weights)
        points = change.points(about.solution.posterior)
        frozen = change.sums(change.weights, points[0], change.sites(points)).plus(frozen)
    return replace(whole, frozen=frozen, **removal.live_fields(whole))


def _with_zeros_afresh(live: PartLikelihood, before: PartFit, kept: Zeros, now: float) -> PartFit:
    def weighted(rows: Floats, share: float) -> PartLikelihood:
        weights = retraction.present_weights(live.spec, rows, now) / share
        return PartLikelihood(live.spec, live.layouts, None, rows, weights)

    zeros = weighted(kept.rows, 1.0)
    if len(zeros.rows):
        removal = retraction.Removal.of(live, zeros.rows, zeros.weights, live.observed[0] == 0)
        live = _after(live, removal, before)
    return relearned(live, weighted(kept.sample, kept.share), zeros, before.solution)


def _emptied(whole: PartLikelihood, rows: Floats, weights: Floats) -> Emptied:
    layouts = whole.layouts
    retracted = replace(whole, rows=rows, weights=weights)
    gram = retracted.plain_sums(weights)[0]
    columns = emptying.emptied_columns(layouts.layouts, whole.plain_total()[0], gram)
    live = np.zeros(len(whole.rows), bool)
    for layout, own in zip(layouts.layouts, layouts.columns, strict=True):
        live |= emptying.in_emptied_levels(layout, whole.rows, columns[own])
    groups = np.zeros(layouts.n_groups, bool)
    if layouts.n_groups:
        sizes = whole.group_sizes(whole.weights)
        if whole.frozen is not None:
            sizes[: len(whole.frozen.sizes)] += whole.frozen.sizes
        groups = emptying.emptied_groups(sizes, retracted.group_sizes(weights), len(rows))
        live |= groups[whole.design.members]
    zeros = np.zeros((len(rows), N_PARTS))
    unit_sites = zeros, np.tile(np.eye(N_PARTS), (len(rows), 1, 1))
    return Emptied(live, columns, groups, gram, retracted.site_sums(weights, zeros, unit_sites)[1])


def _refitted(memory: PartMemory, live: PartLikelihood, before: PartFit, share: float) -> PartFit:
    """A fit that had to fade the frozen sites is refused."""
    posterior, sds, *_ = before.solution
    memory = replace(memory, frozen=live.frozen, rows=live.rows, weights=live.weights)
    memory = replace(memory, anchors=live.anchors, posterior=posterior)
    given = calibrated(live.spec, memory, _SLACK, _ROUNDS).likelihood(live.spec)
    found = converge(given, posterior, sds)
    if given.frozen is None or (kept := found.likelihood.frozen) is None:
        return found
    checks.require(np.array_equal(kept.dense, given.frozen.dense), share)
    if checks.goes_on_alone(before, found, share):
        return converge(replace(live, frozen=live.frozen and live.frozen.faded(0)), None, None)
    return found
