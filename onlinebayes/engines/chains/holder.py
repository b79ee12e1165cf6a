"""The part of a chain engine that holds rows: it takes them, screens them and lets them go."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.basis import Basis
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.layout import Layout
from onlinebayes.design.priors import check_names
from onlinebayes.design.renumbering import Renumbering, level_weights, levels_in
from onlinebayes.design.sampled_tiering import Tiering, same_tiers
from onlinebayes.engines.chains import ensemble as ensembles
from onlinebayes.engines.chains.ensemble import Data, Ensemble, Snapshot
from onlinebayes.engines.chains.resume import ChainState
from onlinebayes.engines.chains.stream import Keeper, Stream, next_sum
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.recipe import Recipe
from onlinebayes.engines.screening.fence import encloses
from onlinebayes.engines.screening.gate import Gate
from onlinebayes.engines.screening.pilots import Summed
from onlinebayes.engines.screening.review import Evidence
from onlinebayes.engines.screening.rules import Clock
from onlinebayes.engines.screening.screen import Believed
from onlinebayes.numerics.arrays import Bools, Floats
from onlinebayes.numerics.threads import one_blas_thread

_FEWEST_BETWEEN_REVIEWS = 1024  # rows, so that a short window is not reviewed all the time
_RECENT_ROWS = 1024  # enough to show how the clock usually moves


class ChainOptions(NamedTuple):
    """`window` is in rows, or in the units of the time column. Forecasts may lag by `refresh`."""

    chains: int
    window: float | None
    refresh: float


class RowHolder(Engine):
    """Its state is a `ChainState`, whose chains it leaves alone."""

    summarises = False  # whether rows become statistics, and are not kept
    keeps_level_order = False  # so that chains carry on from the same groups' effects
    thins = False  # whether it lets rows go by a rule of its own
    counts_rows = False  # whether the window does, though there be a time column

    keeper: Keeper

    def __init__(self, recipe: Recipe, encoder: Encoder, options: ChainOptions) -> None:
        super().__init__(recipe, encoder)
        self.options = options
        self.remembers = options.window or 0.0
        self._forget()

    def _check_prior(self, bases: list[Basis]) -> None:
        """At the first update and with new tiers, refuse names that `prior=` cannot have."""
        check_names(self.prior, bases[0])

    def _tiering(self) -> Tiering | None:
        """None if the sampler can take no tiers."""
        return None

    def accumulate(self, statistics: Any, layouts: Sequence[Layout], rows: Floats) -> Any:
        """New statistics, with the rows added, in these layouts. They are None at first."""
        raise NotImplementedError

    def _grams(self, statistics: Any, layouts: Sequence[Layout]) -> list[Floats]:
        """Each layout's `gram`, taken from the statistics."""
        raise NotImplementedError

    def _sums_by_response(self, statistics: Any, layouts: Sequence[Layout]) -> list[Summed]:
        """The same, with each layout's response as one more column."""
        raise NotImplementedError

    def _row_grams(self, stream: Stream, ensemble: Ensemble | None) -> list[Floats]:
        """The same, where there are no statistics."""
        earlier = None if self.keeper.drops_rows else ensemble
        return ensembles.grams(stream.layouts, stream.rows.values, earlier)

    def update(
        self, batch: Any, metadata: Any = None, formulas: Sequence[str] | None = None
    ) -> None:
        """An ordinary row dict teaches the encoder nothing, so there is nothing to roll back."""
        if metadata is None and formulas is None and type(batch) is dict:
            with self.lock:
                if (state := self.state) is not None:
                    row = np.empty((1, len(self.encoder.slots)))
                    is_read = self.encoder.reader(True)(batch, row[0].data)
                    if is_read and encloses(self.fence(), row, state.stream.latest):
                        self.state = self.absorbed(state, row)
                        return
        super().update(batch, metadata, formulas)

    def absorbed(self, state: ChainState | None, rows: Floats) -> ChainState:
        before = state.stream if state else self.keeper.start(self.eliminates)
        stream = self.keeper.absorb(before, rows)
        new = ChainState(len(rows), stream, None, {})
        if state is not None:
            new = ChainState(state.n_rows + len(rows), stream, state.ensemble, state.marks)
        if self.prior and (state is None or not same_tiers(before.layouts, stream.layouts)):
            with one_blas_thread():
                self._check_prior(self._describe(new).bases)
        return new

    def every_row(self) -> Floats | None:
        stream = self.keeper.settled(self.state.stream)
        return stream.rows.values if stream.statistics is None and not stream.frozen else None

    def have_left(self, rows: Floats) -> bool:
        window = self.options.window
        stream = self.keeper.settled(self.state.stream)
        if window is None or len(rows) > self.n_rows + self.row_offset - stream.rows.held:
            return False
        slot = self.encoder.extra_slot("time") if self.keeper.timed else None
        return slot is None or bool(rows[:, slot].max() < stream.rows.values[:, slot].min())

    def has_let_rows_go(self, before: ChainState | None) -> bool:
        earlier = before.stream.rows.dropped_until if before else 0
        return self.state.stream.rows.dropped_until > earlier

    def live_levels(self, state: ChainState) -> dict[int, Bools]:
        return levels_in(self.keeper.settled(state.stream).rows.values, self.encoder)

    def occupied_levels(self, state: ChainState) -> dict[int, Bools]:
        """By the cross-products. A factor that has no stored column keeps every level."""
        stream = self.keeper.settled(state.stream)
        statistics = self.keeper.statistics(stream)
        layouts = stream.layouts
        grams = self._grams(statistics, layouts) if statistics else self._row_grams(stream, None)
        found = {slot: np.ones(len(each), bool) for slot, each in self.encoder.levels.items()}
        for layout, gram in zip(layouts, grams, strict=True):
            for slot in layout.counts:
                if (counts := level_weights(layout, gram[0], slot)) is not None:
                    found[slot][: len(counts)] = counts.round() > 0
        return found

    def renumbered(self, state: ChainState, renumbering: Renumbering) -> ChainState:
        """The chains keep the vocabulary of their own time, and forecast no more until carried."""
        stream = self.keeper.settled(state.stream)
        return state._replace(stream=self.keeper.renumbered(stream, renumbering))

    def _clock(self) -> Clock | None:
        slot = self.encoder.extra_slot("time")
        return None if slot is None else Clock(slot, self.options.window, self.options.window)

    def now(self) -> float:
        return self.state.stream.latest

    def rows_between_reviews(self) -> float:
        if self.options.window is None or self.state is None:
            return math.inf
        return max(self.state.stream.rows.held, _FEWEST_BETWEEN_REVIEWS)

    def _next_check(self) -> float:
        return next_sum(self.n_rows) if self.summarises else math.inf

    def _are_ordinary(self, gate: Gate, rows: Floats) -> bool:
        """Rows that came singly are checked more closely together, before they are summed."""
        if not self.summarises:
            return not len(rows) or gate.passes(rows)
        stream = self.state.stream
        if n_unchecked := max(self.n_rows - gate.n_checked, 0):
            rows = np.concatenate([stream.rows.latest(n_unchecked), rows])
        if len(rows) and not gate.passes(rows, summing=True):
            return False
        gate.n_checked = self.n_rows + len(rows) - n_unchecked
        return True

    def evidence(self, state: ChainState | None, rows: Floats) -> tuple[Evidence, ChainState]:
        """New rows are all at hand, though the state may have let some of them go."""
        earlier = state
        state = self.absorbed(state, rows) if state is None or len(rows) else state
        stream = self.keeper.settled(state.stream)
        layouts = stream.layouts[: 1 if self.rules().counts else None]
        if (statistics := self.keeper.statistics(stream)) is not None:
            sums = self._sums_by_response(statistics, layouts)
            return Evidence(layouts, rows, round(sums[0].matrix[0, 0]), sums=sums), state
        n_rows = state.n_rows if stream.frozen or self.summarises else stream.rows.held
        if not (stream.frozen and len(rows)):
            rows = stream.rows.values
        elif earlier is not None:
            rows = np.concatenate([earlier.stream.rows.values, rows])
        return Evidence(layouts, rows, n_rows), state

    def unsummed_rows(self) -> Floats:
        return self.state.stream.rows.values

    def _believed(self) -> Believed:
        held = self.state.stream.rows
        layout = self.state.stream.layouts[0]
        recent = held.latest(max(held.seen - layout.n_seen, _RECENT_ROWS))
        return Believed.of(held.seen, layout, recent)

    def _widened(self, state: ChainState, encoder: Encoder) -> ChainState:
        """The chains stay as they are, and forecasts ignore the new columns until a refresh."""
        return state._replace(stream=self.keeper.widened(state.stream, encoder))

    def with_more_slopes(self, state: ChainState) -> ChainState:
        """The chains start afresh."""
        return self._widened(state, self.encoder)._replace(ensemble=None)

    def _forget(self) -> None:
        accumulate = self.accumulate if self.summarises else None
        window = self.options.window
        rules = self.thins, self.counts_rows, self._tiering()
        self.keeper = Keeper(self.encoder, window, accumulate, *rules)

    def _describe(self, state: ChainState) -> Data:
        stream = self.keeper.settled(state.stream)
        rows = stream.rows.values
        layouts = stream.layouts
        statistics = self.keeper.statistics(stream)
        if current := state.current:
            snapshot = current.snapshot
        elif statistics is None:
            snapshot = Snapshot.of(stream, self._row_grams(stream, state.ensemble), self.encoder)
        else:
            snapshot = Snapshot.of(stream, self._grams(statistics, layouts), self.encoder)
        bases = snapshot.bases(self.encoder)
        return Data(rows, snapshot.positions, layouts, bases, statistics, self.seed, snapshot)
