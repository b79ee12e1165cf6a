"""While gross rows pull the fit, rows are also frozen about the fit of the others.

Were the gross rows retracted, the fit would move to where few rows are live, and the sample would
tell poorly how many had changed sign. So the frozen sums come in three *sets*, each with an entry
for every quantile: about the fit; about this *spare* fit; and the same without the gross rows, from
which the next spare fit is made. With the live rows, either of the first two gives the whole loss.
"""

from typing import NamedTuple

import numpy as np

from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.quantile.assembly import Settings
from onlinebayes.engines.quantile.bounded.bound import pilot_of, unfrozen
from onlinebayes.engines.quantile.bounded.frozen import FrozenRows, LiveRows
from onlinebayes.engines.quantile.bounded.gross import Fences
from onlinebayes.engines.quantile.bounded.thinning import Pilot
from onlinebayes.numerics.arrays import Bools, Floats, Ints

OWN, SPARE, BULK = range(3)
"""The sets."""

_GLANCE = 8000  # rows: a look at all would slow every honest stream by a seventh


class Pilots(NamedTuple):
    """Serves as a `Pilot` does, with residuals and scores for all three sets."""

    own: Pilot
    spare: Pilot
    fences: Fences

    @property
    def layout(self) -> Layout:
        return self.own.layout

    @property
    def taus(self) -> Floats:
        return self.own.taus

    def measured(
        self, rows: Floats, live: LiveRows, widening: float = 1.0
    ) -> tuple[Floats, Floats]:
        """Gross rows get half of what goes by spare leverage, so that their heap stays in view."""
        own, own_measures = self.own.measured(rows, live, widening)
        spare, measures = self.spare.measured(rows, live, widening)
        measures[-len(spare) :] *= 1.0 + self.gross(rows, own) / self.fences.share
        return np.vstack([own, spare, spare]), np.vstack([own_measures, measures])

    def rates(self, totals: Floats) -> Floats:
        return np.concatenate([self.own.rates(each) / 2 for each in np.split(totals, 2)])

    def outermost(self, rows: Floats, residuals: Floats) -> Bools:
        """Among the rows that are not gross too, as those may be all that is left."""
        own, spare, _ = np.split(residuals, 3)
        found = self.own.outermost(rows, own)
        bulk = ~self.gross(rows, own)
        found[bulk] |= self.spare.outermost(rows[bulk], spare[:, bulk])
        return found

    def scores(self, rows: Floats, residuals: Floats) -> Floats:
        own, spare, _ = (self.own.scores(rows, each) for each in np.split(residuals, 3))
        return np.vstack([own, spare, spare * ~self.gross(rows, residuals)])

    def gross(self, rows: Floats, residuals: Floats) -> Bools:
        return self.fences.exclude(*_views(self.own, rows, residuals))


def with_spare(
    pilot: Pilot, stream: Stream, encoder: Encoder, settings: Settings
) -> Pilot | Pilots:
    """Of a settled stream. Under a half-life, gross rows are forgotten, and get no spare fit."""
    if settings.half_life:
        return pilot
    rows = stream.rows.values
    frozen = unfrozen(stream, 0.0, len(pilot.taus))
    if len(frozen.slopes) == len(pilot.taus) and not _shows_at_a_glance(pilot, rows, frozen.live):
        return pilot
    views = _views(pilot, rows, pilot.residuals(rows, frozen.live))
    if (fences := Fences.of(*views, frozen.live.counts)) is None:
        return pilot
    frozen = from_sets(frozen, len(pilot.taus), BULK)
    bulk = stream._replace(rows=stream.rows.keeping(~fences.exclude(*views)), frozen=frozen)
    return Pilots(pilot, pilot_of(bulk, encoder, settings._replace(jitter=pilot.jitter)), fences)


def from_sets(frozen: FrozenRows, n_quantiles: int, sets: int | Ints) -> FrozenRows:
    """With one set for each of these, or with a table of them, one for each quantile too."""
    entries = (np.multiply(sets, n_quantiles) + np.arange(n_quantiles)).ravel() % len(frozen.slopes)
    return frozen._replace(
        slopes=frozen.slopes[entries],
        group_slopes=[each[entries] for each in frozen.group_slopes],
        live=frozen.live._replace(above=frozen.live.above[entries]),
    )


def _shows_at_a_glance(pilot: Pilot, rows: Floats, live: LiveRows) -> bool:
    """Whether a random few of the rows have a heap of gross ones."""
    share = min(_GLANCE / len(rows), 1.0)
    places = np.flatnonzero(np.abs(live.noise) <= share / 2)
    rows, live = rows.take(places, axis=0), live.taken(places)
    views = _views(pilot, rows, pilot.residuals(rows, live))
    return Fences.of(*views, live.counts / share) is not None


def _views(pilot: Pilot, rows: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """The responses, and the residuals of the quantile that is hardest to pull."""
    responses = rows[:, pilot.response_slot] - pilot.layout.offset(rows)
    return responses, residuals[np.abs(pilot.taus - 0.5).argmin()]
