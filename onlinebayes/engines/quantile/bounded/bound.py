"""The bound on the rows that a quantile model holds, and the thinning that keeps it."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import nominal_sizes
from onlinebayes.engines.chains.stream import Stream
from onlinebayes.engines.quantile.assembly import Assembly, Settings
from onlinebayes.engines.quantile.bounded.frozen import FrozenRows, LiveRows
from onlinebayes.engines.quantile.bounded.thinning import Pilot, frozen_about, sampled
from onlinebayes.engines.quantile.target import MANY_ROWS_A_COEFFICIENT
from onlinebayes.engines.quantile.weighting import Past, decay, own_weights
from onlinebayes.engines.streaming.thinning import SEED, inclusion_chances
from onlinebayes.errors import DataError
from onlinebayes.numerics.arrays import Floats

if TYPE_CHECKING:
    from onlinebayes.engines.quantile.bounded.spare import Pilots

MaxRows = int | Literal["auto"]

AUTO_ROWS = 32_000  # enough for ten million rows of a small model to end near their batch fit
_FEWEST_ROWS_A_COEFFICIENT = 40  # with half as many, groups' tails stray beyond their few rows
_KEPT = 0.6  # of the bound, after a thinning: more would make thinnings, and so fits, frequent


def most_rows(max_rows: MaxRows, layout: Layout) -> int:
    """Knots that a smooth has gained never make a bound too small."""
    coefficients = layout.size
    if (grouping := layout.grouping) is not None:
        coefficients += layout.counts[grouping.factor] * (grouping.intercept + len(grouping.slopes))
    if max_rows == "auto":
        return max(AUTO_ROWS, MANY_ROWS_A_COEFFICIENT * coefficients)
    coefficients -= max(
        layout.size - sum(nominal_sizes(layout)[each] for each in layout.columns), 0
    )
    if max_rows < (needed := _FEWEST_ROWS_A_COEFFICIENT * coefficients):
        raise DataError(
            f"max_rows={max_rows:,} is too few for the model's {coefficients:,} coefficients, "
            f'which need {needed:,}. Raise it, or pass max_rows="auto", which grows with them.'
        )
    return max_rows


def past_of(stream: Stream, encoder: Encoder) -> Past:
    """Of a settled stream."""
    now = stream.latest if "time" in encoder.extras else float(stream.rows.seen)
    frozen = stream.frozen and stream.frozen.moved(stream.layouts[0])
    return Past(stream.rows.positions, now, frozen)


def gram_of(stream: Stream) -> Floats:
    """Of the rows that are held, and of those that were frozen."""
    layout = stream.layouts[0]
    gram = layout.gram(stream.rows.values)
    return gram if stream.frozen is None else gram + stream.frozen.moved(layout).gram


def unfrozen(stream: Stream, now: float, n_quantiles: int) -> FrozenRows:
    """The stream's frozen rows, though there be none, with an entry for every row that is held."""
    layout = stream.layouts[0]
    rows = stream.rows
    if stream.frozen is not None:
        return stream.frozen.moved(layout)._replace(live=stream.frozen.live.at(rows.positions))
    none = rows.values[:0]
    live = LiveRows.fresh(rows.positions, n_quantiles)
    return FrozenRows.of(layout, none, np.empty((n_quantiles, 0)), none, now, live)


def pilot_of(stream: Stream, encoder: Encoder, settings: Settings) -> Pilot:
    """The check loss's own fit of a settled stream's rows."""
    settings = settings._replace(small_groups=False)
    past = past_of(stream, encoder)
    frozen = unfrozen(stream, past.now, len(settings.taus))
    basis = Basis(stream.layouts[0], gram_of(stream), encoder)
    assembly = Assembly(basis, stream.rows.values, settings, past._replace(frozen=frozen))
    return Pilot.of(assembly, basis)


def thinned(
    stream: Stream, encoder: Encoder, settings: Settings, most: int, pilot: "Pilot | Pilots"
) -> Stream:
    """A settled stream with well under `most` rows, and the same loss about the `pilot`."""
    rows = stream.rows.values
    past = past_of(stream, encoder)
    earlier = unfrozen(stream, past.now, len(settings.taus))
    live = earlier.live
    weights = own_weights(encoder, rows, past, settings.half_life)
    residuals, found = pilot.measured(rows, live)
    found *= live.counts if weights is None else live.counts * weights
    risks = pilot.rates(found.sum(axis=1)) @ found
    is_certain = pilot.layout.unsettled(rows) | pilot.outermost(rows, residuals)
    chances = inclusion_chances(risks, max(math.floor(_KEPT * most) - is_certain.sum(), 1))
    chances[is_certain] = 1.0
    rng = np.random.default_rng([SEED, stream.rows.seen])
    keep = sampled(pilot.layout, rows, residuals, chances, rng)
    frozen = frozen_about(pilot, rows, residuals, weights, live, chances, keep, past.now)
    frozen = frozen.plus(earlier, float(decay(past.now - earlier.now, settings.half_life)))
    return stream._replace(rows=stream.rows.keeping(keep), frozen=frozen)
