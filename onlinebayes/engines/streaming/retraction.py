"""Taking rows back from a static count model that has frozen some.

About the present fit, the live rows and frozen sites together are the likelihood of all rows to
second order. So the sites of the retracted rows are subtracted there. Those of them that are live
are frozen there too, and the other live rows then follow the fit as it moves.
"""

import math
from dataclasses import replace

import numpy as np

from onlinebayes.engines.matching import (
    check_range,
    check_subtraction,
    identities,
    matched,
    never_learned,
)
from onlinebayes.engines.streaming import shards
from onlinebayes.engines.streaming.buffer import Buffer
from onlinebayes.engines.streaming.fit import StaticFit, converge
from onlinebayes.engines.streaming.likelihood import Likelihood
from onlinebayes.engines.streaming.spec import LEAST_WEIGHT, Spec
from onlinebayes.engines.streaming.stream import StaticStream, absorb
from onlinebayes.engines.streaming.summing import PLAIN
from onlinebayes.errors import DataError, warn
from onlinebayes.numerics.arrays import Bools, Floats

_SAME_WEIGHT = 1e-9  # relative: weights that have aged by different steps differ by rounding

# Shifts of the log mean, or of a count's log sd. Past the first, frozen sites may be half
# a posterior sd off; past the second, the live rows do better without them.
_FAR = 0.5
_TOO_FAR = 1.0
_SMALL_SHARE = 0.1  # of the rows: the error of their sums is lost among the others


def without(spec: Spec, stream: StaticStream, rows: Floats) -> StaticStream:
    """Where there is a journal, its other rows are learned again."""
    if stream.journal is None:
        return _subtracted(spec, stream, rows)
    base, kept = stream.journal
    kept = np.concatenate([kept, stream.buffer.held])
    gone, found = matched(kept, rows)
    start = None if base is None else StaticStream.after(spec, base)
    if not found.all():
        if start is None:
            raise never_learned((~found).sum())
        n_left = start.n_rows - (~found).sum()
        share = n_left / (n_left + (~gone).sum())
        start = _subtracted(spec, start, rows[~found], share) if n_left else None
    return start if start and gone.all() else absorb(spec, start, kept[~gone])


def _subtracted(spec: Spec, stream: StaticStream, rows: Floats, share: float = 1.0) -> StaticStream:
    """What is left will be this `share` of the model's rows."""
    buffer = stream.buffer
    gone, found = matched(buffer.held, rows)
    left = buffer.held[~gone]
    buffer = Buffer(left, buffer.limits, replace(buffer.progress, n_held=len(left)))
    memory = shards.flushed(spec, replace(stream, buffer=buffer))
    rows = rows[~found]
    check_range(memory.layout, rows)
    fit = converge(memory.likelihood(spec, rows[:0], np.empty(0)), memory.posterior, memory.hyper)
    if len(rows):
        likelihood = _less(fit, rows, present_weights(spec, rows, memory.now))
        fit = _refitted(likelihood, fit, share)
    return shards.resumed(fit, memory.now, memory.top)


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
    shift = max(math.sqrt(np.average(moves**2, weights=likelihood.weights)), in_dispersion / 2)
    if shift > _FAR and share > _SMALL_SHARE:
        warn(
            "The retracted rows had pulled the fit so far that the other rows were summed about a "
            "wrong one. The fit may now be several sds off. For a close one, learn the rows again."
        )
    if shift > _TOO_FAR:
        blank = likelihood.frozen.faded(0)
        blank = replace(blank, family_sums=np.zeros_like(blank.family_sums))
        return converge(likelihood._replace(frozen=blank), None, fit.solution.hyper)
    return fit


def present_weights(spec: Spec, rows: Floats, now: float) -> Floats:
    if spec.half_life is not None and "time" not in spec.encoder.extras:
        raise DataError(
            f"{len(rows):,} of the rows to retract are not among the latest, and half_life= counts "
            "rows, so their age is unknown. To retract old rows, give the model a time= column."
        )
    return spec.weights(rows, np.empty(0), now)


def _less(fit: StaticFit, rows: Floats, weights: Floats) -> Likelihood:
    """A live row with no equal goes whole, with the weight by which it stood for others too."""
    whole = fit.likelihood
    hyper = fit.solution.hyper
    of_live, of_rows = identities(whole.rows, rows)
    places = np.flatnonzero(of_live >= 0)
    of_live = of_live[places]
    wanted = np.bincount(of_rows, weights)
    live = np.bincount(of_live, whole.weights[places], len(wanted))
    goes_whole = np.bincount(of_live, minlength=len(wanted)) == 1
    goes_whole[of_live[_in_emptied_levels(fit, rows, weights)[places]]] = True
    taken = np.where(goes_whole, live, np.minimum(live, wanted))
    net = np.where(np.isclose(taken, wanted, _SAME_WEIGHT, 2 * LEAST_WEIGHT), 0, taken - wanted)

    frozen = whole.frozen
    if net.any():
        if frozen is None:
            raise never_learned(int(np.count_nonzero(net)))
        distinct = rows[np.unique(of_rows, return_index=True)[1]][net != 0]
        change = whole._replace(rows=distinct, weights=net[net != 0])
        frozen = change.sums(change.weights, hyper, change.points(fit.solution.posterior))
        frozen.include(whole.frozen_at(frozen.centre) or frozen.scaled(0))
    shares = np.ones(len(whole.rows))
    shares[places] -= taken[of_live] / live[of_live]
    kept = shares > _SAME_WEIGHT
    if not kept.any():
        raise DataError("Too few rows would be left to go on from. Start a new model instead.")
    weights = (whole.weights * shares)[kept]
    anchors = whole.anchors.of(kept, shares[kept])
    return whole._replace(frozen=frozen, rows=whole.rows[kept], weights=weights, anchors=anchors)


def _in_emptied_levels(fit: StaticFit, rows: Floats, weights: Floats) -> Bools:
    """The live rows of any level or group that has lost all its rows. None may lose more."""
    whole = fit.likelihood
    hyper = fit.solution.hyper
    layout = whole.layout
    retracted = whole._replace(rows=rows, weights=weights)
    taken = retracted.sums(weights, hyper, retracted.points(fit.solution.posterior))
    before = whole.total(hyper, fit.points)[0]
    gram = before.plain_sums().gram
    left = gram - taken.plain_sums().gram
    check_subtraction(gram, left)
    is_empty = left.diagonal() <= _SAME_WEIGHT * gram.diagonal()
    for block, columns in layout.columns.items():
        is_empty[columns] &= not (block.numerics or block.curves)
    found = layout.multiply(whole.rows, is_empty[:, None] * 1.0)[:, 0] > 0
    if layout.grouping is not None:
        had, lost = (each.groups[:, 0, layout.size, PLAIN] for each in (before, taken))
        if (lost > had * (1 + _SAME_WEIGHT) + LEAST_WEIGHT * len(rows)).any():
            raise never_learned()
        codes = whole.rows[:, layout.grouping.factor].astype(np.intp)
        found |= (lost > had * (1 - _SAME_WEIGHT))[codes]
    return found
