"""Taking rows back from a model that has let some go: their linear terms are subtracted."""

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.matching import (
    check_range,
    check_subtraction,
    exact_columns,
    identities,
    matched,
)
from onlinebayes.engines.quantile.assembly import Settings
from onlinebayes.engines.quantile.bounded.bound import gram_of, past_of, pilot_of, unfrozen
from onlinebayes.engines.quantile.bounded.frozen import FrozenRows, LiveRows, in_sets
from onlinebayes.engines.quantile.bounded.spare import BULK, OWN, SPARE, from_sets, with_spare
from onlinebayes.engines.quantile.weighting import Past, decay, own_weights
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

_HALF_LIVES_FELT = 8  # a residual's sign is all that counts, so older rows move no quantile
_LEAST_WEIGHT = 1e-100  # so that its square is not zero


def without(stream: Stream, encoder: Encoder, settings: Settings, rows: Floats) -> Stream:
    """Of a settled stream. What a retracted live row stood for is frozen about the present fit."""
    layout = stream.layouts[0]
    held = stream.rows.values
    check_range(layout, rows)
    now = past_of(stream, encoder).now
    n_quantiles = len(settings.taus)
    earlier = unfrozen(stream, now, n_quantiles)
    # A row that stands for others, and has equals, may well stand for rows that remain.
    numbers = identities(held, rows)[0] + 1
    may_go = np.flatnonzero((np.bincount(numbers)[numbers] == 1) | (earlier.live.counts == 1))
    gone, found = matched(held[may_go], rows)
    places = may_go[gone]
    unheld = rows[~found]
    taken = earlier.live.taken(places)
    if len(unheld) and settings.half_life and "time" not in encoder.extras:
        _check_forgotten(earlier.live, now, settings.half_life, len(unheld))
    if len(places) == len(held):
        raise DataError("Too few rows would be left to go on from. Start a new model instead.")
    check_subtraction(gram_of(stream), gram_of(stream) - layout.gram(rows), exact_columns(layout))

    both = np.concatenate([held[places], unheld])
    fresh = LiveRows.fresh(stream.rows.seen + np.arange(len(unheld)), n_quantiles)
    live = LiveRows.joined([taken, fresh])
    counts = np.concatenate([taken.counts - 1, -fresh.counts])
    positions = np.concatenate([taken.positions, np.zeros(len(unheld), np.int64)])
    weights = _weights(encoder, both, Past(positions, now), settings)
    pilot = with_spare(pilot_of(stream, encoder, settings), stream, encoder, settings)
    residuals = pilot.measured(both, live)[0]
    scores = pilot.scores(both, residuals) * counts
    keep = np.ones(len(held), bool)
    keep[places] = False
    staying = earlier.live.taken(np.flatnonzero(keep))
    lost = taken.counts * taken.misplaced(residuals[:, : len(places)]) * weights[: len(places)] ** 2
    if lost.any():
        squares = _weights(encoder, held[keep], Past(staying.positions, now), settings) ** 2
        doubts = _spread(stream, lost, held[places], held[keep], staying.counts * squares)
        signs = np.where(pilot.measured(held[keep], staying)[0] < 0, 1.0, -1.0)
        above, signs, doubts = in_sets(staying.above, signs, doubts)
        staying = staying._replace(above=above + signs * doubts)
    change = FrozenRows.of(layout, both, scores * weights, unheld, now, staying)
    left = float(decay(now - earlier.now, settings.half_life))
    frozen = change._replace(gram=-change.gram).plus(earlier, left)
    stream = stream._replace(rows=stream.rows.keeping(keep).rehashed(rows), frozen=frozen)
    return stream if len(frozen.slopes) == n_quantiles else _by_best_set(stream, encoder, settings)


def _weights(encoder: Encoder, rows: Floats, past: Past, settings: Settings) -> Floats:
    weights = own_weights(encoder, rows, past, settings.half_life)
    return np.ones(len(rows)) if weights is None else np.maximum(weights, _LEAST_WEIGHT)


def _check_forgotten(live: LiveRows, now: float, half_life: float, count: int) -> None:
    """Where age counts rows, that of a row that was let go is unknown, so it must not matter."""
    latest = live.positions[live.counts > 1].max(initial=0)
    if now - latest < _HALF_LIVES_FELT * half_life:
        raise DataError(
            f"half_life= counts rows, and {count:,} of the rows to retract are no longer held, so "
            "their age is unknown. To retract such rows, give the model a time= column."
        )


def _spread(stream: Stream, lost: Floats, gone: Floats, rows: Floats, counts: Floats) -> Floats:
    """The variance that was `lost` with live rows stays in the sums, so the others must show it.

    This is what each of their counts takes on. Those of a level take on all of that level's.
    """
    doubts = np.outer(lost.sum(axis=1), np.ones(len(rows))) / counts.sum()
    for slot, size in stream.layouts[0].counts.items():
        of_gone, of_rows = (each[:, slot].astype(np.intp) for each in (gone, rows))
        totals = np.array([np.bincount(of_gone, each, size) for each in lost])
        doubts = np.maximum(doubts, totals[:, of_rows] / np.bincount(of_rows, counts)[of_rows])
    return doubts


def _by_best_set(stream: Stream, encoder: Encoder, settings: Settings) -> Stream:
    """Each quantile goes on from the sums that leave less to the sample, at their own fit."""
    n_quantiles = len(settings.taus)
    variances = []
    for each in OWN, SPARE:
        frozen = from_sets(stream.frozen, n_quantiles, each)
        pilot = pilot_of(stream._replace(frozen=frozen), encoder, settings)
        residuals = pilot.residuals(stream.rows.values, frozen.live)
        variances.append(frozen.live.misplaced(residuals) @ frozen.live.counts)
    best = np.where(variances[SPARE] < variances[OWN], SPARE, OWN)
    sets = np.array(np.broadcast_arrays(best, SPARE, BULK))
    return stream._replace(frozen=from_sets(stream.frozen, n_quantiles, sets))
