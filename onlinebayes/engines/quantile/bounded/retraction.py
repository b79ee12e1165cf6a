"""Taking rows back from a model that has let some go: their linear terms are subtracted."""

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.matching import check_range, check_subtraction, identities, matched
from onlinebayes.engines.quantile.assembly import Settings
from onlinebayes.engines.quantile.bounded.bound import gram_of, past_of, pilot_of, unfrozen
from onlinebayes.engines.quantile.bounded.frozen import FrozenRows, LiveRows
from onlinebayes.engines.quantile.weighting import Past, own_weights
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats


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
    if settings.half_life and (len(unheld) or (taken.counts > 1).any()):
        raise DataError("With half_life= and max_rows=, only the latest rows can be retracted.")
    if len(places) == len(held):
        raise DataError("Too few rows would be left to go on from. Start a new model instead.")
    check_subtraction(gram_of(stream), gram_of(stream) - layout.gram(rows))

    both = np.concatenate([held[places], unheld])
    fresh = LiveRows.fresh(stream.rows.seen + np.arange(len(unheld)), n_quantiles)
    live = LiveRows.joined([taken, fresh])
    counts = np.concatenate([taken.counts - 1, -fresh.counts])
    weights = own_weights(encoder, both, Past(live.positions, now), None)
    pilot = pilot_of(stream, encoder, settings)
    scores = (pilot.taus[:, None] - (pilot.measured(both, live)[0] < 0)) * counts
    keep = np.ones(len(held), bool)
    keep[places] = False
    change = FrozenRows.of(
        layout,
        both,
        scores if weights is None else scores * weights,
        unheld,
        earlier.now,
        earlier.live.taken(np.flatnonzero(keep)),
    )
    frozen = change._replace(gram=-change.gram).plus(earlier)
    return stream._replace(rows=stream.rows.keeping(keep).rehashed(rows), frozen=frozen)
