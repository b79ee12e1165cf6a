"""A young stream's refits wait until something reads its state, so that most never happen.

While a stream is young it has let no row go, and a refit that its growth calls for starts afresh
from all its rows. That makes every earlier fit needless. So batches gather in a *backlog*, which
begins again at each such refit. Every choice here rests on the rows alone, and so the state has
the same bits whenever, and however often, it is read.
"""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onlinebayes.design.blocks import Block
from onlinebayes.design.encoder import Encoder
from onlinebayes.design.labels import Label
from onlinebayes.design.layout import Layout
from onlinebayes.design.limits import MAX_LEVELS
from onlinebayes.engines.engine import Engine
from onlinebayes.engines.screening.fence import LEAST_WILD_COUNT
from onlinebayes.engines.screening.gate import Gate, next_doubling
from onlinebayes.engines.screening.screen import Believed
from onlinebayes.engines.screening.sifting import sift
from onlinebayes.engines.streaming.pacing import Pace, is_rough
from onlinebayes.engines.streaming.spec import Spec
from onlinebayes.engines.streaming.thinning import capacity_for
from onlinebayes.numerics.arrays import Floats

_MOST_WIDENING = 100.0  # of a covariate's range: rows further out may not be fittable at all


class Backlog(NamedTuple):
    """The rows of `afresh` are fitted as one, perhaps roughly. The `later` batches follow in turn.

    `orders` has each factor's declared order, on which a fit's rounding depends.
    """

    afresh: tuple[Floats, ...]
    is_rough: bool
    later: tuple[Floats, ...]
    believed: Believed
    orders: list[list[Label]]

    @property
    def n_rows(self) -> int:
        return self.believed.n_rows


class PostponingEngine(Engine):
    """If it `postpones`, it must give `every_row` for as long as they are within its capacity."""

    postpones = False
    state_or_backlog: Any = None
    spec: Spec
    _room: tuple[Any, int] | None = None  # and the encoder and counts of levels that it is for
    _all_stored: tuple[Encoder, Layout] | None = None

    @property
    def state(self) -> Any:
        state = self.state_or_backlog
        if type(state) is not Backlog:
            return state
        with self.lock:
            if type(self.state_or_backlog) is Backlog:
                self.state_or_backlog = self._caught_up(self.state_or_backlog)
            return self.state_or_backlog

    @state.setter
    def state(self, state: Any) -> None:
        self.state_or_backlog = state

    def learn(self, rows: Floats) -> None:
        if not (self.postpones and len(rows) > 1 and self._took_while_young(rows)):
            super().learn(rows)

    def _took_while_young(self, rows: Floats) -> bool:
        """It declines any rows that screening might set aside, or that a refit might refuse."""
        before = self.state_or_backlog
        if before is None or self.screen.waiting or not self._is_young(before.n_rows, len(rows)):
            return False
        if type(before) is Backlog and before.orders != self._orders():
            before = self.state
        learned = before.believed if type(before) is Backlog else self._believed()
        believed = learned.with_rows(rows)._replace(n_rows=learned.n_rows + len(rows))
        if not self._is_tame(learned, believed):
            return False
        sifted = sift(self.rules(), self.screen, learned, rows, self.n_taken)
        if sifted.screen.waiting or sifted.disproved:
            return False
        if (after := self._with(before, rows, believed)) is None:
            return False
        until = next_doubling(believed.n_rows)
        self.gate = Gate(until, until, spread=0.0)  # as a review of small counts leaves it
        self._fenced = None
        self.screen = sifted.screen
        self.state = after
        return True

    def _is_young(self, n_before: int, n_new: int) -> bool:
        """Whether all earlier rows are surely held, and the levels are too few for any limit."""
        key = self.encoder, list(map(len, self.encoder.levels.values()))
        if self._room is None or self._room[0] != key:
            most_columns, least_coefficients = self._sizes()
            self._room = key, capacity_for(least_coefficients) * (most_columns <= MAX_LEVELS)
        return n_before <= self._room[1] and n_new <= self._room[1]

    def _sizes(self) -> tuple[int, int]:
        """Bounds that hold whichever terms a refit treats apart, and wherever it puts knots."""
        if self._all_stored is None or self._all_stored[0] is not self.encoder:
            self._all_stored = self.encoder, replace(self.first_layouts()[0], eliminated=-1)
        layout = self._all_stored[1]
        counts = {slot: len(self.encoder.levels[slot]) for slot in layout.counts}
        cells = {block: math.prod([counts[s] for s in block.factors]) for block in layout.blocks}
        knots = {block: math.prod([layout.curves[c].k for c in block.curves]) for block in cells}
        unsure = {Block((each.factor,)) for each in layout.groupings if not each.intercept}
        sure = sum(n for block, n in cells.items() if not (block.curves or block in unsure))
        return sum(cells[block] * knots[block] for block in cells), sure

    def _is_tame(self, before: Believed, after: Believed) -> bool:
        """Whether the counts are too small to be wild, and no covariate has leapt."""
        if after.high[self.encoder.response_slot()] >= LEAST_WILD_COUNT:
            return False
        if any(after.high[slot] + 1 != len(each) for slot, each in self.encoder.levels.items()):
            return False  # as after a retraction: `_is_young` counted levels that have no rows
        spans = before.high - before.low
        scales = np.where(spans, spans, np.maximum(abs(before.high), 1))
        scales[self.rules().others] = np.inf
        return bool((after.high - after.low <= _MOST_WIDENING * scales).all())

    def _with(self, before: Any, rows: Floats, believed: Believed) -> Any:
        """The state or the backlog after these rows; or None if earlier ones have been let go."""
        formula = self.encoder.formulas[0]
        pace = Pace.of(bool(formula.smooths or formula.groups))
        n_before = before.n_rows
        stages = (math.floor(math.log(n, 1 + pace.growth)) for n in (n_before, believed.n_rows))
        if len(set(stages)) == 1 and pace.may_wait(len(rows), n_before):
            if type(before) is not Backlog:
                return copy.copy(self.absorbed(before, rows))  # so that calls are bound again
            return before._replace(later=(*before.later, rows.copy()), believed=believed)
        if type(before) is Backlog:
            earlier = *before.afresh, *before.later
        elif (whole := self.every_row()) is not None:
            earlier = (whole,)
        else:
            return None
        afresh = *earlier, rows.copy()
        return Backlog(afresh, is_rough(len(rows), n_before), (), believed, self._orders())

    def _orders(self) -> list[list[Label]]:
        return [each.declared for each in self.encoder.levels.values()]

    def _caught_up(self, backlog: Backlog) -> Any:
        draft: Any = copy.copy(self)
        if backlog.orders != self._orders():
            labels = {slot: each.labels for slot, each in self.encoder.levels.items()}
            draft.adopt(self.recipe, self.encoder.with_levels(labels), None)
            for levels, order in zip(draft.encoder.levels.values(), backlog.orders, strict=True):
                levels.declared = order
        spec = draft.spec
        draft.spec = replace(spec, rough=backlog.is_rough)
        state = draft._after(None, np.concatenate(backlog.afresh))
        draft.spec = spec
        for rows in backlog.later:
            state = draft.absorbed(state, rows)
        return state
