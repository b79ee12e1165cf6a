"""Taking rows back from a static count model that has frozen some.

About the present fit, the live rows and frozen sites together are the likelihood of all rows to
second order. So the sites of the retracted rows are subtracted there. Those of them that are live
are frozen there too, and the other live rows then follow the fit as it moves.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.layout import Layout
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
    shift = max(math.sqrt(np.average(moves**2, weights=likelihood.weights)), in_dispersion / 2)
    if spoils_frozen_sites(shift, share):
        blank = likelihood.frozen.faded(0)
        blank = replace(blank, family_sums=np.zeros_like(blank.family_sums))
        return converge(likelihood._replace(frozen=blank), None, fit.solution.hyper)
    return fit


def spoils_frozen_sites(shift: float, share: float = 1.0) -> bool:
    """Whether the live rows do better alone after this shift. It warns of a smaller one too."""
    if shift > _FAR and share > _SMALL_SHARE:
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
        net = np.where(np.isclose(taken, wanted, _SAME_WEIGHT, 2 * LEAST_WEIGHT), 0, taken - wanted)
        if net.any() and whole.frozen is None:
            raise never_learned(int(np.count_nonzero(net)))
        shares = np.ones(len(whole.rows))
        shares[places] -= taken[of_live] / live[of_live]
        kept = shares > _SAME_WEIGHT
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
    removal = Removal.of(whole, rows, weights, _emptied(fit, rows, weights))
    frozen = whole.frozen
    if len(removal.rows):
        change = whole._replace(rows=removal.rows, weights=removal.weights)
        frozen = change.sums(change.weights, hyper, change.points(fit.solution.posterior))
        frozen.include(whole.frozen_at(frozen.centre) or frozen.scaled(0))
    return whole._replace(frozen=frozen, **removal.live_fields(whole))


def _emptied(fit: StaticFit, rows: Floats, weights: Floats) -> Bools:
    """The live rows of any level or group that has lost all its rows."""
    whole = fit.likelihood
    hyper = fit.solution.hyper
    layout = whole.layout
    retracted = whole._replace(rows=rows, weights=weights)
    taken = retracted.sums(weights, hyper, retracted.points(fit.solution.posterior))
    before = whole.total(hyper, fit.points)[0]
    found = in_emptied_levels(layout, whole.rows, before.plain_sums().gram, taken.plain_sums().gram)
    if layout.grouping is not None:
        had, lost = (each.groups[:, 0, layout.size, PLAIN] for each in (before, taken))
        codes = whole.rows[:, layout.grouping.factor].astype(np.intp)
        found |= emptied_groups(had, lost, len(rows))[codes]
    return found


def in_emptied_levels(layout: Layout, live: Floats, had: Floats, lost: Floats) -> Bools:
    """Of the `live` rows, from plain cross-products. No level may lose more than it had."""
    left = had - lost
    check_subtraction(had, left)
    is_empty = left.diagonal() <= _SAME_WEIGHT * had.diagonal()
    for block, columns in layout.columns.items():
        is_empty[columns] &= not (block.numerics or block.curves)
    return layout.multiply(live, is_empty[:, None] * 1.0)[:, 0] > 0


def emptied_groups(had: Floats, lost: Floats, n_retracted: int) -> Bools:
    """Likewise, from each group's weight."""
    if (lost > had * (1 + _SAME_WEIGHT) + LEAST_WEIGHT * n_retracted).any():
        raise never_learned()
    return lost > had * (1 - _SAME_WEIGHT)
