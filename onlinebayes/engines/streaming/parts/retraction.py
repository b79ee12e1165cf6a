"""Taking rows back from a model with several predictors, as `streaming.retraction` sets out."""

from dataclasses import replace

import numpy as np

from onlinebayes.engines.matching import check_range
from onlinebayes.engines.streaming import retraction
from onlinebayes.engines.streaming.parts.calibration import calibrated
from onlinebayes.engines.streaming.parts.fit import PartFit, converge
from onlinebayes.engines.streaming.parts.likelihood import PartLikelihood
from onlinebayes.engines.streaming.parts.spec import PartSpec
from onlinebayes.engines.streaming.parts.stream import PartStream
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.posterior.part_predictors import diagonals

_FEELS_A_SHIFT = np.array([1.0, 0.5, 0.5])  # a site in log kappa or a logit bends more slowly


def without(spec: PartSpec, stream: PartStream, rows: Floats) -> PartStream:
    buffer, rows = retraction.less_held(stream.buffer, rows)
    memory = replace(stream, buffer=buffer).flushed(spec)
    check_range(memory.layouts.layouts[0], rows)
    found = converge(memory.likelihood(spec), memory.posterior, memory.sds).measured()
    if len(rows):
        weights = retraction.present_weights(spec, rows, memory.now)
        live = _less(found, rows, weights)
        memory = replace(memory, frozen=live.frozen, rows=live.rows, weights=live.weights)
        memory = replace(memory, anchors=live.anchors, posterior=found.solution.posterior)
        found = _refitted(calibrated(spec, memory).likelihood(spec), found)
    return PartStream.resumed(spec, memory, found)


def _less(found: PartFit, rows: Floats, weights: Floats) -> PartLikelihood:
    whole = found.likelihood
    removal = retraction.Removal.of(whole, rows, weights, _emptied(whole, rows, weights))
    frozen = whole.frozen
    if len(removal.rows):
        change = replace(whole, rows=removal.rows, weights=removal.weights)
        points = change.points(found.solution.posterior)
        frozen = change.sums(change.weights, points[0], change.sites(points)).plus(frozen)
    return replace(whole, frozen=frozen, **removal.live_fields(whole))


def _emptied(whole: PartLikelihood, rows: Floats, weights: Floats) -> Bools:
    """The live rows of any level or group that has lost all its rows."""
    layouts = whole.layouts
    retracted = replace(whole, rows=rows, weights=weights)
    had = whole.plain_total()[0]
    lost = retracted.plain_sums(weights)[0]
    found = np.zeros(len(whole.rows), bool)
    for layout, own in zip(layouts.layouts, layouts.columns, strict=True):
        found |= retraction.in_emptied_levels(layout, whole.rows, had[own, own], lost[own, own])
    if layouts.n_groups:
        sizes = whole.group_sizes(whole.weights)
        if whole.frozen is not None:
            sizes[: len(whole.frozen.sizes)] += whole.frozen.sizes
        is_empty = retraction.emptied_groups(sizes, retracted.group_sizes(weights), len(rows))
        found |= is_empty[whole.design.members]
    return found


def _refitted(likelihood: PartLikelihood, before: PartFit) -> PartFit:
    """A predictor's move counts for as much as the rows said of it."""
    posterior, sds, *_ = before.solution
    found = converge(likelihood, posterior, sds)
    if likelihood.frozen is None:
        return found
    start = likelihood.points(posterior)
    moves = _FEELS_A_SHIFT * (found.points[0] - start[0])
    information = likelihood.weights[:, None] * np.abs(diagonals(likelihood.sites(start)[1]))
    shift = np.sqrt(np.average(moves**2, weights=information + 1e-300))
    if retraction.spoils_frozen_sites(shift):
        return converge(replace(likelihood, frozen=likelihood.frozen.faded(0)), None, None)
    return found
